"""Write a model's inputs and their values in the user's names, levels and dates."""

import json
import re
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta

from pymars._data.columns import Column
from pymars._data.levels import Level

_DIGITS = 6


def as_datetime(days: float) -> datetime:
    """The moment, in UTC, that a date column's number stands for."""
    return datetime(1970, 1, 1) + timedelta(milliseconds=round(days * 86_400_000))


def mentions(text: str, name: str) -> bool:
    """Whether the name stands in the text, other than as part of a longer word."""
    return re.search(rf"(?<!\w){re.escape(name)}(?!\w)", text) is not None


def quoted(text: str) -> str:
    """The text itself if it is a plain word, else in double quotes."""
    return text if text.isidentifier() else json.dumps(text, ensure_ascii=False)


class Notation:
    """Given the (variable, knot) pairs and custom classes in use, it tells them all apart."""

    def __init__(
        self,
        columns: Sequence[Column],
        knots: Iterable[tuple[int, float]] = (),
        custom: Iterable[type] = (),
    ) -> None:
        self._columns = columns
        self._knots: dict[int, set[float]] = {}
        for variable, knot in knots:
            self._knots.setdefault(variable, set()).add(knot)
        self._custom = list(dict.fromkeys(custom))

    def name(self, variable: int) -> str:
        return quoted(self._columns[variable].name)

    def class_name(self, kind: type) -> str:
        namesakes = [other for other in self._custom if other.__name__ == kind.__name__]
        return kind.__name__ + (f"_{namesakes.index(kind) + 1}" if kind in namesakes[1:] else "")

    def value(self, variable: int, value: float) -> str:
        """A value of one column, with enough digits to place it and to tell its knots apart."""
        column = self._columns[variable]
        gaps = [abs(knot - value) / 2 for knot in self._knots.get(variable, ()) if knot != value]
        tolerance = min([column.bulk * 10.0 ** (1 - _DIGITS), *gaps])
        if column.kind == "date":
            near = (round(value * per_day) / per_day for per_day in (1440, 86_400))
            value = next((rounded for rounded in near if abs(rounded - value) < tolerance), value)
            return as_datetime(value).isoformat(sep=" ").removesuffix(" 00:00:00")
        texts = (f"{value:.{digits}g}" for digits in range(_DIGITS, 18))
        return next((text for text in texts if abs(float(text) - value) < tolerance), repr(value))

    def difference(self, variable: int, knot: float, direction: int) -> str:
        name = self.name(variable)
        if direction < 0:
            return f"{self.value(variable, knot)} - {name}"
        if self._columns[variable].kind == "date" or knot > 0:
            return f"{name} - {self.value(variable, knot)}"
        return f"{name} + {self.value(variable, knot).removeprefix('-')}" if knot else name

    @staticmethod
    def level(level: Level) -> str:
        if level is None:
            return "<missing>"
        return quoted(level) if isinstance(level, str) else str(level)
