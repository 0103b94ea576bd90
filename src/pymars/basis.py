"""The terms of a model, and the factors that they multiply together."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from pymars._model.factors import HingeFunction
from pymars._model.jumps import IsSpecial, Jump, LevelTable
from pymars._model.terms import BasisFunction
from pymars._numeric.arrays import Floats

__all__ = [
    "BasisFunction",
    "HingeFunction",
    "IsSpecial",
    "Jump",
    "LevelTable",
    "build_design_matrix",
]


def build_design_matrix(X: Any, basis_functions: Iterable[BasisFunction]) -> Floats:
    """A matrix with a row for each row of `X` and a column for each basis function."""
    columns = [term.evaluate(X) for term in basis_functions]
    return np.column_stack(columns) if columns else np.empty((len(X), 0))
