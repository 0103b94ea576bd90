"""Fit every setting on every part of the rows, and learn from the folds how to average them."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pymars._data.rows import Sample
from pymars._estimators.tuning.folds import Fold, are_nested
from pymars._estimators.tuning.members import ForwardPass, Part, settings_to, sizes_to
from pymars._estimators.tuning.teacher import Teacher, choose_shares, robust_mean
from pymars._estimators.tuning.validation import Validator
from pymars._mars.progress import Progress
from pymars._mars.settings import Settings
from pymars._model.encoding import Encoding
from pymars._model.records import Table
from pymars._numeric.arrays import Floats
from pymars._numeric.threads import Threads

_NEXT_DEGREE = 0.03  # of the loss, that the last degree must cut for degree 3 or above to be tried
_SCOUTS = 2  # folds that grow as far as they may, to show the others how far is worth it
_CLOSE = 0.003  # a size within this share of the least loss is large enough
_NEAR_THE_LIMIT = 0.85  # but if it is over this share of the limit, that may have held it back
_MANY_IDLE = 5  # inputs, and at least half of all: a second search without them then pays
_FEW_ROWS = 700, 1500  # beyond each, five fewer samples join the folds, which are then enough
_FAR_WORSE = 3  # times the folds' loss, beyond which those samples are dropped again
_DEARER = 4  # times that a row costs under a loss other than squared error


class _Tried(NamedTuple):
    limit: int  # the largest size among the search's settings
    growth: int  # and how far its forward passes went
    losses: Floats  # (n_folds, n_settings)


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
        self._threads, self._progress, self._max_terms = threads, progress, settings.max_terms
        n_cycles = sum(len(column.cycles) for column in encoding.columns)
        self._max_degree = min(settings.rules.max_degree, sample.table.shape[1] + n_cycles)
        self._smooth = settings.smooth
        self._is_forward = are_nested(folds)
        quiet = replace(settings, verbose=0)
        cost = 1 if settings.loss.is_quadratic else _DEARER

        def part(fold: Fold | None, coarse: bool = False) -> Part:
            rows = sample if fold is None else sample.take(fold[0])
            held_out = np.arange(0) if fold is None else fold[1]
            # Each part runs on one thread, so the result does not depend on how many there are.
            return Part(
                rows,
                held_out,
                encoding,
                replace(quiet, coarse=coarse, is_partial=quiet.is_partial or fold is not None),
                threads.serial(),
            )

        self.whole, *self.folds = threads.map(part, [None, *folds])
        pairs = _overlaps(folds, len(sample.y), sum(cost * sample.size <= n for n in _FEW_ROWS))
        extras = {pair: part(fold, coarse=True) for pair, fold in pairs.items()}
        # A part's teacher has every member that saw none of the rows that the part leaves out.
        self._teams = {self.whole: [self.whole, *self.folds, *extras.values()]}
        for k, fold in enumerate(self.folds):
            self._teams[fold] = [fold, *(extra for pair, extra in extras.items() if k in pair)]
        assert self.whole.objective is not None
        self.objective = self.whole.objective
        self.judge = Validator(sample, self.objective, [fold.held_out for fold in self.folds])
        self._tried: dict[ForwardPass, _Tried] = {}
        progress.expect(self._max_degree * len(self._teams[self.whole]) + len(self._teams))

    @property
    def growth(self) -> int:
        """The most terms that the folds found it worth growing."""
        return max(tried.growth for tried in self._tried.values())

    def search(self) -> Table:
        """Fit the members. The result has a row for each setting, with its held-out loss."""
        best: list[float] = []
        for degree in range(1, self._max_degree + 1):
            if degree > 2 and best[-1] >= best[-2] - _NEXT_DEGREE * abs(best[-2]):
                break
            best.append(self._try(ForwardPass(degree)))
        degree = 1 + int(np.argmin(best))
        n_inputs = len(self.whole.data.columns)
        n_sure = np.mean([len(fold.sure_inputs.get(degree, ())) for fold in self.folds])
        if 0 < n_sure <= min(n_inputs / 2, n_inputs - _MANY_IDLE):
            self._try(ForwardPass(degree, "screened"))
        if self._smooth:
            self._try(ForwardPass(degree if degree == 1 else self._max_degree, "curved"))
        return self._results()

    def weigh(self) -> dict[Part, Teacher]:
        """A teacher for all the rows, and one for each fold."""
        losses = [tried.losses for tried in self._tried.values()]
        means = self.judge.over_folds(np.hstack(losses))
        is_curved = np.array(self._results()["search"]) == "curved"
        order = np.argsort(means, kind="stable")
        order = order[means[order] <= means[0]]  # the first setting is the constant

        self._drop_small_samples(order[0], means[order[0]])

        def expansion(fold: Part) -> tuple[Floats, Floats]:
            def predict(table: Floats) -> Floats:
                return robust_mean(
                    [equation.linear(table)[:, order] for equation in self._teams[fold]]
                )

            return self.judge.expansion(predict, fold.held_out, len(order))

        expansions = self._threads.map(expansion, self.folds)
        gradients, hessians = map(np.array, zip(*expansions, strict=True))

        def teacher(part: Part) -> Teacher:
            # A fold's own held-out rows have no say in its teacher, unless there are no others.
            others = [fold is not part or len(self.folds) == 1 for fold in self.folds]
            shares = np.zeros(len(means))
            shares[order] = choose_shares(gradients[others].sum(0), hessians[others].sum(0))
            # Folds that go forward in time could only extrapolate to the latest rows.
            team = [part] if self._is_forward else self._teams[part]
            members = [member.mixed(shares) for member in team]
            return Teacher(members, is_curved=shares @ is_curved > 0.5)

        return {part: teacher(part) for part in self._teams}

    def _drop_small_samples(self, setting: int, folds_loss: float) -> None:
        """With little noise, error falls so fast with the rows that these spoil the average."""

        def loss(part: Part) -> Floats:
            return self.judge.mean_losses(lambda x: part.linear(x)[:, [setting]], part.held_out, 1)

        extras = self._teams[self.whole][1 + len(self.folds) :]
        if extras and 0 < _FAR_WORSE * folds_loss < np.median([*map(loss, extras)]):
            self._teams = {
                part: [member for member in team if member not in extras]
                for part, team in self._teams.items()
            }

    @cached_property
    def _first_limit(self) -> int:
        n_effective = self.objective.criterion.n_effective
        usual = max(21, int(3 * math.sqrt(n_effective)))
        cap = 100 if self.objective.loss.is_quadratic else 45
        return max(1, min(usual, cap, int(n_effective / 2))) + len(self.whole.data.kept)

    def _try(self, search: ForwardPass) -> float:
        """Make the search on every part, and return the least held-out loss of its settings."""
        # Powers add many small terms, which help an average after they stop helping one fit.
        limit = self._first_limit
        spare = 2 if search.kind == "curved" else 1
        while True:
            losses = self._search(self.folds[:_SCOUTS], search, limit, limit)
            sizes = np.array(sizes_to(limit))
            means = np.mean(losses, axis=0)
            by_size = np.minimum.accumulate(means.reshape(-1, len(sizes)).min(axis=0))
            enough = spare * int(sizes[by_size <= by_size[-1] + _CLOSE * abs(by_size[-1])][0])
            if enough <= _NEAR_THE_LIMIT * limit or limit >= self._max_terms or limit == 1:
                break
            limit = min(2 * limit, self._max_terms)
        growth = min(limit, 2 * max(enough, self.objective.n_fixed) + 12)
        rest = [part for part in self._teams[self.whole] if part not in self.folds[:_SCOUTS]]
        losses += self._search(rest, search, growth, limit)
        self._tried[search] = _Tried(limit, growth, np.array(losses))
        return float(self.judge.over_folds(np.array(losses)).min())

    def _search(
        self, parts: list[Part], search: ForwardPass, n_terms: int, limit: int
    ) -> list[Floats]:
        """The held-out losses of those parts that are folds."""

        def run(part: Part) -> Floats | None:
            part.search(search, n_terms, limit, self.objective.null.coefficients)
            self._progress.step(f"searched at degree {search.degree}")
            if part not in self.folds:
                return None
            predict = part.families[search].linear
            return self.judge.mean_losses(predict, part.held_out, len(settings_to(limit)))

        return [result for result in self._threads.map(run, parts) if result is not None]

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
        return table | self.judge.summary(
            np.hstack([tried.losses for tried in self._tried.values()])
        )


def _overlaps(folds: Sequence[Fold], n_rows: int, reach: int) -> dict[tuple[int, int], Fold]:
    """The training rows that each fold shares with the next few, where those make a new sample."""
    pairs = {
        tuple(sorted((k, (k + step) % len(folds))))
        for k in range(len(folds))
        for step in range(1, reach + 1)
    }
    overlaps = {}
    for a, b in sorted(pairs):
        shared = np.intersect1d(folds[a][0], folds[b][0])
        if n_rows / 2 <= len(shared) < min(len(folds[a][0]), len(folds[b][0])):
            overlaps[a, b] = shared, np.union1d(folds[a][1], folds[b][1])
    return overlaps
