"""Turn a fit that was good enough for comparing terms into the loss's exact minimum."""

from dataclasses import replace

from pymars._glm.newton import FREE, Regulariser
from pymars._glm.objective import EXACT, ROUGH, Fit, Objective

_SHARPENING = 6  # each time, a rounded corner is cut to this part of its width
_SETTLED = 1e-5  # relative change in a loss's scale
_PATIENCE = 3  # slow steps, after which a likelihood is taken to have no maximum


def polish(objective: Objective, fit: Fit, regulariser: Regulariser = FREE) -> Fit:
    """Exact coefficients, with a loss that can be compared with that of other terms."""
    if objective.loss.n_sharpenings:  # follow the minimum as an interior-point method does
        sharper, exact = objective, fit
        for level in range(1, objective.loss.n_sharpenings + 1):
            sharper = replace(sharper, loss=sharper.loss.sharpened(_SHARPENING))
            tolerance = ROUGH / _SHARPENING**level
            exact = sharper.fit(fit.terms, exact.coefficients, regulariser, tolerance)
        return fit._replace(coefficients=exact.coefficients, loss=sharper.evaluated(exact).loss)
    if objective.loss.n_rescalings:
        freed, exact = objective, fit
        if objective.prior is not None:
            freed, exact = without_prior(objective, fit, regulariser)
        _, exact = settled(freed, exact, regulariser, EXACT, _SETTLED, freed.loss.n_rescalings)
        return objective.evaluated(exact)._replace(dispersion=fit.dispersion)
    exact = without_prior(objective, fit, regulariser)[1]
    if objective.prior is not None or objective.ridge is not None:
        exact = objective.evaluated(exact)
    return rounded_off(objective, exact)


def without_prior(
    objective: Objective, fit: Fit, regulariser: Regulariser
) -> tuple[Objective, Fit]:
    """The exact fit and its objective, which has let go of the prior if it can do without.

    Next to a maximum of the likelihood, Newton's method converges ever faster. Where classes
    separate, or counts are all 0 on a term's support, each step gains the same share as the last.
    """
    if objective.prior is not None and objective.has_exact_hessian:
        plain = replace(objective, prior=None)
        exact = plain.fit(fit.terms, fit.coefficients, regulariser, EXACT**1.5, patience=_PATIENCE)
        if exact.converged:
            return plain, exact
    return objective, objective.fit(fit.terms, fit.coefficients, regulariser, EXACT)


def settled(
    objective: Objective,
    fit: Fit,
    regulariser: Regulariser,
    tolerance: float,
    change: float,
    max_rounds: int,
) -> tuple[Objective, Fit]:
    """Alternate between the loss's scale and the coefficients, until the scale hardly changes."""
    for _ in range(max_rounds):
        before, objective = objective, objective.calibrated(fit)
        if objective is before:
            break
        fit = objective.fit(fit.terms, fit.coefficients, regulariser, tolerance)
        if objective.loss.is_settled(before.loss, change):
            break
    return objective, fit


def rounded_off(objective: Objective, fit: Fit) -> Fit:
    """The fit, with a loss of exactly 0 if it is perfect."""
    is_perfect = objective.loss.is_bounded and abs(fit.loss) <= objective.negligible
    return fit._replace(loss=0.0, dispersion=0.0) if is_perfect else fit
