"""The backward pass: the best subset of the forward pass's terms at each size."""

import math
from operator import attrgetter

import numpy as np

from pymars._glm.blocks import Shrinkage
from pymars._glm.constraints import Regularisers
from pymars._glm.newton import FREE, inverses
from pymars._glm.objective import (
    EXACT,
    ROUGH,
    Fit,
    Objective,
    Surrogate,
    polish,
    rounded_off,
    without_prior,
)
from pymars._mars.forward import Grown
from pymars._model.jumps import tabled_input
from pymars._model.terms import BasisFunction, Terms
from pymars._numeric.arrays import Floats
from pymars._numeric.criterion import SEARCH_PENALTY, Relief, Size
from pymars._numeric.kernels.scores import TIE

_COSTLY_TO_PRUNE = 5  # times `Objective.is_costly`, above which only the likely sizes are exact
_LEAST_USUAL_PENALTY = 1.0
_MAX_GUESSES = 5  # subsets of one size that are fitted on the quadratic expansion
_MAX_FITS = 3  # and then on the rows
_TRUSTED = 3.0  # that bound, in dispersions; the real error was a tenth of it or less
_RECENT = 6  # sizes
_NEGLIGIBLE = 0.1  # dispersions
_DEAREST = 40.0  # dispersions, where there are too few rows to afford a term at all
_STALE = 0.05  # share by which an expansion may misjudge a rise in the loss


def prune(grown: Grown, exact: bool = True) -> list[Fit]:
    """The best fit of each size, from the smallest up. Unless `exact`, only to compare."""
    objective, full = grown.objective, grown.fit
    if isinstance(objective, Surrogate) and not (objective.constraints or objective.clusters):
        return _least_squares(objective)
    constraints = objective.constraints.on_subsets(full.terms)
    is_smooth = exact and objective.loss.is_bounded and not objective.loss.n_rescalings
    if is_smooth:  # if the likelihood has a maximum here, so it has on every subset
        objective, full = without_prior(objective, full, constraints(full.terms))
    elif objective.constraints:
        full = objective.fit(full.terms, full.coefficients, constraints(full.terms))
    forward = {size: step.loss for size, step in zip(grown.sizes, grown.steps, strict=True)}
    is_costly = not isinstance(objective, Surrogate) and objective.is_costly(
        len(full.terms), _COSTLY_TO_PRUNE
    )
    tolerance = EXACT if is_smooth and not is_costly else ROUGH
    charges = _charges(objective, full) if objective.clusters else None
    pruner = _Pruner(objective, full, constraints, tolerance, is_smooth and is_costly, charges)
    fits = pruner.fits({} if objective.constraints or charges else forward)
    if not is_smooth:
        return [polish(objective, fit, constraints(fit.terms)) if exact else fit for fit in fits]
    if is_costly:
        fits = _refitted_where_it_matters(objective, fits, constraints, fits)
    if objective.prior is not None:
        fits = _freed_of_prior(objective, fits, constraints)
    return [rounded_off(objective, fit) for fit in fits]


def prune_shrunken(objective: Objective, shrinkage: Shrinkage, pool: Terms, near: Fit) -> list[Fit]:
    """`prune` under penalties. Each fit has its loss without them, and the relief that they earn.

    Terms are charged unequally, so the best of each size is the best with its charges.
    """
    constraints = objective.constraints.on_subsets(pool)
    start = near.start_for(pool)
    start[[tabled_input(term) is not None and term not in near.terms for term in pool]] = 1.0
    is_costly = objective.is_costly(len(pool), _COSTLY_TO_PRUNE)
    is_exact = not (is_costly or objective.loss.n_rescalings)
    full = objective.fit(pool, start, constraints(pool), EXACT if is_exact else ROUGH)
    on_rows, is_least_squares = objective, objective.loss.is_quadratic
    if is_least_squares:
        objective, is_costly = objective.near(full, pool), False
    charges = _charges(objective, full, shrinkage)
    pruner = _Pruner(objective, full, constraints, EXACT if is_exact else ROUGH, is_costly, charges)
    fits = pruner.fits({})
    if is_costly and not objective.loss.n_rescalings:
        relieved = [_unpenalised(on_rows, shrinkage, fit) for fit in fits]
        fits = _refitted_where_it_matters(objective, fits, constraints, relieved)
    results = [_unpenalised(on_rows, shrinkage, fit) for fit in fits]
    if objective.loss.n_rescalings:
        exact = (polish(objective, fit, constraints(fit.terms)) for fit in results)
        return [new._replace(relief=fit.relief) for new, fit in zip(exact, results, strict=True)]
    return [rounded_off(objective, fit) for fit in results]


def _freedoms(shrinkage: Shrinkage, fit: Fit) -> Floats:
    """Each term's effective degrees of freedom. A table's factor has any beyond its first."""
    assert fit.expansion is not None
    variances = inverses(fit.expansion.hessian).diagonal(0, 1, 2).reshape(-1, len(fit.terms))
    freedoms = 1 - (shrinkage.precisions(fit.terms) * variances).mean(axis=0)
    return np.where([tabled_input(term) is None for term in fit.terms], freedoms.clip(0, 1), 1.0)


def _unpenalised(objective: Objective, shrinkage: Shrinkage, fit: Fit) -> Fit:
    loss = fit.loss - float(np.sum(shrinkage.precisions(fit.terms) * fit.coefficients.T**2))
    dispersion = loss / objective.rows.n_samples if objective.loss.is_quadratic else fit.dispersion
    saved = float(np.sum(1 - _freedoms(shrinkage, fit)))
    relief = Relief(saved, len(shrinkage.weak.intersection(fit.terms)))
    return fit._replace(loss=loss, dispersion=dispersion, relief=relief)


def _charges(
    objective: Objective, full: Fit, shrinkage: Shrinkage | None = None
) -> dict[BasisFunction, float]:
    """About what each term must take off the penalised loss, for the criterion to keep it.

    A weak term's penalty is about half of the two dispersions that a degree of freedom costs.
    """
    criterion = objective.criterion
    constant, one_term = (criterion(0.0, 1.0, Size(n), SEARCH_PENALTY) for n in (1, 2))
    searched = min(criterion.n_samples * (one_term - constant), _DEAREST * criterion.width)
    charges = np.full(len(full.terms), searched)
    if shrinkage:
        own = [sum(factor._freedom for factor in term.hinges) for term in full.terms]
        weak = (_freedoms(shrinkage, full) + own) * criterion.width
        charges = np.where([term in shrinkage.weak for term in full.terms], weak, searched)
    if objective.clusters:
        # The penalty of a weak term is no help against the groups' errors, so it pays in full.
        charges += searched * (objective.clusters.design_effects(full.terms) - 1)
    return dict(zip(full.terms, (charges * full.dispersion).tolist(), strict=True))


def smaller_fits(objective: Objective, fit: Fit, smallest: int) -> list[Fit]:
    """Rough fits of the best subsets of a fit's terms, from `smallest` up to the fit itself."""
    constraints = objective.constraints.on_subsets(fit.terms)
    if objective.loss.is_quadratic:
        objective = objective.near(fit, fit.terms)
        if constraints(fit.terms) is FREE and not objective.clusters:
            return _least_squares(objective)[smallest - 1 :]
    charges = _charges(objective, fit) if objective.clusters else None
    return _Pruner(objective, fit, constraints, ROUGH, charges=charges).fits({}, smallest)


def _least_squares(objective: Surrogate) -> list[Fit]:
    pool, n_samples = objective.quadratic.pool, objective.rows.n_samples
    found = objective.quadratic.best_subsets(objective.negligible)
    return [
        Fit(tuple([pool[m] for m in members]), coefficients[members], loss, loss / n_samples)
        for members, coefficients, loss in zip(*found, strict=True)
    ]


def _refitted_where_it_matters(
    objective: Objective, fits: list[Fit], constraints: Regularisers, judged: list[Fit]
) -> list[Fit]:
    """Make exact each size that a usual penalty could choose.

    The rest are within about a hundredth of a standard error already.
    """
    scores = [objective.quality(fit, _LEAST_USUAL_PENALTY).gcv for fit in judged]
    refitted = list(fits)
    for k, fit in enumerate(fits):
        if scores[k] <= min(scores[: k + 1]) and fit.expansion is not None:
            hessian = fit.expansion.hessian
            constraint = constraints(fit.terms)
            refitted[k] = objective.fit(
                fit.terms, fit.coefficients, constraint, EXACT, hessian=hessian
            )
    return refitted


def _freed_of_prior(objective: Objective, fits: list[Fit], constraints: Regularisers) -> list[Fit]:
    """Let go of the prior at each size that has a maximum without it."""
    freed: list[Fit] = []
    unbounded: set[BasisFunction] | None = None  # no more terms can give these a maximum
    for fit in fits:
        minimised = objective
        if objective.has_exact_hessian and not (unbounded and unbounded <= set(fit.terms)):
            minimised, fit = without_prior(objective, fit, constraints(fit.terms))
            if minimised is objective:
                unbounded = set(fit.terms)
        freed.append(fit if minimised.prior is None else objective.evaluated(fit))
    return freed


class _Pruner:
    """Prunes under any loss or constraint, guided by a quadratic expansion over all the terms."""

    def __init__(
        self,
        objective: Objective,
        full: Fit,
        constraints: Regularisers,
        tolerance: float,
        is_costly: bool = False,
        charges: dict[BasisFunction, float] | None = None,
    ) -> None:
        self._is_costly, self._charges = is_costly, charges
        self._objective, self._full = objective, full
        self._constraints, self._tolerance = constraints, tolerance
        self._reads_rows = not isinstance(objective, Surrogate)
        self._expand_at(full, full.terms)

    def fits(self, forward: dict[int, float], smallest: int = 1) -> list[Fit]:
        """`forward` has the loss that the forward pass had at some sizes."""
        fits, objective = [self._full], self._objective
        for size in range(len(self._full.terms) - 1, smallest - 1, -1):
            centre = self._fit_nearby(fits[-1].terms, fits[-1])
            guesses = self._guesses(centre)
            if self._is_trusted(guesses[0], centre):
                fits.append(self._as_expected(guesses[0], centre, fits[-1]))
                continue
            guess, fit = self._best_of(guesses, centre, fits[-1])
            if forward.get(size, np.inf) < fit.loss - ROUGH * fit.dispersion:
                terms = self._full.terms[:size]
                first = objective.fit(terms, fit.start_for(terms), FREE, self._tolerance)
                fit = min(fit, first, key=attrgetter("loss"))
            rise = fit.loss - fits[-1].loss
            is_stale = (
                abs(guess.loss - centre.loss - rise) > _NEGLIGIBLE * fit.dispersion + _STALE * rise
            )
            is_stale |= not self._nearby.quadratic.positions.keys() >= set(fit.terms)
            if is_stale and size > smallest and self._reads_rows:
                # On many rows, only the terms that were dropped lately get the chance to return.
                recent = (term for larger in (fit, *fits[-_RECENT:]) for term in larger.terms)
                wanted = set(recent if self._is_costly else self._full.terms)
                self._expand_at(fit, tuple(term for term in self._full.terms if term in wanted))
            fits.append(fit)
        return fits[::-1]

    def _charge(self, terms: Terms) -> float:
        return sum(map(self._charges.__getitem__, terms)) if self._charges else 0.0

    def _cost(self, fit: Fit) -> float:
        return fit.loss + self._charge(fit.terms)

    def _is_trusted(self, guess: Fit, centre: Fit) -> bool:
        """Whether the guess is so near the point of expansion that the rows would add nothing.

        A smooth likelihood that rises by r dispersions departs from its quadratic by about
        r^(3/2) / sqrt(n) of them.
        """
        if not self._is_costly:
            return False
        rise = max(0.0, guess.loss - self._nearby.quadratic.least) / guess.dispersion
        return bool(rise**1.5 < _TRUSTED * math.sqrt(self._objective.criterion.n_effective))

    def _as_expected(self, guess: Fit, centre: Fit, larger: Fit) -> Fit:
        """The guess, off by as much as `centre`, the expansion's version of `larger`, is."""
        return guess._replace(loss=guess.loss + larger.loss - centre.loss)

    def _expand_at(self, fit: Fit, pool: Terms) -> None:
        self._nearby = self._objective.near(fit, pool)
        quadratic = self._nearby.quadratic
        self._exchanged = quadratic.best_subsets() if quadratic.is_shared else None

    def _guesses(self, centre: Fit) -> list[Fit]:
        """The likeliest subsets of one term fewer, fitted on the expansion, the best first.

        A constraint can only raise a free fit's loss, so few need trying.
        """
        pool, terms = self._nearby.quadratic.pool, centre.terms
        if len(terms) <= (n_fixed := self._objective.n_fixed):
            return [self._fit_nearby(terms[:-1], centre)]
        costs = _drop_costs(centre) + self._cost(centre)
        if self._charges:
            costs -= [self._charges[term] for term in terms]
        latest_first = np.arange(n_fixed, len(terms))[::-1]  # so that of tied terms, the later goes
        cheapest = latest_first[np.argsort(costs[latest_first], kind="stable")[:_MAX_GUESSES]]
        bounds = {terms[:m] + terms[m + 1 :]: float(costs[m]) for m in cheapest}
        if self._exchanged is not None:
            members = self._exchanged.members[len(terms) - 2]
            loss = self._exchanged.losses[len(terms) - 2]
            subset = tuple([pool[m] for m in members])
            bounds.setdefault(subset, loss + TIE * abs(loss) + self._charge(subset))
        guesses: list[Fit] = []
        n_wanted = _MAX_FITS if self._reads_rows and self._nearby.has_exact_hessian else 1
        for subset in sorted(bounds, key=bounds.__getitem__):
            if len(guesses) >= n_wanted and bounds[subset] >= self._cost(guesses[n_wanted - 1]):
                break
            guesses = sorted([*guesses, self._fit_nearby(subset, centre)], key=self._cost)
        return guesses[:n_wanted]

    def _fit_nearby(self, terms: Terms, known: Fit) -> Fit:
        return self._nearby.fit(terms, known.start_for(terms), self._constraints(terms))

    def _best_of(self, guesses: list[Fit], centre: Fit, larger: Fit) -> tuple[Fit, Fit]:
        """Fit the guesses on the rows until none of the rest promises to do better.

        They are taken to be off by as much as `centre`, the expansion's version of `larger`, is.
        """
        if not self._reads_rows:
            return guesses[0], guesses[0]
        tried: list[tuple[Fit, Fit]] = []
        bias = larger.loss - centre.loss
        shift = larger._replace(coefficients=larger.coefficients - centre.coefficients)
        for guess in guesses:
            promise = self._cost(guess) + bias + _NEGLIGIBLE * larger.dispersion
            if tried and promise >= self._cost(tried[0][1]):
                break
            assert guess.expansion is not None
            start, hessian = guess.coefficients, guess.expansion.hessian
            if set(guess.terms) < set(larger.terms):
                start = start + shift.start_for(guess.terms)
            constraint = self._constraints(guess.terms)
            fit = self._objective.fit(
                guess.terms, start, constraint, self._tolerance, hessian=hessian
            )
            tried = sorted([*tried, (guess, fit)], key=lambda pair: self._cost(pair[1]))
        return tried[0]


def _drop_costs(fit: Fit) -> Floats:
    """Wald's statistic for each term: the rise in a quadratic loss without it, or a lower bound on
    that under a constraint.
    """
    assert fit.expansion is not None
    n_terms = len(fit.terms)
    n_blocks = len(fit.expansion.hessian)
    width = fit.coefficients.shape[1] // n_blocks
    inverse = inverses(fit.expansion.hessian).reshape(n_blocks, width, n_terms, width, n_terms)
    blocks = np.einsum("bjmkm->mbjk", inverse)
    values = fit.coefficients.reshape(n_terms, -1, width, 1)
    return np.asarray((values * np.linalg.solve(blocks, values)).sum(axis=(1, 2, 3)))
