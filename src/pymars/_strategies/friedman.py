"""Friedman's algorithm: grow, prune, and keep the size with the least GCV."""

import time
from dataclasses import replace
from itertools import pairwise

import numpy as np

from pymars._model.effects import restrict
from pymars._model.model import Model
from pymars._model.records import PruningPath, Subset
from pymars._model.selection import best_size
from pymars._model.terms import BasisFunction
from pymars._optimisers.monotone import clip_partners, constraints_for
from pymars._optimisers.objective import FREE, Fit, Objective
from pymars._optimisers.polish import polish
from pymars._passes.backward import shrink
from pymars._passes.baseline import objective_for
from pymars._passes.dataset import Dataset
from pymars._passes.forward import Grown, grow
from pymars._passes.quadratic import Triangle, cheapest_objective, moments_from_basis
from pymars._passes.settings import Settings
from pymars._passes.smoothing import smoothed
from pymars._strategies.assembly import assemble, measure_moments, quality_of


def fit_friedman(data: Dataset, settings: Settings, keep_all: bool) -> Model:
    """With `keep_all` the model has every term, but can still be pruned later."""
    started = time.perf_counter()
    grown = grow(data, objective_for(data, settings), settings)
    forward_seconds = time.perf_counter() - started

    objective, fits = grown.objective, backward_pass(data, grown, settings, exact=True)
    selections = [quality_of(objective, settings, fit) for fit in fits]
    chosen = -1 if keep_all else best_size([quality.gcv for quality in selections]) - 1
    positions = {term: position for position, term in enumerate(grown.fit.terms)}
    members, qualities = _members(fits, positions), selections
    dropped = tuple(min(set(larger) - set(smaller)) for smaller, larger in pairwise(members))[::-1]
    if settings.smooth:
        fits = [smooth_fit(objective, data, fit) for fit in fits]
        members = _members(fits, positions)
        qualities = [quality_of(objective, settings, fit) for fit in fits]
    pool, fit = tuple(positions), fits[chosen]
    if objective.is_least_squares and not settings.smooth:
        moments = moments_from_basis(grown)
    else:
        moments = measure_moments(objective, pool, fit)

    own, history = restrict(moments, members[chosen]), (grown.steps, grown.stop_reason)
    coefficients = [np.ascontiguousarray(fit.coefficients) for fit in fits]
    subsets = tuple(map(Subset, members, coefficients, qualities, selections))
    model = replace(
        assemble(data, objective, settings, fit, own, *history, fits[0]),
        columns=clip_partners(data.columns, settings.monotone, pool),  # right for every size
        path=PruningPath(pool, dropped, subsets, moments),
    )
    pruning_seconds = time.perf_counter() - started - forward_seconds
    return model.with_timings({"forward": forward_seconds, "pruning": pruning_seconds})


def _members(fits: list[Fit], positions: dict[BasisFunction, int]) -> list[tuple[int, ...]]:
    """Each fit's terms as positions in the pool, to which any new ones are added."""
    return [tuple([positions.setdefault(t, len(positions)) for t in fit.terms]) for fit in fits]


def backward_pass(data: Dataset, grown: Grown, settings: Settings, exact: bool) -> list[Fit]:
    """The best fit of each size, from the smallest up, by the quickest means that applies."""
    if grown.objective.is_least_squares and not settings.monotone:
        return Triangle(grown).shrink(settings.standardize)
    objective = cheapest_objective(grown)
    constraints = constraints_for(settings.monotone, grown.fit.terms, data.columns)
    fits = shrink(objective, grown.fit, constraints)
    return [polish(objective, fit, constraints(fit.terms)) for fit in fits] if exact else fits


def smooth_fit(objective: Objective, data: Dataset, fit: Fit) -> Fit:
    terms = smoothed(fit.terms, data.columns)
    if terms == fit.terms:
        return fit
    return polish(objective, objective.fit(terms, fit.coefficients), FREE)
