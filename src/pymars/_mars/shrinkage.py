"""Shrink what is weak, in place of dropping it.

1. Categories of many levels get tables, beside which the forward pass searches.
2. Its steps that pay for themselves are *strong*. Those on the same inputs share a variance.
3. Every other input is offered a *weak* term: a line, a flag or a small table. These share a
   variance too, and enter only if together they show an effect.
4. All of them are pruned under those penalties. A weak term was not searched for, so the criterion
   charges it only its effective degrees of freedom.
"""

import math
import os
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pymars._glm.blocks import Shrinkage, kind_of, natural_scale
from pymars._glm.newton import FREE
from pymars._glm.objective import Fit, Objective
from pymars._glm.variances import Grouping, Posterior, WorkingModel, fit_precisions
from pymars._mars.backward import prune_shrunken
from pymars._mars.dataset import Dataset
from pymars._mars.search.rules import flags_of, multiplied
from pymars._mars.settings import Settings
from pymars._mars.tables import Tabled, dispersion_of, table_term, with_tables
from pymars._model.factors import Factor, LevelSet, Linear
from pymars._model.jumps import LevelTable, tabled_input
from pymars._model.terms import INTERCEPT, BasisFunction, Terms
from pymars._numeric.arrays import Floats


def K(name: str, default: float) -> float:
    return float(os.environ.get(name, default))


_FEW_LEVELS = 12
_MOST_WEAK = 600  # coefficients; their evidence costs the cube of this
# Before its own evidence, a term's size across one standard deviation of its inputs is taken to be
# as well known as so many rows would make it: about 1 on the scale of log-odds.
_PRIOR_ROWS, _PRIOR_TRUST = K("R", 4.0), K("NU", 1.0)
_EVIDENCE = K("EV", 3.5)  # twice the log of a likelihood ratio, which noise passes 1 time in 25
_LEAST_FREEDOM = 0.15  # a weak term with less is too near 0 to be worth reading
_EXPANSIONS = 2
_COSTLY = 5  # times `Objective.is_costly`, above which one expansion is near enough


def with_pilot_tables(data: Dataset, objective: Objective, settings: Settings) -> Dataset:
    """The data, with tables among the kept terms, as they are estimated beside plain lines."""
    forced = [j for term in data.kept if (j := tabled_input(term)) is not None]
    offered = [j for j in _many_levelled(data, objective, settings) if j not in forced]
    if not (forced or offered):
        return data
    plain = [term for term in data.kept if tabled_input(term) is None]
    lines = [term for term in _weak_terms(data, settings, ()) if not _is_level(term)]
    lines = lines if len(lines) < min(_MOST_WEAK, data.rows.n_samples / 10) else []
    terms = (INTERCEPT, *data.independent((*plain, *lines)))
    fit = objective.fit(terms, objective.null.start_for(terms), FREE)
    found = {term: term for term in with_tables(objective, fit, offered, forced, True).precisions}
    kept = [found.pop(term, term) for term in data.kept]
    return replace(data, kept=(*kept, *found)[: max(len(kept), settings.max_terms - 1)])


def shrink(
    data: Dataset, objective: Objective, settings: Settings, full: Fit, n_strong: int, weak: bool
) -> tuple[Objective, list[Fit]] | None:
    """The penalised objective and its best fit of each size; None if there is nothing to shrink.

    `full` has the searched terms, of which the first `n_strong` are strong.
    """
    objective = replace(objective.on_rows, n_fixed=1 + len(data.kept))
    strong, others = full.terms[:n_strong], full.terms[n_strong:]
    forced = [j for term in data.kept if (j := tabled_input(term)) is not None]
    offered = [j for j in _many_levelled(data, objective, settings) if j not in forced]
    if not (forced or offered or settings.shrinkage == "all"):
        return None
    fit, tables = full, {}
    if forced or offered or not objective.is_costly(len(full.terms), _COSTLY):
        fit = objective.fit(strong, full.start_for(strong), FREE)
        fit, tables = with_tables(objective, fit, offered, forced)
        strong = (INTERCEPT, *(_among(fit.terms, term) for term in data.kept))
        strong += tuple(term for term in fit.terms if term not in strong)
    shrinkage, extra = Shrinkage(tables, frozenset(tables)), ()
    if settings.shrinkage == "all":
        candidates = tuple(_weak_terms(data, settings, strong)) if weak else ()
        variances = _Variances(data, objective, Tabled(fit, tables), strong, others, candidates)
        shrinkage, extra = variances.shrinkage(settings.max_terms)
    elif not tables:
        return None
    pool = tuple(dict.fromkeys((*strong, *extra, *others)))
    if extra or offered:
        pool = (INTERCEPT, *data.independent(pool[1:]))
    pool = pool[: max(settings.max_terms, len(strong) + len(extra))]
    objective = replace(objective, blocks=(shrinkage,), prior=None)
    if settings.shrinkage != "all":
        objective = replace(objective, prior=data.objective(settings).prior)
    return objective, prune_shrunken(objective, shrinkage, pool, fit)[: settings.max_terms]


def _among(terms: Terms, term: BasisFunction) -> BasisFunction:
    """Equal tables can have different values."""
    return terms[terms.index(term)] if term in terms else term


def _many_levelled(data: Dataset, objective: Objective, settings: Settings) -> list[int]:
    if settings.shrinkage == "none" or len(objective.output_weights) > 1:
        return []
    return [
        j
        for j in _open_inputs(data, settings)
        if np.count_nonzero(data.columns[j].shares) > _FEW_LEVELS
        and settings.rules.accepts(INTERCEPT, LevelTable(j))
    ]


def _open_inputs(data: Dataset, settings: Settings) -> list[int]:
    """Those that may get a term which the search did not offer."""
    if settings.split_hook or settings.rules.custom_types:
        return []
    return [j for j in range(len(data.columns)) if j not in settings.rules.frozen]


def _weak_terms(data: Dataset, settings: Settings, strong: Terms) -> Iterator[BasisFunction]:
    """A line for each number that has no main effect, its flags, and a flag for each level."""
    mains = [term.hinges[-1] for term in strong if term.degree == 1]
    shaped = {factor.variable for factor in mains if factor._corner or type(factor) is Linear}
    shaped |= {factor.variable for factor in mains if type(factor) is LevelTable}
    for j in _open_inputs(data, settings):
        column, factors = data.columns[j], list[Factor]()
        if column.is_categorical:
            levels = [v for v, share in zip(column.levels, column.shares, strict=True) if share]
            if len(levels) == 2 and not any(factor.variable == j for factor in mains):
                factors = [LevelSet(j, (levels[1],))]
            elif 2 < len(levels) <= _FEW_LEVELS and j not in shaped:
                factors = [LevelSet(j, (level,)) for level in levels]
        else:
            factors = flags_of(j, column)
            if not (j in shaped or column.cycles) and column.high > column.low:
                factors.append(Linear(j, column.low))
        for factor in factors:
            term = multiplied(INTERCEPT, factor, data.columns)
            is_open = _is_level(term) or term not in strong
            if is_open and settings.rules.accepts(INTERCEPT, factor):
                yield term


def _is_level(term: BasisFunction) -> bool:
    return isinstance(term.hinges[0], LevelSet)


class _Estimate(NamedTuple):
    precisions: Floats
    posterior: Posterior
    dispersion: float


class _Variances:
    """The precisions of the strong terms and the weak ones, and of any others by their kind."""

    def __init__(
        self,
        data: Dataset,
        objective: Objective,
        tabled: Tabled,
        strong: Terms,
        others: Terms,
        weak: Terms,
    ) -> None:
        self._data, self._objective, (self._fit, self._tables) = data, objective, tabled
        self._strong, self._others = strong, others
        n_outputs = len(objective.output_weights)
        width = n_outputs if objective.has_exact_hessian else 1
        self._weak = weak if len(weak) * width <= _MOST_WEAK else ()
        self._by_output = np.ones((n_outputs, 1))
        if objective.loss.is_quadratic:  # the responses may be in different units
            self._by_output = objective.output_weights[:, None] * n_outputs
        self._guess = _PRIOR_ROWS * float(np.mean(objective.scales(objective.null) ** 2))
        self._spreads = np.array([np.std(column.quantiles or 0.0) for column in data.columns])
        counts = np.bincount([t.variables[0] for t in self._weak if _is_level(t)])
        self._small = [j for j, count in enumerate(counts) if count > 1]

    def shrinkage(self, max_terms: int) -> tuple[Shrinkage, Terms]:
        """The penalties, and the weak terms that are worth a place in the pool."""
        found = self._estimate()
        n_strong, strong = len(self._strong), self._strong
        relative = found.precisions[0] / self._by_output[0, 0]
        precisions = dict(zip(strong, relative.tolist(), strict=False)) | self._tables
        by_kind = {kind_of(term): p for term, p in precisions.items() if p}
        for term in self._others:
            usual = self._guess * natural_scale(term, self._spreads) ** 2
            precisions[term] = by_kind.get(kind_of(term), usual)
        weak = dict(self._weak_precisions(found, relative, n_strong))
        ranked = sorted(weak, key=lambda term: -weak[term][1])[:max_terms]
        chosen = tuple(term for term in weak if term in ranked)
        precisions |= {term: weak[term][0] for term in chosen}
        return Shrinkage(precisions, frozenset((*chosen, *self._tables)), self._by_output), chosen

    def _estimate(self) -> _Estimate:
        """With the weak terms, unless they show no effect."""
        objective = replace(self._objective, blocks=(Shrinkage(self._tables),))
        fit, n_strong = self._fit, len(self._strong)
        terms = (*self._strong, *self._weak)
        dispersion = dispersion_of(objective, fit)
        rest = tuple(term for term in fit.terms if term not in self._strong)
        start = np.vstack(
            [fit.start_for(self._strong), np.zeros((len(self._weak), fit.coefficients.shape[1]))]
        ).T
        wide = np.hstack([start, fit.start_for(rest).T]) if rest else start
        here = objective.expander((*terms, *rest))(wide, None)
        model = WorkingModel.of(here, wide, dispersion).first(len(terms))
        precisions, alone = fit_precisions(model.first(n_strong), self._grouping(model, n_strong))
        if not self._weak:
            return _Estimate(precisions, alone, dispersion)
        grouping = self._grouping(model, len(terms))
        more, posterior = fit_precisions(model, grouping)
        if posterior.evidence - alone.evidence < _EVIDENCE:
            return _Estimate(precisions, alone, dispersion)
        for _ in range(0 if rest else _EXPANSIONS):
            coefficients = posterior.coefficients
            here = objective.expander(terms)(coefficients, None)
            if not math.isfinite(here.loss):
                break
            model = WorkingModel.of(here, coefficients, dispersion)
            more, posterior = fit_precisions(model, grouping)
        return _Estimate(more, posterior, dispersion)

    def _grouping(self, model: WorkingModel, n_terms: int) -> Grouping:
        """Weak lines are group 0 and weak levels group 1. Each strong kind has one of its own."""
        gram = model.hessian[0]
        spreads = (gram.diagonal() / gram[0, 0] - (gram[0] / gram[0, 0]) ** 2).clip(0.0)
        kinds: dict[object, int] = {}
        groups, units = np.zeros(n_terms, np.int64), np.zeros(n_terms)
        for m, term in enumerate((*self._strong, *self._weak)[:n_terms]):
            if m >= len(self._strong):
                is_level = term.variables[0] in self._small
                groups[m], units[m] = (1, 1.0) if is_level else (0, spreads[m] or 1.0)
                if type(term.hinges[0]) is not Linear and not is_level:
                    units[m] = max(units[m], K("FL", 0.0))
            elif m >= self._objective.n_fixed and term not in self._tables:
                groups[m] = kinds.setdefault(kind_of(term), 2 + len(kinds))
                units[m] = natural_scale(term, self._spreads) ** 2
        trust = np.array([0.0, 0.0, *[_PRIOR_TRUST] * len(kinds)])
        guesses = np.full(len(trust), self._guess)
        guesses[:2] *= max(1.0, self._data.rows.n_samples / _PRIOR_ROWS / 4)
        return Grouping(groups, self._by_output * units, guesses, trust)

    def _weak_precisions(
        self, found: _Estimate, precisions: Floats, first: int
    ) -> Iterator[tuple[BasisFunction, tuple[float, float]]]:
        """Each weak term's precision and strength, with a category's flags gathered in a table."""
        coefficients, freedoms, _ = found.posterior
        members: dict[object, list[int]] = {}
        is_single = len(coefficients) == 1
        for m, term in enumerate(self._weak[: len(precisions) - first], first):
            j = term.variables[0]
            members.setdefault(j if is_single and j in self._small else term, []).append(m)
        for key, places in members.items():
            term, precision = self._weak[places[0] - first], float(precisions[places[0]])
            freedom = float(freedoms[:, places].mean(axis=0).sum())
            penalty = float(np.sum(found.precisions[:, places] * coefficients[:, places] ** 2))
            if freedom < _LEAST_FREEDOM or not penalty:
                continue
            if isinstance(key, int):
                column = self._data.columns[key]
                values = np.zeros(len(column.levels))
                for m in places:
                    (level,) = self._weak[m - first].hinges[0].levels  # type: ignore[attr-defined]
                    values[column.levels.index(level)] = coefficients[0, m]
                spread = math.sqrt(found.dispersion / precision)
                term, precision = table_term(key, self._objective, values, spread, freedom), penalty
            if term not in self._strong:
                yield term, (precision, penalty / freedom)
