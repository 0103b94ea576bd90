"""Put values into a workbook, so that text stays text."""

import math
import re
from collections.abc import Iterable
from datetime import date, time, timedelta
from decimal import Decimal
from typing import Any

import pandas as pd

SHEET_ROWS, _CELL_CHARACTERS, _CELL_DIGITS = 2**20, 2**15 - 1, 15  # Excel's limits
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f]")  # which XML forbids


def cell_rows(frame: pd.DataFrame) -> list[tuple[Any, ...]]:
    """The header and the rows, as values that cells can hold."""
    if len(frame) >= SHEET_ROWS:
        raise ValueError(f"A sheet cannot hold {len(frame):,} rows.")
    columns = [
        [cell_value(own, name) for own in [name, *cells.tolist()]] for name, cells in frame.items()
    ]
    return list(zip(*columns, strict=True))


def text_safe(sheet: Any, values: Iterable[Any]) -> list[Any]:
    """Cells for a sheet that is being written."""
    from openpyxl.cell import WriteOnlyCell  # slow to import

    cells = [WriteOnlyCell(sheet, value) for value in values]
    for cell in cells:
        if isinstance(cell.value, str):
            cell.data_type = "s"  # or `=A1` would be a formula, and `#N/A` an error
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
    if len(text) > _CELL_CHARACTERS or _CONTROL.search(text):
        raise ValueError(
            f"A cell of a workbook cannot hold {text[:20]!r} from column {column!r}, which is too "
            "long or has a control character."
        )
    return text or None
