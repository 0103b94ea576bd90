"""Write a table of results in the format that its file's name asks for."""

import io
import math
import re
from collections.abc import Callable, Iterable, Iterator
from datetime import date, time, timedelta
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from pymars._cli.tables import parquet, workbook
from pymars._core.levels import plain_level

Writer = Callable[[Iterable[pd.DataFrame]], Iterator[bytes]]

# Names that promise something other than text. Any name not known here gets CSV.
_OTHER_FORMATS = {*workbook.SUFFIXES, ".numbers", ".json", ".jsonl", ".ndjson", ".xml", ".html"}
_OTHER_FORMATS |= {".arrow", ".feather", ".ipc", ".orc", ".avro", ".h5", ".hdf5", ".npy", ".pkl"}
_OTHER_FORMATS |= {".db", ".sqlite", ".duckdb", ".dbf", ".dta", ".sav", ".sas7bdat", ".rds"}
_OTHER_FORMATS |= {".gz", ".bz2", ".xz", ".zst", ".zip"}

# A spreadsheet would run these cells. A signed number, or a sign alone, is harmless.
_FORMULA = re.compile(r"[\t\r]|\s*(?:[=@]|[-+](?![\d.,]*(?:[eE][-+]?\d+)?$))")
_SHEET_ROWS, _CELL_CHARACTERS, _CELL_DIGITS = 2**20, 2**15 - 1, 15  # Excel's limits
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f]")  # which XML forbids


def writer_for(output: Path | None) -> Writer:
    suffix = "" if output is None else output.suffix.lower()
    if suffix == ".xlsx":
        return _as_workbook
    if suffix in parquet.SUFFIXES:
        return _as_parquet
    if suffix in _OTHER_FORMATS:
        raise ValueError(f"--output cannot write {suffix}; name a .csv, .tsv, .xlsx or .parquet.")
    return partial(_as_text, separator="\t" if suffix in (".tsv", ".tab") else ",")


def _as_text(frames: Iterable[pd.DataFrame], separator: str) -> Iterator[bytes]:
    for position, frame in enumerate(frames):
        for name in (name for name in frame if frame[name].dtype.kind not in "fiubmM"):
            frame[name] = frame[name].astype(object).map(_defused, na_action="ignore")
        header = position == 0 and [*map(_defused, frame.columns)]
        yield frame.to_csv(sep=separator, index=False, header=header, lineterminator="\n").encode()


def _defused(value: Any) -> str:
    text = str(plain_level(value))
    return f"'{text}" if _FORMULA.match(text) else text


def _as_parquet(frames: Iterable[pd.DataFrame]) -> Iterator[bytes]:
    yield pd.concat(frames).to_parquet(index=False)


def _as_workbook(frames: Iterable[pd.DataFrame]) -> Iterator[bytes]:
    from openpyxl import Workbook  # slow to import
    from openpyxl.cell import WriteOnlyCell

    frame = pd.concat(frames)
    if len(frame) >= _SHEET_ROWS:
        raise ValueError(f"A sheet cannot hold {len(frame):,} rows; write .csv or .parquet.")
    columns = [
        [_cell_value(value, name) for value in [name, *frame[name].tolist()]] for name in frame
    ]
    book, file = Workbook(write_only=True), io.BytesIO()
    sheet = book.create_sheet("predictions")
    for values in zip(*columns, strict=True):
        cells = [WriteOnlyCell(sheet, value) for value in values]
        for cell in cells:
            if isinstance(cell.value, str):
                cell.data_type = "s"  # or `=A1` would be a formula, and `#N/A` an error
        sheet.append(cells)
    book.save(file)
    yield file.getvalue()


def _cell_value(value: Any, column: str) -> Any:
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
            "long or has a control character; write .csv or .parquet."
        )
    return text or None
