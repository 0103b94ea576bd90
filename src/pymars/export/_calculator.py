"""The formulas of a workbook's sheet `predict`."""

import math
from collections.abc import Sequence
from itertools import cycle, islice, zip_longest
from typing import Any

import numpy as np

from pymars._data.columns import Column, as_datetime
from pymars._data.levels import MILLISECONDS_A_DAY, Level, milliseconds
from pymars._model.expressions import (
    ONE,
    ColumnValue,
    Definition,
    Expression,
    Gap,
    Lookup,
    Member,
    Number,
    Product,
    Read,
    Winner,
)
from pymars.export._card import Card, Scale, Table
from pymars.export._excel import Excel
from pymars.export._formula import Formula
from pymars.export._sheets import cell_value

_ROWS = 21  # of examples
_BASE_ROW = 2  # of the sheet `tables`, under its header
_INLINE_LENGTH = 250  # of the labels in one formula; more go on the sheet `labels`
_INLINE_CLASSES = 20  # beyond which a probability reads the scores as a range


class Calculator(Excel):
    """Gives each step and each term a column, so that no formula grows with the model."""

    def __init__(self, formula: Formula, working: Sequence[str] = ()) -> None:
        """`working` names further columns, which follow the outputs."""
        super().__init__(formula)
        self._terms = [Definition("", Product((ONE, *term.factors))) for term in formula.terms]
        self._lists: dict[tuple[str, tuple[Level, ...]], int] = {}  # the columns of `labels`
        self._names = [*(column.name for column in self.columns), *formula.outputs, *working]
        steps = [*formula.scores, *formula.factors, *self._terms]
        self._places = {step: k for k, step in enumerate(steps, len(self._names))}

    def header(self, terms: list[str]) -> list[Any]:
        steps = [step.name for step in (*self.formula.scores, *self.formula.factors)]
        return [cell_value(name, name) for name in (*self._names, *steps, *terms)]

    def rows(self) -> list[tuple[list[Any], list[str]]]:
        """The inputs and the formulas of each example."""
        examples = [self._examples(j) for j in range(len(self.columns))]
        steps = [*self.formula.factors, *self._terms]
        rows = []
        for row, values in enumerate(zip(*examples, strict=True), 2):
            self.row = row
            scores = map(self._score, range(len(self.formula.scores)))
            factors = (self.cell_formula(step.value) for step in steps)
            rows.append((list(values), [*self._outputs(), *self._working(), *scores, *factors]))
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
            scores = self._span(len(self.columns) + 1, len(labels))  # the probabilities
            if winner.scores == self.formula.scores:
                scores = self._range(winner.scores)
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
        if (
            len(formula.probabilities) <= _INLINE_CLASSES
            or not formula.model.response.link.couples_outputs
        ):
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
        return [float(self.formula.is_exposed) if is_offset else None] * _ROWS

    def _working(self) -> list[str]:
        return []

    def _score(self, k: int) -> str:
        return f"={self._equation(k)}{self._offset(k)}"

    def _offset(self, k: int) -> str:
        offsets = () if self.formula.is_exposed else self.formula.offsets
        return f"+{self(offsets[k % len(offsets)])}" if offsets else ""

    def _equation(self, k: int) -> str:
        model, terms = self.formula.model, self._range(self._terms)
        coefficients = self._terms_column(1 + k)
        if model.bound is None:
            return f"SUMPRODUCT(MMULT({terms},{coefficients}))"
        is_held = self._terms_column(1 + len(self.formula.scores))
        free = f"SUMPRODUCT(MMULT({terms},{coefficients}*(1-{is_held})))"
        held = f"SUMPRODUCT(MMULT({terms},{coefficients}*{is_held}))"
        low, high = (self(Number(float(end[k]))) for end in (model.bound.low, model.bound.high))
        return f"{free}+MIN(MAX({held},{low}),{high})"

    def _terms_column(self, position: int) -> str:
        letter = self._letters(position)
        return f"terms!${letter}$2:${letter}${len(self._terms) + 1}"

    def _range(self, steps: Any) -> str:
        return f"{self.step(steps[0])}:{self.step(steps[-1])}"

    def _span(self, first: int, count: int) -> str:
        return f"{self._cell(first)}:{self._cell(first + count - 1)}"


class TableCalculator(Calculator):
    """Predicts from the sheet `tables`, whose third column has the card's values.

    On the link scale, the score is the sum of the values that a row looks up, plus `within rows`:
    the equation less those values as they were fitted. That is 0 for a banded model, and keeps any
    other exact.
    """

    def __init__(self, formula: Formula, card: Card, scale: Scale | None) -> None:
        self._card, self._scale = card, scale
        self._is_product = formula.model.is_a_product
        kind = "relativity" if self._is_product else "effect"
        labels = [card.label(table) for table in card.tables]
        working = ["points"] * bool(scale) + ["base rate" if self._is_product else "baseline"]
        working += [*(f"{kind}: {label}" for label in labels), "within rows"]
        working += [f"row: {formula.columns[j].name}" for j in card.rows]
        working += [f"as fitted: {label}" for label in labels]
        super().__init__(formula, working)
        self._base = len(self.columns) + len(formula.outputs) + bool(scale)  # its column
        self._within = self._base + 1 + len(labels)
        self._row_of = {j: k for k, j in enumerate(card.rows, self._within + 1)}
        self._fitted = tuple(
            np.concatenate([[], *(t.values.ravel() for t in card.tables)]).tolist()
        )

    def points_of(self, row: int) -> str:
        """For that row of the sheet `tables`, whose first is the base."""
        return f"={self._points(f'LN(C{row})', is_base=row == _BASE_ROW)}"

    def _points(self, log_odds: str, is_base: bool) -> str:
        assert self._scale is not None
        extra = Number(0.5 + is_base * self._scale.at_evens)
        return f"INT({self(Number(self._scale.slope))}*{log_odds}+{self(extra)})"

    def _working(self) -> list[str]:
        card, live, fitted, first = self._card, [], [], 0  # among the tables' rows
        for table in card.tables:
            row, size = self._row_in(table), table.values.size
            top = _BASE_ROW + 1 + first
            live.append(f"=INDEX(tables!$C${top}:$C${top + size - 1},{row})")
            fitted.append(f"=INDEX({self._listed('as fitted', self._fitted)},{first}+{row})")
            first += size
        tables = self._span(len(self._names) - len(fitted), len(fitted)) if fitted else "0"
        base = math.log(math.exp(card.base)) if self._is_product else card.base  # as it is read
        within = f"={self._equation(0)}-({self(Number(base))})-SUM({tables})"
        working = [f"=tables!$C${_BASE_ROW}", *live, within]
        working += [f"={self._row(j)}" for j in card.rows]
        if self._scale:
            rest = f"(LN({self._cell(self._base)})+{self._cell(self._within)}{self._offset(0)})"
            first_points = self._points(rest, is_base=True)
            others = self._points(f"LN({self._span(self._base + 1, len(live))})", is_base=False)
            working.insert(0, f"={first_points}" + f"+SUMPRODUCT({others})" * bool(live))
        return working + fitted

    def _score(self, k: int) -> str:
        parts = self._span(self._base, self._within - self._base)
        total = f"SUMPRODUCT(LN({parts}))" if self._is_product else f"SUM({parts})"
        return f"={total}+{self._cell(self._within)}{self._offset(k)}"

    def _row_in(self, table: Table) -> str:
        """Counted from 1, from the row of each of its inputs."""
        *firsts, last = (self._cell(self._row_of[j]) for j in table.inputs)
        strides = (math.prod(table.values.shape[k + 1 :]) for k in range(len(firsts)))
        return "".join(f"({row}-1)*{n}+" for row, n in zip(firsts, strides, strict=True)) + last

    def _row(self, j: int) -> str:
        """Which of an input's rows the cell belongs to, counted from 1."""
        column, rows = self.columns[j], self._card.rows[j]
        if column.is_categorical:
            # A lookup gives 0 for any other level, whose row is the last. A blank cell is a gap.
            before = {level: code - len(column.levels) for code, level in enumerate(column.levels)}
            pairs = [(level, float(-1 if level == "" else k)) for level, k in before.items()]
            return f"{len(rows.labels)}+{self(Lookup.of(j, column, pairs))}"
        x = value = self(Read(j, ColumnValue(column.median, j))) + "+0"
        if j in self._card.periods:
            x = f"MOD({x},{self(Number(self._card.periods[j]))})"
        row, n_bands = "1", len(rows.edges) - 1
        if edges := [self.threshold(ColumnValue(edge, j)).value for edge in rows.edges[1:-1]]:
            listed = self._listed(f"{column.name} from", tuple(edges))
            row = f"IF({x}<INDEX({listed},1),1,1+MATCH({x},{listed},1))"
        for k, special in enumerate(column.specials, n_bands + 1):
            row = f"IF({value}={self(Number(special))},{k},{row})"
        return f"IF({self(Gap(j))},{len(rows.labels)},{row})" if column.has_gaps else row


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
