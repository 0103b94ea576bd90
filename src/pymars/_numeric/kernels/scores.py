"""From histograms to the gain of every candidate, with no further look at the rows.

For one parent p and one input x with K knots, the K + 2 cells stand for candidate columns:

    cell k < K    b = p (x - t[k]) on one side of the knot, else 0
    cell K        l = p (x - centre)
    cell K + 1    m = p where x is missing, else 0

With p in the model, the mirrored hinges at t[k] and the missing flag span the same space as b, l
and m. Each knot takes its shorter side, left below the pivot and right from it on, so that a long
tail cannot make b look like l. Writing ~ for the part orthogonal to the model, the *state* of
some pairs has a column for each cell c, and these rows:

    FLOOR     the <c~, c~> below which c counts as dependent on the model
    NORM      <c~, c~>
    LINEAR    <c~, l~>
    GAP       <c~, m~>
    RESIDUAL  <c, r>, and one more row for each further response

Each unit column q of the model lowers <c~, d~> by <c, q> <d, q>, and the fall in RSS from a column
is then <c, r>^2 / <c~, c~> (Friedman 1991, section 3.9).
"""

import math

import numpy as np

from pymars._numeric.arrays import Flags, Floats, Integers
from pymars._numeric.kernels.histograms import COUNT, FIRST, SECOND, TIED, WEIGHT, Cells
from pymars._numeric.kernels.jit import kernel
from pymars._numeric.kernels.simd import LANES, load, numbers, vector

FLOOR, NORM, LINEAR, GAP, RESIDUAL = range(5)

# What `score_pairs` finds for each pair. LINE is the gain with no knot, or -1 if the line is in the
# model already. FALL is how far the gain falls, at most, one knot away.
GAIN, CELL, LINE, FALL = range(4)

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
def start_state(support: Floats, cells: Cells, state: Floats) -> None:
    """Overwrite all but the residuals of a state, as if the model were empty."""
    floor, norm, linear, gap = state[FLOOR], state[NORM], state[LINEAR], state[GAP]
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
def apply_spans(support: Floats, cells: Cells, spans: Floats, allowed: Flags) -> None:
    """Overwrite `allowed[cell]`. `spans[j]` is minspan and endspan, or NaN to allow nothing.

    A knot needs `endspan` of the parent's rows strictly on each side, and lies at least `minspan`
    of them above the last knot allowed, in a cell that holds some unless `minspan` is 0.
    """
    for j in range(len(cells.inputs)):
        start, stop = cells.starts[j], cells.starts[j + 1]
        minspan, endspan = spans[j, 0], spans[j, 1]
        for c in range(start, stop):
            allowed[c] = minspan >= 0 and cells.pivots[j] >= 0
        if not allowed[start]:
            continue
        total, reached, previous = 0.0, 0.0, -math.inf
        for c in range(start, stop - 1):
            total += support[c, COUNT]
        for c in range(start, stop - 2):
            reached += support[c, COUNT]
            outside = min(reached - support[c, TIED], total - reached)
            is_spaced = reached - previous >= minspan and (support[c, COUNT] > 0 or minspan == 0)
            allowed[c] = outside >= endspan and is_spaced
            if allowed[c]:
                previous = reached


@kernel(reorder=True)
def downdate(projections: Floats, starts: Integers, state: Floats) -> None:
    """Take the model's unit columns out of a state. `projections[q, cell]` is <c, q>."""
    for q in range(len(projections)):
        for j in range(len(starts) - 1):
            u = projections[q, starts[j] : starts[j + 1]]
            with_linear, with_gap = u[-2], u[-1]
            norm, linear = state[NORM, starts[j] :], state[LINEAR, starts[j] :]
            gap = state[GAP, starts[j] :]
            for k in range(len(u)):
                norm[k] -= u[k] * u[k]
                linear[k] -= u[k] * with_linear
                gap[k] -= u[k] * with_gap


@kernel()
def score_pairs(
    state: Floats, allowed: Flags, starts: Integers, rss: float, gains: Floats, out: Floats
) -> None:
    """Overwrite `out[j]` with the best candidate of each pair. `gains` is scratch, a cell each.

    The flag m is eliminated first, then l, then each b: a 3 x 3 Cholesky solve. Ties go to the
    flag, then to the line, and then to the lowest knot.
    """
    for j in range(len(out)):
        start, stop = starts[j], starts[j + 1]
        floor, norm = state[FLOOR, start:stop], state[NORM, start:stop]
        linear, gap = state[LINEAR, start:stop], state[GAP, start:stop]
        usable, n_knots = allowed[start:stop], stop - start - 2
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
        gains[n_knots] = gap_gain + linear_gain if usable[-2] else 0.0
        gains[n_knots + 1] = gap_gain if usable[-1] else 0.0
        best = max(gains[n_knots], gains[n_knots + 1])
        for k in range(n_knots):
            gains[k] = gains[k] + (gap_gain + linear_gain) if usable[k] and gains[k] > 0.0 else 0.0
            best = max(best, gains[k])
        bar = min(best, rss) * (1 - TIE)  # a gain above the RSS is rounding error
        cell = n_knots + 1 if gains[n_knots + 1] >= bar else n_knots
        if gains[cell] < bar:
            cell = 0
            while gains[cell] < bar:
                cell += 1
        nearby = min(gains[cell - 1], gains[cell + 1]) if 0 < cell < n_knots else 0.0
        out[j, GAIN], out[j, CELL], out[j, FALL] = gains[cell], cell, gains[cell] - nearby
        out[j, LINE] = gap_gain + linear_gain if per_linear else -1.0


@kernel()
def score_forms(
    left: Floats, norms: Floats, forms: Integers, units: Floats, shares: Floats, gains: Floats
) -> None:
    """Overwrite `gains[f]` with the fall in RSS from the columns `forms[f]`, which -1 pads.

    `left` is (n_columns, n_columns + n_targets): their products with each other and the residuals,
    outside the model. `shares[f, k]` gets the share of a column's `norms` that is new, or 0 if it
    is dependent. `units` is left holding the rows of the Cholesky factor for the last form.
    """
    n_columns = len(left)
    for f in range(len(forms)):
        gains[f] = 0.0
        for k in range(forms.shape[1]):
            column, unit = forms[f, k], units[k]
            for i in range(len(unit)):
                unit[i] = left[column, i]
            for earlier in range(k):
                overlap = units[earlier, column]
                for i in range(len(unit)):
                    unit[i] -= overlap * units[earlier, i]
            is_new = column >= 0 and unit[column] > DEPENDENT * norms[column] > 0.0
            shares[f, k] = unit[column] / norms[column] if is_new else 0.0
            scale = 1.0 / math.sqrt(unit[column]) if is_new else 0.0
            for i in range(len(unit)):
                unit[i] *= scale
            for i in range(n_columns, len(unit)):
                gains[f] += unit[i] * unit[i]
