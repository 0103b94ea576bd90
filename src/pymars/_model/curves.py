"""Factors that curve without a corner: peaks and weekdays, which repeat, and powers."""

import math
from dataclasses import dataclass

import numpy as np

from pymars._data.columns import Column, Notation
from pymars._data.cycles import WEEK_SHIFT, WEEKDAYS, Cycle, fixed_offset
from pymars._model import expressions as ex
from pymars._model.expressions import Scope
from pymars._model.factors import Curve, Factor, Instruction
from pymars._numeric.arrays import Floats
from pymars._numeric.kernels.terms import LEVELS, PEAK, POWER

MAX_EXPONENT = 12


@dataclass(frozen=True)
class _Position(Curve):
    """Worked out once for all the factors on a cycle, and handed to the kernels as an input."""

    variable: int
    cycle: Cycle
    gap_fill: float | None

    def __call__(self, X: Floats) -> Floats:
        return self.cycle.position(X[:, self.variable])


@dataclass(frozen=True)
class Periodic(Curve):
    """A function of the input's position in a cycle."""

    variable: int
    cycle: Cycle

    def at(self, positions: Floats) -> Floats:
        raise NotImplementedError

    def __call__(self, X: Floats) -> Floats:
        return self.at(self.cycle.position(X[:, self.variable]))

    @property
    def _source(self) -> Factor:
        return _Position(self.variable, self.cycle, self.gap_fill)

    def _problem_with(self, column: Column) -> str | None:
        if self.cycle not in column.cycles:
            return f"a factor has a cycle that column {column.name!r} lacks"
        return super()._problem_with(column)

    def _position(self, scope: Scope) -> ex.Definition:
        cycle, name = self.cycle, scope.columns[self.variable].name
        x: ex.Expression = scope.input(self.variable, self.gap_fill)
        if cycle.zone and (lead := fixed_offset(cycle.zone)) != 0:
            x = ex.Local(x, cycle.zone, name) if lead is None else ex.plus(x, lead)
        if cycle.name == "week":
            x = ex.Call("floor", (ex.plus(x, WEEK_SHIFT),))
        elif cycle.rate != 1:
            x = ex.Product((ex.Number(cycle.rate), x))
        position = ex.Call("mod", (x, ex.Number(cycle.length)))
        return scope.step("position", position, name, cycle.words, meaning=f"{name} {cycle.words}")


@dataclass(frozen=True)
class Peak(Periodic, kind="peak"):
    """A raised cosine: 1 at `centre`, and 0 from `width` away on either side, round the wrap.

    With a width of half the cycle it is a plain sinusoid.
    """

    centre: float
    width: float
    gap_fill: float | None = None
    _curved_by = "periodic_features"

    def at(self, positions: Floats) -> Floats:
        return (1 + np.cos(self._angles(positions))) / 2

    def _slope(self, X: Floats, column: Column) -> Floats:
        angles = self._angles(self.cycle.position(X[:, self.variable]))
        steepest = math.pi * self.cycle.rate / (2 * self.width)
        return np.where(np.abs(angles) < math.pi, -steepest * np.sin(angles), 0.0)

    def _instruction(self, column: Column) -> Instruction:
        return PEAK, (self.centre, self.width, self.cycle.length, 0)

    def _label(self, notation: Notation) -> str:
        place = f"{self.centre:.10g} +/- {self.width:.10g}"
        return f"peak({notation.name(self.variable)} {self.cycle.words}; {place})"

    def _expression(self, scope: Scope) -> ex.Expression:
        length, name = self.cycle.length, scope.columns[self.variable].name
        turned = ex.plus(self._position(scope), length / 2 - self.centre)
        away = ex.plus(ex.Call("mod", (turned, ex.Number(length))), -length / 2)
        share = ex.Quotient(ex.Call("abs", (away,)), ex.Number(self.width))
        ramp = scope.step("ramp", ex.maximum(ex.ZERO, ex.difference(ex.ONE, share)), name)
        sine = ex.Call("sin", (ex.Product((ex.Number(math.pi / 2), ramp)),))
        return scope.step("bend", ex.Call("square", (sine,)), name)

    def _problem_with(self, column: Column) -> str | None:
        length = self.cycle.length
        if not (0 <= self.centre < length and 0 < self.width <= length / 2):
            return (
                f"a peak on {column.name!r} needs a centre from 0 to below {length:g}, and a width "
                f"above 0 and at most {length / 2:g}"
            )
        if self.cycle.name == "week":
            return f"a week of {column.name!r} has days, and no peaks"
        return super()._problem_with(column)

    def _angles(self, positions: Floats) -> Floats:
        half = self.cycle.length / 2
        away = (positions - self.centre + half) % self.cycle.length - half
        return np.asarray(math.pi * np.clip(away / self.width, -1, 1))


@dataclass(frozen=True)
class Weekdays(Periodic, kind="weekdays"):
    """1 on some days of the week, else 0."""

    days: tuple[int, ...]  # Monday is 0
    gap_fill: float | None = None
    _curved_by = "periodic_features"

    def at(self, positions: Floats) -> Floats:
        return np.isin(positions, self.days).astype(np.float64)

    def _slope(self, X: Floats, column: Column) -> Floats:
        return np.zeros(len(X))

    def _instruction(self, column: Column) -> Instruction:
        return LEVELS, [day in self.days for day in range(len(WEEKDAYS))]

    def _label(self, notation: Notation) -> str:
        listed = ", ".join(WEEKDAYS[day] for day in self.days)
        return f"[{notation.name(self.variable)} {self.cycle.words} in {{{listed}}}]"

    def _expression(self, scope: Scope) -> ex.Expression:
        position = self._position(scope)
        names = [WEEKDAYS[day] for day in self.days]
        distances = (ex.Call("abs", (ex.plus(position, -day),)) for day in self.days)
        value = ex.maximum(ex.ZERO, *(ex.difference(ex.ONE, distance) for distance in distances))
        meaning = f"[{position.meaning} is {' or '.join(names)}]"
        return scope.step("bend", value, scope.columns[self.variable].name, *names, meaning=meaning)

    def _problem_with(self, column: Column) -> str | None:
        if self.cycle.name != "week" or not set() < set(self.days) <= set(range(len(WEEKDAYS))):
            return f"a factor on {column.name!r} needs some days of a week"
        return super()._problem_with(column)


@dataclass(frozen=True)
class Power(Curve, kind="power"):
    """`((x - origin) / scale) ** exponent`, whose base runs from -1 to 1 over the training rows."""

    variable: int
    origin: float
    scale: float
    exponent: int
    gap_fill: float | None = None
    _curved_by = "smooth=True"

    def __call__(self, X: Floats) -> Floats:
        return self._base(X) ** self.exponent

    def _slope(self, X: Floats, column: Column) -> Floats:
        return self.exponent / self.scale * self._base(X) ** (self.exponent - 1)

    def _instruction(self, column: Column) -> Instruction:
        return POWER, (self.origin, self.scale, self.exponent, self._in_gap)

    def _label(self, notation: Notation) -> str:
        difference = notation.difference(self.variable, self.origin, 1)
        return f"(({difference}) / {self.scale:.6g})^{self.exponent}"

    def _expression(self, scope: Scope) -> ex.Expression:
        beyond = scope.beyond(self.variable, self.origin, 1, self.gap_fill)
        name = scope.columns[self.variable].name
        base = scope.step("ramp", ex.Quotient(beyond, ex.Number(self.scale)), name)
        return ex.Call("power", (base, ex.Number(self.exponent)))

    def _problem_with(self, column: Column) -> str | None:
        if not (0 < self.scale < math.inf and 2 <= self.exponent <= MAX_EXPONENT):
            return (
                f"a power of {column.name!r} needs a scale above 0, and an exponent from 2 to "
                f"{MAX_EXPONENT}"
            )
        return super()._problem_with(column)

    def _base(self, X: Floats) -> Floats:
        return (X[:, self.variable] - self.origin) / self.scale
