"""Which values of one column the spans allow as knots."""

import math

from pymars._core.arrays import Floats
from pymars._kernels.jit import kernel


@kernel()
def spaced_values(
    values: Floats, reached: Floats, minspan: float, endspan: float, kept: Floats
) -> int:
    """Put in `kept`, and count, the distinct `values` with `endspan` rows strictly on each side
    and `minspan` rows apart.

    `values` is sorted and may repeat; `reached[i]` counts the rows up to and including value i.
    """
    n_kept, below, previous = 0, 0.0, -math.inf
    for i in range(len(values)):
        if i + 1 < len(values) and values[i + 1] == values[i]:
            continue
        if min(below, reached[-1] - reached[i]) >= endspan and reached[i] - previous >= minspan:
            kept[n_kept], previous = values[i], reached[i]
            n_kept += 1
        below = reached[i]
    return n_kept
