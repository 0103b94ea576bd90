"""Inner products among the values that `stack_values` lays out."""

from pymars._numeric.arrays import Floats
from pymars._numeric.kernels.jit import kernel
from pymars._numeric.kernels.terms import BLOCK, stack_values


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
