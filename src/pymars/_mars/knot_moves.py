"""Move all of a fit's knots at once, by Gauss-Newton steps with the coefficients refitted.

Hinges on one input that share a knot keep sharing it, so the equation gets no longer.
"""

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from pymars._data.rows import Shard, Sums
from pymars._glm.objective import Fit, Objective
from pymars._glm.sums import Point
from pymars._mars.dataset import Dataset
from pymars._mars.settings import Settings
from pymars._model.factors import Factor, HingeFunction
from pymars._model.terms import Terms, rewritten
from pymars._numeric.arrays import Flags, Floats, Integers
from pymars._numeric.kernels.knots import knot_slopes
from pymars._numeric.solver import gram_factor, invert_triangle

_DAMPINGS = 0.003, 0.3, 3.0, 30.0  # Marquardt's, each tried when the one before has failed
_CLOSE = 3  # candidate knots apart
_FEW_VALUES = 100
_IDLE = 1e-7  # share of a knot's effect that the coefficients must be unable to mimic

Knot = tuple[int, float]  # the input and the place


class _Knots(NamedTuple):
    """The knots of some terms that are free to move."""

    inputs: Integers
    places: Floats
    fills: Floats  # what stands in for a gap in each one's input
    holders: Flags  # (n_knots, n_terms)


class _KnotExpansion(NamedTuple):
    """The loss's expansion in the knots, with the coefficients following them."""

    gradient: Floats
    hessian: Floats
    follow: Floats  # (n_outputs, n_terms, n_knots) the change in the coefficients
    supports: Floats  # the rows on which each term is not zero


class KnotMover:
    """With `keeps_whole`, a knot on an input of whole numbers moves only to others."""

    def __init__(
        self, data: Dataset, objective: Objective, settings: Settings, keeps_whole: bool = False
    ) -> None:
        self._data, self._objective, self._settings = data, objective, settings
        self._is_whole = np.array([keeps_whole and bool(c.is_whole) for c in data.columns])
        # A step may lie at any value, but hinges must still keep a span apart.
        span = settings.rules.spans.between(data.rows.n_samples)
        strides = {j: span for j in settings.rules.stepped if not data.columns[j].is_whole}
        self._candidates = {
            j: _every(strides.get(j, 1), knots.between(*knots.searched[[0, -1]]).finest)
            for j, knots in enumerate(data.grid.knots)
            if self.may_move(settings) and knots.spaced and len(knots.searched) > 1
        }

    @staticmethod
    def may_move(settings: Settings) -> bool:
        """Knots that the user counted or supplied, or that a hook may have placed, stay."""
        return settings.split_hook is None and not isinstance(settings.knots, int)

    def __call__(self, fit: Fit, least_gain: float, max_steps: int) -> Fit:
        """The fit after steps that each gain at least `least_gain` dispersions."""
        knots = self._knots(fit.terms)
        if not len(knots.places):
            return fit
        slopes, level = self._slopes(fit, knots), 0
        is_frozen = np.zeros(len(knots.places), dtype=bool)
        for _ in range(max_steps):
            step = self._step(fit.terms, knots, slopes, _DAMPINGS[level], is_frozen)
            least = least_gain * fit.dispersion + self._objective.negligible
            if not 2 * slopes.gradient @ step - step @ slopes.hessian @ step > least and not level:
                break
            moved = knots._replace(places=knots.places + step)
            trial = self._refit(fit, knots, moved, slopes.follow @ step)
            if trial is None or not trial.loss < fit.loss:
                if (level := level + 1) == len(_DAMPINGS):
                    break
                continue
            new_slopes = self._slopes(trial, moved)
            is_thin = new_slopes.supports < np.minimum(
                slopes.supports, self._least_supports(fit.terms)
            )
            if is_thin.any():
                is_frozen |= knots.holders[:, is_thin].any(axis=1)
                continue
            gain = fit.loss - trial.loss
            fit = trial
            knots = moved
            slopes = new_slopes
            level = max(0, level - 1)
            if gain < least:
                break
        return fit

    def _are_allowed(self, terms: Terms) -> bool:
        """Unless two have become one, or the user's hook objects."""
        return len(set(terms)) == len(terms) and all(map(self._settings.rules.accepts_term, terms))

    def _knots(self, terms: Terms) -> _Knots:
        holders: dict[Knot, list[int]] = defaultdict(list)
        for m, term in enumerate(terms):
            for factor in term.hinges:
                if type(factor) is HingeFunction and factor.variable in self._candidates:
                    holders[factor.variable, factor.knot].append(m)
        knots = sorted(knot for knot in holders if holders[knot][0] >= self._objective.n_fixed)
        flags = np.zeros((len(knots), len(terms)), dtype=bool)
        for row, knot in zip(flags, knots, strict=True):
            row[holders[knot]] = True
        inputs, columns = [j for j, _ in knots], self._data.columns
        fills = np.array([columns[j].median for j in inputs])
        return _Knots(np.array(inputs, dtype=int), np.array([t for _, t in knots]), fills, flags)

    def _slopes(self, fit: Fit, knots: _Knots) -> _KnotExpansion:
        objective, n_terms = self._objective, len(fit.terms)
        grams, gradients, supports = objective.rows.sum(_sums, objective.point(fit), knots)
        hessian, follow = np.zeros((len(knots.places),) * 2), []
        for weight, gram in zip(objective.output_weights, grams, strict=True):
            root = invert_triangle(gram_factor(gram[:n_terms, :n_terms]))
            mimicked, slope_gram = root.T @ gram[:n_terms, n_terms:], gram[n_terms:, n_terms:]
            hessian += weight * (
                slope_gram - mimicked.T @ mimicked + _IDLE * np.diag(slope_gram.diagonal())
            )
            follow.append(-root @ mimicked)
        return _KnotExpansion(
            objective.output_weights @ gradients, hessian, np.array(follow), supports
        )

    def _step(
        self, terms: Terms, knots: _Knots, slopes: _KnotExpansion, damping: float, is_frozen: Flags
    ) -> Floats:
        """The damped step, with each knot that would go too far held at its limit."""
        low, high = self._limits(terms, knots)
        hessian = slopes.hessian + np.diag(damping * np.abs(slopes.hessian.diagonal()))
        step = np.zeros(len(low))
        is_free = ~is_frozen & (hessian.diagonal() > 0)
        for _ in range(3):
            if not is_free.any():
                break
            gradient = (slopes.gradient - hessian[:, ~is_free] @ step[~is_free])[is_free]
            root = invert_triangle(gram_factor(hessian[np.ix_(is_free, is_free)]))
            step[is_free] = root @ (gradient @ root)
            is_held = (step < low) | (step > high)
            step = np.clip(step, low, high)
            if not is_held.any():
                break
            is_free &= ~is_held
        whole = np.clip(step.round(), np.ceil(low), np.floor(high))
        return np.where(self._is_whole[knots.inputs], whole, step)

    def _limits(self, terms: Terms, knots: _Knots) -> tuple[Floats, Floats]:
        """How far each knot may move: within the end spans, and to no less than the candidates'
        own spacing from another knot among terms on the same inputs.
        """
        ends = np.array([self._candidates[j][[0, -1]] for j in knots.inputs])
        low = np.minimum(ends[:, 0] - knots.places, 0)
        high = np.maximum(ends[:, 1] - knots.places, 0)
        rivals: dict[tuple[int, frozenset[int]], list[int]] = defaultdict(list)
        for k, m in zip(*np.nonzero(knots.holders), strict=True):
            rivals[knots.inputs[k], frozenset(terms[m].variables)].append(k)
        for (j, _), contenders in rivals.items():
            candidates = self._candidates[j]
            for below, above in pairwise(sorted(set(contenders), key=knots.places.__getitem__)):
                left, right = knots.places[below], knots.places[above]
                cell = min(max(candidates.searchsorted((left + right) / 2), 1), len(candidates) - 1)
                room = max(0.0, right - left - (candidates[cell] - candidates[cell - 1])) / 2
                high[below] = min(high[below], room)
                low[above] = max(low[above], -room)
        return low, high

    def _least_supports(self, terms: Terms) -> Floats:
        spans = self._settings.rules.spans
        return np.array([spans.at_ends(interaction=term.degree > 1) for term in terms])

    def merges(self, fit: Fit) -> Iterator[tuple[Fit, bool]]:
        """For each two neighbouring knots on an input, the fit with both midway between them, and
        whether they were about as close as they may be.
        """
        knots = self._knots(fit.terms)
        for k in np.flatnonzero(knots.inputs[:-1] == knots.inputs[1:]):
            places = knots.places.copy()
            places[k : k + 2] = places[k : k + 2].mean()
            merged = self._refit(fit, knots, knots._replace(places=places), np.zeros(1))
            if merged is not None:
                cells = self._candidates[knots.inputs[k]].searchsorted(knots.places[k : k + 2])
                yield merged, bool(cells[1] - cells[0] <= _CLOSE)

    def _refit(self, fit: Fit, knots: _Knots, moved: _Knots, change: Floats) -> Fit | None:
        terms = self._moved(fit.terms, knots, moved.places)
        if not self._are_allowed(terms):
            return None
        return self._objective.fit(terms, fit.coefficients + change.T)

    @staticmethod
    def _moved(terms: Terms, knots: _Knots, new_places: Floats) -> Terms:
        old = zip(knots.inputs.tolist(), knots.places.tolist(), strict=True)
        places = dict(zip(old, new_places.tolist(), strict=True))

        def shifted(factor: Factor) -> Factor:
            if type(factor) is not HingeFunction or (factor.variable, factor.knot) not in places:
                return factor
            return factor._changed(knot=places[factor.variable, factor.knot])

        return rewritten(terms, shifted)


def _every(stride: int, values: Floats) -> Floats:
    """With the last too. So few that they must be much repeated are far enough apart already."""
    if len(values) <= _FEW_VALUES:
        return values
    return np.append(values[:-1:stride], values[-1])


def _sums(shard: Shard, point: Point, knots: _Knots) -> Sums:
    """For each output, the Gram matrix of the terms and the prediction's slopes along the knots,
    and the gradient along those. Then each term's support.
    """
    n_terms, n_outputs = point.coefficients.shape
    size = n_terms + len(knots.places)
    grams = np.zeros((n_outputs, size, size))
    gradients = np.zeros((n_outputs, len(knots.places)))
    supports = np.zeros(n_terms)
    for block in shard.blocks():
        design = point.program.design(block.x)
        at = point.at(block)[1]
        supports += (design != 0) @ block.counts
        values = np.empty((size, len(block.weights)))
        for k in range(n_outputs):
            roots = np.sqrt(block.weights * at.curvature[k])
            shares = knots.holders * point.coefficients[:, k]
            knot_slopes(
                design, block.x, (knots.inputs, knots.places, knots.fills), shares, values[n_terms:]
            )
            gradients[k] += values[n_terms:] @ (block.weights * at.gradient[k])
            values[:n_terms] = design
            values *= roots
            grams[k] += values @ values.T
    return grams, gradients, supports
