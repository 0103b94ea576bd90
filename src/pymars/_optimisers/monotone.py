"""Hold the fitted function monotone in some inputs, everywhere.

Between two knots of a constrained input, the slope is a sum of functions of the other inputs, each
linear between its own knots. Each such function is therefore least at a corner of its grid of
knots, and the slope is nowhere negative if the sum of those least values is not. That is exact for
degree 2, and on the safe side above. It gives linear constraints on the coefficients, too many to
list, so the most broken are added until none is.

A hinge grows without bound, so an input that multiplies a constrained one is held to its training
range. Otherwise almost no interaction could be monotone beyond the data.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import product

import numpy as np
from scipy.optimize import nnls

from pymars._core.arrays import Floats
from pymars._core.solver import column_norms, gram_factor, invert_triangle
from pymars._model.columns import Column
from pymars._model.factors import HingeFunction, Linear
from pymars._model.program import Compiler
from pymars._model.terms import BasisFunction, Terms
from pymars._optimisers.newton import Expansion, Regulariser
from pymars._optimisers.objective import FREE

Constraints = Callable[[Terms], Regulariser]

_SLACK = 1e-11  # relative to the parts that make up a slope
_MAX_ROUNDS = 200


def constraints_for(
    signs: Mapping[int, int], pool: Terms, columns: Sequence[Column]
) -> Constraints:
    """The constraint on any subset of `pool`."""
    used = {variable for term in pool for variable in term.variables}
    slopes = [_Slopes(j, sign, pool, columns) for j, sign in signs.items() if j in used]
    if not slopes:
        return lambda terms: FREE
    positions = {term: position for position, term in enumerate(pool)}
    return lambda terms: Monotone(slopes, [positions[term] for term in terms], len(pool))


def clip_partners(
    columns: tuple[Column, ...], signs: Mapping[int, int], terms: Terms
) -> tuple[Column, ...]:
    """The columns, with those clipped that share a term with a constrained input."""
    partners = {
        j
        for term in terms
        for j in term.variables
        if any(k in signs for k in term.variables if k != j)
    }
    return tuple(
        replace(column, clipped=True) if j in partners and not column.is_categorical else column
        for j, column in enumerate(columns)
    )


class _Slopes:
    """The signed slope along one input, as a linear function of the pool's coefficients."""

    def __init__(self, variable: int, sign: int, pool: Terms, columns: Sequence[Column]) -> None:
        own = {
            m: factor
            for m, term in enumerate(pool)
            for factor in term.hinges
            if factor.variable == variable and isinstance(factor, HingeFunction | Linear)
        }
        knots = sorted({f.knot for f in own.values() if isinstance(f, HingeFunction)})
        lower_ends = np.array([-np.inf, *knots])
        self._slopes = np.zeros((len(lower_ends), len(pool)))  # of each term's factor, by interval
        groups: dict[frozenset[int], dict[int, BasisFunction]] = {}
        for m, factor in own.items():
            if isinstance(factor, HingeFunction):
                active = (lower_ends >= factor.knot) == (factor.direction > 0)
                self._slopes[:, m] = sign * factor.direction * active
            else:
                self._slopes[:, m] = sign
            rest = BasisFunction(f for f in pool[m].hinges if f.variable != variable)
            groups.setdefault(frozenset(rest.variables), {})[m] = rest
        self._groups = [
            (list(g), _corner_values(tuple(g.values()), columns)) for g in groups.values()
        ]

    def broken(self, coefficients: Floats) -> Floats:
        """A constraint row for each interval whose slope is negative somewhere."""
        rows, size = np.zeros_like(self._slopes), 0.0
        for members, corners in self._groups:
            slopes = self._slopes[:, members]
            worst = ((slopes * coefficients[members]) @ corners).argmin(axis=1)
            rows[:, members] = slopes * corners[:, worst].T
            size += float(np.abs(coefficients[members]) @ corners.max(axis=1))
        return rows[rows @ coefficients < -_SLACK * size]


def _corner_values(terms: Terms, columns: Sequence[Column]) -> Floats:
    """Terms that share their inputs, at every corner of their grid: (n_terms, n_corners)."""
    axes: dict[int, list[float]] = {}
    for j in terms[0].variables:
        column = columns[j]
        if column.is_categorical:
            axes[j] = list(range(len(column.levels) + 1))
        else:
            knots = {knot for term in terms for k, knot, _ in term.get_knot_info() if k == j}
            axes[j] = [column.low, column.high, *sorted(knots), *[math.nan] * column.has_gaps]
    corners = np.array(list(product(*axes.values())), dtype=np.float64)
    x = np.zeros((len(columns), len(corners)))
    x[list(axes)] = corners.T
    return np.unique(Compiler(columns)(terms).design(x), axis=1)


class Monotone(Regulariser):
    def __init__(self, slopes: list[_Slopes], members: list[int], pool_size: int) -> None:
        self._slopes, self._members, self._pool_size = slopes, members, pool_size
        self._solution: Floats | None = None

    def cost(self, coefficients: Floats) -> float:
        if coefficients is self._solution:
            return 0.0
        return math.inf if len(self._broken(coefficients)) else 0.0

    def solve(self, here: Expansion, coefficients: Floats) -> Floats:
        solution = self._project(here, coefficients)
        if len(self._broken(solution)):  # an ill-conditioned Hessian hides small breaches
            diagonal = np.diag(np.diag(here.hessian))
            plain = here._replace(gradient=np.zeros_like(solution), hessian=diagonal)
            solution = self._project(plain, solution)
        return solution

    def _project(self, here: Expansion, coefficients: Floats) -> Floats:
        """Project the free minimum onto the constraints, by way of the dual problem."""
        factor = gram_factor(here.hessian)
        inverse = invert_triangle(factor)
        free = factor @ coefficients + inverse.T @ here.gradient
        solution, normals = inverse @ free, np.empty((len(free), 0))
        for _ in range(_MAX_ROUNDS):
            cuts = inverse.T @ self._broken(solution).T
            cuts /= column_norms(cuts)
            # A cut that the solution meets but for rounding is one that has been made before.
            cuts = cuts[:, cuts.T @ (factor @ solution) < -1e-13 * np.linalg.norm(free)]
            if not cuts.size:
                break
            normals = np.hstack([normals, cuts])
            multipliers = nnls(normals, -free, maxiter=100 * normals.shape[1])[0]
            solution = inverse @ (free + normals @ multipliers)
        self._solution = solution
        return np.asarray(solution)

    def _broken(self, flat: Floats) -> Floats:
        """Constraint rows that these coefficients break, for each output in turn."""
        n_terms, rows = len(self._members), []
        for start in range(0, len(flat), n_terms):
            padded = np.zeros(self._pool_size)
            padded[self._members] = flat[start : start + n_terms]
            own = np.vstack([slopes.broken(padded) for slopes in self._slopes])
            rows.append(np.zeros((len(own), len(flat))))
            rows[-1][:, start : start + n_terms] = own[:, self._members]
        return np.vstack(rows)
