"""Generalised cross-validation, and plain scores.

GCV = RSS / (N (1 - C/N)^2), with C = rank(B) + d (n_basis - 1). R earth and py-earth charge `d`
for each pair of terms, so their penalty 6 is this penalty 3.
"""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.model_selection import KFold

from pymars._numeric import criterion
from pymars._numeric.arrays import Floats, Integers
from pymars._numeric.criterion import Penalty, Size
from pymars._numeric.solver import column_norms
from pymars.utils import solve_least_squares

__all__ = ["CVCalculator", "GCVCalculator", "calculate_mse", "calculate_r2", "compute_gcv"]


class GCVCalculator:
    """GCV of a fit, from its residuals and design matrix.

    Parameters
    ----------
    penalty : float or callable, default=3.0
        `d`, or a function `(M, n_interactions) -> d`. A matrix does not show which of its columns
        are interactions, so the methods take their number as `n_interactions`.
    """

    def __init__(self, penalty: Penalty = 3.0) -> None:
        if not callable(penalty):
            criterion.charge_per_knot(penalty, Size(1))
        self.penalty = penalty

    def complexity(self, n_basis: int, design_matrix: ArrayLike, n_interactions: int = 0) -> float:
        """C, the effective number of parameters. `n_basis` counts the intercept."""
        design = _matrix(design_matrix)
        rank = int(np.linalg.matrix_rank(design / column_norms(design))) if design.size else 0
        return criterion.complexity(rank, Size(n_basis, n_interactions), self.penalty)

    def calculate(
        self, residuals: ArrayLike, design_matrix: ArrayLike, n_basis: int, n_interactions: int = 0
    ) -> float:
        """GCV from the residuals; infinite once C >= N."""
        errors = np.asarray(residuals, dtype=np.float64)
        design = _matrix(design_matrix)
        if len(errors) != len(design):
            raise ValueError(f"There are {len(errors)} residuals for {len(design)} rows.")
        complexity = self.complexity(n_basis, design, n_interactions)
        return criterion.gcv(float(np.sum(errors**2)), len(errors), complexity)

    def calculate_from_fit(
        self,
        y_true: ArrayLike,
        y_pred: ArrayLike,
        design_matrix: ArrayLike,
        n_basis: int,
        n_interactions: int = 0,
    ) -> float:
        """GCV from the predictions; 0 if they differ from the truth only by rounding."""
        truth, errors = _truth_and_errors(y_true, y_pred)
        total = float(np.sum((truth - truth.mean(axis=0)) ** 2))
        if np.sum(errors**2) <= criterion.rounding_level(total, float(np.sum(truth**2))):
            errors = np.zeros_like(errors)
        return self.calculate(errors, design_matrix, n_basis, n_interactions)


class CVCalculator:
    """Shuffled folds, the same as scikit-learn's `KFold` gives for the seed.

    Parameters
    ----------
    n_folds : int, default=10
    random_state : int, RandomState or None, default=None
    """

    def __init__(self, n_folds: int = 10, random_state: Any = None) -> None:
        self.n_folds, self.random_state = n_folds, random_state

    def split_folds(self, n_samples: int) -> list[tuple[Integers, Integers]]:
        """`(train, test)` index arrays for each fold."""
        if not 2 <= self.n_folds <= n_samples:
            raise ValueError(
                f"n_folds must be from 2 to n_samples={n_samples}; got {self.n_folds}."
            )
        folds = KFold(self.n_folds, shuffle=True, random_state=self.random_state)
        return list(folds.split(np.arange(n_samples)))


def calculate_mse(y_true: ArrayLike, y_pred: ArrayLike) -> float:
    """The mean squared error."""
    return float(np.mean(_truth_and_errors(y_true, y_pred)[1] ** 2))


def calculate_r2(y_true: ArrayLike, y_pred: ArrayLike) -> float:
    """R². For a constant truth it is 1.0 if matched exactly, and otherwise 0.0."""
    truth, errors = _truth_and_errors(y_true, y_pred)
    if (truth == truth[0]).all():
        return float(not errors.any())
    return float(1 - np.sum(errors**2) / np.sum((truth - truth.mean(axis=0)) ** 2))


def compute_gcv(
    columns: ArrayLike | Mapping[Hashable, ArrayLike], y: ArrayLike, penalty: Penalty = 3.0
) -> float:
    """GCV of the least-squares fit of `y` on cached basis columns, the intercept among them.

    Parameters
    ----------
    columns : array of shape (n_samples, n_basis), or dict
        A matrix, or `{bf.id: bf.evaluate(X)}`.
    y : array of shape (n_samples,)
    penalty : float or callable, default=3.0
        A callable learns the number of interactions from the ids; with a matrix it is given 0.
    """
    n_interactions = 0
    if isinstance(columns, Mapping):
        ids = [key for key in columns if isinstance(key, tuple)]
        n_interactions = sum(len({f[1] for f in key if isinstance(f, tuple)}) > 1 for key in ids)
        columns = np.column_stack(list(columns.values()))
    design = _matrix(columns)
    design = design / column_norms(design)
    fitted = design @ solve_least_squares(design, y)
    calculator = GCVCalculator(penalty)
    return calculator.calculate_from_fit(y, fitted, design, design.shape[1], n_interactions)


def _matrix(values: ArrayLike) -> Floats:
    matrix = np.asarray(values, dtype=np.float64)
    if matrix.ndim != 2:
        raise ValueError(f"The design matrix must have rows and columns; got shape {matrix.shape}.")
    return matrix


def _truth_and_errors(y_true: ArrayLike, y_pred: ArrayLike) -> tuple[Floats, Floats]:
    truth, predicted = (np.asarray(y, dtype=np.float64) for y in (y_true, y_pred))
    if not truth.size or truth.squeeze().shape != predicted.squeeze().shape:
        raise ValueError(
            f"y_true and y_pred must have the same shape, and some rows; got {truth.shape} and "
            f"{predicted.shape}."
        )
    return truth, truth - predicted.reshape(truth.shape)
