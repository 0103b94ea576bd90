"""A model as a workbook: its terms, its tables, and a sheet that predicts with live formulas."""

import io
import os
from collections.abc import Iterator, Sequence
from itertools import cycle, islice, zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pymars._data.columns import Column, as_datetime
from pymars._data.levels import MILLISECONDS_A_DAY, Level, milliseconds
from pymars._estimators.fitted import model_of
from pymars._inspection.curves import curve_frame, table_along, usual_values
from pymars._inspection.parts import main_effect, warn_if_unpurified
from pymars._inspection.views import legible_views
from pymars._model.expressions import (
    ONE,
    Definition,
    Expression,
    Member,
    Number,
    Product,
    Read,
    Sum,
    Winner,
)
from pymars._model.model import Model
from pymars._storage import FilePath, write_atomically
from pymars.export._excel import Excel
from pymars.export._formula import Formula, Offset, formula_of
from pymars.export._rating import has_rating_table, to_rating_table, with_text_levels
from pymars.export._sheets import cell_rows, cell_value, gap_label, narrowed, text_safe

_ROWS = 21  # of examples
_INLINE_LENGTH = 250  # of the labels in one formula; more go on the sheet `labels`
_NAME_LENGTH = 1000  # of a term's name, which spells out every level
_INLINE_CLASSES = 20  # beyond which a probability reads the scores as a range


def to_workbook(model: Any, path: FilePath, *, offset: Offset = None) -> None:
    """Write an `.xlsx` file for Excel or LibreOffice Calc.

    The sheet `predict` has the model's columns from column A, then its outputs, and then a column
    for each step and term. Overwrite its example rows with your own, and fill the formulas down.
    They read their coefficients from the sheet `terms`, and any long lists of levels, their values
    or classes from `labels`. The sheet `tables` has the rating table or, for a model that has none
    or too large a one, the main effects. A column that the equation does not use is left blank.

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

    calculator = _Calculator(formula_of(model, offset))
    terms = model.terms().drop(columns=["degree", "inputs"])
    terms["term"] = terms["term"].map(_shortened)
    if bound := calculator.formula.model.bound:
        terms["bounded"] = terms.index.isin(bound.members).astype(int)
    header = calculator.header(terms["term"].tolist())
    rows = calculator.rows()
    tables = {"terms": cell_rows(terms), "tables": cell_rows(_tables(model))}
    if labels := calculator.labels():
        tables["labels"] = labels
    book, file = Workbook(write_only=True), io.BytesIO()
    sheet = _new_sheet(book, "predict", [header])
    for values, formulas in rows:
        sheet.append([*text_safe(sheet, values), *formulas])
    for title, cells in tables.items():
        _new_sheet(book, title, cells)
    book.save(file)
    write_atomically(path, [file.getvalue()])


def _shortened(name: str) -> str:
    return name if len(name) <= _NAME_LENGTH else f"{name[:_NAME_LENGTH]}..."


def _tables(estimator: Any) -> pd.DataFrame:
    warn_if_unpurified(model := model_of(estimator))
    if has_rating_table(model):
        return with_text_levels(to_rating_table(estimator))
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
        self._terms = [Definition("", Product((ONE, *term.factors))) for term in formula.terms]
        self._lists: dict[tuple[str, tuple[Level, ...]], int] = {}  # the columns of `labels`
        steps = [*formula.scores, *formula.factors, *self._terms]
        self._places = {
            step: k for k, step in enumerate(steps, len(self.columns) + len(formula.outputs))
        }

    def header(self, terms: list[str]) -> list[Any]:
        steps = [step.name for step in (*self.formula.scores, *self.formula.factors)]
        names = [*(column.name for column in self.columns), *self.formula.outputs, *steps, *terms]
        return [cell_value(name, name) for name in names]

    def rows(self) -> list[tuple[list[Any], list[str]]]:
        """The inputs and the formulas of each example."""
        examples = [self._examples(j) for j in range(len(self.columns))]
        steps = [*self.formula.factors, *self._terms]
        rows = []
        for row, values in enumerate(zip(*examples, strict=True), 2):
            self.row = row
            scores = map(self._score, range(len(self.formula.scores)))
            factors = (self.cell_formula(step.value) for step in steps)
            rows.append((list(values), [*self._outputs(), *scores, *factors]))
        return rows

    def labels(self) -> list[tuple[Any, ...]]:
        """The rows of the sheet `labels`, which holds the lists that `rows` has referred to."""
        columns = [
            [cell_value(item, name) for item in (name, *items)] for name, items in self._lists
        ]
        return list(zip_longest(*columns))

    def step(self, step: Definition) -> str:
        return self._cell(self._places[step])

    def cell_formula(self, value: Expression) -> str:
        return super().cell_formula(Product((ONE, value)) if isinstance(value, Member) else value)

    def winner(self, winner: Winner) -> str:
        labels = winner.labels
        if len(labels) == 2:
            position = f"IF({self(winner.scores[0])}>={self(winner.scores[1])},1,2)"
        else:
            scores = self._range(self.formula.scores)
            if len(self.formula.scores) == 1:  # ordered classes compete by their probabilities
                first = len(self.columns) + len(self.formula.predictions)
                scores = f"{self._cell(first)}:{self._cell(first + len(labels) - 1)}"
            position = f"MATCH(MAX({scores}),{scores},0)"
        if self._fit_inline(labels):
            return f"CHOOSE({position},{','.join(map(self._literal, labels))})"
        label = f"INDEX({self._listed('prediction', labels)},{position})"
        return f'{label}&""' if "" in labels else label  # a blank cell would show as 0

    def _matches(self, j: int, levels: tuple[Level, ...]) -> list[str]:
        if self._fit_inline(levels):
            return super()._matches(j, levels)
        matches = self._equals(j, self._listed(self.columns[j].name, levels))
        return [f'IF({self._cell(j)}="",0,SUMPRODUCT(1*{matches}))']

    def _result(self, j: int, results: dict[Level, float]) -> str:
        levels, name = tuple(results), self.columns[j].name
        if self._fit_inline(levels):
            return super()._result(j, results)
        matches = self._equals(j, self._listed(name, levels))
        return f"SUMPRODUCT({matches}*{self._listed(f'table({name})', tuple(results.values()))})"

    def _fit_inline(self, labels: Sequence[Level]) -> bool:
        return len(",".join(map(self._literal, labels[:_INLINE_LENGTH]))) <= _INLINE_LENGTH

    def _listed(self, heading: str, labels: tuple[Level, ...]) -> str:
        """The range that holds these on the sheet `labels`."""
        letters = self._letters(self._lists.setdefault((heading, labels), len(self._lists)))
        return f"labels!${letters}$2:${letters}${len(labels) + 1}"

    def _outputs(self) -> list[str]:
        formula = self.formula
        if len(formula.probabilities) <= _INLINE_CLASSES or len(formula.scores) == 1:
            return [f"={self(value)}" for value in formula.outputs.values()]
        scores = self._range(formula.scores)
        total = f"SUMPRODUCT(EXP({scores}-MAX({scores})))"
        return [
            f"={self(formula.predictions['prediction'])}",
            *(f"=EXP({self(score)}-MAX({scores}))/{total}" for score in formula.scores),
        ]

    def _examples(self, j: int) -> list[Any]:
        column = self.columns[j]
        if j in self.formula.model.used:
            return [cell_value(value, column.name) for value in _typical_cells(column)]
        is_offset = any(step.value == Read(j, None) for step in self.formula.offsets)
        return [0.0 if is_offset else None] * _ROWS

    def _score(self, k: int) -> str:
        model, terms = self.formula.model, self._range(self._terms)
        coefficients = self._terms_column(1 + k)
        total = self.formula.scores[k].value
        assert isinstance(total, Sum)
        offset = f"+{self(total.parts[-1][1])}" if self.formula.offsets else ""
        if model.bound is None:
            return f"=SUMPRODUCT(MMULT({terms},{coefficients})){offset}"
        is_held = self._terms_column(1 + len(self.formula.scores))
        free = f"SUMPRODUCT(MMULT({terms},{coefficients}*(1-{is_held})))"
        held = f"SUMPRODUCT(MMULT({terms},{coefficients}*{is_held}))"
        low, high = (self(Number(float(end[k]))) for end in (model.bound.low, model.bound.high))
        return f"={free}+MIN(MAX({held},{low}),{high}){offset}"

    def _terms_column(self, position: int) -> str:
        letter = self._letters(position)
        return f"terms!${letter}$2:${letter}${len(self._terms) + 1}"

    def _range(self, steps: Any) -> str:
        return f"{self.step(steps[0])}:{self.step(steps[-1])}"


def _typical_cells(column: Column) -> list[Any]:
    """The levels in turn, or the quantiles from the median outwards."""
    values: list[Any]
    if column.is_categorical:
        values = list(column.levels[:-1]) or [None]
        if column.timed and values != [None]:
            values = [
                (time or 0) / MILLISECONDS_A_DAY for time in milliseconds(values, column.timed)
            ]
    else:
        order = np.argsort(np.abs(np.arange(len(column.quantiles)) - len(column.quantiles) // 2))
        values = [(bool if column.kind == "boolean" else float)(column.quantiles[k]) for k in order]
    if column.content == "date":
        values = [value if value is None else as_datetime(value) for value in values]
    return list(islice(cycle(values), _ROWS))
