"""The levels of a category: how a cell is named as one, and which cells match it."""

from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from pymars._data.cells import Content, as_numbers, content_of, from_text
from pymars._numeric.arrays import Integers

Level = str | int | float | bool | None  # None is the level of the rows that had a gap

TIMED = ("date", "duration")
MILLISECONDS_A_DAY = 86_400_000  # SQLite and spreadsheets tell times apart no more finely


def plain_level(value: Any) -> Level:
    """A level as text, a boolean or a number. Whole numbers are integers, whatever their type."""
    if isinstance(value, np.bool_ | np.number | np.str_) and not isinstance(value, np.timedelta64):
        value = value.item()
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value if isinstance(value, str | bool | int | float) else str(value)


def levels_of(series: pd.Series) -> tuple[Integers, list[Level]]:
    """Codes, and the levels that they stand for, with None last for a gap.

    A value gets the same level whichever type stores it. Levels may repeat.
    """
    codes, distinct = _factorize(series)
    return codes, [*named(distinct), None]


def named(distinct: pd.Series) -> list[Level]:
    """The level for each of some values, which has no gaps."""
    content = content_of(distinct)
    if content in TIMED:
        lengths = pd.to_timedelta(np.array(_milliseconds(distinct), dtype="m8[ms]"))
        if content == "duration":
            return [str(length).removeprefix("0 days ") for length in lengths]
        moments = pd.Timestamp(0, unit="ms") + lengths
        return [str(moment).removesuffix(" 00:00:00") for moment in moments]
    if content != "number":
        return [*map(plain_level, distinct)]
    if _is_single(distinct):
        return [plain_level(_shortest(value)) for value in distinct]
    return [plain_level(_from_decimal(v) if isinstance(v, Decimal) else v) for v in distinct]


def milliseconds(levels: Iterable[Level], content: Content) -> list[int | None]:
    """The time that each level of a category of dates or durations stands for."""
    return _milliseconds(from_text(pd.Series(list(levels), dtype=object), content))


def other_precision(level: Level) -> Level:
    """A fraction as single precision stores it or, if it is such a number, as it was written."""
    if not isinstance(level, float) or not abs(level) < np.finfo(np.float32).max:
        return level
    stored = float(np.float32(level))
    return _shortest(level) if stored == level else stored


def match(
    series: pd.Series,
    levels: Sequence[Level],
    content: Content,
    spellings: Iterable[tuple[Level, Level]] = (),
) -> Integers:
    """Each cell's position in `levels`, or `len(levels)` if it has none.

    `content` is what the column held in training, and `spellings` are (value, level) pairs of
    other values that count as a level.
    """
    codes, distinct = _factorize(series)
    given, keys = content_of(distinct), list(levels)
    found: list[Any]
    if content in TIMED or (given in TIMED and content == "text"):
        # The two may be written in different ways, so compare the times.
        timed = content if content in TIMED else given
        assert timed is not None
        if given not in (timed, "number") or (given == "number" and timed == "date"):
            distinct = from_text(distinct, timed)
        times = zip(levels, milliseconds(levels, timed), strict=True)
        keys = [level if time is None else time for level, time in times]
        found = [np.nan if time is None else time for time in _milliseconds(distinct)]
    elif content == "text":
        values = named(distinct) if _is_single(distinct) else distinct
        found = [str(plain_level(value)) for value in values]
    else:
        found = named(distinct)
    positions = {key: position for position, key in enumerate(keys)}
    positions |= {value: positions[level] for value, level in spellings if level in positions}
    return np.array([positions.get(key, len(levels)) for key in [*found, None]])[codes]


def _factorize(series: pd.Series) -> tuple[Integers, pd.Series]:
    codes, distinct = pd.factorize(series)
    if isinstance(distinct, pd.CategoricalIndex):
        distinct = distinct.astype(distinct.categories.dtype)
    return np.where(codes < 0, len(distinct), codes), pd.Series(distinct, dtype=distinct.dtype)


def _milliseconds(times: pd.Series) -> list[int | None]:
    scaled = (as_numbers(times) * MILLISECONDS_A_DAY).tolist()
    return [round(time) if time == time else None for time in scaled]


def _is_single(series: pd.Series) -> bool:
    return bool(getattr(series.dtype, "numpy_dtype", series.dtype) == np.float32)


def _shortest(single: float) -> float:
    return float(single) if float(single).is_integer() else float(str(np.float32(single)))


def _from_decimal(value: Decimal) -> int | float:
    return int(value) if value.is_finite() and value == int(value) else float(value)
