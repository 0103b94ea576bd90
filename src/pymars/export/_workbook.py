"""A model as a workbook: its tables, its terms, and a sheet that predicts with live formulas."""

import io
import os
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import pandas as pd

from pymars._inspection.curves import curve_frame, table_along, usual_values
from pymars._inspection.parts import main_effect, warn_if_unpurified
from pymars._inspection.views import legible_views
from pymars._model.model import Model
from pymars._storage import FilePath, write_atomically
from pymars.export._calculator import Calculator, TableCalculator
from pymars.export._card import Scale, card_of, has_card
from pymars.export._formula import Offset, formula_of
from pymars.export._rating import rating_frame, with_text_levels
from pymars.export._sheets import cell_rows, gap_label, narrowed, text_safe

_NAME_LENGTH = 1000  # of a term's name, which spells out every level
_FORMATS = {"relativity": "0.0000", "within rows": "0.0000", "error": "0.0%", "exposure": "#,##0.0"}


def to_workbook(
    model: Any,
    path: FilePath,
    *,
    offset: Offset = None,
    exposure: str | None = None,
    scale: tuple[float, float, float] | None = None,
) -> None:
    """Write an `.xlsx` file for Excel or LibreOffice Calc.

    The sheet `predict` has the model's columns from column A, then its outputs, and then their
    working. Overwrite its example rows with your own, and fill the formulas down. They look up
    each input's row on the sheet `tables`, so a relativity or an effect that is changed there
    changes the predictions. Where an effect varies within a row, the rest comes from the equation,
    whose coefficients are on the sheet `terms`. A column that it does not use is left blank.

    A model of several outputs, with cycles of a date, or with over 250,000 rows of tables predicts
    from `terms` alone, and has its main effects on the sheet `effects`.

    Parameters
    ----------
    model : fitted estimator
    path : str or path-like
    offset : str or list of str, optional
        A name for the offset, or one for each output. Offsets follow the model's columns.
    exposure : str, optional
        Under a log link, in place of `offset`: the column whose log the offset was.
    scale : (points, odds, points_to_double), optional
        For a logit link, that of the column `points`, as in `to_rating_table`.
    """
    if Path(path).suffix.lower() != ".xlsx":
        raise ValueError(f"A workbook's name must end in .xlsx; got {os.fspath(path)!r}.")
    from openpyxl import Workbook  # slow to import

    formula = formula_of(model, offset, exposure)
    warn_if_unpurified(fitted := formula.model)
    points = Scale.of(fitted, scale)
    card = card_of(fitted, merge_levels=False) if scale or has_card(fitted) else None
    calculator = TableCalculator(formula, card, points) if card else Calculator(formula)
    terms = model.terms().drop(columns=["degree", "inputs"])
    terms["term"] = terms["term"].map(_shortened)
    if fitted.bound:
        terms["bounded"] = terms.index.isin(fitted.bound.members).astype(int)
    header, rows = calculator.header(terms["term"].tolist()), calculator.rows()
    sheets = {"terms": cell_rows(terms)}
    if card:
        sheets["tables"] = cell_rows(with_text_levels(rating_frame(card, points)))
    else:
        sheets["effects"] = cell_rows(_effects(fitted))
    if labels := calculator.labels():
        sheets["labels"] = labels

    book, file = Workbook(write_only=True), io.BytesIO()
    _write_examples(book, header, rows)
    for title, cells in sheets.items():
        sheet = _new_sheet(book, title, cells)
        if title == "tables" and isinstance(calculator, TableCalculator):
            _write_tables(sheet, cells, calculator)
        else:
            for row in cells[1:]:
                sheet.append(text_safe(sheet, row))
    book.save(file)
    write_atomically(path, [file.getvalue()])


def _write_examples(book: Any, header: list[Any], rows: list[tuple[list[Any], list[str]]]) -> None:
    from openpyxl.cell import WriteOnlyCell

    sheet = _new_sheet(
        book, "predict", [header, *([*values, *[""] * len(own)] for values, own in rows)]
    )
    for values, formulas in rows:
        cells = [WriteOnlyCell(sheet, formula) for formula in formulas]
        for cell, name in zip(cells, header[len(values) :], strict=True):
            cell.number_format = _FORMATS.get(str(name).partition(":")[0], "General")
        sheet.append([*text_safe(sheet, values), *cells])


def _write_tables(sheet: Any, rows: list[tuple[Any, ...]], calculator: TableCalculator) -> None:
    """With a rule above each table, and the cells that drive the predictions in colour."""
    from openpyxl.styles import Border, PatternFill, Side

    rule, fill = Border(top=Side("thin")), PatternFill("solid", fgColor="FFF6D5")
    formats = [_FORMATS.get(name) for name in rows[0]]
    for row, (before, values) in enumerate(pairwise(rows), 2):
        cells = text_safe(sheet, values)
        if values[2] is not None:
            cells[2].fill = fill
            if "points" in rows[0]:
                cells[rows[0].index("points")].value = calculator.points_of(row)
        for cell, number_format in zip(cells, formats, strict=True):
            if number_format:
                cell.number_format = number_format
            if values[0] != before[0]:
                cell.border = rule
        sheet.append(cells)


def _shortened(name: str) -> str:
    return name if len(name) <= _NAME_LENGTH else f"{name[:_NAME_LENGTH]}..."


def _effects(model: Model) -> pd.DataFrame:
    effects = [frame for j in model.used for frame in _main_effects(model, j)]
    return pd.concat(effects) if effects else pd.DataFrame(columns=["input", "value", "effect"])


def _main_effects(model: Model, variable: int) -> Iterator[pd.DataFrame]:
    """One input's main effect, or that of each of its cycles."""
    whole = narrowed(main_effect(model, variable), (variable,))
    for view in legible_views(whole, 0):
        effect = view.of(whole)
        values = usual_values(effect, 0)
        table = effect.prepare(table_along(effect, 0, values, warn=False))
        labels = values.astype(object).where(values.notna(), gap_label(view.column))
        frame = curve_frame(model, labels, effect=effect.linear(table))
        frame.insert(0, "input", view.column.name)
        yield frame


def _new_sheet(book: Any, title: str, rows: list[Any]) -> Any:
    """With the first row as its header, and columns as wide as the others need."""
    from openpyxl.styles import Font
    from openpyxl.utils import get_column_letter

    sheet = book.create_sheet(title)
    sheet.freeze_panes = "A2"
    for k, cells in enumerate(zip(*rows[:200], strict=True), 1):
        longest = max(len(cell) for cell in ("", *cells) if isinstance(cell, str))
        sheet.column_dimensions[get_column_letter(k)].width = min(60, max(12, longest + 2))
    header = text_safe(sheet, rows[0])
    for cell in header:
        cell.font = Font(bold=True)
    sheet.append(header)
    return sheet
