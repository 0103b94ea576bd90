"""The round values near a knot, which are easier to read and to defend."""

import math
from collections.abc import Iterator
from datetime import datetime

from pymars._data.columns import Column, as_datetime


def round_values(column: Column, knot: float) -> Iterator[list[float]]:
    """The round values on either side of a knot, from the roundest down."""
    if column.kind == "date":
        day, epoch = as_datetime(knot), as_datetime(0)
        months = [12 * day.year + day.month - 1 + step for step in (0, 1)]
        firsts = [[12 * day.year, 12 * day.year + 12], months]
        dates = [[datetime(m // 12, m % 12 + 1, 1) for m in months] for months in firsts]
        ladder = [[float((first - epoch).days) for first in days] for days in dates]
        ladder += _multiples(knot, [1, 1 / 24, 1 / 1440])
    else:
        top = math.ceil(math.log10(column.bulk))
        steps = [size * 10.0**power for power in range(top, top - 7, -1) for size in (1, 0.5)]
        ladder = [[float(f"{x:.15g}") for x in multiples] for multiples in _multiples(knot, steps)]
    for places in ladder:
        near = (x for x in places if abs(x - knot) <= column.bulk / 8)
        yield [float(x) for x in near if column.low < x < column.high or x == knot]


def _multiples(value: float, steps: list[float]) -> list[list[float]]:
    return [[step * math.floor(value / step), step * math.ceil(value / step)] for step in steps]
