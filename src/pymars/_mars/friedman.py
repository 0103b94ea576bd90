"""Friedman's algorithm: grow, prune, and keep the size with the least GCV."""

import time

import numpy as np

from pymars._glm.objective import Fit
from pymars._mars.assembly import Outcome, assemble
from pymars._mars.backward import prune
from pymars._mars.dataset import Dataset
from pymars._mars.forward import grow
from pymars._mars.refine import refine
from pymars._mars.settings import Settings
from pymars._mars.smoothing import smooth_fit
from pymars._model.model import Model
from pymars._model.selection import best_size
from pymars._numeric.arrays import Floats
from pymars._numeric.criterion import Surcharge


def fit_friedman(data: Dataset, settings: Settings, keep_all: bool) -> Model:
    """With `keep_all` the model has every term, but can still be pruned later."""
    started = time.perf_counter()
    grown = grow(data, data.objective(settings), settings)
    forward_seconds = time.perf_counter() - started

    objective = grown.objective
    selected = prune(grown)
    surcharge = settings.surcharge(objective.criterion)

    def scores_of(fits: list[Fit], charged: Surcharge) -> Floats:
        return np.array([q.gcv for q in objective.selections(fits, settings.penalty, charged)])

    unrefined = surcharge._replace(knot_freedom=0.0)
    scores = scores_of(selected, unrefined)
    if settings.refine:
        # The extra charge for knots must never cost a model that is worse than the unrefined one.
        ceiling = scores[objective.n_fixed - 1 :].min()
        selected = refine(data, objective, settings, selected, keep_all)
        refined = scores_of(selected, unrefined)
        is_allowed = refined <= max(ceiling, refined[objective.n_fixed - 1 :].min())
        scores = np.where(is_allowed, scores_of(selected, surcharge), np.inf)
    sizes = selected
    if settings.smooth:
        sizes = [smooth_fit(objective, fit, data.columns) for fit in selected]
    fit = sizes[-1 if keep_all else best_size(scores.tolist(), objective.n_fixed) - 1]
    outcome = Outcome(objective, fit, sizes[0], grown.steps, grown.stop_reason, sizes, selected)
    model = assemble(data, settings, outcome)
    pruning_seconds = time.perf_counter() - started - forward_seconds
    return model.with_timings({"forward": forward_seconds, "pruning": pruning_seconds})
