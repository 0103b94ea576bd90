"""Shapes that the fitted function must have, as linear inequalities on its coefficients.

A constraint asks that A b >= 0, where A has too many rows to list. So it only names the rows that
given coefficients break, and those are added until none is broken: a cutting-plane method. Each
round projects the free minimum onto the rows so far, by non-negative least squares on the dual.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar, Protocol

import numpy as np
from scipy.optimize import nnls

from pymars._data.columns import Column
from pymars._glm.newton import FREE, Expansion, Regulariser
from pymars._model.terms import BasisFunction, Terms
from pymars._numeric.arrays import Floats
from pymars._numeric.solver import column_norms, gram_factor, invert_triangle

# What holds the coefficients of any subset of one pool of terms.
Regularisers = Callable[[Terms], Regulariser]

_SLACK = 1e-11  # relative to the parts that make up a row of A b
_BREACH = 1e-7  # the same, for a row of A b that is wrong by more than rounding can excuse
_MET = 1e-13  # of the free solution, for a row that the solver has already met
_MAX_ROUNDS = 200
_DAMPINGS = 0.0, 1e-8, 1e-4, 1.0


class Inequalities(Protocol):
    """One constraint on one pool of terms."""

    option: str  # the estimator's parameter that asked for it, for messages

    def broken(self, coefficients: Floats, slack: float) -> Floats:
        """Rows of A, (n_rows, n_terms), that these break by more than the share `slack`."""


class Constraint(ABC):
    """A shape along one input."""

    variable: int
    option: ClassVar[str]  # the estimator's parameter that asks for it
    needs_whole_line: ClassVar = False  # whether limits on its input, or on a sum, would break it

    @property
    @abstractmethod
    def shape(self) -> str:
        """The word for it, as a model records it and a summary prints it."""

    @abstractmethod
    def inequalities(self, pool: Terms, columns: Sequence[Column]) -> Inequalities | None:
        """What it asks of these terms' coefficients, if anything."""

    @abstractmethod
    def clipped_inputs(self, terms: Terms) -> set[int]:
        """The inputs that must be held to their training range, for it to hold beyond the data."""


def unlimited_inputs(constraints: Sequence[Constraint]) -> set[int]:
    """Those whose constraints need the whole line."""
    return {constraint.variable for constraint in constraints if constraint.needs_whole_line}


@dataclass(frozen=True)
class ConstraintSet:
    """All of a fit's constraints, on its columns. It is false if there are none."""

    constraints: tuple[Constraint, ...] = ()
    columns: tuple[Column, ...] = ()
    given: Mapping[BasisFunction, float] = field(default_factory=dict)  # further terms, not fitted

    def __bool__(self) -> bool:
        return bool(self.constraints)

    def on_subsets(self, pool: Terms) -> Regularisers:
        known = np.array([0.0] * len(pool) + [*self.given.values()])
        pool = (*pool, *self.given)
        asked = (constraint.inequalities(pool, self.columns) for constraint in self.constraints)
        inequalities = [system for system in asked if system is not None]
        if not inequalities:
            return lambda terms: FREE
        positions = {term: position for position, term in enumerate(pool)}
        binding: dict[int, Floats] = {}
        return lambda terms: _Projection(
            inequalities, [positions[term] for term in terms], known, binding
        )

    def on(self, terms: Terms) -> Regulariser:
        return self.on_subsets(terms)(terms) if self else FREE

    def clip(self, columns: tuple[Column, ...], terms: Terms) -> tuple[Column, ...]:
        """The columns, clipped or not as the constraints need them to be."""
        clipped = {j for constraint in self.constraints for j in constraint.clipped_inputs(terms)}
        free = unlimited_inputs(self.constraints)
        if both := sorted(free & clipped):
            raise ValueError(
                f"convex_cst cannot hold on {columns[both[0]].name!r} in a product with another "
                "constrained input."
            )
        return tuple(
            replace(column, clipped=j in clipped, reach=None)
            if j in clipped | free and not (column.is_categorical or column.cycles)
            else column
            for j, column in enumerate(columns)
        )


class _Projection(Regulariser):
    """Least squares on some of a pool's terms, subject to the inequalities on the pool.

    `binding` holds, for each output, the rows that bound the last solution. The subsets of one pool
    share it, since the next solution mostly needs the same ones. `known` has the coefficients of
    the pool's other terms, which are 0 unless they were given.
    """

    def __init__(
        self,
        inequalities: list[Inequalities],
        members: list[int],
        known: Floats,
        binding: dict[int, Floats],
    ) -> None:
        self._inequalities = inequalities
        self._members = np.array(members)
        self._known = known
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
        options = " and ".join(sorted({system.option for system in self._inequalities}))
        if self._known.any():
            raise ValueError(f"fix breaks {options}. Change it, or remove that constraint.")
        raise ValueError(
            f"{options} could not be met, since the terms are nearly dependent. Lower max_terms or "
            "max_degree."
        )

    def _project(
        self, output: int, hessian: Floats, gradient: Floats, start: Floats
    ) -> tuple[Floats, bool]:
        """Project the free minimum onto the constraints, by way of the dual problem."""
        factor = gram_factor(hessian)
        inverse = invert_triangle(factor)
        lengths = np.sqrt(hessian.diagonal())
        free = point = factor @ start + inverse.T @ gradient
        rows = self._binding.get(output, np.empty((0, len(self._known))))
        for _ in range(_MAX_ROUNDS):
            if len(rows):
                normals = inverse.T @ rows[:, self._members].T
                sizes = column_norms(normals)
                normals /= sizes
                multipliers = _multipliers(normals, free, rows @ self._known / sizes)
                point, self._binding[output] = free + normals @ multipliers, rows[multipliers > 0]
            solution = inverse @ point
            # What the constraints hold at 0 would otherwise be rounding error of either sign.
            solution[np.abs(solution) * lengths < _SLACK * np.linalg.norm(free[1:])] = 0.0
            cuts = self._broken(solution, _SLACK)
            if not len(cuts):
                return solution, True
            normals = inverse.T @ cuts[:, self._members].T
            heights = point @ normals + cuts @ self._known
            cuts = cuts[heights < -_MET * np.linalg.norm(free[1:]) * column_norms(normals)]
            if not len(cuts):
                break
            rows = np.vstack([rows, cuts])
        return solution, False

    def _broken(self, coefficients: Floats, slack: float) -> Floats:
        padded = self._known.copy()
        padded[self._members] = coefficients
        return np.concatenate([system.broken(padded, slack) for system in self._inequalities])


def _multipliers(normals: Floats, free: Floats, margins: Floats) -> Floats:
    """The m for which z = free + normals m is the nearest point with normals' z + margins >= 0.

    With margins it is Lawson and Hanson's least distance problem, and m is 0 if no point will do.
    """
    limit = 100 * len(margins)
    if not margins.any():
        return np.asarray(nnls(normals, -free, maxiter=limit)[0])
    needs = -(free @ normals + margins)
    scale = np.abs(needs).max() or 1.0
    last = np.append(np.zeros(len(free)), 1.0)
    shares = nnls(np.vstack([normals, needs / scale]), last, maxiter=limit)[0]
    left = 1 - shares @ needs / scale
    return np.asarray(shares * (scale / left if left > _SLACK else 0.0))
