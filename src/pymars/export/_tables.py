"""What the rating table and the workbook's tables share."""

import copy
from collections.abc import Container
from typing import Any

from pymars._data.columns import Column
from pymars._model.equation import Equation
from pymars._model.factors import Factor
from pymars._model.pieces import Inputs
from pymars._model.terms import BasisFunction

MISSING, OTHER = "<missing>", "<other>"


def narrowed(equation: Equation, inputs: Inputs) -> Equation:
    """An equation that reads only these inputs, over a table that holds only them."""

    def moved(factor: Factor) -> Factor:
        twin = copy.copy(factor)
        object.__setattr__(twin, "variable", inputs.index(factor.variable))
        return twin

    terms = tuple(BasisFunction(map(moved, term.hinges)) for term in equation.terms)
    return Equation(tuple(equation.columns[j] for j in inputs), terms, equation.coefficients)


def gap_label(column: Column) -> str:
    return _unclaimed(MISSING, column.levels)


def code_labels(column: Column) -> list[Any]:
    """For each code of a category: its levels as they are, a gap, and any other level."""
    return [*column.levels[:-1], gap_label(column), _unclaimed(OTHER, column.levels)]


def _unclaimed(label: str, levels: Container[Any]) -> str:
    """The label, in as many brackets as it takes to differ from every level."""
    while label in levels:
        label = f"<{label}>"
    return label
