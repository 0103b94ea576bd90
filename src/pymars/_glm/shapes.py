"""Hold the fitted function monotone, convex or concave in some inputs, everywhere.

Between two knots of a constrained input, the slope is a sum of functions of the other inputs, each
linear between its own knots. Each such function is therefore least at a corner of its grid of
knots, and the slope is nowhere negative if the sum of those least values is not. That is exact for
degree 2, and on the safe side above. The change in slope at a knot is held in the same way.

A hinge grows without bound, so an input that multiplies a constrained one is held to its training
range. Otherwise almost no interaction could be monotone beyond the data.
"""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from pymars._data.columns import Column
from pymars._glm.constraints import Constraint, Inequalities
from pymars._model.equation import Compiler
from pymars._model.factors import Curve, Factor, LevelSet
from pymars._model.jumps import Jump, tabled_input
from pymars._model.terms import BasisFunction, Terms
from pymars._numeric.arrays import Floats


@dataclass(frozen=True)
class _OnSlopes(Constraint):
    variable: int
    sign: int  # +1 or -1

    @abstractmethod
    def held(self, factors: Sequence[Factor], column: Column) -> Floats:
        """What must not be negative, for each factor alone, (n_places, n_factors)."""

    def inequalities(self, pool: Terms, columns: Sequence[Column]) -> Inequalities | None:
        if self.variable in map(tabled_input, pool):
            raise ValueError(
                f"{self.option} on {columns[self.variable].name!r} cannot hold in a table of its "
                "levels. Use sets of them."
            )
        factors = (f for term in pool for f in term.hinges if isinstance(f, Curve | LevelSet))
        if any(factor.variable == self.variable for factor in factors):
            return _AtCorners(self, pool, columns)
        return None

    def clipped_inputs(self, terms: Terms) -> set[int]:
        sharing = (term for term in terms if self.variable in term.variables)
        return {j for term in sharing for j in term.variables} - {self.variable}


class Monotone(_OnSlopes):
    option = "monotonic_cst"

    @property
    def shape(self) -> str:
        return "increasing" if self.sign > 0 else "decreasing"

    def held(self, factors: Sequence[Factor], column: Column) -> Floats:
        """The slope between each two knots, and the rise at each step or to each ordered level."""
        if sets := [factor for factor in factors if isinstance(factor, LevelSet)]:
            inside = [[level in one.levels for one in sets] for level in column.levels[:-1]]
            rises = np.diff(np.array(inside, dtype=np.float64).reshape(-1, len(sets)), axis=0)
            return self.sign * rises
        return self.sign * np.vstack(_slopes_and_jumps(factors))


class Convex(_OnSlopes):
    option = "convex_cst"
    needs_whole_line = True

    @property
    def shape(self) -> str:
        return "convex" if self.sign > 0 else "concave"

    def held(self, factors: Sequence[Factor], column: Column) -> Floats:
        """The change of slope at each knot. A step must neither rise nor fall."""
        slopes, jumps = _slopes_and_jumps(factors)
        return np.vstack([self.sign * np.diff(slopes, axis=0), jumps, -jumps])


class _AtCorners:
    """What a constraint holds along one input, as a linear function of the pool's coefficients."""

    def __init__(self, constraint: _OnSlopes, pool: Terms, columns: Sequence[Column]) -> None:
        variable, self.option = constraint.variable, constraint.option
        factors = {
            m: factor
            for m, term in enumerate(pool)
            for factor in term.hinges
            if factor.variable == variable and isinstance(factor, Curve | LevelSet)
        }
        for factor in (f for m in factors for f in pool[m].hinges):
            cause = "periodic_features" if columns[factor.variable].cycles else factor._curved_by
            if cause:
                raise ValueError(
                    f"{self.option} on {columns[variable].name!r} cannot hold in a term with a "
                    f"factor that needs {cause}."
                )
        by_interval = constraint.held(list(factors.values()), columns[variable])
        slopes = np.zeros((len(by_interval), len(pool)))  # of each term's factor
        slopes[:, list(factors)] = by_interval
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


def _slopes_and_jumps(factors: Sequence[Factor]) -> tuple[Floats, Floats]:
    """A row for each interval between two knots, and one for each step; a column a factor."""
    corners = [factor._corner or (-math.inf, 1) for factor in factors]
    knots, directions = np.array(corners).T
    is_step = np.array([isinstance(factor, Jump) for factor in factors])
    lower_ends = np.unique([-math.inf, *knots[~is_step]])[:, None]
    slopes = directions * ((lower_ends >= knots) == (directions > 0)) * ~is_step
    jumps = directions * (np.unique(knots[is_step])[:, None] == knots) * is_step
    return slopes, jumps


def _corner_values(terms: Terms, columns: Sequence[Column]) -> Floats:
    """Terms that share their inputs, at every corner of their grid: (n_terms, n_corners)."""
    axes: dict[int, list[float]] = {}
    for j in terms[0].variables:
        column = columns[j]
        if column.is_categorical:
            axes[j] = list(range(len(column.levels) + 1))
        else:
            knots = {knot for term in terms for k, knot, _ in term.get_knot_info() if k == j}
            steps = (f for term in terms for f in term.hinges if isinstance(f, Jump))
            knots |= {math.nextafter(step.knot, -math.inf) for step in steps if step.variable == j}
            gaps = column.marked(
                np.array([*column.specials, *([math.nan] if column.has_gaps else [])])
            )
            axes[j] = [column.low, column.high, *sorted(knots), *gaps]
    corners = np.array(list(product(*axes.values())), dtype=np.float64)
    x = np.zeros((len(columns), len(corners)))
    x[list(axes)] = corners.T
    return np.unique(Compiler(columns)(terms).design(x), axis=1)
