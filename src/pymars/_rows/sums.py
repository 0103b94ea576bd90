"""The sums that the search takes over one shard: thin wrappers that run the kernels."""

from typing import NamedTuple

import numpy as np

from pymars._core.arrays import Floats, Integers
from pymars._kernels import sums as kernels
from pymars._kernels.simd import LANES
from pymars._kernels.sums import Cells
from pymars._model.program import Program
from pymars._rows.rows import Sums
from pymars._rows.shard import Shard


class Batch(NamedTuple):
    """Consecutive inputs of a grid, to be swept together."""

    cells: Cells
    first: int  # the position in the grid of the first input
    origin: int  # and of the first cell
    prebinned: bool  # whether the shards' `bins` belong to this grid


def find_bins(shard: Shard, cells: Cells) -> Integers:
    small = np.diff(cells.starts).max() <= 2**16
    bins = np.empty((len(cells.inputs), len(shard.weights)), np.uint16 if small else np.uint32)
    kernels.assign_bins(shard.x, cells, bins)
    return bins


def products(shard: Shard, program: Program, mixes: Floats, first: int) -> Sums:
    """Inner products of every value with each from `first` on; see `symmetrised`."""
    n_values = program.n_terms + len(shard.targets) + len(mixes)
    out = np.zeros((n_values, -(-(n_values - first) // 4) * 4))
    x = program.inputs(shard.x)
    kernels.add_products(x, shard.targets, shard.metric, program.code, mixes, first, out)
    return (out[:, : n_values - first],)


def gram(shard: Shard, program: Program) -> Sums:
    """The full matrix of inner products of the terms and then the targets."""
    no_mixes = np.empty((0, program.n_terms + len(shard.targets)))
    return (symmetrised(products(shard, program, no_mixes, 0)[0]),)


def symmetrised(square: Floats) -> Floats:
    """Complete a matrix of inner products of which only the upper triangle was taken."""
    return np.where(np.tri(len(square), dtype=bool), square.T, square)


def histograms(
    shard: Shard, batch: Batch, program: Program, mixes: Floats, tiles: Integers, newcomers: Program
) -> Sums:
    """The histograms of the lanes in `tiles`, and the support of each new parent."""
    cells = batch.cells
    if batch.prebinned and shard.bins is not None:
        bins = shard.bins[batch.first : batch.first + len(cells.inputs)]
    else:
        bins = find_bins(shard, cells)
    sums = _aligned_zeros(len(tiles), len(cells.knots))
    x = program.inputs(shard.x)
    kernels.add_histograms(
        x, shard.targets, shard.metric, bins, cells, program.code, mixes, tiles, sums
    )
    support = np.zeros((newcomers.n_terms, len(cells.knots), 5))
    if newcomers.n_terms:
        x = newcomers.inputs(shard.x)
        kernels.add_support(x, shard.metric, shard.counts, bins, cells, newcomers.code, support)
    return sums, support


def _aligned_zeros(n_tiles: int, n_cells: int) -> Floats:
    """Histograms whose every cell is exactly one 64-byte cache line."""
    size = n_tiles * n_cells * 2 * LANES
    spacious = np.zeros(size + 7)
    skip = -spacious.__array_interface__["data"][0] % 64 // 8
    return spacious[skip : skip + size].reshape(n_tiles, n_cells, 2 * LANES)
