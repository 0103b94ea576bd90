"""Powers of one input, for functions that curve without a corner."""

import math
from dataclasses import dataclass

from pymars._data.columns import Column
from pymars._data.notation import Notation
from pymars._model import expressions as ex
from pymars._model.factors import Curve, Instruction
from pymars._model.scope import Scope
from pymars._numeric.arrays import Floats
from pymars._numeric.kernels.terms import POWER

MAX_EXPONENT = 12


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
