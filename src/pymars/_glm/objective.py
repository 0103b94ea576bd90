"""A loss on the training rows: evaluate it, and fit any terms under it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from pymars._data.rows import Rows
from pymars._glm import loss_sums
from pymars._glm.loss_sums import Point, Prior, RowPredictions
from pymars._glm.losses.base import Loss
from pymars._glm.newton import (
    FREE,
    Expand,
    Expansion,
    Minimum,
    Regulariser,
    Stopping,
    newton,
    quasi_newton,
)
from pymars._glm.quadratic import Quadratic
from pymars._model.program import Compiler
from pymars._model.records import Quality
from pymars._model.selection import charged_in_turn, priced
from pymars._model.terms import Terms, size_of
from pymars._numeric.arrays import Floats
from pymars._numeric.criterion import NO_SURCHARGE, Criterion, Penalty, Surcharge, rounding_level

# What Newton's last step may promise, in dispersions: to compare terms, and to report them.
ROUGH, EXACT = 1e-2, 1e-7
_MANY_CLASSES_EXACT = 1e-5  # its steps converge only linearly, and stop within 0.01 standard errors

_MAX_COUPLED = 5  # classes whose whole Hessian is cheaper than the steps that it saves
_COSTLY = 200_000  # rows x coefficients
_SMALL_STEP = 0.01  # of the dispersion, for each row: the curvature is then much as it was
_DEVIANCE_ROUNDING = 1e-12  # of the constant's loss


class Fit(NamedTuple):
    """Coefficients for some terms, and the loss there."""

    terms: Terms
    coefficients: Floats  # (n_terms, n_outputs)
    loss: float
    dispersion: float
    expansion: Expansion | None = None
    converged: bool = True

    def start_for(self, terms: Terms) -> Floats:
        """These coefficients laid out for other terms, with 0 for the new ones."""
        known = dict(zip(self.terms, self.coefficients, strict=True))
        nothing = np.zeros(self.coefficients.shape[1])
        return np.array([known.get(term, nothing) for term in terms])


@dataclass(frozen=True, eq=False)
class Objective:
    rows: Rows
    compile: Compiler
    loss: Loss
    output_weights: Floats  # the loss is this weighted sum over the outputs
    null: Fit  # of the intercept alone
    criterion: Criterion
    prior: Prior | None = None
    ridge: Callable[[Terms], Floats] | None = None  # weights of the squared coefficients
    quadratic: Quadratic | None = None  # stands in for the rows
    n_fixed: int = 1  # every fit starts with these terms, which are the last to be dropped

    @property
    def total(self) -> float:
        return self.left_by(self.null)

    def left_by(self, fit: Fit) -> float:
        """What there is still to explain: the RSS, or its like under another loss."""
        return fit.loss if self.loss.is_bounded else fit.dispersion * self.rows.n_samples

    @property
    def negligible(self) -> float:
        """A loss, or a gain, that is only rounding."""
        null = self.null
        size = self.output_weights * self.curvatures(null)[:, 0] @ null.coefficients[0] ** 2
        level = rounding_level(self.total, float(size) * self.rows.n_samples)
        return level if self.loss.is_quadratic else level + _DEVIANCE_ROUNDING * self.total

    @property
    def has_exact_hessian(self) -> bool:
        return not self.loss.link.couples_outputs or len(self.output_weights) <= _MAX_COUPLED

    def is_costly(self, n_terms: int, times: float = 1) -> bool:
        """Whether a pass over the rows takes longer than the Python around it."""
        return self.rows.n_samples * n_terms * len(self.output_weights) > times * _COSTLY

    def quality(self, fit: Fit, penalty: Penalty, surcharge: Surcharge = NO_SURCHARGE) -> Quality:
        unpriced = Quality(fit.loss, fit.dispersion, math.nan, math.nan, fit.converged)
        return priced(unpriced, self.criterion, size_of(fit.terms, surcharge), penalty)

    def selections(
        self, sizes: Sequence[Fit], penalty: Penalty, surcharge: Surcharge
    ) -> list[Quality]:
        """The qualities by which one of these fits, from the constant up, is chosen."""
        qualities = [self.quality(fit, penalty, surcharge) for fit in sizes]
        lag = surcharge.dispersion_lag
        return qualities if lag is None else charged_in_turn(qualities, self.rows.n_samples, lag)

    def fit(
        self,
        terms: Terms,
        start: Floats,
        regulariser: Regulariser = FREE,
        tolerance: float = ROUGH,
        *,
        fallback: Fit | None = None,
        hessian: Floats | None = None,
        patience: int | None = None,
    ) -> Fit:
        """The best coefficients for these terms, from a guess, and perhaps a Hessian near it.

        A guess that is worse than `fallback`, or far worse than the constant, gives way to that.
        With `patience`, the fit gives up after so many slow steps.
        """
        n_samples = self.rows.n_samples
        expand = self.expander(terms)
        start = start.T
        is_costly = self.is_costly(len(terms))
        here = expand(start, hessian if is_costly else None)
        if self.quadratic is not None and regulariser.solves_exactly:
            solution = regulariser.solve(here, start)
            return self._as_fit(terms, Minimum(solution, expand(solution, None), True))
        if not here.loss <= (fallback.loss if fallback else self.null.loss + self.total):
            start = (fallback or self.null).start_for(terms).T
            here = expand(start, None)
        if self.loss.is_quadratic and regulariser.solves_exactly and tolerance >= ROUGH:
            tolerance = math.inf  # one step is exact, but for rounding
        stopping = Stopping(tolerance, self.loss.stall, _SMALL_STEP * n_samples * is_costly)
        if not self.has_exact_hessian:
            stopping = stopping._replace(tolerance=max(tolerance, _MANY_CLASSES_EXACT))
            return self._as_fit(terms, quasi_newton(expand, start, here, stopping))
        stopping = stopping if patience is None else stopping._replace(patience=patience)
        return self._as_fit(terms, newton(expand, start, here, regulariser, stopping))

    def near(self, fit: Fit, pool: Terms) -> "Objective":
        """This objective's quadratic expansion at a fit, for any subset of `pool`."""
        start = fit.start_for(pool).T
        quadratic = Quadratic.of(pool, start, self.expander(pool)(start, None), self.n_fixed)
        if self.loss.is_quadratic and not quadratic.is_shared:  # its factors differ only in scale
            scales = np.sqrt(self.output_weights)[:, None]
            factors, explained = quadratic.factors[:1] / scales[0], quadratic.explained / scales
            quadratic = replace(quadratic, factors=factors, explained=explained, scales=scales)
        return replace(self, quadratic=quadratic, ridge=None)

    def evaluated(self, fit: Fit) -> Fit:
        """The fit with its loss as it is, without a prior or a penalty."""
        (totals,) = self.rows.sum(loss_sums.totals, self.point(fit)._replace(prior=None))
        there = self._expansion(totals, np.empty(0), np.empty(0))
        return self._as_fit(fit.terms, Minimum(fit.coefficients.T, there, fit.converged))

    def calibrated(self, fit: Fit) -> "Objective":
        """The objective with the loss's scale set at this fit, or itself if it has none."""
        loss = self.loss.calibrated(self.predictions(fit))
        return self if loss is self.loss else replace(self, loss=loss)

    def predictions(self, fit: Fit) -> RowPredictions:
        return RowPredictions(self.rows, self.compile(fit.terms), fit.coefficients)

    def point(self, fit: Fit) -> Point:
        return Point(self.loss, self.prior, self.compile(fit.terms), fit.coefficients)

    def scales(self, fit: Fit) -> Floats:
        """(n_outputs, 1) factors that turn the search's squared errors into this loss."""
        return np.sqrt(self.output_weights[:, None] * self.curvatures(fit))

    def curvatures(self, fit: Fit) -> Floats:
        """(n_outputs, 1) means over the rows."""
        n_outputs = len(self.output_weights)
        if fit.expansion is None:
            return np.ones((n_outputs, 1))
        # K scores have K - 1 degrees of freedom, so each class's own curvature understates it.
        coupling = n_outputs / (n_outputs - 1) if self.loss.link.couples_outputs else 1.0
        return fit.expansion.curvatures[:, None] * coupling

    def expander(self, terms: Terms) -> Expand:
        if self.quadratic is not None:
            expand = self.quadratic.expander(terms)
        else:
            point = Point(self.loss, self.prior, self.compile(terms), np.empty(0))
            expand = partial(self._expand_on_rows, point)
        return expand if self.ridge is None else partial(_with_ridge, expand, self.ridge(terms))

    def _expand_on_rows(
        self, point: Point, coefficients: Floats, hessian: Floats | None
    ) -> Expansion:
        point = point._replace(coefficients=coefficients.T)
        weights = self.output_weights
        if hessian is not None:
            totals, gradient = self.rows.sum(loss_sums.gradients, point)
        else:
            coupled = self.loss.link.couples_outputs and self.has_exact_hessian
            totals, gradient, hessian = self.rows.sum(loss_sums.hessians, point, coupled)
            hessian = hessian * weights[: len(hessian), None, None]
        return self._expansion(totals, weights[:, None] * gradient, hessian)

    def _expansion(self, totals: Floats, gradient: Floats, hessian: Floats) -> Expansion:
        (deviance, squares, curvature), weights = totals, self.output_weights
        is_finite = np.isfinite(totals).all(axis=0)
        couples = self.loss.link.couples_outputs
        losses = None if couples else np.where(is_finite, weights * deviance, math.inf)
        if not is_finite.all():
            return Expansion(math.inf, gradient, hessian, np.ones_like(weights), weights, losses)
        means = np.maximum(curvature / self.rows.n_samples, 1e-300)
        dispersions = weights * self.loss.dispersions(squares / self.rows.n_samples, means)
        return Expansion(float(weights @ deviance), gradient, hessian, dispersions, means, losses)

    def _as_fit(self, terms: Terms, found: Minimum) -> Fit:
        there = found.expansion
        dispersion = float(there.dispersions.sum())
        if self.loss.link.couples_outputs:  # the criterion counts each class's coefficient itself
            dispersion /= len(there.dispersions)
        if self.loss.is_quadratic:
            dispersion = there.loss / self.rows.n_samples
        return Fit(terms, found.coefficients.T, there.loss, dispersion, there, found.converged)


def _with_ridge(
    expand: Expand, weights: Floats, coefficients: Floats, hessian: Floats | None
) -> Expansion:
    here = expand(coefficients, hessian)
    ridge_gradient = weights * coefficients
    if here.hessian is not hessian:
        diagonals = weights.reshape(len(here.hessian), -1, 1) * np.eye(here.hessian.shape[1])
        hessian = here.hessian + diagonals
    loss = here.loss + float(np.vdot(ridge_gradient, coefficients))
    losses = (
        None if here.losses is None else here.losses + (ridge_gradient * coefficients).sum(axis=1)
    )
    return here._replace(
        loss=loss, gradient=here.gradient - ridge_gradient, hessian=hessian, losses=losses
    )
