"""Carry a model that was tuned on a sample over to all the rows, which need only be summed."""

import math
from dataclasses import replace

import numpy as np

from pymars._estimators.tuning.tuner import frontier_sizes
from pymars._glm.blocks import Shrinkage
from pymars._glm.newton import FREE
from pymars._glm.objective import Fit, Objective, exact_fit
from pymars._mars.assembly import Outcome, assemble
from pymars._mars.backward import prune
from pymars._mars.dataset import Dataset
from pymars._mars.forward import grow
from pymars._mars.knot_moves import KnotMover
from pymars._mars.settings import Settings
from pymars._mars.tables import among, with_tables
from pymars._model.factors import Curve, Factor
from pymars._model.jumps import tabled_input
from pymars._model.model import Model
from pymars._model.records import Subset, Table
from pymars._model.selection import prune as prune_model
from pymars._model.terms import Terms, rewritten, size_of

_LEAST_ROOM = 30  # terms, for effects that are too weak for the sample to have seen any
_PENALTY = 3.0  # with BIC's own charge, about what the best of many useless candidates gains
_KNOT_STEPS = 4


def on_all_rows(
    tuned: Model, data: Dataset, settings: Settings, search_on: bool, one_se: bool
) -> Model:
    """Refit each size. With `search_on`, look for what the sample missed, and choose again."""
    path, tuning, intervals = tuned.path, tuned.tuning, tuned.intervals
    assert path is not None
    assert tuning is not None
    objective = data.objective(settings)
    pool = _refilled(path.pool, tuned, data)
    chosen, done = path.sizes.index(len(tuned.terms)), "refitted"
    objective, pool = _with_tables_anew(objective, pool, path.subsets[chosen])
    fits = [
        exact_fit(objective, tuple(pool[m] for m in subset.members), subset.coefficients)
        for subset in path.subsets
    ]
    if search_on:
        fits = _with_further_search(data, objective, settings, fits, chosen)
        alike = np.searchsorted(path.sizes, [len(fit.terms) for fit in fits], "right") - 1
        shrink = math.sqrt(tuned.training.n_rows / data.rows.n_rows)
        errors = shrink * np.array(tuning.frontier["std_error"])[alike]
        tuning = replace(tuning, frontier=_frontier(objective, fits, errors.tolist()))
        intervals = intervals and replace(
            intervals, shifts=tuple(intervals.shifts[k] for k in alike)
        )
        chosen = _choose(tuning.frontier, objective.n_fixed, one_se)
        done = "searched further"
    training = tuned.training
    outcome = Outcome(objective, fits[chosen], fits[0], training.steps, training.stop_reason, fits)
    model = assemble(data, settings, outcome)
    note = "Sample", f"cross-validated on {training.n_rows:,} random rows, then {done} on all"
    training = replace(model.training, edits=(*training.edits, note), timings=training.timings)
    model = replace(model, training=training, tuning=tuning, intervals=intervals)
    return prune_model(model, None, len(model.terms))


def _with_tables_anew(objective: Objective, pool: Terms, chosen: Subset) -> tuple[Objective, Terms]:
    """A sample has few rows of each level, or none."""
    tabled = [j for term in pool if (j := tabled_input(term)) is not None]
    if not tabled:
        return objective, pool
    fit = objective.fit(tuple(pool[m] for m in chosen.members), chosen.coefficients)
    fit, precisions = with_tables(objective, fit, [], tabled)
    pool = tuple(among(fit.terms, term) for term in pool)
    return replace(objective, blocks=(Shrinkage(precisions),)), pool


def _refilled(terms: Terms, tuned: Model, data: Dataset) -> Terms:
    """With the median of all the rows in each gap, as any new term will have."""

    def refilled(factor: Factor) -> Factor:
        j = factor.variable
        if isinstance(factor, Curve) and factor.gap_fill == tuned.columns[j].median:
            return factor._changed(gap_fill=data.columns[j].median)
        return factor

    return rewritten(terms, refilled)


def _with_further_search(
    data: Dataset, objective: Objective, settings: Settings, fits: list[Fit], chosen: int
) -> list[Fit]:
    """For each size, the better of the sample's equation and one grown from its choice."""
    start = fits[chosen]
    degree = min(settings.rules.max_degree, max(2, *(term.degree for term in start.terms)))
    room = min(settings.max_terms, max(_LEAST_ROOM, len(fits[-1].terms)))
    settings = replace(settings, rules=replace(settings.rules, max_degree=degree), max_terms=room)
    on_rows = objective.calibrated(start)
    start = on_rows.fit(start.terms, start.coefficients, FREE)
    start = KnotMover(data, on_rows, settings)(start, 1.0, _KNOT_STEPS)
    grown = prune(grow(data, replace(on_rows, blocks=()), settings, start))
    if objective.blocks:
        grown = [exact_fit(objective, fit.terms, fit.coefficients) for fit in grown]
    sizes = {*frontier_sizes(len(grown), objective.n_fixed), len(fits[chosen].terms)}
    rivals = [*fits, *(fit for fit in grown if len(fit.terms) in sizes)]
    best = {len(fit.terms): fit for fit in sorted(rivals, key=lambda fit: -fit.loss)}
    return [best[size] for size in sorted(best)]


def _frontier(objective: Objective, fits: list[Fit], errors: list[float]) -> Table:
    """On so many rows, the criterion is as good an estimate of held-out loss as folds give."""
    criterion = replace(objective.criterion, rule="bic")
    losses = [criterion(fit.loss, fit.dispersion, size_of(fit.terms), _PENALTY) for fit in fits]
    return {"n_terms": [len(fit.terms) for fit in fits], "mean_loss": losses, "std_error": errors}


def _choose(frontier: Table, n_fixed: int, one_se: bool) -> int:
    losses = np.where(np.array(frontier["n_terms"]) < n_fixed, np.inf, frontier["mean_loss"])
    best = losses.argmin()
    return int((losses <= losses[best] + one_se * frontier["std_error"][best]).argmax())
