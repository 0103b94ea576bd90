"""Friedman's greedy steps on the Gram matrix of a few splits, with no look at the rows.

The splits' terms are measured once, outside the model. Taking a step is then one stage of a
Cholesky factorisation, after which every other split's gain is exact again.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import combinations, compress
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from pymars._data.columns import Column
from pymars._mars.search.basis import CANCELLED, Basis, Projection
from pymars._mars.search.families import Proposal, Split
from pymars._mars.search.rules import Rules, multiplied
from pymars._model.factors import Factor
from pymars._model.terms import BasisFunction, Terms
from pymars._numeric.arrays import Floats, Integers
from pymars._numeric.kernels.scores import TIE, score_forms

_LINE_WITHIN = 8.0  # degrees of freedom of its pair of hinges: twice what a knot must earn


class Goal(NamedTuple):
    """What a round is asked for."""

    room: int  # for terms
    criterion: Callable[[int, float], float]  # of the terms added and their gain; lower is better
    freedom_penalty: float  # what a degree of freedom costs: twice the residual variance
    least_gain: float  # of any step but the first
    most_gain: float = math.inf  # of them all, after which no more are taken
    max_steps: int = 2**31
    least_share: float = 0.0  # of the greatest gain so far, that a further step must have


class Taken(NamedTuple):
    """One step."""

    split: Split
    terms: Terms  # none if they do not fit in the room
    gain: float


class Round(NamedTuple):
    steps: list[Taken]
    basis: Basis  # with their terms


class Pool:
    """The terms of some splits, measured on the rows, from which steps are taken."""

    def __init__(
        self,
        basis: Basis,
        proposals: Sequence[Proposal],
        columns: Sequence[Column],
        rules: Rules,
        goal: Goal,
    ) -> None:
        self._goal = goal
        self._splits = [proposal.split for proposal in proposals]
        self._forms: list[list[list[int]]] = []  # by split, as positions among the terms
        positions: dict[BasisFunction, int] = {}
        for proposal in proposals:
            parent, forms = proposal.split.parent, []
            for factors in self._worth_measuring(proposal, columns[proposal.split.column], rules):
                allowed = (factor for factor in factors if rules.accepts(parent, factor))
                terms = (multiplied(parent, factor, columns) for factor in allowed)
                forms.append([positions.setdefault(term, len(positions)) for term in terms])
            self._forms.append(forms)
        self._width = max(1, *(len(forms[-1]) for forms in self._forms))
        self._full = self._padded([forms[-1] for forms in self._forms])
        singles = (split.factor for split in self._splits)
        freedoms = [0.0 if factor is None else factor._freedom for factor in singles]
        self._charges = goal.freedom_penalty * np.array(freedoms)
        self._start(basis.project(tuple(positions)))

    def _worth_measuring(
        self, proposal: Proposal, column: Column, rules: Rules
    ) -> list[list[Factor]]:
        """The split's forms, less those that are known to be of no use."""
        (split, line_gain, _), goal = proposal, self._goal
        forms = split.forms(column)
        if line_gain is None or rules.hook or goal.room < len(forms[-1]):
            return forms
        *flag, _, pair = forms
        if line_gain < 0:  # the second hinge is then the first less the line
            return [*flag, pair[:-1]]
        margin = _LINE_WITHIN * goal.freedom_penalty + CANCELLED * split.gain
        return forms if split.gain - line_gain < margin or goal.max_steps == 1 else [*flag, pair]

    def _start(self, projection: Projection) -> None:
        self._projection = projection
        self._left = np.hstack([projection.gram, projection.with_residuals])
        self._units = np.empty((self._width, self._left.shape[1]))

    def steps(self) -> Round | None:
        """Take the best split, and then the next, for as long as the goal allows."""
        goal, basis = self._goal, self._projection.basis
        steps: list[Taken] = []
        taken: list[int] = []
        gained = least = 0.0
        while self._projection.terms and len(steps) < goal.max_steps and gained < goal.most_gain:
            gains, shares = self._gains(self._full)
            gains -= self._charges
            best = int((gains >= min(gains.max(), basis.rss) * (1 - TIE)).argmax())
            # A term that the others nearly span must be measured again, in a round of its own.
            is_cancelled = any(0 < share < CANCELLED for share in shares[best].tolist())
            if not gains[best] > least or (is_cancelled and steps):
                break
            if is_cancelled and not self._projection.is_repeat:
                self._start(self._projection.repeated())
                continue
            split = replace(self._splits[best], gain=float(gains[best]))
            if not (form := self._best_form(self._forms[best], len(taken), gained)):
                steps = steps or [Taken(split, (), 0.0)]
                break
            gain = self._eliminate(form)
            steps.append(Taken(split, tuple([self._projection.terms[k] for k in form]), gain))
            taken += form
            gained += gain
            least = max(least, goal.least_gain, goal.least_share * split.gain)
            self._charges[best] = np.inf
            if is_cancelled or basis.rss - gained < CANCELLED * basis.measured_rss:
                break
        if not steps:
            return None
        return Round(steps, self._projection.extension(taken).accepted() if taken else basis)

    def gains_left(self) -> dict[tuple[BasisFunction, int], float]:
        """What the best split would gain now, by parent and input."""
        if not self._projection.terms:
            return {}
        gains = self._gains(self._full)[0] - self._charges
        pairs = ((split.parent, split.column) for split in self._splits)
        return dict(sorted(zip(pairs, gains.clip(0.0).tolist(), strict=True), key=itemgetter(1)))

    def _gains(self, forms: Integers) -> tuple[Floats, Floats]:
        gains, shares = np.empty(len(forms)), np.empty(forms.shape)
        score_forms(self._left, self._projection.norms, forms, self._units, shares, gains)
        return gains, shares

    def _eliminate(self, form: list[int]) -> float:
        """Take these columns out of the others, and return their gain."""
        ((gain,), _), units = self._gains(self._padded([form])), self._units
        self._left -= units[:, : len(self._left)].T @ units
        return float(gain)

    def _best_form(self, forms: list[list[int]], n_taken: int, gained: float) -> list[int]:
        """The independent columns of the best form that fits in the room, the simplest if tied.

        Nothing fits if only one slot is left for a pair, unless the model is still a constant.
        """
        room = self._goal.room - n_taken
        chosen = self._best_within(forms, self._width, n_taken, gained)
        if len(chosen) > room and (room > 1 or len(self._projection.basis.terms) + n_taken == 1):
            full = self._best_within(forms[-1:], self._width, n_taken, gained)
            parts = [*map(list, combinations(full, len(full) - 1))]
            singles = [[column] for column in dict.fromkeys(k for form in forms for k in form)]
            chosen = self._best_within([*forms, *parts, *singles], room, n_taken, gained)
        return chosen if len(chosen) <= room else []

    def _best_within(
        self, forms: list[list[int]], room: int, n_taken: int, gained: float
    ) -> list[int]:
        gains, shares = self._gains(self._padded(forms))
        useful = []
        for form, gain, new in zip(forms, gains.tolist(), shares.tolist(), strict=True):
            if 0 < len(columns := list(compress(form, new))) <= room:
                useful.append((columns, gain))
        if len(useful) < 2:
            return useful[0][0] if useful else []
        criterion = self._goal.criterion
        return min(useful, key=lambda form: criterion(n_taken + len(form[0]), gained + form[1]))[0]

    def _padded(self, forms: Sequence[list[int]]) -> Integers:
        return np.array([form + [-1] * (self._width - len(form)) for form in forms], np.int64)
