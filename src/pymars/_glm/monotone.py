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

from pymars._data.columns import Column
from pymars._glm.newton import FREE, Expansion, Regulariser
from pymars._model.factors import Curve, Factor, LevelSet
from pymars._model.program import Compiler
from pymars._model.terms import BasisFunction, Terms
from pymars._numeric.arrays import Floats
from pymars._numeric.solver import column_norms, gram_factor, invert_triangle

Constraints = Callable[[Terms], Regulariser]

_SLACK = 1e-11  # relative to the parts that make up a slope
_BREACH = 1e-7  # the same, for a slope that is wrong by more than rounding can excuse
_MET = 1e-13  # of the free solution, for a constraint that the solver has already met
_MAX_ROUNDS = 200
_DAMPINGS = 0.0, 1e-8, 1e-4, 1.0


def constraints_for(
    signs: Mapping[int, int], pool: Terms, columns: Sequence[Column]
) -> Constraints:
    """The constraint on any subset of `pool`."""
    used = {f.variable for term in pool for f in term.hinges if isinstance(f, Curve | LevelSet)}
    slopes = [_Slopes(j, sign, pool, columns) for j, sign in signs.items() if j in used]
    if not slopes:
        return lambda terms: FREE
    positions = {term: position for position, term in enumerate(pool)}
    binding: dict[int, Floats] = {}
    return lambda terms: Monotone(slopes, [positions[term] for term in terms], len(pool), binding)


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
        replace(column, clipped=True, reach=None)
        if j in partners and not (column.is_categorical or column.cycles)
        else column
        for j, column in enumerate(columns)
    )


class _Slopes:
    """The signed slope along one input, as a linear function of the pool's coefficients."""

    def __init__(self, variable: int, sign: int, pool: Terms, columns: Sequence[Column]) -> None:
        factors = {
            m: factor
            for m, term in enumerate(pool)
            for factor in term.hinges
            if factor.variable == variable and isinstance(factor, Curve | LevelSet)
        }
        for factor in (f for m in factors for f in pool[m].hinges):
            if (
                cause := "periodic_features"
                if columns[factor.variable].cycles
                else factor._curved_by
            ):
                raise ValueError(
                    f"monotonic_cst on {columns[variable].name!r} cannot hold in a term with a "
                    f"factor that needs {cause}."
                )
        by_interval = _factor_slopes(list(factors.values()), columns[variable])
        slopes = np.zeros((len(by_interval), len(pool)))  # of each term's factor
        slopes[:, list(factors)] = sign * by_interval
        groups: dict[frozenset[int], dict[int, BasisFunction]] = {}
        for m in factors:
            rest = BasisFunction(f for f in pool[m].hinges if f.variable != variable)
            groups.setdefault(frozenset(rest.variables), {})[m] = rest
        # Groups are padded to one shape, with terms that have no slope and with repeated corners.
        corners = [_corner_values(tuple(group.values()), columns) for group in groups.values()]
        n_members, n_corners = (
            max(sizes) for sizes in zip(*(c.shape for c in corners), strict=True)
        )
        self._members = np.zeros((len(groups), n_members), dtype=int)  # the intercept pads
        self._corners = np.zeros((len(groups), n_members, n_corners))
        for g, (group, values) in enumerate(zip(groups.values(), corners, strict=True)):
            self._members[g, : len(group)] = list(group)
            self._corners[g, : len(group)] = values[:, np.arange(n_corners) % values.shape[1]]
        self._slopes = slopes[:, self._members].swapaxes(0, 1)  # (group, interval, member)
        self._sizes = self._corners.max(axis=2)
        self._pool_size = len(pool)

    def broken(self, coefficients: Floats, slack: float) -> Floats:
        """A constraint row for each interval whose slope is negative somewhere."""
        shares = coefficients[self._members]
        values = (self._slopes * shares[:, None]) @ self._corners  # (group, interval, corner)
        bad = values.min(axis=2).sum(axis=0) < -slack * np.vdot(np.abs(shares), self._sizes)
        rows = np.zeros((np.count_nonzero(bad), self._pool_size))
        if len(rows):
            worst = values[:, bad].argmin(axis=2)
            corners = self._corners[np.arange(len(shares))[:, None], :, worst]
            rows[:, self._members] = (self._slopes[:, bad] * corners).swapaxes(0, 1)
        return rows


def _factor_slopes(factors: Sequence[Factor], column: Column) -> Floats:
    """(n_intervals, n_factors): between each two knots, or from each ordered level to the next."""
    sets = [factor for factor in factors if isinstance(factor, LevelSet)]
    if sets:
        inside = [[level in level_set.levels for level_set in sets] for level in column.levels[:-1]]
        return np.diff(np.array(inside, dtype=np.float64).reshape(-1, len(sets)), axis=0)
    corners = [factor._corner or (-math.inf, 1) for factor in factors]
    knots, directions = np.array(corners).T
    lower_ends = np.unique([-math.inf, *knots])[:, None]
    return np.asarray(directions * ((lower_ends >= knots) == (directions > 0)))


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
    """`binding` holds, for each output, the constraints on the pool that bound the last solution.

    The subsets of one pool share it, since the next solution mostly needs the same ones.
    """

    def __init__(
        self, slopes: list[_Slopes], members: list[int], pool_size: int, binding: dict[int, Floats]
    ) -> None:
        self._slopes = slopes
        self._members = np.array(members)
        self._pool_size = pool_size
        self._binding = binding
        self._solution: Floats | None = None

    def cost(self, coefficients: Floats) -> float:
        if coefficients is self._solution:
            return 0.0
        return math.inf if any(len(self._broken(row, _BREACH)) for row in coefficients) else 0.0

    def solve(self, here: Expansion, coefficients: Floats) -> Floats:
        problems = enumerate(zip(here.hessian, here.gradient, coefficients, strict=True))
        self._solution = np.array([self._solve(output, *problem) for output, problem in problems])
        return self._solution

    def _solve(self, output: int, hessian: Floats, gradient: Floats, start: Floats) -> Floats:
        # An ill-conditioned Hessian hides small breaches, so damp it until they show.
        diagonal = np.diag(hessian.diagonal())
        for damping in _DAMPINGS:
            solution, is_met = self._project(output, hessian + damping * diagonal, gradient, start)
            if not is_met:
                solution, is_met = self._project(output, diagonal, 0 * gradient, solution)
            if is_met or not len(self._broken(solution, _BREACH)):
                return solution
        if not len(self._broken(start, _BREACH)):
            return start
        raise ValueError(
            "monotonic_cst could not be met, since the terms are nearly dependent. Lower "
            "max_terms or max_degree."
        )

    def _project(
        self, output: int, hessian: Floats, gradient: Floats, start: Floats
    ) -> tuple[Floats, bool]:
        """Project the free minimum onto the constraints, by way of the dual problem."""
        factor = gram_factor(hessian)
        inverse = invert_triangle(factor)
        lengths = np.sqrt(hessian.diagonal())
        free = point = factor @ start + inverse.T @ gradient
        rows = self._binding.get(output, np.empty((0, self._pool_size)))
        for _ in range(_MAX_ROUNDS):
            if len(rows):
                normals = inverse.T @ rows[:, self._members].T
                normals /= column_norms(normals)
                multipliers = nnls(normals, -free, maxiter=100 * len(rows))[0]
                point, self._binding[output] = free + normals @ multipliers, rows[multipliers > 0]
            solution = inverse @ point
            # What the constraints hold at 0 would otherwise be rounding error of either sign.
            solution[np.abs(solution) * lengths < _SLACK * np.linalg.norm(free[1:])] = 0.0
            cuts = self._broken(solution, _SLACK)
            if not len(cuts):
                return solution, True
            normals = inverse.T @ cuts[:, self._members].T
            cuts = cuts[point @ normals < -_MET * np.linalg.norm(free[1:]) * column_norms(normals)]
            if not len(cuts):
                break
            rows = np.vstack([rows, cuts])
        return solution, False

    def _broken(self, coefficients: Floats, slack: float) -> Floats:
        padded = np.zeros(self._pool_size)
        padded[self._members] = coefficients
        return np.concatenate([slopes.broken(padded, slack) for slopes in self._slopes])
