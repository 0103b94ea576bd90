"""Ridge shrinkage and backward elimination together, from one expansion of the loss.

The penalty is on each term's change of slope, in standard deviations of its inputs. It therefore
leaves broad terms almost alone, and bears on the narrow, steep ones that blow up on new rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pymars._glm.blocks import Block, natural_scale
from pymars._glm.newton import FREE
from pymars._glm.objective import Fit, Objective, Surrogate
from pymars._model.jumps import tabled_input
from pymars._model.terms import Terms
from pymars._numeric.arrays import Floats

SHRINKAGES = (1e-6, 0.05, 0.5, 4.0, 30.0)
_REFERENCE = 1.0  # the shrinkage at whose fit the loss is expanded


@dataclass(frozen=True, eq=False)
class Steepness(Block):
    """Every term by its size across one standard deviation of each input. Tables have their own."""

    strengths: Floats  # (n_outputs, 1)
    spreads: Floats  # of the inputs
    kept: Terms  # the user's own, which are not shrunk

    def precisions(self, terms: Terms) -> Floats:
        is_held = [
            term.degree > 0 and tabled_input(term) is None and term not in self.kept
            for term in terms
        ]
        scales = np.array([natural_scale(term, self.spreads) for term in terms])
        return self.strengths * scales**2 * is_held


class RidgePaths:
    """Every size at every shrinkage, for the terms of one fit.

    A shrinkage is the weight of the penalty, in rows.
    """

    def __init__(self, objective: Objective, fit: Fit, spreads: Floats) -> None:
        self.pool = fit.terms
        self._constraints = objective.constraints.on_subsets(self.pool)
        curvatures = objective.scales(fit) ** 2
        if objective.loss.link.couples_outputs:
            curvatures[:] = curvatures.mean()
        self._ridge = Steepness(curvatures, spreads, self.pool[: objective.n_fixed])
        if not objective.loss.is_quadratic:
            shrunken = replace(objective, blocks=(*objective.blocks, self._at(_REFERENCE)))
            fit = shrunken.fit(self.pool, fit.coefficients, FREE)
        self._fit, self._nearby = fit, objective.near(fit, self.pool)

    def worth(self, term_penalty: float) -> Terms:
        """The best subset if each term costs so much loss."""
        ranked, gains = self._shrunken(SHRINKAGES[1]).quadratic.ranking()
        return ranked[: 1 + int((gains - term_penalty).cumsum().argmax())]

    def path(self, shrinkage: float, sizes: Sequence[int]) -> Floats:
        """Coefficients, (n_sizes, n_terms, n_outputs)."""
        nearby = self._shrunken(shrinkage)
        ranked, counts = nearby.quadratic.ranking()[0], np.minimum(sizes, len(self.pool))
        result = nearby.quadratic.nested(ranked)[counts - 1]
        if nearby.constraints:
            for row, count in zip(result, counts.tolist(), strict=True):
                terms = ranked[:count]
                row[:count] = nearby.fit(terms, row[:count], self._constraints(terms)).coefficients
        return result[:, np.argsort([nearby.quadratic.positions[term] for term in ranked])]

    def _shrunken(self, shrinkage: float) -> Surrogate:
        penalties = self._at(shrinkage).precisions(self.pool)
        return replace(self._nearby, quadratic=self._nearby.quadratic.shrunken(penalties))

    def _at(self, shrinkage: float) -> Steepness:
        return replace(self._ridge, strengths=shrinkage * self._ridge.strengths)
