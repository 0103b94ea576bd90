"""One column of text, as each kind of value that it might hold."""

import warnings
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from pymars._cli.tables.durations import UNMISTAKABLE, WITHOUT_SECONDS, read_duration
from pymars._cli.tables.names import listed, loose, tidy
from pymars._cli.tables.notation import DATE_ORDER, DECIMAL, CellError, Notation
from pymars._cli.tables.plain import days_and_clocks, iso_dates, plain_numbers
from pymars._cli.tables.spellings import BLANKS, GAPS, level_finder, rarer_spellings, whole_number
from pymars._model.columns import Column

TEXT = pd.StringDtype("pyarrow")

_TRUTHS = {"true": True, "false": False}
_FLAGS = _TRUTHS | {"yes": True, "no": False, "1": True, "0": False, "1.0": True, "0.0": False}
_COMMON_UNIT = 0.8  # the share of distinct cells with one unit that makes it the column's
_SAMPLE = 2000  # cells, which tell what most of a column is


class Cells:
    """Where Arrow cannot convert the column, each distinct text is read once."""

    def __init__(self, column: pd.Series, notation: Notation) -> None:
        self._column, self._name, self._notation = column, column.name, notation

    def inferred(self, override: str) -> pd.Series:
        """Dates, durations or numbers if most cells are; otherwise booleans or categories.

        `override` is the option that would have the column read as categories regardless.
        """
        remedy = f", or read the column as categories with {override}"
        if self._plain_numbers is not None:
            return self._plain_numbers
        if self._iso_dates is not None or self._mostly(self._date_readings):
            return self.dates(remedy)
        if self._are_durations or self._mostly(self._number_readings):
            return self.amounts(remedy)
        if all(loose(text) in _TRUTHS for text in self._values):
            return self.booleans()
        return self.levels()

    def amounts(self, remedy: str = "") -> pd.Series:
        """Numbers, or durations."""
        if self._plain_numbers is not None:
            return self._plain_numbers
        if self._are_durations:
            return self.durations(remedy)
        readings = self._number_readings(self._values)
        self._require(readings, "a number", remedy)
        if (unit := self._notation.number(next(iter(readings), "")).unit) not in ("", "%"):
            warnings.warn(f"Dropped the unit {unit!r} from {self._name!r}.", stacklevel=2)
        return self._spread(self._notation.settle(DECIMAL, readings), float)

    def dates(self, remedy: str = "") -> pd.Series:
        """In UTC if any has a zone, and otherwise with none."""
        if self._iso_dates is not None:
            return self._iso_dates
        if halves := days_and_clocks(self._claims):
            days, clocks = (Cells(half, self._notation) for half in halves)
            with suppress(CellError):  # which is raised again below, with the whole cell
                return (days.dates() + clocks._lengths()).rename(self._name)
        readings = self._date_readings(self._values)
        self._require(readings, "a date such as 2024-01-31", remedy)
        moments = self._notation.settle(DATE_ORDER, readings)
        zoned = {text: own.tz_convert(None) for text, own in moments.items() if own.tzinfo}
        dates = self._spread(moments | zoned, "datetime64[us]")
        if zoned and (naive := next((text for text in moments if text not in zoned), None)):
            warnings.warn(
                f"In {self._name!r}, only some times have a zone. The others were read as UTC, "
                f"from {naive!r} on {self.locate(naive)}.",
                stacklevel=2,
            )
        return dates.dt.tz_localize("UTC") if zoned else dates

    def durations(self, remedy: str = "") -> pd.Series:
        lengths = self._lengths(remedy)
        if short := next(filter(WITHOUT_SECONDS.fullmatch, self._values), None):
            warnings.warn(
                f"In {self._name!r}, read cells such as {short!r} as hours and minutes.",
                stacklevel=2,
            )
        return lengths

    def booleans(self) -> pd.Series:
        flags = {text: _FLAGS[loose(text)] for text in self._values if loose(text) in _FLAGS}
        self._require(flags, "true or false")
        return self._spread(flags, "boolean")

    def levels(self, merge: bool = True) -> pd.Series:
        """Categories. With `merge`, rarer spellings of a level join its commonest."""
        codes, texts = self._distinct
        counts: Counter[str] = Counter()
        for text, count in zip(texts, np.bincount(codes).tolist(), strict=False):
            if text.casefold() not in GAPS:
                counts[text] += count
        if all(whole_number(text) is not None for text in counts):
            return self._spread({text: whole_number(text) for text in counts}, object)
        merged = rarer_spellings(counts) if merge else {}
        if merged:
            rare, usual = listed([*merged], 3), listed([*merged.values()], 3)
            warnings.warn(f"In {self._name!r}, read {rare} as {usual}.", stacklevel=2)
        return self._spread({text: text for text in counts} | merged, TEXT)

    def levels_as_written(self) -> pd.Series:
        """Categories. ISO dates and full times are those times, so any format can match them."""
        levels = self.levels(merge=False)
        if levels.dtype != TEXT:
            return levels
        times = self._iso_dates
        if _surely_durations(self._values) == self._values:
            times = self.durations()
        return times if times is not None and times.nunique() == levels.nunique() else levels

    def known_levels(self, column: Column) -> pd.Series:
        """Categories as a model spells them. Any other cell keeps its text."""
        codes, cells = pd.factorize(self._column)
        levels = np.array(
            [*map(level_finder(column, self._notation), cells.tolist()), None], dtype=object
        )
        return pd.Series(levels[codes], self._column.index, object, self._name)

    def resemble_values(self) -> bool:
        """Whether most cells are numbers, dates or durations, and not codes such as `007`."""
        kinds = (self._date_readings, self._number_readings, _surely_durations)
        return any(map(self._mostly, kinds)) and not self.has_leading_zeros()

    def has_leading_zeros(self) -> bool:
        digits = self._claims[self._claims.str.isdigit().fillna(False)]
        return bool((digits.str.startswith("0") & (digits != "0")).any())

    def locate(self, text: str) -> str:
        """Where a text first appears, such as `line 12`."""
        codes, texts = self._distinct
        index = self._column.index
        return f"{index.name} {index[np.argmax(codes == texts.index(text))]}"

    @cached_property
    def _claims(self) -> pd.Series:
        """The cells without padding, and null where they plainly have no value."""
        texts = self._column.str.strip()
        spellings = [case(text) for text in BLANKS for case in (str, str.upper, str.title)]
        blank = texts.isin([*spellings, "NaN", "NaT"])
        return texts.mask(blank) if blank.any() else texts

    @cached_property
    def _distinct(self) -> tuple[Any, list[str]]:
        """Each row's position among the distinct texts, of which the first is for nulls."""
        codes, found = pd.factorize(self._column)
        return codes + 1, ["", *map(tidy, found.tolist())]

    @cached_property
    def _values(self) -> list[str]:
        """The distinct texts that claim to be a value."""
        return _with_values(dict.fromkeys(self._distinct[1]))

    @cached_property
    def _plain_numbers(self) -> pd.Series | None:
        return plain_numbers(self._claims, self._notation)

    @cached_property
    def _iso_dates(self) -> pd.Series | None:
        return iso_dates(self._claims)

    @cached_property
    def _are_durations(self) -> bool:
        return self._mostly(_surely_durations) or all(
            read_duration(text) is not None for text in self._values or [""]
        )

    @cached_property
    def _samples(self) -> list[list[str]]:
        """Of the rows, and of the distinct cells."""
        rows = self._claims.dropna()
        return [
            _with_values(map(tidy, cells.sample(min(len(cells), _SAMPLE), random_state=0)))
            for cells in (rows, rows.drop_duplicates())
        ]

    def _mostly(self, readable: Callable[[Iterable[str]], Collection[str]]) -> bool:
        """By rows or by distinct cells, so that a word for "unknown" cannot outvote the numbers."""
        found = set(readable({text for sample in self._samples for text in sample}))
        return any(2 * sum(text in found for text in own) > len(own) for own in self._samples)

    def _number_readings(self, texts: Iterable[str]) -> dict[str, dict[str, float]]:
        """The ways to read each text that is a number in the usual unit."""
        numbers = {text: own for text in texts if (own := self._notation.number(text)).readings}
        units = Counter(number.unit for number in numbers.values())
        unit = next((u for u, count in units.items() if count >= _COMMON_UNIT * len(numbers)), "")
        return {text: own.readings for text, own in numbers.items() if own.unit == unit}

    def _date_readings(self, texts: Iterable[str]) -> dict[str, dict[str, pd.Timestamp]]:
        return {text: readings for text in texts if (readings := self._notation.date(text))}

    def _lengths(self, remedy: str = "") -> pd.Series:
        lengths = {text: own for text in self._values if (own := read_duration(text)) is not None}
        self._require(lengths, "a time such as 09:30:00", remedy)
        return self._spread(lengths, "timedelta64[us]")

    def _require(self, readable: Collection[str], kind: str, remedy: str = "") -> None:
        for text in self._values:
            if text not in readable:
                raise CellError(text, f"is not {kind}; correct or empty that cell{remedy}")

    def _spread(self, values: Mapping[str, Any], dtype: Any) -> pd.Series:
        """A value for each row. Texts that have none are gaps."""
        codes, texts = self._distinct
        distinct = pd.Series([values.get(text) for text in texts], dtype=dtype)
        return distinct.take(codes).set_axis(self._column.index).rename(self._name)


def _with_values(texts: Iterable[str]) -> list[str]:
    return [text for text in texts if text.casefold() not in BLANKS]


def _surely_durations(texts: Iterable[str]) -> list[str]:
    return [text for text in texts if UNMISTAKABLE.search(text) and read_duration(text) is not None]
