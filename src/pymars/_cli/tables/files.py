"""Open a file or a folder with the reader for its format."""

import errno
import os
from collections.abc import Collection
from dataclasses import dataclass, fields
from pathlib import Path

import pandas as pd

from pymars._cli.tables import parquet, workbook
from pymars._cli.tables.notation import DATE_ORDER, DECIMAL, Notation
from pymars._cli.tables.table import Folder, Table
from pymars._cli.tables.text import read_text

_DECIMAL_MARKS = {"point": ".", "comma": ","}


@dataclass(frozen=True)
class Hints:
    """What the user says about a file where the file cannot."""

    decimal: str | None = None
    date_order: str | None = None
    encoding: str | None = None
    sheet: str | None = None


def open_table(path: Path, wanted: Collection[str], hints: Hints) -> Table:
    """The table at `path`. The names that the caller wants help to find its header."""
    if not path.exists():
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(path))
    source, suffix = str(path), path.suffix.lower()
    stated = {DECIMAL: _DECIMAL_MARKS.get(hints.decimal or ""), DATE_ORDER: hints.date_order}
    if path.is_dir():
        _refuse(hints, "a folder of Parquet files", *(field.name for field in fields(hints)))
        rows, categoricals, index = parquet.read_folder(path)
        return Folder(source, rows, Notation(pd.DataFrame(), stated), True, categoricals, index)
    if suffix in parquet.SUFFIXES:
        _refuse(hints, "a Parquet file", "encoding", "sheet")
        rows, categoricals, index = parquet.read_file(path)
        table = Table(source, rows, Notation(rows, stated), True, categoricals, index)
    elif suffix in workbook.SUFFIXES:
        _refuse(hints, "a workbook", "encoding")
        source, rows, fractions = workbook.read_sheet(path, wanted, hints.sheet)
        table = Table(source, rows, Notation(rows, stated, stored=fractions))
    else:
        _refuse(hints, "a text file", "sheet")
        rows, separator = read_text(path, wanted, hints.encoding)
        table = Table(source, rows, Notation(rows, stated, semicolons=separator == ";"))
    if not len(rows):
        raise ValueError(f"{source} has a header but no rows below it.")
    return table


def _refuse(hints: Hints, what: str, *options: str) -> None:
    for option in options:
        if getattr(hints, option) is not None:
            raise ValueError(f"--{option.replace('_', '-')} does not apply to {what}.")
