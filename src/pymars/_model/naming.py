"""Write factors and terms in the user's names, levels and dates."""

import json
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta

from pymars._core.levels import Level
from pymars._model.columns import Column
from pymars._model.factors import (
    CubicHinge,
    Factor,
    HingeFunction,
    IsMissing,
    IsPresent,
    LevelSet,
    Linear,
    is_custom,
)
from pymars._model.terms import BasisFunction

_DIGITS = 6


def as_datetime(days: float) -> datetime:
    """The moment, in UTC, that a date column's number stands for."""
    return datetime(1970, 1, 1) + timedelta(milliseconds=round(days * 86_400_000))


def quoted(text: str) -> str:
    """The text itself if it is a plain word, else in double quotes."""
    return text if text.isidentifier() else json.dumps(text, ensure_ascii=False)


class Names:
    """Names for the terms of one model. Different terms always get different names."""

    def __init__(self, columns: Sequence[Column], terms: Iterable[BasisFunction]) -> None:
        self._columns = columns
        self._knots: dict[int, set[float]] = {}
        self._custom: dict[type, str] = {}
        for term in terms:
            for kind in (type(factor) for factor in term.hinges if is_custom(factor)):
                if kind not in self._custom:
                    namesakes = sum(other.__name__ == kind.__name__ for other in self._custom)
                    self._custom[kind] = kind.__name__ + f"_{namesakes + 1}" * bool(namesakes)
            for variable, knot, _ in term.get_knot_info():
                self._knots.setdefault(variable, set()).add(knot)

    def term(self, term: BasisFunction) -> str:
        """For example `max(0, age - 28) * [region in {east, north}]`."""
        return " * ".join(map(self.factor, term.hinges)) or "intercept"

    def factor(self, factor: Factor) -> str:
        variable = factor.variable
        name = quoted(self._columns[variable].name)
        match factor:
            case HingeFunction() if is_custom(factor):
                knot = self.value(variable, factor.knot)
                kind = self._custom.get(type(factor), type(factor).__name__)
                return f"{kind}({name}, {knot}, {factor.direction:+d})"
            case HingeFunction():
                return f"max(0, {self._difference(variable, factor.knot, factor.direction)})"
            case CubicHinge():
                sides = ", ".join(self.value(variable, x) for x in (factor.lower, factor.upper))
                return (
                    f"smooth({self._difference(variable, factor.knot, factor.direction)}; {sides})"
                )
            case Linear():
                difference = self._difference(variable, factor.origin, 1)
                return difference if difference == name else f"({difference})"
            case LevelSet(levels=(None,)) | IsMissing():
                return f"[{name} is missing]"
            case LevelSet():
                return f"[{name} in {{{', '.join(map(self._level, factor.levels))}}}]"
            case IsPresent():
                return f"[{name} is present]"
        return repr(factor)

    def value(self, variable: int, value: float) -> str:
        """A value of one column, with enough digits to place it and to tell its knots apart."""
        column = self._columns[variable]
        if column.kind == "date":
            return as_datetime(value).isoformat(sep=" ").removesuffix(" 00:00:00")
        gaps = [abs(knot - value) / 2 for knot in self._knots.get(variable, ()) if knot != value]
        bulk = column.quantiles[-2] - column.quantiles[1] or column.high - column.low
        tolerance = min([bulk * 10.0 ** (1 - _DIGITS), *gaps])
        texts = (f"{value:.{digits}g}" for digits in range(_DIGITS, 18))
        return next((text for text in texts if abs(float(text) - value) < tolerance), repr(value))

    def _difference(self, variable: int, knot: float, direction: int) -> str:
        name = quoted(self._columns[variable].name)
        if direction < 0:
            return f"{self.value(variable, knot)} - {name}"
        if self._columns[variable].kind == "date" or knot > 0:
            return f"{name} - {self.value(variable, knot)}"
        return f"{name} + {self.value(variable, knot).removeprefix('-')}" if knot else name

    @staticmethod
    def _level(level: Level) -> str:
        if level is None:
            return "<missing>"
        return quoted(level) if isinstance(level, str) else str(level)
