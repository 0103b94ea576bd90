"""Which values the spans allow as knots, and what moving a knot does."""

import math

from pymars._numeric.arrays import Floats, Integers
from pymars._numeric.kernels.jit import kernel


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


@kernel()
def knot_slopes(
    design: Floats, x: Floats, knots: tuple[Integers, Floats, Floats], shares: Floats, out: Floats
) -> None:
    """Overwrite `out[k]` with the derivative along knot k of the terms weighted by `shares[k]`.

    `knots` has each one's input, place and stand-in for a gap. A term that holds a hinge at t is a
    multiple of x - t wherever it is not zero, so its derivative is the term over t - x.
    """
    inputs, places, fills = knots
    for k in range(len(out)):
        slope, column, place, fill = out[k], x[inputs[k]], places[k], fills[k]
        for i in range(len(slope)):
            slope[i] = 0.0
        for m in range(len(design)):
            share, term = shares[k, m], design[m]
            if share != 0.0:
                for i in range(len(slope)):
                    slope[i] += share * term[i]
        for i in range(len(slope)):
            distance = place - (column[i] if column[i] == column[i] else fill)
            slope[i] = slope[i] / distance if distance != 0.0 else 0.0
