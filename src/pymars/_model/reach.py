"""How far beyond the training range each input is followed, under extrapolation="auto"."""

import math
from collections.abc import Sequence
from dataclasses import replace

from pymars._data.columns import Column
from pymars._model.powers import Power
from pymars._model.terms import Terms

_BROAD = 5  # twentieths of the training rows


def with_reach(columns: Sequence[Column], terms: Terms) -> tuple[Column, ...]:
    """Set the reach of each column that has one, to suit these terms.

    An outermost straight piece is followed for its own length again, so a narrow, steep one can do
    little harm. One that holds a quarter of the rows, and is in no product, is followed for ever.
    A power p can turn within 1 / p² of the range, and is followed no further than that.
    """
    knots: dict[int, list[float]] = {}
    for term in terms:
        for j, knot, _ in term.get_knot_info():
            knots.setdefault(j, []).append(knot)
    multiplied = {j for term in terms if term.degree > 1 for j in term.variables}
    powers = [factor for term in terms for factor in term.hinges if isinstance(factor, Power)]

    def reach(j: int, column: Column) -> tuple[float, float]:
        if exponents := [power.exponent for power in powers if power.variable == j]:
            margin = (column.high - column.low) / max(exponents) ** 2
            return column.low - margin, column.high + margin
        first, last = min(knots.get(j, [column.high])), max(knots.get(j, [column.low]))
        is_alone, quantiles = j not in multiplied, column.quantiles
        return (
            -math.inf
            if is_alone and first >= quantiles[_BROAD]
            else min(column.low, 2 * column.low - first),
            math.inf
            if is_alone and last <= quantiles[-1 - _BROAD]
            else max(column.high, 2 * column.high - last),
        )

    return tuple(
        column if column.reach is None else replace(column, reach=reach(j, column))
        for j, column in enumerate(columns)
    )
