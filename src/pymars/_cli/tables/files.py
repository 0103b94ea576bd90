"""Open a file or a folder with the reader for its format."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from pymars._cli.tables import parquet, text, workbook
from pymars._cli.tables.notation import DATE_ORDER, DECIMAL
from pymars._cli.tables.table import Table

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
    stated = {DECIMAL: _DECIMAL_MARKS.get(hints.decimal or ""), DATE_ORDER: hints.date_order}
    if path.is_dir():
        _refuse(hints, "a folder of Parquet files", "encoding", "sheet")
        return parquet.read_folder(path, stated)
    if parquet.is_parquet(path):
        _refuse(hints, "a Parquet file", "encoding", "sheet")
        table = parquet.read_file(path, stated)
    elif path.suffix.lower() in workbook.SUFFIXES:
        _refuse(hints, "a workbook", "encoding")
        table = workbook.read_sheet(path, wanted, hints.sheet, stated)
    else:
        _refuse(hints, "a text file", "sheet")
        table = text.read_text(path, wanted, hints.encoding, stated)
    if not len(table.frame):
        raise ValueError(f"{table.source} has a header but no rows below it.")
    return table


def _refuse(hints: Hints, what: str, *options: str) -> None:
    for option in options:
        if getattr(hints, option) is not None:
            raise ValueError(f"--{option} does not apply to {what}.")
