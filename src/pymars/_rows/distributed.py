"""Rows that stay on Dask's workers, where the same kernels sum over them.

Partitions and their bins are the only state on the cluster, and neither ever changes. Every other
task is a pure function of those and a small request, so Dask can redo whatever a lost worker held.
"""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import dask
import numpy as np
from dask.delayed import Delayed

from pymars._core.arrays import Floats
from pymars._core.threads import Threads
from pymars._rows.distribution import Distribution
from pymars._rows.rows import LocalRows, Result, Rows, Sums, add_up, input_distribution
from pymars._rows.shard import Shard

_FAN_IN = 8
_SKETCH_CELLS = 400_000  # values that a partition may report, over all its inputs
_DIGIT = 16  # bits of a median that one pass settles


class Sealed:
    """A function that Dask ships as it is, without searching its arguments for collections."""

    def __init__(self, function: Callable[..., Any], *args: Any) -> None:
        self._call, self.__name__ = partial(function, *args), f"pymars{function.__name__}"

    def __call__(self, *parts: Any) -> Any:
        return self._call(*parts)

    def over(self, *columns: Sequence[Any]) -> list[Delayed]:
        """A task for each partition, whose parts are listed in parallel."""
        task = dask.delayed(self, pure=False, traverse=False)
        return [task(*parts) for parts in zip(*columns, strict=True)]


def reduce_tree(tasks: list[Delayed], merge: Callable[[Sequence[Any]], Any]) -> Any:
    """Merge the tasks' results, always in the same order: on the workers until few are left."""
    while len(tasks) > _FAN_IN:
        groups = [tasks[start : start + _FAN_IN] for start in range(0, len(tasks), _FAN_IN)]
        tasks = [dask.delayed(merge, pure=False)(group) for group in groups]
    return merge(dask.compute(*tasks, optimize_graph=False))


def keep(tasks: list[Delayed], cleanup: ExitStack) -> list[Delayed]:
    """Hold the tasks' results on the workers until `cleanup` closes."""
    kept = list(dask.persist(*tasks))
    for task in kept:
        for value in task.dask.values():
            if hasattr(value, "release"):  # a future, which a traceback would otherwise keep alive
                cleanup.callback(value.release)
    return kept


@dataclass(frozen=True, eq=False)
class DaskRows(Rows):
    partitions: list[Delayed]  # each a list of shards
    n_rows: int
    n_samples: float
    n_inputs: int
    counted: bool  # whether rows stand for several
    n_threads: int  # within each task
    cleanup: ExitStack
    bins: list[Delayed] | None = None
    steps: tuple[tuple[Callable[..., Shard], tuple[Any, ...]], ...] = ()  # redone in every task

    batch_bytes = 2**24

    def sum(self, function: Callable[..., Sums], *args: Any) -> Sums:
        task = Sealed(_sum, self.n_threads, self.steps, function, args)
        tasks = task.over(self.partitions, self.bins or [None] * len(self.partitions))
        return reduce_tree(tasks, _add_copies)

    def derive(self, function: Callable[..., Shard], *args: Any) -> "DaskRows":
        return replace(self, steps=(*self.steps, (function, args)))

    def binned(self, function: Callable[..., Any], *args: Any) -> "DaskRows":
        tasks = Sealed(_bin, function, args).over(self.partitions)
        return replace(self, bins=keep(tasks, self.cleanup))

    def summarise(self, summary: Callable[[int, Distribution], Result]) -> list[Result]:
        size = min(2**15, max(1024, _SKETCH_CELLS // self.n_inputs))
        tasks = Sealed(_sketch, size, self.counted).over(self.partitions)
        sketches = reduce_tree(tasks, Sealed(_merge_sketches, size))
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


def _sum(
    n_threads: int,
    steps: Sequence[tuple[Callable[..., Shard], tuple[Any, ...]]],
    function: Callable[..., Sums],
    args: tuple[Any, ...],
    shards: list[Shard],
    bins: list[Any] | None,
) -> Sums:
    def derived_sum(shard: Shard) -> Sums:
        for step, step_args in steps:
            shard = step(shard, *step_args)
        return function(shard, *args)

    if bins is not None:
        shards = list(map(Shard.with_bins, shards, bins))
    with Threads(n_threads) as threads:
        return LocalRows(shards, 0.0, threads).sum(derived_sum)


def _add_copies(parts: Sequence[Sums]) -> Sums:
    """A task must not change its inputs, since it may be run again."""
    return add_up(tuple(np.array(array, order="C") for array in part) for part in parts)


def _bin(function: Callable[..., Any], args: tuple[Any, ...], shards: list[Shard]) -> list[Any]:
    return [function(shard, *args) for shard in shards]


def _sketch(size: int, counted: bool, shards: list[Shard]) -> list[Distribution]:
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
        [np.bincount(d, w, 2**_DIGIT) for d, w in zip(digits, own, strict=True)] for own in weights
    ]
    return (np.array(counts),)
