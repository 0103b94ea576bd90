"""The seam between the algorithm and the place where the rows live."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import numpy as np

from pymars._data.distribution import Distribution
from pymars._data.encoding import Sample
from pymars._data.shard import Shard, cut_shard, shard_slices
from pymars._numeric.arrays import Floats
from pymars._numeric.memory import require_memory
from pymars._numeric.threads import Threads

Sums = tuple[Floats, ...]
Item = TypeVar("Item")
Result = TypeVar("Result")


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
    def derive(self, function: Callable[..., Shard], *args: Any) -> "Rows":
        """The same rows with each shard replaced by `function`'s result."""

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

    batch_bytes = 2**21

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
