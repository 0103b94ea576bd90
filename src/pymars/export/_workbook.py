"""A model as a workbook: its terms, its tables, and a sheet that predicts with live formulas."""

import io
import os
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pymars._core.levels import MILLISECONDS_A_DAY, milliseconds
from pymars._model.columns import Column
from pymars._model.expressions import ONE, Expression, Member, Product, Step, Sum, Winner
from pymars._model.notation import as_datetime
from pymars._reading.views import legible_views
from pymars._storage import FilePath, write_atomically
from pymars.export._excel import Excel
from pymars.export._formula import Formula, Offset, formula_of
from pymars.export._rating import is_ratable, to_rating_table, with_text_levels
from pymars.export._sheets import cell_rows, cell_value, text_safe

_ROWS = 21  # of examples
_LEVELS_A_CELL = 25  # so many long names still fit in one formula


def to_workbook(model: Any, path: FilePath, *, offset: Offset = None) -> None:
    """Write an `.xlsx` file for Excel or LibreOffice Calc.

    The sheet `predict` has the model's columns from column A, then its outputs, and then a column
    for each step and term. Overwrite its example rows with your own, and fill the formulas down.
    They read their coefficients from the sheet `terms`. The sheet `tables` has the rating table
    or, for a model that has none, the main effects.

    Parameters
    ----------
    model : fitted estimator
    path : str or path-like
    offset : str or list of str, optional
        A name for the offset, or one for each output. Offsets follow the model's columns.
    """
    if Path(path).suffix.lower() != ".xlsx":
        raise ValueError(f"A workbook's name must end in .xlsx; got {os.fspath(path)!r}.")
    from openpyxl import Workbook  # slow to import

    calculator, terms = _Calculator(formula_of(model, offset)), model.terms()
    tables = {
        "terms": cell_rows(terms.drop(columns=["degree", "inputs"])),
        "tables": cell_rows(_tables(model)),
    }
    header, rows = calculator.header(terms["term"].tolist()), calculator.rows()
    book, file = Workbook(write_only=True), io.BytesIO()
    sheet = _new_sheet(book, "predict", [header])
    for values, formulas in rows:
        sheet.append([*text_safe(sheet, values), *formulas])
    for title, cells in tables.items():
        _new_sheet(book, title, cells)
    book.save(file)
    write_atomically(path, [file.getvalue()])


def _tables(estimator: Any) -> pd.DataFrame:
    model = estimator._model
    if is_ratable(model):
        return with_text_levels(to_rating_table(estimator))
    effects = {
        view.column.name: estimator.effect(j, cycle=view.key).astype({"value": object})
        for j in model.used
        for view in legible_views(model, j)
    }
    if not effects:
        return pd.DataFrame(columns=["input", "value", "effect"])
    frame = pd.concat(effects, names=["input"]).reset_index("input")
    return frame.assign(value=frame["value"].where(frame["value"].notna(), "<missing>"))


def _new_sheet(book: Any, title: str, rows: list[Any]) -> Any:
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
    for values in rows[1:]:
        sheet.append(text_safe(sheet, values))
    return sheet


class _Calculator(Excel):
    """Gives each step and each term a column, so that no formula grows with the model."""

    def __init__(self, formula: Formula) -> None:
        super().__init__(formula)
        self._values: dict[Step, Expression] = {}
        for step in formula.factors:
            self._values[step] = self._in_parts(step)
        self._terms = [Step("", Product((ONE, *own.factors))) for own in formula.terms]
        steps = [*formula.scores, *self._values, *self._terms]
        self._places = {
            step: k for k, step in enumerate(steps, len(self.columns) + len(formula.outputs))
        }

    def header(self, terms: list[str]) -> list[Any]:
        steps = [step.name for step in (*self.formula.scores, *self._values)]
        names = [*(column.name for column in self.columns), *self.formula.outputs, *steps, *terms]
        return [cell_value(name, name) for name in names]

    def rows(self) -> list[tuple[list[Any], list[str]]]:
        """The inputs and the formulas of each example."""
        examples = [[cell_value(x, own.name) for x in _examples(own)] for own in self.columns]
        rows = []
        for row, values in enumerate(zip(*examples, strict=True), 2):
            self.row = row
            outputs = ["=" + self(value) for value in self.formula.outputs.values()]
            steps = [*self._values.values(), *(term.value for term in self._terms)]
            scores = map(self._score, range(len(self.formula.scores)))
            rows.append((list(values), [*outputs, *scores, *map(self.cell_formula, steps)]))
        return rows

    def step(self, step: Step) -> str:
        return self._cell(self._places[step])

    def cell_formula(self, value: Expression) -> str:
        return super().cell_formula(Product((ONE, value)) if isinstance(value, Member) else value)

    def winner(self, winner: Winner) -> str:
        if len(winner.labels) == 2:
            return super().winner(winner)
        scores, labels = self._range(self.formula.scores), map(self._literal, winner.labels)
        return f"CHOOSE(MATCH(MAX({scores}),{scores},0),{','.join(labels)})"

    def _in_parts(self, step: Step) -> Expression:
        member = step.value
        if not isinstance(member, Member) or len(member.values) <= _LEVELS_A_CELL:
            return member
        parts: list[Step] = []
        for start in range(0, len(member.values), _LEVELS_A_CELL):
            values, gap = member.values[start : start + _LEVELS_A_CELL], member.gap and not start
            parts.append(
                Step(f"{step.name}_{len(parts) + 1}", replace(member, values=values, gap=gap))
            )
        self._values |= {part: part.value for part in parts}
        return Sum(tuple((1, part) for part in parts))

    def _score(self, k: int) -> str:
        letter = self._cell(1 + k).removesuffix(str(self.row))
        coefficients = f"terms!${letter}$2:${letter}${len(self._terms) + 1}"
        total = self.formula.scores[k].value
        assert isinstance(total, Sum)
        offset = f"+{self(total.parts[-1][1])}" if self.formula.offsets else ""
        return f"=SUMPRODUCT(MMULT({self._range(self._terms)},{coefficients})){offset}"

    def _range(self, steps: Any) -> str:
        return f"{self.step(steps[0])}:{self.step(steps[-1])}"


def _examples(column: Column) -> list[Any]:
    """Typical cells: the levels in turn, or the quantiles from the median outwards."""
    values: list[Any] = [0.0]  # an offset
    if column.is_categorical:
        values = list(column.levels[:-1]) or [None]
        if column.timed and values != [None]:
            values = [(own or 0) / MILLISECONDS_A_DAY for own in milliseconds(values, column.timed)]
    elif column.quantiles:
        order = np.argsort(np.abs(np.arange(len(column.quantiles)) - len(column.quantiles) // 2))
        values = [(bool if column.kind == "boolean" else float)(column.quantiles[k]) for k in order]
    if column.content == "date":
        values = [own if own is None else as_datetime(own) for own in values]
    return list(islice(cycle(values), _ROWS))
