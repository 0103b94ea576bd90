"""Cholesky routines for the Gram matrices of fits."""

import numpy as np
from scipy import linalg
from scipy.linalg import lapack

from pymars._numeric.arrays import Floats


def column_norms(matrix: Floats) -> Floats:
    """Euclidean norms of the columns, with 1 for a zero column so that they can divide."""
    norms = np.sqrt(np.einsum("ij,ij->j", matrix, matrix))
    return np.where(norms > 0, norms, 1.0)


def gram_factor(gram: Floats) -> Floats:
    """Upper triangular R with R'R = gram, lifting the diagonal just enough if it is singular."""
    for lift in (0.0, 1e-13, 1e-10, 1e-7, 1e-4):
        diagonal = gram.diagonal()
        lifted = gram + np.diag(lift * np.where(diagonal > 0, diagonal, 1.0)) if lift else gram
        factor, failed = lapack.dpotrf(lifted)
        if not failed:
            return np.asarray(factor)
    raise linalg.LinAlgError("The matrix of sums of squares is not positive definite.")


def invert_triangle(factor: Floats) -> Floats:
    """The inverse of an upper triangular matrix."""
    return np.asarray(lapack.dtrtri(factor)[0])
