"""The one step from what a strategy found to a fitted model."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pymars._data.rows import Sums
from pymars._data.shard import Shard
from pymars._glm.gram import gram_matrix, later_products
from pymars._glm.loss_sums import Point
from pymars._glm.monotone import Monotone
from pymars._glm.objective import Fit, Objective
from pymars._mars.bounding import measure_bounds
from pymars._mars.dataset import Dataset
from pymars._mars.settings import Settings
from pymars._model.equation import Bound
from pymars._model.model import Model
from pymars._model.pieces import Pieces
from pymars._model.program import Program
from pymars._model.reach import with_reach
from pymars._model.records import Constraints, Moments, PruningPath, Quality, Step, Subset, Training
from pymars._model.terms import Terms
from pymars._numeric.arrays import Floats
from pymars._numeric.criterion import NO_SURCHARGE


class Outcome(NamedTuple):
    objective: Objective
    fit: Fit
    null: Fit  # the constant, with its loss measured as `fit`'s is
    steps: tuple[Step, ...]
    stop_reason: str
    sizes: Sequence[Fit] = ()  # one of each size, from the constant up, with `fit` among them
    selected: Sequence[Fit] = ()  # those before smoothing, if that came after their selection


def assemble(data: Dataset, settings: Settings, outcome: Outcome) -> Model:
    objective, fit, null, steps, stop_reason, sizes, selected = outcome
    selected = selected or sizes
    # The largest has the forward pass's terms in their order.
    fits = (*selected[::-1], *(() if selected is sizes else sizes), fit)
    every = {id(term): term for fit in fits for term in fit.terms}  # far quicker than by value
    pool = tuple(dict.fromkeys(every.values()))
    places = {term: position for position, term in enumerate(pool)}
    positions = {key: places[term] for key, term in every.items()}

    surcharge = settings.surcharge(objective.criterion)

    def members(fit: Fit) -> tuple[int, ...]:
        return tuple([positions[id(term)] for term in fit.terms])

    # Sizes whose knots have moved share few terms, and the pool's moments would dwarf their own.
    is_shared = len(pool) ** 2 <= sum(len(fit.terms) ** 2 for fit in sizes)
    moments = _with_pieces(objective, pool, fit) if is_shared else None

    def judged(fit: Fit) -> Quality:
        quality = objective.quality(fit, settings.penalty)
        if not objective.loss.has_shape:
            return quality
        return quality._replace(shape=objective.calibrated(fit).loss.shape)

    equations = [(size.terms, size.coefficients) for size in sizes or [fit]]
    bounds = measure_bounds(objective, settings, equations)

    qualities = selections = [judged(size) for size in sizes]
    if sizes and (selected is not sizes or surcharge != NO_SURCHARGE):
        selections = objective.selections(selected, settings.penalty, surcharge)

    def subset(
        fit: Fit, plain: Fit, quality: Quality, selection: Quality, bound: Bound | None
    ) -> Subset:
        separate = None if moments else _with_pieces(objective, fit.terms, fit)
        coefficients = np.ascontiguousarray(fit.coefficients)
        kept = members(fit)
        chosen = kept if plain is fit else members(plain)
        return Subset(kept, coefficients, quality, chosen, selection, separate, bound)

    path = (
        PruningPath(
            pool,
            tuple(map(subset, sizes, selected, qualities, selections, bounds)),
            moments,
            surcharge,
            objective.n_fixed,
        )
        if sizes
        else None
    )
    training = Training(
        data.rows.n_rows,
        data.weight_type,
        objective.criterion,
        objective.quality(null, settings.penalty),
        _constraints(settings),
        steps,
        stop_reason,
        timings={},
    )
    return Model(
        with_reach(settings.constraints.clip(data.columns, pool), fit.terms),
        fit.terms,
        np.ascontiguousarray(fit.coefficients),
        data.named,
        data.response,
        judged(fit),
        training,
        path.moments_of(path.of_size(len(fit.terms)))
        if path
        else _with_pieces(objective, pool, fit),
        path=path,
        bound=path.of_size(len(fit.terms)).bound if path else bounds[0],
    )


def without_moments(model: Model) -> Model:
    """The model with only what follows from its moments, which grow with the square of its size."""
    return replace(model, moments=None, recorded_effects=model.effects)


def measure_moments(objective: Objective, terms: Terms, fit: Fit) -> Moments:
    """The moments of any terms, with the curvature taken at `fit`."""
    n_samples, known = objective.rows.n_samples, objective.quadratic
    stiffness = n_samples * objective.scales(fit)[:, 0] ** 2
    if objective.loss.is_quadratic and known is not None and set(terms) <= known.positions.keys():
        # The factor's first row is along the intercept.
        factor = known.factors[0][:, [known.positions[term] for term in terms]]
        covariance = factor[1:].T @ factor[1:] / n_samples
        return Moments(factor[0] / factor[0, 0], covariance, None, stiffness)
    point = None if objective.loss.has_flat_weights else objective.point(fit)
    (grams,) = objective.rows.sum(
        _grams, objective.compile(terms), point, objective.curvatures(fit)
    )
    grams = grams / grams[:, :1, :1]
    covariances = grams - grams[:, :1] * grams[:, :, :1]
    return Moments(grams[0, 0], covariances[0], covariances[1] if point else None, stiffness)


def _with_pieces(objective: Objective, terms: Terms, fit: Fit) -> Moments:
    moments = measure_moments(objective, terms, fit)
    if not Pieces.are_few(terms):
        return moments
    pieces, n_terms = Pieces(terms), len(terms)
    products = np.zeros(pieces.stored.shape)
    products[:n_terms, :n_terms] = moments.covariance + np.outer(moments.means, moments.means)
    if len(products) > n_terms:
        (more,) = objective.rows.sum(later_products, objective.compile(pieces.terms), n_terms)
        products[:, n_terms:] = more / objective.rows.n_samples
    return replace(moments, pieces=products[pieces.stored])


def _grams(shard: Shard, program: Program, point: Point | None, curvatures: Floats) -> Sums:
    weightings = [shard.weights]
    if point is not None:
        weightings.append(shard.weights * (point.at(shard)[1].curvature / curvatures).mean(axis=0))
    return (
        np.array(
            [
                gram_matrix(shard, program, shard.y[:0], working_weights)
                for working_weights in weightings
            ]
        ),
    )


def _constraints(settings: Settings) -> Constraints:
    signs = sorted((c.variable, c.sign) for c in settings.constraints if isinstance(c, Monotone))
    groups = settings.rules.groups or ()
    return Constraints(
        tuple(j for j, sign in signs if sign > 0),
        tuple(j for j, sign in signs if sign < 0),
        tuple(sorted(settings.linear)),
        tuple(tuple(sorted(group)) for group in groups if len(group) > 1),
    )
