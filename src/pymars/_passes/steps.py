"""One step of the forward pass: find the best split, and take it."""

import numpy as np

from pymars._core.criterion import Size
from pymars._model.terms import Terms, size_of
from pymars._optimisers.objective import Fit, Objective
from pymars._optimisers.widths import calibrated
from pymars._optimisers.working import drift, working_rows
from pymars._passes.dataset import Dataset
from pymars._passes.settings import Settings
from pymars._rows.rows import Rows
from pymars._search.basis import Basis
from pymars._search.forms import Judge
from pymars._search.search import Search
from pymars._search.split import Split, has_movable_knot

# A knot must earn this penalty to be preferred to a straight line. It is not the user's penalty,
# so that pruning again at another one gives exactly what a new fit would.
_KNOT_PENALTY = 3.0
_MAX_DRIFT = 0.15  # share of the row weights that may move before the search starts afresh
_MAX_MOVES = 3


class Stepper:
    """A growing least-squares fit, for which the search's own gains are exact."""

    def __init__(
        self, data: Dataset, objective: Objective, settings: Settings, refine: bool
    ) -> None:
        self.data, self.objective, self.fit = data, objective, objective.null
        self.max_terms, self.negligible = data.term_limit(settings.max_terms), objective.negligible
        self._rules, self._refine = settings.rules, refine
        self.search = self._new_search(working_rows(objective, self.fit))

    @property
    def room(self) -> int:
        return self.max_terms - len(self.fit.terms)

    def best_split(self) -> Split | None:
        return self.search.best_split(price=2 * self.fit.dispersion)

    def accept(self, split: Split) -> None:
        """Add the split's terms to the fit, if any fit in the room and raise the rank."""
        if terms := self.search.forms(split).terms(self.room, self._judge(self.fit.loss, None)):
            self.search.add(terms)
            self.fit = self._read_fit(self.search.basis)

    def finish(self) -> Basis:
        """The final basis, with the rounding of all the steps taken out of the fit."""
        basis = self.search.basis.refitted()
        self.fit = self._read_fit(basis)
        return basis

    def _read_fit(self, basis: Basis) -> Fit:
        rss = basis.rss if basis.rss > self.negligible else 0.0
        coefficients = basis.coefficients / np.sqrt(self.objective.output_weights)
        return Fit(basis.terms, coefficients, rss, rss / self.data.rows.n_samples)

    def _new_search(self, rows: Rows) -> Search:
        basis = self._basis(rows, self.fit.terms)
        return Search(basis, self.data.grid, self._rules, self.max_terms, self._refine)

    def _basis(self, rows: Rows, terms: Terms) -> Basis:
        return Basis.of(rows, self.data.compile, terms, len(self.objective.output_weights))

    def _judge(self, loss: float, dispersion: float | None) -> Judge:
        """GCV after adding terms with some gain. A dispersion of None follows the loss."""
        criterion = self.objective.criterion(_KNOT_PENALTY)
        freedom = size_of(self.fit.terms).freedom

        def judge(terms: Terms, gain: float) -> float:
            left = loss - gain
            if dispersion is None and left <= 1e-13 * loss:
                left = 0.0
            noise = left / criterion.n_samples if dispersion is None else dispersion
            return criterion(left, noise, Size(len(self.fit.terms) + len(terms), 0, freedom))

        return judge


class LossStepper(Stepper):
    """The same steps under any other loss.

    The search sees working responses, which match the loss near the current fit. Every step is then
    refitted under the loss itself, and where that belies the search the knot is sought again.
    """

    _tried: tuple[Split, Fit] | None = None  # the split last proposed, and the fit that it gives
    _stale = False  # whether the fit has moved since the loss was working_rows

    def best_split(self) -> Split | None:
        if self._stale:
            self._relinearise()
        split = super().best_split()
        if split is None or split.gain <= self.negligible:
            return split
        fit = self._fit_with(split)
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
            basis = self._basis(working_rows(self.objective, fit), self.fit.terms)
            moved = self.search.best_knot(split, basis)
            terms = moved.terms(self.room, self._judge(0.0, fit.dispersion))
            if not terms or terms == fit.terms[n_old:]:
                break
            trial = self._refit(terms)
            before, after = (
                criterion(f.loss, fit.dispersion, size_of(f.terms)) for f in (fit, trial)
            )
            if after >= before:
                break
            split, fit = Split(split.parent, split.column, moved.split.knot, split.gain), trial
            if (before - after) * criterion.n_samples < 2 * fit.dispersion:
                break
        return split, fit

    def _fit_with(self, split: Split) -> Fit:
        judge = self._judge(self.fit.loss, self.fit.dispersion)
        return self._refit(self.search.forms(split).terms(self.room, judge))

    def _refit(self, added: Terms) -> Fit:
        terms = self.fit.terms + added
        return self.objective.fit(terms, self.fit.start_for(terms)) if added else self.fit

    def accept(self, split: Split) -> None:
        if self._tried is not None and self._tried[0] is split:
            fit = self._tried[1]
        else:
            if self._stale:
                self._relinearise()
            fit = self._fit_with(split)
        if fit is self.fit:
            return
        self.search.add(fit.terms[len(self.fit.terms) :])
        objective = calibrated(self.objective, fit)
        if objective is not self.objective:
            self.objective, fit = objective, objective.fit(fit.terms, fit.coefficients)
        self.fit, self._stale = fit, True

    def _relinearise(self) -> None:
        metric = self.search.basis.rows
        if drift(self.objective, self.fit, metric) > _MAX_DRIFT:
            self.search = self._new_search(working_rows(self.objective, self.fit))
        else:
            self.search.retarget(working_rows(self.objective, self.fit, metric))
        self._stale = False

    def finish(self) -> Basis:
        return self.search.basis
