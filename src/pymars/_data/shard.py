"""A block of training rows, laid out for the kernels."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pymars._data.encoding import Sample
from pymars._numeric.arrays import Floats, Integers

SHARD_ROWS = 2**16  # keeps each kernel call short, so that Ctrl-C is prompt
_BLOCK_ROWS = 4096
_ONES = np.ones(SHARD_ROWS)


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
    weights, counts = (
        _ONES[: y.shape[1]] if values is None else copied(values)
        for values in (sample.weights, sample.counts)
    )
    offset = None if sample.offset is None else copied(sample.offset)
    return Shard(copied(sample.table), y, weights, counts, offset, y, weights)


def shard_slices(n_rows: int, n_threads: int = 1) -> list[slice]:
    """Equal blocks, as many for each thread, unless they would be too small to pay for a thread."""
    n_threads = max(1, min(n_threads, n_rows // 12_000))
    n_shards = n_threads * -(-n_rows // (n_threads * SHARD_ROWS))
    return [slice(k * n_rows // n_shards, (k + 1) * n_rows // n_shards) for k in range(n_shards)]
