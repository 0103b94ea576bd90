"""Evaluate terms on a block of rows.

Basis columns are never stored. Recomputing a block in cache is faster than reading it back from
memory, and a fit then needs no space that grows with rows times terms.

Terms come as *code*, one array of numbers. A term is its count of factors and then those factors.
A factor is its operation, its input, its count of parameters, and then at least four of them:

    RAMP    knot, direction, floor, and the value in a gap. It is `direction * (x - knot)` where
            that exceeds the floor, else 0. A hinge has floor 0, and a line minus infinity.
    CUBIC   the same, and then `CubicHinge.shape`
    POWER   origin, scale, exponent, and the value in a gap
    PEAK    centre, width, and the cycle's length. Its input is a position in the cycle.
    LEVELS  0 or 1 for each level
    FLAG    0 or 1 for present, and for missing

Every kernel that calls `stack_values` compiles it again, so it has as few loops as speed allows.
"""

import numpy as np

from pymars._numeric.arrays import Floats
from pymars._numeric.kernels.jit import kernel

RAMP, CUBIC, POWER, PEAK, LEVELS, FLAG = range(6)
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
            else:
                for i in range(n):
                    value = column[i]
                    out[i] *= operands[
                        np.uint32(value) if operation == LEVELS else np.uint32(value != value)
                    ]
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
