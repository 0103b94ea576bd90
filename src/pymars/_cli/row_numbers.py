"""Find the columns that only number a table's rows."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from pymars._cli.tables.cells import TEXT
from pymars._cli.tables.table import Table

_IDENTIFIER = re.compile(
    r"(?i:(.*[ _.-])?(id|nr)\.?|no\.?|#|index|idx|level_0|unnamed: \d+"
    r"|(row|obs|record|serial|sample|case)[ _.-]?(no|num|number|names?)?\.?)"
    r"|.*[a-z]I[dD]"
)
# These often rise by one from row to row, and their effect is the point of the fit.
_AXIS = re.compile(
    r"x\d*|X\d+|(?i:t|(.*[ _.-])?(time|trend|period|step|age|year|quarter|month|week|day|hour"
    r"|minute|second|dose|depth|count)s?([ _.(-].*)?)"
)
_YEARS = range(1500, 2101)
_LEAST_ROWS = 5
_TOP = 100  # rows, which rule out most columns at little cost


class _Run(NamedTuple):
    """The distinct whole numbers in one part of a column."""

    n_rows: int
    low: int
    high: int
    is_consecutive: bool  # from each row to the next


def numbers_the_rows(table: Table, names: list[str], target: str) -> list[str]:
    """The columns that hold a different whole number on each row, as a label and not a quantity.

    Under a name such as `id` that is enough. Any other may be a sweep of a real input, so it must
    count the rows of a table that is sorted by its target, and leave something to predict from.
    """
    parts = table.in_parts().results(_runs, names)
    found = []
    for name in names:
        runs = [part[name] for part in parts if name in part]
        if len(runs) < len(parts) or sum(run.n_rows for run in runs) < _LEAST_ROWS:
            continue
        is_count = len(names) > 1 and _is_a_count(name, runs)
        if _IDENTIFIER.fullmatch(name) or (is_count and _is_sorted_by(table, target)):
            found.append(name)
    return found


def _is_sorted_by(table: Table, target: str) -> bool:
    return all(table.in_parts().results(_is_in_order, target))


def _is_in_order(part: Table, name: str) -> bool:
    """Whether its values rise, fall, or come in one block each."""
    values = part.inferred(part.find(name), "--task classification").dropna()
    codes, distinct = pd.factorize(values)
    is_in_blocks = 2 * len(distinct) <= len(codes) and (np.diff(codes) >= 0).all()
    return bool(is_in_blocks or values.is_monotonic_increasing or values.is_monotonic_decreasing)


def _is_a_count(name: str, runs: list[_Run]) -> bool:
    low = min(run.low for run in runs)
    high = max(run.high for run in runs)
    n_rows = sum(run.n_rows for run in runs)
    is_unbroken = all(run.is_consecutive for run in runs) and n_rows == high - low + 1
    starts_as_labels_do = low in (0, 1) or (low >= 1000 and low not in _YEARS)
    return is_unbroken and starts_as_labels_do and not _AXIS.fullmatch(name)


def _runs(part: Table, names: list[str]) -> dict[str, _Run] | None:
    if not len(part.frame):
        return None
    runs = {}
    for name in names:
        cells = part.frame[part.find(name)]
        if _distinct_wholes(cells.head(_TOP)) is None:
            continue
        if (numbers := _distinct_wholes(cells)) is not None:
            is_consecutive = bool((abs(np.diff(numbers)) == 1).all())
            runs[name] = _Run(len(numbers), int(numbers.min()), int(numbers.max()), is_consecutive)
    return runs


def _distinct_wholes(cells: pd.Series) -> pd.Series | None:
    """The cells as numbers, if each is a different whole one."""
    if cells.dtype == TEXT:
        ungrouped = cells.str.replace(r"[,' ](\d{3})\b", r"\1", regex=True)
        cells = pd.to_numeric(ungrouped, errors="coerce")
    if cells.dtype.kind not in "iuf":
        return None
    numbers = pd.Series(cells.to_numpy(float, na_value=np.nan))
    return numbers if numbers.is_unique and (numbers % 1 == 0).all() else None
