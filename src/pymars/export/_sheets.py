"""What the rating table and the workbook share: labels, and cells in which text stays text."""

import copy
import math
import re
from collections.abc import Container, Iterable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

import pandas as pd

from pymars._data.columns import Column
from pymars._model.anova import Inputs
from pymars._model.equation import Equation
from pymars._model.factors import Factor
from pymars._model.terms import BasisFunction

SHEET_ROWS, _CELL_CHARACTERS, _CELL_DIGITS = 2**20, 2**15 - 1, 15  # Excel's limits
_FIRST_DAY = date(1900, 3, 1)  # spreadsheets disagree about earlier days, or have none
_UNWRITABLE = re.compile(r"[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]")  # XML forbids or alters
_INSIDE_ESCAPE = re.compile(r"(?<=_)(?=x[0-9A-Fa-f]{4}_)")  # a spreadsheet reads _x0020_ as a space
MISSING, OTHER = "<missing>", "<other>"


def cell_rows(frame: pd.DataFrame) -> list[tuple[Any, ...]]:
    """The header and the rows, as values that cells can hold."""
    if len(frame) >= SHEET_ROWS:
        raise ValueError(f"A sheet cannot hold {len(frame):,} rows.")
    columns = [
        [cell_value(_exact_time(value), name) for value in [name, *cells.tolist()]]
        for name, cells in frame.items()
    ]
    return list(zip(*columns, strict=True))


def text_safe(sheet: Any, values: Iterable[Any]) -> list[Any]:
    """Cells for a sheet that is being written."""
    from openpyxl.cell import WriteOnlyCell  # slow to import
    from openpyxl.cell.rich_text import CellRichText

    cells = []
    for value in values:
        cell = WriteOnlyCell(sheet, value)
        if isinstance(value, str):
            # Not every reader undoes an escaped underscore, but all of them join runs of text.
            if len(runs := _INSIDE_ESCAPE.split(value)) > 1:
                cell.value = CellRichText(runs)
            cell.data_type = "s"  # or `=A1` would be a formula, and `#N/A` an error
        elif isinstance(value, float):
            cell.value = repr(float(value))  # openpyxl would round it to 16 digits
            cell.data_type = "n"
        cells.append(cell)
    return cells


def cell_value(value: Any, column: object) -> Any:
    """A value as a cell can hold it. What a spreadsheet would round or shift becomes text."""
    if pd.isna(value) is True:
        return None
    if isinstance(value, int | Decimal):
        fits = len(Decimal(value).as_tuple().digits) <= _CELL_DIGITS
    elif isinstance(value, float):
        fits = math.isfinite(value)
    else:
        fits = isinstance(value, date | time | timedelta) and not getattr(value, "tzinfo", None)
    if fits:
        return value
    text = str(value)
    if len(text) > _CELL_CHARACTERS or _UNWRITABLE.search(text):
        raise ValueError(
            f"A cell of a workbook cannot hold {text[:20]!r} from column {column!r}, which is too "
            "long or has a control character, such as a carriage return."
        )
    return text or None


def _exact_time(value: Any) -> Any:
    """Text for a time before the calendar's start, a negative length, or part of a millisecond."""
    if pd.isna(value) is True:
        return value
    if isinstance(value, timedelta):
        fits = value >= timedelta(0) and not value % timedelta(milliseconds=1)
    elif isinstance(value, datetime | time):
        fits = value.microsecond % 1000 == 0 and not getattr(value, "nanosecond", 0)
    else:
        fits = True
    if isinstance(value, date) and value.toordinal() < _FIRST_DAY.toordinal():
        fits = False
    return value if fits else str(value)


def narrowed(equation: Equation, inputs: Inputs) -> Equation:
    """An equation that reads only these inputs, over a table that holds only them."""

    def moved(factor: Factor) -> Factor:
        twin = copy.copy(factor)
        object.__setattr__(twin, "variable", inputs.index(factor.variable))
        return twin

    terms = tuple(BasisFunction(map(moved, term.hinges)) for term in equation.terms)
    return Equation(tuple(equation.columns[j] for j in inputs), terms, equation.coefficients)


def gap_label(column: Column) -> str:
    return _unclaimed(MISSING, column.levels)


def code_labels(column: Column) -> list[Any]:
    """For each code of a category: its levels as they are, a gap, and any other level."""
    return [*column.levels[:-1], gap_label(column), _unclaimed(OTHER, column.levels)]


def _unclaimed(label: str, levels: Container[Any]) -> str:
    """The label, in as many brackets as it takes to differ from every level."""
    while label in levels:
        label = f"<{label}>"
    return label
