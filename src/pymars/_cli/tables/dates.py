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
_DOTTED = [
    re.compile(pattern + _TIME, re.IGNORECASE)
    for pattern in (
        rf"{_DAY}\. ?(?P<month>\d\d?)\. ?{_YEAR}",
        r"(?P<day>\d\d)\.(?P<month>\d\d)\.(?P<year>\d\d)",
    )
]
_ONE_ORDER = [
    re.compile(pattern + _TIME, re.IGNORECASE)
    for pattern in (
        rf"{_YEAR}[-/.](?P<month>\d\d?)[-/.]{_DAY}",
        rf"{_YEAR}-(?P<month>\d\d)",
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


def read_date(text: str, stated: str | None) -> dict[str, pd.Timestamp]:
    """The moment that one cell names under each order, "dmy" or "mdy", that makes sense of it."""
    dotted = _first_match(_DOTTED, text)  # the day comes first, unless the user says otherwise
    if either := _EITHER_ORDER.fullmatch(text) or (dotted if stated else None):
        fields = either.groupdict()
        orders = {"dmy": fields, "mdy": fields | {"day": fields["month"], "month": fields["day"]}}
    elif match := dotted or _first_match(_ONE_ORDER, text):
        orders = dict.fromkeys(("dmy", "mdy"), match.groupdict())
    else:
        return {}
    readings = {}
    for order, fields in orders.items():
        with suppress(ValueError):
            readings[order] = _moment(**fields)
    return readings


def _first_match(patterns: list[re.Pattern[str]], text: str) -> re.Match[str] | None:
    return next(filter(None, (pattern.fullmatch(text) for pattern in patterns)), None)


def _moment(year: str, month: str, time: str | None, day: str | None = None) -> pd.Timestamp:
    if len(year) == 2:
        year = ("19" if int(year) >= _PIVOT else "20") + year
    date = pd.Timestamp(int(year), _MONTHS.get(month.casefold()) or int(month), int(day or 1))
    return pd.Timestamp(f"{date.date()} {time}") if time else date
