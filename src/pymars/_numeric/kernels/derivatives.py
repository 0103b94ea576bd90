"""The arithmetic around a loss's derivatives, each in one loop over the rows.

Every NumPy call hands the GIL over, and on two threads that costs more than these sums do. The
exponentials stay with NumPy, which vectorises them where it can. Arrays are (n_outputs, n_rows).
"""

import math

import numpy as np

from pymars._numeric.arrays import Floats
from pymars._numeric.kernels.jit import kernel

_LOG_COUNTS = np.log(np.arange(256).clip(1))  # a count of 0 multiplies its own entry away


@kernel(reorder=True)
def add_prior_and_total(
    linear: Floats,
    prior: Floats,
    weights: Floats,
    square_weights: Floats,
    at: tuple[Floats, Floats, Floats],
    totals: Floats,
) -> None:
    """Add `strength * (linear - centre)^2` to the derivatives `at`, given `prior[k]`, those two.

    Overwrite `totals[:, k]` with the weighted sums of deviance, squared gradient and curvature.
    Only that sum, and not each row's deviance, gets the prior.
    """
    for k in range(len(linear)):
        eta, deviance, gradient, curvature = linear[k], at[0][k], at[1][k], at[2][k]
        centre, strength = prior[k, 0], prior[k, 1]
        loss = squares = curvatures = 0.0
        for i in range(len(weights)):
            distance = eta[i] - centre
            gradient[i] -= strength * distance
            curvature[i] += strength
            loss += weights[i] * (deviance[i] + strength * distance * distance)
            squares += square_weights[i] * gradient[i] * gradient[i]
            curvatures += weights[i] * curvature[i]
        totals[0, k], totals[1, k], totals[2, k] = loss, squares, curvatures


@kernel()
def logistic(y: Floats, eta: Floats, odds: Floats, logs: Floats, gradient: Floats) -> None:
    """From `odds = exp(-|eta|)` and `logs = log(1 + odds)`, overwrite them with the curvature and
    the deviance. The arrays are flat.
    """
    for i in range(len(y)):
        likelier = 1 / (1 + odds[i])
        rarer = odds[i] * likelier
        gradient[i] = y[i] - 1 + rarer if eta[i] > 0 else y[i] - rarer
        logs[i] = 2 * (max(eta[i], 0.0) - y[i] * eta[i] + logs[i])
        odds[i] = rarer * likelier


@kernel()
def poisson(y: Floats, eta: Floats, mean: Floats, deviance: Floats, gradient: Floats) -> None:
    """From `mean = exp(eta)`, overwrite the last two. The arrays are flat."""
    for i in range(len(y)):
        count = int(y[i]) if 0 <= y[i] < len(_LOG_COUNTS) else 0
        log_y = _LOG_COUNTS[count] if count == y[i] else math.log(y[i])
        gradient[i] = y[i] - mean[i]
        deviance[i] = 2 * (y[i] * (log_y - eta[i]) - gradient[i])
