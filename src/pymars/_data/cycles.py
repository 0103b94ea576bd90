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

from pymars._numeric.arrays import Floats, Integers

WEEKDAYS = "Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"
CALENDAR = {"day": 24.0, "week": 7.0, "year": 365.2425}  # lengths, in hours and days
# From 1970-01-01 back to a Monday, and a little more, lest rounding put midnight in the day before.
WEEK_SHIFT = 3 + 1e-8

_WORDS = {"day": "hour of day", "week": "day of week", "year": "day of year"}
_PLACES = 96  # in a cycle, at which training rows are counted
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

    @property
    def n_places(self) -> int:
        return len(WEEKDAYS) if self.name == "week" else _PLACES

    def place(self, x: Floats) -> Integers:
        """The nearest of `n_places` even positions."""
        nearest = np.rint(self.position(x) / self.length * self.n_places)
        return np.asarray(nearest.astype(np.int64) % self.n_places)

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


def unseen_places(counts: Floats) -> tuple[int, ...]:
    """Given the rows at each place in a cycle, the places that they say nothing of.

    Those are the days of the week with no row, or else the gaps of over an eighth of the cycle
    that are clearly longer than the usual step between rows.
    """
    seen, n_places = np.flatnonzero(counts), len(counts)
    if n_places == len(WEEKDAYS) or not len(seen):
        return tuple(np.flatnonzero(counts == 0).tolist())
    steps = np.diff(seen, append=seen[0] + n_places)
    is_gap = steps > max(n_places / 8, 1.5 * np.median(steps))
    gaps = zip(seen[is_gap].tolist(), steps[is_gap].tolist(), strict=True)
    return tuple(sorted((last + k) % n_places for last, step in gaps for k in range(1, step)))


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
