"""Where a command's data come from, and where its result goes, in the format that its name asks."""

import io
import re
import shutil
import sys
from argparse import Namespace
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd

from pymars._cli.tables import parquet, workbook
from pymars._cli.tables.files import Hints, open_table
from pymars._cli.tables.table import Table
from pymars._data.levels import plain_level
from pymars._storage import write_atomically
from pymars.export._sheets import cell_rows, text_safe

_ONE_COLUMN = "weights", "offset", "exposure", "groups", "time", "event", "start"
_SHAPES = "increasing", "decreasing", "convex", "concave"
_COLUMNS = "id", "by", "drop", "categorical", "keep_features", *_SHAPES
Writer = Callable[[Iterable[pd.DataFrame]], Iterator[bytes]]

# Names that promise something other than text. Any name not known here gets CSV.
_OTHER_FORMATS = {*workbook.SUFFIXES, ".numbers", ".json", ".jsonl", ".ndjson", ".xml", ".html"}
_OTHER_FORMATS |= {".arrow", ".feather", ".ipc", ".orc", ".avro", ".h5", ".hdf5", ".npy", ".pkl"}
_OTHER_FORMATS |= {".db", ".sqlite", ".duckdb", ".dbf", ".dta", ".sav", ".sas7bdat", ".rds"}
_OTHER_FORMATS |= {".gz", ".bz2", ".xz", ".zst", ".zip"}

# A spreadsheet would run these cells. A signed number, or a sign alone, is harmless.
_FORMULA = re.compile(r"[\t\r]|\s*(?:[=@]|[-+](?![\d.,]*(?:[eE][-+]?\d+)?$))")


def open_data(arguments: Namespace, wanted: Collection[str]) -> Table:
    """DATA. The columns that options name are wanted too, which helps to find the sheet."""
    given = vars(arguments)
    named = [given[option] for option in _ONE_COLUMN if given.get(option)]
    named += [
        name
        for option in _COLUMNS
        for listed in given.get(option, ())
        for name in listed.split(",")
    ]
    hints = Hints(arguments.decimal, arguments.date_order, arguments.encoding, arguments.sheet)
    return open_table(arguments.data, {*wanted, *named}, hints)


def check_output(output: Path | None, *inputs: Path) -> None:
    """Refuse, before any work is done, a destination that cannot work or would destroy an input."""
    if output is None:
        return
    if output.is_dir():
        raise ValueError(f"--output {output} is a folder; name a file.")
    _check_place(output, *inputs)


def check_folder(output: Path, data: Path) -> None:
    _check_place(output, data)
    if output.exists() and (not output.is_dir() or any(output.iterdir())):
        raise ValueError(f"--output {output} must be a new folder, or an empty one.")


def _check_place(output: Path, *inputs: Path) -> None:
    if not output.resolve().parent.is_dir():
        raise ValueError(f"--output {output} is in a folder that does not exist.")
    for path in inputs:
        if output.exists() and path.exists() and output.samefile(path):
            raise ValueError(f"--output would overwrite {path}, which is an input.")
        if path.resolve() in output.resolve().parents:
            raise ValueError(f"--output must lie outside {path}, which holds the data.")


def write(pieces: Iterable[bytes], output: Path | None) -> None:
    """A file is written whole or not at all; standard output gets each piece as it comes."""
    if output is not None:
        write_atomically(output, pieces)
        return
    sys.stdout.flush()
    for piece in pieces:
        sys.stdout.buffer.write(piece)


def write_folder(frames: Iterable[pd.DataFrame], output: Path) -> None:
    """A Parquet file for each frame, none of which appears unless all could be made."""
    with TemporaryDirectory(prefix=".", dir=output.resolve().parent) as draft:
        for position, frame in enumerate(frames):
            frame.to_parquet(Path(draft, f"part-{position:06}.parquet"), index=False)
        output.mkdir(exist_ok=True)
        for path in sorted(Path(draft).iterdir()):
            shutil.move(path, output)


def refuse_terminal(arguments: Namespace, example: str) -> None:
    if arguments.output is None and sys.stdout.isatty():
        raise ValueError(f"This result is not for a terminal; add --output {example}.")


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
