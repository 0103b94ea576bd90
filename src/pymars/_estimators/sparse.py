"""`SparseMARS`: elastic-net coefficients on the forward pass's terms, under any loss."""

import time
import warnings
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import enet_path

from pymars._addresses import public
from pymars._estimators.base import BaseMARS
from pymars._estimators.job import Job
from pymars._estimators.mars import plain_copy
from pymars._estimators.options import DEFAULT_POWER, DEFAULT_QUANTILE
from pymars._estimators.tasks import Regressor
from pymars._glm.losses.base import Profiled
from pymars._glm.losses.custom import CustomLoss
from pymars._glm.newton import Expansion, Regulariser
from pymars._glm.objective import EXACT, Fit, Objective, Surrogate, polish
from pymars._mars.assembly import Outcome, assemble, measure_moments
from pymars._mars.clustered import grow_in_groups
from pymars._mars.dataset import Dataset
from pymars._mars.settings import Settings
from pymars._mars.smoothing import smoothed
from pymars._model.model import Model
from pymars._model.records import Tuning
from pymars._model.terms import size_of
from pymars._numeric.arrays import Floats
from pymars._numeric.criterion import Penalty
from pymars._numeric.solver import gram_factor, invert_triangle

_STRENGTHS = np.geomspace(1, 1e-5, 41)
_ALONG_THE_PATH = 1e-4  # Newton's tolerance, where it needs the rows


@public("pymars")
class SparseMARS(Regressor):
    """MARS with elastic-net coefficients in place of the backward pass.

    Terms whose coefficient is zero leave the model. The options are those of `MARS`, without
    `pruning`, and two more. Constraints, kept terms and inputs, and Cox's loss are refused.

    Parameters
    ----------
    regularization : float or "auto", default="auto"
        The strength, as scikit-learn's `alpha` on terms and a response scaled to unit variance.
        "auto" takes the one with the least GCV.
    l1_ratio : float, default=1.0
        1 is the lasso, and 0 is ridge regression.
    """

    def __init__(
        self,
        max_terms: int = 30,
        max_degree: int = 1,
        penalty: Penalty = 3.0,
        minspan: int | str = "auto",
        endspan: int | str = "auto",
        alpha: float = 0.05,
        standardize: bool = True,
        smooth: bool = False,
        verbose: bool | int = False,
        *,
        threshold: float = 1e-5,
        knots: Any = "auto",
        interaction_cst: Any = None,
        monotonic_cst: Any = None,
        linear_features: Any = None,
        hinge_types: Any = None,
        extrapolation: str = "linear",
        categorical_features: Any = None,
        weight_type: str = "auto",
        n_jobs: int | None = None,
        criterion: str = "auto",
        keep_terms: Any = None,
        periodic_features: Any = None,
        step_features: Any = "auto",
        special_values: Any = "auto",
        keep_features: Any = None,
        convex_cst: Any = None,
        loss: str | CustomLoss = "squared_error",
        quantile: Any = DEFAULT_QUANTILE,
        power: float = DEFAULT_POWER,
        regularization: float | str = "auto",
        l1_ratio: float = 1.0,
    ) -> None:
        self.max_terms = max_terms
        self.max_degree = max_degree
        self.penalty = penalty
        self.minspan = minspan
        self.endspan = endspan
        self.alpha = alpha
        self.standardize = standardize
        self.smooth = smooth
        self.verbose = verbose
        self.threshold = threshold
        self.knots = knots
        self.interaction_cst = interaction_cst
        self.monotonic_cst = monotonic_cst
        self.linear_features = linear_features
        self.hinge_types = hinge_types
        self.extrapolation = extrapolation
        self.categorical_features = categorical_features
        self.weight_type = weight_type
        self.n_jobs = n_jobs
        self.criterion = criterion
        self.keep_terms = keep_terms
        self.periodic_features = periodic_features
        self.step_features = step_features
        self.special_values = special_values
        self.keep_features = keep_features
        self.convex_cst = convex_cst
        self.loss = loss
        self.quantile = quantile
        self.power = power
        self.regularization = regularization
        self.l1_ratio = l1_ratio

    @property
    def regularization_(self) -> float:
        """The strength that was used."""
        assert self._model.tuning is not None
        return self._model.tuning.chosen["regularization"]

    def prune(self, penalty: Any = None, n_terms: Any = None) -> None:
        """Refuse, since there was no backward pass."""
        raise ValueError("SparseMARS cannot be pruned; refit it with a larger regularization.")

    def _plain_copy(self) -> BaseMARS:
        return plain_copy(self)

    def _fit_job(self, job: Job) -> Model:
        settings = job.settings
        if settings.constraints:
            option = settings.constraints[0].option
            raise ValueError(f"{option} cannot be combined with SparseMARS; use MARSCV.")
        if isinstance(settings.loss, Profiled):
            raise ValueError("loss='cox' cannot be combined with SparseMARS; use MARS or MARSCV.")
        if settings.kept or settings.kept_features:
            option = "keep_terms" if settings.kept else "keep_features"
            raise ValueError(f"{option} cannot be combined with SparseMARS; use MARS or MARSCV.")
        strength = float(self.regularization) if isinstance(self.regularization, Real) else None
        with job.dataset() as data:
            return fit_sparse(data, settings, strength, self.l1_ratio)


class ElasticNet(Regulariser):
    """scikit-learn's penalty, on terms and responses scaled to unit variance.

    The strength therefore has no units, and 1 / l1_ratio leaves only the intercept.
    """

    solves_exactly = False

    def __init__(
        self, objective: Objective, spreads: Floats, strength: float, l1_ratio: float
    ) -> None:
        null = objective.null.expansion
        assert null is not None
        noise = np.maximum(null.dispersions, 1e-300)
        response_spreads = np.sqrt(noise / objective.output_weights / null.curvatures)
        self._scales = spreads[1:] / response_spreads[:, None]
        self._l1_ratio, self._noise = l1_ratio, float(noise.mean())
        self._weight = strength * objective.rows.n_samples * self._noise

    def cost(self, coefficients: Floats) -> float:
        w = coefficients[:, 1:] * self._scales
        ridge = (1 - self._l1_ratio) * np.vdot(w, w)
        return float(self._weight * (2 * self._l1_ratio * np.abs(w).sum() + ridge))

    def solve(self, here: Expansion, coefficients: Floats) -> Floats:
        if not (self._weight and self._scales.size):
            return super().solve(here, coefficients)
        return np.array(
            [*map(self._solve, here.hessian, here.gradient, coefficients, self._scales)]
        )

    def freedom(self, here: Expansion, coefficients: Floats) -> float:
        """The effective number of coefficients after the intercepts: the trace of the smoother."""
        total = 0.0
        for hessian, row, scales in zip(here.hessian, coefficients, self._scales, strict=True):
            used = np.append(True, row[1:] != 0)
            ridge = np.append(0.0, self._weight * (1 - self._l1_ratio) * scales**2)[used]
            inverse = invert_triangle(gram_factor(hessian[np.ix_(used, used)] + np.diag(ridge)))
            total += len(ridge) - 1 - ridge @ (inverse**2).sum(axis=1)
        return total

    def _solve(self, hessian: Floats, gradient: Floats, start: Floats, scales: Floats) -> Floats:
        factor, unit = gram_factor(hessian), np.sqrt(self._noise)
        target = factor @ start + invert_triangle(factor).T @ gradient
        # With the intercept first, the factor's lower block is the problem for the centred terms.
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)  # Newton's next step carries on
            path = enet_path(
                np.asfortranarray(factor[1:, 1:] / scales / unit),
                target[1:] / unit,
                l1_ratio=self._l1_ratio,
                alphas=[self._weight / self._noise / len(scales)],
                coef_init=start[1:] * scales,
                precompute=False,
                check_input=False,
                tol=1e-10,
                max_iter=5000,
            )
        slopes = path[1][:, 0] / scales
        return np.append((target[0] - factor[0, 1:] @ slopes) / factor[0, 0], slopes)


def fit_sparse(data: Dataset, settings: Settings, strength: float | None, l1_ratio: float) -> Model:
    """With no `strength`, the one with the least GCV is chosen."""
    started = time.perf_counter()
    grown = grow_in_groups(data, data.objective(settings), settings)
    forward_seconds = time.perf_counter() - started
    objective, pool = grown.objective, grown.fit.terms
    if settings.smooth:
        objective = objective.on_rows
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
        fit = objective.fit(
            pool, start, net, EXACT if isinstance(objective, Surrogate) else _ALONG_THE_PATH
        )
        assert fit.expansion is not None
        start = fit.coefficients
        size = size_of(terms := _without_zeros(fit).terms, surcharge)
        if objective.clusters:
            size = size._replace(design_effect=1 + objective.clusters.excess(terms))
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
