"""Rows that stay on Dask's workers, where the same kernels sum over them.

Partitions and their bins are the only state on the cluster, and neither ever changes. Every other
task is a pure function of those and a small request, so Dask can redo whatever a lost worker held.
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, cycle
from typing import Any

import numpy as np

from pymars._data.dask.alignment import pieces_alike
from pymars._data.dask.tasks import Kept, Merge, Sealed, reduce_tasks
from pymars._data.distribution import Distribution
from pymars._data.parts import Given, Parts
from pymars._data.rows import (
    Result,
    Rows,
    Sample,
    Shard,
    Sums,
    add_up,
    cut_shard,
    input_distribution,
    shard_slices,
)
from pymars._data.vectors import NO_WEIGHT
from pymars._numeric.arrays import Floats
from pymars._numeric.threads import Threads, thread_count

_TASK_CELLS = 12_000_000  # of the table, at most, that a task gathers from small partitions
_SKETCH_CELLS = 400_000  # values that a partition may report, over all its inputs
_DIGIT = 16  # bits of a median that one pass settles

Steps = tuple[tuple[Callable[..., Shard], tuple[Any, ...]], ...]
PartSteps = tuple[tuple[Callable[..., Any], tuple[Any, ...]], ...]


@dataclass(frozen=True, eq=False)
class DaskRows(Rows):
    kept: Kept  # each partition's list of shards, and later the list of their bins
    n_rows: int
    n_samples: float
    n_inputs: int
    counted: bool  # whether rows stand for several
    n_threads: int  # within each task
    steps: Steps = ()  # redone in every task
    # Passes run forwards and backwards in turn, to start with what a full worker has not spilled.
    directions: Iterator[int] = field(default_factory=lambda: cycle([1, -1]))

    batch_bytes = 2**24

    @classmethod
    def of(cls, kept: Kept, n_threads: int) -> "DaskRows":
        n_rows, n_samples, n_cells, n_counted = kept.reduce(Sealed(_measure), _add_copies, 1, 1)[0]
        if not n_rows:
            raise ValueError(NO_WEIGHT)
        n_inputs = round(n_cells / n_rows)
        return cls(kept, int(n_rows), float(n_samples), n_inputs, bool(n_counted), n_threads)

    def sum_runs(self, function: Callable[..., Sums], *args: Any) -> Sums:
        task = Sealed(_sum, self.n_threads, self.steps, function, args)
        return self._reduce(task, _add_copies)

    def greatest(self, function: Callable[..., Floats], *args: Any) -> Floats:
        (result,) = self._reduce(Sealed(_greatest, self.steps, function, args), _merge_greatest)
        return np.asarray(result)

    def gathered(self, function: Callable[[Shard], Floats], most: int) -> Floats:
        step = -(-self.n_rows // most)
        return np.hstack(
            self._reduce(Sealed(_gather, self.steps, function, step), Sealed(_chained))
        )

    def derive(self, function: Callable[..., Shard], *args: Any) -> "DaskRows":
        return replace(self, steps=(*self.steps, (function, args)))

    def remade(self, function: Callable[..., Shard], *args: Any) -> "DaskRows":
        tasks = Sealed(_remake, function, args).over(self.kept.columns[0])
        return replace(self, kept=replace(self.kept, columns=()).extended(tasks))

    def binned(self, function: Callable[..., Any], *args: Any) -> "DaskRows":
        tasks = Sealed(_bin, function, args).over(self.kept.columns[0])
        unbinned = replace(self.kept, columns=self.kept.columns[:1])
        return replace(self, kept=unbinned.extended(tasks))

    def summarise(self, summary: Callable[[int, Distribution], Result]) -> list[Result]:
        size = min(2**15, max(1024, _SKETCH_CELLS // self.n_inputs))
        task = Sealed(_sketch, size, self.counted)
        sketches = self._reduce(task, Sealed(_merge_sketches, size))
        return [summary(position, sketch) for position, sketch in enumerate(sketches)]

    def median(self, function: Callable[..., Floats], *args: Any) -> Floats:
        """Exact, from sums alone: each pass counts the next digit of the values still in doubt."""
        halves = self.n_samples / 2 * np.array([[1 - 1e-12], [1 + 1e-12]])  # the two middle rows
        prefixes = np.zeros((2, 1), dtype=np.uint64)
        for shift in range(64 - _DIGIT, -1, -_DIGIT):
            (counts,) = self.sum(_count_digits, prefixes, shift, function, args)
            reached = counts.cumsum(axis=2)
            digits = (reached >= np.minimum(halves[..., None], reached[..., -1:])).argmax(axis=2)
            halves = halves - np.take_along_axis(reached - counts, digits[..., None], 2)[..., 0]
            prefixes = prefixes << np.uint64(_DIGIT) | digits.astype(np.uint64)
        bits = np.where(prefixes >> np.uint64(63), prefixes ^ np.uint64(1 << 63), ~prefixes)
        return np.asarray(bits.view(np.float64).mean(axis=0))

    def _reduce(self, task: Sealed, merge: Merge) -> Any:
        most = _TASK_CELLS * len(self.kept.columns[0]) // (self.n_rows * self.n_inputs)
        return self.kept.reduce(task, merge, max(1, most), next(self.directions))


def _measure(partitions: list[list[Shard]]) -> Sums:
    shards = chain(*partitions)
    sizes = ((len(s.counts), s.counts.sum(), s.x.size, (s.counts != 1).sum()) for s in shards)
    return (sum(map(np.array, sizes), np.zeros(4)),)


def _sum(
    n_threads: int,
    steps: Steps,
    function: Callable[..., Sums],
    args: tuple[Any, ...],
    partitions: list[list[Shard]],
    bins: list[list[Any]] | None = None,
) -> Sums:
    derived = partial(_derived, steps)
    shards = list(chain(*partitions))
    if bins is not None:
        shards = list(map(Shard.with_bins, shards, chain(*bins)))
    with Threads(n_threads) as threads:
        return add_up(threads.deal(lambda run: function(map(derived, run), *args), shards))


def _derived(steps: Steps, shard: Shard) -> Shard:
    for step, args in steps:
        shard = step(shard, *args)
    return shard


def _greatest(
    steps: Steps,
    function: Callable[..., Floats],
    args: tuple[Any, ...],
    partitions: list[list[Shard]],
    bins: object = None,
) -> list[Floats]:
    shards = chain(*partitions)
    return _merge_greatest([[function(_derived(steps, shard), *args)] for shard in shards])


def _gather(
    steps: Steps,
    function: Callable[[Shard], Floats],
    step: int,
    partitions: list[list[Shard]],
    bins: object = None,
) -> list[Floats]:
    return [function(_derived(steps, shard))[:, ::step] for shard in chain(*partitions)]


def _chained(parts: Sequence[list[Floats]]) -> list[Floats]:
    return list(chain(*parts))


def _merge_greatest(parts: Sequence[list[Floats]]) -> list[Floats]:
    """Each part, like the result, holds one array, or none if it had no rows."""
    arrays = list(chain(*parts))
    return [np.max(arrays, axis=0)] if arrays else []


def _add_copies(parts: Sequence[Sums]) -> Sums:
    """A task must not change its inputs, since it may be run again."""
    return add_up(tuple(np.array(array, order="C") for array in part) for part in parts)


def _remake(
    function: Callable[..., Shard], args: tuple[Any, ...], shards: list[Shard]
) -> list[Shard]:
    return [function(shard, *args) for shard in shards]


def _bin(function: Callable[..., Any], args: tuple[Any, ...], shards: list[Shard]) -> list[Any]:
    # Reading is over, and what Arrow keeps in reserve counts against the worker's limit.
    if arrow := sys.modules.get("pyarrow"):
        arrow.default_memory_pool().release_unused()
    return [function(shard, *args) for shard in shards]


def _sketch(size: int, counted: bool, partitions: list[list[Shard]]) -> list[Distribution]:
    shards = list(chain(*partitions))
    n_inputs = len(shards[0].x) if shards else 0
    return [input_distribution(shards, j, counted).thinned(size) for j in range(n_inputs)]


def _merge_sketches(size: int, parts: Sequence[list[Distribution]]) -> list[Distribution]:
    by_input = zip(*filter(None, parts), strict=True)
    return [Distribution.merged(sketches).thinned(size) for sketches in by_input]


def _count_digits(
    shard: Shard, prefixes: Any, shift: int, function: Callable[..., Floats], args: tuple[Any, ...]
) -> Sums:
    """The weight at each digit, among values with each prefix, read as order-keeping integers."""
    bits = np.ascontiguousarray(function(shard, *args)).view(np.uint64)
    keys = np.where(bits >> np.uint64(63), ~bits, bits | np.uint64(1 << 63)) >> np.uint64(shift)
    digits = (keys & np.uint64(2**_DIGIT - 1)).astype(np.intp)
    weights = (keys >> np.uint64(_DIGIT) == prefixes[..., None]) * shard.weights
    counts = [
        [np.bincount(d, w, 2**_DIGIT) for d, w in zip(digits, row_weights, strict=True)]
        for row_weights in weights
    ]
    return (np.array(counts),)


@dataclass(frozen=True)
class Partitions(Parts):
    """Nothing is kept between passes: each reads the partitions, and takes all the steps again."""

    pieces: Sequence[Sequence[Any]]  # for each field of `Given`, one for each partition
    steps: PartSteps = ()

    is_distributed = True

    @classmethod
    def of(cls, given: Given) -> "Partitions":
        pieces = pieces_alike(
            given.X, **{name: getattr(given, name) for name in Given._fields[1:-1]}
        )
        return cls([*pieces, range(len(pieces[0]))])

    @property
    def detail(self) -> int:
        return min(2**12, max(2**8, 2**20 // len(self.pieces[0])))

    def map(self, function: Callable[..., Any], *args: Any) -> "Partitions":
        return replace(self, steps=(*self.steps, (function, args)))

    def merged(self, merge: Callable[[Sequence[Any]], Any]) -> Any:
        tasks = Sealed(_read, self.steps).over(*self.pieces)
        whole = reduce_tasks(tasks, Sealed(_merge_present, merge))
        if whole is None:
            raise ValueError("X has no rows.")
        return whole

    @contextmanager
    def rows(self, n_jobs: int | None) -> Iterator[Rows]:
        with ExitStack() as cleanup:
            kept = Kept((), cleanup).extended(Sealed(_shards, self.steps).over(*self.pieces))
            yield DaskRows.of(kept, thread_count(n_jobs or 1))


def _read(steps: PartSteps, *pieces: Any) -> Any:
    part = Given(*pieces) if len(pieces[0]) else None
    for function, args in steps:
        part = None if part is None else function(part, *args)
    return part


def _merge_present(merge: Callable[[Sequence[Any]], Any], parts: Sequence[Any]) -> Any:
    present = [part for part in parts if part is not None]
    return merge(present) if present else None


def _shards(steps: PartSteps, *pieces: Any) -> list[Shard]:
    sample: Sample | None = _read(steps, *pieces)
    return (
        [] if sample is None else [cut_shard(sample, rows) for rows in shard_slices(len(sample.y))]
    )
