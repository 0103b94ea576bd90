"""From histograms to the gain of every candidate, with no further look at the rows.

For one parent p and one input x with K knots, the K + 2 cells stand for candidate columns:

    cell k < K    b = p (x - t[k]) on one side of the knot, else 0
    cell K        l = p (x - centre)
    cell K + 1    m = p where x is missing, else 0

With p in the model, the mirrored hinges at t[k] and the missing flag span the same space as b, l
and m. Each knot takes its shorter side, left below the pivot and right from it on, so that a long
tail cannot make b look like l. Writing ~ for the part orthogonal to the model, the *state* of a
parent has a column for each cell c, and these rows:

    FLOOR     the <c~, c~> below which c counts as dependent on the model
    NORM      <c~, c~>
    LINEAR    <c~, l~>
    GAP       <c~, m~>
    RESIDUAL  <c, r>, and one more row for each further response

When a unit column q joins the model, <c~, d~> falls by <c, q> <d, q>. That is all the upkeep.
"""

import math

import numpy as np

from pymars._numeric.arrays import Flags, Floats, Integers
from pymars._numeric.kernels.cells import COUNT, FIRST, SECOND, TIED, WEIGHT, Cells
from pymars._numeric.kernels.jit import kernel
from pymars._numeric.kernels.simd import LANES, load, numbers, vector

FLOOR, NORM, LINEAR, GAP, RESIDUAL = range(5)

DEPENDENT = 1e-12  # share of a column's squared norm that must lie outside the model
TIE = 1e-9  # gains within this share of the best are tied, and the earliest candidate wins


@kernel()
def integrate(histograms: Floats, cells: Cells, out: Floats) -> None:
    """Overwrite `out[lane, cell]` with the inner product of the cell's column and the lane.

    Running sums move from each end to the pivot, one anchor at a time, so no raw power of x is ever
    formed.
    """
    for tile in range(len(histograms)):
        sums, lanes = histograms[tile], out[tile * LANES :]
        a, b, c, d = lanes[0], lanes[1], lanes[2], lanes[3]
        for j in range(len(cells.inputs)):
            start, gap = cells.starts[j], cells.starts[j + 1] - 1
            for cell in range(start if cells.pivots[j] < 0 else gap, gap + 1):
                a[cell], b[cell], c[cell], d[cell] = numbers(load(sums, 2 * cell))
            if cells.pivots[j] < 0:
                continue
            pivot, last, centre = start + cells.pivots[j], gap - 1, cells.centres[j]
            linear = zero = vector(0.0, 0.0, 0.0, 0.0)
            for side in range(2):
                weight, moment, previous = zero, zero, cells.anchors[last if side else start]
                for step in range(gap - pivot if side else pivot - start):
                    cell = last - step if side else start + step
                    cell_weight, first = load(sums, 2 * cell), load(sums, 2 * cell + 1)
                    anchor = cells.anchors[np.uint64(cell)]
                    linear += first + cell_weight * (anchor - centre)
                    moment += first + weight * (previous - anchor)
                    weight, previous = weight + cell_weight, anchor
                    # A hinge to the right starts with the cell above its knot.
                    at = np.uint64(cell - side if cell != pivot else last)
                    a[at], b[at], c[at], d[at] = numbers(moment if cell != pivot else linear)


@kernel()
def start_state(support: Floats, cells: Cells, origin: int, state: Floats) -> None:
    """Overwrite a new parent's state, from cell `origin` on, as if the model were empty."""
    floor, norm = state[FLOOR, origin:], state[NORM, origin:]
    linear, gap = state[LINEAR, origin:], state[GAP, origin:]
    for j in range(len(cells.inputs)):
        start, stop = cells.starts[j], cells.starts[j + 1]
        for c in range(start, stop):
            norm[c], linear[c], gap[c] = support[c, WEIGHT], 0.0, 0.0
        if cells.pivots[j] >= 0:
            pivot, last, centre = start + cells.pivots[j], stop - 2, cells.centres[j]
            for side in range(2):
                weight = first = second = 0.0
                previous = cells.anchors[last if side else start]
                for step in range(last - pivot if side else pivot - start):
                    c = last - step if side else start + step
                    shift, previous = previous - cells.anchors[c], cells.anchors[c]
                    second += shift * (2 * first + shift * weight) + support[c, SECOND]
                    first += shift * weight + support[c, FIRST]
                    weight += support[c, WEIGHT]
                    norm[c - side], linear[c - side] = second, second + (previous - centre) * first
            total = 0.0
            for c in range(start, last + 1):
                shift = cells.anchors[c] - centre
                total += support[c, SECOND]
                total += shift * (2 * support[c, FIRST] + shift * support[c, WEIGHT])
            norm[last] = total
        for c in range(start, stop):
            floor[c] = DEPENDENT * norm[c]


@kernel()
def apply_spans(
    support: Floats,
    cells: Cells,
    is_open: Flags,
    is_spaced: Flags,
    minspan: float,
    endspan: float,
    allowed: Flags,
) -> None:
    """Overwrite `allowed[cell]`. Only numeric inputs that are open have any.

    A knot needs `endspan` of the parent's rows strictly on each side, and lies at least `minspan`
    of them above the last knot allowed, in a cell that holds some. On an input that is not spaced,
    it only needs a row on each side.
    """
    for j in range(len(cells.inputs)):
        start, stop = cells.starts[j], cells.starts[j + 1]
        for c in range(start, stop):
            allowed[c] = is_open[j] and cells.pivots[j] >= 0
        if not allowed[start]:
            continue
        total, reached, previous = 0.0, 0.0, -math.inf
        for c in range(start, stop - 1):
            total += support[c, COUNT]
        for c in range(start, stop - 2):
            reached += support[c, COUNT]
            outside = min(reached - support[c, TIED], total - reached)
            spaced = outside >= endspan and reached - previous >= minspan and support[c, COUNT] > 0
            allowed[c] = spaced if is_spaced[j] else outside >= 1e-9
            if allowed[c]:
                previous = reached


@kernel(reorder=True)
def downdate(
    products: Floats, explained: Floats, cells: Cells, origin: int, states: Floats
) -> None:
    """Take new unit columns q out of the states of several parents.

    `products[q, parent]` holds <c, q> for each cell, and `explained[q]` <q, r> for each response.
    """
    for parent in range(len(states)):
        state = states[parent]
        for q in range(len(explained)):
            row = products[q, parent]
            for j in range(len(cells.inputs)):
                start, stop = cells.starts[j], cells.starts[j + 1]
                u = row[start:stop]
                with_linear, with_gap = u[-2], u[-1]
                norm, linear = state[NORM, origin + start :], state[LINEAR, origin + start :]
                for k in range(len(u)):
                    norm[k] -= u[k] * u[k]
                    linear[k] -= u[k] * with_linear
                if with_gap != 0.0:
                    gap = state[GAP, origin + start :]
                    for k in range(len(u)):
                        gap[k] -= u[k] * with_gap
            for response in range(explained.shape[1]):
                residual, share = state[RESIDUAL + response, origin:], explained[q, response]
                if share != 0.0:
                    for k in range(len(row)):
                        residual[k] -= row[k] * share


@kernel(reorder=True, inner=True)
def _score_input(state: Floats, allowed: Flags, start: int, stop: int, gains: Floats) -> float:
    """Overwrite `gains[:stop - start]` with the fall in RSS for each cell; return the largest.

    The flag m is eliminated first, then l, then each b: a 3 x 3 Cholesky solve.
    """
    floor, norm = state[FLOOR, start:stop], state[NORM, start:stop]
    linear, gap = state[LINEAR, start:stop], state[GAP, start:stop]
    n_knots = stop - start - 2
    per_gap = 1.0 / norm[-1] if norm[-1] > floor[-1] else 0.0
    overlap = gap[-2] * per_gap
    rest = norm[-2] - gap[-2] * overlap
    per_linear = 1.0 / rest if rest > floor[-2] else 0.0
    gap_gain = linear_gain = 0.0
    for k in range(n_knots):
        gains[k] = 0.0
    for row in range(RESIDUAL, len(state)):
        residual = state[row, start:stop]
        gap_slope = residual[-1] * per_gap
        left = residual[-2] - overlap * residual[-1]
        linear_slope = left * per_linear
        gap_gain += gap_slope * residual[-1]
        linear_gain += linear_slope * left
        for k in range(n_knots):
            shared = linear[k] - gap[k] * overlap
            pivot = norm[k] - gap[k] * (gap[k] * per_gap) - shared * (shared * per_linear)
            left = residual[k] - gap[k] * gap_slope - shared * linear_slope
            gains[k] += left * (left / pivot) if pivot > floor[k] else 0.0
    usable = allowed[start:stop]
    for k in range(n_knots):
        gains[k] = gains[k] + (gap_gain + linear_gain) if usable[k] and gains[k] > 0.0 else 0.0
    gains[n_knots] = gap_gain + linear_gain if usable[-2] else 0.0
    gains[n_knots + 1] = gap_gain if usable[-1] else 0.0
    # Floats that are not negative sort as their bits do, and an integer maximum vectorises.
    best = np.int64(0)
    for k in range(n_knots + 2):
        bits = np.float64(gains[k]).view(np.int64)
        best = bits if bits > best else best
    return float(np.int64(best).view(np.float64))


@kernel()
def score_inputs(
    states: Floats,
    allowed: Flags,
    starts: Integers,
    first: int,
    last: int,
    gains: Floats,
    best: Floats,
) -> None:
    """Overwrite `best[parent, j]`, for j in first:last, with the greatest gain of that pair.

    `gains` is scratch, and is left holding the gain of each cell of the last pair.
    """
    for parent in range(len(states)):
        for j in range(first, last):
            best[parent, j] = _score_input(
                states[parent], allowed[parent], starts[j], starts[j + 1], gains
            )
