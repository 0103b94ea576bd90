"""Set a loss up on the training rows: check the responses, and fit the constant to measure from."""

import math
from dataclasses import replace

import numpy as np

from pymars._core.arrays import Floats
from pymars._core.criterion import rounding_level
from pymars._losses.families import Multinomial, ScaledLoss
from pymars._model.terms import INTERCEPT
from pymars._optimisers import loss_sums
from pymars._optimisers.loss_sums import Prior
from pymars._optimisers.newton import Expansion
from pymars._optimisers.objective import EXACT, Fit, Objective
from pymars._optimisers.widths import calibrated
from pymars._passes.dataset import Dataset
from pymars._passes.settings import Settings

_PRIOR = 0.1  # in rows: enough to keep coefficients finite where classes separate


def objective_for(data: Dataset, settings: Settings) -> Objective:
    rows, loss = data.rows, settings.loss
    y_sums, offset_sums, n_invalid = rows.sum(loss_sums.response_sums, loss)
    if n_invalid.any():
        raise ValueError(
            f"loss={loss.name!r} needs {loss.domain}, but {n_invalid.sum():.0f} value(s) of y "
            "lie outside that. Correct them, or choose another loss."
        )
    means, mean_offsets = y_sums / rows.n_samples, offset_sums / rows.n_samples
    starts = [(start - mean_offsets)[None] for start in loss.starts(means)]
    unfitted = Fit((INTERCEPT,), starts[0], math.inf, math.inf)
    objective = Objective(rows, data.compile, loss, np.ones(len(means)), unfitted)
    objective = _with_null(objective, starts)
    null, prior = objective.null, None
    assert null.expansion is not None
    if loss.is_likelihood:
        noise = loss.fixed_dispersion or null.expansion.dispersions[:, None]
        prior = Prior(null.coefficients.T, np.asarray(_PRIOR / rows.n_samples * noise))
    if len(y_sums) == 1:
        return replace(objective, prior=prior)
    weights = _output_weights(settings, null.expansion, starts[0][0])
    objective = replace(objective, output_weights=weights, prior=prior)
    return replace(objective, null=objective.fit(null.terms, null.coefficients))


def _output_weights(settings: Settings, null: Expansion, levels: Floats) -> Floats:
    """The user's weights, or those that put several responses on one scale."""
    noise = null.dispersions
    if settings.output_weights is not None:
        return np.divide(settings.output_weights, sum(settings.output_weights))
    if isinstance(settings.loss, Multinomial):
        return np.ones(len(noise))
    varies = noise / null.curvatures > rounding_level(0.0, 100.0) * levels**2
    return np.where(varies, noise.mean() / np.where(varies, noise, 1), 1) / len(noise)


def _with_null(objective: Objective, starts: list[Floats]) -> Objective:
    """Fit the constant, from the best of some guesses."""
    terms, unfitted = objective.null.terms, objective.null
    if isinstance(objective.loss, ScaledLoss):
        at_zero = objective.compile(terms), 0 * starts[0]
        starts = [*starts, objective.rows.median(loss_sums.residuals, *at_zero)[None]]
        objective = calibrated(objective, unfitted._replace(coefficients=starts[-1]))
    start = starts[0]
    if len(starts) > 1:
        losses = np.array([objective.value(terms, guess) for guess in starts])
        if not np.isfinite(losses).any():
            raise ValueError("The loss is not finite for any constant prediction that was tried.")
        start = starts[int(np.where(np.isfinite(losses), losses, np.inf).argmin())]
        objective = calibrated(objective, unfitted._replace(coefficients=start))
    null = objective.fit(terms, start, tolerance=EXACT)
    if not math.isfinite(null.loss):
        raise ValueError("The loss or its gradient overflows on y; rescale y or the offset.")
    least = 1e-7 * objective.loss.width[:, 0] if isinstance(objective.loss, ScaledLoss) else 0.0
    return replace(objective, null=null, least_width=least)
