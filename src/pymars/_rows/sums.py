"""The sums that the search takes over one shard: thin wrappers that run the kernels."""

from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from pymars._core.arrays import Flags, Floats, Integers
from pymars._kernels.cells import Cells, assign_bins
from pymars._kernels.products import add_products
from pymars._kernels.scratch import aligned, scratch, stack_scratch
from pymars._kernels.simd import LANES
from pymars._kernels.sweep import Products, Scratch, add_histograms
from pymars._kernels.terms import BLOCK
from pymars._kernels.window import add_window
from pymars._model.program import Program
from pymars._rows.rows import Sums
from pymars._rows.shard import Shard

_NONE = np.empty((0, 0))
_TALL = 64  # values in a stack, from which whole blocks of them would not stay in cache


def find_bins(shard: Shard, cells: Cells) -> Integers:
    n_rows, widest = len(shard.weights), np.diff(cells.starts).max()
    # Each type compiles the kernels again, so single bytes are kept for long tables.
    narrowest = np.uint8 if n_rows > 40_000 else np.uint16
    dtype = np.promote_types(narrowest, np.min_scalar_type(widest - 1))
    bins = np.zeros((len(cells.inputs), n_rows), dtype)
    assign_bins(shard.x, cells, bins)
    return bins


def products(shard: Shard, program: Program, combinations: Floats, first: int) -> Sums:
    """Inner products of every value with each from `first` on; see `symmetrised`."""
    return (_products(shard, program, shard.targets, shard.metric, combinations, first),)


def later_products(shard: Shard, program: Program, first: int) -> Sums:
    """The terms' weighted inner products with those from `first` on; only the upper triangle."""
    return (_products(shard, program, shard.y[:0], shard.weights, _NONE, first),)


def with_terms(shard: Shard, program: Program, targets: Floats, metric: Floats) -> Floats:
    """Each target's inner product with each term, (n_targets, n_terms)."""
    n_terms = program.n_terms
    return _products(shard, program, targets, metric, _NONE, n_terms, n_terms).T.copy()


def gram(shard: Shard, program: Program, targets: Floats, metric: Floats) -> Floats:
    """The full matrix of inner products of the terms and then the targets."""
    return symmetrised(_products(shard, program, targets, metric, _NONE, 0))


def _products(
    shard: Shard,
    program: Program,
    targets: Floats,
    metric: Floats,
    combinations: Floats,
    first: int,
    n_wanted: int | None = None,
) -> Floats:
    n_values = program.n_terms + len(targets) + len(combinations)
    n_wanted = n_wanted or n_values
    out = np.zeros((n_wanted + n_wanted % 2, -(-(n_values - first) // 4) * 4))
    x, values = program.inputs(shard.x), stack_scratch(n_values + 4, BLOCK // 2)
    add_products(x, targets, metric, program.code, combinations, first, n_values, values, out)
    return out[:n_wanted, : n_values - first]


def symmetrised(square: Floats) -> Floats:
    """Complete a matrix of inner products of which only the upper triangle was taken."""
    return np.where(_lower_triangle(len(square)), square.T, square)


@lru_cache(maxsize=64)
def _lower_triangle(size: int) -> Flags:
    return np.tri(size, dtype=bool)


class Sweep(NamedTuple):
    """What one pass over the rows is to gather."""

    program: Program
    combinations: Floats
    groups: Products
    n_supports: int  # the first groups are of new parents, whose support is wanted too

    def zeros(self, cells: Cells) -> tuple[Floats, Floats]:
        """Empty histograms and supports."""
        n_tiles, n_cells = len(self.groups.partners), len(cells.knots)
        both = aligned((n_tiles + self.n_supports) * n_cells * 2 * LANES)
        both.fill(0.0)
        both = both.reshape(-1, n_cells, 2 * LANES)
        return both[:n_tiles], both[n_tiles:]

    def n_values(self, shard: Shard) -> int:
        return self.program.n_terms + len(shard.targets) + len(self.combinations)


def histograms(shards: Iterable[Shard], cells: Cells, sweep: Sweep) -> Sums:
    """The sweep's histograms and supports, on consecutive inputs with the knots of the bins."""
    (program, combinations, groups, _), sums = sweep, sweep.zeros(cells)
    for shard in shards:
        assert shard.bins is not None
        rows = program.inputs(shard.x), shard.targets, shard.metric, shard.counts
        bins = shard.bins[cells.inputs[0] : cells.inputs[-1] + 1]
        n_values = sweep.n_values(shard)
        block = BLOCK if n_values < _TALL else BLOCK // 2
        room = Scratch(
            stack_scratch(n_values, block),
            np.empty(block, np.uint32),
            np.empty(block, np.uint32),
            np.empty(block),
            np.empty(block),
            scratch("lanes", len(groups.partners), block + 2, LANES),
        )
        add_histograms(*rows, bins, cells, program.code, combinations, groups, room, *sums)
    return sums


def window_histograms(shards: Iterable[Shard], cells: Cells, sweep: Sweep) -> Sums:
    """`histograms` for one group and one input, at any knots that lie close together."""
    (program, combinations, (multipliers, _, partners), _), (out, support) = (
        sweep,
        sweep.zeros(cells),
    )
    for shard in shards:
        rows = program.inputs(shard.x), shard.targets, shard.metric, shard.counts
        room = stack_scratch(sweep.n_values(shard) + 4, BLOCK // 2), np.zeros((partners.size, 4))
        add_window(
            *rows,
            cells,
            program.code,
            combinations,
            multipliers[0],
            partners,
            room,
            out,
            support[0],
        )
    return out, support
