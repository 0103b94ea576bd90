"""The kinds of factor that a term multiplies together.

A kind is one class. It gives its value, slope, label and exported expression, and is saved as its
`kind` and its annotated fields. An instruction for the kernels is optional, and makes it faster.
These methods begin with an underscore to stay out of the way of users' subclasses.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import wraps
from typing import Any, ClassVar, Self

import numpy as np

from pymars._addresses import public
from pymars._data.cells import numeric_matrix, to_pandas
from pymars._data.columns import Column, Notation, content_of_levels
from pymars._data.levels import Level, match, other_precision
from pymars._model import expressions as ex
from pymars._model.expressions import Scope
from pymars._numeric.arrays import Floats
from pymars._numeric.kernels.terms import CUBIC, FLAG, LEVELS, RAMP

Instruction = tuple[int, Sequence[float]]  # see `_numeric/kernels/terms.py`

KINDS: dict[str, type["Factor"]] = {}

_STEP = np.finfo(np.float64).eps ** (1 / 3)  # of a difference, to balance truncation and rounding


class Factor:
    """A function of one input, the column numbered `variable`.

    The defaults here are those of a custom kind, of which nothing is known but `evaluate`.
    """

    variable: int
    _kind: ClassVar[str | None] = None  # its name in a file; None for the user's own
    _curved_by: ClassVar[str | None] = None  # the option that brings it, if its pieces are curved
    _reads_levels: ClassVar = False  # whether its input is a category

    def __init_subclass__(cls, kind: str | None = None) -> None:
        cls._kind = kind
        if kind is not None:
            KINDS[kind] = cls

    def evaluate(self, X: Any) -> Floats:
        """The factor's value on each row of an array or a data frame."""
        raise NotImplementedError

    @property
    def key(self) -> Hashable:
        """Identifies the factor, whichever fit it comes from."""
        fields = (value for name, value in vars(self).items() if name != "_specials")
        return (type(self).__name__, *(value for value in fields if value is not None))

    @property
    def _freedom(self) -> float:
        """What GCV charges for finding it, besides what it charges for a term."""
        return 0.0

    @property
    def _corner(self) -> tuple[float, int] | None:
        """The knot and the direction, if there are any."""
        return None

    @property
    def _breaks(self) -> tuple[float, ...]:
        """The values between which it is smooth."""
        return self._corner[:1] if self._corner else ()

    @property
    def _source(self) -> "Factor | None":
        """What the instruction reads, if not the input itself."""
        return None

    def _at(self, knot: float) -> "Factor":
        """The factor with its corner moved."""
        raise NotImplementedError

    def _instruction(self, column: Column) -> Instruction | None:
        return None

    def _label(self, notation: Notation) -> str:
        return repr(self)

    def _expression(self, scope: Scope) -> ex.Expression:
        raise ValueError(
            f"The model has a custom factor, {type(self).__name__} on "
            f"{scope.columns[self.variable].name!r}, which only its own Python code can evaluate. "
            "Refit without it in hinge_types to export."
        )

    def _problem_with(self, column: Column) -> str | None:
        """Why the factor, as read from a file, cannot work on this column."""
        if column.is_categorical != self._reads_levels:
            return f"a factor does not suit the {column.kind} column {column.name!r}"
        return None


class Curve(Factor):
    """A factor that needs its input's value.

    Where training had gaps or special values, `gap_fill` stands in for them: the median, so that
    they have a typical effect unless a flag says otherwise. Without one, the term is 0 in a gap.
    """

    gap_fill: float | None = None
    _specials: ClassVar[tuple[float, ...]] = ()  # its column's, where `evaluate` needs them

    def _changed(self, **fields: Any) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), **fields)
        return twin

    def __call__(self, X: Floats) -> Floats:
        """The factor's value on each row of a matrix of floats."""
        raise NotImplementedError

    def evaluate(self, X: Any) -> Floats:
        """The factor's value on each row of an array or a data frame."""
        matrix = numeric_matrix(X)
        x = matrix[:, self.variable]
        if self.gap_fill is not None and (gaps := np.isnan(x) | np.isin(x, self._specials)).any():
            matrix = matrix.copy(order="K")
            matrix[gaps, self.variable] = self.gap_fill
        values = np.asarray(self(matrix), dtype=np.float64)
        if values.shape != (len(matrix),):
            raise ValueError(
                f"{type(self).__name__}.__call__ must return one value a row; got shape "
                f"{values.shape} for {len(matrix)} rows."
            )
        return values

    def _slope(self, X: Floats, column: Column) -> Floats:
        """The derivative on each row; at a corner, the slope to the right."""
        j, ahead, behind = self.variable, X.copy(), X.copy()
        step = np.maximum(_STEP * column.bulk, 2 * np.spacing(np.abs(X[:, j])))
        ahead[:, j] += step
        behind[:, j] -= step
        return np.asarray((self(ahead) - self(behind)) / (ahead[:, j] - behind[:, j]))

    @property
    def _in_gap(self) -> float:
        if self.gap_fill is None:
            return 0.0
        return float(self(np.broadcast_to(self.gap_fill, (1, self.variable + 1)))[0])


def _writable_during(init: Callable[..., None]) -> Callable[..., None]:
    """Let a subclass's `__init__` adjust what its base class has set."""

    @wraps(init)
    def writable_init(hinge: Any, *args: Any, **kwargs: Any) -> None:
        is_outermost = "_is_writable" not in vars(hinge)
        vars(hinge)["_is_writable"] = True
        init(hinge, *args, **kwargs)
        if is_outermost:
            del vars(hinge)["_is_writable"]

    return writable_init


@public("pymars.basis")
class HingeFunction(Curve, kind="hinge"):
    """`max(0, direction * (X[:, variable] - knot))`.

    A subclass that overrides `__call__` is a new kind of factor. List it in an estimator's
    `hinge_types`, and the search will try it at each knot in both directions. The three
    parameters are read-only once `__init__` returns.

    Parameters
    ----------
    variable : int
        The column's position.
    knot : float
    direction : {1, -1}
    """

    knot: float
    direction: int

    def __init__(self, variable: int, knot: float, direction: int) -> None:
        if not isinstance(variable, (int, np.integer)) or variable < 0:
            raise ValueError(f"variable must be a column's position; got {variable!r}.")
        if direction not in (1, -1):
            raise ValueError(f"direction must be +1 or -1; got {direction!r}.")
        vars(self).update(variable=int(variable), knot=float(knot), direction=int(direction))

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "__init__" in vars(cls):
            cls.__init__ = _writable_during(cls.__init__)  # type: ignore[method-assign]

    def __setattr__(self, name: str, value: Any) -> None:
        is_set = name in ("variable", "knot", "direction", "gap_fill") and hasattr(self, name)
        if is_set and "_is_writable" not in vars(self):
            raise AttributeError(f"A hinge's {name} is read-only; build a new hinge.")
        super().__setattr__(name, value)

    def __call__(self, X: Floats) -> Floats:
        """The factor's value on each row of a matrix of floats."""
        return np.maximum(0.0, self.direction * (X[:, self.variable] - self.knot))

    @property
    def key(self) -> Hashable:
        # A custom class stands for itself, since two can have the same name.
        kind: Any = type(self) if self._kind is None else "HingeFunction"
        key = (kind, self.variable, self.knot, self.direction)
        return key if self.gap_fill is None else (*key, self.gap_fill)

    @property
    def _corner(self) -> tuple[float, int]:
        return self.knot, self.direction

    def _at(self, knot: float) -> Factor:
        return self._changed(knot=knot)

    def _slope(self, X: Floats, column: Column) -> Floats:
        if is_custom(self):
            return super()._slope(X, column)
        return np.asarray((X[:, self.variable] >= self.knot) - float(self.direction < 0))

    def _instruction(self, column: Column) -> Instruction | None:
        return None if self._kind is None else (RAMP, (self.knot, self.direction, 0, self._in_gap))

    def _label(self, notation: Notation) -> str:
        j, knot, direction = self.variable, self.knot, self.direction
        if not is_custom(self):
            return f"max(0, {notation.difference(j, knot, direction)})"
        arguments = f"{notation.name(j)}, {notation.value(j, knot)}, {direction:+d}"
        return f"{notation.class_name(type(self))}({arguments})"

    def _expression(self, scope: Scope) -> ex.Expression:
        if is_custom(self):
            return super()._expression(scope)
        beyond = scope.beyond(self.variable, self.knot, self.direction, self.gap_fill)
        return ex.maximum(ex.ZERO, beyond)

    def _problem_with(self, column: Column) -> str | None:
        return super()._problem_with(column) or _problem_with_direction(self.direction, column)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, HingeFunction) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.variable}, {self.knot!r}, {self.direction:+d})"


@dataclass(frozen=True)
class CubicHinge(Curve, kind="cubic"):
    """A hinge whose corner is rounded between the side knots `lower` and `upper`.

    With u = direction * (x - foot) / (upper - lower), it is 0 for u <= 0, the plain hinge for
    u >= 1, and `u^2 (square + cube * u)` between (Friedman 1991, eq. 34 and 35).
    """

    variable: int
    knot: float
    direction: int
    lower: float
    upper: float
    gap_fill: float | None = None
    _curved_by = "smooth=True"

    @property
    def shape(self) -> tuple[float, float, float, float]:
        """foot, width, square and cube."""
        foot, head = (self.lower, self.upper)[:: self.direction]
        width, height = self.upper - self.lower, self.direction * (head - self.knot)
        return foot, width, 3 * height - width, width - 2 * height

    @property
    def _corner(self) -> tuple[float, int]:
        return self.knot, self.direction

    @property
    def _breaks(self) -> tuple[float, ...]:
        return self.lower, self.upper

    def _at(self, knot: float) -> Factor:
        shift = knot - self.knot
        return self._changed(knot=knot, lower=self.lower + shift, upper=self.upper + shift)

    def __call__(self, X: Floats) -> Floats:
        u, (*_, square, cube) = self._progress(X), self.shape
        line = self.direction * (X[:, self.variable] - self.knot)
        return np.where(u >= 1, line, u * u * (square + cube * u))

    def _slope(self, X: Floats, column: Column) -> Floats:
        u, (_, width, square, cube) = self._progress(X), self.shape
        return self.direction * u * (2 * square + 3 * cube * u) / width

    def _instruction(self, column: Column) -> Instruction:
        return CUBIC, (self.knot, self.direction, 0, self._in_gap, *self.shape)

    def _label(self, notation: Notation) -> str:
        sides = ", ".join(notation.value(self.variable, x) for x in (self.lower, self.upper))
        return f"smooth({notation.difference(self.variable, self.knot, self.direction)}; {sides})"

    def _expression(self, scope: Scope) -> ex.Expression:
        """The cubic, which stops rising at the far side knot, plus a hinge from there on."""
        name, (_, width, square, cube) = scope.columns[self.variable].name, self.shape
        past_foot, past_head = (
            scope.beyond(self.variable, side, self.direction, self.gap_fill)
            for side in (self.lower, self.upper)[:: self.direction]
        )
        ramp = ex.clip(ex.Quotient(past_foot, ex.Number(width)), ex.ZERO, ex.ONE)
        u = scope.step("ramp", ramp, name)
        cubic = ex.Product((ex.Call("square", (u,)), ex.Sum((ex.times(square), ex.times(cube, u)))))
        return scope.step("bend", ex.Sum(((1, cubic), (1, ex.maximum(ex.ZERO, past_head)))), name)

    def _problem_with(self, column: Column) -> str | None:
        if not (self.lower <= self.knot <= self.upper and self.lower < self.upper):
            return f"a knot on {column.name!r} is not between its side knots"
        return super()._problem_with(column) or _problem_with_direction(self.direction, column)

    def _progress(self, X: Floats) -> Floats:
        foot, width, *_ = self.shape
        return np.clip(self.direction * (X[:, self.variable] - foot) / width, 0.0, 1.0)


@dataclass(frozen=True)
class Linear(Curve, kind="linear"):
    """`x - origin`, where the origin is the column's training minimum."""

    variable: int
    origin: float
    gap_fill: float | None = None

    def __call__(self, X: Floats) -> Floats:
        return X[:, self.variable] - self.origin

    def _slope(self, X: Floats, column: Column) -> Floats:
        return np.ones(len(X))

    def _instruction(self, column: Column) -> Instruction:
        return RAMP, (self.origin, 1, -math.inf, self._in_gap)

    def _label(self, notation: Notation) -> str:
        difference = notation.difference(self.variable, self.origin, 1)
        return difference if difference == notation.name(self.variable) else f"({difference})"

    def _expression(self, scope: Scope) -> ex.Expression:
        return scope.beyond(self.variable, self.origin, 1, self.gap_fill)


@dataclass(frozen=True)
class LevelSet(Factor, kind="levels"):
    """1 where a categorical input is one of `levels`, else 0. The level None is a gap."""

    variable: int
    levels: tuple[Level, ...]
    freedom: float = field(default=0.0, compare=False)  # what GCV charges for finding the set

    _reads_levels = True

    @property
    def key(self) -> Hashable:
        return ("LevelSet", self.variable, self.levels)

    @property
    def _freedom(self) -> float:
        return self.freedom

    def evaluate(self, X: Any) -> Floats:
        spellings = [(other_precision(level), level) for level in self.levels]
        series = to_pandas(X).iloc[:, self.variable]
        content = content_of_levels(self.levels)
        return np.asarray(match(series, self.levels, content, spellings) < len(self.levels), float)

    def _instruction(self, column: Column) -> Instruction:
        inside = set(self.levels)
        return LEVELS, [*(level in inside for level in column.levels), 0, 0, 0]

    def _label(self, notation: Notation) -> str:
        if self.levels == (None,):
            return IsMissing(self.variable)._label(notation)
        listed = ", ".join(map(notation.level, self.levels))
        return f"[{notation.name(self.variable)} in {{{listed}}}]"

    def _expression(self, scope: Scope) -> ex.Expression:
        column = scope.columns[self.variable]
        named = tuple(level for level in self.levels if level is not None)
        member = ex.Member(self.variable, named, column.values_matching(named), None in self.levels)
        words = ("missing" if level is None else str(level) for level in self.levels)
        return scope.step("x", member, column.name, "in", *words)

    def _problem_with(self, column: Column) -> str | None:
        n_known = len(set(self.levels).intersection(column.levels))
        if column.is_categorical and not (n_known == len(self.levels) > 0 and self.freedom >= 0):
            return f"a factor's levels do not match those of column {column.name!r}"
        return super()._problem_with(column)


@dataclass(frozen=True)
class IsMissing(Factor, kind="missing"):
    """1 where a numeric input has a gap, else 0."""

    variable: int

    def evaluate(self, X: Any) -> Floats:
        return np.isnan(numeric_matrix(X)[:, self.variable]).astype(np.float64)

    def _instruction(self, column: Column) -> Instruction:
        return FLAG, (0, 1, *[0] * len(column.specials), 0, 0)

    def _label(self, notation: Notation) -> str:
        return f"[{notation.name(self.variable)} is missing]"

    def _expression(self, scope: Scope) -> ex.Expression:
        return scope.gap(self.variable)


@dataclass(frozen=True)
class IsPresent(Factor, kind="present"):
    """0 where a numeric input has a gap, else 1. In format 1 it guards each curve with gaps."""

    variable: int

    def evaluate(self, X: Any) -> Floats:
        return 1.0 - IsMissing(self.variable).evaluate(X)

    def _instruction(self, column: Column) -> Instruction:
        return FLAG, (1, 0, *[1] * len(column.specials), 0, 0)

    def _label(self, notation: Notation) -> str:
        return f"[{notation.name(self.variable)} is present]"

    def _expression(self, scope: Scope) -> ex.Expression:
        return scope.gap(self.variable, negated=True)


def is_custom(factor: Factor) -> bool:
    """Whether the factor is the user's own kind, which only its Python code can evaluate."""
    return type(factor)._kind is None


def _problem_with_direction(direction: int, column: Column) -> str | None:
    return None if abs(direction) == 1 else f"a hinge on {column.name!r} has direction {direction}"
