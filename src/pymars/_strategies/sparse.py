"""Elastic-net coefficients on the forward pass's terms."""

import time
import warnings
from dataclasses import replace

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import enet_path

from pymars._core.arrays import Floats
from pymars._core.solver import gram_factor, invert_triangle
from pymars._model.effects import restrict
from pymars._model.model import Model
from pymars._model.records import Tuning
from pymars._model.terms import size_of
from pymars._optimisers.newton import Expansion, Regulariser
from pymars._optimisers.objective import EXACT, FREE, Fit, Objective
from pymars._optimisers.polish import polish
from pymars._passes.baseline import objective_for
from pymars._passes.dataset import Dataset
from pymars._passes.forward import grow
from pymars._passes.quadratic import cheapest_objective
from pymars._passes.settings import Settings
from pymars._passes.smoothing import smoothed
from pymars._strategies.assembly import assemble, measure_moments

_STRENGTHS = np.geomspace(1, 1e-5, 41)


class ElasticNet(Regulariser):
    """scikit-learn's penalty, on terms and responses scaled to unit variance.

    The strength therefore has no units, and 1 / l1_ratio leaves only the intercept.
    """

    def __init__(
        self, objective: Objective, spreads: Floats, strength: float, l1_ratio: float
    ) -> None:
        null = objective.null.expansion
        assert null is not None
        noise = np.maximum(null.dispersions, 1e-300)
        response_spreads = np.sqrt(noise / objective.output_weights / null.curvatures)
        scales = (spreads / response_spreads[:, None]).ravel()
        is_intercept = np.arange(len(scales)) % len(spreads) == 0
        self._order = np.argsort(~is_intercept, kind="stable")  # the intercepts first
        self._n_free = len(noise)
        self._scales = scales[~is_intercept]
        self._weight = strength * objective.rows.n_samples * float(noise.mean())
        self._l1_ratio, self._noise = l1_ratio, float(noise.mean())

    def cost(self, coefficients: Floats) -> float:
        w = coefficients[self._order[self._n_free :]] * self._scales
        ridge = (1 - self._l1_ratio) * w @ w
        return float(self._weight * (2 * self._l1_ratio * np.abs(w).sum() + ridge))

    def solve(self, here: Expansion, coefficients: Floats) -> Floats:
        order, free = self._order, self._n_free
        if not (self._weight and len(self._scales)):
            return super().solve(here, coefficients)
        factor = gram_factor(here.hessian[np.ix_(order, order)])
        target = factor @ coefficients[order] + invert_triangle(factor).T @ here.gradient[order]
        # With the intercepts first, the factor's lower block is the problem for the centred terms.
        unit = np.sqrt(self._noise)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)  # Newton's next step carries on
            path = enet_path(
                np.asfortranarray(factor[free:, free:] / self._scales / unit),
                target[free:] / unit,
                l1_ratio=self._l1_ratio,
                alphas=[self._weight / self._noise / len(self._scales)],
                coef_init=coefficients[order[free:]] * self._scales,
                precompute=False,
                check_input=False,
                tol=1e-10,
                max_iter=5000,
            )
        slopes = path[1][:, 0] / self._scales
        intercepts = np.linalg.solve(
            factor[:free, :free], target[:free] - factor[:free, free:] @ slopes
        )
        return np.concatenate([intercepts, slopes])[np.argsort(order)]

    def freedom(self, here: Expansion, coefficients: Floats) -> float:
        """The effective number of coefficients after the intercepts: the trace of the smoother."""
        penalised = self._order[self._n_free :]
        active = coefficients[penalised] != 0
        used = np.concatenate([self._order[: self._n_free], penalised[active]])
        ridge = self._weight * (1 - self._l1_ratio) * self._scales[active] ** 2
        ridge = np.concatenate([np.zeros(self._n_free), ridge])
        inverse = invert_triangle(gram_factor(here.hessian[np.ix_(used, used)] + np.diag(ridge)))
        return float(active.sum() - ridge @ (inverse**2).sum(axis=1))


def fit_sparse(data: Dataset, settings: Settings, strength: float | None, l1_ratio: float) -> Model:
    """With no `strength`, the one with the least GCV is chosen."""
    started = time.perf_counter()
    grown = grow(data, objective_for(data, settings), settings)
    forward_seconds = time.perf_counter() - started
    objective = grown.objective if settings.smooth else cheapest_objective(grown)
    pool = smoothed(grown.fit.terms, data.columns) if settings.smooth else grown.fit.terms
    moments = measure_moments(grown.objective, pool, grown.fit)
    spreads = np.sqrt(np.maximum(np.diag(moments.covariance), 0.0))
    criterion = objective.criterion(settings.penalty)

    # Each fit starts from the last, which is also the quickest way to a given strength.
    strengths = _STRENGTHS / max(l1_ratio, 0.1)
    if strength is not None:
        strengths = np.append(strengths[strengths > strength][::4], strength)
    fits, sizes, scores = [], [], []
    start = objective.null.start_for(pool)
    for tried in strengths:
        net = ElasticNet(objective, spreads, tried, l1_ratio)
        fit = objective.fit(pool, start, net, EXACT if objective.is_least_squares else 1e-4)
        assert fit.expansion is not None
        start, size = fit.coefficients, size_of(_without_zeros(fit)[0].terms)
        freedom = net.freedom(fit.expansion, fit.coefficients.T.ravel())
        effective = size._replace(n_terms=min(size.n_terms, 1 + round(freedom)))
        fits.append(fit)
        sizes.append(size.n_terms)
        scores.append(criterion(fit.loss, fit.dispersion, effective))
    best = int(np.argmin(scores)) if strength is None else len(fits) - 1
    net = ElasticNet(objective, spreads, strengths[best], l1_ratio)
    fit, members = _without_zeros(polish(objective, fits[best], net))

    null = polish(objective, objective.fit(pool[:1], objective.null.coefficients), FREE)
    own_moments = restrict(moments, members)
    model = assemble(
        data, objective, settings, fit, own_moments, grown.steps, grown.stop_reason, null
    )
    results = {"regularization": strengths.tolist(), "n_terms": sizes, "gcv": scores}
    model = replace(model, tuning=Tuning({"regularization": float(strengths[best])}, results, {}))
    seconds = time.perf_counter() - started - forward_seconds
    return model.with_timings({"forward": forward_seconds, "shrinkage": seconds})


def _without_zeros(fit: Fit) -> tuple[Fit, tuple[int, ...]]:
    members = (0, *(np.flatnonzero(fit.coefficients[1:].any(axis=1)) + 1).tolist())
    terms = tuple(fit.terms[m] for m in members)
    return Fit(terms, fit.coefficients[list(members)], fit.loss, fit.dispersion), members
