"""Evaluate terms on a block of rows.

Basis columns are never stored. Recomputing a block in cache is faster than reading it back from
memory, and a fit then needs no space that grows with rows times terms.
"""

from typing import NamedTuple

import numpy as np

from pymars._core.arrays import Floats, Integers
from pymars._kernels.jit import kernel

HINGE, LINEAR, MISSING, PRESENT, LEVELS, CUBIC = range(6)
BLOCK = 1024
STRIDE = BLOCK + 8  # rows a power of two apart would compete for the same cache sets


class Code(NamedTuple):
    """Terms as arrays, with a row for each factor."""

    starts: Integers  # (n_terms + 1,) the first factor of each term
    operations: Integers  # (n_factors, 3) operation, column, first parameter
    parameters: Floats  # knot and direction, then a cubic's shape; or 0 and 1 for each level


@kernel
def evaluate_block(x: Floats, low: int, high: int, code: Code, values: Floats) -> None:
    """Overwrite `values[m, :high - low]` with term m on rows low:high of x, (n_inputs, n_rows).

    A factor that needs a number is 0 where the input is NaN.
    """
    starts, operations, parameters = code
    n = high - low
    for term in range(len(starts) - 1):
        out = values[term]
        for i in range(n):
            out[i] = 1.0
        for factor in range(starts[term], starts[term + 1]):
            operation, at = operations[factor, 0], operations[factor, 2]
            column = x[operations[factor, 1], low:high]
            knot, direction = parameters[at], parameters[at + 1]
            if operation == HINGE:
                for i in range(n):
                    beyond = direction * (column[i] - knot)
                    out[i] *= beyond if beyond > 0.0 else 0.0
            elif operation == LINEAR:
                for i in range(n):
                    out[i] *= column[i] - knot if column[i] == column[i] else 0.0
            elif operation == LEVELS:
                for i in range(n):
                    out[i] *= parameters[at + int(column[i])]
            elif operation == CUBIC:
                foot, width = parameters[at + 2], parameters[at + 3]
                square, cube = parameters[at + 4], parameters[at + 5]
                for i in range(n):
                    u = direction * (column[i] - foot) / width
                    bend = u * u * (square + cube * u) if u > 0.0 else 0.0
                    out[i] *= direction * (column[i] - knot) if u >= 1.0 else bend
            else:
                wanted = operation == PRESENT
                for i in range(n):
                    out[i] *= 1.0 if (column[i] == column[i]) == wanted else 0.0


@kernel
def combine(values: Floats, weights: Floats, out: Floats) -> None:
    """Overwrite `out` with the sum over m of `weights[m] * values[m, :len(out)]`."""
    for i in range(len(out)):
        out[i] = 0.0
    for m in range(len(weights)):
        weight, row = weights[m], values[m]
        if weight != 0.0:
            for i in range(len(out)):
                out[i] += weight * row[i]


@kernel
def predict(x: Floats, code: Code, coefficients: Floats, out: Floats) -> None:
    """Overwrite `out`, (n_outputs, n_rows), with `coefficients @ terms(x)`."""
    n_rows = x.shape[1]
    values = np.empty((coefficients.shape[1], min(n_rows, STRIDE)))
    for low in range(0, n_rows, BLOCK):
        high = min(low + BLOCK, n_rows)
        evaluate_block(x, low, high, code, values)
        for output in range(len(out)):
            combine(values, coefficients[output], out[output, low:high])
