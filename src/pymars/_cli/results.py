"""Write a table of results in the format that its file's name asks for."""

import io
import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from pymars._cli.tables import parquet, workbook
from pymars._data.levels import plain_level
from pymars.export._sheets import cell_rows, text_safe

Writer = Callable[[Iterable[pd.DataFrame]], Iterator[bytes]]

# Names that promise something other than text. Any name not known here gets CSV.
_OTHER_FORMATS = {*workbook.SUFFIXES, ".numbers", ".json", ".jsonl", ".ndjson", ".xml", ".html"}
_OTHER_FORMATS |= {".arrow", ".feather", ".ipc", ".orc", ".avro", ".h5", ".hdf5", ".npy", ".pkl"}
_OTHER_FORMATS |= {".db", ".sqlite", ".duckdb", ".dbf", ".dta", ".sav", ".sas7bdat", ".rds"}
_OTHER_FORMATS |= {".gz", ".bz2", ".xz", ".zst", ".zip"}

# A spreadsheet would run these cells. A signed number, or a sign alone, is harmless.
_FORMULA = re.compile(r"[\t\r]|\s*(?:[=@]|[-+](?![\d.,]*(?:[eE][-+]?\d+)?$))")


def writer_for(output: Path | None, title: str = "predictions") -> Writer:
    suffix = "" if output is None else output.suffix.lower()
    if suffix == ".xlsx":
        return partial(_as_workbook, title=title)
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


def _as_workbook(frames: Iterable[pd.DataFrame], title: str) -> Iterator[bytes]:
    from openpyxl import Workbook  # slow to import

    try:
        rows = cell_rows(pd.concat(frames))
        _refuse_spaces(rows)
    except ValueError as error:
        raise ValueError(f"{str(error).removesuffix('.')}; write .csv or .parquet.") from None
    book, file = Workbook(write_only=True), io.BytesIO()
    sheet = book.create_sheet(title)
    for values in rows:
        sheet.append(text_safe(sheet, values))
    book.save(file)
    yield file.getvalue()


def _refuse_spaces(rows: list[tuple[Any, ...]]) -> None:
    """openpyxl writes a cell of nothing but spaces so that a spreadsheet finds it empty."""
    for name, *cells in zip(*rows, strict=True):
        if any(isinstance(cell, str) and cell.isspace() for cell in cells):
            raise ValueError(f"A workbook cannot hold a cell of spaces from column {name!r}")
