"""Inner products among the values that `stack_values` lays out."""

from pymars._core.arrays import Floats
from pymars._kernels.jit import kernel
from pymars._kernels.terms import BLOCK, stack_values


@kernel(reorder=True, inner=True)
def add_four_dots(row: Floats, weighted: Floats, out: Floats) -> None:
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


@kernel()
def add_products(
    x: Floats,
    targets: Floats,
    metric: Floats,
    code: Floats,
    combinations: Floats,
    first: int,
    values: Floats,
    out: Floats,
) -> None:
    """`out[m, k] += sum(metric * values[m] * values[first + k])`, for m up to first + k at least.

    `out` has a row for each value, and its columns are padded to a multiple of four. `values` is
    scratch, with four rows to spare.
    """
    n_values = len(out)
    weighted = values[n_values:]
    for low in range(0, len(metric), BLOCK // 2):
        high = min(low + BLOCK // 2, len(metric))
        weights = metric[low:high]
        stack_values(x, targets, low, high, code, combinations, values)
        for group in range(first, n_values, 4):
            for k in range(4):
                source, scaled = values[min(group + k, n_values - 1)], weighted[k]
                for i in range(high - low):
                    scaled[i] = weights[i] * source[i]
            for m in range(min(group + 4, n_values)):
                add_four_dots(values[m, : high - low], weighted, out[m, group - first :])
