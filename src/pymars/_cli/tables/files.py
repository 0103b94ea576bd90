"""Open a file or a folder, and let the reader for its format split it into cells."""

import csv
import errno
import glob
import os
import re
import warnings
from collections.abc import Collection, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import duckdb
import pandas as pd
from python_calamine import CalamineError, CalamineWorkbook

from pymars._cli.tables import layout, names
from pymars._cli.tables.layout import Row
from pymars._cli.tables.notation import DATE_ORDER, DECIMAL, Notation
from pymars._cli.tables.table import Folder, Table

DECIMAL_MARKS = {"point": ".", "comma": ","}

_PARQUET = (".parquet", ".parq", ".pq")
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_SEPARATORS = ",\t|;"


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
    source, suffix, separator = str(path), path.suffix.lower(), ""
    stated = {DECIMAL: DECIMAL_MARKS.get(hints.decimal or ""), DATE_ORDER: hints.date_order}
    if path.is_dir():
        _refuse(hints, "a folder of Parquet files", *(field.name for field in fields(hints)))
        return Folder(source, _read_folder(path), Notation(pd.DataFrame(), stated))
    if suffix in _PARQUET:
        _refuse(hints, "a Parquet file", "encoding", "sheet")
        frame = _read_parquet(path)
    elif suffix in _WORKBOOKS:
        _refuse(hints, "a workbook", "encoding")
        frame = layout.as_frame(_read_workbook(path, wanted, hints.sheet), wanted, source, "row")
    else:
        _refuse(hints, "a text file", "sheet")
        lines = _read_lines(path, hints.encoding)
        separator = max(_SEPARATORS, key=lambda candidate: _fit_of(candidate, lines, wanted))
        frame = layout.as_frame(_split(lines, separator, source), wanted, source, "line")
    if not len(frame):
        raise ValueError(f"{source} has a header but no rows below it.")
    notation = Notation(frame, stated, semicolons=separator == ";")
    return Table(source, frame, notation, typed=suffix in _PARQUET)


def _refuse(hints: Hints, what: str, *options: str) -> None:
    for option in options:
        if getattr(hints, option) is not None:
            raise ValueError(f"--{option.replace('_', '-')} does not apply to {what}.")


def _read_lines(path: Path, encoding: str | None) -> list[str]:
    try:
        with path.open(encoding=encoding or "utf-8-sig", newline="") as file:
            return file.readlines()
    except UnicodeError:
        raise ValueError(
            f"{path} is not {encoding or 'UTF-8'} text. Save it as CSV UTF-8, or name its "
            "encoding: --encoding cp1252 or --encoding utf-16 suits most files from Excel."
        ) from None


def _split(lines: Sequence[str], separator: str, source: str, strict: bool = True) -> list[Row]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    rows, number = [], 1
    try:
        for cells in reader:
            rows.append((number, cells))
            number = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"{source}, line {number}: check the quotes ({error}).") from None
    return layout.filled(rows)


def _fit_of(separator: str, lines: Sequence[str], wanted: Collection[str]) -> tuple[float, ...]:
    """How well a separator suits the top of a file.

    Counting columns alone would split `1,5;2,5` at its commas, so the wanted names come first.
    """
    rows = _split(lines[: layout.HEADER_WITHIN], separator, "The file", strict=False)
    header = layout.find_header(rows, wanted)
    width, *below = [len(cells) for _, cells in rows[header.position :]] or [0]
    regular = below.count(width) >= len(below) / 2
    return header.n_wanted, regular, width > 1, -header.position, width


def _read_workbook(path: Path, wanted: Collection[str], sheet: str | None) -> list[Row]:
    try:
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            if sheet is not None and sheet not in book.sheet_names:
                raise ValueError(
                    f"{path} has no sheet {sheet!r}. It has {names.listed(book.sheet_names)}."
                )
            sheets = {
                name: _sheet_rows(book.get_sheet_by_name(name).to_python(skip_empty_area=False))
                for name in (book.sheet_names if sheet is None else [sheet])
            }
    except CalamineError as error:
        raise ValueError(f"{path} cannot be read as a workbook: {error}") from None
    ranks = {n: (layout.find_header(r, wanted).n_wanted, bool(r)) for n, r in sheets.items()}
    first, *rivals = [name for name, rank in ranks.items() if rank == max(ranks.values())]
    if rivals and sheets[first]:
        warnings.warn(
            f"Read sheet {first!r}, not {names.listed(rivals)}; --sheet chooses.", stacklevel=2
        )
    return sheets[first]


def _sheet_rows(grid: Sequence[Sequence[Any]]) -> list[Row]:
    return layout.filled(enumerate(([*map(_cell_text, cells)] for cells in grid), start=1))


def _cell_text(value: Any) -> str:
    if not isinstance(value, float):
        return str(value)
    # A fourth decimal keeps a stored 1.234 from being taken for 1234 later.
    return re.sub(r"(\.\d{3})$", r"\g<1>0", repr(value).removesuffix(".0"))


def _read_parquet(path: Path) -> pd.DataFrame:
    # An absolute, escaped path can be taken for neither a URL nor a pattern.
    offline: dict[str, Any] = {"autoinstall_known_extensions": False}
    offline["autoload_known_extensions"] = False
    try:
        with duckdb.connect(config=offline) as connection:
            connection.execute("SET enable_progress_bar = false")
            frame = connection.read_parquet(
                glob.escape(str(path.resolve())), hive_partitioning=False
            ).df()
    except duckdb.Error as error:
        raise ValueError(f"{path} cannot be read as Parquet: {error}") from None
    frame.index = pd.RangeIndex(1, len(frame) + 1, name="row")
    # pandas stores a frame's row labels as a column, which is no input.
    return frame.drop(columns="__index_level_0__", errors="ignore").dropna(how="all")


def _read_folder(path: Path) -> Any:
    files = [
        file
        for file in path.resolve().rglob("*")
        if file.suffix.lower() in _PARQUET and file.is_file() and file.name[0] not in "._"
    ]
    if not files:
        raise ValueError(f"{path} is a folder with no Parquet files in it.")
    try:
        import dask.dataframe as dd
    except ImportError:
        raise ValueError("A folder needs Dask: pip install 'dask[complete]'.") from None
    return dd.read_parquet(path.resolve()).dropna(how="all")
