"""Ridge shrinkage and backward pruning together, from one expansion of the loss.

The penalty is on each term's change of slope, in standard deviations of its inputs. It therefore
leaves broad terms almost alone, and bears on the narrow, steep ones that blow up on new rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pymars._glm.blocks import Block, natural_scale
from pymars._glm.newton import FREE
from pymars._glm.objective import Surrogate
from pymars._glm.quadratic import Subsets
from pymars._mars.forward import Grown
from pymars._model.terms import Terms
from pymars._numeric.arrays import Floats

SHRINKAGES = (1e-6, 0.03, 0.3, 2.0, 10.0)
_REFERENCE = 1.0  # the shrinkage at whose fit the loss is expanded


@dataclass(frozen=True, eq=False)
class Steepness(Block):
    """Every term but the intercept, by its size across one standard deviation of each input."""

    strengths: Floats  # (n_outputs, 1)
    spreads: Floats  # of the inputs

    def precisions(self, terms: Terms) -> Floats:
        return self.strengths * _steepness(terms, self.spreads)


class RidgePaths:
    """Every size at every shrinkage, for the terms of one forward pass.

    A shrinkage is the weight of the penalty, in rows.
    """

    def __init__(self, grown: Grown, spreads: Floats) -> None:
        objective, self.pool, self._spreads = grown.objective, grown.fit.terms, spreads
        self._constraints = objective.constraints.on_subsets(self.pool)
        self._curvatures = objective.scales(fit := grown.fit) ** 2
        if objective.loss.link.couples_outputs:
            self._curvatures[:] = self._curvatures.mean()
        self._found: dict[float, tuple[Surrogate, Subsets]] = {}
        if not isinstance(objective, Surrogate):
            shrunken = replace(objective, blocks=self._blocks(_REFERENCE))
            fit = shrunken.fit(self.pool, fit.coefficients, FREE)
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
        if nearby.constraints or not nearby.quadratic.is_shared:
            for row, members in zip(result, (found.members[k] for k in at), strict=True):
                terms = tuple(self.pool[m] for m in members)
                row[members] = nearby.fit(
                    terms, row[members], self._constraints(terms)
                ).coefficients
        return result

    def _subsets(self, shrinkage: float) -> tuple[Surrogate, Subsets]:
        if shrinkage not in self._found:
            nearby = replace(self._nearby, blocks=self._blocks(shrinkage))
            likeness = nearby.quadratic
            if not likeness.is_shared:
                start = np.zeros_like(likeness.explained.T)
                likeness = likeness.shared(nearby.fit(self.pool, start, FREE).coefficients.T)
            strength = shrinkage * (self._curvatures / likeness.scales**2).mean()
            shrunken = likeness.shrunken(strength * _steepness(self.pool, self._spreads))
            self._found[shrinkage] = nearby, shrunken.best_subsets()
        return self._found[shrinkage]

    def _blocks(self, shrinkage: float) -> tuple[Block, ...]:
        return (Steepness(shrinkage * self._curvatures, self._spreads),)


def _steepness(terms: Terms, spreads: Floats) -> Floats:
    """The weight of each term's squared coefficient in the penalty."""
    return np.array([natural_scale(term, spreads) ** 2 * bool(term.degree) for term in terms])
