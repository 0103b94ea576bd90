"""The kinds of factor that a term multiplies together."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pymars._core.arrays import Floats
from pymars._core.frames import numeric_matrix, to_pandas
from pymars._core.levels import Level, match, other_precision
from pymars._model.columns import content_of_levels
from pymars._model.sealing import Sealable


class Factor:
    """A function of one input, the column numbered `variable`."""

    variable: int

    def evaluate(self, X: Any) -> Floats:
        """The factor's value on each row of an array or a data frame."""
        raise NotImplementedError

    @property
    def key(self) -> Hashable:
        """Identifies the factor, whichever fit it comes from."""
        return (type(self).__name__, *vars(self).values())


class HingeFunction(Factor, Sealable):
    """`max(0, direction * (X[:, variable] - knot))`.

    A subclass that overrides `__call__` is a new kind of factor. List it in an estimator's
    `hinge_types`, and the search will try it at each knot in both directions.

    Parameters
    ----------
    variable : int
        The column's position.
    knot : float
    direction : {1, -1}
    """

    knot: float
    direction: int
    _defining = ("variable", "knot", "direction")

    def __init__(self, variable: int, knot: float, direction: int) -> None:
        if not isinstance(variable, (int, np.integer)) or variable < 0:
            raise ValueError(f"variable must be a column's position; got {variable!r}.")
        if direction not in (1, -1):
            raise ValueError(f"direction must be +1 or -1; got {direction!r}.")
        vars(self).update(variable=int(variable), knot=float(knot), direction=int(direction))

    def __call__(self, X: Floats) -> Floats:
        """The factor's value on each row of a matrix of floats."""
        return np.maximum(0.0, self.direction * (X[:, self.variable] - self.knot))

    def evaluate(self, X: Any) -> Floats:
        """The factor's value on each row of an array or a data frame."""
        matrix = numeric_matrix(X)
        values = np.asarray(self(matrix), dtype=np.float64)
        if values.shape != (len(matrix),):
            raise ValueError(
                f"{type(self).__name__}.__call__ must return one value a row; got shape "
                f"{values.shape} for {len(matrix)} rows."
            )
        return values

    @property
    def key(self) -> Hashable:
        # A custom class stands for itself, since two can have the same name.
        kind: Any = "HingeFunction" if type(self) is HingeFunction else type(self)
        return (kind, self.variable, self.knot, self.direction)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, HingeFunction) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.variable}, {self.knot!r}, {self.direction:+d})"


@dataclass(frozen=True)
class CubicHinge(Factor):
    """A hinge whose corner is rounded between the side knots `lower` and `upper`.

    With u = direction * (x - foot) / (upper - lower), it is 0 for u <= 0, the plain hinge for
    u >= 1, and `u^2 (square + cube * u)` between (Friedman 1991, eq. 34 and 35).
    """

    variable: int
    knot: float
    direction: int
    lower: float
    upper: float

    @property
    def shape(self) -> tuple[float, float, float, float]:
        """foot, width, square and cube."""
        foot, head = (self.lower, self.upper)[:: self.direction]
        width, height = self.upper - self.lower, self.direction * (head - self.knot)
        return foot, width, 3 * height - width, width - 2 * height

    def evaluate(self, X: Any) -> Floats:
        x = numeric_matrix(X)[:, self.variable]
        foot, width, square, cube = self.shape
        u = np.clip(self.direction * (x - foot) / width, 0.0, 1.0)
        return np.where(u >= 1, self.direction * (x - self.knot), u * u * (square + cube * u))


@dataclass(frozen=True)
class Linear(Factor):
    """`x - origin`, where the origin is the column's training minimum."""

    variable: int
    origin: float

    def evaluate(self, X: Any) -> Floats:
        return numeric_matrix(X)[:, self.variable] - self.origin


@dataclass(frozen=True)
class LevelSet(Factor):
    """1 where a categorical input is one of `levels`, else 0. The level None is a gap."""

    variable: int
    levels: tuple[Level, ...]
    freedom: float = field(default=0.0, compare=False)  # what GCV charges for finding the set

    @property
    def key(self) -> Hashable:
        return ("LevelSet", self.variable, self.levels)

    def evaluate(self, X: Any) -> Floats:
        spellings = [(other_precision(level), level) for level in self.levels]
        series, content = to_pandas(X).iloc[:, self.variable], content_of_levels(self.levels)
        return np.asarray(match(series, self.levels, content, spellings) < len(self.levels), float)


@dataclass(frozen=True)
class IsMissing(Factor):
    """1 where a numeric input has a gap, else 0."""

    variable: int

    def evaluate(self, X: Any) -> Floats:
        return np.isnan(numeric_matrix(X)[:, self.variable]).astype(np.float64)


@dataclass(frozen=True)
class IsPresent(Factor):
    """0 where a numeric input has a gap, else 1. It makes the whole term 0 there."""

    variable: int

    def evaluate(self, X: Any) -> Floats:
        return 1.0 - IsMissing(self.variable).evaluate(X)


def is_custom(factor: Factor) -> bool:
    """Whether the factor is the user's own kind, which only its Python code can evaluate."""
    return type(factor) not in (HingeFunction, Linear, LevelSet, IsMissing, IsPresent, CubicHinge)
