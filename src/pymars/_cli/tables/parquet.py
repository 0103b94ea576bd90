"""Read a Parquet file, or a folder of them, piece by piece and in one way."""

import re
import struct
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Any
from urllib.parse import unquote
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from pymars._cli.tables.cells import TEXT
from pymars._cli.tables.notation import Conventions, Stated
from pymars._cli.tables.table import Folder, Table

SUFFIXES = (".parquet", ".parq", ".pq")

_PIECE_CELLS = 2**25  # about 256 MB
_HIDDEN = re.compile(r"\.|_[^=]*$")  # Spark's rule for names
_MAGIC = b"PAR1\x15"  # the format's mark, and the first byte of a page or of the footer


class _File:
    """What a file's footer says, and the `key=value` names of the folders above it."""

    def __init__(self, path: Path, keys: dict[str, str | None]) -> None:
        with _opened(path) as file:
            schema, footer = file.schema_arrow, file.metadata
        if twice := [name for name, count in Counter(schema.names).items() if count > 1]:
            raise ValueError(f"{path} has several columns named {twice[0]!r}; rename all but one.")
        notes = schema.pandas_metadata or {}
        labels = notes.get("index_columns", [])
        self.path = path
        self.keys = {key: value for key, value in keys.items() if key not in schema.names}
        self.sizes = [footer.row_group(k).num_rows for k in range(footer.num_row_groups)]
        # A range of row labels is stored as its start and step alone.
        ranges = {
            str(label["name"]): label
            for label in labels
            if isinstance(label, dict) and label["name"]
        }
        self.ranges = {name: index for name, index in ranges.items() if name not in schema.names}
        self.index = [label for label in labels if isinstance(label, str)] + list(self.ranges)
        names = [*schema.names, *self.ranges, *self.keys]
        self.names = [name for name in names if not name.startswith("__index_level_")]
        # Parquet keeps only categoricals of text as such, but pandas leaves a note of the others.
        self.is_ordered = {f.name: f.type.ordered for f in schema if pa.types.is_dictionary(f.type)}
        self.periods = {}
        for note in notes.get("columns", []):
            name = note.get("field_name") or note["name"]
            if note["pandas_type"] == "categorical":
                self.is_ordered[name] = note["metadata"]["ordered"]
            elif note["numpy_type"].startswith("period[") and name in schema.names:
                self.periods[name] = pd.PeriodDtype(note["numpy_type"])

    def pieces(self) -> list[range]:
        """Runs of row groups that fit in memory."""
        groups = range(len(self.sizes))
        step = max(1, _PIECE_CELLS // (max([1, *self.sizes]) * len(self.names)))
        return [groups[first : first + step] for first in groups[::step]] or [groups]

    def read(self, groups: range, names: Sequence[str]) -> pd.DataFrame:
        with _opened(self.path) as file:
            table = file.read_row_groups(groups) if groups else file.schema_arrow.empty_table()
            logical = {column.path: str(column.logical_type) for column in file.schema}
        rows = sum(self.sizes[: groups.start]) + np.arange(len(table))
        columns = dict(zip(table.column_names, table.columns, strict=True))
        for name, labels in self.ranges.items():
            columns[name] = pa.array(labels["start"] + labels["step"] * rows)
        for name, dtype in self.periods.items():
            columns[name] = pa.array(dtype.__from_arrow__(columns[name]).to_timestamp())
        columns |= {key: pa.repeat(value, len(rows)) for key, value in self.keys.items()}
        frame = pd.DataFrame({n: _series(columns[n], logical.get(n)) for n in names}, copy=False)
        return frame.set_axis(pd.Index(rows + 1, name="row")).dropna(how="all")


def is_parquet(path: Path) -> bool:
    """By name or by contents, since Hive and Athena write files with no suffix."""
    if not path.is_file():  # to look into a pipe would use it up
        return False
    with path.open("rb") as file:
        return path.suffix.lower() in SUFFIXES or file.read(len(_MAGIC)) == _MAGIC


def read_file(path: Path, stated: Stated) -> Table:
    file = _File(path, {})
    rows = file.read(range(len(file.sizes)), file.names)
    return Table(str(path), rows, Conventions(rows, stated), *_pandas_notes(file.names, [file]))


def read_folder(folder: Path, stated: Stated) -> Folder:
    paths = [path.relative_to(folder) for path in sorted(folder.rglob("*"))]
    paths = [p for p in paths if not any(map(_HIDDEN.match, p.parts)) and is_parquet(folder / p)]
    if not paths:
        raise ValueError(f"{folder} is a folder with no Parquet files in it.")
    try:
        import dask.dataframe as dd
        from dask.utils import natural_sort_key
    except ImportError:
        raise ValueError("A folder needs Dask: pip install 'dask[complete]'.") from None
    paths.sort(key=lambda path: natural_sort_key(str(path)))
    files = [_File(folder.resolve() / path, _keys(path)) for path in paths]
    names = [name for name in files[0].names if all(name in file.names for file in files)]
    for file in files:
        if extra := sorted({*file.names} - {*names, *file.index}):
            raise ValueError(f"{file.path} has a column {extra[0]!r}, which other files lack.")
    pieces = [(file, groups) for file in files for groups in file.pieces()]
    empty = files[0].read(range(0), names)
    rows = dd.from_map(_File.read, *zip(*pieces, strict=True), names=names, meta=empty)
    return Folder(str(folder), rows, Conventions(empty, stated), *_pandas_notes(names, files))


def _keys(path: Path) -> dict[str, str | None]:
    """The text that folders such as `year=2024` give to a file's rows."""
    pairs = (unquote(part).split("=", 1) for part in path.parent.parts if "=" in part)
    return {key: None if text == "__HIVE_DEFAULT_PARTITION__" else text for key, text in pairs}


def _pandas_notes(names: list[str], files: Sequence[_File]) -> tuple[dict[str, Any], list[str]]:
    """The type of each categorical, and the columns that were an index."""
    is_ordered = dict.fromkeys(files[0].keys, False) | files[0].is_ordered
    categoricals = {
        name: pd.CategoricalDtype(_order(name, files) if ordered else None, ordered)
        for name, ordered in is_ordered.items()
        if name in names
    }
    return categoricals, [name for name in names if any(name in file.index for file in files)]


def _order(name: str, files: Sequence[_File]) -> pd.Series:
    """An ordered categorical's levels. Parquet keeps the order of text; the rest is sorted."""
    orders, is_text = [], False
    for file in files:
        with _opened(file.path) as opened:
            for chunk in opened.read([name])[name].chunks:
                is_text |= (coded := pa.types.is_dictionary(chunk.type))
                orders.append(_series(chunk.dictionary if coded else chunk.unique(), None))
    levels = pd.concat(sorted(orders, key=len, reverse=True)).dropna().drop_duplicates()
    return levels if is_text else levels.sort_values()


@contextmanager
def _opened(path: Path) -> Iterator[pq.ParquetFile]:
    with path.open("rb") as source:  # so that no name can be taken for a URL
        try:
            yield pq.ParquetFile(source, coerce_int96_timestamp_unit="us")  # or 9999 overflows
        except (pa.ArrowException, OSError) as error:
            raise ValueError(f"{path} cannot be read as Parquet: {error}") from None


def _interval(cell: bytes) -> timedelta:
    months, days, milliseconds = struct.unpack("<3I", cell)
    return timedelta(30 * months + days, milliseconds=milliseconds)


def _series(column: Any, logical_type: str | None) -> pd.Series:
    """A column in a type that keeps its values: NumPy's would turn integers with gaps to floats."""
    if isinstance(column.type, pa.BaseExtensionType):
        column = column.cast(column.type.storage_type)
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if logical_type == "Interval":  # Arrow leaves this type and the next as bytes
        column = pa.array([cell and _interval(cell) for cell in column.to_pylist()])
    if logical_type == "UUID":
        column = pa.array([cell and str(UUID(bytes=cell)) for cell in column.to_pylist()])
    if column.type in (pa.null(), pa.string(), pa.large_string(), pa.string_view()):
        return pd.Series(column.cast(pa.large_string()), dtype=TEXT)
    if pa.types.is_decimal(column.type) and (scale := column.type.scale) == column.type.precision:
        column = column.cast(pa.decimal256(scale + 1, scale))  # Dask tries each type out with a 1
    dtype = pd.ArrowDtype(column.type)
    in_numpy = dtype.kind in "fmM" and not pa.types.is_date(column.type)
    return column.to_pandas() if in_numpy else pd.Series(column, dtype=dtype)
