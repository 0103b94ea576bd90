"""The forward pass: add the best split until a rule says to stop."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from pymars._core.arrays import Floats
from pymars._fitting import loss_sums
from pymars._fitting.dataset import Dataset
from pymars._fitting.objective import Fit, Objective
from pymars._fitting.settings import Settings
from pymars._model.naming import Names
from pymars._model.records import Step
from pymars._model.terms import Terms, size_of
from pymars._rows.rows import LocalRows, Rows
from pymars._search.search import Search
from pymars._search.span import Span
from pymars._search.split import Split, has_movable_knot
from pymars._search.trial import Judge

# A knot must earn this penalty to be preferred to a straight line. It is not the user's penalty,
# so that pruning again at another one gives exactly what a new fit would.
_KNOT_PENALTY = 3.0
_MAX_DRIFT = 0.15  # share of the row weights that may move before the search starts afresh
_MAX_MOVES = 3


class Grown(NamedTuple):
    """The result of the forward pass."""

    objective: Objective  # calibrated to the last fit
    fit: Fit
    span: Span
    steps: tuple[Step, ...]
    stop_reason: str


def objective_for(data: Dataset, settings: Settings) -> Objective:
    return Objective.on(data.rows, data.compile, settings.loss, settings.output_weights)


def grow(data: Dataset, objective: Objective, settings: Settings, refine: bool = True) -> Grown:
    """Run the forward pass. Without `refine`, knots stay on the coarse grid."""
    kind = _LeastSquaresPass if objective.is_least_squares else _LossPass
    return kind(data, objective, settings, refine).run()


@contextmanager
def progress_bar(verbose: int, total: int, unit: str) -> Iterator[Any]:
    """A tqdm bar on standard error, or None."""
    if not verbose:
        yield None
        return
    with tqdm(total=total, unit=unit, desc="Fitting", file=sys.stderr) as bar:
        yield bar


class _LeastSquaresPass:
    def __init__(
        self, data: Dataset, objective: Objective, settings: Settings, refine: bool
    ) -> None:
        self.data, self.objective, self.settings, self.refine = data, objective, settings, refine
        self.max_terms = data.term_limit(settings.max_terms)
        self.negligible, self.total = objective.negligible, objective.total
        self.fit = objective.null
        self.search = self._new_search(objective.posed(self.fit))

    def run(self) -> Grown:
        settings = self.settings
        steps = [self._record(self.fit.terms)]
        with progress_bar(settings.verbose, settings.max_terms, "term") as bar:
            while (reason := self._reason_to_stop()) is None:
                split = self._choose_split()
                if isinstance(split, str):
                    reason = split
                    break
                size = len(self.fit.terms)
                self._accept(split)
                if len(self.fit.terms) == size:
                    reason = self._no_room() if size + 1 >= self.max_terms else _NOTHING_HELPS
                    break
                steps.append(self._record(self.fit.terms[size:]))
                if bar is not None:
                    self._show(bar, steps)
        return self._finish(tuple(steps), reason)

    @property
    def room(self) -> int:
        return self.max_terms - len(self.fit.terms)

    def _standard_split(self) -> Split | None:
        return self.search.best_split(price=2 * self.fit.dispersion)

    def _accept(self, split: Split) -> None:
        terms = self.search.trial(split).terms(self.room, self._judge(self.fit.loss, None))
        if terms:
            self.search.add(terms)
            self.fit = self._read_fit(self.search.span)

    def _finish(self, steps: tuple[Step, ...], reason: str) -> Grown:
        span = self.search.span.refitted()
        return Grown(self.objective, self._read_fit(span), span, steps, reason)

    def _read_fit(self, span: Span) -> Fit:
        rss = span.rss if span.rss > self.negligible else 0.0
        coefficients = span.coefficients / np.sqrt(self.objective.output_weights)
        return Fit(span.terms, coefficients, rss, rss / self.data.rows.n_samples)

    def _new_search(self, posed: Rows) -> Search:
        span = self._span(posed, self.fit.terms)
        return Search(span, self.data.grid, self.settings.rules, self.max_terms, self.refine)

    def _span(self, posed: Rows, terms: Terms) -> Span:
        return Span.of(posed, self.data.compile, terms, len(self.objective.output_weights))

    def _judge(self, loss: float, dispersion: float | None) -> Judge:
        """GCV after adding terms with some gain. A dispersion of None follows the loss."""
        criterion = self.objective.criterion(_KNOT_PENALTY)
        size = size_of(self.fit.terms)

        def judge(terms: Terms, gain: float) -> float:
            left = loss - gain
            if dispersion is None and left <= 1e-13 * loss:
                left = 0.0
            noise = left / criterion.n_samples if dispersion is None else dispersion
            return criterion(left, noise, size._replace(n_terms=size.n_terms + len(terms)))

        return judge

    def _reason_to_stop(self) -> str | None:
        if self.fit.dispersion * self.data.rows.n_samples <= self.negligible:
            return "perfect fit: nothing is left to explain"
        if self.room <= 0:
            return self._no_room()
        if self.settings.threshold and 2 * len(self.fit.terms) > self.data.rows.n_samples:
            return "too few rows: there is a term for every two rows; set threshold=0 to go on"
        return None

    def _choose_split(self) -> Split | str:
        """The next split, or the reason that there is none."""
        hook, threshold = self.settings.split_hook, self.settings.threshold
        split = self._standard_split() if hook is None else self._hooked_split()
        if split is None and hook is not None:
            return "no split: _find_best_split returned None"
        if split is None or split.gain <= self.negligible + 1e-13 * abs(self.fit.loss):
            return _NOTHING_HELPS
        if split.gain < threshold * self.total:
            return (
                f"threshold reached: the best step would add {split.gain / self.total:.2g} to R2, "
                f"less than threshold={threshold:g}; lower threshold to go on"
            )
        return split

    def _hooked_split(self) -> Split | None:
        rows, hook = self.data.rows, self.settings.split_hook
        assert hook is not None
        assert isinstance(rows, LocalRows)
        program, fit = self.data.compile(self.fit.terms), self.fit
        point = loss_sums.Point(self.objective.loss, None, program, fit.coefficients)
        residuals: Floats = np.hstack([point.at(shard)[1].gradient for shard in rows.shards]).T
        residuals = residuals if residuals.shape[1] > 1 else residuals[:, 0]
        residuals.flags.writeable = False
        split = hook(list(fit.terms), residuals, self._standard_split)
        if split is not None and not (isinstance(split, Split) and split.parent in fit.terms):
            raise TypeError(
                "_find_best_split must return None, or a split from super()._find_best_split, "
                f"perhaps changed with dataclasses.replace; got {split!r}."
            )
        return split

    def _no_room(self) -> str:
        return f"max_terms reached: raise max_terms={self.settings.max_terms} to go on"

    def _record(self, added: Terms) -> Step:
        fit, criterion = self.fit, self.objective.criterion(self.settings.penalty)
        if fit.dispersion * criterion.n_samples <= self.negligible:
            return Step(added, 0.0, criterion(0.0, 0.0, size_of(fit.terms)))
        return Step(added, fit.loss, criterion(fit.loss, fit.dispersion, size_of(fit.terms)))

    def _show(self, bar: Any, steps: list[Step]) -> None:
        bar.update(len(self.fit.terms) - bar.n)
        if self.settings.verbose > 1:
            step, names = steps[-1], Names(self.data.columns, self.fit.terms)
            added = ", ".join(map(names.term, step.terms))
            line = f"step {len(steps) - 1}: loss {step.loss:.6g}, GCV {step.gcv:.6g}, added {added}"
            bar.write(line, file=sys.stderr)


_NOTHING_HELPS = "nothing helps: no candidate lowers the loss; max_degree or the spans may be why"


class _LossPass(_LeastSquaresPass):
    """The same pass under any other loss.

    The search sees working responses, which match the loss near the current fit. Every step is then
    refitted under the loss itself, and where that belies the search the knot is sought again.
    """

    def __init__(
        self, data: Dataset, objective: Objective, settings: Settings, refine: bool
    ) -> None:
        super().__init__(data, objective, settings, refine)
        self._tried: tuple[Split, Fit] | None = None
        self._stale = False

    def _standard_split(self) -> Split | None:
        if self._stale:
            self._pose_again()
        split = super()._standard_split()
        if split is None or split.gain <= self.negligible:
            return split
        judge = self._judge(self.fit.loss, self.fit.dispersion)
        fit = self._refit(self.search.trial(split).terms(self.room, judge), self.fit)
        surprise = abs(self.fit.loss - fit.loss - split.gain)
        if surprise > 2 * fit.dispersion:
            split, fit = self._relocated(split, fit)
        self._tried = split, fit
        return split

    def _relocated(self, split: Split, fit: Fit) -> tuple[Split, Fit]:
        """Gauss-Newton on the knot: pose the loss at the new fit, and search that input again."""
        n_old, criterion = len(self.fit.terms), self.objective.criterion(_KNOT_PENALTY)
        for _ in range(_MAX_MOVES):
            if not has_movable_knot(split, fit.terms[n_old:]):
                break
            span = self._span(self.objective.posed(fit), self.fit.terms)
            moved = self.search.best_knot(split, span)
            terms = moved.terms(self.room, self._judge(0.0, fit.dispersion))
            if not terms or terms == fit.terms[n_old:]:
                break
            trial = self._refit(terms, self.fit)
            before, after = (
                criterion(f.loss, fit.dispersion, size_of(f.terms)) for f in (fit, trial)
            )
            if after >= before:
                break
            split, fit = Split(split.parent, split.column, moved.split.knot, split.gain), trial
            if (before - after) * criterion.n_samples < 2 * fit.dispersion:
                break
        return split, fit

    def _refit(self, added: Terms, near: Fit) -> Fit:
        terms = self.fit.terms + added
        return self.objective.fit(terms, near.start_for(terms)) if added else self.fit

    def _accept(self, split: Split) -> None:
        if self._tried is not None and self._tried[0] is split:
            fit = self._tried[1]
        else:
            if self._stale:
                self._pose_again()
            judge = self._judge(self.fit.loss, self.fit.dispersion)
            fit = self._refit(self.search.trial(split).terms(self.room, judge), self.fit)
        if fit is self.fit:
            return
        self.search.add(fit.terms[len(self.fit.terms) :])
        calibrated = self.objective.calibrated(fit)
        if calibrated is not self.objective:
            self.objective, fit = calibrated, calibrated.fit(fit.terms, fit.coefficients)
        self.fit, self._stale = fit, True

    def _pose_again(self) -> None:
        metric = self.search.span.rows
        if self.objective.drift(self.fit, metric) > _MAX_DRIFT:
            self.search = self._new_search(self.objective.posed(self.fit))
        else:
            self.search.retarget(self.objective.posed(self.fit, metric))
        self._stale = False

    def _finish(self, steps: tuple[Step, ...], reason: str) -> Grown:
        return Grown(self.objective, self.fit, self.search.span, steps, reason)
