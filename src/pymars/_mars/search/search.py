"""The search for the next terms of a least-squares fit, in rounds of a few passes over the rows.

1. **Screen.** Every pair of parent and input gets a rough gain, from the residuals alone.
2. **Score.** The most promising pairs get their exact gain at every knot.
3. **Measure.** The best splits' terms, which are the *pool*, get their Gram matrix.
4. **Step.** Friedman's greedy steps are taken on that matrix, until the pool has gone stale.

With every pair scored and one step a round, this is the exact forward pass of `reference.py`.

The constants were chosen on 21 real tables, at four sizes each, by the training RMSE over that of
the exact pass. `benchmarks/search.py` takes the same measurement.
"""

from collections.abc import Sequence
from itertools import islice

import numpy as np

from pymars._data.rows import Rows
from pymars._mars.search.basis import Basis
from pymars._mars.search.families import (
    CandidateFamily,
    CustomHinges,
    Hinges,
    Jumps,
    LevelSets,
    Proposal,
    Split,
)
from pymars._mars.search.knots import Grid
from pymars._mars.search.listed import Listed, lists_for
from pymars._mars.search.pairs import CELL_BYTES, Pairs, Screen, batches
from pymars._mars.search.pool import Goal, Pool, Round
from pymars._mars.search.rules import Rules
from pymars._model.jumps import Jump
from pymars._numeric.arrays import Integers
from pymars._numeric.kernels.scores import TIE
from pymars._numeric.kernels.simd import LANES

_LEAST_STEPS, _STEPS_A_TERM = 6, 0.45  # that a round may take
_SPLITS_A_STEP = 1.5  # in the pool
_FEWEST_PAIRS = 4
# A step must gain this share of the best in its round. Below that, a child of the new terms, which
# is not in the pool, would probably do better.
_STALE = 0.2
# A gain under this share of the RSS is *slight*: a poorer choice then costs next to nothing. Such a
# split needs no exact score, and its round can go on for twice as long. Nor does one that gains
# only as many degrees of freedom as a knot is charged, which is noise.
_SLIGHT, _NOISE = 0.002, 4.0
_MOST_UNDERRATED = 8.0  # by the screen; few pairs were by more


def search_bytes(grid: Grid, rules: Rules, max_terms: int, n_targets: int) -> int:
    """The most memory that a search takes: for the screen, and for the longest input's pairs."""
    n_parents = 1 if rules.max_degree == 1 else max_terms
    longest, n_tiles = int(np.diff(grid.cells.starts).max()), (max_terms + n_targets) // LANES + 2
    return CELL_BYTES * (n_parents * grid.n_cells + 3 * n_tiles * longest)


class Search:
    """Finds rounds of steps for a basis that only grows."""

    def __init__(self, grid: Grid, rules: Rules, is_exact: bool, looks_closely: bool) -> None:
        self._grid, self._rules, self._looks_closely = grid, rules, looks_closely
        self._is_exact, self._scores_all = is_exact, True
        self._kept: list[Pairs] = []  # while all are scored
        self._screen = Screen(grid, rules)
        self._hinges = Hinges(rules)
        self._families: list[CandidateFamily] = [self._hinges]
        if any(column.is_categorical for column in grid.columns):
            self._families.append(LevelSets(rules))
        if rules.stepped and not rules.knotless:
            self._families.append(Jumps(rules, grid))
        if rules.custom_types:
            self._families.append(CustomHinges(rules))
        lists = lists_for(grid, rules)
        # Neighbours in a list are so alike that a pool of them is stale after one step.
        self._is_stepwise = is_exact or bool(lists)
        if lists:
            self._families.append(Listed(lists, grid.columns, rules))
        # The inputs on which the screen's own best knot is one that the rules allow.
        is_free = not (rules.hook or rules.knotless)
        self._is_plain = [
            is_free and not (column.is_categorical or column.cycles or j in rules.stepped)
            for j, column in enumerate(grid.columns)
        ]

    def round(self, basis: Basis, goal: Goal, has_new_weights: bool = False) -> Round | None:
        """The next steps, or None if no candidate gains anything."""
        self._screen.follow(basis)
        for family in self._families:
            family.follow(basis, has_new_weights)
        n_steps = max(_LEAST_STEPS, round(_STEPS_A_TERM * len(basis.terms)))
        n_pairs = round(_SPLITS_A_STEP * n_steps) + 1
        if self._is_stepwise:
            n_steps = 1
        goal = goal._replace(max_steps=min(n_steps, goal.max_steps, goal.room), least_share=_STALE)
        self._scores_all &= self._is_exact or bool(self._screen.is_open.sum() < _FEWEST_PAIRS)
        if self._scores_all:
            return self._best_round(basis, self._all_scored(basis, goal, has_new_weights), goal)

        ranked, rough = self._screen.ranked(basis)
        if rough.max(initial=0.0) < _SLIGHT * basis.rss:
            goal, n_pairs = goal._replace(least_share=_STALE / 2), goal.max_steps * 7 // 6 + 2
        n_pairs = int(np.sum(rough[:n_pairs] >= goal.least_share / 2 * rough.max(initial=0.0)))
        proposals = self._screened(basis, np.sort(ranked[: max(n_pairs, _FEWEST_PAIRS)]), goal)
        found = self._best_round(basis, proposals, goal)
        if found and found.steps[0].split.gain > goal.least_gain:
            return found

        # The search is about to stop, so score exactly all that the screen could have underrated.
        ranked, rough = self._screen.ranked(basis, afresh=True)
        could_do = (_MOST_UNDERRATED * rough >= goal.least_gain) | (not found)
        last = self._best_round(basis, self._scored(basis, np.sort(ranked[could_do]), goal), goal)
        rivals = filter(None, [found, last])
        return max(rivals, key=lambda rival: rival.steps[0].split.gain, default=None)

    def steps_among(self, basis: Basis, proposals: Sequence[Proposal], goal: Goal) -> Round | None:
        """Measure some splits, and take the best in turn."""
        proposals = self._looked_at_closely(basis, proposals, goal)
        best = max(proposals, key=lambda proposal: proposal.split.gain)
        for family in self._families:
            if family.overrules(best.split, basis, goal.freedom_penalty):
                proposals = [*islice(family.others(), len(proposals))] or proposals
        pool = Pool(basis, proposals, self._grid.columns, self._rules, goal)
        found = pool.steps()
        self._screen.learn(pool.gains_left())
        return found

    def rescored(self, basis: Basis, splits: Sequence[Split]) -> list[Proposal]:
        """The splits, with each pair of hinges at its best knot against another basis."""
        knotted = [split for split in splits if split.knot is not None and split.factor is None]
        others = [Proposal(split) for split in splits if split not in knotted]
        if not knotted:
            return others
        grid = self._grid.take(np.array([split.column for split in knotted]))
        pairs = Pairs(basis, [split.parent for split in knotted], grid, self._rules)
        return [*self._hinges.in_pairs(basis, pairs, 0.0), *others]

    def forget_weights(self) -> None:
        """The rows' weights have changed too much for the screen to go on with the old ones."""
        self._screen.forget_weights()

    def _best_round(self, basis: Basis, proposals: list[Proposal], goal: Goal) -> Round | None:
        """From a pool of the best of these, and of the splits that need no histograms."""
        size = round(_SPLITS_A_STEP * goal.max_steps) + 1
        for family in self._families:
            proposals += islice(family.others(), size)
        while proposals:  # more than once only if the rows belie every score
            best, proposals = _best_of(proposals, size, basis.rss)
            if found := self.steps_among(basis, best, goal):
                return found
        return None

    def _screened(self, basis: Basis, chosen: Integers, goal: Goal) -> list[Proposal]:
        """The best split of each of these pairs, with an exact score where that matters."""
        slight = max(_SLIGHT * basis.rss, _NOISE * goal.freedom_penalty)
        rough, doubtful = [], {}
        for pair, parent, j, knot, gain, line_gain in self._screen.best_splits(chosen):
            if self._is_plain[j] and gain < slight:
                split = Split(parent, j, knot, gain)
                rough.append(Proposal(split, None if knot is None else line_gain))
            else:
                doubtful[parent, j] = pair
        scored = self._scored(basis, np.array([*doubtful.values()], np.int64), goal)
        gains = {
            (s.parent, s.column): s.gain for s, *_ in sorted(scored, key=lambda one: one.split.gain)
        }
        self._screen.learn(dict.fromkeys(doubtful, 0.0) | gains)
        return scored + rough

    def _all_scored(self, basis: Basis, goal: Goal, has_new_weights: bool) -> list[Proposal]:
        """The best split of every pair. Those of earlier rounds need only catch up."""
        self._kept = [] if has_new_weights else self._kept
        basis.rows.for_each(lambda rows, pairs: pairs.update(basis, rows), self._kept)
        n_known = sum(len(pairs.inputs) for pairs in self._kept)
        self._kept += self._measured(basis, np.flatnonzero(self._screen.is_open)[n_known:])
        return self._proposals(basis, self._kept, goal)

    def _scored(self, basis: Basis, chosen: Integers, goal: Goal) -> list[Proposal]:
        """The best split of each of these pairs."""
        return self._proposals(basis, self._measured(basis, chosen), goal)

    def _measured(self, basis: Basis, chosen: Integers) -> list[Pairs]:
        if not len(chosen):
            return []
        parents, inputs = np.divmod(chosen, len(self._grid.knots))
        terms = [self._screen.parents[p] for p in parents.tolist()]
        found: dict[int, Pairs] = {}

        def measure(rows: Rows, run: slice) -> None:
            grid = self._grid.take(inputs[run])
            found[run.start] = Pairs(basis, terms[run], grid, self._rules, rows=rows)

        starts = self._grid.cells.starts
        n_cells = int((starts[inputs + 1] - starts[inputs]).sum())
        n_tiles = 2 + len(basis.terms) // LANES
        basis.rows.for_each(measure, batches(basis.rows, len(chosen), n_cells, n_tiles))
        return [found[start] for start in sorted(found)]

    def _proposals(self, basis: Basis, measured: list[Pairs], goal: Goal) -> list[Proposal]:
        """In the order of their parents and inputs, which settles ties."""
        proposals = [
            proposal
            for pairs in measured
            for family in self._families
            for proposal in family.in_pairs(basis, pairs, goal.freedom_penalty)
        ]
        places = basis.positions
        return sorted(proposals, key=lambda one: (places[one.split.parent], one.split.column))

    def _looked_at_closely(
        self, basis: Basis, proposals: Sequence[Proposal], goal: Goal
    ) -> list[Proposal]:
        """With the knots that the grid skipped tried, wherever the gain is sharply peaked."""
        proposals = list(proposals)
        least = sorted(proposal.split.gain for proposal in proposals)[-goal.max_steps :][0]

        def is_sharp(one: Proposal) -> bool:
            # A step has no slope by which its knot could be moved later.
            is_wanted = self._looks_closely or isinstance(one.split.factor, Jump)
            return bool(is_wanted and one.nearby and one.split.gain >= least)

        while sharp := [k for k, one in enumerate(proposals) if is_sharp(one)]:
            splits = [proposals[k].split for k in sharp]
            knots = [nearby for k in sharp if (nearby := proposals[k].nearby)]
            grid = Grid.of(self._grid.columns, [split.column for split in splits], knots)
            pairs = Pairs(
                basis, [split.parent for split in splits], grid, self._rules, has_bins=False
            )
            by_pair = {_kind_of(one.split): one for one in self._proposals(basis, [pairs], goal)}
            for k, split in zip(sharp, splits, strict=True):
                found = by_pair.get(_kind_of(split))
                if found and found.split.gain >= split.gain * (1 - TIE):
                    proposals[k] = found
                else:  # the spans, counted on the finer knots, bar the one that it had
                    proposals[k] = proposals[k]._replace(nearby=None)
        return proposals


def _kind_of(split: Split) -> tuple[object, ...]:
    """What a split shares with the same one at another knot."""
    return split.parent, split.column, type(split.factor)


def _best_of(
    proposals: list[Proposal], count: int, rss: float
) -> tuple[list[Proposal], list[Proposal]]:
    """So many of the best, and the rest, each in their order. Ties go to the earliest."""
    if len(proposals) <= count:
        return proposals, []
    gains = np.array([proposal.split.gain for proposal in proposals])
    tied = max(min(gains.max(), rss) * (1 - TIE), np.finfo(float).tiny)
    ranked = np.argsort(-(np.minimum(gains, tied) / tied).astype(np.float32), kind="stable")
    best, rest = (sorted(part.tolist()) for part in (ranked[:count], ranked[count:]))
    return [proposals[k] for k in best], [proposals[k] for k in rest]
