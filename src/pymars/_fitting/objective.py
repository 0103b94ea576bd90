"""A loss on the training rows: fit any terms under it, and pose it to the search."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from pymars._core.arrays import Floats
from pymars._core.criterion import Criterion, Penalty, rounding_level
from pymars._fitting import loss_sums
from pymars._fitting.loss_sums import Point, Prior
from pymars._fitting.losses import Loss, Multinomial, ScaledLoss, SquaredError, UserLoss
from pymars._fitting.newton import Expansion, Restraint, minimise
from pymars._model.program import Compiler
from pymars._model.terms import INTERCEPT, Terms
from pymars._rows.rows import Rows

ROUGH, EXACT = 1e-2, 1e-10  # Newton tolerances, for comparing terms and for reporting them
_PRIOR = 0.1  # in rows: enough to keep coefficients finite where classes separate
_GAUSSIAN_MEDIAN = 0.6744897501960817  # of |z|
FREE = Restraint()


class Fit(NamedTuple):
    """Coefficients for some terms, and the loss there."""

    terms: Terms
    coefficients: Floats  # (n_terms, n_outputs)
    loss: float
    dispersion: float
    expansion: Expansion | None = None

    def start_for(self, terms: Terms) -> Floats:
        """These coefficients laid out for other terms, with 0 for the new ones."""
        known = dict(zip(self.terms, self.coefficients, strict=True))
        nothing = np.zeros(self.coefficients.shape[1])
        return np.array([known.get(term, nothing) for term in terms])


Expander = Callable[[Terms], Callable[[Floats], Expansion]]


@dataclass(frozen=True, eq=False)
class Objective:
    rows: Rows
    compile: Compiler
    loss: Loss
    output_weights: Floats  # the loss is this weighted sum over the outputs
    null: Fit  # of the intercept alone
    prior: Prior | None = None
    least_width: Floats | float = 0.0
    expander: Expander | None = None  # stands in for the rows, where sums already say everything

    @classmethod
    def on(
        cls,
        rows: Rows,
        compile: Compiler,
        loss: Loss,
        output_weights: Sequence[float] | None = None,
    ) -> "Objective":
        """Check the responses, fit the constant, and put the responses on one scale."""
        y_sums, offset_sums, n_invalid = rows.sum(loss_sums.response_sums, loss)
        if n_invalid.any():
            raise ValueError(
                f"loss={loss.name!r} needs {loss.domain}, but {n_invalid.sum():.0f} value(s) of y "
                "lie outside that. Correct them, or choose another loss."
            )
        means, n_outputs = y_sums / rows.n_samples, len(y_sums)
        starts = [(start - offset_sums / rows.n_samples)[None] for start in loss.starts(means)]
        unfitted = Fit((INTERCEPT,), starts[0], math.inf, math.inf)
        objective = cls(rows, compile, loss, np.ones(n_outputs), unfitted)._with_null(starts)
        null = objective.null.expansion
        assert null is not None
        noise = null.dispersions
        weights = np.ones(n_outputs)
        if output_weights is not None:
            weights = np.asarray(output_weights, dtype=np.float64) / np.sum(output_weights)
        elif n_outputs > 1 and not isinstance(loss, Multinomial):
            varies = noise / null.curvatures > rounding_level(0.0, 100.0) * starts[0][0] ** 2
            weights = np.where(varies, noise.mean() / np.where(varies, noise, 1), 1) / n_outputs
        prior = None
        if loss.is_likelihood:
            strength = _PRIOR / rows.n_samples * (loss.fixed_dispersion or noise[:, None])
            prior = Prior(objective.null.coefficients.T, np.asarray(strength))
        objective = replace(objective, output_weights=weights, prior=prior)
        if n_outputs == 1:
            return objective
        return replace(objective, null=objective.fit((INTERCEPT,), objective.null.coefficients))

    @property
    def is_least_squares(self) -> bool:
        return isinstance(self.loss, SquaredError)

    @property
    def total(self) -> float:
        """What there is to explain: the total sum of squares, or its like under another loss.

        The dispersion, unlike the loss, is not swamped by outliers.
        """
        by_dispersion = self.null.dispersion * self.rows.n_samples
        return self.null.loss if self.loss.is_likelihood else by_dispersion

    @property
    def negligible(self) -> float:
        """A loss, or a gain, that is only rounding."""
        size = (
            self.output_weights * self._curvatures(self.null)[:, 0] @ self.null.coefficients[0] ** 2
        )
        level = rounding_level(self.total, float(size) * self.rows.n_samples)
        return level if self.is_least_squares else level + 1e-12 * self.total

    def criterion(self, penalty: Penalty) -> Criterion:
        width = len(self.output_weights) - 1 if isinstance(self.loss, Multinomial) else 1
        return Criterion(self.rows.n_samples, penalty, width, self.loss.is_likelihood)

    def fit(
        self, terms: Terms, start: Floats, restraint: Restraint = FREE, tolerance: float = ROUGH
    ) -> Fit:
        """The best coefficients for these terms, from a guess."""
        return self.attempt(terms, start, restraint, tolerance)[0]

    def attempt(
        self, terms: Terms, start: Floats, restraint: Restraint, tolerance: float, steps: int = 100
    ) -> tuple[Fit, bool]:
        """`fit` within some Newton steps, and whether that was enough."""
        expand = (self.expander or self._expand_on_rows)(terms)
        flat = start.T.ravel()
        here = expand(flat)
        if not here.loss <= self.null.loss + self.total:
            flat = self.null.start_for(terms).T.ravel()  # the guess was worse than nothing
            here = expand(flat)
        stall = 10 * ROUGH if isinstance(self.loss, UserLoss) else 0.0
        flat, there, converged = minimise(expand, flat, here, restraint, tolerance, steps, stall)
        return self._as_fit(terms, flat, there), converged

    def expansion(self, terms: Terms, coefficients: Floats) -> Expansion:
        return (self.expander or self._expand_on_rows)(terms)(coefficients.T.ravel())

    def evaluated(self, terms: Terms, coefficients: Floats) -> Fit:
        """A fit with given coefficients. Its expansion has no gradient or Hessian."""
        point = Point(self.loss, None, self.compile(terms), coefficients)
        (totals,) = self.rows.sum(loss_sums.totals, point)
        there = self._expansion(totals, np.empty(0), np.empty((0, 0)))
        return self._as_fit(terms, coefficients.T.ravel(), there)

    def value(self, terms: Terms, coefficients: Floats) -> float:
        """The loss itself, without the prior."""
        return self.evaluated(terms, coefficients).loss

    def calibrated(self, fit: Fit) -> "Objective":
        """The objective with the loss's width, if it has one, set from this fit's residuals."""
        if not isinstance(self.loss, ScaledLoss):
            return self
        at_fit = (self.compile(fit.terms), fit.coefficients)
        spread = self.rows.median(loss_sums.absolute_residuals, *at_fit) / _GAUSSIAN_MEDIAN
        # Where over half the rows fit exactly, the median says nothing about the others.
        mean = self.rows.sum(loss_sums.absolute_residual_sums, *at_fit)[0] / self.rows.n_samples
        spread = np.where(spread > 1e-6 * mean, spread, mean)
        width = np.maximum(self.loss.width_for(spread, self.rows.n_samples), self.least_width)
        objective = replace(self, loss=self.loss.with_width(np.where(width > 0, width, 1e-30)))
        return objective._narrowed(fit) if isinstance(self.loss, UserLoss) else objective

    def scales(self, fit: Fit) -> Floats:
        """(n_outputs, 1) factors that turn the search's squared errors into this loss."""
        return np.sqrt(self.output_weights[:, None] * self._curvatures(fit))

    def posed(self, fit: Fit, metric: Rows | None = None) -> Rows:
        """The rows as a least-squares problem that matches the loss near `fit`.

        Its row weights are those of `metric` if given, and otherwise follow the curvature.
        """
        if self.is_least_squares:
            return self.rows.derive(loss_sums.as_least_squares, self.scales(fit))
        metric = metric or self.reweighted(fit)
        point, curvatures = self._point(fit), self._curvatures(fit)
        return metric.derive(loss_sums.retargeted, point, curvatures, self.scales(fit))

    def reweighted(self, fit: Fit) -> Rows:
        return self.rows.derive(loss_sums.reweighted, self._point(fit), self._curvatures(fit))

    def drift(self, fit: Fit, metric: Rows) -> float:
        """The share of the row weights that has moved since `metric` was made."""
        if self.loss.flatness == 1:
            return 0.0
        (moved,) = metric.sum(loss_sums.metric_drift, self._point(fit), self._curvatures(fit))
        return float(moved[0]) / self.rows.n_samples

    def _point(self, fit: Fit) -> Point:
        return Point(self.loss, self.prior, self.compile(fit.terms), fit.coefficients)

    def _curvatures(self, fit: Fit) -> Floats:
        n_outputs = len(self.output_weights)
        if fit.expansion is None:
            return np.ones((n_outputs, 1))
        # K scores have K - 1 degrees of freedom, so each class's own curvature understates it.
        coupling = n_outputs / (n_outputs - 1) if isinstance(self.loss, Multinomial) else 1.0
        return fit.expansion.curvatures[:, None] * coupling

    def _expand_on_rows(self, terms: Terms) -> Callable[[Floats], Expansion]:
        return partial(self._expand, Point(self.loss, self.prior, self.compile(terms), np.empty(0)))

    def _expand(self, point: Point, flat: Floats) -> Expansion:
        weights = self.output_weights
        point = point._replace(coefficients=flat.reshape(len(weights), -1).T)
        totals, gradient, hessian = self.rows.sum(loss_sums.expansion, point)
        hessian = (weights[:, None, None, None] * hessian).reshape(len(flat), len(flat))
        return self._expansion(totals, (weights[:, None] * gradient).ravel(), hessian)

    def _expansion(self, totals: Floats, gradient: Floats, hessian: Floats) -> Expansion:
        (deviance, squares, curvature), weights = totals, self.output_weights
        curvature = np.minimum(np.maximum(curvature, 1e-300), 1e300)
        dispersions, mean_curvatures = (
            weights * squares / curvature,
            curvature / self.rows.n_samples,
        )
        return Expansion(float(weights @ deviance), gradient, hessian, dispersions, mean_curvatures)

    def _as_fit(self, terms: Terms, flat: Floats, there: Expansion) -> Fit:
        dispersion = self.loss.fixed_dispersion or float(there.dispersions.sum())
        if self.is_least_squares:
            dispersion = there.loss / self.rows.n_samples
        return Fit(terms, flat.reshape(-1, len(terms)).T, there.loss, dispersion, there)

    def _with_null(self, starts: list[Floats]) -> "Objective":
        terms, objective = self.null.terms, self
        if isinstance(self.loss, ScaledLoss):
            starts.append(
                self.rows.median(loss_sums.residuals, self.compile(terms), 0 * starts[0])[None]
            )
            objective = self.calibrated(self.null._replace(coefficients=starts[-1]))
        if len(starts) > 1:
            losses = np.array([objective.value(terms, start) for start in starts])
            if not np.isfinite(losses).any():
                raise ValueError(
                    "The loss is not finite for any constant prediction that was tried."
                )
            starts = [starts[int(np.where(np.isfinite(losses), losses, np.inf).argmin())]]
            objective = objective.calibrated(self.null._replace(coefficients=starts[0]))
        null = objective.fit(terms, starts[0], tolerance=EXACT)
        if not math.isfinite(null.loss):
            raise ValueError("The loss or its gradient overflows on y; rescale y or the offset.")
        least = 1e-7 * objective.loss.width[:, 0] if isinstance(objective.loss, ScaledLoss) else 0.0
        return replace(objective, null=null, least_width=least)

    def _narrowed(self, fit: Fit) -> "Objective":
        """Shrink a custom loss's step while differences over it overstate the curvature."""

        def curvature(objective: Objective) -> Floats:
            return np.asarray(self.rows.sum(loss_sums.totals, objective._point(fit))[0][2])

        objective, wide = self, curvature(self)
        for _ in range(40):
            assert isinstance(objective.loss, UserLoss)
            narrower = replace(objective, loss=objective.loss.with_width(objective.loss.width / 2))
            narrow = curvature(narrower)
            if np.isfinite(wide).all() and (wide <= 1.1 * narrow).all():
                break
            objective, wide = narrower, narrow
        return objective
