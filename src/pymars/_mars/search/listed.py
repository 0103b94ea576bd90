"""Powers, peaks and weekdays: the families whose factors can simply be listed.

Each candidate's squared length outside the basis is kept, and falls with each new
unit column. A round takes one pass over the rows.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
from scipy import sparse

from pymars._data.columns import Column
from pymars._data.cycles import WEEKDAYS, Cycle
from pymars._data.rows import Shard, Sums, add_up
from pymars._mars.search.basis import Basis
from pymars._mars.search.families import CandidateFamily, Proposal, Split
from pymars._mars.search.knots import Grid
from pymars._mars.search.rules import Rules, multiplied
from pymars._model.curves import MAX_EXPONENT, Peak, Periodic, Power, Weekdays
from pymars._model.equation import Program
from pymars._model.factors import Factor, Linear
from pymars._model.terms import BasisFunction
from pymars._numeric.arrays import Flags, Floats
from pymars._numeric.kernels.scores import TIE

_CENTRES = 48  # in a cycle
_WIDTHS = 1, 2, 3, 4, 6, 8, 12, 16, 20  # in the steps between those; and half the cycle
_COUNTED = 60  # a whole period up to this may count weekdays, months or weeks
_CELLS = 10  # in a step, to which positions are rounded while candidates are compared
_NEAR_THE_TOP = 0.45  # a peak's mean height on its own rows, which is 0.75 if they lie evenly
_LEAP = 2  # by which a power may exceed those that its parent has
_RIVALS = 4  # powers, which a knot must beat to count as a corner
_CHANCE = 5  # times the penalty for a term: what the best of many knots gains from noise


class FactorList(ABC):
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


class Powers(FactorList):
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


class Periodics(FactorList):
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


def lists_for(grid: Grid, rules: Rules) -> list[FactorList]:
    lists: list[FactorList] = []
    for j, column in enumerate(grid.columns):
        widths = grid.knots[j].least_widths or (0.0,) * len(column.cycles)
        lists += [Periodics(j, column, *pair) for pair in zip(column.cycles, widths, strict=True)]
        if rules.powers and not column.cycles and len(grid.knots[j].searched):
            lists.append(Powers(j, column))
    return [listed for listed in lists if rules.inputs is None or listed.variable in rules.inputs]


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


class _Pass(NamedTuple):
    lists: Sequence[FactorList]
    program: Program
    units: Floats  # the new unit columns, as combinations of the terms
    coefficients: Floats
    parents: Program
    n_old: int  # the parents that earlier passes saw, which come first


class Listed(CandidateFamily):
    """Every parent times every factor of some short lists."""

    def __init__(
        self, lists: Sequence[FactorList], columns: Sequence[Column], rules: Rules
    ) -> None:
        super().__init__(rules)
        self._lists, self._columns = lists, columns
        self._factors = [factor for listed in lists for factor in listed.factors]
        ends = list(accumulate((len(listed.factors) for listed in lists), initial=0))
        self._places = [slice(*pair) for pair in pairwise(ends)]
        self._least_new = np.repeat([listed.least_new for listed in lists], np.diff(ends))
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._parents: dict[BasisFunction, None] = {}
        self._rank = 0
        self._norms = self._left = self._gains = np.empty((0, len(self._factors)))
        self._is_open = self._is_offered = np.empty((0, len(self._factors)), dtype=bool)

    def follow(self, basis: Basis, has_new_weights: bool) -> None:
        if has_new_weights:
            self._start_afresh()
        old = self._parents
        rank, n_targets = basis.explained.shape
        width = len(self._factors)
        found = (parent for term in basis.terms[self._rank :] for parent in self._parents_in(term))
        parents = old | dict.fromkeys(found)
        units = basis.directions[self._rank :]
        new = list(parents)[len(old) :]
        program = basis.compile(tuple(parents))
        request = _Pass(self._lists, basis.program, units, basis.coefficients, program, len(old))
        plain, squared, sizes = basis.rows.sum(_sums, request)
        of_old, of_new, totals = np.split(
            plain, [len(old) * (len(units) + n_targets), len(plain) - len(new)]
        )
        of_old = of_old.reshape(len(old), len(units) + n_targets, width)
        of_new = of_new.reshape(len(new), rank + n_targets, width)
        norms, squares = np.split(squared, 2)
        self._left = np.vstack(
            [
                self._left - (of_old[:, : len(units)] ** 2).sum(axis=1),
                norms - ((basis.directions @ of_new[:, :rank]) ** 2).sum(axis=1),
            ]
        )
        self._norms = np.vstack([self._norms, norms])
        for parent, *moments in zip(new, sizes, totals, squares, strict=True):
            self._admit(parent, basis.rows.n_samples, *moments)
        self._parents, self._rank = parents, rank
        with_residuals = np.concatenate([of_old[:, -n_targets:], of_new[:, -n_targets:]])
        is_new = self._left > self._least_new * self._norms
        self._unlock(~is_new)
        is_usable = is_new & self._is_open & self._is_offered
        self._gains = (with_residuals**2).sum(axis=1) / np.where(is_usable, self._left, np.inf)

    def others(self) -> Iterator[Proposal]:
        """The best of each list under each parent. Ties go to the earliest parent and factor."""
        gains, parents = self._gains.copy(), list(self._parents)
        while (best := gains.max()) > 0:
            p, k = divmod(int((gains >= best * (1 - TIE)).argmax()), len(self._factors))
            parent, factor, gains[p, k] = parents[p], self._factors[k], 0.0
            if self.rules.accepts(parent, factor):
                gains[p, next(place for place in self._places if k < place.stop)] = 0.0
                yield Proposal(Split(parent, factor.variable, None, float(best), factor))

    def overrules(self, split: Split, basis: Basis, freedom_penalty: float) -> bool:
        """Whether the next few powers of a knot's input gain as much as it does, but for chance."""
        if split.knot is None:
            return False
        for listed in self._lists:
            if isinstance(listed, Powers) and listed.variable == split.column:
                terms = (
                    multiplied(split.parent, factor, self._columns) for factor in listed.factors
                )
                rivals = tuple(term for term in terms if term not in basis.terms)[:_RIVALS]
                chance = _CHANCE * freedom_penalty * (1 - split.gain / basis.rss) + TIE * split.gain
                return bool(rivals) and basis.extension(rivals).gain + chance >= split.gain
        return False

    def _parents_in(self, term: BasisFunction) -> Iterator[BasisFunction]:
        """The term, and what is left of it without each power, which another may then replace."""
        if self.rules.can_be_parent(term):
            yield term
        if not self.rules.powers or not self.rules.frozen.isdisjoint(term.variables):
            return
        for factor in term.hinges:
            if isinstance(factor, Linear | Power):
                yield BasisFunction(other for other in term.hinges if other is not factor)

    def _admit(
        self,
        parent: BasisFunction,
        n_samples: float,
        n_rows: float,
        totals: Floats,
        squares: Floats,
    ) -> None:
        spans = self.rules.spans
        open_inputs = self.rules.open_inputs(parent, len(self._columns))
        is_open, is_offered = np.zeros((2, len(self._factors)), dtype=bool)
        for listed, place in zip(self._lists, self._places, strict=True):
            repeats = listed.variable in parent.variables and listed.may_repeat_in(parent)
            is_open[place] = open_inputs[listed.variable] or repeats
            least_rows = spans.at_ends(interaction=parent.degree > 0)
            is_offered[place] = listed.allowed(totals[place], squares[place], least_rows)
        is_open &= spans.allow_parent(parent, n_rows, n_samples)
        self._is_open = np.vstack([self._is_open, is_open])
        self._is_offered = np.vstack([self._is_offered, is_offered])

    def _unlock(self, is_spanned: Flags) -> None:
        for listed, place in zip(self._lists, self._places, strict=True):
            listed.unlock(self._is_offered[:, place], is_spanned[:, place])


def _sums(shard: Shard, request: _Pass) -> Sums:
    """Inner products with the factors, and with their squares; and each new parent's rows.

    The first are of each old parent times the new unit columns and the residuals, of each new one
    times the terms and the residuals, and of the new ones' supports. The second are of the new
    ones' squares, and of their supports.
    """
    lists, program, units, coefficients, parents, n_old = request

    def of_block(block: Shard) -> Sums:
        design, n = program.design(block.x), len(block.working_weights)
        residuals = block.targets - coefficients.T @ design
        old, new = np.split(parents.design(block.x), [n_old])
        supports = (new != 0) * block.counts
        for_old = np.vstack([units @ design, residuals]) * block.working_weights
        for_new = np.vstack([design, residuals]) * block.working_weights
        products = old[:, None] * for_old, new[:, None] * for_new
        plain = np.vstack([*(product.reshape(-1, n) for product in products), supports])
        squared = np.vstack([new**2 * block.working_weights, supports])
        parts = zip(*(listed.products(block.x, plain, squared) for listed in lists), strict=True)
        return *map(np.hstack, parts), supports.sum(axis=1)

    return add_up(map(of_block, shard.blocks()))
