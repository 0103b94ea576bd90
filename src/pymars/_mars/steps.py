"""The rounds of the forward pass, under least squares and under any other loss.

The search knows only weighted least squares. Near a fit, any other loss is matched by *working
responses*, and by *working weights* that follow its curvature, as in iteratively reweighted least
squares (IRLS; McCullagh and Nelder 1989, section 2.5). With g the gradient and h the curvature,

    working response = prediction + g / h        working weight = weight * h

Each round is searched on those, and then refitted under the loss itself.
"""

from dataclasses import replace
from itertools import compress
from typing import NamedTuple

import numpy as np

from pymars._data.rows import Rows, Shard
from pymars._glm.newton import FREE
from pymars._glm.objective import ROUGH, Fit, Objective, settled
from pymars._glm.quadratic import Quadratic
from pymars._glm.sums import Point
from pymars._mars.dataset import Dataset
from pymars._mars.search.basis import Basis
from pymars._mars.search.families import Proposal, Split
from pymars._mars.search.pool import Goal, Round, Taken
from pymars._mars.search.search import Search
from pymars._mars.settings import Settings
from pymars._model.terms import size_of
from pymars._numeric.arrays import Floats
from pymars._numeric.criterion import SEARCH_PENALTY, Size
from pymars._numeric.kernels.subsets import eliminate
from pymars._numeric.solver import invert_triangle

_STALE = 0.8  # of the loss at which the screen took the rows' weights, when it must take them again
_STEP_TOLERANCE = 0.02  # of a round's gain, that Newton's last step may promise on many rows
_TRUSTED = 0.1  # of the loss: a round that gains more has left the quadratic behind
_TERMS_A_STEP = 5  # of the limit, so that even a short pass has rounds left for products
_MAX_MOVES = 3
_LEAST_WEIGHT = 1e-9  # of the mean, so that no term is lost to rounding
MAX_RESCALINGS = 40  # a robust fit can take this many to reach rows that are very far off


class Advance(NamedTuple):
    """Some steps, and the fit after them."""

    steps: list[Taken]
    fit: Fit
    basis: Basis


class Stepper:
    """A growing least-squares fit, for which the search's own gains are exact."""

    def __init__(self, data: Dataset, objective: Objective, settings: Settings, start: Fit) -> None:
        self.data, self.objective, self.fit = data, objective, start
        self.max_terms = data.term_limit(settings.max_terms)
        self.negligible = objective.negligible
        self.settings = settings
        self._search = Search(data.grid, settings.rules, settings.is_exact, not settings.coarse)
        self._scales = objective.scales(start)  # the search's coefficients over the loss's
        if objective.loss.is_quadratic:
            self._basis = self._basis_on(objective.rows.derive(_as_least_squares, self._scales))

    @property
    def room(self) -> int:
        return self.max_terms - len(self.fit.terms)

    def best(self, least_gain: float) -> Advance | None:
        """The next round. Any step after its first gains at least `least_gain`."""
        return self._fitted(self._search.round(self._basis, self._goal(least_gain)))

    def given(self, split: Split) -> Advance | None:
        """The step for one split."""
        return self._fitted(
            self._search.steps_among(self._basis, [Proposal(split)], self._goal(0.0))
        )

    def accept(self, advance: Advance) -> None:
        self.fit, self._basis = advance.fit, advance.basis

    def keep_best(self, n_terms: int, n_fixed: int) -> Floats:
        """Drop the terms that cost least, after the first `n_fixed`, until so many are left.

        Return what that adds to the loss of the first 1, 2, ... of the terms as they were.
        """
        basis, n_free = self._basis, len(self.fit.terms) - n_fixed
        order, inverse = np.empty(n_free, np.int64), basis.directions.T[n_fixed:].copy()
        eliminate(inverse, basis.explained.T.copy(), 0.0, order, np.empty(n_free))
        is_kept = np.ones(len(basis.terms), dtype=bool)
        is_kept[n_fixed + order[: len(basis.terms) - n_terms]] = False
        self._basis = Basis.of(
            basis.rows, basis.compile, tuple(compress(basis.terms, is_kept)), len(self._scales)
        )
        is_kept[:] = [term in self._basis.positions for term in basis.terms]
        lost = (basis.explained**2).sum(axis=1)
        lost[is_kept] -= (self._basis.explained**2).sum(axis=1)
        self.fit = self._read_fit(self._basis)
        return lost.cumsum()

    def finish(self) -> Objective:
        """Take the rounding of all the steps out of the fit, and do without the rows from here."""
        basis, scales = self._basis.refitted(), self._scales
        self.fit, ones = self._read_fit(basis), np.ones(len(scales))
        factor = invert_triangle(basis.directions.T)[None]
        noise = ones * self.fit.dispersion / len(scales)
        problem = basis.terms, factor, basis.explained.T / scales, scales, self.fit.loss
        return self.objective.standing_on(Quadratic(*problem, noise, ones, self.objective.n_fixed))

    def _fitted(self, found: Round | None) -> Advance | None:
        return found and Advance(found.steps, self._read_fit(found.basis), found.basis)

    def _read_fit(self, basis: Basis) -> Fit:
        rss = basis.rss if basis.rss > self.negligible else 0.0
        return Fit(
            basis.terms, basis.coefficients / self._scales.T, rss, rss / basis.rows.n_samples
        )

    def _basis_on(self, rows: Rows) -> Basis:
        return Basis.of(rows, self.data.compile, self.fit.terms, len(self._scales))

    def _goal(self, least_gain: float) -> Goal:
        fit, objective = self.fit, self.objective
        freedom, room = size_of(fit.terms).freedom, self.room

        # Not at the user's penalty, so that pruning again at another gives what a new fit would.
        def criterion(n_added: int, gain: float) -> float:
            left, dispersion = fit.loss - gain, fit.dispersion
            if objective.loss.is_quadratic:
                left = left if left > 1e-13 * fit.loss else 0.0
                dispersion = left / objective.rows.n_samples
            size = Size(len(fit.terms) + n_added, 0, freedom)
            return objective.criterion(left, dispersion, size, SEARCH_PENALTY)

        settings, most = self.settings, room
        if settings.threshold:  # the rule of a term for every two rows must see each step
            most = int(objective.rows.n_samples / 2 - len(fit.terms)) // 2
        if settings.rules.max_degree > 1 and 2 * len(fit.terms) < settings.max_terms:
            most = min(most, settings.max_terms // _TERMS_A_STEP)
        return Goal(room, criterion, 2 * fit.dispersion, least_gain, max_steps=max(1, most))


class LossStepper(Stepper):
    """The same rounds under any other loss."""

    _screened_at = np.inf

    def best(self, least_gain: float) -> Advance | None:
        self._match(self.fit)
        is_reweighted = not self.objective.loss.has_flat_weights
        if (
            is_reweighted
            and (left := self.objective.left_by(self.fit)) < _STALE * self._screened_at
        ):
            self._search.forget_weights()
            self._screened_at = left
        goal = self._goal(least_gain)._replace(
            most_gain=_TRUSTED * self.objective.left_by(self.fit)
        )
        advance = self._fitted(self._search.round(self._basis, goal, is_reweighted))
        if advance is None or advance.steps[0].split.gain < max(least_gain, self.negligible):
            return advance
        return self._relocated(advance, goal)

    def given(self, split: Split) -> Advance | None:
        self._match(self.fit)
        return super().given(split)

    def accept(self, advance: Advance) -> None:
        self.objective, self.fit = settled(
            self.objective, advance.fit, FREE, ROUGH, 1.0, MAX_RESCALINGS
        )

    def keep_best(self, n_terms: int, n_fixed: int) -> Floats:
        self._match(full := self.fit)
        if len(self._basis.terms) < len(full.terms):  # under these weights, some are dependent
            self.fit = self.objective.fit(
                terms := full.terms[:n_terms], full.start_for(terms), FREE
            )
            return np.zeros(len(full.terms))
        lost = super().keep_best(n_terms, n_fixed)
        self.fit = self.objective.fit(self.fit.terms, self.fit.coefficients, FREE)
        return lost

    def finish(self) -> Objective:
        return self.objective

    def _match(self, fit: Fit) -> None:
        """Pose the loss near some fit as least squares on the terms so far."""
        objective = self.objective
        self._scales = objective.scales(fit)
        at_fit = objective.point(fit), objective.curvatures(fit), self._scales
        self._basis = self._basis_on(objective.rows.derive(_linearised, *at_fit))

    def _relocated(self, advance: Advance, goal: Goal) -> Advance:
        """Gauss-Newton on the knots: match the loss at the new fit, and score those pairs again.

        If the gain was misjudged by some share, moving the knots may add that share squared.
        """
        criterion, expected = self.objective.criterion, sum(step.gain for step in advance.steps)
        if (
            self.fit.loss - advance.fit.loss - expected
        ) ** 2 <= 2 * advance.fit.dispersion * expected:
            return advance
        for _ in range(_MAX_MOVES):
            fit, splits = advance.fit, [step.split for step in advance.steps]
            if all(split.knot is None for split in splits) or fit is self.fit:
                break
            self._match(fit)
            if len(self._basis.terms) < len(self.fit.terms):
                break
            proposals = self._search.rescored(self._basis, splits)
            found = self._search.steps_among(self._basis, proposals, goal) if proposals else None
            if (
                found is None
                or found.basis.terms == fit.terms
                or not (trial := self._fitted(found))
            ):
                break
            before, after = (
                criterion(rival.loss, fit.dispersion, size_of(rival.terms), SEARCH_PENALTY)
                for rival in (fit, trial.fit)
            )
            if after >= before or trial.fit is self.fit:
                break
            first, *rest = trial.steps
            first = first._replace(split=replace(first.split, gain=splits[0].gain))
            advance = trial._replace(steps=[first, *rest])
            if (before - after) * criterion.n_samples < 2 * fit.dispersion:
                break
        return advance

    def _fitted(self, found: Round | None) -> Advance | None:
        """Refit under the loss, from the search's own coefficients."""
        if found is None:
            return None
        # Under these weights an old term may be dependent on the others, and so be offered again.
        known, basis, objective = set(self.fit.terms), found.basis, self.objective
        steps = [
            step._replace(terms=tuple(term for term in step.terms if term not in known))
            for step in found.steps
        ]
        steps = [step for step in steps if step.terms] or steps[:1]
        terms = (*self.fit.terms, *(term for step in steps for term in step.terms))
        if terms == self.fit.terms:
            return Advance(steps, self.fit, basis)
        if basis.terms != terms:
            return Advance(steps, objective.fit(terms, self.fit.start_for(terms), FREE), basis)
        tolerance, hessian = ROUGH, None
        is_costly = objective.is_costly(self.max_terms)
        if is_costly and len(self._scales) == 1 and not objective.loss.has_flat_weights:
            factor = invert_triangle(basis.directions.T) * self._scales
            gain = sum(step.gain for step in steps) / self.fit.dispersion
            tolerance, hessian = (
                max(ROUGH, min(1.0, _STEP_TOLERANCE * gain)),
                (factor.T @ factor)[None],
            )
        start = basis.coefficients / self._scales.T
        fit = objective.fit(terms, start, FREE, tolerance, fallback=self.fit, hessian=hessian)
        return Advance(steps, fit, basis)


def _as_least_squares(shard: Shard, scales: Floats) -> Shard:
    targets = shard.y if shard.offset is None else shard.y - shard.offset
    return shard.with_problem(targets if len(scales) == 1 else targets * scales, shard.weights)


def _linearised(shard: Shard, point: Point, curvatures: Floats, scales: Floats) -> Shard:
    """With weights that follow the curvature, averaged over the outputs, and responses whose
    weighted residuals are the loss's gradient.
    """
    linear, at, _ = point.at(shard)
    steps, working_weights = at.gradient / curvatures, shard.weights
    if not point.loss.has_flat_weights:
        relative = (point.loss.search_weights(at, curvatures) / curvatures).mean(axis=0)
        relative = np.maximum(relative, _LEAST_WEIGHT)
        steps, working_weights = steps / relative, working_weights * relative
    return shard.with_problem(scales * (linear + steps), working_weights)
