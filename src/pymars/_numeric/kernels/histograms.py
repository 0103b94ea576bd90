"""The main kernel: histograms of products of values, between the candidate knots.

For a *multiplier* p and a *partner* u, both rows of the stack of values, and v = weight * p * u,
each cell of an input x gets two moments:

    out[tile, cell, lane] += sum(v)        out[tile, cell, 4 + lane] += sum(v * (x - anchor))

The inner product of u with p times any hinge follows from those. Each partner takes one lane of a
SIMD vector, and four lanes make a tile. A hinge is zero on many rows and a product of hinges on
most, so only the rows where the multiplier is not zero are visited. A tile's cell is one cache
line, and one input's cells stay in L1.
"""

from typing import NamedTuple

import numpy as np

from pymars._numeric.arrays import Floats, Integers
from pymars._numeric.kernels.jit import kernel
from pymars._numeric.kernels.simd import add_to_cell, load, sign_mask, store, vector
from pymars._numeric.kernels.terms import BLOCK, stack_values

# The columns of a *group*, which is one multiplier on a run of inputs. It fills N_TILES tiles from
# FIRST_TILE on, and the SUPPORT-th support unless that is -1.
MULTIPLIER, FIRST_INPUT, STOP_INPUT, FIRST_TILE, N_TILES, SUPPORT = range(6)

# A parent's *support* in a cell: three moments of weight * parent^2 about the anchor, the number of
# rows where the parent is not zero, and how many of those lie exactly on the cell's knot.
WEIGHT, FIRST, SECOND, COUNT, TIED = range(5)


class Cells(NamedTuple):
    """The histogram cells of several inputs, which may repeat, laid end to end.

    An input with K knots has K + 2 cells: the intervals (t[k-1], t[k]], the interval above the
    last knot, and one for gaps. A categorical input has a cell for each level.
    """

    inputs: Integers  # (n,) which row of x
    starts: Integers  # (n + 1,) the first cell of each input
    pivots: Integers  # (n,) the first knot whose hinge is taken to the right; -1 for categories
    centres: Floats  # (n,) origin of the linear candidate
    knots: Floats  # (n_cells,) upper edge
    anchors: Floats  # (n_cells,) the edge about which moments are taken


@kernel()
def assign_bins(x: Floats, cells: Cells, bins: Integers) -> None:
    """Overwrite `bins[j, i]`, zero on entry, with row i's cell, counted from input j's first."""
    for j in range(len(cells.inputs)):
        column, out = x[cells.inputs[j]], bins[j]
        edges = cells.knots[cells.starts[j] : cells.starts[j + 1] - 1]
        for low in range(0, len(column), BLOCK):
            values, found = column[low : low + BLOCK], out[low : low + BLOCK]
            if cells.pivots[j] < 0:
                for i in range(len(values)):
                    found[i] = int(values[i])
                continue
            # A whole block bisects in step, and by sign bits: a comparison would become a branch,
            # mispredicted half the time.
            remaining = len(edges)
            while remaining > 1:
                half = remaining // 2
                probes = edges[half - 1 :]
                for i in range(len(values)):
                    found[i] += half & sign_mask(probes[found[i]] - values[i])
                remaining -= half
            for i in range(len(values)):
                if values[i] != values[i]:
                    found[i] = len(edges)


class Scratch(NamedTuple):
    """Room for one block of rows. The last four are for those that a group visits."""

    values: Floats  # the stack
    lanes: Floats  # (n_tiles, n_rows, 4) the partners, side by side
    rows: Integers
    cells: Integers
    scaled: Floats  # weight * multiplier
    moments: Floats  # that, times x - anchor


@kernel()
def add_histograms(
    x: Floats,
    targets: Floats,
    weights: Floats,
    counts: Floats,
    bins: Integers,
    bin_rows: Integers,
    cells: Cells,
    code: Floats,
    combinations: Floats,
    partners: Integers,
    groups: Integers,
    scratch: Scratch,
    out: Floats,
    support: Floats,
) -> None:
    """Add to the histograms `out` and to `support`. `partners` is (n_tiles, 4), and
    `bins[bin_rows[j]]` has each row's cell on the j-th of `cells.inputs`.
    """
    values, lanes, rows, found, scaled, moments = scratch
    for low in range(0, len(weights), len(rows)):
        high = min(low + len(rows), len(weights))
        stack_values(x, targets, low, high, code, combinations, values)
        for tile in range(len(partners)):
            four, side_by_side = partners[tile], lanes[tile]
            a, b, c, d = values[four[0]], values[four[1]], values[four[2]], values[four[3]]
            for i in range(high - low):
                store(side_by_side, i, vector(a[i], b[i], c[i], d[i]))
        block_weights, repeats = weights[low:high], counts[low:high]
        for g in range(len(groups)):
            group = groups[g]
            multiplier, n_rows = values[group[MULTIPLIER]], np.uint64(0)
            for i in range(high - low):
                rows[n_rows], scaled[n_rows] = i, block_weights[i] * multiplier[i]
                n_rows += np.uint64(multiplier[i] != 0.0)
            for j in range(group[FIRST_INPUT], group[STOP_INPUT]):
                column, cell_of = x[cells.inputs[j], low:], bins[bin_rows[j], low:]
                start, tile = cells.starts[j], 0
                anchors, tiles = cells.anchors[start:], out[group[FIRST_TILE] :]
                # The first loop finds each row's cell and moment, and the others reuse them.
                if group[SUPPORT] >= 0:
                    knots, sums = cells.knots[start:], support[group[SUPPORT], start:]
                    for k in range(n_rows):
                        i = rows[k]
                        cell, value = cell_of[i], column[i]
                        distance, square = value - anchors[cell], scaled[k] * multiplier[i]
                        found[k], moments[k] = cell, scaled[k] * distance
                        first = square * distance
                        three_and_count = vector(square, first, first * distance, repeats[i])
                        tied = vector(repeats[i] * (value == knots[cell]), 0.0, 0.0, 0.0)
                        add_to_cell(sums, cell, three_and_count, tied)
                else:
                    histogram, tile = tiles[0, start:], 1
                    for k in range(n_rows):
                        i = rows[k]
                        cell, partner = cell_of[i], load(lanes, i)
                        moment = scaled[k] * (column[i] - anchors[cell])
                        found[k], moments[k] = cell, moment
                        add_to_cell(histogram, cell, partner * scaled[k], partner * moment)
                while tile + 1 < group[N_TILES]:
                    these, histogram = lanes[tile], tiles[tile, start:]
                    those, next_histogram = lanes[tile + 1], tiles[tile + 1, start:]
                    for k in range(n_rows):
                        cell, scale, moment = found[k], scaled[k], moments[k]
                        partner, other = load(these, rows[k]), load(those, rows[k])
                        add_to_cell(histogram, cell, partner * scale, partner * moment)
                        add_to_cell(next_histogram, cell, other * scale, other * moment)
                    tile += 2
                if tile < group[N_TILES]:
                    these, histogram = lanes[tile], tiles[tile, start:]
                    for k in range(n_rows):
                        partner = load(these, rows[k])
                        add_to_cell(histogram, found[k], partner * scaled[k], partner * moments[k])
