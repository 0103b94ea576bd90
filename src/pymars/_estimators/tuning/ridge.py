"""Ridge shrinkage and backward pruning together, from one expansion of the loss.

The penalty is on each term's change of slope, in standard deviations of its inputs. It therefore
leaves broad terms almost alone, and bears on the narrow, steep ones that blow up on new rows.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pymars._glm.objective import Objective
from pymars._glm.quadratic import Subsets
from pymars._mars.dataset import Dataset
from pymars._mars.forward import Grown
from pymars._mars.settings import Settings
from pymars._model.factors import CubicHinge, HingeFunction, Linear
from pymars._model.terms import BasisFunction, Terms
from pymars._numeric.arrays import Floats

SHRINKAGES = (1e-6, 0.03, 0.3, 2.0, 10.0)
_REFERENCE = 1.0  # the shrinkage at whose fit the loss is expanded


class RidgePaths:
    """Every size at every shrinkage, for the terms of one forward pass.

    A shrinkage is the weight of the penalty, in rows.
    """

    def __init__(self, data: Dataset, grown: Grown, settings: Settings, spreads: Floats) -> None:
        objective, self.pool = grown.objective, grown.fit.terms
        self.objective, self._is_free = objective, not settings.constraints
        self._constraints = settings.constraints.on_subsets(self.pool, data.columns)
        self._weights = {
            term: _natural_scale(term, spreads) ** 2 * bool(term.degree) for term in self.pool
        }
        self._stiffness = objective.scales(grown.fit) ** 2
        if objective.loss.link.couples_outputs:
            self._stiffness[:] = self._stiffness.mean()
        self._nearby = objective
        self._found: dict[float, tuple[Objective, Subsets]] = {}
        if objective.quadratic is None:
            fit = self._shrunken(objective, _REFERENCE).fit(self.pool, grown.fit.coefficients)
            self._nearby = objective.near(fit, self.pool)

    def worth(self, term_penalty: float) -> Terms:
        """The best subset if each term costs so much loss."""
        found = self._subsets(SHRINKAGES[1])[1]
        best = np.argmin(found.losses + term_penalty * np.arange(len(found.losses)))
        return tuple(self.pool[m] for m in found.members[best])

    def path(self, shrinkage: float, sizes: Sequence[int]) -> Floats:
        """Coefficients, (n_sizes, n_terms, n_outputs)."""
        nearby, found = self._subsets(shrinkage)
        at = np.minimum(sizes, len(self.pool)) - 1
        result = found.coefficients[at]
        if not (self._is_free and nearby.quadratic and nearby.quadratic.is_shared):
            for row, members in zip(result, (found.members[k] for k in at), strict=True):
                terms = tuple(self.pool[m] for m in members)
                row[members] = nearby.fit(
                    terms, row[members], self._constraints(terms)
                ).coefficients
        return result

    def _subsets(self, shrinkage: float) -> tuple[Objective, Subsets]:
        if shrinkage not in self._found:
            nearby = self._shrunken(self._nearby, shrinkage)
            likeness = nearby.quadratic
            assert likeness is not None
            if not likeness.is_shared:
                start = np.zeros_like(likeness.explained.T)
                likeness = likeness.shared(nearby.fit(self.pool, start).coefficients.T)
            stiffness = shrinkage * (self._stiffness / likeness.scales**2).mean()
            found = likeness.shrunken(
                stiffness * np.array([*self._weights.values()])
            ).best_subsets()
            self._found[shrinkage] = nearby, found
        return self._found[shrinkage]

    def _shrunken(self, objective: Objective, shrinkage: float) -> Objective:
        def ridge(terms: Terms) -> Floats:
            return shrinkage * self._stiffness * [self._weights[term] for term in terms]

        return replace(objective, ridge=ridge)


def steepness(terms: Terms, spreads: Floats) -> Floats:
    """The weight of each term's squared coefficient in the penalty."""
    return np.array([_natural_scale(term, spreads) ** 2 * bool(term.degree) for term in terms])


def _natural_scale(term: BasisFunction, spreads: Floats) -> float:
    """The size of the term across one standard deviation of each input; 1/2 if it has no units."""
    return math.prod(
        spreads[factor.variable] if type(factor) in (HingeFunction, CubicHinge, Linear) else 0.5
        for factor in term.hinges
    )
