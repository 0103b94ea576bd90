"""Fit the settings on every part of the rows, and learn from the folds how to average them.

A few folds go first, as *scouts*. They find how far each search is worth growing, and whether an
average has any use for it. The other parts then make only those searches.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pymars._data.rows import Sample
from pymars._estimators.tuning.folds import Fold, are_nested
from pymars._estimators.tuning.members import ForwardPass, Part, settings_to, sizes_to
from pymars._estimators.tuning.teacher import Teacher, averaged, choose_shares
from pymars._estimators.tuning.validation import Validator
from pymars._mars.progress import Progress
from pymars._mars.settings import Settings
from pymars._model.encoding import Encoding
from pymars._model.records import Step, Table
from pymars._numeric.arrays import Floats
from pymars._numeric.threads import Threads

_SCOUTED_ROWS = 1000  # effective ones, that the scouts must hold out between them
_NEXT_DEGREE = 0.03  # of the loss, that the last degree must cut for degree 3 or above to be tried
_CLOSE = 0.003  # a size within this share of the least loss is large enough
_NEAR_THE_LIMIT = 0.85  # but if it is over this share of the limit, that may have held it back
_MANY_IDLE = 5  # inputs, and at least half of all: a second search without them then pays
_FEW_ROWS = 700  # up to which the folds' overlaps join them, for a steadier average
_DEARER = 4  # times that a row costs under a loss other than squared error
_ENOUGH_FOLDS = 4  # that trained on each row; a search of all the rows then adds nothing
_FAR_WORSE = 3  # times the folds' loss, beyond which the overlaps are dropped again


class _Tried(NamedTuple):
    limit: int  # the largest size among the search's settings
    growth: int  # and how far its forward passes need go


class Ensemble:
    def __init__(
        self,
        sample: Sample,
        folds: Sequence[Fold],
        encoding: Encoding,
        settings: Settings,
        threads: Threads,
        progress: Progress,
    ) -> None:
        self._threads, self._progress, self._settings = threads, progress, settings
        n_cycles = sum(len(column.cycles) for column in encoding.columns)
        self._max_degree = min(settings.rules.max_degree, sample.table.shape[1] + n_cycles)
        self._is_forward = are_nested(folds)

        def part(fold: Fold | None) -> Part:
            own = replace(settings, verbose=0, is_partial=settings.is_partial or fold is not None)
            if fold and self._is_forward and own.extrapolation == "auto":
                # The settings share their limits, so the wildest would stop the others' trends.
                own = replace(own, extrapolation="linear")
            # Each part runs on one thread, so the result does not depend on how many there are.
            return Part(sample, fold, encoding, own, threads.serial())

        self.whole, *self.folds = threads.map(part, [None, *folds])
        assert self.whole.objective is not None
        self.objective = self.whole.objective
        is_small = sample.size * (1 if settings.loss.is_quadratic else _DEARER) <= _FEW_ROWS
        overlaps = _overlaps(folds, len(sample.y)) if is_small else {}
        self._extras = {pair: part(fold) for pair, fold in overlaps.items()}
        times_trained = np.bincount(
            np.concatenate([fold[0] for fold in folds]), None, len(sample.y)
        )
        self._needs_whole = bool(times_trained.min() < _ENOUGH_FOLDS)
        held_out = [fold.held_out for fold in self.folds]
        self.judge = Validator(sample, self.objective, held_out)
        shares = np.cumsum([*map(len, held_out)]) / len(sample.y)
        n_scouts = 1 + np.searchsorted(shares * self.objective.criterion.n_effective, _SCOUTED_ROWS)
        self._scouts = self.folds[::-1][:n_scouts]  # in time, the last has the most to learn from
        self._tried: dict[ForwardPass, _Tried] = {}
        self._losses: dict[tuple[ForwardPass, Part], Floats] = {}  # of each setting, held out
        progress.expect(2 * len(self._team(self.whole)) + 2)

    @property
    def growth(self) -> int:
        """The most terms that the folds found it worth growing."""
        return max(tried.growth for tried in self._tried.values())

    def steps(self, search: ForwardPass) -> tuple[Step, ...]:
        """Those of one forward pass of this kind, on as many rows as any was."""
        return next(p.steps[search] for p in (self.whole, *self.folds[::-1]) if search in p.steps)

    def search(self) -> Table:
        """Fit the members. The result has a row for each setting, with its held-out loss."""
        best: list[float] = []
        for degree in range(1, self._max_degree + 1):
            if degree > 2 and best[-1] >= best[-2] - _NEXT_DEGREE * abs(best[-2]):
                break
            best.append(self._scout(ForwardPass(degree)))
        degree, n_inputs = 1 + int(np.argmin(best)), len(self.whole.data.columns)
        n_sure = np.mean([len(fold.sure_inputs.get(degree, ())) for fold in self._scouts])
        if 0 < n_sure <= min(n_inputs / 2, n_inputs - _MANY_IDLE):
            self._scout(ForwardPass(degree, "screened"))
        if self._settings.smooth:
            self._scout(ForwardPass(degree if degree == 1 else self._max_degree, "curved"))
        if len(self._scouts) < len(self.folds):
            self._drop_useless_searches()
        rest = [part for part in self._parts if part not in self._scouts]
        self._progress.expect_more(len(rest) * len(self._tried) + 1)
        for search, tried in self._tried.items():
            self._search(rest, search, tried.growth, tried.limit)
        return self._results()

    def weigh(self) -> dict[Part, Teacher]:
        """A teacher for all the rows, and one for each fold."""
        self._drop_small_samples()
        shares = self._shares(self.folds, self._team)
        is_curved = np.array(self._results()["search"]) == "curved"

        def teacher(part: Part) -> Teacher:
            members = [member.mixed(shares) for member in self._team(part)]
            return Teacher(members, self.objective.loss.link, is_curved=shares @ is_curved > 0.5)

        return {part: teacher(part) for part in (self.whole, *self.folds)}

    def best_within(self, sizes: list[int]) -> Floats:
        """Each fold's held-out loss, for the best setting of no more than each size."""
        losses = self._by_fold(self.folds, list(self._tried))
        is_within = np.greater_equal.outer(sizes, self._results()["max_terms"])
        return losses[:, np.where(is_within, self.judge.over_folds(losses), np.inf).argmin(axis=1)]

    @property
    def _parts(self) -> list[Part]:
        return [*[self.whole] * self._needs_whole, *self.folds, *self._extras.values()]

    def _team(self, part: Part) -> list[Part]:
        """Every member that saw none of the rows which the part leaves out."""
        if self._is_forward:  # the earlier folds could only extrapolate to its latest rows
            return [part]
        if part is self.whole:
            return self._parts
        k = self.folds.index(part)
        return [part, *(extra for pair, extra in self._extras.items() if k in pair)]

    def _shares(self, folds: list[Part], team: Callable[[Part], list[Part]]) -> Floats:
        """Each setting's share of the average, by these folds."""
        means = self._mean_losses(folds, list(self._tried))
        link = self.objective.loss.link
        order = np.argsort(means, kind="stable")
        order = order[means[order] <= means[0]]  # the first setting is the constant

        def expansion(fold: Part) -> tuple[Floats, Floats]:
            def predict(table: Floats) -> Floats:
                return averaged([member.linear(table)[:, order] for member in team(fold)], link)

            return self.judge.expansion(predict, fold.held_out, len(order))

        gradients, hessians = zip(*self._threads.map(expansion, folds), strict=True)
        shares = np.zeros(len(means))
        shares[order] = choose_shares(np.sum(gradients, axis=0), np.sum(hessians, axis=0))
        return shares

    def _drop_useless_searches(self) -> None:
        shares = self._shares(self._scouts, lambda fold: [fold])
        searches = [s for s, tried in self._tried.items() for _ in settings_to(tried.limit)]
        useful = {search for search, share in zip(searches, shares, strict=True) if share}
        useful |= {ForwardPass(search.degree) for search in useful if search.kind == "screened"}
        for search in self._tried.keys() - useful:
            del self._tried[search]
            for scout in self._scouts:
                del scout.families[search]

    def _drop_small_samples(self) -> None:
        """With little noise, error falls so fast with the rows that these spoil the average."""
        if not self._extras:
            return
        means = self._mean_losses(self.folds, list(self._tried))
        best = [int(means.argmin())]

        def loss(part: Part) -> Floats:
            return self.judge.mean_losses(lambda x: part.linear(x)[:, best], part.held_out, 1)

        if 0 < _FAR_WORSE * means.min() < np.median([*map(loss, self._extras.values())]):
            self._extras = {}

    @cached_property
    def _first_limit(self) -> int:
        n_effective = self.objective.criterion.n_effective
        usual = max(21, int(3 * math.sqrt(n_effective)))
        cap = 100 if self.objective.loss.is_quadratic else 45
        return max(1, min(usual, cap, int(n_effective / 2))) + len(self.whole.data.kept)

    def _scout(self, search: ForwardPass) -> float:
        """Make the search on the scouts, and return the least held-out loss of its settings."""
        # Powers add many small terms, which help an average after they stop helping one fit.
        spare = 2 if search.kind == "curved" else 1
        limit, most = self._first_limit, self._settings.max_terms
        while True:
            self._search(self._scouts, search, limit, limit)
            sizes, means = np.array(sizes_to(limit)), self._mean_losses(self._scouts, [search])
            by_size = np.minimum.accumulate(means.reshape(-1, len(sizes)).min(axis=0))
            enough = spare * int(sizes[by_size <= by_size[-1] + _CLOSE * abs(by_size[-1])][0])
            if enough <= _NEAR_THE_LIMIT * limit or limit >= most or limit == 1:
                break
            limit = min(2 * limit, most)
        growth = min(limit, 2 * max(enough, self.objective.n_fixed) + 12)
        self._tried[search] = _Tried(limit, growth)
        return float(means.min())

    def _search(self, parts: list[Part], search: ForwardPass, n_terms: int, limit: int) -> None:
        def run(part: Part) -> None:
            part.search(search, n_terms, limit, self.objective.null.coefficients)
            self._progress.step(f"searched at degree {search.degree}")
            if part in self.folds:
                predict, n_settings = part.families[search].linear, len(settings_to(limit))
                losses = self.judge.mean_losses(predict, part.held_out, n_settings)
                self._losses[search, part] = losses

        self._threads.map(run, parts)

    def _by_fold(self, folds: list[Part], searches: list[ForwardPass]) -> Floats:
        return np.block([[self._losses[search, fold] for search in searches] for fold in folds])

    def _mean_losses(self, folds: list[Part], searches: list[ForwardPass]) -> Floats:
        weights = [self.judge.weights[fold.held_out].sum() for fold in folds]
        return np.asarray(np.average(self._by_fold(folds, searches), axis=0, weights=weights))

    def _results(self) -> Table:
        rows = [
            (search.degree, size, shrinkage, search.kind)
            for search, tried in self._tried.items()
            for shrinkage, size in settings_to(tried.limit)
        ]
        names = "max_degree", "max_terms", "shrinkage", "search"
        table: Table = dict(zip(names, map(list, zip(*rows, strict=True)), strict=True))
        counts = np.mean([fold.sizes for fold in self.folds], axis=0)
        table["n_terms"] = counts.round().astype(int).tolist()
        return table | self.judge.summary(self._by_fold(self.folds, list(self._tried)))


def _overlaps(folds: Sequence[Fold], n_rows: int) -> dict[tuple[int, int], Fold]:
    """The training rows that each fold shares with the next two, where those make a new sample."""
    pairs = {
        (min(k, other), max(k, other))
        for k in range(len(folds))
        for other in [(k + 1) % len(folds), (k + 2) % len(folds)]
    }
    overlaps = {}
    for a, b in sorted(pairs):
        shared = np.intersect1d(folds[a][0], folds[b][0])
        if n_rows / 2 <= len(shared) < min(len(folds[a][0]), len(folds[b][0])):
            overlaps[a, b] = shared, np.union1d(folds[a][1], folds[b][1])
    return overlaps
