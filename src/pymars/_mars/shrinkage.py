"""Shrink what is weak, in place of dropping it.

1. Categories of many levels get tables, beside which the forward pass searches.
2. Its steps that pay for themselves are *strong*. Those on the same inputs share a variance.
3. Every other input is offered a *weak* term: a line, a flag or a small table. These share a
   variance too, and enter only if together they show an effect.
4. All of them are pruned under those penalties. A weak term was not searched for, so the criterion
   charges it only its effective degrees of freedom.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from operator import attrgetter
from typing import NamedTuple, cast

import numpy as np

from pymars._glm.blocks import Shrinkage, kind_of, natural_scale, with_penalty
from pymars._glm.newton import FREE, Stopping, newton
from pymars._glm.objective import Fit, Objective
from pymars._glm.variances import Posterior, WorkingModel, fit_precisions
from pymars._mars.backward import prune_shrunken
from pymars._mars.dataset import Dataset
from pymars._mars.forward import grow
from pymars._mars.search.rules import flags_of, multiplied
from pymars._mars.settings import Settings
from pymars._mars.tables import among, can_have_tables, dispersion_of, may_have_table, with_tables
from pymars._model.factors import Factor, LevelSet, Linear
from pymars._model.jumps import FEW_LEVELS, LevelTable, tabled_input
from pymars._model.records import PruningPath
from pymars._model.terms import INTERCEPT, BasisFunction, Terms
from pymars._numeric.arrays import Floats, Integers
from pymars._numeric.criterion import SEARCH_PENALTY

_MOST_WEAK = 600  # coefficients; their evidence costs the cube of this
# Before its own evidence, a term's size across one standard deviation of its inputs is taken to be
# as well known as so many rows would make it: about 0.6 on the scale of log-odds. That counts for
# so many coefficients. Both were chosen in `benchmarks/regret.py`, where they matter little.
_PRIOR_ROWS, _PRIOR_TRUST = 10.0, 2.0
_EVIDENCE = 2.7  # twice the log of a likelihood ratio, which one variance of 0 passes 1 time in 20
_FEW_EVENTS = 50  # effective rows; on fewer rare ones, that test passes far more often than it says
_LEAST_FREEDOM = 0.15  # a weak term with less is too near 0 to be worth reading


def with_pilot_tables(data: Dataset, objective: Objective, settings: Settings) -> Dataset:
    """The data, with tables among the kept terms, as they are estimated beside plain lines."""
    forced, offered = _forced_and_offered(data, objective, settings)
    if not (forced or offered):
        return data
    plain = [term for term in data.kept if tabled_input(term) is None]
    lines = [term for term in _weak_terms(data, settings, ()) if not _is_level(term)]
    lines = lines if len(lines) < min(_MOST_WEAK, data.rows.n_samples / 10) else []
    terms = (INTERCEPT, *data.independent((*plain, *lines)))
    fit = objective.fit(terms, objective.null.start_for(terms), FREE)
    tabled = with_tables(objective, fit, offered, forced, roughly=True)
    found = {
        term: term
        for term in tabled.precisions
        if term in data.kept or not _sets_do_better(data, objective, settings, tabled.fit, term)
    }
    kept = [found.pop(term, term) for term in data.kept]
    return replace(data, kept=(*kept, *found)[: max(len(kept), settings.max_terms - 1)])


def _sets_do_better(
    data: Dataset, objective: Objective, settings: Settings, fit: Fit, table: BasisFunction
) -> bool:
    """Whether the levels fall into two or three groups, which the table would hide."""
    rest = tuple(term for term in fit.terms if term != table)
    rules = replace(settings.rules, max_degree=1, inputs=frozenset(table.variables))
    sets = replace(settings, rules=rules, max_terms=len(rest) + 2, penalty=SEARCH_PENALTY)
    start = objective.fit(rest, fit.start_for(rest), FREE)
    steps = grow(data, objective, replace(sets, verbose=0), start).steps[1:]
    with_table = objective.quality(objective.evaluated(fit), SEARCH_PENALTY).gcv
    return any(step.gcv < with_table for step in steps)


def shrink(
    data: Dataset, objective: Objective, settings: Settings, full: Fit, n_strong: int, weak: bool
) -> tuple[Objective, list[Fit]] | None:
    """The penalised objective and its best fit of each size; None if there is nothing to shrink.

    `full` has the searched terms, of which the first `n_strong` are strong.
    """
    objective = replace(objective.on_rows, n_fixed=1 + len(data.kept))
    forced, offered = _forced_and_offered(data, objective, settings)
    if not (forced or offered or settings.shrinkage == "all"):
        return None
    strong, others = full.terms[:n_strong], full.terms[n_strong:]
    fit = objective.fit(strong, full.start_for(strong), FREE)
    fit, tables = with_tables(objective, fit, offered, forced)
    kept = (among(fit.terms, term) for term in data.kept)
    strong = tuple(dict.fromkeys((INTERCEPT, *kept, *fit.terms)))
    fit = fit._replace(terms=strong, coefficients=fit.start_for(strong))
    shrinkage, added = Shrinkage(tables, frozenset(tables)), {}
    if settings.shrinkage == "all":
        shrinkage = _with_searched(shrinkage, objective, fit, others)
        candidates = tuple(_weak_terms(data, settings, strong)) if weak else ()
        added = _admitted(objective, shrinkage, fit, candidates, settings.max_terms)
        precisions, weak_terms = {**shrinkage.of_terms, **added}, shrinkage.weak.union(added)
        shrinkage = replace(shrinkage, of_terms=precisions, weak=weak_terms)
        objective = replace(objective, prior=None)  # every coefficient is finite without it
    elif not tables:
        return None
    pool = tuple(dict.fromkeys((*strong, *added, *others)))
    if added or tables:
        pool = (INTERCEPT, *data.independent(pool[1:]))
    pool = pool[: max(settings.max_terms, len(strong) + len(added))]
    objective = replace(objective, blocks=(shrinkage,))
    return objective, prune_shrunken(objective, shrinkage, pool, fit)[: settings.max_terms]


def shrink_again(
    objective: Objective, fit: Fit, terms: Terms, path: PruningPath | None
) -> tuple[Objective, list[Fit]] | None:
    """`shrink` for given terms, with the penalties on a model's path, and their tables estimated
    anew. `fit` has all the terms but the tables.
    """
    shrinkage = stored_shrinkage(objective, path)
    forced, known = _tabled_inputs(terms), shrinkage.precisions(fit.terms)
    if not (forced or known.any()):
        return None
    objective = objective.on_rows
    if known[:, objective.n_fixed :].all():
        objective = replace(objective, prior=None)
    untabled = {term: p for term, p in shrinkage.of_terms.items() if tabled_input(term) is None}
    penalised = replace(objective, blocks=(replace(shrinkage, of_terms=untabled),))
    fit, tables = with_tables(penalised, penalised.fit(fit.terms, fit.coefficients), [], forced)
    precisions = {**shrinkage.of_terms, **tables}
    shrinkage = replace(shrinkage, of_terms=precisions, weak=shrinkage.weak.union(tables))
    objective = replace(objective, blocks=(shrinkage,))
    pool = (INTERCEPT, *(among(fit.terms, term) for term in terms))
    return objective, prune_shrunken(objective, shrinkage, pool, fit)


def stored_shrinkage(objective: Objective, path: PruningPath | None) -> Shrinkage:
    if path is None or path.precisions is None:
        return Shrinkage({})
    stored = dict(zip(path.pool, path.precisions.tolist(), strict=True))
    return Shrinkage(stored, frozenset(path.pool[m] for m in path.weak), _by_output(objective))


def _tabled_inputs(terms: Terms) -> list[int]:
    return [j for term in terms if (j := tabled_input(term)) is not None]


def _forced_and_offered(
    data: Dataset, objective: Objective, settings: Settings
) -> tuple[list[int], list[int]]:
    """The categories whose tables the user keeps, and the others of many levels."""
    forced = _tabled_inputs(data.kept)
    if settings.shrinkage == "none" or not can_have_tables(objective):
        return forced, []
    offered = [
        j
        for j in _open_inputs(data, settings)
        if np.count_nonzero(data.columns[j].shares) > FEW_LEVELS and may_have_table(j, settings)
    ]
    return forced, [j for j in offered if j not in forced]


def _open_inputs(data: Dataset, settings: Settings) -> list[int]:
    """Those that may get a term which the search did not offer."""
    if settings.split_hook or settings.rules.custom_types:
        return []
    closed = settings.rules.frozen | settings.kept_features
    return [j for j in range(len(data.columns)) if j not in closed]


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
            elif 2 < len(levels) <= FEW_LEVELS and j not in shaped and may_have_table(j, settings):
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


def _with_searched(
    tables: Shrinkage, objective: Objective, strong: Fit, others: Terms
) -> Shrinkage:
    """With a precision for each kind of searched term, from its k unpenalised coefficients c:

        p = s (k + trust) / (sum of c^2 + trust * usual variance)

    The penalty at those is at most k + trust dispersions, so no strong effect can be crushed, even
    where the likelihood is flat. One coefficient of z standard errors loses at most 3 / z^2 of it.
    """
    by_output, dispersion = _by_output(objective), dispersion_of(objective, strong)
    spreads = np.array([np.std(column.quantiles or 0.0) for column in objective.compile.columns])
    information = _PRIOR_ROWS * float(np.mean(objective.scales(objective.null) ** 2))
    squares = (by_output * strong.coefficients.T**2).mean(axis=0) / dispersion
    searched = [term for term in strong.terms[objective.n_fixed :] if tabled_input(term) is None]
    by_kind = defaultdict(list)
    for term in searched:
        by_kind[kind_of(term)].append(squares[strong.terms.index(term)])

    def precision(term: BasisFunction) -> float:
        alike, usual = by_kind[kind_of(term)], 1 / (information * natural_scale(term, spreads) ** 2)
        return float((len(alike) + _PRIOR_TRUST) / (sum(alike) + _PRIOR_TRUST * usual))

    precisions = dict.fromkeys(strong.terms[: objective.n_fixed], 0.0)
    precisions |= {term: precision(term) for term in (*searched, *others)}
    return Shrinkage({**precisions, **tables.of_terms}, tables.weak, by_output)


def _by_output(objective: Objective) -> Floats:
    """Responses in different units have coefficients in them too."""
    weights = objective.output_weights[:, None]
    return weights * len(weights) if objective.loss.is_quadratic else np.ones_like(weights)


def _admitted(
    objective: Objective, shrinkage: Shrinkage, strong: Fit, weak: Terms, max_terms: int
) -> dict[BasisFunction, float]:
    """The best of the weak terms with their precisions, or none if together they show no effect.

    Lines share one variance, across a standard deviation of their inputs, and levels another.
    """
    width = len(objective.output_weights) if objective.has_exact_hessian else 1
    n_effective, n_samples = objective.criterion.n_effective, objective.rows.n_samples
    if not 0 < len(weak) * width <= _MOST_WEAK or n_effective < min(_FEW_EVENTS, n_samples / 4):
        return {}
    n_strong, terms = len(strong.terms), (*strong.terms, *weak)
    dispersion = dispersion_of(objective, strong)
    # A flag for a level may also be a strong term, so the weak ones are told apart by position.
    known = np.pad(shrinkage.precisions(strong.terms), [(0, 0), (0, len(weak))])
    plain = objective.expander(terms)

    def model_at(coefficients: Floats) -> WorkingModel:
        return WorkingModel.of(plain(coefficients, None), coefficients, dispersion).plus(known)

    start = np.pad(strong.coefficients.T, [(0, 0), (0, len(weak))])
    model, n_flags = model_at(start), Counter(term.variables[0] for term in weak if _is_level(term))
    groups = np.array([0] * n_strong + [int(n_flags[term.variables[0]] > 1) for term in weak])
    gram = model.hessian[0, : len(terms), : len(terms)]
    variances = gram.diagonal() / gram[0, 0] - (gram[0] / gram[0, 0]) ** 2
    units = shrinkage.by_output * np.where(groups | (variances <= 0), 1.0, variances)
    units[:, :n_strong] = 0.0
    guess = gram[0, 0] / shrinkage.by_output[0, 0] / 4
    precisions, found = fit_precisions(model, groups, units, guess)
    if found.evidence - model.posterior(units * guess * 1e9).evidence < _EVIDENCE:
        return {}
    if not objective.loss.is_quadratic:
        expand = with_penalty(plain, known + precisions)
        start = newton(expand, start, expand(start, None), FREE, Stopping(0.1)).coefficients
        precisions, found = fit_precisions(model_at(start), groups, units, guess)
    found = Posterior(found.coefficients[:, n_strong:], found.freedoms[:, n_strong:], 0.0)
    relative = (precisions / shrinkage.by_output)[0, n_strong:]
    gathered = _gathered(weak, groups[n_strong:], relative, found, dispersion)
    new = [one for one in gathered if one.term not in strong.terms]
    best = sorted(new, key=attrgetter("strength"), reverse=True)[:max_terms]
    return {one.term: one.precision for one in new if one in best}


class _Weak(NamedTuple):
    term: BasisFunction
    precision: float
    strength: float  # its penalty for a degree of freedom, which goes with z^2


def _gathered(
    weak: Terms,
    in_table: Integers,
    precisions: Floats,
    found: Posterior,
    dispersion: float,
) -> Iterator[_Weak]:
    """The weak terms that are worth reading. With one output, a category's flags become a table."""
    members = defaultdict(list)
    for m, term in enumerate(weak):
        members[term.variables[0] if in_table[m] and len(found.freedoms) == 1 else term].append(m)
    for key, places in members.items():
        precision, values = float(precisions[places[0]]), found.coefficients[:, places]
        freedom = float(found.freedoms[:, places].mean(axis=0).sum())
        penalty = precision * float(np.sum(values**2))
        if freedom < _LEAST_FREEDOM or not penalty:
            continue
        if isinstance(key, BasisFunction):
            yield _Weak(key, precision, penalty / freedom)
            continue
        flags = (cast(LevelSet, weak[m].hinges[0]) for m in places)
        levels, spread = tuple(flag.levels[0] for flag in flags), math.sqrt(dispersion / precision)
        table = LevelTable(key, levels, tuple(values[0].tolist()), spread, max(0.0, freedom - 1))
        yield _Weak(BasisFunction([table]), penalty, penalty / freedom)
