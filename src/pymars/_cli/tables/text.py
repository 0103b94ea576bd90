"""Split a CSV file, or one like it, into cells."""

import csv
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from pymars._cli.tables import layout
from pymars._cli.tables.cells import TEXT
from pymars._cli.tables.layout import Row
from pymars._cli.tables.notation import Conventions, Stated
from pymars._cli.tables.table import Table

_SEPARATORS = ",\t|;"
_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}


def read_text(path: Path, wanted: Collection[str], encoding: str | None, stated: Stated) -> Table:
    data = path.read_bytes()
    try:
        data = _decompressed(data, path.suffix.lower())
    except (OSError, RuntimeError, lzma.LZMAError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"{path} cannot be decompressed: {error}") from None
    try:
        if encoding or not data.isascii():  # two needless copies would cost as much as the parsing
            data = data.decode(encoding or "utf-8").removeprefix("\ufeff").encode()
    except UnicodeError:
        raise ValueError(
            f"{path} is not {encoding or 'UTF-8'} text. Save it as CSV UTF-8, or name its "
            "encoding: --encoding cp1252 or --encoding utf-16 suits most files from Excel."
        ) from None
    separator = max(_SEPARATORS, key=lambda candidate: _fit_of(candidate, data, wanted))
    rows = _split(_lines(data), separator, str(path))
    header, below = layout.take_header(rows, wanted, str(path), "line")
    body = _regular_body(data, separator, header)
    if body is None:
        body = layout.as_body(below, "line")
    notation = Conventions(body, stated, semicolons=separator == ";")
    return Table(str(path), layout.as_table(header, body, notation, str(path)), notation)


def _decompressed(data: bytes, suffix: str) -> bytes:
    if suffix == ".zip":
        archive = zipfile.ZipFile(io.BytesIO(data))
        names = [name for name in archive.namelist() if not re.search("/$|^__MACOSX/", name)]
        if len(names) != 1:
            raise zipfile.BadZipFile(f"it holds {len(names)} files; unzip it and name one.")
        return archive.read(names[0])
    if suffix in _CODECS:
        return bytes(pa.input_stream(pa.py_buffer(data), _CODECS[suffix]).read())
    return lzma.decompress(data) if suffix == ".xz" else data


def _lines(data: bytes) -> Iterator[str]:
    return io.TextIOWrapper(io.BytesIO(data), "utf-8", newline="")


def _split(lines: Iterable[str], separator: str, source: str, strict: bool = True) -> Iterator[Row]:
    """The rows that hold anything."""
    csv.field_size_limit(2**31 - 1)  # the most that every platform allows
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    number = 1
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield Row(number, cells)
            number = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"{source}, line {number}: check the quotes ({error}).") from None


def _fit_of(separator: str, data: bytes, wanted: Collection[str]) -> tuple[float, ...]:
    """How well a separator suits the top of a file.

    Counting columns alone would split `1,5;2,5` at its commas, so the wanted names come first.
    """
    top = islice(_lines(data), layout.HEADER_WITHIN)
    rows = list(_split(top, separator, "The file", strict=False))
    start, n_wanted = layout.find_header(rows, wanted)
    width, *below = [len(row.cells) for row in rows[start:]] or [0]
    regular = below.count(width) >= len(below) / 2
    return n_wanted, regular, width > 1, -start, width


def _regular_body(data: bytes, separator: str, header: Row) -> pd.DataFrame | None:
    """The lines below the header, split by Arrow, if each is one whole row.

    Arrow is far faster than `csv`, but it counts no lines, forgives stray quotes, and keeps the
    space after a separator.
    """
    n_above = header.number + len(re.findall(r"\r\n?|\n", separator.join(header.cells)))
    start = sum(len(line.encode()) for line in islice(_lines(data), n_above))
    if data.find(b'"', start) >= 0:
        cell = rf'(?:"(?:[^"\r\n]|"")*"|[^"\r\n{separator}]*)'
        well_quoted = rf"^{cell}(?:[\r\n{separator}]{cell})*$"
        body = pa.scalar(data[start:], pa.large_binary())
        if not pc.match_substring_regex(body, well_quoted).as_py():
            return None
    names = [str(position) for position in range(len(header.cells))]
    try:
        cells = arrow_csv.read_csv(
            pa.BufferReader(pa.py_buffer(data)[start:]),
            arrow_csv.ReadOptions(column_names=names),
            arrow_csv.ParseOptions(delimiter=separator, ignore_empty_lines=False),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
        )
    except pa.ArrowInvalid:  # a row of another width
        return None
    if any(pc.any(pc.starts_with(column, " ")).as_py() for column in cells.columns):
        return None
    lines = pd.RangeIndex(n_above + 1, n_above + 1 + len(cells), name="line")
    return cells.to_pandas(types_mapper=lambda _: TEXT).set_axis(lines)
