"""Read a term back from the way that `Names` prints it. Nothing in the text is ever run."""

import difflib
import json
import math
import re
from collections.abc import Sequence
from datetime import UTC, datetime

from pymars._data.columns import Column, Notation, quoted
from pymars._data.cycles import WEEKDAYS, Cycle
from pymars._data.levels import Level
from pymars._model.curves import Peak, Periodic, Power, Weekdays
from pymars._model.factors import (
    CubicHinge,
    Curve,
    Factor,
    HingeFunction,
    IsMissing,
    IsPresent,
    LevelSet,
    Linear,
)
from pymars._model.jumps import IsSpecial, Jump, LevelTable
from pymars._model.terms import BasisFunction

# An unclosed quote matches too, or the rest would be read again from each escaped quote in it.
_QUOTED = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*(?P<closed>")?')
_SIGN = re.compile("[-+]")
_MARK = "\0"  # around a number, it stands for quoted text while the rest is taken apart
_MAX_LENGTH = 100_000
_FORMS = "max(0, x - 5), max(0, 5 - x), x, [x >= 5], [x in {a, b}] or [x is missing], joined by *"


class TermReader:
    """`parameter` is named in errors. `custom` are the user's own kinds of factor."""

    def __init__(
        self, columns: Sequence[Column], parameter: str, custom: Sequence[type] = ()
    ) -> None:
        self._columns, self._parameter = columns, parameter
        self._positions = {column.name: j for j, column in enumerate(columns)}
        self._custom = {Notation(columns, custom=custom).class_name(kind): kind for kind in custom}
        self._most_signs = max((len(_SIGN.findall(name)) for name in self._positions), default=0)
        self._text, self._quoted = "", list[str]()

    def __call__(self, text: object) -> BasisFunction:
        if not isinstance(text, str) or len(text) > _MAX_LENGTH or _MARK in text:
            raise ValueError(
                f"{self._parameter} takes terms as terms() prints them; got {text!r:.80}."
            )
        self._text, self._quoted = text, []
        if text in self._positions:
            return BasisFunction([self._line(self._positions[text], 0.0)])
        if text.strip() == "intercept":
            return BasisFunction()
        factors = [self._factor(part.strip()) for part in _QUOTED.sub(self._hide, text).split("*")]
        inputs = [
            (factor.variable, factor.cycle if isinstance(factor, Periodic) else None)
            for factor in factors
            if not isinstance(factor, IsPresent)
        ]
        if len(set(inputs)) < len(inputs):
            raise self._error("it uses one input twice, which a term cannot")
        for factor in factors:
            column = self._columns[factor.variable]
            if isinstance(factor, LevelTable) and len(factors) > 1:
                raise self._error("a table is a term of its own, and multiplies nothing")
            if isinstance(factor, Curve | IsSpecial) and (problem := factor._problem_with(column)):
                raise self._error(problem)
            if column.only_repeats and isinstance(factor, Curve) != isinstance(factor, Periodic):
                example = f"peak({quoted(column.name)} {column.cycles[0].words}; 0 +/- 1)"
                raise self._error(f"{column.name!r} repeats, so write a peak, such as {example}")
        return BasisFunction(factors)

    def value(self, j: int, text: str) -> float:
        """A number or a date, on the column's encoded scale."""
        try:
            if self._columns[j].kind != "date":
                number = float(text)
            else:
                moment = datetime.fromisoformat(text.strip())
                number = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() / 86_400
        except ValueError:
            number = math.nan
        if not math.isfinite(number):
            wanted = "a date such as 2024-03-31" if self._columns[j].kind == "date" else "a number"
            raise self._error(
                f"{self._columns[j].name!r} needs {wanted}, not {self._plain(text)!r}"
            )
        return number

    def _factor(self, text: str) -> Factor:
        if found := re.fullmatch(r"max ?\(\s*0(?:\.0*)?\s*,(.+)\)", text, re.I):
            return HingeFunction(*self._difference(found[1]))
        if found := re.fullmatch(r"max ?\((.+),\s*0(?:\.0*)?\s*\)", text, re.I):
            return HingeFunction(*self._difference(found[1]))
        if found := re.fullmatch(r"smooth\(([^;]+);([^,]+),([^,]+)\)", text):
            j, knot, direction = self._difference(found[1])
            return CubicHinge(j, knot, direction, self.value(j, found[2]), self.value(j, found[3]))
        if found := re.fullmatch(r"\(\((.+)\) ?/([^/]+)\) ?\^ ?(\d\d?)", text):
            j, origin, direction = self._difference(found[1])
            return Power(j, origin, direction * self._number(found[2]), int(found[3]))
        if found := re.fullmatch(r"peak\(([^;]+);([^;/]+)\+/-([^;/]+)\)", text):
            (j, cycle), width = self._cycle(found[1]), self._number(found[3])
            is_half = math.isclose(width, cycle.length / 2)  # printing may have rounded it up
            return Peak(j, cycle, self._number(found[2]), cycle.length / 2 if is_half else width)
        if found := re.fullmatch(r"\[([^{]+ day of week) in ?\{(.*)\}\]", text):
            return Weekdays(*self._cycle(found[1]), self._days(found[2].split(",")))
        if found := re.fullmatch(r"table\((.+)\)", text):
            return self._table(self._position(found[1]))
        if found := re.fullmatch(r"\[([^<>=]+)(>=|<|==)([^<>=]+)\]", text):
            j = self._number_column(found[1])
            value = self.value(j, found[3])
            return (
                IsSpecial(j, value)
                if found[2] == "=="
                else Jump(j, value, -1 if found[2] == "<" else 1)
            )
        if found := re.fullmatch(r"\[(.+) is (missing|present)\]", text):
            return self._flag(self._position(found[1]), found[2] == "missing")
        if found := re.fullmatch(r"\[([^{]+) in ?\{(.*)\}\]", text):
            return self._level_set(self._position(found[1]), found[2].split(","))
        found = re.fullmatch(r"(\w+)\(([^,]+),([^,]+), *([-+]?1)\)", text)
        if found and found[1] in self._custom:
            j = self._number_column(found[2])
            custom: Factor = self._custom[found[1]](j, self.value(j, found[3]), int(found[4]))
            return custom
        if text not in self._positions and re.match(r"\w+\(|\[|$", text):
            raise self._error(f"write it as {_FORMS}")
        is_bracketed = text not in self._positions and text[0] + text[-1] == "()"
        j, origin, direction = self._difference(text[1:-1] if is_bracketed else text)
        if direction < 0:
            raise self._error("a straight line is written with its input first")
        return self._line(j, origin)

    def _number(self, text: str) -> float:
        try:
            return float(text)
        except ValueError:
            raise self._error(f"{self._plain(text)!r} is not a number") from None

    def _cycle(self, text: str) -> tuple[int, Cycle]:
        """From an input's name and a cycle's words."""
        name, _, words = text.strip().partition(" ")
        j = self._position(name)
        cycles = {cycle.words: cycle for cycle in self._columns[j].cycles}
        if words not in cycles:
            problem = f"periodic_features gives {self._plain(name)!r} no cycle {words!r}"
            raise self._error(problem, words, list(cycles))
        return j, cycles[words]

    def _days(self, texts: list[str]) -> tuple[int, ...]:
        names = {text.strip().title() for text in texts}
        for name in names.difference(WEEKDAYS):
            raise self._error(f"{name!r} is not one of {', '.join(WEEKDAYS)}")
        return tuple(sorted(map(WEEKDAYS.index, names)))

    def _line(self, j: int, origin: float) -> Factor:
        self._require_numbers(j)
        return Linear(j, origin)

    def _difference(self, text: str) -> tuple[int, float, int]:
        """The input, the knot and the direction. Names and dates may hold hyphens of their own."""
        if self._plain(text) in self._positions:
            return self._number_column(text), 0.0, 1
        cuts = [found.start() for found in _SIGN.finditer(text)]
        reach = self._most_signs + 1
        # The name comes first or last, so the cut is no more signs from an end than a name holds.
        for cut in sorted({*cuts[:reach], *cuts[-reach:]}):
            left, sign, right = text[:cut], text[cut], text[cut + 1 :]
            if self._is_name(left):
                j = self._number_column(left)
                return j, self.value(j, right) * (1 if sign == "-" else -1), 1
            if sign == "-" and self._is_name(right):
                j = self._number_column(right)
                return j, self.value(j, left) if left.strip() else 0.0, -1
        words = [
            piece for piece in re.split(r" [-+] ", text) if not re.fullmatch(r"[-+\d\s.:e]*", piece)
        ]
        self._position(words[0] if words else text)  # which explains a misspelt name
        raise self._error(f"write it as {_FORMS}")

    def _flag(self, j: int, is_missing: bool) -> Factor:
        if self._columns[j].is_categorical and is_missing:
            return LevelSet(j, (None,))
        self._require_numbers(j)
        return IsMissing(j) if is_missing else IsPresent(j)

    def _table(self, j: int) -> Factor:
        """With no values yet. The fit finds them."""
        if not self._columns[j].is_categorical:
            raise self._error(f"{self._columns[j].name!r} is not a category")
        return LevelTable(j)

    def _level_set(self, j: int, texts: list[str]) -> Factor:
        column = self._columns[j]
        if not column.is_categorical:
            raise self._error(f"{column.name!r} is not a category")
        named: dict[str, Level] = {str(level): level for level in column.levels[:-1]}
        chosen: set[Level] = set()
        for text in texts:
            if text.strip() == "<missing>":
                chosen.add(None)
            elif (name := self._plain(text)) in named:
                chosen.add(named[name])
            else:
                raise self._error(f"{column.name!r} has no level {name!r}", name, list(named))
        return LevelSet(j, tuple(level for level in column.levels if level in chosen))

    def _is_name(self, text: str) -> bool:
        return self._plain(text) in self._positions and not re.fullmatch(r"[-\d\s.]+", text)

    def _position(self, text: str) -> int:
        if (name := self._plain(text)) not in self._positions:
            raise self._error(f"{name!r} is not a column", name, list(self._positions))
        return self._positions[name]

    def _number_column(self, text: str) -> int:
        self._require_numbers(j := self._position(text))
        return j

    def _require_numbers(self, j: int) -> None:
        if self._columns[j].is_categorical:
            name = Notation(self._columns).name(j)
            level = Notation.level(self._columns[j].levels[0])
            raise self._error(f"that input is a category, so write [{name} in {{{level}}}]")

    def _hide(self, found: re.Match[str]) -> str:
        if not found["closed"]:
            return found[0]
        try:
            self._quoted.append(json.loads(found[0]))
        except ValueError:
            raise self._error("its quoted text is damaged") from None
        return f"{_MARK}{len(self._quoted) - 1}{_MARK}"

    def _plain(self, text: str) -> str:
        found = re.fullmatch(rf"{_MARK}(\d+){_MARK}", text := text.strip())
        return self._quoted[int(found[1])] if found else text

    def _error(self, problem: str, given: str = "", known: Sequence[str] = ()) -> ValueError:
        source = f"{self._parameter} has {self._text!r}" if self._text else self._parameter
        return ValueError(f"{_brief(source)}: {_brief(problem)}.{suggestion(given, known)}")


def _brief(text: str) -> str:
    """Both ends of a text that is too long for a message."""
    return text if len(text) <= 400 else f"{text[:200]} ... {text[-200:]}"


def suggestion(given: str, known: Sequence[str]) -> str:
    nearest = difflib.get_close_matches(given, known, n=1, cutoff=0.5)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""
