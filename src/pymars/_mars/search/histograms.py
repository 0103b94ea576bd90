"""The histograms that the search takes over one shard, between the candidate knots."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from pymars._data.rows import Shard, Sums
from pymars._model.equation import Program
from pymars._numeric.arrays import Floats, Integers
from pymars._numeric.kernels.cells import Cells, assign_bins
from pymars._numeric.kernels.jit import aligned, scratch, stack_scratch
from pymars._numeric.kernels.simd import LANES
from pymars._numeric.kernels.sweep import Products, Scratch, add_histograms
from pymars._numeric.kernels.terms import BLOCK
from pymars._numeric.kernels.window import add_window

_TALL = 64  # values in a stack, from which whole blocks of them would not stay in cache


def find_bins(shard: Shard, cells: Cells) -> Integers:
    n_rows = len(shard.weights)
    widest = np.diff(cells.starts).max()
    # Each type compiles the kernels again, so single bytes are kept for long tables.
    narrowest = np.uint8 if n_rows > 40_000 else np.uint16
    dtype = np.promote_types(narrowest, np.min_scalar_type(widest - 1))
    bins = np.zeros((len(cells.inputs), n_rows), dtype)
    assign_bins(shard.x, cells, bins)
    return bins


class Sweep(NamedTuple):
    """What one pass over the rows is to gather."""

    program: Program
    combinations: Floats
    groups: Products
    n_supports: int  # the first groups are of new parents, whose support is wanted too

    def zeros(self, cells: Cells) -> tuple[Floats, Floats]:
        """Empty histograms and supports."""
        n_tiles = len(self.groups.partners)
        n_cells = len(cells.knots)
        both = aligned((n_tiles + self.n_supports) * n_cells * 2 * LANES)
        both.fill(0.0)
        both = both.reshape(-1, n_cells, 2 * LANES)
        return both[:n_tiles], both[n_tiles:]

    def n_values(self, shard: Shard) -> int:
        return self.program.n_terms + len(shard.targets) + len(self.combinations)


def sweep_histograms(shards: Iterable[Shard], cells: Cells, sweep: Sweep) -> Sums:
    """The sweep's histograms and supports, on consecutive inputs with the knots of the bins."""
    program, combinations, groups, _ = sweep
    sums = sweep.zeros(cells)
    for shard in shards:
        assert shard.bins is not None
        rows = program.inputs(shard.x), shard.targets, shard.working_weights, shard.counts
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
    """`sweep_histograms` for one group and one input, at any knots that lie close together."""
    program, combinations, (multipliers, _, partners), _ = sweep
    out, support = sweep.zeros(cells)
    for shard in shards:
        rows = program.inputs(shard.x), shard.targets, shard.working_weights, shard.counts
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
