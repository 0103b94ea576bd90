"""A loss on the training rows: evaluate it, and fit any terms under it.

A fit is rough while terms are being compared, and `polish` then makes it the exact minimum.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from pymars._data.rows import Rows
from pymars._glm import sums
from pymars._glm.blocks import Block, centred, penalised
from pymars._glm.clusters import Clusters
from pymars._glm.constraints import ConstraintSet
from pymars._glm.losses.base import Loss, Profiled
from pymars._glm.newton import (
    Expand,
    Expansion,
    Minimum,
    Regulariser,
    Stopping,
    newton,
    quasi_newton,
)
from pymars._glm.quadratic import Quadratic
from pymars._glm.sums import Point, Prior, RowPredictions
from pymars._model.equation import Compiler, Program
from pymars._model.records import Quality
from pymars._model.selection import charged_in_turn, priced
from pymars._model.terms import Terms, size_of
from pymars._numeric.arrays import Floats
from pymars._numeric.criterion import (
    NO_RELIEF,
    NO_SURCHARGE,
    Criterion,
    Penalty,
    Relief,
    Surcharge,
    rounding_level,
)
from pymars._numeric.solver import gram_factor, invert_triangle

# What Newton's last step may promise, in dispersions: to compare terms, and to report them.
ROUGH, EXACT = 1e-2, 1e-7
_MANY_CLASSES_EXACT = 1e-5  # its steps converge only linearly, and stop within 0.01 standard errors
_SLOWER = 1e-3  # for a profiled Hessian, which is only close, so that the last step leaves more

_MAX_COUPLED = 5  # classes whose whole Hessian is cheaper than the steps that it saves
_COSTLY = 200_000  # rows x coefficients
_SMALL_STEP = 0.01  # of the dispersion, for each row: the curvature is then much as it was
_DEVIANCE_ROUNDING = 1e-12  # of the constant's loss
_SHARPENING = 6  # each time, a rounded corner is cut to this part of its width
_SETTLED = 1e-5  # relative change in a loss's scale
_PATIENCE = 3  # slow steps, after which a likelihood is taken to have no maximum


class Fit(NamedTuple):
    """Coefficients for some terms, and the loss there."""

    terms: Terms
    coefficients: Floats  # (n_terms, n_outputs)
    loss: float
    dispersion: float
    expansion: Expansion | None = None
    converged: bool = True
    relief: Relief = NO_RELIEF

    def start_for(self, terms: Terms) -> Floats:
        """These coefficients laid out for other terms, with 0 for the new ones."""
        known = dict(zip(self.terms, self.coefficients, strict=True))
        nothing = np.zeros(self.coefficients.shape[1])
        return np.array([known.get(term, nothing) for term in terms])


@dataclass(frozen=True, eq=False)
class Objective:
    """The loss on the rows, plus any penalties, under any constraints."""

    rows: Rows
    compile: Compiler
    loss: Loss
    output_weights: Floats  # the loss is this weighted sum over the outputs
    null: Fit  # of the intercept alone
    criterion: Criterion
    prior: Prior | None = None
    blocks: tuple[Block, ...] = ()
    constraints: ConstraintSet = field(default_factory=ConstraintSet)
    n_fixed: int = 1  # every fit starts with these terms, which are the last to be dropped
    clusters: Clusters | None = None
    profiles: bool = False  # whether the Hessian allows for the baseline of a `Profiled` loss

    @property
    def on_rows(self) -> "Objective":
        """The objective for any terms at all."""
        return self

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
        relief = fit.relief
        if self.clusters:
            relief = relief._replace(clustering=self.clusters.excess(fit.terms))
        unpriced = Quality(fit.loss, fit.dispersion, math.nan, math.nan, fit.converged, (), relief)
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
        regulariser: Regulariser | None = None,
        tolerance: float = ROUGH,
        *,
        fallback: Fit | None = None,
        hessian: Floats | None = None,
        patience: int | None = None,
    ) -> Fit:
        """The best coefficients for these terms, from a guess, and perhaps a Hessian near it.

        A guess that is worse than `fallback`, or far worse than the constant, gives way to that.
        A `regulariser` takes the place of the constraints. With `patience`, the fit gives up after
        so many slow steps.
        """
        n_samples = self.rows.n_samples
        expand = self.expander(terms)
        start = start.T
        if self.loss.link.couples_outputs:  # Newton's steps leave the sum of the scores as it is
            start = start - start.mean(axis=0)
        is_costly = self.is_costly(len(terms))
        here = expand(start, hessian if is_costly else None)
        regulariser = regulariser or self.constraints.on(terms)
        if minimum := self._minimum(expand, start, here, regulariser):
            return self._as_fit(terms, minimum)
        if not here.loss <= (fallback.loss if fallback else self.null.loss + self.total):
            start = (fallback or self.null).start_for(terms).T
            here = expand(start, None)
        if self.loss.is_quadratic and regulariser.solves_exactly and tolerance >= ROUGH:
            tolerance = math.inf  # one step is exact, but for rounding
        if self.profiles and tolerance <= EXACT and not is_costly:
            tolerance *= _SLOWER
        stopping = Stopping(tolerance, self.loss.stall, _SMALL_STEP * n_samples * is_costly)
        if not self.has_exact_hessian:
            stopping = stopping._replace(tolerance=max(tolerance, _MANY_CLASSES_EXACT))
            return self._as_fit(terms, quasi_newton(expand, start, here, stopping))
        stopping = stopping if patience is None else stopping._replace(patience=patience)
        return self._as_fit(terms, newton(expand, start, here, regulariser, stopping))

    def near(self, fit: Fit, pool: Terms) -> "Surrogate":
        """This objective's quadratic expansion at a fit, for any subset of `pool`."""
        start = fit.start_for(pool).T
        quadratic = Quadratic.of(pool, start, self.expander(pool)(start, None), self.n_fixed)
        if self.loss.is_quadratic and not quadratic.is_shared:  # its factors differ only in scale
            scales = np.sqrt(self.output_weights)[:, None]
            factors, explained = quadratic.factors[:1] / scales[0], quadratic.explained / scales
            quadratic = replace(quadratic, factors=factors, explained=explained, scales=scales)
        return replace(self.standing_on(quadratic), blocks=())  # the quadratic has their penalty

    def standing_on(self, quadratic: Quadratic) -> "Surrogate":
        return Surrogate(**vars(self.on_rows), quadratic=quadratic)

    def refitted(self, terms: Terms, known: Fit, tolerance: float = ROUGH) -> Fit:
        """`fit` for other terms, from the coefficients that they have in a known fit."""
        return self.fit(terms, known.start_for(terms), tolerance=tolerance)

    def evaluated(self, fit: Fit) -> Fit:
        """The fit with its loss as it is, without a prior or a penalty."""
        (totals,) = self.rows.sum(sums.totals, self.point(fit)._replace(prior=None))
        there = self._expansion(totals, np.empty(0), np.empty(0))
        return self._as_fit(fit.terms, Minimum(fit.coefficients.T, there, fit.converged))

    def calibrated(self, fit: Fit) -> "Objective":
        """The objective with the loss's scale set at this fit, or itself if it has none."""
        loss = self.loss.calibrated(self.predictions(fit))
        return self if loss is self.loss else replace(self, loss=loss)

    def predictions(self, fit: Fit) -> RowPredictions:
        return RowPredictions(self.rows, self.compile(fit.terms), fit.coefficients)

    def point(self, fit: Fit) -> Point:
        return self._point(self.compile(fit.terms), fit.coefficients)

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
        return penalised(self._unpenalised(terms), self.blocks, terms)

    def _unpenalised(self, terms: Terms) -> Expand:
        expand = partial(self._expand_on_rows, program := self.compile(terms))
        if not self.profiles:
            return expand
        means = self.rows.sum(sums.term_totals, program)[0] / self.rows.n_samples
        return centred(expand, means, self.criterion.n_effective / 2)

    def _minimum(
        self, expand: Expand, start: Floats, here: Expansion, regulariser: Regulariser
    ) -> Minimum | None:
        """The minimum, if it takes no iteration."""
        return None

    def _point(self, program: Program, coefficients: Floats) -> Point:
        loss = self.loss.given(RowPredictions(self.rows, program, coefficients))
        return Point(loss, self.prior, program, coefficients)

    def _expand_on_rows(
        self, program: Program, coefficients: Floats, hessian: Floats | None
    ) -> Expansion:
        point = self._point(program, coefficients.T)
        weights = self.output_weights
        if hessian is not None:
            totals, gradient = self.rows.sum(sums.gradients, point)
        elif self.profiles and isinstance(point.loss, Profiled):
            totals, gradient, hessian, crossed = self.rows.sum(sums.profiled_hessians, point)
            if np.isfinite(totals).all():
                root = invert_triangle(gram_factor(point.loss.baseline_hessian(crossed)))
                hessian = hessian - (whitened := crossed.T @ root) @ whitened.T
        else:
            coupled = self.loss.link.couples_outputs and self.has_exact_hessian
            totals, gradient, hessian = self.rows.sum(sums.hessians, point, coupled)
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


@dataclass(frozen=True, eq=False, kw_only=True)
class Surrogate(Objective):
    """An objective for subsets of one pool of terms, where a quadratic stands in for the rows.

    That is exact for least squares, and otherwise holds near the fit where it was expanded.
    """

    quadratic: Quadratic

    @property
    def on_rows(self) -> Objective:
        return Objective(**{each.name: getattr(self, each.name) for each in fields(Objective)})

    def near(self, fit: Fit, pool: Terms) -> "Surrogate":
        return self

    def _unpenalised(self, terms: Terms) -> Expand:
        return self.quadratic.expander(terms)

    def _minimum(
        self, expand: Expand, start: Floats, here: Expansion, regulariser: Regulariser
    ) -> Minimum | None:
        if not regulariser.solves_exactly:
            return None
        solution = regulariser.solve(here, start)
        return Minimum(solution, expand(solution, None), True)


def polish(objective: Objective, fit: Fit, regulariser: Regulariser | None = None) -> Fit:
    """Exact coefficients, with a loss that can be compared with that of other terms."""
    regulariser = regulariser or objective.constraints.on(fit.terms)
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
    if objective.prior is not None or objective.blocks:
        exact = objective.evaluated(exact)
    return rounded_off(objective, exact)


def exact_fit(objective: Objective, terms: Terms, start: Floats) -> Fit:
    """The exact coefficients of given terms, from a guess."""
    constraint = objective.constraints.on(terms)
    return polish(objective, objective.fit(terms, start, constraint), constraint)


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
