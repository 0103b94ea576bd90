"""Read a Parquet file, or a folder of them, piece by piece and in one way."""

import struct
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from pymars._cli.tables.cells import TEXT

SUFFIXES = (".parquet", ".parq", ".pq")

_PIECE_CELLS = 2**25  # about 256 MB


class Stored(NamedTuple):
    rows: Any  # a pandas or Dask frame, in which a categorical is its plain values
    categoricals: dict[str, pd.CategoricalDtype]
    row_labels: list[str]  # the columns that pandas stored as its index


class _File:
    """What a file's footer says, and the `key=value` names of the folders above it."""

    def __init__(self, path: Path, keys: dict[str, Any]) -> None:
        with _opened(path) as file:
            schema, footer = file.schema_arrow, file.metadata
        for name in (name for name, count in Counter(schema.names).items() if count > 1):
            raise ValueError(f"{path} has several columns named {name!r}; rename all but one.")
        notes = schema.pandas_metadata or {}
        labels = notes.get("index_columns", [])
        self.path = path
        self.keys = {key: value for key, value in keys.items() if key not in schema.names}
        self.sizes = [footer.row_group(k).num_rows for k in range(footer.num_row_groups)]
        # A range of row labels is stored as its start and step alone.
        ranges = {str(own["name"]): own for own in labels if isinstance(own, dict) and own["name"]}
        self.ranges = {name: own for name, own in ranges.items() if name not in schema.names}
        self.index = [own for own in labels if isinstance(own, str)] + list(self.ranges)
        names = [*schema.names, *self.ranges, *self.keys]
        self.names = [name for name in names if not name.startswith("__index_level_")]
        # Parquet keeps only categoricals of text as such, but pandas leaves a note of the others.
        self.is_ordered = {f.name: f.type.ordered for f in schema if pa.types.is_dictionary(f.type)}
        for own in notes.get("columns", []):
            if own["pandas_type"] == "categorical":
                self.is_ordered[own.get("field_name") or own["name"]] = own["metadata"]["ordered"]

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
        columns |= {key: pa.repeat(value, len(rows)) for key, value in self.keys.items()}
        frame = pd.DataFrame({n: _series(columns[n], logical.get(n)) for n in names}, copy=False)
        return frame.set_axis(pd.Index(rows + 1, name="row")).dropna(how="all")


def read_file(path: Path) -> Stored:
    file = _File(path, {})
    return _stored(file.read(range(len(file.sizes)), file.names), [file])


def read_folder(folder: Path) -> Stored:
    paths = [
        path.relative_to(folder)
        for path in folder.rglob("*")
        if path.suffix.lower() in SUFFIXES and path.is_file()
    ]
    paths = [path for path in paths if not any(map(_is_hidden, path.parts))]
    if not paths:
        raise ValueError(f"{folder} is a folder with no Parquet files in it.")
    try:
        import dask.dataframe as dd
        from dask.utils import natural_sort_key
    except ImportError:
        raise ValueError("A folder needs Dask: pip install 'dask[complete]'.") from None
    paths.sort(key=lambda path: natural_sort_key(str(path)))
    files = [_File(folder.resolve() / p, keys) for p, keys in zip(paths, _keys(paths), strict=True)]
    names = [name for name in files[0].names if all(name in file.names for file in files)]
    for file in files:
        for name in sorted({*file.names} - {*names, *file.index}):
            raise ValueError(f"{file.path} has a column {name!r}, which other files there lack.")
    pieces = [(file, groups) for file in files for groups in file.pieces()]
    empty = files[0].read(range(0), names)
    rows = dd.from_map(_File.read, *zip(*pieces, strict=True), names=names, meta=empty)
    return _stored(rows, files)


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or (name.startswith("_") and "=" not in name)  # Spark's rule


def _keys(paths: Sequence[Path]) -> list[dict[str, Any]]:
    """The values that folders such as `year=2024` give to each file's rows."""
    pairs = ([unquote(own).split("=", 1) for own in p.parent.parts if "=" in own] for p in paths)
    keys: list[dict[str, Any]] = [dict(own) for own in pairs]
    for name in {*chain(*keys)}:
        named = [own for own in keys if name in own]
        values = {own[name] for own in named} - {"__HIVE_DEFAULT_PARTITION__"}
        read = int if all(value.removeprefix("-").isdecimal() for value in values) else str
        for own in named:
            own[name] = read(own[name]) if own[name] in values else None
    return keys


def _stored(rows: Any, files: Sequence[_File]) -> Stored:
    is_ordered = dict.fromkeys(files[0].keys, False) | files[0].is_ordered
    categoricals = {
        name: pd.CategoricalDtype(_order(name, files) if ordered else None, ordered)
        for name, ordered in is_ordered.items()
        if name in rows.columns
    }
    return Stored(rows, categoricals, [n for n in rows.columns if any(n in f.index for f in files)])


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
            yield pq.ParquetFile(source)
        except (pa.ArrowException, OSError) as error:
            raise ValueError(f"{path} cannot be read as Parquet: {error}") from None


def _interval(cell: bytes) -> timedelta:
    months, days, milliseconds = struct.unpack("<3I", cell)
    return timedelta(30 * months + days, milliseconds=milliseconds)


# Parquet's types that Arrow leaves as bytes.
_DECODERS: dict[str | None, Callable[[bytes], Any]] = {
    "Interval": _interval,
    "UUID": lambda cell: str(UUID(bytes=cell)),
}


def _series(column: Any, logical_type: str | None) -> pd.Series:
    """A column in a type that keeps its values: NumPy's would turn integers with gaps to floats."""
    if isinstance(column.type, pa.BaseExtensionType):
        column = column.cast(column.type.storage_type)
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if decode := _DECODERS.get(logical_type):
        column = pa.array([cell and decode(cell) for cell in column.to_pylist()])
    if column.type in (pa.null(), pa.string(), pa.large_string(), pa.string_view()):
        return pd.Series(column.cast(pa.large_string()), dtype=TEXT)
    if pa.types.is_decimal(column.type) and (scale := column.type.scale) == column.type.precision:
        column = column.cast(pa.decimal256(scale + 1, scale))  # Dask tries each type out with a 1
    dtype = pd.ArrowDtype(column.type)
    in_numpy = dtype.kind in "fmM" and not pa.types.is_date(column.type)
    return column.to_pandas() if in_numpy else pd.Series(column, dtype=dtype)
