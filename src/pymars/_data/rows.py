"""Training rows as floats: the seam between the algorithm and the place where the rows live.

A `Sample` is cut into `Shard`s, which are laid out for the kernels. `Rows` holds them, on threads
or on a cluster, and lets the algorithm do one thing: add up some function of a shard.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from pymars._data.distribution import Distribution
from pymars._numeric.arrays import Floats, Integers
from pymars._numeric.memory import require_memory
from pymars._numeric.threads import Threads

SHARD_ROWS = 2**16  # keeps each kernel call short, so that Ctrl-C is prompt
N_CLUSTERS = 2**14
_BLOCK_ROWS = 4096
_ONES = np.ones(SHARD_ROWS)
Sums = tuple[Floats, ...]
Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Sample:
    """Training rows as floats."""

    table: Floats  # (n, n_inputs)
    y: Floats  # (n, n_outputs); classes are indicators
    weights: Floats | None  # they sum to the sample size N
    counts: Floats | None  # how many rows each row stands for
    offset: Floats | None
    clusters: Floats | None = None  # see `cluster_codes`

    @property
    def size(self) -> float:
        return float(len(self.y) if self.counts is None else self.counts.sum())

    def take(self, rows: Integers) -> "Sample":
        """Some of the rows, as a sample of their own."""
        weights, counts, offset, clusters = (
            None if values is None else values[rows]
            for values in (self.weights, self.counts, self.offset, self.clusters)
        )
        part = Sample(self.table[rows], self.y[rows], weights, counts, offset, clusters)
        if weights is None:
            return part
        return replace(part, weights=weights * (part.size / weights.sum()))


@dataclass(frozen=True)
class Shard:
    """Immutable, so that any sum over it can be taken again by another thread or machine."""

    x: Floats  # (n_inputs, n)
    y: Floats  # (n_outputs, n)
    weights: Floats
    counts: Floats
    offset: Floats | None  # (1 or n_outputs, n)
    # The weighted least-squares problem that the search solves:
    targets: Floats
    working_weights: Floats
    bins: Integers | None = None  # (n_inputs, n) each value's cell among the candidate knots
    clusters: Floats | None = None

    def __sizeof__(self) -> int:
        """Dask decides by this what to move and what to spill."""
        arrays = {id(a): a for a in self.__getstate__().values() if a is not None}
        return sum(array.nbytes for array in arrays.values())

    def __getstate__(self) -> dict[str, Any]:
        """Weights that are all 1 take no room, and must take none after a spill to disk."""
        return {name: a for name, a in vars(self).items() if a is None or a.base is not _ONES}

    def __setstate__(self, state: dict[str, Any]) -> None:
        ones = _ONES[: state["y"].shape[1]]
        vars(self).update({"weights": ones, "counts": ones, "working_weights": ones} | state)

    @property
    def is_unweighted(self) -> bool:
        return self.weights.base is _ONES

    def with_problem(self, targets: Floats, working_weights: Floats) -> "Shard":
        return Shard(
            self.x,
            self.y,
            self.weights,
            self.counts,
            self.offset,
            targets,
            working_weights,
            self.bins,
            self.clusters,
        )

    def with_bins(self, bins: Integers) -> "Shard":
        return replace(self, bins=bins)

    def blocks(self) -> Iterator["Shard"]:
        """The rows in pieces short enough to hold a whole design matrix for."""
        if len(self.weights) <= _BLOCK_ROWS:
            yield self
            return
        for low in range(0, len(self.weights), _BLOCK_ROWS):
            parts: Any = (
                a if a is None else a[..., low : low + _BLOCK_ROWS].copy()
                for a in vars(self).values()
            )
            yield Shard(**dict(zip(vars(self), parts, strict=True)))

    def shifted(self, linear: Floats) -> Floats:
        """A prediction on the link scale with the offset added."""
        return linear if self.offset is None else linear + self.offset


def cut_shard(sample: Sample, rows: slice) -> Shard:
    """Copy some rows. This is the one place where layouts and read-only inputs are normalised."""

    def copied(values: Floats) -> Floats:
        return np.array(values[rows].T, dtype=np.float64, order="C")

    y = copied(sample.y)
    ones = _ONES[: y.shape[1]] if y.shape[1] <= SHARD_ROWS else np.ones(y.shape[1])
    weights, counts = (
        ones if values is None else copied(values) for values in (sample.weights, sample.counts)
    )
    offset, clusters = (None if a is None else copied(a) for a in (sample.offset, sample.clusters))
    return Shard(copied(sample.table), y, weights, counts, offset, y, weights, None, clusters)


def cluster_codes(groups: Any) -> Floats:
    """A code from 1 to `N_CLUSTERS` for each row's group, with a sign, by a hash of its label.

    Parts need not agree on a list of groups. Those that share a code cancel on average in a sum of
    squares, as in a count sketch (Charikar, Chen and Farach-Colton, 2002).
    """
    codes, labels = pd.factorize(groups, use_na_sentinel=False)
    # A part with a gap holds its whole numbers as floats.
    texts = pd.Series(labels, dtype=object).map(str).str.removesuffix(".0")
    hashes = pd.util.hash_array(texts.to_numpy(object))
    return np.asarray(np.where(hashes >> 63, -1.0, 1.0) * (1 + hashes % N_CLUSTERS))[codes]


def shard_slices(n_rows: int, n_threads: int = 1) -> list[slice]:
    """Equal blocks, as many for each thread, unless they would be too small to pay for a thread."""
    n_threads = max(1, min(n_threads, n_rows // 4_000))
    n_shards = n_threads * -(-n_rows // (n_threads * SHARD_ROWS))
    return [slice(k * n_rows // n_shards, (k + 1) * n_rows // n_shards) for k in range(n_shards)]


class Rows(ABC):
    """Training rows that can only be summed over. Each `function` takes a shard, then `args`."""

    n_rows: int
    n_samples: float  # with repeated rows counted
    n_threads: int
    n_idle_threads: int = 0  # those that summing over the shards leaves without work
    batch_bytes: int  # how large a sum should be, when the caller can choose

    def sum(self, function: Callable[..., Sums], *args: Any) -> Sums:
        """Add up, over the shards, the new arrays that `function` returns."""
        return self.sum_runs(_sum_each, function, args)

    @abstractmethod
    def sum_runs(self, function: Callable[..., Sums], *args: Any) -> Sums:
        """`sum` for a function that takes a run of shards, to add them all into one large array."""

    @abstractmethod
    def greatest(self, function: Callable[..., Floats], *args: Any) -> Floats:
        """The greatest, over the shards, of each cell of `function`'s result."""

    @abstractmethod
    def gathered(self, function: Callable[[Shard], Floats], most: int) -> Floats:
        """`function`'s results, (k, n), side by side. From a cluster, about `most` of the rows."""

    @abstractmethod
    def derive(self, function: Callable[..., Shard], *args: Any) -> "Rows":
        """The same rows with each shard replaced by `function`'s result."""

    def remade(self, function: Callable[..., Shard], *args: Any) -> "Rows":
        """`derive`, for a change to the inputs. It comes before they are summarised or binned."""
        return self.derive(function, *args)

    @abstractmethod
    def binned(self, function: Callable[..., Any], *args: Any) -> "Rows":
        """The same rows, keeping `function`'s result as each shard's `bins`."""

    @abstractmethod
    def median(self, function: Callable[..., Floats], *args: Any) -> Floats:
        """The weighted median of each row of `function`'s result, (k, n), over all the shards."""

    @abstractmethod
    def summarise(self, summary: Callable[[int, Distribution], Result]) -> list[Result]:
        """`summary(position, distribution)` for each input."""

    def for_each(self, task: Callable[["Rows", Item], None], items: Sequence[Item]) -> None:
        """Run independent tasks, each of which sums over the rows that it is handed."""
        for item in items:
            task(self, item)


def add_up(parts: Iterable[Sums]) -> Sums:
    """Add tuples of arrays, in place in the first. Empty tuples count as zero."""
    total: Sums = ()
    for part in parts:
        if not total:
            total = part
        elif part:
            for running, addition in zip(total, part, strict=True):
                running += addition
    return total


def _sum_each(
    shards: Iterable[Shard], function: Callable[..., Sums], args: tuple[Any, ...]
) -> Sums:
    return add_up(function(shard, *args) for shard in shards)


def input_distribution(shards: Sequence[Shard], position: int, counted: bool) -> Distribution:
    counts = [shard.counts for shard in shards] if counted else None
    return Distribution.of_parts([shard.x[position] for shard in shards], counts)


class LocalRows(Rows):
    """Rows in this process's memory, summed on threads."""

    batch_bytes = 2**22

    def __init__(self, shards: Sequence[Shard], n_samples: float, threads: Threads) -> None:
        self.shards, self.n_samples, self._threads = shards, n_samples, threads
        self.n_rows = sum(len(shard.weights) for shard in shards)
        self.n_threads = threads.count
        self.n_idle_threads = max(0, threads.count - len(shards))

    def sum_runs(self, function: Callable[..., Sums], *args: Any) -> Sums:
        return add_up(self._threads.deal(lambda shards: function(shards, *args), self.shards))

    def greatest(self, function: Callable[..., Floats], *args: Any) -> Floats:
        results = self._threads.map(lambda shard: function(shard, *args), self.shards)
        return np.asarray(np.max(results, axis=0))

    def gathered(self, function: Callable[[Shard], Floats], most: int) -> Floats:
        return np.hstack([*map(function, self.shards)])

    def derive(self, function: Callable[..., Shard], *args: Any) -> "LocalRows":
        shards = self._threads.map(lambda shard: function(shard, *args), self.shards)
        return LocalRows(shards, self.n_samples, self._threads)

    def binned(self, function: Callable[..., Any], *args: Any) -> "LocalRows":
        return self.derive(lambda shard: shard.with_bins(function(shard, *args)))

    def median(self, function: Callable[..., Floats], *args: Any) -> Floats:
        values = np.hstack(self._threads.map(lambda shard: function(shard, *args), self.shards))
        weights = np.concatenate([shard.weights for shard in self.shards])
        counts = None if (weights == weights[0]).all() else weights
        return np.array([Distribution.of(row, counts).median() for row in values])

    def summarise(self, summary: Callable[[int, Distribution], Result]) -> list[Result]:
        counted = any((shard.counts != 1).any() for shard in self.shards)
        # Short sorts would spend their time waiting for the GIL.
        threads = self._threads if len(self.shards) > 1 else self._threads.serial()
        return threads.map(
            lambda j: summary(j, input_distribution(self.shards, j, counted)),
            range(len(self.shards[0].x)),
        )

    def for_each(self, task: Callable[[Rows, Item], None], items: Sequence[Item]) -> None:
        # Threads go to whichever offers more of them work: the tasks, or the shards within a task.
        if len(self.shards) >= min(len(items), self.n_threads):
            super().for_each(task, items)
        else:
            serial = LocalRows(self.shards, self.n_samples, self._threads.serial())
            self._threads.map(lambda item: task(serial, item), items)


def load_rows(sample: Sample, threads: Threads) -> LocalRows:
    """Copy a sample into shards, if there is room."""
    n_rows, n_inputs = sample.table.shape
    require_memory(
        n_rows * (11 * n_inputs + 8 * (6 * sample.y.shape[1] + 4 * threads.count)),
        "a working copy of the data",
        "Use fewer rows or columns, or pass a Dask collection.",
    )
    shards = threads.map(lambda rows: cut_shard(sample, rows), shard_slices(n_rows, threads.count))
    return LocalRows(shards, sample.size, threads)
