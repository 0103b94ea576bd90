"""Set the width of a loss that has one, such as Huber's, from the spread of the residuals."""

from dataclasses import replace

import numpy as np

from pymars._core.arrays import Floats
from pymars._losses.families import ScaledLoss, UserLoss
from pymars._optimisers import loss_sums
from pymars._optimisers.objective import Fit, Objective

_GAUSSIAN_MEDIAN = 0.6744897501960817  # of |z|


def calibrated(objective: Objective, fit: Fit) -> Objective:
    """The objective with its width set at this fit, or itself if it has none."""
    rows, loss = objective.rows, objective.loss
    if not isinstance(loss, ScaledLoss):
        return objective
    at_fit = objective.compile(fit.terms), fit.coefficients
    spread = rows.median(loss_sums.absolute_residuals, *at_fit) / _GAUSSIAN_MEDIAN
    # Where over half the rows fit exactly, the median says nothing about the others.
    mean = rows.sum(loss_sums.absolute_residual_sums, *at_fit)[0] / rows.n_samples
    spread = np.where(spread > 1e-6 * mean, spread, mean)
    width = np.maximum(loss.width_for(spread, rows.n_samples), objective.least_width)
    objective = replace(objective, loss=loss.with_width(np.where(width > 0, width, 1e-30)))
    return _narrowed(objective, fit) if isinstance(loss, UserLoss) else objective


def sharpened(objective: Objective, factor: float) -> Objective:
    """The objective with its width divided by `factor`."""
    assert isinstance(objective.loss, ScaledLoss)
    return replace(objective, loss=objective.loss.with_width(objective.loss.width / factor))


def _narrowed(objective: Objective, fit: Fit) -> Objective:
    """Shrink a custom loss's step while differences over it overstate the curvature."""

    def curvature(own: Objective) -> Floats:
        return np.asarray(own.rows.sum(loss_sums.totals, own.point(fit))[0][2])

    wide = curvature(objective)
    for _ in range(40):
        narrower = sharpened(objective, 2)
        narrow = curvature(narrower)
        if np.isfinite(wide).all() and (wide <= 1.1 * narrow).all():
            break
        objective, wide = narrower, narrow
    return objective
