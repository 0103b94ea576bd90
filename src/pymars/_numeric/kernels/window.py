"""The histograms of one parent and one input whose knots all lie in a narrow window.

Nearly every row falls below the window or above it. Those two cells are plain dot products, many
times quicker than a scatter, and only the few rows inside are placed one by one.
"""

from pymars._numeric.arrays import Floats, Integers
from pymars._numeric.kernels.cells import COUNT, FIRST, SECOND, WEIGHT, Cells
from pymars._numeric.kernels.jit import kernel
from pymars._numeric.kernels.products import add_eight_dots
from pymars._numeric.kernels.simd import LANES, add_to_cell, sign_mask, vector
from pymars._numeric.kernels.sweep import add_support
from pymars._numeric.kernels.terms import BLOCK, stack_values


@kernel(reorder=True, inner=True)
def _weigh_outside(
    column: Floats,
    parent: Floats,
    weights: Floats,
    counts: Floats,
    edge: float,
    side: float,
    weighted: Floats,
    support: Floats,
) -> None:
    """For the rows beyond `edge` on one side, fill `weighted` with weight * parent and its first
    moment, and add to their cell's `support`.
    """
    plain, moment = weighted[0], weighted[1]
    for i in range(len(column)):
        distance = column[i] - edge
        beyond = side * distance > 0.0
        plain[i] = weights[i] * parent[i] if beyond else 0.0
        moment[i] = plain[i] * (distance if beyond else 0.0)
    weight = first = second = count = 0.0
    for i in range(len(column)):
        distance = column[i] - edge
        weight += plain[i] * parent[i]
        first += moment[i] * parent[i]
        second += moment[i] * parent[i] * (distance if distance == distance else 0.0)
        count += counts[i] * (plain[i] != 0.0)
    support[WEIGHT] += weight
    support[FIRST] += first
    support[SECOND] += second
    support[COUNT] += count


@kernel()
def add_window(
    x: Floats,
    targets: Floats,
    working_weights: Floats,
    counts: Floats,
    cells: Cells,
    code: Floats,
    combinations: Floats,
    multiplier: int,
    partners: Integers,
    scratch: tuple[Floats, Floats],
    out: Floats,
    support: Floats,
) -> None:
    """What `add_histograms` would add for one group.

    The scratch is the values, with four rows to spare, and four zeros for each lane.
    """
    values, outer = scratch
    weighted, parent = values[len(values) - 4 :], values[multiplier]
    knots, last = cells.knots, len(cells.knots) - 2
    lowest, highest = knots[0], knots[last - 1]
    for low in range(0, len(working_weights), BLOCK // 2):
        high = min(low + BLOCK // 2, len(working_weights))
        column, weights, repeats = (
            x[cells.inputs[0], low:high],
            working_weights[low:high],
            counts[low:high],
        )
        stack_values(x, targets, low, high, code, combinations, values)
        _weigh_outside(column, parent, weights, repeats, lowest, -1.0, weighted, support[0])
        _weigh_outside(column, parent, weights, repeats, highest, 1.0, weighted[2:], support[last])
        for lane in range(0, len(outer), 2):
            paired = partners[lane // LANES, lane % LANES :]
            row, other = values[paired[0], : high - low], values[paired[1]]
            add_eight_dots(row, other, weighted, outer[lane], outer[lane + 1])
        for i in range(high - low):
            value = column[i]
            if (value - lowest) * (highest - value) < 0.0 or parent[i] == 0.0:
                continue
            cell, remaining = 0, last
            while remaining > 1:
                cell += (remaining // 2) & sign_mask(knots[cell + remaining // 2 - 1] - value)
                remaining -= remaining // 2
            cell, distance = (
                (cell, value - cells.anchors[cell]) if value == value else (last + 1, 0.0)
            )
            scaled = weights[i] * parent[i]
            square = scaled * parent[i]
            add_support(support, cell, square, distance, repeats[i], value == knots[cell])
            for tile in range(len(partners)):
                paired = partners[tile]
                a = values[paired[0]]
                b = values[paired[1]]
                c = values[paired[2]]
                d = values[paired[3]]
                product = vector(a[i], b[i], c[i], d[i]) * scaled
                add_to_cell(out[tile], cell, product, product * distance)
    for lane in range(len(outer)):
        for k in range(4):
            out[lane // LANES, last * (k // 2), LANES * (k % 2) + lane % LANES] += outer[lane, k]
