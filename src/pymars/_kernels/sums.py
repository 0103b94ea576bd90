"""The passes over the rows. Each adds into the caller's array, so blocks of rows add up.

They work on a stack of *values*: the terms, then the targets, then any linear combinations of
those, such as an orthonormal direction or a residual.
"""

from typing import NamedTuple

import numpy as np

from pymars._core.arrays import Floats, Integers
from pymars._kernels.jit import kernel, summing_kernel
from pymars._kernels.simd import LANES, add_moments
from pymars._kernels.terms import BLOCK, STRIDE, Code, combine, evaluate_block

WEIGHT, FIRST, SECOND, COUNT, TIED = range(5)  # the sums that `add_support` takes in a cell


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


@kernel
def assign_bins(x: Floats, cells: Cells, bins: Integers) -> None:
    """Overwrite `bins[j, i]` with the cell of row i, counted from the first cell of input j."""
    for j in range(len(cells.inputs)):
        column, out = x[cells.inputs[j]], bins[j]
        if cells.pivots[j] < 0:
            for i in range(len(column)):
                out[i] = int(column[i])
            continue
        edges = cells.knots[cells.starts[j] : cells.starts[j + 1] - 1]
        for low in range(0, len(column), BLOCK):
            values, found = column[low : low + BLOCK], out[low : low + BLOCK]
            for i in range(len(values)):
                found[i] = 0
            # A whole block bisects in step, so that no row waits for its previous comparison.
            remaining = len(edges)
            while remaining > 1:
                half = np.uint32(remaining // 2)
                probes = edges[half - 1 :]
                for i in range(len(values)):
                    found[i] += half * (probes[found[i]] < values[i])
                remaining -= half
            for i in range(len(values)):
                if values[i] != values[i]:
                    found[i] = len(edges)


@kernel
def _stack_values(
    x: Floats, targets: Floats, low: int, high: int, code: Code, mixes: Floats, values: Floats
) -> None:
    evaluate_block(x, low, high, code, values)
    n_terms = len(code.starts) - 1
    for k in range(len(targets)):
        source, out = targets[k, low:high], values[n_terms + k]
        for i in range(high - low):
            out[i] = source[i]
    for k in range(len(mixes)):
        combine(values, mixes[k], values[n_terms + len(targets) + k, : high - low])


@summing_kernel
def _add_four_dots(row: Floats, weighted: Floats, out: Floats) -> None:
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


@kernel
def add_products(
    x: Floats, targets: Floats, metric: Floats, code: Code, mixes: Floats, first: int, out: Floats
) -> None:
    """`out[m, k] += sum(metric * values[m] * values[first + k])`, for m up to first + k at least.

    `out` has a row for each value, and its columns are padded to a multiple of four.
    """
    block = BLOCK // 2
    values = np.empty((len(out), block + 8))
    weighted = np.zeros((4, block + 8))
    for low in range(0, len(metric), block):
        high = min(low + block, len(metric))
        weights = metric[low:high]
        _stack_values(x, targets, low, high, code, mixes, values)
        for group in range(first, len(values), 4):
            end = min(group + 4, len(values))
            for k in range(group, end):
                source, scaled = values[k], weighted[k - group]
                for i in range(high - low):
                    scaled[i] = weights[i] * source[i]
            for m in range(end):
                _add_four_dots(values[m, : high - low], weighted, out[m, group - first :])


@kernel
def _pack_lanes(
    values: Floats, weights: Floats, pairs: Integers, products: Floats, rows: Integers
) -> int:
    """Fill `products` with four weighted products a row, leaving out rows where all are zero."""
    a0, a1, b0, b1 = values[pairs[0]], values[pairs[1]], values[pairs[2]], values[pairs[3]]
    c0, c1, d0, d1 = values[pairs[4]], values[pairs[5]], values[pairs[6]], values[pairs[7]]
    kept = np.uint64(0)
    for i in range(len(weights)):
        a, b = weights[i] * a0[i] * a1[i], weights[i] * b0[i] * b1[i]
        c, d = weights[i] * c0[i] * c1[i], weights[i] * d0[i] * d1[i]
        products[kept, 0], products[kept, 1], products[kept, 2], products[kept, 3] = a, b, c, d
        rows[kept] = i
        kept += np.uint64(abs(a) + abs(b) + (abs(c) + abs(d)) != 0.0)
    return int(np.int64(kept))


@kernel
def add_histograms(
    x: Floats,
    targets: Floats,
    metric: Floats,
    bins: Integers,
    cells: Cells,
    code: Code,
    mixes: Floats,
    tiles: Integers,
    out: Floats,
) -> None:
    """The main kernel: two moments, in every cell, of products of a parent and a value.

    Row t of `tiles` names four pairs (a, b) of values. With v = metric * a * b for pair k,

        out[t, cell, k] += sum(v)        out[t, cell, 4 + k] += sum(v * (x - anchor))

    over the rows in the cell. A cell is one cache line, and one input's cells stay in L1.
    """
    values = np.empty((len(code.starts) - 1 + len(targets) + len(mixes), STRIDE))
    products = np.empty((BLOCK, LANES))
    rows = np.empty(BLOCK, np.uint32)
    for low in range(0, len(metric), BLOCK):
        high = min(low + BLOCK, len(metric))
        _stack_values(x, targets, low, high, code, mixes, values)
        for tile in range(len(tiles)):
            kept = _pack_lanes(values, metric[low:high], tiles[tile], products, rows)
            for j in range(len(cells.inputs)):
                column, cell_of = x[cells.inputs[j], low:high], bins[j, low:high]
                histogram, anchors = out[tile, cells.starts[j] :], cells.anchors[cells.starts[j] :]
                for k in range(kept):
                    i = rows[k]
                    cell = cell_of[i]
                    add_moments(histogram, cell, products, k, column[i] - anchors[cell])


@kernel
def add_support(
    x: Floats, metric: Floats, counts: Floats, bins: Integers, cells: Cells, code: Code, out: Floats
) -> None:
    """For each term as a parent p, and each cell, add five sums to `out[p, cell]`.

    They are three moments of metric * p^2 about the anchor, the rows on which p is not zero, and
    those of them that lie exactly on the cell's knot.
    """
    values = np.empty((len(out), STRIDE))
    rows = np.empty(BLOCK, np.uint32)
    for low in range(0, len(metric), BLOCK):
        high = min(low + BLOCK, len(metric))
        weights, repeats = metric[low:high], counts[low:high]
        evaluate_block(x, low, high, code, values)
        for parent in range(len(out)):
            squares, kept = values[parent], 0
            for i in range(high - low):
                rows[kept] = i
                kept += squares[i] != 0.0
                squares[i] *= squares[i] * weights[i]
            for j in range(len(cells.inputs)):
                start = cells.starts[j]
                column, cell_of = x[cells.inputs[j], low:high], bins[j, low:high]
                sums, anchors, knots = (
                    out[parent, start:],
                    cells.anchors[start:],
                    cells.knots[start:],
                )
                for k in range(kept):
                    i = rows[k]
                    cell, square, value, count = cell_of[i], squares[i], column[i], repeats[i]
                    distance = value - anchors[cell]
                    sums[cell, WEIGHT] += square
                    sums[cell, FIRST] += square * distance
                    sums[cell, SECOND] += square * distance * distance
                    sums[cell, COUNT] += count
                    if value == knots[cell]:
                        sums[cell, TIED] += count
