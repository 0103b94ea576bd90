"""Evaluate terms on a block of rows, and take their inner products.

Basis columns are never stored. Recomputing a block in cache is faster than reading it back from
memory, and a fit then needs no space that grows with rows times terms.

Terms come as *code*, one array of numbers. A term is its count of factors and then those factors.
A factor is its operation, its input, its count of parameters, and then at least four of them:

    RAMP    knot, direction, floor, and the value in a gap. It is `direction * (x - knot)` where
            that exceeds the floor, else 0. A hinge has floor 0, and a line minus infinity.
    CUBIC   the same, and then `CubicHinge.shape`
    POWER   origin, scale, exponent, and the value in a gap
    PEAK    centre, width, and the cycle's length. Its input is a position in the cycle.
    LEVELS  a value for each level
    STEP    knot, the values from it on and below it, and the value in a gap
    FLAG    0 or 1 for present, for missing, and for each special value

A special value is a NaN whose bits are `SPECIAL` plus its number, which a curve takes as a gap.

Every kernel that calls `stack_values` compiles it again, so it has as few loops as speed allows.
"""

import numpy as np

from pymars._numeric.arrays import Floats
from pymars._numeric.kernels.jit import kernel

RAMP, CUBIC, POWER, PEAK, STEP, LEVELS, FLAG = range(7)
SPECIAL = 0x7FF8_5EC1_A100_0000
MAX_SPECIALS = 16
BLOCK = 1024


@kernel()
def stack_values(
    x: Floats,
    targets: Floats,
    low: int,
    high: int,
    code: Floats,
    combinations: Floats,
    values: Floats,
) -> None:
    """Overwrite `values[:, :high - low]` with the terms, the targets and their combinations.

    `x` is (n_inputs, n_rows). Each row of `combinations` weighs the terms and the targets.
    """
    n, n_terms, n_sources, at = high - low, 0, combinations.shape[1], 0
    while at < len(code):
        out, n_factors = values[n_terms], int(code[at])
        n_terms, at = n_terms + 1, at + 1
        starts_with_ramp = n_factors > 0 and code[at] == RAMP and code[at + 6] == 0.0
        for i in range(0 if starts_with_ramp else n):
            out[i] = 1.0
        for factor in range(n_factors):
            operation, column, operands = code[at], x[int(code[at + 1]), low:high], code[at + 3 :]
            knot, direction, floor, in_gap = operands[0], operands[1], operands[2], operands[3]
            at += 3 + int(code[at + 2])
            if starts_with_ramp and factor == 0:
                for i in range(n):
                    ramp = direction * (column[i] - knot)
                    out[i] = ramp if ramp > floor else 0.0
            elif operation == RAMP and in_gap == 0.0:
                for i in range(n):
                    ramp = direction * (column[i] - knot)
                    out[i] *= ramp if ramp > floor else 0.0
            elif operation == RAMP:
                for i in range(n):
                    ramp = direction * (column[i] - knot)
                    out[i] *= ramp if ramp > floor else (0.0 if ramp == ramp else in_gap)
            elif operation == CUBIC:
                for i in range(n):
                    u = direction * (column[i] - operands[4]) / operands[5]
                    bend = (
                        u * u * (operands[6] + operands[7] * u)
                        if u > 0.0
                        else (0.0 if u == u else in_gap)
                    )
                    out[i] *= direction * (column[i] - knot) if u >= 1.0 else bend
            elif operation == POWER:
                for i in range(n):
                    u = (column[i] - operands[0]) / operands[1]
                    out[i] *= u ** int(operands[2]) if u == u else in_gap
            elif operation == PEAK:
                for i in range(n):
                    away = abs(column[i] - operands[0])
                    u = min(away, operands[2] - away) / operands[1]
                    out[i] *= 0.5 + 0.5 * np.cos(np.pi * u) if u < 1.0 else 0.0
            elif operation == STEP:
                for i in range(n):
                    below = floor if column[i] < knot else in_gap
                    out[i] *= direction if column[i] >= knot else below
            else:
                for i in range(n):
                    value = column[i]
                    special = np.float64(value).view(np.int64) - SPECIAL
                    flag = 2 + special if 0 <= special < MAX_SPECIALS else value != value
                    out[i] *= operands[np.uint32(value) if operation == LEVELS else np.uint32(flag)]
    for k in range(len(targets)):
        out, column = values[n_terms + k], targets[k, low:high]
        for i in range(n):
            out[i] = column[i]
    for k in range(len(combinations)):
        out, operands = values[n_sources + k], combinations[k]
        for i in range(n):
            out[i] = 0.0
        # Four at a time, since it is the stores that take the time.
        for m in range(0, n_sources, 4):
            mb = m + (m + 1 < n_sources)
            mc = m + 2 * (m + 2 < n_sources)
            md = m + 3 * (m + 3 < n_sources)
            wa = operands[m]
            wb = operands[mb] * (mb > m)
            wc = operands[mc] * (mc > m)
            wd = operands[md] * (md > m)
            if (wa != 0.0) | (wb != 0.0) | (wc != 0.0) | (wd != 0.0):
                a, b, c, d = values[m], values[mb], values[mc], values[md]
                for i in range(n):
                    out[i] += (wa * a[i] + wb * b[i]) + (wc * c[i] + wd * d[i])


@kernel()
def combine(x: Floats, code: Floats, combinations: Floats, values: Floats, out: Floats) -> None:
    """Overwrite `out` with the combinations of the terms on every row. `values` is scratch."""
    for low in range(0, x.shape[1], BLOCK):
        high = min(low + BLOCK, x.shape[1])
        stack_values(x, out[:0], low, high, code, combinations, values)
        for k in range(len(out)):
            combined, result = values[combinations.shape[1] + k], out[k, low:high]
            for i in range(high - low):
                result[i] = combined[i]


@kernel(reorder=True, inner=True)
def add_eight_dots(row: Floats, other: Floats, weighted: Floats, out: Floats, more: Floats) -> None:
    """Add the inner products of two rows with the four of `weighted`, whose loads they share."""
    a, b, c, d = weighted[0], weighted[1], weighted[2], weighted[3]
    dot_a = dot_b = dot_c = dot_d = dot_e = dot_f = dot_g = dot_h = 0.0
    for i in range(len(row)):
        dot_a, dot_e = dot_a + row[i] * a[i], dot_e + other[i] * a[i]
        dot_b, dot_f = dot_b + row[i] * b[i], dot_f + other[i] * b[i]
        dot_c, dot_g = dot_c + row[i] * c[i], dot_g + other[i] * c[i]
        dot_d, dot_h = dot_d + row[i] * d[i], dot_h + other[i] * d[i]
    out[0], out[1], out[2], out[3] = out[0] + dot_a, out[1] + dot_b, out[2] + dot_c, out[3] + dot_d
    more[0], more[1] = more[0] + dot_e, more[1] + dot_f
    more[2], more[3] = more[2] + dot_g, more[3] + dot_h


@kernel()
def add_products(
    x: Floats,
    targets: Floats,
    working_weights: Floats,
    code: Floats,
    combinations: Floats,
    first: int,
    n_values: int,
    values: Floats,
    out: Floats,
) -> None:
    """`out[m, k] += sum(weight * values[m] * values[first + k])`, for m up to first + k at least.

    `out` has a row for each m that is wanted, padded to an even count, and columns in fours.
    `values` is scratch, with four rows to spare.
    """
    weighted = values[n_values:]
    for low in range(0, len(working_weights), BLOCK // 2):
        high = min(low + BLOCK // 2, len(working_weights))
        weights = working_weights[low:high]
        stack_values(x, targets, low, high, code, combinations, values)
        for group in range(first, n_values, 4):
            for k in range(4):
                source, scaled = values[min(group + k, n_values - 1)], weighted[k]
                for i in range(high - low):
                    scaled[i] = weights[i] * source[i]
            stop, at = min(group + 4, len(out)), group - first
            for m in range(0, stop, 2):
                row, other = values[m, : high - low], values[m + 1]
                add_eight_dots(row, other, weighted, out[m, at:], out[m + 1, at:])
