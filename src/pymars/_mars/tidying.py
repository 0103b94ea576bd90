"""Merge twin knots and round the rest, wherever the rows cannot tell the difference."""

from collections.abc import Mapping
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from pymars._glm.objective import Fit, Objective
from pymars._mars.dataset import Dataset
from pymars._mars.knot_moves import KnotMover
from pymars._mars.round_values import round_values
from pymars._mars.settings import Settings
from pymars._model.factors import Factor
from pymars._model.jumps import Jump
from pymars._model.terms import rewritten

_TWINS = 0.05  # of the middle 90% of the values, within which two knots may become one
# Dispersions that may be added to the loss:
_MERGING = 2.0  # what the knot that is saved would cost by Akaike's criterion
_ROUNDING = 0.3  # a move of about half a standard error


class KnotTidier(KnotMover):
    """`dispersion` is that of the real responses, in the units of the objective's loss."""

    def __init__(
        self, data: Dataset, objective: Objective, settings: Settings, dispersion: float
    ) -> None:
        super().__init__(data, objective, settings, keeps_whole=True)
        self._dispersion, self._round_steps = dispersion, set[Factor]()

    def tidied(self, fit: Fit) -> Fit:
        """Terms that are then the same become one. Moves are costed by the loss's expansion."""
        fit = self._with_round_steps(fit)
        knots = self._knots(fit.terms)
        if not len(knots.places):
            return fit
        slopes, places = self._slopes(fit, knots), knots.places.copy()

        def moved(members: list[int], offered: list[float], most: float) -> bool:
            """Put some knots at the best of the values, unless that costs too much."""
            hessian, changes = slopes.hessian[members], np.subtract.outer(offered, places[members])
            gradient = slopes.gradient[members] - hessian @ (places - knots.places)
            costs = ((changes @ hessian[:, members] - 2 * gradient) * changes).sum(axis=1)
            if is_cheap := bool(costs.min(initial=np.inf) <= most * self._dispersion):
                places[members] = offered[costs.argmin()]
            return is_cheap

        groups = [[0]]
        for k in range(1, len(places)):
            j, between = knots.inputs[k], np.linspace(places[k - 1], places[k], 5)
            is_near = (
                j == knots.inputs[k - 1] and np.ptp(between) <= _TWINS * self._data.columns[j].bulk
            )
            between = between.round() if self._is_whole[j] else between
            if is_near and moved([*groups[-1], k], between.tolist(), _MERGING):
                groups[-1].append(k)
            else:
                groups.append([k])
        for members in groups:
            j, knot = int(knots.inputs[members[0]]), float(places[members[0]])
            low, high = min(knot, self._candidates[j][0]), max(knot, self._candidates[j][-1])
            for offered in round_values(self._data.columns[j], knot):
                if knot in offered or moved(
                    members, [x for x in offered if low <= x <= high], _ROUNDING
                ):
                    break

        terms = tuple(dict.fromkeys(self._moved(fit.terms, knots, places)))
        if terms == fit.terms or not self._are_allowed(terms):
            return fit
        tidy = self._objective.refitted(terms, fit)
        return tidy if tidy.loss <= fit.loss + _MERGING * self._dispersion * len(places) else fit

    def _with_round_steps(self, fit: Fit) -> Fit:
        """A step has no slope, so each place is tried. That is done once, since it stays there."""
        factors = (f for term in fit.terms[self._objective.n_fixed :] for f in term.hinges)
        for step in dict.fromkeys(f for f in factors if type(f) is Jump):
            if step.variable in self._candidates and step not in self._round_steps:
                fit = self._with_round_step(fit, step)
        return fit

    def _with_round_step(self, fit: Fit, step: Jump) -> Fit:
        objective, n_fixed = self._objective, self._objective.n_fixed
        limit = objective.evaluated(fit).loss + _ROUNDING * self._dispersion
        for place in chain.from_iterable(
            round_values(self._data.columns[step.variable], step.knot)
        ):
            if place == step.knot:
                break
            moved = {step: step._at(place)}
            terms = (*fit.terms[:n_fixed], *rewritten(fit.terms[n_fixed:], partial(_among, moved)))
            if (
                self._are_allowed(terms)
                and objective.evaluated(fit._replace(terms=terms)).loss <= limit
            ):
                self._round_steps.add(moved[step])
                return objective.fit(terms, fit.coefficients)
        self._round_steps.add(step)
        return fit


def _among(changed: Mapping[Any, Factor], factor: Factor) -> Factor:
    return changed.get(factor, factor)
