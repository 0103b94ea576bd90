"""How people write numbers, dates and durations, and what settles 1,234 and 01/02/2024."""

import math
import re
import unicodedata
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any, NamedTuple, TypeVar

import pandas as pd

_Value = TypeVar("_Value")

_SAMPLE_ROWS = 1000  # of the other columns, when one column cannot settle a question itself

_CURRENCY = r"(?:[$€£¥₹] ?)?"
_DRESSED = re.compile(
    rf"{_CURRENCY}(?P<sign>[-+]?){_CURRENCY}"
    r"(?P<digits>[.,]?\d(?:[\d.,' ]*\d)?\.?)(?P<exponent>[eE][-+]?\d+)?(?P<minus>-?)"
    r"(?: ?[$€£¥₹]| ?(?!st$|nd$|rd$|th$)(?P<unit>%|(?:°|[^\W\d_])(?:[^\W_]|/){0,11}))?"
)
_DIGITS = {
    mark: re.compile(
        rf"(?P<whole>\d*|[1-9]\d{{0,2}}(?P<gap>[{other}' ])(?:\d{{2,3}}(?P=gap))*\d{{3}})"
        rf"(?:[{mark}](?P<fraction>\d*))?"
    )
    for mark, other in (".,", ",.")
}
_TYPOGRAPHY = str.maketrans("\N{MINUS SIGN}\N{EN DASH}\N{RIGHT SINGLE QUOTATION MARK}", "--'")

_TIME = (
    r"(?:(?:T|,? )(?P<time>\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[AP]M)?"
    r"(?: ?(?:Z|UTC|[-+]\d\d(?::?\d\d)?))?))?"
)
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
_YEAR = r"(?P<year>\d{4})"
_ANY_YEAR = r"(?P<year>\d{4}|\d\d)"
_NAME = r"(?P<month>[a-z]{3,9})\.?"
_EITHER_ORDER = [rf"(?i){_DAY}[-/](?P<month>\d\d?)[-/]{_ANY_YEAR}{_TIME}"]
_DOTTED = [
    rf"(?i){_DAY}\. ?(?P<month>\d\d?)\. ?{_YEAR}{_TIME}",
    rf"(?i)(?P<day>\d\d)\.(?P<month>\d\d)\.(?P<year>\d\d){_TIME}",
]
_ONE_ORDER = [
    rf"(?i){_YEAR}[-/.](?P<month>\d\d?)[-/.]{_DAY}{_TIME}",
    rf"(?i){_YEAR}-(?P<month>\d\d){_TIME}",
    rf"(?i){_DAY}\.?[- ]?{_NAME},?[- ]?{_ANY_YEAR}{_TIME}",
    rf"(?i){_NAME} (?:{_DAY},? )?{_YEAR}{_TIME}",
]

# Not left to pandas, which reads 9:30:00,5 as 9:30:05, accepts 09:75:00 and refuses PT100H.
_CLOCK = r"(?P<hours>\d+):(?P<minutes>[0-5]\d)(?::(?P<seconds>[0-5]\d(?:[.,]\d+)?))?"
_DURATIONS = [
    rf"(?:(?P<days>-?\d+) days?,? \+?|(?P<minus>-))?{_CLOCK}",
    rf"(?=(?:0?\d|1[0-2]):){_CLOCK}\s?(?P<half>[AaPp])[Mm]",
    r"(?P<days>-?\d+) days?",
    r"(?P<minus>-)?P(?=T?\d)(?:(?P<days>\d+)D)?"
    r"(?:T(?:(?P<hours>\d+)H)?(?:(?P<minutes>\d+)M)?(?:(?P<seconds>\d+(?:\.\d+)?)S)?)?",
    rf"1900-01-(?P<days>\d\d)(?: {_CLOCK})?",  # a workbook's time of day, from 24:00 on
]


class ParsedNumber(NamedTuple):
    readings: dict[str, float]  # its value under each decimal mark that makes sense of it
    unit: str = ""


def read_number(text: str) -> ParsedNumber:
    """A cell such as 1,234.5, 1.234,5, (12), $5, 15% or 12 kg. Any other has no readings."""
    text = unicodedata.normalize("NFKC", text).translate(_TYPOGRAPHY)
    if text.startswith("(") and text.endswith(")"):
        text = f"-{text[1:-1]}"
    cell = _DRESSED.fullmatch(text)
    if cell is None or (cell["sign"] and cell["minus"]):
        return ParsedNumber({})
    sign, unit = cell["sign"] or cell["minus"], cell["unit"] or ""
    exponent = int((cell["exponent"] or "e0")[1:]) - 2 * (unit == "%")
    readings = {}
    for mark, pattern in _DIGITS.items():
        if digits := pattern.fullmatch(cell["digits"]):
            whole = re.sub(r"\D", "", digits["whole"])
            value = float(f"{sign}0{whole}.{digits['fraction'] or 0}e{exponent}")
            if math.isfinite(value):
                readings[mark] = value
    return ParsedNumber(readings, unit)


def read_duration(text: str) -> timedelta | None:
    """A cell such as 1 days 02:00:00, 26:30:00 or PT2H. A time of day counts from midnight."""
    if fields := _fields(_DURATIONS, text):
        sign = -1 if fields.pop("minus", "") else 1
        half = fields.pop("half", "")
        amounts = {unit: float(amount.replace(",", ".")) for unit, amount in fields.items()}
        if half:
            amounts["hours"] = amounts["hours"] % 12 + (12 if half in "Pp" else 0)
        with suppress(OverflowError):
            return sign * timedelta(**amounts)
    return None


def _fields(patterns: list[str], text: str) -> dict[str, str]:
    """The groups that took part in the first pattern to match."""
    match = next(filter(None, (re.fullmatch(pattern, text) for pattern in patterns)), None)
    return {name: found for name, found in match.groupdict().items() if found} if match else {}


def _moment(year: str, month: str, day: str = "1", time: str = "") -> pd.Timestamp:
    month = "sep" if month.casefold() == "sept" else month
    year_code = "%y" if len(year) == 2 else "%Y"
    month_code = "%m" if month.isdigit() else "%b" if len(month) == 3 else "%B"
    date = datetime.strptime(f"{year} {month} {day}", f"{year_code} {month_code} %d")
    return pd.Timestamp(f"{date.date()} {time}" if time else date)


class CellError(ValueError):
    """Something is wrong with the cells that hold `text`. The catcher knows where they are."""

    def __init__(self, text: str, problem: str) -> None:
        super().__init__(problem)
        self.text = text


class Question(NamedTuple):
    option: str
    doubt: str


DECIMAL = Question(
    "--decimal",
    "could have a decimal mark or a thousands mark; pass --decimal point or --decimal comma",
)
DATE_ORDER = Question(
    "--date-order",
    "could have the day or the month first; pass --date-order dmy or --date-order mdy",
)
Stated = Mapping[Question, str | None]  # the user's answers


@dataclass(frozen=True)
class Conventions:
    """How one file writes numbers and dates."""

    cells: pd.DataFrame
    stated: Stated
    semicolons: bool = False  # as separators, which are the custom where 1.234 means 1234
    stored: frozenset[str] = frozenset()  # a workbook's own numbers, which nobody typed as text
    _shown: dict[Question, set[str]] = field(default_factory=dict, init=False)

    def number(self, text: str) -> ParsedNumber:
        if text in self.stored:
            return ParsedNumber({self.stated[DECIMAL] or ".": float(text)})
        return read_number(text)

    def date(self, text: str) -> dict[str, pd.Timestamp]:
        """The moment that a cell names under each order, "dmy" or "mdy", that makes sense of it."""
        # Dots mean that the day comes first, unless the user says otherwise.
        either = _EITHER_ORDER + _DOTTED if self.stated[DATE_ORDER] else _EITHER_ORDER
        orders = {}
        if fields := _fields(either, text):
            swapped = fields | {"day": fields["month"], "month": fields["day"]}
            orders = {"dmy": fields, "mdy": swapped}
        elif fields := _fields(_DOTTED + _ONE_ORDER, text):
            orders = {"dmy": fields, "mdy": fields}
        readings = {}
        for order, fields in orders.items():
            with suppress(ValueError):
                readings[order] = _moment(**fields)
        return readings

    def settle(
        self, question: Question, readings: Mapping[str, Mapping[str, _Value]]
    ) -> dict[str, _Value]:
        """One value for each text of a column, given all the ways to read each."""
        answer = self.stated[question] or ""
        if answer:
            if contrary := [text for text, ways in readings.items() if answer not in ways]:
                problem = f"contradicts {question.option}; correct that cell or the option"
                raise CellError(contrary[0], problem)
        elif doubtful := [text for text, ways in readings.items() if len({*ways.values()}) > 1]:
            answers = _proven(readings.values()) or self._shown_by_file(question)
            if not answers and not self.semicolons and all("." in text for text in doubtful):
                answers = {"."} if question is DECIMAL else set()
            if len(answers) != 1:
                raise CellError(doubtful[0], question.doubt)
            (answer,) = answers
        return {
            text: ways[answer] if answer in ways else next(iter(ways.values()))
            for text, ways in readings.items()
        }

    def _shown_by_file(self, question: Question) -> set[str]:
        """The answers proven by the top of every column that the question concerns."""
        if question not in self._shown:
            self._shown[question] = set()
            for _, column in self.cells.head(_SAMPLE_ROWS).select_dtypes("string").items():
                texts = [text for cell in column.dropna() if (text := cell.strip())]
                readings = [
                    self.number(text).readings if question is DECIMAL else self.date(text)
                    for text in texts
                ]
                if 2 * sum(map(bool, readings)) >= len(texts):
                    self._shown[question] |= _proven(readings)
        return self._shown[question]


def _proven(readings: Iterable[Mapping[str, Any]]) -> set[str]:
    """The answers that some cell cannot be read without, as 12,5 proves a decimal comma."""
    return {answer for ways in readings if len(ways) == 1 for answer in ways}
