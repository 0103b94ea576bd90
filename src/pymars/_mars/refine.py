"""Look back: move, merge, exchange and drop knots and terms until no move helps."""

from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import replace
from itertools import combinations

import numpy as np

from pymars._glm.newton import FREE
from pymars._glm.objective import Fit, Objective, polish, rounded_off
from pymars._mars.backward import smaller_fits
from pymars._mars.dataset import Dataset
from pymars._mars.forward import grow
from pymars._mars.knot_moves import KnotMover
from pymars._mars.settings import Settings
from pymars._model.factors import HingeFunction
from pymars._model.selection import best_size
from pymars._model.terms import BasisFunction, Terms, shape_of

_HELPS = 0.05  # dispersions that a move must gain
_CLOSE = 5.0  # dispersions that moving its knots may well gain a trial
_MAX_KNOT_STEPS = 20
_DEPENDENT = 1e-8  # least eigenvalue of the scaled Gram matrix
_MAX_ROUNDS = 10
_FEW_TERMS = 6  # so few have few moves and deep local minima, so every move is followed up
_TINY = 4  # terms, which are searched thoroughly even if fewer were chosen


def refine(
    data: Dataset, objective: Objective, settings: Settings, sizes: list[Fit], keep_all: bool
) -> list[Fit]:
    """For each of the pruned sizes, from the constant up, a fit that is at least as good."""
    objective = objective.on_rows
    refiner = _Refiner(data, objective, settings, sizes, keep_all)
    refiner.run()
    polished = (polish(objective, fit) for fit in refiner.best)
    return [
        new if _criterion(objective, settings, new) <= _criterion(objective, settings, old) else old
        for old, new in zip(sizes, polished, strict=True)
    ]


def _criterion(objective: Objective, settings: Settings, fit: Fit) -> tuple[float, float]:
    return objective.quality(fit, settings.penalty).gcv, fit.loss


class _Refiner:
    """Keeps the best fit found for each size."""

    def __init__(
        self,
        data: Dataset,
        objective: Objective,
        settings: Settings,
        sizes: list[Fit],
        keep_all: bool,
    ) -> None:
        self._data, self._objective, self._keep_all = data, objective, keep_all
        self._settings = replace(settings, verbose=0, threshold=0.0)
        self._surcharge = settings.surcharge(objective.criterion)
        self._move_knots = KnotMover(data, objective, settings)
        self.best = [self._objective.refitted(fit.terms, fit) for fit in sizes]

    def run(self) -> None:
        """Only the chosen size and those below it pass on their terms.

        The larger ones are full of knots that were fitted to noise, and would hand down the best.
        """
        chosen = self._chosen()
        for fit in self.best[1:]:
            self._offer(self._moved(fit, max_steps=_MAX_KNOT_STEPS // 4))
        self._hand_down(chosen, 1)
        for _ in range(_MAX_ROUNDS):
            chosen = self._chosen()
            before = self.best[chosen - 1]
            self._improve(chosen)
            self._hand_down(chosen, chosen - 2)
            for size in range(max(2, chosen - 2), chosen):
                (self._improve if size <= _FEW_TERMS else self._merge)(size)
            if self.best[chosen - 1] is before and self._chosen() == chosen:
                break
        for size in range(self._chosen() + 1, min(_TINY, len(self.best)) + 1):
            self._improve(size)
        self._hand_down(self._chosen(), 1)
        for size in range(1, len(self.best)):
            if self.best[size].loss > self.best[size - 1].loss:
                self._offer(self._dropped(self._regrown(self.best[size - 1], size + 3), size + 1))

    def score(self, fit: Fit) -> tuple[float, float]:
        fit = rounded_off(self._objective, fit)
        settings = self._settings
        return self._objective.quality(fit, settings.penalty, self._surcharge).gcv, fit.loss

    def _chosen(self) -> int:
        return (
            len(self.best)
            if self._keep_all
            else best_size([self.score(f)[0] for f in self.best], self._objective.n_fixed)
        )

    def _moved(self, fit: Fit, max_steps: int = _MAX_KNOT_STEPS) -> Fit:
        return self._move_knots(fit, _HELPS, max_steps)

    def _offer(self, fit: Fit) -> None:
        known = self.best[len(fit.terms) - 1]
        n_fixed = self._objective.n_fixed
        if fit.terms[:n_fixed] != known.terms[:n_fixed]:
            return
        margin = _HELPS * known.dispersion + self._objective.negligible
        if len(_holders(fit.terms)) < len(_holders(known.terms)):
            margin = -margin
        gcv = self.score(fit._replace(loss=fit.loss + margin))[0]
        if (gcv, fit.loss + margin) < self.score(known) and self._is_independent(fit):
            self.best[len(fit.terms) - 1] = fit

    def _is_independent(self, fit: Fit) -> bool:
        if fit.expansion is None or fit.expansion.hessian.shape[1] != len(fit.terms):
            return True
        gram = fit.expansion.hessian[0]
        lengths = np.sqrt(gram.diagonal())
        return bool(
            lengths.all() and np.linalg.eigvalsh(gram / lengths / lengths[:, None])[0] > _DEPENDENT
        )

    def _dropped(self, fit: Fit, size: int) -> Fit:
        """The best subset of at most this size."""
        if len(fit.terms) <= size:
            return fit
        return smaller_fits(self._objective, fit, size)[0]

    def _hand_down(self, size: int, least: int) -> None:
        """Drop a term and move the knots, a size at a time."""
        for smaller in range(size - 1, max(least, 2) - 1, -1):
            self._offer(self._moved(self._dropped(self.best[smaller], smaller)))

    def _regrown(self, start: Fit, n_terms: int) -> Fit:
        grown = grow(self._data, self._objective, replace(self._settings, max_terms=n_terms), start)
        return self._objective.refitted(grown.fit.terms, grown.fit)

    def _improve(self, size: int) -> None:
        """One round of every move that keeps the size."""
        is_small, terms = size <= _FEW_TERMS, self.best[size - 1].terms
        removals = {(m,) for m in range(1, size)} | set(map(tuple, _holders(terms).values()))
        removals |= {(), *combinations(range(1, size), 2)} if is_small else set()
        for removed in sorted(
            removal for removal in removals if min(removal, default=size) >= self._objective.n_fixed
        ):
            # Search everywhere for the best terms to put in the place of some.
            fit = self.best[size - 1]
            terms = tuple(term for m, term in enumerate(fit.terms) if m not in removed)
            grown = self._regrown(
                self._objective.fit(terms, fit.start_for(terms), FREE), size + 1 + 2 * is_small
            )
            pools = [grown, *self._flips(grown)] if is_small else [grown]
            self._follow_up(
                min((self._dropped(pool, size) for pool in pools), key=self.score), is_small
            )
        for flipped in self._flips(self.best[size - 1]):
            self._follow_up(flipped, is_small)
        self._offer(self._moved(self.best[size - 1]))
        self._merge(size)

    def _merge(self, size: int) -> None:
        for _ in range(size):
            known = self.best[size - 1]
            for merged, were_close in self._move_knots.merges(known):
                self._follow_up(merged, were_close)
            if self.best[size - 1] is known:
                break

    def _follow_up(self, trial: Fit, always: bool) -> None:
        """Offer a trial, with its knots moved if it is close enough for that to matter."""
        known = self.best[len(trial.terms) - 1]
        is_close = trial.loss < known.loss + _CLOSE * known.dispersion
        is_new = trial.loss < known.loss or _shape(trial.terms) != _shape(known.terms)
        self._offer(self._moved(trial) if always or (is_close and is_new) else trial)

    def _flips(self, fit: Fit) -> Iterator[Fit]:
        """The fits with one term's last hinge turned to face the other way."""
        for m, term in enumerate(fit.terms[1:], 1):
            *parent, last = term.hinges
            if isinstance(last, HingeFunction):
                flipped = BasisFunction([*parent, last._changed(direction=-last.direction)])
                if flipped not in fit.terms and self._settings.rules.accepts_term(flipped):
                    trial = self._objective.refitted(
                        (*fit.terms[:m], flipped, *fit.terms[m + 1 :]), fit
                    )
                    if self._is_independent(trial):
                        yield trial


def _holders(terms: Terms) -> dict[tuple[int, float], list[int]]:
    """Positions of the terms that hold each knot."""
    holders: dict[tuple[int, float], list[int]] = {}
    for m, term in enumerate(terms):
        for j, knot, _ in term.get_knot_info():
            holders.setdefault((j, knot), []).append(m)
    return holders


def _shape(terms: Terms) -> tuple[Counter[Hashable], int]:
    """What two fits share if they differ only in where their knots lie."""
    return Counter(map(shape_of, terms)), len(_holders(terms))
