"""What a model remembers about each input, how it writes one, and how a user refers to one."""

import difflib
import json
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np

from pymars._data.cells import Content, Kind, Timed
from pymars._data.cycles import Cycle
from pymars._data.levels import Level, milliseconds, other_precision
from pymars._numeric.arrays import Flags, Floats, Integers, Score
from pymars._numeric.kernels.terms import MAX_SPECIALS, SPECIAL

FAR = 1.0  # training ranges beyond it; new rows of a long-tailed input often stray a little
_DIGITS = 6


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
    specials: tuple[float, ...] = ()  # values that are codes, and no part of its curve or range

    @property
    def needs_fill(self) -> bool:
        """Whether its curves must say what they are where there is no amount."""
        return self.has_gaps or bool(self.specials)

    def marked(self, values: Floats) -> Floats:
        """With each special value as the NaN by which the kernels know it."""
        values = values.copy()
        for number, special in enumerate(self.specials):
            values.view(np.int64)[values == special] = SPECIAL + number
        return values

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
        wanted = set(levels)
        return (*levels, *(value for value, level in self.spellings if level in wanted))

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
        is_new_gap = is_gap(values) & (not self.has_gaps)
        return self.is_beyond(values, margin=0.0) | self.is_off_cycle(values) | is_new_gap

    def is_beyond(self, values: Floats, margin: float) -> Flags:
        """Whether each number lies outside the training range by more than this share of it."""
        low, high = self.widened(margin)
        return ((values < low) | (values > high)) & ~np.isin(values, self.specials)

    def widened(self, margin: float) -> tuple[float, float]:
        room = math.inf if self.only_repeats else margin * (self.high - self.low)
        return self.low - room, self.high + room

    def is_off_cycle(self, values: Floats) -> Flags:
        """Whether each falls where training had no rows in a cycle, as a weekend after weekdays."""
        flags = np.zeros(len(values), dtype=bool)
        is_present = ~(np.isnan(values) | np.isin(values, self.specials))
        for cycle, places in zip(self.cycles, self.unseen, strict=False):
            if places:
                flags[is_present] |= np.isin(cycle.place(values[is_present]), places)
        return flags

    def n_cells(self, edges: Sequence[float]) -> int:
        return len(self.levels) + 1 if self.is_categorical else len(edges) + len(self.specials) + 2

    def cells(self, values: Floats, edges: Sequence[float]) -> Integers:
        """A category's codes; or a number's place among the edges, its special values, or a gap."""
        if self.is_categorical:
            return values.astype(np.int64)
        cells = np.searchsorted(edges, values, "right")
        for k, special in enumerate(self.specials, len(edges) + 1):
            cells[values == special] = k
        return np.where(np.isnan(values), self.n_cells(edges) - 1, cells)

    def renamed(self, name: str) -> "Column":
        return replace(self, name=name)


def is_gap(values: Floats) -> Flags:
    """Whether each is missing, and not a special value that `Column.marked` has made NaN."""
    number = np.ascontiguousarray(values).view(np.int64) - SPECIAL
    return np.asarray(np.isnan(values) & ((number < 0) | (number >= MAX_SPECIALS)))


def content_of_levels(levels: tuple[Level, ...]) -> Content:
    first = next((level for level in levels if level is not None), "")
    return "text" if isinstance(first, str) else "boolean" if isinstance(first, bool) else "number"


def as_datetime(days: float) -> datetime:
    """The moment, in UTC, that a date column's number stands for."""
    return datetime(1970, 1, 1) + timedelta(milliseconds=round(days * 86_400_000))


def mentions(text: str, name: str) -> bool:
    """Whether the name stands in the text, other than as part of a longer word."""
    return re.search(rf"(?<!\w){re.escape(name)}(?!\w)", text) is not None


def quoted(text: str) -> str:
    """The text itself if it is a plain word, else in double quotes."""
    return text if text.isidentifier() else json.dumps(text, ensure_ascii=False)


class Notation:
    """Given the (variable, knot) pairs and custom classes in use, it tells them all apart."""

    def __init__(
        self,
        columns: Sequence[Column],
        knots: Iterable[tuple[int, float]] = (),
        custom: Iterable[type] = (),
    ) -> None:
        self._columns = columns
        self._knots: dict[int, set[float]] = {}
        for variable, knot in knots:
            self._knots.setdefault(variable, set()).add(knot)
        self._custom = list(dict.fromkeys(custom))

    def name(self, variable: int) -> str:
        return quoted(self._columns[variable].name)

    def class_name(self, kind: type) -> str:
        namesakes = [other for other in self._custom if other.__name__ == kind.__name__]
        return kind.__name__ + (f"_{namesakes.index(kind) + 1}" if kind in namesakes[1:] else "")

    def value(self, variable: int, value: float, is_edge: bool = False) -> str:
        """A value of one column, with enough digits to place it and to tell its knots apart.

        Rounding an edge would put rows on the wrong side of it.
        """
        column = self._columns[variable]
        gaps = [abs(knot - value) / 2 for knot in self._knots.get(variable, ()) if knot != value]
        tolerance = min([column.bulk * 10.0 ** (1 - _DIGITS), *gaps])
        tolerance = 1e-15 * abs(value) + 1e-300 if is_edge else tolerance
        if column.kind == "date":
            near = (round(value * per_day) / per_day for per_day in (1440, 86_400))
            value = next((rounded for rounded in near if abs(rounded - value) < tolerance), value)
            return as_datetime(value).isoformat(sep=" ").removesuffix(" 00:00:00")
        texts = (f"{value:.{digits}g}" for digits in range(_DIGITS, 18))
        return next((text for text in texts if abs(float(text) - value) < tolerance), repr(value))

    def difference(self, variable: int, knot: float, direction: int) -> str:
        name = self.name(variable)
        if direction < 0:
            return f"{self.value(variable, knot)} - {name}"
        if self._columns[variable].kind == "date" or knot > 0:
            return f"{name} - {self.value(variable, knot)}"
        return f"{name} + {self.value(variable, knot).removeprefix('-')}" if knot else name

    @staticmethod
    def level(level: Level) -> str:
        if level is None:
            return "<missing>"
        return quoted(level) if isinstance(level, str) else str(level)


def position_of(reference: Any, names: Sequence[str], parameter: str) -> int:
    """The position of one column. `parameter` is named in the error if there is no such column."""
    if isinstance(reference, str):
        if reference in names:
            return names.index(reference)
        nearest = difflib.get_close_matches(reference, names, n=1)
        hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
        raise ValueError(f"{parameter} names {reference!r}, which is not a column.{hint}")
    if isinstance(reference, Integral) and 0 <= int(reference) < len(names):
        return int(reference)
    raise ValueError(
        f"{parameter} must refer to columns by name or by a position from 0 to {len(names) - 1}; "
        f"got {reference!r}."
    )


def positions_of(references: Any, names: Sequence[str], parameter: str) -> frozenset[int]:
    """The positions meant by names, positions or a boolean mask. None means no column."""
    if references is None:
        return frozenset()
    if isinstance(references, str) or not isinstance(references, Iterable):
        raise ValueError(f"{parameter} must be a list of columns; got {references!r}.")
    references = list(references)
    if references and all(isinstance(flag, bool | np.bool_) for flag in references):
        if len(references) != len(names):
            raise ValueError(f"{parameter} as a mask needs {len(names)} entries, one a column.")
        return frozenset(np.flatnonzero(references).tolist())
    return frozenset(position_of(reference, names, parameter) for reference in references)
