"""Ridge shrinkage and backward pruning together, from one expansion of the loss.

The penalty is on each term's change of slope, in standard deviations of its inputs. It therefore
leaves broad terms almost alone, and bears on the narrow, steep ones that blow up on new rows.
"""

import math
from collections.abc import Sequence

import numpy as np

from pymars._core.arrays import Floats, Integers
from pymars._core.solver import gram_factor, invert_triangle
from pymars._kernels.triangles import eliminate
from pymars._model.factors import CubicHinge, HingeFunction, IsPresent, Linear
from pymars._model.terms import BasisFunction
from pymars._optimisers.monotone import constraints_for
from pymars._optimisers.newton import Expansion, Regulariser
from pymars._optimisers.objective import FREE, Fit
from pymars._optimisers.polish import polish
from pymars._passes.dataset import Dataset
from pymars._passes.forward import Grown
from pymars._passes.quadratic import cheapest_objective
from pymars._passes.settings import Settings
from pymars._passes.smoothing import smoothed

_REFERENCE = 1.0  # the shrinkage at whose fit the loss is expanded


class Ridge(Regulariser):
    """Adds `sum(weights * coefficients**2)` to another regulariser."""

    def __init__(self, weights: Floats, inner: Regulariser = FREE) -> None:
        self._weights, self._inner = weights, inner

    def cost(self, coefficients: Floats) -> float:
        return float(self._weights @ coefficients**2) + self._inner.cost(coefficients)

    def solve(self, here: Expansion, coefficients: Floats) -> Floats:
        gradient = here.gradient - self._weights * coefficients
        here = here._replace(gradient=gradient, hessian=here.hessian + np.diag(self._weights))
        return self._inner.solve(here, coefficients)


class RidgePaths:
    """Every size at every shrinkage, for the terms of one forward pass.

    A shrinkage is the weight of the penalty, in rows.
    """

    def __init__(self, data: Dataset, grown: Grown, settings: Settings, spreads: Floats) -> None:
        terms = grown.fit.terms
        self.pool = smoothed(terms, data.columns) if settings.smooth else terms
        self.objective = grown.objective if settings.smooth else cheapest_objective(grown)
        self._constraints = constraints_for(settings.monotone, self.pool, data.columns)
        scales = np.array([0.0, *(_natural_scale(term, spreads) for term in self.pool[1:])])
        self._weights = (self.objective.scales(grown.fit) * scales) ** 2  # (n_outputs, n_terms)
        ridge = Ridge(_REFERENCE * self._weights.ravel())
        fit = self.objective.fit(self.pool, grown.fit.coefficients, ridge)
        self._here = self.objective.expansion(self.pool, fit.coefficients)
        self._pull = self._here.gradient + self._here.hessian @ fit.coefficients.T.ravel()

    def path(self, shrinkage: float, sizes: Sequence[int]) -> tuple[Integers, Floats]:
        """The terms from most to least needed, and coefficients (n_sizes, n_terms, n_outputs)."""
        n_outputs, n_terms = self._weights.shape
        hessian = self._here.hessian + np.diag(shrinkage * self._weights.ravel())
        ranking = self._ranking(hessian)
        # In this order each size is a leading block, whose solution is a running sum.
        slots = (ranking[:, None] + n_terms * np.arange(n_outputs)).ravel()
        inverse = invert_triangle(gram_factor(hessian[np.ix_(slots, slots)]))
        nested = np.cumsum(inverse * (inverse.T @ self._pull[slots]), axis=1)
        result = np.zeros((len(sizes), n_outputs * n_terms))
        for row, size in zip(result, np.minimum(sizes, n_terms), strict=True):
            regulariser = self._constraints(tuple(self.pool[m] for m in ranking[:size]))
            if regulariser is FREE:
                row[slots] = nested[:, size * n_outputs - 1]
            else:
                own = slots[: size * n_outputs].reshape(size, n_outputs).T.ravel()
                at_zero = self._here._replace(
                    gradient=self._pull[own], hessian=hessian[np.ix_(own, own)]
                )
                row[own] = regulariser.solve(at_zero, np.zeros(len(own)))
        return ranking, result.reshape(len(sizes), n_outputs, n_terms).swapaxes(1, 2)

    def fit(self, shrinkage: float, size: int) -> Fit:
        """One setting, under the loss itself."""
        ranking, (start,) = self.path(shrinkage, [size])
        # A constraint can hold a term at zero, and then it need not stay.
        strength = np.abs(start).max(axis=1) * np.sqrt(self._weights.max(axis=0))
        members = sorted(m for m in ranking[:size] if not m or strength[m] > 1e-9 * strength.max())
        terms = tuple(self.pool[m] for m in members)
        ridge = Ridge(shrinkage * self._weights[:, members].ravel(), self._constraints(terms))
        return polish(self.objective, self.objective.fit(terms, start[members], ridge), ridge)

    def _ranking(self, hessian: Floats) -> Integers:
        """The order of backward pruning, with the outputs' curvatures taken as proportional."""
        n_outputs, n_terms = self._weights.shape
        root = invert_triangle(gram_factor(hessian))
        coefficients = (root @ (root.T @ self._pull)).reshape(n_outputs, n_terms)
        blocks = np.einsum("kikj->kij", hessian.reshape(self._weights.shape * 2))
        factor = gram_factor((blocks / blocks[:, :1, :1]).mean(axis=0))
        explained = np.ascontiguousarray((coefficients * np.sqrt(blocks[:, :1, 0])) @ factor.T)
        order, costs = np.empty(n_terms - 1, np.int64), np.empty(n_terms - 1)
        eliminate(np.array(invert_triangle(factor)[1:], order="C"), explained, 0.0, order, costs)
        return np.append(0, order[::-1] + 1)


def _natural_scale(term: BasisFunction, spreads: Floats) -> float:
    """The size of the term across one standard deviation of each input; 1/2 for an indicator."""
    return math.prod(
        spreads[factor.variable] if type(factor) in (HingeFunction, CubicHinge, Linear) else 0.5
        for factor in term.hinges
        if not isinstance(factor, IsPresent)
    )
