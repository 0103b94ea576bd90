"""Choose a sheet of a workbook, and read its cells as the text that a CSV file would hold."""

import warnings
import zipfile
from collections.abc import Collection, Sequence
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from pymars._cli.tables import layout
from pymars._cli.tables.layout import Row
from pymars._cli.tables.names import counted, listed, loose
from pymars._cli.tables.notation import Conventions, Stated
from pymars._cli.tables.table import Table
from pymars.exceptions import InputWarning

SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


def read_sheet(path: Path, wanted: Collection[str], name: str | None, stated: Stated) -> Table:
    source = str(path)
    try:
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            names = book.sheet_names
            if name is not None and name not in names:
                raise ValueError(f"{path} has no sheet {name!r}. It has {listed(names)}.")
            name = name or _choose_sheet(book, wanted)
            if len(names) > 1:
                source = f"{path}, sheet {name!r}"
            grid = book.get_sheet_by_name(name).to_python(skip_empty_area=False)
    except CalamineError as error:
        raise ValueError(f"{source} cannot be read as a workbook: {error}") from None
    if formulas := _uncalculated(path, name):
        warnings.warn(
            f"{source} has {counted(len(formulas), 'formula')} with no stored value, from cell "
            f"{formulas[0]}. Open the workbook in a spreadsheet and save it, to calculate them.",
            InputWarning,
            stacklevel=2,
        )
    header, below = layout.take_header(iter(_rows(grid)), wanted, source, "row")
    body = layout.as_body(below, "row")
    stored = frozenset(repr(cell) for row in grid for cell in row if isinstance(cell, float))
    notation = Conventions(body, stated, stored=stored)
    return Table(source, layout.as_table(header, body, notation, source), notation)


def _choose_sheet(book: CalamineWorkbook, wanted: Collection[str]) -> str:
    """The first of the visible sheets that best fit the wanted names."""
    names = [
        sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible
    ]
    if len(names) < 2:
        return (names or book.sheet_names)[0]
    ranks = {}
    for name in names:
        try:
            top = book.get_sheet_by_name(name).to_python(nrows=layout.HEADER_WITHIN)
            ranks[name] = _fit_of(_rows(top), wanted)
        except CalamineError:  # it may be the one if no other has every name
            ranks[name] = (len(wanted) - 0.5, 0)
    name, *rivals = [name for name in names if ranks[name] == max(ranks.values())]
    if rivals:
        warnings.warn(
            f"Read sheet {name!r}, not {listed(rivals)}; --sheet chooses.",
            InputWarning,
            stacklevel=3,
        )
    return name


def _rows(grid: Sequence[Sequence[Any]]) -> list[Row]:
    filled = ((n, cells) for n, cells in enumerate(grid, start=1) if cells.count("") < len(cells))
    return [Row(number, [*map(_cell_text, cells)]) for number, cells in filled]


def _cell_text(value: Any) -> str:
    return repr(value).removesuffix(".0") if isinstance(value, float) else str(value)


def _fit_of(rows: Sequence[Row], wanted: Collection[str]) -> tuple[float, ...]:
    """How many of the wanted names a sheet has, and then how nearly it has the rest."""
    if not rows:
        return 0, -1
    start, n_wanted = layout.find_header(rows, wanted)
    names = [*map(loose, rows[start].cells)]
    nearest = (max(SequenceMatcher(None, loose(w), n).ratio() for n in names) for w in wanted)
    return n_wanted, sum(nearest) if n_wanted < len(wanted) else 0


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
