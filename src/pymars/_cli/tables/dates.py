"""Read a date as people write it: 2024-01-31, 31.01.2024, 1/31/24 9:30 PM, 31 Jan 2024."""

import calendar
import re
from contextlib import suppress

import pandas as pd

_TIME = (
    r"(?:(?:T|,? )(?P<time>\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[AP]M)?"
    r"(?: ?(?:Z|UTC|[-+]\d\d(?::?\d\d)?))?))?"
)
_DAY, _YEAR = r"(?P<day>\d\d?)(?:st|nd|rd|th)?", r"(?P<year>\d{4})"
_SHORT_YEAR, _NAME = r"(?P<year>\d{4}|\d\d)", r"(?P<month>[a-z]{3,9})\.?"
_EITHER_ORDER = re.compile(rf"{_DAY}[-/](?P<month>\d\d?)[-/]{_SHORT_YEAR}{_TIME}", re.IGNORECASE)
_ONE_ORDER = [
    re.compile(pattern + _TIME, re.IGNORECASE)
    for pattern in (
        rf"{_YEAR}[-/.](?P<month>\d\d?)[-/.]{_DAY}",
        rf"{_YEAR}-(?P<month>\d\d)",
        rf"{_DAY}\. ?(?P<month>\d\d?)\. ?{_YEAR}",  # no country puts the month first with points
        r"(?P<day>\d\d)\.(?P<month>\d\d)\.(?P<year>\d\d)",
        rf"{_DAY}\.?[- ]?{_NAME},?[- ]?{_SHORT_YEAR}",
        rf"{_NAME} (?:{_DAY},? )?{_YEAR}",
    )
]
_MONTHS = {"sept": 9} | {
    name.casefold(): number
    for names in (calendar.month_name, calendar.month_abbr)
    for number, name in enumerate(names)
}
_PIVOT = 69  # as in POSIX, a two-digit year lies in 1969 to 2068


def read_date(text: str) -> dict[str, pd.Timestamp]:
    """The moment that one cell names under each order, "dmy" or "mdy", that makes sense of it."""
    if either := _EITHER_ORDER.fullmatch(text):
        fields = either.groupdict()
        orders = {"dmy": fields, "mdy": fields | {"day": fields["month"], "month": fields["day"]}}
    elif match := next(filter(None, (pattern.fullmatch(text) for pattern in _ONE_ORDER)), None):
        orders = dict.fromkeys(("dmy", "mdy"), match.groupdict())
    else:
        return {}
    readings = {}
    for order, fields in orders.items():
        with suppress(ValueError):
            readings[order] = _moment(**fields)
    return readings


def _moment(year: str, month: str, time: str | None, day: str | None = None) -> pd.Timestamp:
    """In UTC, which is also what a time without a zone is taken to be."""
    if len(year) == 2:
        year = ("19" if int(year) >= _PIVOT else "20") + year
    date = pd.Timestamp(int(year), _MONTHS.get(month.casefold()) or int(month), int(day or 1))
    moment = pd.Timestamp(f"{date.date()} {time}") if time else date
    return moment.tz_convert(None) if moment.tzinfo else moment
