"""A least-squares solver and the span rule for knots, for building a basis by hand."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg
from scipy.linalg import lapack

from pymars._mars.search.knots import get_candidate_knots
from pymars._numeric.arrays import Floats
from pymars._numeric.solver import column_norms

__all__ = ["get_candidate_knots", "solve_least_squares"]

_EPSILON = float(np.finfo(np.float64).eps)


def solve_least_squares(B: ArrayLike, y: ArrayLike) -> Floats:
    """Minimise `|B c - y|` by QR, then by Cholesky of `B'B`, then by the pseudoinverse.

    LAPACK raises nothing on a nearly singular matrix, so each tier judges its own factor and
    hands over when it cannot be trusted.

    Parameters
    ----------
    B : array of shape (n_samples, n_columns)
    y : array of shape (n_samples,) or (n_samples, n_responses)

    Returns
    -------
    ndarray of shape (n_columns,) or (n_columns, n_responses)
        The solution; the one of least norm where there are many.
    """
    design, target = np.asarray(B, dtype=np.float64), np.asarray(y, dtype=np.float64)
    if design.ndim != 2 or target.ndim not in (1, 2) or len(design) != len(target):
        raise ValueError(
            f"B must be a matrix with one row for each row of y; got shapes {design.shape} "
            f"and {target.shape}."
        )
    for name, values in (("B", design), ("y", target)):
        if not np.isfinite(values).all():
            raise ValueError(f"{name} contains NaN or infinity; remove those rows.")
    if 0 < design.shape[1] <= design.shape[0]:
        for tier in (_by_qr, _by_cholesky):
            try:
                return tier(design, target)
            except linalg.LinAlgError:
                continue
    return np.linalg.pinv(design, rcond=max(design.shape) * _EPSILON) @ target


def _by_qr(design: Floats, target: Floats) -> Floats:
    q, r = np.linalg.qr(design)
    _require_regular(r, len(design) * _EPSILON * 10)
    return np.asarray(linalg.solve_triangular(r, q.T @ target, check_finite=False))


def _by_cholesky(design: Floats, target: Floats) -> Floats:
    r = linalg.cholesky(design.T @ design, check_finite=False)
    _require_regular(r, 1e-6)  # B'B squares the condition number
    return np.asarray(linalg.cho_solve((r, False), design.T @ target, check_finite=False))


def _require_regular(factor: Floats, tolerance: float) -> None:
    scaled = factor / column_norms(factor)
    reciprocal_condition = lapack.dtrcon(scaled)[0]
    if not reciprocal_condition > tolerance:
        raise linalg.LinAlgError("nearly singular")
