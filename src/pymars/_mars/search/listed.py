"""The running score of every parent times every factor of the candidate families.

As for knots, each candidate's squared length outside the basis is kept, and falls with each new
unit column. A step takes one pass over the rows.
"""

from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from pymars._data.columns import Column
from pymars._data.rows import Shard, Sums, add_up
from pymars._mars.search.basis import Basis
from pymars._mars.search.families import CandidateFamily, Powers
from pymars._mars.search.rules import Rules, multiplied
from pymars._mars.search.split import Split
from pymars._model.curves import Power
from pymars._model.equation import Program
from pymars._model.factors import Linear
from pymars._model.terms import BasisFunction
from pymars._numeric.arrays import Flags, Floats
from pymars._numeric.kernels.scores import TIE

_RIVALS = 4  # powers, which a knot must beat to count as a corner
_CHANCE = 5  # times the penalty for a term: what the best of many knots gains from noise


class _Pass(NamedTuple):
    families: Sequence[CandidateFamily]
    program: Program
    units: Floats  # the new unit columns, as combinations of the terms
    coefficients: Floats
    parents: Program
    n_old: int  # the parents that earlier passes saw, which come first


class ListedCandidates:
    def __init__(
        self, families: Sequence[CandidateFamily], columns: Sequence[Column], rules: Rules
    ) -> None:
        self._families, self._columns, self._rules = families, columns, rules
        self._factors = [factor for family in families for factor in family.factors]
        ends = list(accumulate((len(family.factors) for family in families), initial=0))
        self._places = [slice(*pair) for pair in pairwise(ends)]
        self._least_new = np.repeat([family.least_new for family in families], np.diff(ends))
        self._parents: dict[BasisFunction, None] = {}
        self._rank = 0
        self._norms = self._left = self._gains = np.empty((0, ends[-1]))
        self._is_open = self._is_offered = np.empty((0, ends[-1]), dtype=bool)

    def update(self, basis: Basis) -> None:
        """Catch up with the basis, which may have new terms or new targets."""
        old = self._parents
        rank, n_targets = basis.explained.shape
        width = len(self._factors)
        found = (parent for term in basis.terms[self._rank :] for parent in self._parents_in(term))
        parents = old | dict.fromkeys(found)
        units = basis.directions[self._rank :]
        new = list(parents)[len(old) :]
        program = basis.compile(tuple(parents))
        request = _Pass(self._families, basis.program, units, basis.coefficients, program, len(old))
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
        pulls = np.concatenate([of_old[:, -n_targets:], of_new[:, -n_targets:]])
        is_new = self._left > self._least_new * self._norms
        self._unlock(~is_new)
        is_usable = is_new & self._is_open & self._is_offered
        self._gains = (pulls**2).sum(axis=1) / np.where(is_usable, self._left, np.inf)

    def proposals(self) -> Iterator[Split]:
        """From the best down. Ties go to the earliest parent and factor."""
        gains, parents = self._gains.copy(), list(self._parents)
        while (best := gains.max()) > 0:
            p, k = divmod(int((gains >= best * (1 - TIE)).argmax()), len(self._factors))
            parent, factor, gains[p, k] = parents[p], self._factors[k], 0.0
            if self._rules.accepts(parent, factor):
                yield Split(parent, factor.variable, None, float(best), factor=factor)

    def is_smooth(self, split: Split, basis: Basis, freedom_penalty: float) -> bool:
        """Whether the next few powers of a knot's input gain as much as it does, but for chance."""
        if split.knot is None:
            return False
        for family in self._families:
            if isinstance(family, Powers) and family.variable == split.column:
                terms = (
                    multiplied(split.parent, factor, self._columns) for factor in family.factors
                )
                rivals = tuple(term for term in terms if term not in basis.terms)[:_RIVALS]
                chance = _CHANCE * freedom_penalty * (1 - split.gain / basis.rss) + TIE * split.gain
                return bool(rivals) and basis.extension(rivals).gain + chance >= split.gain
        return False

    def _parents_in(self, term: BasisFunction) -> Iterator[BasisFunction]:
        """The term, and what is left of it without each power, which another may then replace."""
        if self._rules.can_be_parent(term):
            yield term
        if not self._rules.powers or not self._rules.frozen.isdisjoint(term.variables):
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
        spans = self._rules.spans
        open_inputs = self._rules.open_inputs(parent, len(self._columns))
        is_open, is_offered = np.zeros((2, len(self._factors)), dtype=bool)
        for family, place in zip(self._families, self._places, strict=True):
            repeats = family.variable in parent.variables and family.may_repeat_in(parent)
            is_open[place] = open_inputs[family.variable] or repeats
            least_rows = spans.at_ends(interaction=parent.degree > 0)
            is_offered[place] = family.allowed(totals[place], squares[place], least_rows)
        is_open &= spans.allow_parent(parent, n_rows, n_samples)
        self._is_open = np.vstack([self._is_open, is_open])
        self._is_offered = np.vstack([self._is_offered, is_offered])

    def _unlock(self, is_spanned: Flags) -> None:
        for family, place in zip(self._families, self._places, strict=True):
            family.unlock(self._is_offered[:, place], is_spanned[:, place])


def _sums(shard: Shard, request: _Pass) -> Sums:
    """Inner products with the factors, and with their squares; and each new parent's rows.

    The first are of each old parent times the new unit columns and the residuals, of each new one
    times the terms and the residuals, and of the new ones' supports. The second are of the new
    ones' squares, and of their supports.
    """
    families, program, units, coefficients, parents, n_old = request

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
        parts = zip(*(family.products(block.x, plain, squared) for family in families), strict=True)
        return *map(np.hstack, parts), supports.sum(axis=1)

    return add_up(map(of_block, shard.blocks()))
