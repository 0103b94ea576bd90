"""The main kernel: histograms of products of values, for every input at once.

A *group* is the products of one value of the stack, its multiplier, with several partners. Each
product takes one lane of a SIMD vector, and four lanes make a tile. For the product
v = weight * multiplier * partner, every cell gets two moments:

    out[tile, cell, lane] += sum(v)        out[tile, cell, 4 + lane] += sum(v * (x - anchor))

A hinge is zero on many rows and a product of hinges on most, so a group visits only the rows where
its multiplier is not. A tile's cell is one cache line, and one input's cells stay in L1.
"""

from typing import Any, NamedTuple

import numpy as np

from pymars._numeric.arrays import Floats, Integers
from pymars._numeric.kernels.cells import Cells
from pymars._numeric.kernels.jit import kernel
from pymars._numeric.kernels.simd import add_to_cell, load, store, vector
from pymars._numeric.kernels.terms import stack_values


class Products(NamedTuple):
    multipliers: Integers  # (n_groups,) rows of the stack
    starts: Integers  # (n_groups + 1,) the first tile of each group
    partners: Integers  # (n_tiles, 4) rows of the stack


class Scratch(NamedTuple):
    """Room for one block. All but the values are for the rows that a group visits."""

    values: Floats
    rows: Integers
    cells: Integers
    distances: Floats
    scaled: Floats  # working weight * multiplier
    lanes: Floats  # (tiles, rows, 4)


@kernel(inner=True)
def _fill_lanes(multiplier: Floats, weights: Floats, partners: Integers, scratch: Scratch) -> Any:
    """List the rows where the multiplier is not zero, fill the lanes on those, and count them."""
    values, rows, _, _, scaled, lanes = scratch
    n_rows = np.uint64(0)
    for i in range(len(weights)):
        rows[n_rows], scaled[n_rows] = i, weights[i] * multiplier[i]
        n_rows += np.uint64(multiplier[i] != 0.0)
    for tile in range(len(partners)):
        paired, out = partners[tile], lanes[tile]
        a, b, c, d = values[paired[0]], values[paired[1]], values[paired[2]], values[paired[3]]
        for k in range(n_rows):
            i = rows[k]
            store(out, k, vector(a[i], b[i], c[i], d[i]) * scaled[k])
    return n_rows


@kernel(inner=True)
def add_support(
    support: Floats, cell: int, square: float, distance: float, count: float, is_tied: bool
) -> None:
    moments = vector(square, square * distance, square * distance * distance, count)
    add_to_cell(support, cell, moments, vector(count * is_tied, 0.0, 0.0, 0.0))


@kernel()
def add_histograms(
    x: Floats,
    targets: Floats,
    working_weights: Floats,
    counts: Floats,
    bins: Integers,
    cells: Cells,
    code: Floats,
    combinations: Floats,
    groups: Products,
    scratch: Scratch,
    out: Floats,
    support: Floats,
) -> None:
    """Add to the histograms `out`, and to the `support` of the first `len(support)` multipliers."""
    values, rows, found, distances, scaled, lanes = scratch
    for low in range(0, len(working_weights), len(rows)):
        high = min(low + len(rows), len(working_weights))
        weights, repeats = working_weights[low:high], counts[low:high]
        stack_values(x, targets, low, high, code, combinations, values)
        for group in range(len(groups.multipliers)):
            multiplier = values[groups.multipliers[group]]
            first = groups.starts[group]
            stop = groups.starts[group + 1]
            n_rows = _fill_lanes(multiplier, weights, groups.partners[first:stop], scratch)
            # A lone tile, as in an additive model, waits on memory, so it takes two inputs at once.
            n_paired = len(cells.inputs) & ~1 if stop == first + 1 and group >= len(support) else 0
            for j in range(0, n_paired, 2):
                column, cell_of = x[cells.inputs[j], low:], bins[j, low:]
                next_column, next_cell_of = x[cells.inputs[j + 1], low:], bins[j + 1, low:]
                anchors, histogram = cells.anchors[cells.starts[j] :], out[first, cells.starts[j] :]
                shift = np.uint64(cells.starts[j + 1] - cells.starts[j])
                for k in range(n_rows):
                    i, product = rows[k], load(lanes, k)
                    cell, next_cell = cell_of[i], next_cell_of[i] + shift
                    distance = column[i] - anchors[cell]
                    next_distance = next_column[i] - anchors[next_cell]
                    add_to_cell(histogram, cell, product, product * distance)
                    add_to_cell(histogram, next_cell, product, product * next_distance)
            for j in range(n_paired, len(cells.inputs)):
                column, cell_of = x[cells.inputs[j], low:high], bins[j, low:high]
                start, tile = cells.starts[j], first
                anchors = cells.anchors[start:]
                # The first loop finds each row's cell and distance, and the others reuse them.
                if group < len(support):
                    knots, sums = cells.knots[start:], support[group, start:]
                    for k in range(n_rows):
                        i = rows[k]
                        cell, value = cell_of[i], column[i]
                        distance, square = value - anchors[cell], scaled[k] * multiplier[i]
                        found[k], distances[k] = cell, distance
                        add_support(sums, cell, square, distance, repeats[i], value == knots[cell])
                else:
                    histogram, tile = out[first, start:], first + 1
                    for k in range(n_rows):
                        cell, product = cell_of[rows[k]], load(lanes, k)
                        distance = column[rows[k]] - anchors[cell]
                        found[k], distances[k] = cell, distance
                        add_to_cell(histogram, cell, product, product * distance)
                while tile + 1 < stop:
                    products, histogram = lanes[tile - first], out[tile, start:]
                    more, next_histogram = lanes[tile + 1 - first], out[tile + 1, start:]
                    for k in range(n_rows):
                        cell, distance = found[k], distances[k]
                        product, other = load(products, k), load(more, k)
                        add_to_cell(histogram, cell, product, product * distance)
                        add_to_cell(next_histogram, cell, other, other * distance)
                    tile += 2
                if tile < stop:
                    products, histogram = lanes[tile - first], out[tile, start:]
                    for k in range(n_rows):
                        product = load(products, k)
                        add_to_cell(histogram, found[k], product, product * distances[k])
