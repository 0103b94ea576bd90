"""One step of the forward pass: find the best split, and take it."""

import math

import numpy as np

from pymars._data.rows import Rows
from pymars._glm.newton import FREE
from pymars._glm.objective import ROUGH, Fit, Objective, settled
from pymars._glm.quadratic import Quadratic
from pymars._mars.dataset import Dataset
from pymars._mars.irls import Working
from pymars._mars.search.basis import Basis
from pymars._mars.search.forms import FormCriterion, Forms
from pymars._mars.search.search import Search
from pymars._mars.search.split import Split, has_movable_knot
from pymars._mars.settings import Settings
from pymars._model.terms import Terms, size_of
from pymars._numeric.criterion import Size
from pymars._numeric.solver import invert_triangle

# A knot must earn this penalty to be preferred to a straight line. It is not the user's penalty,
# so that pruning again at another one gives exactly what a new fit would.
_KNOT_PENALTY = 3.0
_MAX_DRIFT = 0.15  # share by which the row weights may be off before the search starts afresh
# Where passes over the rows take most of the time, these save some. They are shares of a gain.
_MAX_STALENESS = 1.0  # for the error in the working residuals, little of which lies along any term
_CHECK_EVERY = 3.0  # for the gains since that error was measured
_STEP_TOLERANCE = 0.02  # for what Newton's last step promises
_MAX_MOVES = 3
MAX_RESCALINGS = 40  # a robust fit can take this many to reach rows that are very far off


class Stepper:
    """A growing least-squares fit, for which the search's own gains are exact."""

    def __init__(self, data: Dataset, objective: Objective, settings: Settings, start: Fit) -> None:
        self.data, self.objective, self.fit = data, objective, start
        self.max_terms = data.term_limit(settings.max_terms)
        self.negligible = objective.negligible
        self._rules, self._refine = settings.rules, not settings.coarse
        self._working = Working.at(objective, self.fit)
        self.search = self._new_search()

    @property
    def room(self) -> int:
        return self.max_terms - len(self.fit.terms)

    def best_split(self) -> Split | None:
        return self.search.best_split(freedom_penalty=2 * self.fit.dispersion)

    def accept(self, split: Split) -> None:
        """Add the split's terms to the fit, if any fit in the room and raise the rank."""
        if terms := self.search.forms(split).terms(self.room, self._judge(self.fit.loss, None)):
            self.search.add(terms)
            self.fit = self._read_fit(self.search.basis)

    def finish(self) -> Objective:
        """Take the rounding of all the steps out of the fit, and do without the rows from here."""
        basis = self.search.basis.refitted()
        scales = self._working.scales
        self.fit, ones = self._read_fit(basis), np.ones(len(scales))
        factor = invert_triangle(basis.directions.T)[None]
        explained = basis.explained.T / scales
        noise = ones * self.fit.dispersion / len(scales)
        quadratic = Quadratic(
            basis.terms,
            factor,
            explained,
            scales,
            self.fit.loss,
            noise,
            ones,
            self.objective.n_fixed,
        )
        return self.objective.standing_on(quadratic)

    def _read_fit(self, basis: Basis) -> Fit:
        rss = basis.rss if basis.rss > self.negligible else 0.0
        coefficients = basis.coefficients / self._working.scales.T
        return Fit(basis.terms, coefficients, rss, rss / self.data.rows.n_samples)

    def _new_search(self) -> Search:
        basis = self._basis(self._working.rows, self.fit.terms)
        return Search(basis, self.data.grid, self._rules, self.max_terms, self._refine)

    def _basis(self, rows: Rows, terms: Terms) -> Basis:
        return Basis.of(rows, self.data.compile, terms, len(self.objective.output_weights))

    def _judge(self, loss: float, dispersion: float | None) -> FormCriterion:
        """GCV after adding terms with some gain. A dispersion of None follows the loss."""
        criterion = self.objective.criterion
        freedom = size_of(self.fit.terms).freedom

        def judge(terms: Terms, gain: float) -> float:
            left = loss - gain
            if dispersion is None and left <= 1e-13 * loss:
                left = 0.0
            noise = left / criterion.n_samples if dispersion is None else dispersion
            size = Size(len(self.fit.terms) + len(terms), 0, freedom)
            return criterion(left, noise, size, _KNOT_PENALTY)

        return judge


class LossStepper(Stepper):
    """The same steps under any other loss.

    The search sees working responses, which are renewed once they could mislead it. Every step is
    refitted under the loss itself, and where that belies the search the knot is sought again.
    """

    _tried: tuple[Split, Fit] | None = None  # the split last proposed, and the fit that it gives
    _error = _drift = 0.0  # see `Working.staleness`
    _last_gain = _unchecked_gain = (
        0.0  # that of the last step, and of all since those were measured
    )

    def best_split(self) -> Split | None:
        self._renew(self._last_gain)
        split = super().best_split()
        if self._renew(split.gain if split else 0.0):
            split = super().best_split()
        if split is None or split.gain <= self.negligible:
            return split
        fit = self._fit_with(split)
        # If the gain was misjudged by some share, moving the knot may add that share squared.
        if (self.fit.loss - fit.loss - split.gain) ** 2 > 2 * fit.dispersion * split.gain:
            split, fit = self._relocated(split, fit)
        self._tried = split, fit
        return split

    def accept(self, split: Split) -> None:
        fit = self._tried[1] if self._tried and self._tried[0] is split else self._fit_with(split)
        if fit is self.fit:
            return
        self.search.add(fit.terms[len(self.fit.terms) :])
        before, self._last_gain = self.objective, split.gain
        self.objective, self.fit = settled(before, fit, FREE, ROUGH, 1.0, MAX_RESCALINGS)
        self._unchecked_gain += split.gain
        if self.objective is not before:
            self._error = math.inf

    def finish(self) -> Objective:
        return self.objective

    @property
    def _is_costly(self) -> bool:
        return self.objective.is_costly(self.max_terms)

    def _renew(self, gain: float) -> bool:
        """Match the loss again at the current fit, if the error could hide a gain of this size."""
        is_due = self._unchecked_gain > _CHECK_EVERY * gain or not self._is_costly
        if self._unchecked_gain and (is_due or self._error > _MAX_STALENESS * gain):
            error, self._drift = self._working.staleness(self.objective, self.fit)
            self._error = max(error, self._error)
            self._unchecked_gain = 0.0
        if self._error <= (_MAX_STALENESS if self._is_costly else 0.0) * gain:
            return False
        if self._drift > _MAX_DRIFT:
            self._working = Working.at(self.objective, self.fit)
            self.search = self._new_search()
        else:
            self._working = Working.at(self.objective, self.fit, self._working.rows)
            self.search.retarget(self._working.rows)
        self._error = 0.0
        return True

    def _relocated(self, split: Split, fit: Fit) -> tuple[Split, Fit]:
        """Gauss-Newton on the knot: match the loss at the new fit, and search that input again."""
        n_old = len(self.fit.terms)
        criterion = self.objective.criterion
        for _ in range(_MAX_MOVES):
            if not has_movable_knot(split, fit.terms[n_old:]):
                break
            working = Working.at(self.objective, fit)
            moved = self.search.best_knot(split, self._basis(working.rows, self.fit.terms))
            terms = moved.terms(self.room, self._judge(0.0, fit.dispersion))
            if not terms or terms == fit.terms[n_old:]:
                break
            trial = self._refit(moved, terms, working)
            before, after = (
                criterion(rival.loss, fit.dispersion, size_of(rival.terms), _KNOT_PENALTY)
                for rival in (fit, trial)
            )
            if after >= before:
                break
            split = Split(split.parent, split.column, moved.split.knot, split.gain)
            fit = trial
            if (before - after) * criterion.n_samples < 2 * fit.dispersion:
                break
        return split, fit

    def _fit_with(self, split: Split) -> Fit:
        forms = self.search.forms(split)
        added = forms.terms(self.room, self._judge(self.fit.loss, self.fit.dispersion))
        return self._refit(forms, added, self._working) if added else self.fit

    def _refit(self, forms: Forms, added: Terms, working: Working) -> Fit:
        """Fit with some new terms, starting from the search's own coefficients."""
        terms = self.fit.terms + added
        extension = forms.extension(added)
        if extension is None or (basis := extension.accepted()).terms != terms:
            return self.objective.fit(terms, self.fit.start_for(terms), FREE)
        start = basis.coefficients / working.scales.T
        if working is self._working:  # it is as far from the loss's minimum as it was before
            before = extension.projection.basis.coefficients / working.scales.T
            start[: len(before)] += self.fit.coefficients - before
        tolerance, hessian = ROUGH, None
        if (
            self._is_costly
            and len(working.scales) == 1
            and not self.objective.loss.has_flat_weights
        ):
            factor = invert_triangle(basis.directions.T) * working.scales
            tolerance = max(ROUGH, min(1.0, _STEP_TOLERANCE * extension.gain / self.fit.dispersion))
            hessian = (factor.T @ factor)[None]
        return self.objective.fit(terms, start, FREE, tolerance, fallback=self.fit, hessian=hessian)
