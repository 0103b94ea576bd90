"""Resolve `periodic_features`, and what follows from it for the other options."""

import math
from collections.abc import Collection, Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

from pymars._data.columns import Column
from pymars._data.cycles import CALENDAR, Cycle, is_known_zone
from pymars._data.references import position_of

Groups = tuple[frozenset[int], ...] | None


def with_cycles(periods: Any, columns: tuple[Column, ...]) -> tuple[Column, ...]:
    if periods is None:
        return columns
    if not isinstance(periods, Mapping):
        raise ValueError(f"periodic_features must be a dict, {{column: period}}; got {periods!r}.")
    names = [column.name for column in columns]
    result = list(columns)
    for reference, given in periods.items():
        j = position_of(reference, names, "periodic_features")
        listed = given if isinstance(given, list | tuple) and given else [given]
        cycles = {_cycle(period, columns[j]) for period in listed}
        result[j] = replace(
            columns[j], cycles=tuple(sorted(cycles, key=lambda c: (c.period, c.name)))
        )
    return tuple(result)


def apart_from_cycles(
    groups: Groups, monotone: Collection[int], columns: tuple[Column, ...]
) -> Groups:
    """Interaction groups in which no monotone input meets one with cycles.

    The constraint is checked at corners, and a peak has none.
    """
    repeating = {j for j, column in enumerate(columns) if column.cycles}
    for j in repeating.intersection(monotone):
        raise ValueError(
            f"Column {columns[j].name!r} is in both periodic_features and monotonic_cst."
        )
    if not (repeating and monotone):
        return groups
    whole = groups or (frozenset(range(len(columns))),)
    return tuple(
        dict.fromkeys(group.difference(out) for group in whole for out in (repeating, monotone))
    )


def _cycle(period: Any, column: Column) -> Cycle:
    name = column.name
    if column.kind not in ("number", "date"):
        raise ValueError(
            f"periodic_features applies to numbers and dates, and column {name!r} is neither. "
            "Convert it to one of those."
        )
    if isinstance(period, Real) and not isinstance(period, bool) and 0 < float(period) < math.inf:
        return Cycle("", float(period))
    words = {"date": list(CALENDAR), "duration": ["day"]}.get(column.content, [])
    if not (isinstance(period, str) and period in words):
        wanted = " or ".join(["a number above 0", *map(repr, words)])
        raise ValueError(f"periodic_features for {name!r} must be {wanted}; got {period!r}.")
    if column.zone and not is_known_zone(column.zone):
        raise ValueError(
            f"The cycles of {name!r} need a time zone with a name, not {column.zone}. Convert it "
            "with tz_convert, as to 'Europe/Paris'."
        )
    return Cycle(period, CALENDAR[period], column.zone or None)  # type: ignore[arg-type]
