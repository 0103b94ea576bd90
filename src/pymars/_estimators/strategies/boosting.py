"""Boosting: add up many small, shrunken models, each fitted to what the others left."""

import time
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from pymars._data.rows import Rows
from pymars._data.shard import Shard
from pymars._glm.objective import Fit, Objective
from pymars._glm.polish import polish
from pymars._mars.assembly import Outcome, assemble, without_moments
from pymars._mars.backward import prune
from pymars._mars.bounding import measure_bounds
from pymars._mars.dataset import Dataset
from pymars._mars.forward import grow, starting_fit
from pymars._mars.progress import Progress
from pymars._mars.settings import Settings
from pymars._mars.smoothing import smooth_fit
from pymars._model.model import Model
from pymars._model.program import Program
from pymars._model.records import Stage, Step
from pymars._model.selection import best_size
from pymars._model.terms import INTERCEPT, Terms
from pymars._numeric.arrays import Floats


class Schedule(NamedTuple):
    n_rounds: int
    learning_rate: float
    validation: Rows | None = None  # held-out rows, for early stopping
    patience: int = 0


class _Round(NamedTuple):
    terms: Terms
    coefficients: Floats  # already shrunken
    validation_loss: float | None
    fit: Fit  # before shrinking


def fit_boosted(data: Dataset, settings: Settings, schedule: Schedule) -> Model:
    started = time.perf_counter()
    objective = data.objective(settings)
    null = polish(objective, objective.null)
    start = null
    if data.kept:
        calibrated, start = starting_fit(data, objective)
        constraint = settings.constraints.on(start.terms, data.columns)
        start = polish(calibrated, start, constraint)
    free = replace(data, kept=()), replace(objective, n_fixed=1)
    rounds, reason = _boost(*free, settings, schedule, start)

    positions, stages = {INTERCEPT: 0}, []
    for terms, coefficients, validation_loss, _ in rounds:
        members = tuple(positions.setdefault(term, len(positions)) for term in terms)
        stages.append(Stage(members, np.ascontiguousarray(coefficients), validation_loss))
    total = np.zeros((len(positions), null.coefficients.shape[1]))
    so_far, n_terms = [], 1
    for stage in stages:
        total[list(stage.members)] += stage.coefficients
        n_terms = max(n_terms, max(stage.members) + 1)
        so_far.append((tuple(positions)[:n_terms], total[:n_terms].copy()))
    bounds = measure_bounds(objective, settings, so_far)
    stages = [replace(stage, bound=bound) for stage, bound in zip(stages, bounds, strict=True)]
    fit = objective.evaluated(null._replace(terms=tuple(positions), coefficients=total))
    steps = tuple(
        Step(
            round_.terms[1:] or round_.terms,
            round_.fit.loss,
            objective.quality(round_.fit, settings.penalty).gcv,
        )
        for round_ in rounds
    )
    model = without_moments(assemble(data, settings, Outcome(objective, fit, null, steps, reason)))
    return replace(model, stages=tuple(stages)).with_timings(
        {"boosting": time.perf_counter() - started}
    )


def _boost(
    data: Dataset, objective: Objective, settings: Settings, schedule: Schedule, start: Fit
) -> tuple[list[_Round], str]:
    """The starting fit and the rounds that are kept, and why there were no more."""
    rows, validation = data.rows, schedule.validation
    rounds: list[_Round] = []
    fit: Fit | None = start
    nothing = start._replace(coefficients=np.zeros_like(start.coefficients))
    with Progress(settings.verbose, schedule.n_rounds, "round") as progress:
        while fit is not None:
            coefficients = fit.coefficients * (schedule.learning_rate if rounds else 1.0)
            step = (data.compile(fit.terms), coefficients)
            rows, validation_loss = rows.derive(_advanced, *step), None
            if validation is not None:
                validation = validation.derive(_advanced, *step)
                held_out = replace(objective, rows=validation)
                validation_loss = held_out.evaluated(nothing).loss / validation.n_samples
            rounds.append(_Round(fit.terms, coefficients, validation_loss, fit))
            if validation is not None:
                best = int(np.argmin([round_.validation_loss or 0.0 for round_ in rounds]))
                if len(rounds) - 1 - best >= schedule.patience:
                    return rounds[: best + 1], (
                        f"early stopping: the held-out loss has not fallen in n_iter_no_change="
                        f"{schedule.patience} rounds"
                    )
            progress.advance(len(rounds) - 1, partial(_describe, rounds))
            if len(rounds) > schedule.n_rounds:
                return rounds, f"n_boosters reached: raise n_boosters={schedule.n_rounds} to go on"
            fit = _small_model(replace(data, rows=rows), objective, replace(settings, verbose=0))
    return rounds, "nothing helps: a round found no term that passes threshold"


def _describe(rounds: list[_Round]) -> str:
    return f"round {len(rounds) - 1}: {len(rounds[-1].terms)} terms"


def _small_model(data: Dataset, whole: Objective, settings: Settings) -> Fit | None:
    """A pruned model of at least one term for rows whose offset holds the prediction so far."""
    origin = whole.null._replace(coefficients=np.zeros_like(whole.null.coefficients))
    prior = whole.prior and whole.prior._replace(centre=origin.coefficients[0])
    objective = replace(whole, rows=data.rows, prior=prior, null=origin).calibrated(origin)
    objective = replace(objective, null=objective.fit(origin.terms, origin.coefficients))
    if objective.total <= whole.negligible:
        return None
    # Knots stay on the coarse grid, so that rounds often share a term and the sum stays short.
    grown = grow(data, objective, replace(settings, coarse=True))
    fits = prune(data, grown, settings, exact=False)[1:]
    if not fits:
        return None
    fit = fits[best_size([objective.quality(fit, settings.penalty).gcv for fit in fits]) - 1]
    return smooth_fit(grown.objective, fit, data.columns) if settings.smooth else fit


def _advanced(shard: Shard, program: Program, coefficients: Floats) -> Shard:
    return replace(shard, offset=shard.shifted(program.predict(shard.x, coefficients)))
