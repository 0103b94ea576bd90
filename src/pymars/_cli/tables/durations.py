"""Read a length of time, or a time of day: 1 days 02:00:00, 26:30:00, 9:30 PM, PT2H."""

import re
from contextlib import suppress
from datetime import timedelta

_CLOCK = r"(?P<hours>\d+):(?P<minutes>[0-5]\d)(?::(?P<seconds>[0-5]\d(?:[.,]\d+)?))?"
_SPELLINGS = [
    re.compile(pattern)
    for pattern in (
        rf"(?:(?P<days>-?\d+) days?,? \+?|(?P<minus>-))?{_CLOCK}",
        rf"(?=(?:0?\d|1[0-2]):){_CLOCK}\s?(?P<half>[AaPp])[Mm]",
        r"(?P<days>-?\d+) days?",
        r"(?P<minus>-)?P(?=T?\d)(?:(?P<days>\d+)D)?"
        r"(?:T(?:(?P<hours>\d+)H)?(?:(?P<minutes>\d+)M)?(?:(?P<seconds>\d+(?:\.\d+)?)S)?)?",
        rf"1900-01-(?P<days>\d\d)(?: {_CLOCK})?",  # a workbook's time of day, from 24:00 on
    )
]

# Anything less, such as `1:10` or `3 days`, could be a ratio, a score or a label.
UNMISTAKABLE = re.compile(r":\d\d:|:\d\d\s?[AaPp][Mm]|^-?PT\d+H\d+M")
WITHOUT_SECONDS = re.compile(r"-?\d+:\d\d")


def read_duration(text: str) -> timedelta | None:
    """The length that one cell names. A time of day is the time since midnight."""
    if match := next(filter(None, (pattern.fullmatch(text) for pattern in _SPELLINGS)), None):
        fields = {name: value for name, value in match.groupdict().items() if value}
        sign, half = -1 if fields.pop("minus", "") else 1, fields.pop("half", "")
        amounts = {unit: float(amount.replace(",", ".")) for unit, amount in fields.items()}
        if half:
            amounts["hours"] = amounts["hours"] % 12 + 12 * (half in "Pp")
        with suppress(OverflowError):
            return sign * timedelta(**amounts)
    return None
