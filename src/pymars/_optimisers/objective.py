"""A loss on the training rows: evaluate it, and fit any terms under it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from pymars._core.arrays import Floats
from pymars._core.criterion import Criterion, Penalty, rounding_level
from pymars._losses.families import Loss, Multinomial, SquaredError, UserLoss
from pymars._model.program import Compiler
from pymars._model.terms import Terms
from pymars._optimisers import loss_sums
from pymars._optimisers.loss_sums import Point, Prior
from pymars._optimisers.newton import Expansion, Regulariser, minimise
from pymars._rows.rows import Rows

ROUGH, EXACT = 1e-2, 1e-10  # Newton tolerances, for comparing terms and for reporting them
FREE = Regulariser()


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
            self.output_weights * self.curvatures(self.null)[:, 0] @ self.null.coefficients[0] ** 2
        )
        level = rounding_level(self.total, float(size) * self.rows.n_samples)
        return level if self.is_least_squares else level + 1e-12 * self.total

    def criterion(self, penalty: Penalty) -> Criterion:
        width = len(self.output_weights) - 1 if isinstance(self.loss, Multinomial) else 1
        return Criterion(self.rows.n_samples, penalty, width, self.loss.is_likelihood)

    def fit(
        self, terms: Terms, start: Floats, regulariser: Regulariser = FREE, tolerance: float = ROUGH
    ) -> Fit:
        """The best coefficients for these terms, from a guess."""
        return self.attempt(terms, start, regulariser, tolerance)[0]

    def attempt(
        self,
        terms: Terms,
        start: Floats,
        regulariser: Regulariser,
        tolerance: float,
        steps: int = 100,
    ) -> tuple[Fit, bool]:
        """`fit` within some Newton steps, and whether that was enough."""
        expand = (self.expander or self._expand_on_rows)(terms)
        flat = start.T.ravel()
        here = expand(flat)
        if not here.loss <= self.null.loss + self.total:
            flat = self.null.start_for(terms).T.ravel()  # the guess was worse than nothing
            here = expand(flat)
        stall = 10 * ROUGH if isinstance(self.loss, UserLoss) else 0.0
        flat, there, converged = minimise(expand, flat, here, regulariser, tolerance, steps, stall)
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

    def scales(self, fit: Fit) -> Floats:
        """(n_outputs, 1) factors that turn the search's squared errors into this loss."""
        return np.sqrt(self.output_weights[:, None] * self.curvatures(fit))

    def point(self, fit: Fit) -> Point:
        return Point(self.loss, self.prior, self.compile(fit.terms), fit.coefficients)

    def curvatures(self, fit: Fit) -> Floats:
        """(n_outputs, 1) means over the rows."""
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
