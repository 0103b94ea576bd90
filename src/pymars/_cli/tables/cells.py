"""One column of text, as each kind of value that it might hold."""

import re
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from pymars._cli.tables.dates import read_date
from pymars._cli.tables.names import listed, loose, tidy
from pymars._cli.tables.notation import DATE_ORDER, DECIMAL, CellError, Notation
from pymars._cli.tables.numbers import Number, are_plain, read_number
from pymars._core.levels import Level, plain_level

_GAPS = {"", "na", "n/a", "nan", "null", "<na>", "#n/a"}
# Among categories these may well be levels, but among numbers or dates they mean "no value".
_BLANKS = {"-", "--", "\N{EN DASH}", "\N{EM DASH}", ".", "?", "none", "nat", "n.a.", "missing"}
_BLANKS |= {"#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"}
_TRUTHS = {"true": True, "false": False}
_FLAGS = _TRUTHS | {"yes": True, "no": False, "1": True, "0": False, "1.0": True, "0.0": False}
_WHOLE = re.compile(r"(0|-?[1-9][0-9]{0,17})(?:[.,]0{1,2})?")
_COMMON_UNIT = 0.8  # the share of distinct cells with one unit that makes it the column's


class Cells:
    """The work is done once for each distinct text, and spread over the rows at the end."""

    def __init__(self, column: pd.Series, notation: Notation) -> None:
        self._name, self._index, self._notation = column.name, column.index, notation
        codes, found = pd.factorize(column)
        texts = (v if isinstance(v, str) else str(plain_level(v)) for v in found.tolist())
        self._codes, self._texts = codes + 1, ["", *map(tidy, texts)]  # a gap's code was -1

    def inferred(self, override: str) -> pd.Series:
        """Numbers, dates or booleans if most of the cells are; otherwise categories.

        `override` is the option that would have the column read as categories regardless.
        """
        remedy = f", or read the column as categories with {override}"
        if self._all_plain or self._mostly(self._number_readings):
            return self.numbers(remedy)
        if self._mostly(self._date_readings):
            return self.dates(remedy)
        if all(loose(text) in _TRUTHS for text in self._values):
            return self.booleans()
        return self.levels()

    def numbers(self, remedy: str = "") -> pd.Series:
        if self._all_plain:
            return self._spread({text: float(text) for text in self._values}, float)
        self._require(self._number_readings.__contains__, "a number", remedy)
        if self._unit not in ("", "%"):
            warnings.warn(f"Dropped the unit {self._unit!r} from {self._name!r}.", stacklevel=2)
        return self._spread(self._notation.settle(DECIMAL, self._number_readings), float)

    def dates(self, remedy: str = "") -> pd.Series:
        self._require(self._date_readings.__contains__, "a date such as 2024-01-31", remedy)
        moments = self._notation.settle(DATE_ORDER, self._date_readings)
        return self._spread(moments, "datetime64[us]")

    def booleans(self) -> pd.Series:
        self._require(lambda text: loose(text) in _FLAGS, "true or false")
        return self._spread({text: _FLAGS[loose(text)] for text in self._values}, "boolean")

    def levels(self, merge: bool = True) -> pd.Series:
        """Categories. With `merge`, rarer spellings of a level join its commonest."""
        counts = {text: n for text, n in self._counts.items() if text.casefold() not in _GAPS}
        wholes = {text: int(whole[1]) for text in counts if (whole := _WHOLE.fullmatch(text))}
        if len(wholes) == len(counts):
            return self._spread(wholes, object)
        levels = {text: text for text in counts}
        for plainest, spellings in _by_loose_name(counts).items() if merge else ():
            *_, best = max((counts[text], text == plainest, text) for text in spellings)
            levels |= dict.fromkeys(spellings, best)
        merged = [text for text, level in levels.items() if text != level]
        if merged:
            usual = listed([levels[text] for text in merged], 3)
            warnings.warn(f"In {self._name!r}, read {listed(merged, 3)} as {usual}.", stacklevel=2)
        return self._spread(levels, object)

    def known_levels(self, known: Sequence[Level]) -> pd.Series:
        """Categories as a model spells them. Any other cell keeps its text."""
        exact = {str(level): level for level in known if level is not None}
        near = {key: exact[own[0]] for key, own in _by_loose_name(exact).items() if len(own) == 1}
        by_value = {level: level for level in exact.values() if not isinstance(level, str)}

        def match(text: str) -> Level:
            if text in exact or text.casefold() in _GAPS:
                return exact.get(text)
            numbers = read_number(text).readings.values() if by_value else ()
            equal = (by_value[number] for number in numbers if number in by_value)
            return next(equal, near.get(loose(text), text))

        return self._spread({text: match(text) for text in self._counts}, object)

    def has_leading_zeros(self) -> bool:
        return any(text.isdigit() and text[0] == "0" and text != "0" for text in self._values)

    def locate(self, text: str) -> str:
        """Where a text first appears, such as `line 12`."""
        first = np.argmax(self._codes == self._texts.index(text))
        return f"{self._index.name} {self._index[first]}"

    @cached_property
    def _counts(self) -> Counter[str]:
        counts: Counter[str] = Counter()
        for text, count in zip(self._texts, np.bincount(self._codes).tolist(), strict=False):
            counts[text] += count
        return counts

    @cached_property
    def _values(self) -> list[str]:
        """The distinct texts that claim to be a value."""
        nothing = _GAPS | _BLANKS
        return [text for text in dict.fromkeys(self._texts) if text.casefold() not in nothing]

    @cached_property
    def _all_plain(self) -> bool:
        """The usual case, which is several times faster than weighing each cell's readings."""
        return self._notation.stated[DECIMAL] != "," and are_plain(self._values)

    @cached_property
    def _numbers(self) -> dict[str, Number]:
        return {text: number for text in self._values if (number := read_number(text)).readings}

    @cached_property
    def _unit(self) -> str:
        units = Counter(number.unit for number in self._numbers.values())
        enough = _COMMON_UNIT * len(self._numbers)
        return next((unit for unit, count in units.items() if count >= enough), "")

    @cached_property
    def _number_readings(self) -> dict[str, dict[str, float]]:
        return {text: n.readings for text, n in self._numbers.items() if n.unit == self._unit}

    @cached_property
    def _date_readings(self) -> dict[str, dict[str, pd.Timestamp]]:
        return {text: readings for text in self._values if (readings := read_date(text))}

    def _mostly(self, readable: Collection[str]) -> bool:
        """By rows or by distinct cells, so that a word for "unknown" cannot outvote the numbers."""
        rows, all_rows = (sum(map(self._counts.__getitem__, t)) for t in (readable, self._values))
        return 2 * rows > all_rows or 2 * len(readable) > len(self._values)

    def _require(self, readable: Callable[[str], bool], kind: str, remedy: str = "") -> None:
        for text in self._values:
            if not readable(text):
                raise CellError(text, f"is not {kind}; correct or empty that cell{remedy}")

    def _spread(self, values: Mapping[str, Any], dtype: Any) -> pd.Series:
        """A value for each row. Texts that have none are gaps."""
        distinct = pd.Series([values.get(text) for text in self._texts], dtype=dtype)
        return distinct.take(self._codes).set_axis(self._index).rename(self._name)


def _by_loose_name(texts: Iterable[str]) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for text in texts:
        groups[loose(text)].append(text)
    return groups
