"""Put a fitted model together from the results of fitting."""

import numpy as np

from pymars._core.arrays import Floats
from pymars._model.effects import measure_effects
from pymars._model.model import Model
from pymars._model.records import Moments, Quality, Step, Training
from pymars._model.selection import judge
from pymars._model.terms import Terms, size_of
from pymars._optimisers import loss_sums
from pymars._optimisers.monotone import clip_partners
from pymars._optimisers.objective import Fit, Objective
from pymars._optimisers.working import reweighted
from pymars._passes.dataset import Dataset
from pymars._passes.settings import Settings
from pymars._rows import sums
from pymars._rows.rows import Rows


def measure_moments(objective: Objective, terms: Terms, fit: Fit) -> Moments:
    """The moments of any terms, with the curvature taken at `fit`."""

    def moments(rows: Rows) -> tuple[Floats, Floats]:
        gram = rows.sum(sums.gram, objective.compile(terms))[0][: len(terms), : len(terms)]
        means = gram[0] / gram[0, 0]
        return means, gram / gram[0, 0] - np.outer(means, means)

    means, covariance = moments(objective.rows.derive(loss_sums.with_own_weights))
    flat = objective.loss.flatness == 1
    information = covariance if flat else moments(reweighted(objective, fit))[1]
    stiffness = objective.rows.n_samples * objective.scales(fit)[:, 0] ** 2
    return Moments(means, covariance, information, stiffness)


def quality_of(objective: Objective, settings: Settings, fit: Fit) -> Quality:
    return judge(
        objective.criterion(settings.penalty), fit.loss, fit.dispersion, size_of(fit.terms)
    )


def assemble(
    data: Dataset,
    objective: Objective,
    settings: Settings,
    fit: Fit,
    moments: Moments,
    steps: tuple[Step, ...],
    stop_reason: str,
    null: Fit,
) -> Model:
    """The model for `fit`, whose terms have these moments."""
    criterion, quality = objective.criterion(settings.penalty), quality_of(objective, settings, fit)
    coefficients = np.ascontiguousarray(fit.coefficients)
    training = Training(
        data.rows.n_rows,
        data.rows.n_samples,
        data.weight_type,
        quality_of(objective, settings, null),
        criterion.width,
        criterion.strict,
        steps,
        stop_reason,
        timings={},
    )
    return Model(
        clip_partners(data.columns, settings.monotone, fit.terms),
        fit.terms,
        coefficients,
        data.named,
        data.response,
        quality,
        measure_effects(fit.terms, coefficients, moments, quality, criterion, len(data.columns)),
        training,
    )
