"""Evaluate terms on a block of rows.

Basis columns are never stored. Recomputing a block in cache is faster than reading it back from
memory, and a fit then needs no space that grows with rows times terms.

Every kernel that calls this one compiles it again, so it has as few loops as speed allows.
"""

from typing import NamedTuple

import numpy as np

from pymars._core.arrays import Floats, Integers
from pymars._kernels.jit import kernel

RAMP, CUBIC, LEVELS, FLAG = range(4)
BLOCK = 1024


class Code(NamedTuple):
    """Terms as arrays, with a row of `operations` for each factor.

    A ramp is `direction * (x - knot)` where that exceeds a floor, and 0 elsewhere: a hinge has
    floor 0, and a linear factor minus infinity. Its parameters are those three numbers. A cubic has
    knot, direction and `CubicHinge.shape`. A level set has 0 or 1 for each level, and a flag
    for present and for missing.
    """

    starts: Integers  # (n_terms + 1,) the first factor of each term
    operations: Integers  # (n_factors, 3) operation, input, first parameter
    parameters: Floats


def scratch(n_values: int, n_rows: int) -> Floats:
    """Room for `n_rows` of each value. Rows a power of two apart would share cache sets."""
    return np.empty((n_values, n_rows + 8))


@kernel()
def stack_values(
    x: Floats, targets: Floats, low: int, high: int, code: Code, mixes: Floats, values: Floats
) -> None:
    """Overwrite `values[:, :high - low]` with the terms, the targets and the mixes on those rows.

    `x` is (n_inputs, n_rows). Each row of `mixes` weighs the terms and the targets. A factor that
    needs a number is 0 where its input is NaN.
    """
    starts, operations, parameters = code
    n, n_terms, n_mixed = high - low, len(starts) - 1, mixes.shape[1]
    for term in range(n_terms):
        out, first, stop = values[term], starts[term], starts[term + 1]
        if first < stop and operations[first, 0] == RAMP:
            column, own = x[operations[first, 1], low:high], parameters[operations[first, 2] :]
            knot, direction, floor = own[0], own[1], own[2]
            for i in range(n):
                ramp = direction * (column[i] - knot)
                out[i] = ramp if ramp > floor else 0.0
            first += 1
        else:
            for i in range(n):
                out[i] = 1.0
        for factor in range(first, stop):
            column, own = x[operations[factor, 1], low:high], parameters[operations[factor, 2] :]
            operation, knot, direction, floor = operations[factor, 0], own[0], own[1], own[2]
            if operation == RAMP:
                for i in range(n):
                    ramp = direction * (column[i] - knot)
                    out[i] *= ramp if ramp > floor else 0.0
            elif operation == CUBIC:
                for i in range(n):
                    u = direction * (column[i] - own[2]) / own[3]
                    bend = u * u * (own[4] + own[5] * u) if u > 0.0 else 0.0
                    out[i] *= direction * (column[i] - knot) if u >= 1.0 else bend
            else:
                for i in range(n):
                    value = column[i]
                    out[i] *= own[
                        np.uint32(value) if operation == LEVELS else np.uint32(value != value)
                    ]
    for k in range(len(targets)):
        out, column = values[n_terms + k], targets[k, low:high]
        for i in range(n):
            out[i] = column[i]
    for k in range(len(mixes)):
        out, own = values[n_mixed + k], mixes[k]
        for i in range(n):
            out[i] = 0.0
        # Four at a time, since it is the stores that take the time.
        for m in range(0, n_mixed, 4):
            mb, mc, md = m + (m + 1 < n_mixed), m + 2 * (m + 2 < n_mixed), m + 3 * (m + 3 < n_mixed)
            wa, wb, wc, wd = own[m], own[mb] * (mb > m), own[mc] * (mc > m), own[md] * (md > m)
            if (wa != 0.0) | (wb != 0.0) | (wc != 0.0) | (wd != 0.0):
                a, b, c, d = values[m], values[mb], values[mc], values[md]
                for i in range(n):
                    out[i] += (wa * a[i] + wb * b[i]) + (wc * c[i] + wd * d[i])
