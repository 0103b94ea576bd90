"""Factors that jump: a step, a special value, and a table with a value for each level."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pymars._data.cells import numeric_matrix, to_pandas
from pymars._data.columns import Column, Notation, content_of_levels
from pymars._data.levels import Level, match, other_precision
from pymars._model import expressions as ex
from pymars._model.factors import Curve, Factor, Instruction
from pymars._model.terms import BasisFunction, Terms
from pymars._numeric.arrays import Floats
from pymars._numeric.kernels.terms import FLAG, LEVELS, STEP

# Steps at neighbouring knots differ far more than hinges do, so the best of them fits more noise.
# Tuned fits to large tables were about 3% better with a charge of 2 to 5 than with none, but
# at 4 a pair of hinges began to take the place of a true step.
_STEP_FREEDOM = 2.0

FEW_LEVELS = 12  # a category with more is easier to read as a table than as sets


@dataclass(frozen=True)
class Jump(Curve, kind="step"):
    """A step: 1 where `x >= knot` or, with direction -1, where `x < knot`; else 0."""

    variable: int
    knot: float
    direction: int
    gap_fill: float | None = None

    def __call__(self, X: Floats) -> Floats:
        x = X[:, self.variable]
        return np.asarray(x >= self.knot if self.direction > 0 else x < self.knot, dtype=np.float64)

    @property
    def _freedom(self) -> float:
        return _STEP_FREEDOM

    @property
    def _corner(self) -> tuple[float, int]:
        return self.knot, self.direction

    def _at(self, knot: float) -> Factor:
        return self._changed(knot=knot)

    def _slope(self, X: Floats, column: Column) -> Floats:
        return np.zeros(len(X))

    def _instruction(self, column: Column) -> Instruction:
        return STEP, (self.knot, self.direction > 0, self.direction < 0, self._in_gap)

    def _label(self, notation: Notation) -> str:
        j, relation = self.variable, ">=" if self.direction > 0 else "<"
        return f"[{notation.name(j)} {relation} {notation.value(j, self.knot, is_edge=True)}]"

    def _expression(self, scope: ex.Scope) -> ex.Expression:
        x, knot = (
            scope.input(self.variable, self.gap_fill),
            ex.ColumnValue(self.knot, self.variable),
        )
        below, above = (ex.ZERO, ex.ONE)[:: self.direction]
        step = ex.Call("if_above", (knot, x, below, above))
        return scope.step("bend", step, scope.columns[self.variable].name, "step")

    def _problem_with(self, column: Column) -> str | None:
        if abs(self.direction) != 1:
            return f"a step on {column.name!r} has direction {self.direction}"
        return super()._problem_with(column)


@dataclass(frozen=True)
class IsSpecial(Factor, kind="special"):
    """1 where a numeric input has one of its special values, such as a code of -999, else 0."""

    variable: int
    value: float

    def evaluate(self, X: Any) -> Floats:
        return np.asarray(numeric_matrix(X)[:, self.variable] == self.value, dtype=np.float64)

    def _instruction(self, column: Column) -> Instruction:
        return FLAG, (0, 0, *(value == self.value for value in column.specials), 0, 0)

    def _label(self, notation: Notation) -> str:
        return f"[{notation.name(self.variable)} == {self.value:.15g}]"

    def _expression(self, scope: ex.Scope) -> ex.Expression:
        return scope.special(self.variable, (self.value,))

    def _problem_with(self, column: Column) -> str | None:
        if self.value not in column.specials:
            return f"{self.value:.15g} is not one of the special_values of {column.name!r}"
        return super()._problem_with(column)


@dataclass(frozen=True)
class LevelTable(Factor, kind="table"):
    """A shrunken value for each level of a category: the random effect of a mixed model.

    Any other level has the value 0, which is the population's. A model has at most one table for an
    input, so two of them are equal whatever their values.
    """

    variable: int
    levels: tuple[Level, ...] = field(default=(), compare=False, repr=False)
    values: tuple[float, ...] = field(default=(), compare=False, repr=False)
    spread: float = field(default=0.0, compare=False)  # the levels' true standard deviation
    freedom: float = field(default=0.0, compare=False)  # its effective degrees, beyond a term's

    _reads_levels = True

    @property
    def key(self) -> Hashable:
        return ("LevelTable", self.variable)

    @property
    def _freedom(self) -> float:
        return self.freedom

    def evaluate(self, X: Any) -> Floats:
        spellings = [(other_precision(level), level) for level in self.levels]
        series = to_pandas(X).iloc[:, self.variable]
        codes = match(series, self.levels, content_of_levels(self.levels), spellings)
        return np.array([*self.values, 0.0])[codes]

    def _instruction(self, column: Column) -> Instruction:
        return LEVELS, (*self._values_on(column), 0, 0, 0)

    def _values_on(self, column: Column) -> tuple[float, ...]:
        """One for each of the column's levels."""
        if self.levels == column.levels:
            return self.values
        known = dict(zip(self.levels, self.values, strict=True))
        return tuple(known.get(level, 0.0) for level in column.levels)

    def _label(self, notation: Notation) -> str:
        return f"table({notation.name(self.variable)})"

    def _expression(self, scope: ex.Scope) -> ex.Expression:
        column = scope.columns[self.variable]
        pairs = [pair for pair in zip(self.levels, self.values, strict=True) if pair[1]]
        return scope.step("x", ex.Lookup.of(self.variable, column, pairs), column.name, "table")

    def _problem_with(self, column: Column) -> str | None:
        n_known = len(set(self.levels).intersection(column.levels))
        fits = (
            n_known == len(self.levels) == len(self.values) and min(self.spread, self.freedom) >= 0
        )
        if column.is_categorical and not fits:
            return f"a table does not match the levels of column {column.name!r}"
        return super()._problem_with(column)


def tabled_input(term: BasisFunction) -> int | None:
    """The category whose table the term is, if it is one."""
    is_table = term.degree == 1 and isinstance(term.hinges[0], LevelTable)
    return term.variables[0] if is_table else None


def steps_of(terms: Terms, variable: int) -> list[float]:
    """The sorted knots at which these terms jump along one input."""
    factors = (factor for term in terms for factor in term.hinges)
    return sorted({f.knot for f in factors if isinstance(f, Jump) and f.variable == variable})
