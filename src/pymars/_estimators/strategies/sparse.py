"""Elastic-net coefficients on the forward pass's terms."""

import time
from dataclasses import replace

import numpy as np

from pymars._glm.elastic_net import ElasticNet
from pymars._glm.objective import EXACT, Fit
from pymars._glm.polish import polish
from pymars._mars.assembly import Outcome, assemble, measure_moments
from pymars._mars.dataset import Dataset
from pymars._mars.forward import grow
from pymars._mars.settings import Settings
from pymars._mars.smoothing import smoothed
from pymars._model.model import Model
from pymars._model.records import Tuning
from pymars._model.terms import size_of

_STRENGTHS = np.geomspace(1, 1e-5, 41)
_ALONG_THE_PATH = 1e-4  # Newton's tolerance, where it needs the rows


def fit_sparse(data: Dataset, settings: Settings, strength: float | None, l1_ratio: float) -> Model:
    """With no `strength`, the one with the least GCV is chosen."""
    started = time.perf_counter()
    grown = grow(data, data.objective(settings), settings)
    forward_seconds = time.perf_counter() - started
    objective, pool = grown.objective, grown.fit.terms
    if settings.smooth:
        objective = replace(objective, quadratic=None)
        pool = smoothed(pool, data.columns)
    variances = np.diag(measure_moments(objective, pool, grown.fit).covariance)
    spreads = np.sqrt(np.maximum(variances, 0.0))

    # Each fit starts from the last, which is also the quickest way to a given strength.
    strengths = _STRENGTHS / max(l1_ratio, 0.1)
    if strength is not None:
        strengths = np.append(strengths[strengths > strength][::4], strength)
    fits, sizes, scores = [], [], []
    surcharge = settings.surcharge(objective.criterion)
    start = objective.null.start_for(pool)
    for tried in strengths:
        net = ElasticNet(objective, spreads, tried, l1_ratio)
        fit = objective.fit(pool, start, net, EXACT if objective.quadratic else _ALONG_THE_PATH)
        assert fit.expansion is not None
        start = fit.coefficients
        size = size_of(_without_zeros(fit).terms, surcharge)
        freedom = net.freedom(fit.expansion, fit.coefficients.T)
        effective = size._replace(n_terms=min(size.n_terms, 1 + round(freedom)))
        fits.append(fit)
        sizes.append(size.n_terms)
        scores.append(objective.criterion(fit.loss, fit.dispersion, effective, settings.penalty))
    best = int(np.argmin(scores)) if strength is None else len(fits) - 1
    net = ElasticNet(objective, spreads, strengths[best], l1_ratio)
    fit = _without_zeros(polish(objective, fits[best], net))
    null = polish(objective, objective.null)

    model = assemble(data, settings, Outcome(objective, fit, null, grown.steps, grown.stop_reason))
    results = {"regularization": strengths.tolist(), "n_terms": sizes, "gcv": scores}
    model = replace(model, tuning=Tuning({"regularization": float(strengths[best])}, results, {}))
    seconds = time.perf_counter() - started - forward_seconds
    return model.with_timings({"forward": forward_seconds, "shrinkage": seconds})


def _without_zeros(fit: Fit) -> Fit:
    members = [0, *(np.flatnonzero(fit.coefficients[1:].any(axis=1)) + 1).tolist()]
    terms = tuple(fit.terms[m] for m in members)
    return fit._replace(terms=terms, coefficients=fit.coefficients[members])
