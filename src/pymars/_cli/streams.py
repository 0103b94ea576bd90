"""Where a command's data come from, and where its result goes."""

import shutil
import sys
from argparse import Namespace
from collections.abc import Collection, Iterable
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from pymars._cli.tables.files import Hints, open_table
from pymars._cli.tables.table import Table
from pymars._storage import write_atomically

_ONE_COLUMN = ("weights", "offset", "groups")
_COLUMNS = ("id", "by", "drop", "categorical", "increasing", "decreasing")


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
