"""The passes over the rows. Each adds into the caller's array, so blocks of rows add up.

They work on a stack of *values*: the terms, then the targets, then any linear combinations of
those, such as an orthonormal direction or a residual.
"""

from typing import NamedTuple

import numpy as np

from pymars._core.arrays import Floats, Integers
from pymars._kernels.jit import kernel
from pymars._kernels.simd import add_four, add_moments, sign_mask, store_scaled
from pymars._kernels.terms import BLOCK, Code, stack_values

WEIGHT, FIRST, SECOND, COUNT, TIED = range(5)  # the sums that `add_support` takes in a cell
_DENSE = 0.6  # above this share of rows, visiting them all beats looking up which to visit


class Cells(NamedTuple):
    """The histogram cells of several inputs, laid end to end.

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


@kernel(reorder=True, inner=True)
def add_four_dots(row: Floats, weighted: Floats, out: Floats) -> None:
    a, b, c, d = weighted[0], weighted[1], weighted[2], weighted[3]
    dot_a = dot_b = dot_c = dot_d = 0.0
    for i in range(len(row)):
        dot_a += row[i] * a[i]
        dot_b += row[i] * b[i]
        dot_c += row[i] * c[i]
        dot_d += row[i] * d[i]
    out[0] += dot_a
    out[1] += dot_b
    out[2] += dot_c
    out[3] += dot_d


@kernel()
def add_products(
    x: Floats,
    targets: Floats,
    metric: Floats,
    code: Code,
    mixes: Floats,
    first: int,
    values: Floats,
    out: Floats,
) -> None:
    """`out[m, k] += sum(metric * values[m] * values[first + k])`, for m up to first + k at least.

    `out` has a row for each value, and its columns are padded to a multiple of four. `values` is
    scratch, with four rows to spare.
    """
    n_values = len(out)
    weighted = values[n_values:]
    for low in range(0, len(metric), BLOCK // 2):
        high = min(low + BLOCK // 2, len(metric))
        weights = metric[low:high]
        stack_values(x, targets, low, high, code, mixes, values)
        for group in range(first, n_values, 4):
            for k in range(4):
                source, scaled = values[min(group + k, n_values - 1)], weighted[k]
                for i in range(high - low):
                    scaled[i] = weights[i] * source[i]
            for m in range(min(group + 4, n_values)):
                add_four_dots(values[m, : high - low], weighted, out[m, group - first :])


@kernel(inner=True)
def _fill_lanes(
    values: Floats, weights: Floats, pairs: Integers, products: Floats, rows: Integers
) -> int:
    """Fill `products` with four weighted products a row, and `rows` with those not all zero."""
    a0, a1, b0, b1 = values[pairs[0]], values[pairs[1]], values[pairs[2]], values[pairs[3]]
    c0, c1, d0, d1 = values[pairs[4]], values[pairs[5]], values[pairs[6]], values[pairs[7]]
    kept = np.uint64(0)
    for i in range(len(weights)):
        a, b, c, d = a0[i] * a1[i], b0[i] * b1[i], c0[i] * c1[i], d0[i] * d1[i]
        rows[kept] = i
        kept += np.uint64(store_scaled(products, i, (a, b, c, d), weights[i]))
    return int(np.int64(kept))


@kernel()
def add_histograms(
    x: Floats,
    targets: Floats,
    metric: Floats,
    bins: Integers,
    cells: Cells,
    code: Code,
    mixes: Floats,
    tiles: Integers,
    scratch: tuple[Floats, Floats, Integers],
    out: Floats,
) -> None:
    """The main kernel: two moments, in every cell, of products of a parent and a value.

    Row t of `tiles` names four pairs (a, b) of values. With v = metric * a * b for pair k,

        out[t, cell, k] += sum(v)        out[t, cell, 4 + k] += sum(v * (x - anchor))

    over the rows in the cell. A cell is one cache line, and one input's cells stay in L1.
    """
    values, products, rows = scratch
    for low in range(0, len(metric), BLOCK):
        high = min(low + BLOCK, len(metric))
        stack_values(x, targets, low, high, code, mixes, values)
        for tile in range(len(tiles)):
            kept = _fill_lanes(values, metric[low:high], tiles[tile], products, rows)
            for j in range(len(cells.inputs)):
                column, cell_of = x[cells.inputs[j], low:high], bins[j, low:high]
                histogram, anchors = out[tile, cells.starts[j] :], cells.anchors[cells.starts[j] :]
                if kept > _DENSE * (high - low):
                    for i in range(high - low):
                        cell = cell_of[i]
                        add_moments(histogram, cell, products, i, column[i] - anchors[cell])
                else:
                    for k in range(kept):
                        row = rows[k]
                        cell = cell_of[row]
                        add_moments(histogram, cell, products, row, column[row] - anchors[cell])


@kernel()
def add_support(
    x: Floats,
    metric: Floats,
    counts: Floats,
    bins: Integers,
    cells: Cells,
    parent: Floats,
    rows: Integers,
    out: Floats,
) -> None:
    """For a parent p, given on every row and not zero on `rows`, add five sums to each `out[cell]`.

    They are three moments of metric * p^2 about the anchor, the number of rows, and the number that
    lie exactly on the cell's knot.
    """
    for j in range(len(cells.inputs)):
        start = cells.starts[j]
        column, cell_of = x[cells.inputs[j]], bins[j]
        sums, anchors, knots = out[start:], cells.anchors[start:], cells.knots[start:]
        for k in range(len(rows)):
            i = rows[k]
            cell = cell_of[i]
            square, distance = metric[i] * parent[i] * parent[i], column[i] - anchors[cell]
            moments = (square, square * distance, square * distance * distance, counts[i])
            add_four(sums[cell], moments)
            if column[i] == knots[cell]:
                sums[cell, TIED] += counts[i]
