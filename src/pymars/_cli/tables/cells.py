"""One column of text, as each kind of value that it might hold."""

import re
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from pymars._cli.tables.names import listed, loose, tidy
from pymars._cli.tables.notation import DATE_ORDER, DECIMAL, CellError, Conventions, read_duration
from pymars._data.columns import Column
from pymars._data.levels import Level
from pymars.exceptions import InputWarning

TEXT = pd.StringDtype("pyarrow")

# These mean "no value" among numbered levels, and _BLANKS do among amounts or dates.
_GAPS = {"", "na", "n/a", "nan", "null", "<na>", "#n/a"}
_BLANKS = _GAPS | {"-", "--", "\N{EN DASH}", "\N{EM DASH}", ".", "?", "none", "nat", "n.a."}
_BLANKS |= {"missing", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"}
_TRUTHS = {"true": True, "false": False}
_FLAGS = _TRUTHS | {"yes": True, "no": False, "1": True, "0": False, "1.0": True, "0.0": False}
_COMMON_UNIT = 0.8  # the share of distinct cells with one unit that makes it the column's
_SAMPLE = 2000  # cells, which tell what most of a column is
_STRAY_ZEROS = 0.01  # the share of numbers that may be typed with a leading zero by accident
_RARE = 0.05  # the greatest share of a level's rows that a misspelling can have

_WHOLE = re.compile(r"(0|-?[1-9][0-9]{0,17})(?:[.,]0{1,2})?")
# Anything less, such as `1:10` or `3 days`, could be a ratio, a score or a label.
_SURE_TIME = re.compile(r":\d\d:|:\d\d\s?[AaPp][Mm]|^-?PT\d+H\d+M")
_WITHOUT_SECONDS = re.compile(r"-?\d+:\d\d")
_MAYBE_THOUSANDS = r"[-+]?[1-9]\d{0,2}[.,]\d{3}(?:[eE][-+]?\d+)?"
_DAY_AND_CLOCK = (
    r"^(?P<day>\d[-\d./]+) (?P<clock>(?:[01]?\d|2[0-3]):[0-5]\d(?::[0-5]\d)?(?: ?[AP]M)?)$"
)
_ISO_TIMES = [pa.timestamp(unit, zone) for unit in ("us", "ns") for zone in (None, "UTC")]


class TextColumn:
    """Where Arrow cannot convert the column, each distinct text is read once."""

    def __init__(self, column: pd.Series, notation: Conventions) -> None:
        self._column, self._name, self._notation = column, column.name, notation

    def kind(self) -> str:
        """What most of the cells are, or "" if none has a value."""
        if not self._claims.count():
            return ""
        if self._are_codes():
            return "codes"
        if self._plain_numbers is not None:
            return "amounts"
        if self._iso_dates is not None or self._mostly(self._date_readings):
            return "dates"
        if self._are_durations or self._mostly(self._number_readings):
            return "amounts"
        return "booleans" if all(loose(text) in _TRUTHS for text in self._values) else "words"

    def inferred(self, override: str, kind: str = "") -> pd.Series:
        """The column as its kind. `override` is the option that would make it categories."""
        kind = kind or self.kind() or "amounts"
        if kind in ("codes", "words"):
            return self.levels()
        read = {"amounts": self.amounts, "dates": self.dates, "booleans": self.booleans}[kind]
        return read(f", or read the column as categories with {override}")

    def amounts(self, remedy: str = "") -> pd.Series:
        """Numbers, or durations."""
        if self._plain_numbers is not None:
            return self._plain_numbers
        if self._are_durations:
            return self.durations(remedy)
        readings = self._number_readings(self._values)
        self._require(readings, "a number", remedy)
        if (unit := self._notation.number(next(iter(readings), "")).unit) not in ("", "%"):
            warnings.warn(
                f"Dropped the unit {unit!r} from {self._name!r}.", InputWarning, stacklevel=2
            )
        return self._spread(self._notation.settle(DECIMAL, readings), float)

    def numbers(self) -> pd.Series:
        """The cells that are numbers, with a gap for any other."""
        if self._plain_numbers is not None:
            return self._plain_numbers
        readings = self._number_readings(self._values)
        return self._spread(self._notation.settle(DECIMAL, readings), float)

    def dates(self, remedy: str = "") -> pd.Series:
        """In UTC if they have a zone, and otherwise with none."""
        if self._iso_dates is not None:
            return self._iso_dates
        halves = self._claims.astype("utf8[pyarrow]").str.extract(_DAY_AND_CLOCK).astype(TEXT)
        if halves["day"].count() == self._claims.count():  # and each half has few distinct cells
            days, clocks = (TextColumn(half, self._notation) for _, half in halves.items())
            with suppress(CellError):  # which is raised again below, with the whole cell
                return (days.dates() + clocks._lengths()).rename(self._name)
        readings = self._date_readings(self._values)
        self._require(readings, "a date such as 2024-01-31", remedy)
        moments = self._notation.settle(DATE_ORDER, readings)
        naive = [text for text, moment in moments.items() if moment.tz is None]
        if 0 < len(naive) < len(moments):
            raise CellError(naive[0], "has no time zone, unlike others; add its offset, as +01:00")
        return self._spread(moments, "datetime64[us]" if naive else "datetime64[us, UTC]")

    def durations(self, remedy: str = "") -> pd.Series:
        lengths = self._lengths(remedy)
        if short := next(filter(_WITHOUT_SECONDS.fullmatch, self._values), None):
            warnings.warn(
                f"In {self._name!r}, read {short!r} as hours and minutes.",
                InputWarning,
                stacklevel=2,
            )
        return lengths

    def booleans(self, remedy: str = "") -> pd.Series:
        flags = {text: _FLAGS[loose(text)] for text in self._values if loose(text) in _FLAGS}
        self._require(flags, "true or false", remedy)
        return self._spread(flags, "boolean")

    def levels(self, merge: bool = True) -> pd.Series:
        """Categories. With `merge`, rare spellings of a level join its usual one."""
        codes, texts = self._distinct
        counts = Counter(filter(None, np.array(texts, dtype=object)[codes]))
        wholes = {text: _whole_number(text) for text in counts if text.casefold() not in _GAPS}
        if wholes and None not in wholes.values():
            return self._spread(wholes, object)
        merged = _rarer_spellings(counts) if merge else {}
        if merged:
            rare = listed([*merged], 3)
            usual = listed([*merged.values()], 3)
            warnings.warn(f"In {self._name!r}, read {rare} as {usual}.", InputWarning, stacklevel=2)
        return self._spread({text: text for text in counts} | merged, TEXT)

    def classes(self) -> pd.Series:
        """Labels, of which one such as `NA` is unknown unless the others are codes such as `EU`."""
        labels = [text for text in self._values if loose(text) not in _FLAGS]
        levels = self.levels()
        if labels and all(re.fullmatch("[A-Z]{2,5}", text) for text in labels):
            return levels
        return levels.mask(self._column.str.strip().str.lower().isin(_GAPS)).infer_objects()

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
        find = _level_finder(column, self._notation)
        levels = np.array([*map(find, cells.tolist()), None], dtype=object)
        return pd.Series(levels[codes], self._column.index, object, self._name)

    def locate(self, text: str) -> str:
        """Where a text first appears, such as `line 12`."""
        codes, texts = self._distinct
        index = self._column.index
        return f"{index.name} {index[np.argmax(codes == texts.index(text))]}"

    @cached_property
    def _claims(self) -> pd.Series:
        """The cells without padding, and null where they plainly have no value."""
        texts = self._column.str.strip()
        return texts.mask(texts.str.lower().isin(_BLANKS))

    @cached_property
    def _distinct(self) -> tuple[Any, list[str]]:
        """Each row's position among the distinct texts, of which the first is for nulls."""
        codes, found = pd.factorize(self._column)
        return codes + 1, ["", *map(tidy, found.tolist())]

    @cached_property
    def _values(self) -> list[str]:
        """The distinct texts that claim to be a value."""
        return [text for text in dict.fromkeys(self._distinct[1]) if text.casefold() not in _BLANKS]

    @cached_property
    def _plain_numbers(self) -> pd.Series | None:
        return _as_plain_numbers(self._claims, self._notation)

    @cached_property
    def _iso_dates(self) -> pd.Series | None:
        """The dates, if all of them have a zone or none has."""
        attempts = (_cast(self._claims, times) for times in _ISO_TIMES)
        return next((dates for dates in attempts if dates is not None), None)

    @cached_property
    def _are_durations(self) -> bool:
        lengths = map(read_duration, self._values or [""])
        return self._mostly(_surely_durations) or None not in lengths

    @cached_property
    def _samples(self) -> list[list[str]]:
        """Of the rows, and of the distinct cells."""
        rows = self._claims.dropna()
        return [
            [*map(tidy, cells.sample(min(len(cells), _SAMPLE), random_state=0))]
            for cells in (rows, rows.drop_duplicates())
        ]

    def _are_codes(self) -> bool:
        """Leading zeros mark codes such as `00712`, unless some cell has a sign or a fraction."""
        cells = self._claims.dropna()
        if not cells.str.isdigit().any() or not (padded := cells.str.fullmatch(r"0\d+")).any():
            return False
        is_deliberate = padded.mean() > _STRAY_ZEROS or cells.str.len().nunique() == 1
        return is_deliberate and not cells.str.fullmatch(r"-[\d.,]+|\d*[.,]\d+").any()

    def _mostly(self, readable: Callable[[Iterable[str]], Collection[str]]) -> bool:
        """By rows or by distinct cells, so that a word for "unknown" cannot outvote the numbers."""
        found = set(readable({text for sample in self._samples for text in sample}))
        return any(
            2 * sum(text in found for text in sample) > len(sample) for sample in self._samples
        )

    def _number_readings(self, texts: Iterable[str]) -> dict[str, dict[str, float]]:
        """The ways to read each text that is a number in the usual unit."""
        parsed = {text: self._notation.number(text) for text in texts}
        numbers = {text: number for text, number in parsed.items() if number.readings}
        units = Counter(number.unit for number in numbers.values())
        unit = next((u for u, count in units.items() if count >= _COMMON_UNIT * len(numbers)), "")
        return {text: number.readings for text, number in numbers.items() if number.unit == unit}

    def _date_readings(self, texts: Iterable[str]) -> dict[str, dict[str, pd.Timestamp]]:
        return {text: readings for text in texts if (readings := self._notation.date(text))}

    def _lengths(self, remedy: str = "") -> pd.Series:
        lengths = {
            text: length for text in self._values if (length := read_duration(text)) is not None
        }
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


def _surely_durations(texts: Iterable[str]) -> list[str]:
    return [text for text in filter(_SURE_TIME.search, texts) if read_duration(text) is not None]


def _as_plain_numbers(texts: pd.Series, notation: Conventions) -> pd.Series | None:
    """The numbers, if the cells have only digits, signs, exponents and one sure decimal mark."""
    stated = notation.stated[DECIMAL]
    mark = stated or ("," if texts.head(_SAMPLE).str.contains(",").any() else ".")
    if mark == "," and texts.str.contains(".", regex=False).any():
        return None
    numbers = _cast(texts.str.replace(",", ".") if mark == "," else texts, pa.float64())
    if numbers is None or np.isfinite(numbers).sum() < texts.count():
        return None
    for part in (texts.head(_SAMPLE), texts):
        marked = part[part.str.contains(mark, regex=False, na=False)]
        if stated or not marked.str.fullmatch(_MAYBE_THOUSANDS).all():
            return numbers
    # Every mark could be for thousands, so what holds for the first holds for all.
    first = {text: notation.number(text).readings for text in marked.head(1)}
    settled = notation.settle(DECIMAL, first)
    return numbers if all(settled[text] == first[text][mark] for text in first) else None


def _cast(texts: pd.Series, to: pa.DataType) -> pd.Series | None:
    try:
        pa.array(texts.head(_SAMPLE)).cast(to)  # since Arrow is slow to fail
        return pa.array(texts).cast(to).to_pandas().set_axis(texts.index).rename(texts.name)
    except pa.ArrowInvalid:
        return None


def _whole_number(text: str) -> int | None:
    """The code that a text such as `12` or `12.0` is. It never passes through a float."""
    return int(whole[1]) if (whole := _WHOLE.fullmatch(text)) else None


def _rarer_spellings(counts: Mapping[str, int]) -> dict[str, str]:
    """Each slip in the spelling of a level, and that level.

    Spellings are levels, as `aa`, `Aa` and `AA` are, if two are common or there is nothing else.
    """
    merged: dict[str, str] = {}
    for plainest, spellings in _grouped(counts, loose).items():
        *others, usual = sorted(spellings, key=lambda text: (counts[text], text == plainest, text))
        limit = max(1, _RARE * sum(counts[text] for text in spellings))
        if len(spellings) < len(counts) and all(counts[text] <= limit for text in others):
            merged |= dict.fromkeys(reversed(others), usual)
    return merged


def _level_finder(column: Column, notation: Conventions) -> Callable[[str], Level]:
    """From a cell to the model's level. A cell that has none keeps its text."""
    levels = [level for level in column.levels if level is not None]
    exact = {str(level): level for level in levels} | dict(column.merged)
    by_name, by_value = (
        {key: matches[0] for key, matches in _grouped(levels, reading).items() if len(matches) == 1}
        for reading in (lambda level: loose(str(level)), _value)
    )
    # Any text can be a level of a text input, as in Python and SQL. Classes have no level None.
    gaps = {""} if column.content == "text" and None in column.levels else _GAPS

    def find(cell: str) -> Level:
        text = cell if cell in exact else tidy(cell)
        if text in exact or text.casefold() in gaps:
            return exact.get(text)
        if column.content != "text" or text in notation.stored:
            whole = _whole_number(text)
            numbers = notation.number(text).readings.values() if whole is None else [whole]
            for number in filter(by_value.__contains__, numbers):
                return by_value[number]
        return by_name.get(loose(text), text)

    return find


def _value(level: Level) -> Level:
    with suppress(ValueError):
        return float(level) if isinstance(level, str) else level
    return level


def _grouped(values: Iterable[Any], key: Callable[[Any], Any]) -> dict[Any, list[Any]]:
    groups = defaultdict(list)
    for value in values:
        groups[key(value)].append(value)
    return groups
