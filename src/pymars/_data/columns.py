"""What a model remembers about each input."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pymars._data.cells import Content, Kind, Timed
from pymars._data.cycles import Cycle
from pymars._data.levels import Level, milliseconds, other_precision
from pymars._numeric.arrays import Flags, Floats, Score

FAR = 1.0  # training ranges beyond it; new rows of a long-tailed input often stray a little


@dataclass(frozen=True)
class Column:
    """One input. Prediction, the command and every exporter read a cell as this says.

    In an encoded table a number is itself, a boolean is 0 or 1, a date is days since 1970-01-01
    UTC, a duration is days, and a gap in any of these is NaN. A category is its position in
    `levels`, and any other level, rare or unseen, is `len(levels)`.
    """

    name: str
    kind: Kind = "number"
    levels: tuple[Level, ...] = ()  # a category's; the last is always None
    shares: tuple[float, ...] = ()  # of the training rows, for each level
    quantiles: tuple[float, ...] = ()  # of the training values, at 0%, 5%, ..., 100%
    has_gaps: bool = False  # if not, a number missing at prediction is replaced by the median
    clipped: bool = False  # held to `limits` at prediction
    timed: Timed | None = None  # if the training cells were dates or durations
    zone: str | None = None  # of those dates, as `zone_of` gives it
    merged: tuple[tuple[str, str], ...] = ()  # (spelling, level), where training read two as one
    reach: tuple[Score, Score] | None = None  # limits that follow the terms; see `with_reach`
    cumulative: tuple[float, ...] = ()  # the share of all the rows at or below each quantile
    is_whole: bool | None = None  # whether the training values were whole numbers, if known
    cycles: tuple[Cycle, ...] = ()  # in which its effect repeats; it is then never clipped
    unseen: tuple[tuple[int, ...], ...] = ()  # for each cycle, the places that training lacked
    withheld: Content | None = None  # what it held, if its values were left out; see `withholding`

    @property
    def only_repeats(self) -> bool:
        """A number with a cycle has no other effect. A date has its trend too."""
        return bool(self.cycles) and self.kind != "date"

    @property
    def is_categorical(self) -> bool:
        return self.kind in ("category", "ordered")

    @cached_property
    def content(self) -> Content:
        """What the cells held in training."""
        if self.withheld:
            return self.withheld
        if not self.is_categorical:
            return self.timed or self.kind  # type: ignore[return-value]
        return self.timed or content_of_levels(self.levels)

    @cached_property
    def spellings(self) -> tuple[tuple[Level, Level], ...]:
        """(value, level) for each value that counts as a level without being one."""
        pairs = {other_precision(level): level for level in self.levels} | dict(self.merged)
        levels = set(self.levels)
        return tuple(pair for pair in pairs.items() if pair[0] not in levels)

    def values_matching(self, levels: tuple[Level, ...]) -> tuple[Level, ...]:
        """The values that count as one of these levels. Times are whole milliseconds."""
        if self.timed:
            return tuple(milliseconds(levels, self.timed))
        return (*levels, *(value for value, level in self.spellings if level in levels))

    @property
    def low(self) -> float:
        return self.quantiles[0]

    @property
    def typical(self) -> float:
        """The median, or the commonest level's code."""
        return float(np.argmax(self.shares)) if self.is_categorical else self.median

    @property
    def median(self) -> float:
        return self.quantiles[len(self.quantiles) // 2]

    @property
    def high(self) -> float:
        return self.quantiles[-1]

    @property
    def limits(self) -> tuple[float, float]:
        """The least and the greatest value that the terms are given. Either may be infinite."""
        return (self.reach or (self.low, self.high)) if self.clipped else (-math.inf, math.inf)

    @property
    def bulk(self) -> float:
        """The width of the middle 90% of the values, or failing that of them all."""
        return self.quantiles[-2] - self.quantiles[1] or self.high - self.low

    def is_unlike(self, values: Floats) -> Flags:
        """For each encoded value, whether training saw nothing like it."""
        if self.is_categorical:
            return np.asarray(np.array([*self.shares, 0.0])[values.astype(int)] == 0)
        is_gap = np.isnan(values) & (not self.has_gaps)
        return self.is_beyond(values, margin=0.0) | self.is_off_cycle(values) | is_gap

    def is_beyond(self, values: Floats, margin: float) -> Flags:
        """Whether each number lies outside the training range by more than this share of it."""
        low, high = self.widened(margin)
        return (values < low) | (values > high)

    def widened(self, margin: float) -> tuple[float, float]:
        room = math.inf if self.only_repeats else margin * (self.high - self.low)
        return self.low - room, self.high + room

    def is_off_cycle(self, values: Floats) -> Flags:
        """Whether each falls where training had no rows in a cycle, as a weekend after weekdays."""
        flags = np.zeros(len(values), dtype=bool)
        is_present = ~np.isnan(values)
        for cycle, places in zip(self.cycles, self.unseen, strict=False):
            if places:
                flags[is_present] |= np.isin(cycle.place(values[is_present]), places)
        return flags

    def renamed(self, name: str) -> "Column":
        return replace(self, name=name)


def content_of_levels(levels: tuple[Level, ...]) -> Content:
    first = next((level for level in levels if level is not None), "")
    return "text" if isinstance(first, str) else "boolean" if isinstance(first, bool) else "number"
