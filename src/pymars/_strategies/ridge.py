"""Ridge shrinkage and backward pruning together, from one expansion of the loss.

The penalty is on each term's change of slope, in standard deviations of its inputs. It therefore
leaves broad terms almost alone, and bears on the narrow, steep ones that blow up on new rows.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pymars._core.arrays import Floats
from pymars._model.factors import Curve, is_custom
from pymars._model.terms import BasisFunction, Terms
from pymars._optimisers.monotone import constraints_for
from pymars._optimisers.objective import Fit, Objective
from pymars._optimisers.polish import polish
from pymars._passes.dataset import Dataset
from pymars._passes.forward import Grown
from pymars._passes.settings import Settings
from pymars._passes.smoothing import smoothed

_REFERENCE = 1.0  # the shrinkage at whose fit the loss is expanded


class RidgePaths:
    """Every size at every shrinkage, for the terms of one forward pass.

    A shrinkage is the weight of the penalty, in rows.
    """

    def __init__(self, data: Dataset, grown: Grown, settings: Settings, spreads: Floats) -> None:
        objective, self.pool = grown.objective, grown.fit.terms
        if settings.smooth:
            objective, self.pool = (
                replace(objective, quadratic=None),
                smoothed(self.pool, data.columns),
            )
        self.objective, self._is_free = objective, not settings.monotone
        self._constraints = constraints_for(settings.monotone, self.pool, data.columns)
        self._weights = {
            term: _natural_scale(term, spreads) ** 2 * bool(term.degree) for term in self.pool
        }
        self._stiffness = objective.scales(grown.fit) ** 2
        if objective.loss.link.couples_outputs:
            self._stiffness[:] = self._stiffness.mean()
        self._nearby = objective
        if objective.quadratic is None:
            fit = self._shrunken(objective, _REFERENCE).fit(self.pool, grown.fit.coefficients)
            self._nearby = objective.near(fit, self.pool)

    def path(self, shrinkage: float, sizes: Sequence[int]) -> Floats:
        """Coefficients, (n_sizes, n_terms, n_outputs)."""
        quadratic, at = self._nearby.quadratic, np.minimum(sizes, len(self.pool)) - 1
        assert quadratic is not None
        shared = (
            quadratic.shared(
                self._shrunken(self._nearby, shrinkage)
                .fit(self.pool, np.zeros_like(quadratic.explained.T))
                .coefficients.T
            )
            if not quadratic.is_shared
            else quadratic
        )
        weights = (
            shrinkage
            * np.array([*self._weights.values()])
            * (self._stiffness / shared.scales**2).mean()
        )
        found = shared.shrunken(weights).best_subsets()
        result = found.coefficients[at]
        if not (self._is_free and quadratic.is_shared):
            nearby = self._shrunken(self._nearby, shrinkage)
            for row, k in zip(result, at, strict=True):
                terms = tuple(self.pool[m] for m in found.members[k])
                row[found.members[k]] = nearby.fit(
                    terms, row[found.members[k]], self._constraints(terms)
                ).coefficients
        return result

    def fit(self, shrinkage: float, size: int) -> Fit:
        """One setting, under the loss itself."""
        (start,) = self.path(shrinkage, [size])
        # A constraint can hold a term at zero, and then it need not stay.
        strength = np.abs(start).max(axis=1) * np.sqrt([*self._weights.values()])
        members = [m for m, own in enumerate(strength) if not m or own > 1e-9 * strength.max()]
        terms, objective = (
            tuple(self.pool[m] for m in members),
            self._shrunken(self.objective, shrinkage),
        )
        constraint = self._constraints(terms)
        return polish(objective, objective.fit(terms, start[members], constraint), constraint)

    def _shrunken(self, objective: Objective, shrinkage: float) -> Objective:
        def ridge(terms: Terms) -> Floats:
            return shrinkage * self._stiffness * [self._weights[term] for term in terms]

        return replace(objective, ridge=ridge)


def _natural_scale(term: BasisFunction, spreads: Floats) -> float:
    """The size of the term across one standard deviation of each input; 1/2 for an indicator."""
    return math.prod(
        spreads[factor.variable] if isinstance(factor, Curve) and not is_custom(factor) else 0.5
        for factor in term.hinges
    )
