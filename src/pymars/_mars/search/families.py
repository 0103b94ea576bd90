"""The powers, peaks and weekdays that the search may choose from, and their sums over rows."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from scipy import sparse

from pymars._data.columns import Column
from pymars._data.cycles import WEEKDAYS, Cycle
from pymars._mars.search.grid import Grid
from pymars._mars.search.rules import Rules
from pymars._model.curves import MAX_EXPONENT, Peak, Periodic, Power, Weekdays
from pymars._model.factors import Factor, Linear
from pymars._model.terms import BasisFunction
from pymars._numeric.arrays import Flags, Floats

_CENTRES = 48  # in a cycle
_WIDTHS = 1, 2, 3, 4, 6, 8, 12, 16, 20  # in the steps between those; and half the cycle
_COUNTED = 60  # a whole period up to this may count weekdays, months or weeks
_CELLS = 10  # in a step, to which positions are rounded while candidates are compared
_NEAR_THE_TOP = 0.45  # a peak's mean height on its own rows, which is 0.75 if they lie evenly
_LEAP = 2  # by which a power may exceed those that its parent has


class CandidateFamily(ABC):
    """A short list of factors on one input, any of which may multiply a parent."""

    factors: Sequence[Factor]
    least_new: float  # the share of a candidate's squared length that must lie outside the basis

    def __init__(self, variable: int, column: Column) -> None:
        self.variable, self._fill = variable, column.median

    def products(self, x: Floats, plain: Floats, squared: Floats) -> tuple[Floats, Floats]:
        """The inner products of some vectors with the factors, and of others with their squares."""
        values = x[self.variable]
        return self._products(np.where(np.isnan(values), self._fill, values), plain, squared)

    @abstractmethod
    def _products(self, x: Floats, plain: Floats, squared: Floats) -> tuple[Floats, Floats]: ...

    @abstractmethod
    def allowed(self, totals: Floats, squares: Floats, least_rows: float) -> Flags:
        """Given the sums of the factors and of their squares, over a parent's rows."""

    def may_repeat_in(self, parent: BasisFunction) -> bool:
        """Whether a parent that reads this input already may be multiplied."""
        return False

    def unlock(self, is_offered: Flags, is_spanned: Flags) -> None:  # noqa: B027
        """Offer each parent more factors, in place, given those that the basis has for it."""


class Powers(CandidateFamily):
    """A parent takes them roughly in order, as a series does."""

    least_new = 1e-9

    def __init__(self, variable: int, column: Column) -> None:
        super().__init__(variable, column)
        self._origin, self._scale = column.low / 2 + column.high / 2, (column.high - column.low) / 2
        powers = (Power(variable, self._origin, self._scale, p) for p in range(2, MAX_EXPONENT + 1))
        self.factors = [Linear(variable, self._origin), *powers]

    def _products(self, x: Floats, plain: Floats, squared: Floats) -> tuple[Floats, Floats]:
        values = np.vander((x - self._origin) / self._scale, MAX_EXPONENT + 1, True)[:, 1:]
        return plain @ values, squared @ values**2

    def allowed(self, totals: Floats, squares: Floats, least_rows: float) -> Flags:
        return np.arange(MAX_EXPONENT) < _LEAP

    def unlock(self, is_offered: Flags, is_spanned: Flags) -> None:
        exponents = np.arange(1, MAX_EXPONENT + 1)
        is_offered |= exponents <= (is_spanned * exponents).max(axis=1, keepdims=True) + _LEAP


class Periodics(CandidateFamily):
    least_new = 1e-3  # any less may be no more than the rounding of positions

    def __init__(self, variable: int, column: Column, cycle: Cycle, least_width: float) -> None:
        super().__init__(variable, column)
        self._cycle = cycle
        self.factors, self._values = _periodic_factors(variable, cycle)
        widths = [f.width if isinstance(f, Peak) else math.inf for f in self.factors]
        self._is_offered = np.array(widths) >= least_width

    def _products(self, x: Floats, plain: Floats, squared: Floats) -> tuple[Floats, Floats]:
        n_cells = len(self._values)
        cells = np.rint(self._cycle.position(x) / self._cycle.length * n_cells).astype(int)
        rows = np.ones(len(x)), cells % n_cells, np.arange(len(x) + 1)
        in_cell = sparse.csr_array(rows, shape=(len(x), n_cells))
        return plain @ in_cell @ self._values, squared @ in_cell @ self._values**2

    def allowed(self, totals: Floats, squares: Floats, least_rows: float) -> Flags:
        # Rows that touch only a peak's foot would give it any height.
        has_rows = (totals >= least_rows / 2) & (squares >= _NEAR_THE_TOP * totals)
        return self._is_offered & has_rows

    def may_repeat_in(self, parent: BasisFunction) -> bool:
        factors = (f for f in parent.hinges if f.variable == self.variable)
        return not any(isinstance(f, Periodic) and f.cycle == self._cycle for f in factors)


def families_for(grid: Grid, rules: Rules) -> list[CandidateFamily]:
    families: list[CandidateFamily] = []
    for j, column in enumerate(grid.columns):
        widths = grid.knots[j].least_widths or (0.0,) * len(column.cycles)
        families += [
            Periodics(j, column, *pair) for pair in zip(column.cycles, widths, strict=True)
        ]
        if rules.powers and not column.cycles and len(grid.knots[j].searched):
            families.append(Powers(j, column))
    return [
        family for family in families if rules.inputs is None or family.variable in rules.inputs
    ]


@lru_cache(maxsize=64)
def _periodic_factors(variable: int, cycle: Cycle) -> tuple[list[Periodic], Floats]:
    """With their values, (n_cells, n_factors). The broadest come first, and so win ties."""
    factors: list[Periodic]
    if cycle.name == "week":
        positions = np.arange(len(WEEKDAYS), dtype=np.float64)
        runs = (np.roll(positions, -first)[:n] for n in (3, 2, 1) for first in range(len(WEEKDAYS)))
        factors = [Weekdays(variable, cycle, tuple(sorted(map(int, run)))) for run in runs]
    else:
        n_centres, half = _CENTRES, cycle.length / 2
        if cycle.length % 1 == 0 and cycle.length <= _COUNTED:  # then every half unit is a centre
            n_centres = int(2 * cycle.length * math.ceil(_CENTRES / 2 / cycle.length))
        positions = np.arange(_CELLS * n_centres) * cycle.length / (_CELLS * n_centres)

        def length(steps: int) -> float:
            exact = steps * cycle.length / n_centres
            return float(round(exact) if cycle.name == "year" else f"{exact:.10g}")

        factors = [
            Peak(variable, cycle, length(centre), width)
            for width in (half, *map(length, reversed(_WIDTHS)))
            for centre in range(n_centres)
        ]
    return factors, np.column_stack([factor.at(positions) for factor in factors])
