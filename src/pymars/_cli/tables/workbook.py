"""Choose a sheet of a workbook, and read its cells as the text that a CSV file would hold."""

import warnings
import zipfile
from collections.abc import Collection, Sequence
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import pandas as pd
from python_calamine import CalamineError, CalamineWorkbook

from pymars._cli.tables import layout
from pymars._cli.tables.layout import Row
from pymars._cli.tables.names import counted, listed, loose

SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


class Sheet(NamedTuple):
    source: str  # how messages refer to it
    cells: pd.DataFrame
    fractions: frozenset[str]  # the texts of cells that were stored as numbers with a point


def read_sheet(path: Path, wanted: Collection[str], name: str | None) -> Sheet:
    try:
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            names = book.sheet_names
            if name is not None and name not in names:
                raise ValueError(f"{path} has no sheet {name!r}. It has {listed(names)}.")
            grids = {
                own: book.get_sheet_by_name(own).to_python(skip_empty_area=False)
                for own in (names if name is None else [name])
            }
    except CalamineError as error:
        raise ValueError(f"{path} cannot be read as a workbook: {error}") from None
    sheets = {own: _rows(grid) for own, grid in grids.items()}
    ranks = {own: _fit_of(rows, wanted) for own, rows in sheets.items()}
    name, *rivals = [own for own, rank in ranks.items() if rank == max(ranks.values())]
    if rivals and sheets[name]:
        warnings.warn(f"Read sheet {name!r}, not {listed(rivals)}; --sheet chooses.", stacklevel=2)
    source = f"{path}, sheet {name!r}" if len(names) > 1 else str(path)
    if formulas := _uncalculated(path, name):
        warnings.warn(
            f"{source} has {counted(len(formulas), 'formula')} with no stored value, from cell "
            f"{formulas[0]}. Open the workbook in a spreadsheet and save it, to calculate them.",
            stacklevel=2,
        )
    header, below = layout.take_header(iter(sheets[name]), wanted, source, "row")
    stored = (repr(cell) for row in grids[name] for cell in row if isinstance(cell, float))
    cells = layout.as_table(header, layout.as_body(below, "row"), source)
    return Sheet(source, cells, frozenset(stored))


def _rows(grid: Sequence[Sequence[Any]]) -> list[Row]:
    rows = (Row(number, [*map(_cell_text, cells)]) for number, cells in enumerate(grid, start=1))
    return [row for row in rows if any(map(str.strip, row.cells))]


def _cell_text(value: Any) -> str:
    return repr(value).removesuffix(".0") if isinstance(value, float) else str(value)


def _fit_of(rows: Sequence[Row], wanted: Collection[str]) -> tuple[float, ...]:
    """How many of the wanted names a sheet has, and then how nearly it has the rest."""
    if not rows:
        return 0, -1
    header = layout.find_header(rows, wanted)
    names = [*map(loose, rows[header.position].cells)]
    nearest = (max(SequenceMatcher(None, loose(w), n).ratio() for n in names) for w in wanted)
    return header.n_wanted, sum(nearest) if header.n_wanted < len(wanted) else 0


def _uncalculated(path: Path, sheet: str) -> list[str]:
    """The cells, such as `C2`, where a program wrote a formula and no result.

    Calamine shows them as empty, or as the 0 that XlsxWriter stores, so this reads the XML.
    """
    if not zipfile.is_zipfile(path):
        return []
    with zipfile.ZipFile(path) as archive:
        if "xl/workbook.xml" not in archive.namelist():
            return []
        book = ElementTree.fromstring(archive.read("xl/workbook.xml"))
        links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
        entry = next(e for e in book.iterfind("{*}sheets/*") if e.get("name") == sheet)
        key = next(value for name, value in entry.items() if name.endswith("}id"))
        target = next(link.attrib["Target"] for link in links if link.get("Id") == key)
        xml = archive.read("xl/" + target.removeprefix("/").removeprefix("xl/"))
    if b"f>" not in xml:
        return []
    formulas = ElementTree.fromstring(xml).iterfind(".//{*}c[{*}f]")
    results = {c.get("r", "?"): c.findtext("{*}v") or c.get("t", "n") != "n" for c in formulas}
    pending = book.find("{*}calcPr[@fullCalcOnLoad='1']") is not None
    if pending and set(results.values()) == {"0"}:
        return list(results)
    return [cell for cell, result in results.items() if not result]
