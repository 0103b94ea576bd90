"""Convert a whole column with Arrow, if it holds nothing but plain numbers or ISO dates."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pymars._cli.tables.notation import DECIMAL, Notation

_TOP = 1000  # rows, which usually answer a question for the whole column
_MAYBE_THOUSANDS = r"[-+]?[1-9]\d{0,2}[.,]\d{3}(?:[eE][-+]?\d+)?"
_DAY_AND_CLOCK = (
    r"^(?P<day>\d[-\d./]+) (?P<clock>(?:[01]?\d|2[0-3]):[0-5]\d(?::[0-5]\d)?(?: ?[AP]M)?)$"
)
_ISO_TIMES = [pa.timestamp(unit, zone) for unit in ("us", "ns") for zone in (None, "UTC")]


def plain_numbers(texts: pd.Series, notation: Notation) -> pd.Series | None:
    """The numbers, if the cells have only digits, signs, exponents and one sure decimal mark."""
    stated = notation.stated[DECIMAL]
    mark = stated or ("," if _holds(texts.head(_TOP), ",").any() else ".")
    if mark == "," and _holds(texts, ".").any():
        return None
    numbers = _cast(texts.str.replace(",", ".") if mark == "," else texts, pa.float64())
    if numbers is None or np.isfinite(numbers).sum() < texts.count():
        return None
    for part in (texts.head(_TOP), texts):
        marked = part[_holds(part, mark)]
        if stated or not marked.str.fullmatch(_MAYBE_THOUSANDS).all():
            return numbers
    # Every mark could be for thousands, so what holds for the first holds for all.
    first = {text: notation.number(text).readings for text in marked.head(1)}
    settled = notation.settle(DECIMAL, first)
    return numbers if all(settled[text] == first[text][mark] for text in first) else None


def iso_dates(texts: pd.Series) -> pd.Series | None:
    """The dates, if all of them have a zone or none has."""
    attempts = (_cast(texts, times) for times in _ISO_TIMES)
    return next((dates for dates in attempts if dates is not None), None)


def days_and_clocks(texts: pd.Series) -> list[pd.Series]:
    """Both halves of cells such as `31/01/2024 9:30`, if all are so. Each half has few values."""
    halves = pc.extract_regex(pa.array(texts), _DAY_AND_CLOCK)
    if halves.null_count > texts.isna().sum():
        return []
    return [pd.Series(pd.array(half, texts.dtype), texts.index) for half in halves.flatten()]


def _holds(texts: pd.Series, mark: str) -> pd.Series:
    return texts.str.contains(mark, regex=False, na=False)


def _cast(texts: pd.Series, to: pa.DataType) -> pd.Series | None:
    try:
        pa.array(texts.head(_TOP)).cast(to)  # since Arrow is slow to fail
        return pa.array(texts).cast(to).to_pandas().set_axis(texts.index).rename(texts.name)
    except pa.ArrowInvalid:
        return None
