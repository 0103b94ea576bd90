"""Where a number or a date lies within a cycle."""

import math
import re
import zoneinfo
from dataclasses import dataclass
from datetime import timezone, tzinfo
from functools import cache, lru_cache
from typing import Literal

import numpy as np
import pandas as pd

from pymars._core.arrays import Floats, Integers

WEEKDAYS = "Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"
CALENDAR = {"day": 24.0, "week": 7.0, "year": 365.2425}  # lengths, in hours and days
# From 1970-01-01 back to a Monday, and a little more, lest rounding put midnight in the day before.
WEEK_SHIFT = 3 + 1e-8

_WORDS = {"day": "hour of day", "week": "day of week", "year": "day of year"}
_MINUTES = 1440
_BLOCK = 1000  # days for which a zone's offsets are looked up at once
_FIRST_BLOCK, _LAST_BLOCK = -100, 100  # pandas knows zones from the year 1678 to 2261


@dataclass(frozen=True)
class Cycle:
    """A day, week or year by the clock of `zone`; or, with no name, a period of the input."""

    name: Literal["day", "week", "year", ""]
    length: float
    zone: str | None = None  # None for dates that have none

    @property
    def words(self) -> str:
        return _WORDS.get(self.name) or f"mod {self.length:.15g}"

    @property
    def rate(self) -> float:
        """The cycle's units in one of the input's."""
        return 24.0 if self.name == "day" else 1.0

    @property
    def period(self) -> float:
        """In the input's units."""
        return self.length / self.rate

    @property
    def is_valid(self) -> bool:
        """Whether one that was read from a file can work."""
        if not self.name:
            return 0 < self.length < math.inf and self.zone is None
        return self.length == CALENDAR[self.name] and (
            self.zone is None or is_known_zone(self.zone)
        )

    def position(self, x: Floats) -> Floats:
        """From 0 to `length`. A week has whole days, with 0 for Monday."""
        if self.zone:
            x = x + zone_offsets(x, self.zone)
        x = np.floor(x + WEEK_SHIFT) if self.name == "week" else x * self.rate
        return np.asarray(x - self.length * np.floor(x / self.length))


def zone_name(zone: tzinfo) -> str:
    """What a model calls the zone.

    A fixed offset goes by its size, since its own name may be that of a zone with summer time.
    """
    offset = zone.utcoffset(None)
    return str(zone if offset is None else timezone(offset))


def is_known_zone(zone: str) -> bool:
    """A name from the IANA database, or a fixed offset as Python prints it."""
    return bool(re.fullmatch(r"UTC([-+]([01]\d|2[0-3]):[0-5]\d)?", zone)) or zone in _zone_names()


_zone_names = cache(zoneinfo.available_timezones)


def fixed_offset(zone: str | None) -> float | None:
    """The zone's lead over UTC in days, or None if that depends on the date."""
    lead = pd.Timestamp(0, tz=zone or "UTC").tzinfo.utcoffset(None)
    return None if lead is None else lead.total_seconds() / 86_400


def zone_offsets(days: Floats, zone: str) -> Floats:
    """The zone's lead over UTC at each time. Both are in days."""
    ends = np.fmin.reduce(days, initial=math.inf), np.fmax.reduce(days, initial=-math.inf)
    first, last = sorted(np.clip(np.array(ends) / _BLOCK, _FIRST_BLOCK, _LAST_BLOCK) // 1)
    starts, leads = np.hstack([_changes(zone, k) for k in range(int(first), int(last) + 1)])
    return np.asarray(leads[np.maximum(starts.searchsorted(days + 1e-8) - 1, 0)])


def from_clock(days: Floats, zone: str) -> Floats:
    """The moments at which the zone's clock shows these times. Both are in days.

    A time that a change of the clocks repeats or skips has two readings, and the later one counts.
    """
    by_next_day = days - zone_offsets(days + 1, zone)
    return days - zone_offsets(by_next_day, zone)


@lru_cache(maxsize=1024)
def _changes(zone: str, block: int) -> Floats:
    """When each lead starts, and the lead. A fit asks far too often to ask pandas for each row."""

    def leads(minutes: Integers) -> Floats:
        times = pd.to_datetime(minutes, unit="m")
        local = times.tz_localize("UTC").tz_convert(zone).tz_localize(None)
        return np.asarray((local - times) / pd.Timedelta(days=1))

    days = _MINUTES * (_BLOCK * block + np.arange(_BLOCK + 1))
    changing = days[:-1][np.diff(leads(days)) != 0]
    minutes = np.union1d(days[:1], changing[:, None] + np.arange(_MINUTES + 1))
    found = leads(minutes)
    is_new = np.diff(found, prepend=np.inf) != 0
    return np.array([minutes[is_new] / _MINUTES, found[is_new]])
