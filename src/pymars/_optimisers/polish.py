"""Turn a fit that was good enough for comparing terms into the loss's exact minimum."""

from dataclasses import replace

import numpy as np

from pymars._losses.families import Huber, Quantile, UserLoss
from pymars._optimisers.newton import Regulariser
from pymars._optimisers.objective import EXACT, ROUGH, Fit, Objective
from pymars._optimisers.widths import calibrated, sharpened

_SHARPENINGS = 6  # each cuts the rounded corner of the pinball loss to a sixth
_LIKELIHOOD_STEPS = 6


def polish(objective: Objective, fit: Fit, regulariser: Regulariser) -> Fit:
    """Exact coefficients, with a loss that can be compared with that of other terms."""
    loss = objective.loss
    if isinstance(loss, Quantile):
        return _at_the_corner(objective, fit, regulariser)
    if isinstance(loss, Huber):
        fit = fit._replace(coefficients=_at_own_scale(objective, fit, regulariser).coefficients)
        return fit._replace(loss=objective.value(fit.terms, fit.coefficients))
    if objective.prior is not None:
        return _maximum_likelihood(objective, fit, regulariser)
    if isinstance(loss, UserLoss):
        objective = calibrated(objective, fit)
    fit = objective.fit(fit.terms, fit.coefficients, regulariser, EXACT)
    return fit._replace(loss=0.0, dispersion=0.0) if 0 < fit.loss <= objective.negligible else fit


def _at_the_corner(objective: Objective, fit: Fit, regulariser: Regulariser) -> Fit:
    """Follow the minimum as the corner sharpens, as an interior-point method does."""
    sharp = fit
    for level in range(1, _SHARPENINGS + 1):
        objective = sharpened(objective, 6)
        sharp = objective.fit(fit.terms, sharp.coefficients, regulariser, ROUGH / 6**level)
    return fit._replace(coefficients=sharp.coefficients, loss=sharp.loss)


def _at_own_scale(objective: Objective, fit: Fit, regulariser: Regulariser) -> Fit:
    """Alternate between Huber's scale and the coefficients until they agree."""
    for _ in range(30):
        before, objective = objective.loss, calibrated(objective, fit)
        fit = objective.fit(fit.terms, fit.coefficients, regulariser, 1e-7)
        assert isinstance(before, Huber)
        assert isinstance(objective.loss, Huber)
        if np.allclose(before.width, objective.loss.width, rtol=1e-5, atol=0):
            break
    return fit


def _maximum_likelihood(objective: Objective, fit: Fit, regulariser: Regulariser) -> Fit:
    """Let go of the prior, unless the likelihood then has no maximum.

    Next to a maximum Newton's method converges at once. Where classes separate, or counts are all
    0 on a term's support, it never does.
    """
    plain = replace(objective, prior=None)
    exact, converged = plain.attempt(
        fit.terms, fit.coefficients, regulariser, EXACT, _LIKELIHOOD_STEPS
    )
    if converged:
        return exact
    fit = objective.fit(fit.terms, fit.coefficients, regulariser, EXACT)
    return fit._replace(loss=objective.value(fit.terms, fit.coefficients))
