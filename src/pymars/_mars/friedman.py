"""Friedman's algorithm: grow, prune, and keep the size with the least GCV."""

import time
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pymars._glm.objective import Fit, Objective
from pymars._mars.assembly import Outcome, assemble
from pymars._mars.backward import prune
from pymars._mars.clustered import grow_in_groups
from pymars._mars.dataset import Dataset
from pymars._mars.forward import Grown
from pymars._mars.refine import refine
from pymars._mars.settings import Settings
from pymars._mars.shrinkage import shrink, with_pilot_tables
from pymars._mars.smoothing import smooth_fit
from pymars._model.jumps import tabled_input
from pymars._model.model import Model
from pymars._model.records import Step
from pymars._model.selection import best_size
from pymars._numeric.arrays import Floats
from pymars._numeric.criterion import SEARCH_PENALTY, Surcharge


def fit_friedman(data: Dataset, settings: Settings, keep_all: bool) -> Model:
    """With `keep_all` the model has every term, but can still be pruned later."""
    started = time.perf_counter()
    objective = data.objective(settings)
    searched = with_pilot_tables(data, objective, settings)
    grown = grow_in_groups(searched, replace(objective, n_fixed=1 + len(searched.kept)), settings)
    forward_seconds = time.perf_counter() - started

    objective = grown.objective
    refined = _refined(searched, grown, settings, keep_all) if settings.refine else None
    if refined:
        full = refined.chosen(objective, keep_all)
        n_strong = len(full.terms)
    else:
        full, n_strong = _strong_first(grown, settings)
    if shrunken := shrink(data, objective, settings, full, n_strong, weak=not keep_all):
        objective = shrunken[0]
        path = _Path.of(objective, shrunken[1], settings, settings.surcharge(objective.criterion))
    else:
        path = refined or _Path.of(objective, prune(grown), settings, _unrefined(grown, settings))
    selected = path.fits
    if settings.smooth:
        path = path._replace(fits=[smooth_fit(objective, fit, data.columns) for fit in selected])
    fit, steps = path.chosen(objective, keep_all), _without_tables(grown.steps)
    outcome = Outcome(objective, fit, path.fits[0], steps, grown.stop_reason, path.fits, selected)
    model = assemble(data, settings, outcome)
    pruning_seconds = time.perf_counter() - started - forward_seconds
    return model.with_timings({"forward": forward_seconds, "pruning": pruning_seconds})


class _Path(NamedTuple):
    """A fit of each size from the constant up, and the scores by which one is chosen."""

    fits: list[Fit]
    scores: Floats

    @classmethod
    def of(
        cls, objective: Objective, fits: list[Fit], settings: Settings, surcharge: Surcharge
    ) -> "_Path":
        qualities = objective.selections(fits, settings.penalty, surcharge)
        return cls(fits, np.array([quality.gcv for quality in qualities]))

    def chosen(self, objective: Objective, keep_all: bool) -> Fit:
        return self.fits[-1 if keep_all else best_size(self.scores.tolist(), objective.n_fixed) - 1]


def _strong_first(grown: Grown, settings: Settings) -> tuple[Fit, int]:
    """The last fit, and how many of its first terms pay for themselves."""
    objective, full = grown.objective, grown.fit
    if not objective.loss.has_shape or settings.shrinkage == "none":
        return full, grown.n_strong
    # The shape changed from step to step, so their losses cannot be compared.
    sizes = prune(grown, exact=False)[objective.n_fixed - 1 :]
    strong = min(sizes, key=lambda fit: objective.quality(fit, SEARCH_PENALTY).gcv).terms
    terms = tuple(dict.fromkeys((*strong, *full.terms)))
    return full._replace(terms=terms, coefficients=full.start_for(terms)), len(strong)


def _unrefined(grown: Grown, settings: Settings) -> Surcharge:
    return settings.surcharge(grown.objective.criterion)._replace(knot_freedom=0.0)


def _refined(data: Dataset, grown: Grown, settings: Settings, keep_all: bool) -> _Path:
    """The extra charge for knots must never cost a model that is worse than the unrefined one."""
    objective, unrefined = grown.objective, _unrefined(grown, settings)
    before = _Path.of(objective, prune(grown), settings, unrefined)
    fits = refine(data, objective, settings, before.fits, keep_all)
    after, first = _Path.of(objective, fits, settings, unrefined), objective.n_fixed - 1
    is_allowed = after.scores <= max(before.scores[first:].min(), after.scores[first:].min())
    charged = _Path.of(objective, fits, settings, settings.surcharge(objective.criterion))
    return _Path(fits, np.where(is_allowed, charged.scores, np.inf))


def _without_tables(steps: tuple[Step, ...]) -> tuple[Step, ...]:
    """The pass began with rough ones, which the model does not keep."""
    terms = tuple(term for term in steps[0].terms if tabled_input(term) is None)
    return (steps[0]._replace(terms=terms), *steps[1:])
