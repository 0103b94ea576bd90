"""The families of candidates. Each proposes splits, which the search then measures on the rows.

Hinges, steps and level sets are scored from the histograms of some pairs of parent and input.
Powers and peaks are in `listed.py`.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import NamedTuple

import numpy as np

from pymars._data.columns import Column
from pymars._data.rows import Shard, Sums
from pymars._mars.search.basis import Basis
from pymars._mars.search.knots import Grid, Knots
from pymars._mars.search.pairs import Pairs
from pymars._mars.search.rules import Rules, flags_of
from pymars._model.equation import Program, evaluate_custom
from pymars._model.factors import Factor, HingeFunction, IsMissing, LevelSet, Linear
from pymars._model.jumps import Jump
from pymars._model.terms import BasisFunction
from pymars._numeric.arrays import Flags, Floats
from pymars._numeric.kernels.histograms import COUNT, WEIGHT
from pymars._numeric.kernels.levels import best_level_set
from pymars._numeric.kernels.scores import DEPENDENT, TIE

_FLAT = 1e-4  # share of the RSS that a better knot must stand to gain, for a pass to look for it
_SHARP_STEP = 10.0  # degrees of freedom; a step that gains fewer is placed to no better than a cell
_KNOTS_AT_ONCE = 64


@dataclass(frozen=True)
class Split:
    """Multiply `parent` by a pair of hinges, or by one other factor, on one column.

    Attributes
    ----------
    parent : BasisFunction
    column : int
        The input's position.
    knot : float or None
        None for any factor but a pair of hinges or a step.
    gain : float
        The fall in the loss that the search expects.
    """

    parent: BasisFunction
    column: int
    knot: float | None
    gain: float
    factor: Factor | None = None  # None for the standard hinges or, with no knot, a straight line

    def forms(self, column: Column) -> list[list[Factor]]:
        """The sets of factors that can enter, from the simplest to the full."""
        j, factor = self.column, self.factor
        flags = [] if j in self.parent.variables else flags_of(j, column)
        if isinstance(factor, LevelSet):
            return [[factor]]
        if isinstance(factor, IsMissing):  # which stands for all the flags
            return [*([flag] for flag in flags), flags]
        forms: list[list[Factor]] = [[factor or Linear(j, column.low)]]
        if self.knot is not None and isinstance(factor, Jump):
            forms = [[factor._at(self.knot)]]
        elif self.knot is not None and isinstance(factor, HingeFunction):
            forms = [[type(factor)(j, self.knot, direction) for direction in (1, -1)]]
        elif self.knot is not None:
            # If the rank has room for only one hinge it is the first: the one on the shorter side.
            first = -1 if self.knot < column.low / 2 + column.high / 2 else 1
            forms.append([HingeFunction(j, self.knot, direction) for direction in (first, -first)])
        return [[*flags, *form] for form in ([], *forms)] if flags else forms


class Proposal(NamedTuple):
    """A split, and what its family knows that can save work."""

    split: Split
    line_gain: float | None = None  # of the form with no knot; -1 if the model has that line
    nearby: Knots | None = None  # knots that the grid skipped, if they could gain much more


class CandidateFamily:
    """One kind of candidate. It overrides `in_pairs` or `others`."""

    def __init__(self, rules: Rules) -> None:
        self.rules = rules

    def follow(self, basis: Basis, has_new_weights: bool) -> None:
        """Catch up with the basis, before each round."""

    def in_pairs(self, basis: Basis, pairs: Pairs, freedom_penalty: float) -> Iterable[Proposal]:
        """The best split of each pair that has one. A degree of freedom costs `freedom_penalty`."""
        return ()

    def others(self) -> Iterable[Proposal]:
        """Any splits that need no histograms, from the best down."""
        return ()

    def overrules(self, split: Split, basis: Basis, freedom_penalty: float) -> bool:
        """Whether one of its own should be taken before another family's split that gains more."""
        return False


class Hinges(CandidateFamily):
    """Mirrored hinges, a straight line and a flag for gaps, on a number or a date."""

    def __init__(self, rules: Rules) -> None:
        super().__init__(rules)
        self._vetoes: dict[object, Flags] = {}  # so that the hook is asked only once

    def in_pairs(self, basis: Basis, pairs: Pairs, freedom_penalty: float) -> Iterator[Proposal]:
        grid, rss = pairs.grid, basis.rss
        found = pairs.best(self._allowed(pairs), rss)
        for parent, j, knots, (gain, cell, line_gain, fall) in zip(
            pairs.parents, pairs.inputs, grid.knots, found.tolist(), strict=True
        ):
            if not gain > 0:
                continue
            if cell >= len(knots.searched):
                flag = IsMissing(j) if cell > len(knots.searched) else None
                yield Proposal(Split(parent, j, None, gain, flag))
                continue
            knot = float(knots.searched[int(cell)])
            # Where the gain is flat to within the noise left, no knot in between can matter.
            is_sharp = fall * rss > max(freedom_penalty, _FLAT * rss) * (rss - gain)
            nearby = knots.around(knot) if is_sharp else None
            yield Proposal(Split(parent, j, knot, gain), line_gain, nearby)

    def _allowed(self, pairs: Pairs) -> Flags:
        allowed, rules = pairs.spaced.copy(), self.rules
        has_vetoes = rules.hook is not None or HingeFunction not in rules.hinge_types
        for k, (j, knots) in enumerate(zip(pairs.inputs, pairs.grid.knots, strict=True)):
            column = pairs.grid.columns[j]
            if column.cycles and (column.only_repeats or not knots.has_line):
                allowed[pairs.cells_of(k)][:-1] = False
            elif rules.knotless:
                allowed[pairs.cells_of(k)][:-2] = False
            if has_vetoes:
                cells, key = (
                    allowed[pairs.cells_of(k)],
                    (pairs.parents[k], j, knots.searched.tobytes()),
                )
                if key not in self._vetoes:
                    rules.veto(pairs.parents[k], j, column, knots.searched, cells)
                    self._vetoes[key] = cells.copy()
                cells &= self._vetoes[key]
        return allowed


class LevelSets(CandidateFamily):
    """A set of a category's levels. There are too many sets to try them all; see the kernel."""

    def in_pairs(self, basis: Basis, pairs: Pairs, freedom_penalty: float) -> Iterator[Proposal]:
        rank, n_targets = basis.explained.shape
        for k, (support, projections, residuals) in pairs.by_cell.items():
            parent, j = pairs.parents[k], pairs.inputs[k]
            if not (column := pairs.grid.columns[j]).is_categorical:
                continue
            chosen = np.zeros(len(column.levels) + 1, dtype=bool)
            gain, freedom = best_level_set(
                support,
                projections,
                residuals,
                len(column.levels) - 1 if column.kind == "ordered" else 0,  # a gap has no place
                # A main effect of a small level is a group mean, which needs no guard.
                float(self.rules.spans.at_ends(interaction=False) if parent.degree else 1),
                freedom_penalty,
                (np.empty(len(chosen), np.int64), np.empty(rank), np.empty(n_targets)),
                chosen,
            )
            levels = LevelSet(j, tuple(compress(column.levels, chosen.tolist())), freedom)
            if gain > 0 and self.rules.accepts(parent, levels):
                yield Proposal(Split(parent, j, None, gain, levels))


class Jumps(CandidateFamily):
    """A step. Its products with anything are running sums of those of the cells."""

    def __init__(self, rules: Rules, grid: Grid) -> None:
        super().__init__(rules)
        self._knots = grid.knots  # the finest of which say what value follows a knot

    def in_pairs(self, basis: Basis, pairs: Pairs, freedom_penalty: float) -> Iterator[Proposal]:
        for k, cells in pairs.by_cell.items():
            parent, j, knots = pairs.parents[k], pairs.inputs[k], pairs.grid.knots[k]
            if not len(knots.searched):
                continue
            gains, shares = _step_gains(*cells, pairs.endspans[k])
            while (gain := float(gains.max())) > 0:
                cell = int((gains >= gain * (1 - TIE)).argmax())
                knot, gains[cell] = float(knots.searched[cell]), 0.0
                # The step is 1 on its smaller side, as a level set is.
                step = Jump(j, self._knots[j].just_above(knot), 1 if shares[cell] <= 0.5 else -1)
                if self.rules.accepts(parent, step):
                    is_sharp = gain > _SHARP_STEP * freedom_penalty
                    nearby = knots.around(knot) if is_sharp else None
                    if (gain := gain - freedom_penalty * step._freedom) > 0:
                        yield Proposal(Split(parent, j, step.knot, gain, step), None, nearby)
                    break


def _step_gains(
    support: Floats, projections: Floats, residuals: Floats, endspan: float
) -> tuple[Floats, Floats]:
    """For s = [x > knot], the gain <s, r>^2 / (<s, s> - |Q's|^2), and its share of the rows.

    A flag for the gaps, which are the last cell, is taken out first.
    """
    rank, stacked = (
        len(projections),
        np.vstack([support[:, [WEIGHT, COUNT]].T, projections, residuals]),
    )
    above = stacked[:, -2::-1].cumsum(axis=1)[:, ::-1]
    (weights, counts), inside, with_residuals = (
        above[:2, 1:],
        above[2 : 2 + rank, 1:],
        above[2 + rank :, 1:],
    )
    norms, flag_gain = weights - (inside**2).sum(axis=0), 0.0
    flag_norm = support[-1, WEIGHT] - projections[:, -1] @ projections[:, -1]
    if flag_norm > DEPENDENT * support[-1, WEIGHT]:
        overlaps = -projections[:, -1] @ inside
        norms = norms - overlaps**2 / flag_norm
        with_residuals = with_residuals - residuals[:, -1:] * overlaps / flag_norm
        flag_gain = residuals[:, -1] @ residuals[:, -1] / flag_norm
    is_new = norms > 1e3 * DEPENDENT * weights
    is_allowed = is_new & (np.minimum(counts, above[1, 0] - counts) >= endspan)
    gains = (with_residuals**2).sum(axis=0) / np.where(is_allowed, norms, np.inf)
    return gains + flag_gain * is_allowed, counts / max(above[1, 0], 1e-300)


class CustomHinges(CandidateFamily):
    """The user's own kinds of factor. Nothing is known of their shape, so each is evaluated at
    every knot, and scored with matrix products.
    """

    def in_pairs(self, basis: Basis, pairs: Pairs, freedom_penalty: float) -> Iterator[Proposal]:
        for j in dict.fromkeys(pairs.inputs):
            members = [k for k, other in enumerate(pairs.inputs) if other == j]
            parents = [pairs.parents[k] for k in members]
            allowed = np.array([pairs.spaced[pairs.cells_of(k)][:-2] for k in members])
            knots = pairs.grid.knots[members[0]].searched
            for kind in self.rules.custom_types:
                yield from self._best(basis, kind, parents, j, knots, allowed)

    def _best(
        self,
        basis: Basis,
        kind: type[HingeFunction],
        parents: Sequence[BasisFunction],
        j: int,
        knots: Floats,
        allowed: Flags,
    ) -> Iterator[Proposal]:
        gains, usable = np.zeros(allowed.shape), np.flatnonzero(allowed.any(axis=0))
        fit = basis.program, basis.coefficients, basis.compile(parents)
        for start in range(0, len(usable), _KNOTS_AT_ONCE):
            cells = usable[start : start + _KNOTS_AT_ONCE]
            factors = [kind(j, knot, sign) for sign in (1, -1) for knot in knots[cells].tolist()]
            gains[:, cells] = _pair_gains(basis, *basis.rows.sum(_products, *fit, factors))
        for parent, row in zip(parents, gains * allowed, strict=True):
            while (best := row.max(initial=0.0)) > 0:
                cell = int((row >= best * (1 - TIE)).argmax())
                knot, row[cell] = float(knots[cell]), 0.0
                if self.rules.accepts_knot(parent, kind, j, knot):
                    yield Proposal(Split(parent, j, knot, float(best), kind(j, knot, 1)))
                    break


def _products(
    shard: Shard,
    program: Program,
    coefficients: Floats,
    parents: Program,
    factors: list[HingeFunction],
) -> Sums:
    """For each parent times each factor, inner products with the terms and residuals, and within
    each pair.
    """
    design = program.design(shard.x)
    stack = np.vstack([design, shard.targets - coefficients.T @ design])
    values = np.array([evaluate_custom(factor, shard.x) for factor in factors])
    first, second = np.split(values, 2)
    multipliers = parents.design(shard.x)
    products = np.array([(stack * (p * shard.working_weights)) @ values.T for p in multipliers])
    squares = multipliers**2 * shard.working_weights
    within = [squares @ (a * b).T for a, b in ((first, first), (first, second), (second, second))]
    return products, np.array(within)


def _pair_gains(basis: Basis, products: Floats, raw: Floats) -> Floats:
    """The 2 x 2 solve for each parent and knot, skipping a factor that adds no rank."""
    rank = len(basis.terms)
    u, v = np.split(basis.directions @ products[:, :rank], 2, axis=2)
    first, second = np.split(products[:, rank:], 2, axis=2)  # with the residuals

    def reciprocal(left: Floats, norm: Floats) -> Floats:
        return np.divide(1, left, out=np.zeros_like(left), where=left > 1e3 * DEPENDENT * norm)

    per_first = reciprocal(raw[0] - (u * u).sum(axis=1), raw[0])
    shared = raw[1] - (u * v).sum(axis=1)
    per_second = reciprocal(raw[2] - (v * v).sum(axis=1) - shared**2 * per_first, raw[2])
    second = second - (shared * per_first)[:, None] * first
    return np.asarray((first**2).sum(axis=1) * per_first + (second**2).sum(axis=1) * per_second)
