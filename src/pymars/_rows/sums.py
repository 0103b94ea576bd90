"""The sums that the search takes over one shard: thin wrappers that run the kernels."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from pymars._core.arrays import Flags, Floats, Integers
from pymars._kernels import sums as kernels
from pymars._kernels.simd import LANES
from pymars._kernels.sums import Cells
from pymars._kernels.terms import BLOCK, scratch
from pymars._kernels.window import add_window
from pymars._model.program import Program
from pymars._rows.rows import Sums
from pymars._rows.shard import Shard


class Batch(NamedTuple):
    """Consecutive inputs of a grid, to be swept together."""

    cells: Cells
    first: int  # the position in the grid of the first input
    origin: int  # and of the first cell
    is_window: bool  # its knots are not those by which the shards were binned


def find_bins(shard: Shard, cells: Cells) -> Integers:
    n_rows, widest = len(shard.weights), np.diff(cells.starts).max()
    # Each type compiles the kernels again, so single bytes are kept for rows by the million.
    narrowest = np.uint8 if n_rows > 60_000 else np.uint16
    dtype = np.promote_types(narrowest, np.min_scalar_type(widest - 1))
    bins = np.zeros((len(cells.inputs), n_rows), dtype)
    kernels.assign_bins(shard.x, cells, bins)
    return bins


def products(shard: Shard, program: Program, mixes: Floats, first: int) -> Sums:
    """Inner products of every value with each from `first` on; see `symmetrised`."""
    n_values = program.n_terms + len(shard.targets) + len(mixes)
    out = np.zeros((n_values, -(-(n_values - first) // 4) * 4))
    x = program.inputs(shard.x)
    values = scratch(n_values + 4, BLOCK // 2)
    kernels.add_products(x, shard.targets, shard.metric, program.code, mixes, first, values, out)
    return (out[:, : n_values - first],)


def gram(shard: Shard, program: Program) -> Sums:
    """The full matrix of inner products of the terms and then the targets."""
    no_mixes = np.empty((0, program.n_terms + len(shard.targets)))
    return (symmetrised(products(shard, program, no_mixes, 0)[0]),)


def symmetrised(square: Floats) -> Floats:
    """Complete a matrix of inner products of which only the upper triangle was taken."""
    return np.where(_lower_triangle(len(square)), square.T, square)


@lru_cache(maxsize=64)
def _lower_triangle(size: int) -> Flags:
    return np.tri(size, dtype=bool)


class Sweep(NamedTuple):
    """What one pass over the rows is to gather."""

    program: Program
    mixes: Floats
    tiles: Integers  # the lanes, as `add_histograms` takes them
    newcomers: Sequence[Program]  # each a parent whose support is wanted


def histograms(shard: Shard, batch: Batch, sweep: Sweep) -> Sums:
    """The histograms of the sweep's lanes, and the support of each new parent."""
    cells, (program, mixes, tiles, newcomers) = batch.cells, sweep
    out = _aligned_zeros(len(tiles), len(cells.knots), 2 * LANES)
    support = np.zeros((len(newcomers), len(cells.knots), 5))
    x, targets, metric, counts = program.inputs(shard.x), shard.targets, shard.metric, shard.counts
    values = scratch(program.n_terms + len(targets) + len(mixes) + 4, BLOCK)
    if batch.is_window:
        outer = np.zeros((len(tiles) * LANES, 4))
        add_window(
            x,
            targets,
            metric,
            counts,
            cells,
            program.code,
            mixes,
            tiles,
            (values, outer),
            out,
            support[0],
        )
        return out, support
    assert shard.bins is not None
    bins = shard.bins[cells.inputs[0] : cells.inputs[-1] + 1]
    spare = (values, _aligned_zeros(BLOCK, LANES), np.empty(BLOCK, np.uint32))
    kernels.add_histograms(x, targets, metric, bins, cells, program.code, mixes, tiles, spare, out)
    for newcomer, own in zip(newcomers, support, strict=True):
        parent = newcomer.design(shard.x)[0]
        rows = (parent != 0).nonzero()[0].view(np.uint64)
        kernels.add_support(shard.x, metric, counts, bins, cells, parent, rows, own)
    return out, support


def _aligned_zeros(*shape: int) -> Floats:
    """Zeros that start on a 64-byte cache line, so that no histogram cell straddles two."""
    size = math.prod(shape)
    spacious = np.zeros(size + 7)
    skip = -spacious.__array_interface__["data"][0] % 64 // 8
    return spacious[skip : skip + size].reshape(shape)
