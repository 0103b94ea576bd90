"""The one step from what a strategy found to a fitted model: measure what it must know of the rows.

That is the moments of its terms, and how far the equation may go on new rows.

A product of hinges, or the exponential of one, grows far faster than the data that it was fitted
to. So one sum in the equation is held near its training range:

- under a log link, all the terms, to within a factor of two on the scale of the response;
- otherwise, if there are products, all but the main effects of numbers that are in none, to within
  a quarter of that range.

Main effects are held with the products because the two often cancel, and so that the equation
stays monotone wherever it was. In `benchmarks/regret.py` this beat a bound on each product, and
margins from 0 to these scored within 0.003 of each other.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from pymars._data.rows import Shard, Sums
from pymars._glm.blocks import Shrinkage
from pymars._glm.constraints import unlimited_inputs
from pymars._glm.objective import Fit, Objective, Surrogate
from pymars._glm.sums import Point, gram_matrix, later_products
from pymars._mars.dataset import Dataset
from pymars._mars.settings import Settings
from pymars._model.anova import Pieces
from pymars._model.equation import Bound, Program, with_reach
from pymars._model.links import LOG
from pymars._model.model import Model
from pymars._model.records import Constraints, Moments, PruningPath, Quality, Step, Subset, Training
from pymars._model.terms import BasisFunction, Terms
from pymars._numeric.arrays import Floats
from pymars._numeric.criterion import NO_SURCHARGE

_LOG_MARGIN = math.log(2)
_MARGIN = 0.25
# Responses of 0 can drive a fitted mean to 1e-150, which says no more than this share of the
# average does, and makes one event on a new row ruinous.
_LEAST_RATE = 1e-6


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
        if objective.profiles:
            return quality._replace(shape=objective.point(fit).loss.shape)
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
            *_shrinkage_of(objective, pool),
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
        with_reach(objective.constraints.clip(data.columns, pool), fit.terms),
        fit.terms,
        np.ascontiguousarray(fit.coefficients),
        data.named,
        data.response.with_shape((quality := judged(fit)).shape),
        quality,
        training,
        path.moments_of(path.of_size(len(fit.terms)))
        if path
        else _with_pieces(objective, pool, fit),
        path=path,
        bound=path.of_size(len(fit.terms)).bound if path else bounds[0],
    )


def _shrinkage_of(objective: Objective, pool: Terms) -> tuple[Floats | None, tuple[int, ...]]:
    """Each term's precision and the positions of the weak ones, for a refit."""
    for block in objective.blocks:
        if isinstance(block, Shrinkage):
            weak = tuple(m for m, term in enumerate(pool) if term in block.weak)
            return block.precisions(pool).mean(axis=0), weak
    return None, ()


def without_moments(model: Model) -> Model:
    """The model with only what follows from its moments, which grow with the square of its size."""
    return replace(model, moments=None, recorded_effects=model.effects)


def measure_moments(objective: Objective, terms: Terms, fit: Fit) -> Moments:
    """The moments of any terms, with the curvature taken at `fit`."""
    n_samples = objective.rows.n_samples
    known = objective.quadratic if isinstance(objective, Surrogate) else None
    curvatures = n_samples * objective.scales(fit)[:, 0] ** 2
    if objective.loss.is_quadratic and known is not None and set(terms) <= known.positions.keys():
        # The factor's first row is along the intercept.
        factor = known.factors[0][:, [known.positions[term] for term in terms]]
        covariance = factor[1:].T @ factor[1:] / n_samples
        return Moments(factor[0] / factor[0, 0], covariance, None, curvatures)
    point = None if objective.loss.has_flat_weights else objective.point(fit)
    (grams,) = objective.rows.sum(
        _grams, objective.compile(terms), point, objective.curvatures(fit)
    )
    grams = grams / grams[:, :1, :1]
    covariances = grams - grams[:, :1] * grams[:, :, :1]
    return Moments(grams[0, 0], covariances[0], covariances[1] if point else None, curvatures)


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
    shapes: dict[str, tuple[int, ...]] = {}
    for constraint in sorted(settings.constraints, key=attrgetter("variable")):
        shapes[constraint.shape] = (*shapes.get(constraint.shape, ()), constraint.variable)
    groups = settings.rules.groups or ()
    return Constraints(
        shapes,
        tuple(sorted(settings.linear)),
        tuple(tuple(sorted(group)) for group in groups if len(group) > 1),
    )


def measure_bounds(
    objective: Objective, settings: Settings, equations: Sequence[tuple[Terms, Floats]]
) -> list[Bound | None]:
    """A bound for each pair of terms and coefficients that needs one, by one pass over the rows."""
    is_log = objective.loss.link == LOG
    categories = {j for j, column in enumerate(objective.compile.columns) if column.is_categorical}
    members = [_held_terms(terms, is_log, categories) for terms, _ in equations]
    members = [
        _apart_from(settings.unbounded, terms, held)
        for (terms, _), held in zip(equations, members, strict=True)
    ]
    free = unlimited_inputs(settings.constraints)
    members = [
        held if all(free.isdisjoint(terms[m].variables) for m in held) else ()
        for (terms, _), held in zip(equations, members, strict=True)
    ]
    if settings.extrapolation == "unbounded" or not any(members):
        return [None] * len(equations)

    pool: dict[BasisFunction, int] = {}
    positions = [
        [pool.setdefault(terms[m], len(pool)) for m in held]
        for (terms, _), held in zip(equations, members, strict=True)
    ]
    width = equations[0][1].shape[1]
    sums = np.zeros((len(pool), len(equations), width))
    for k, (_, coefficients) in enumerate(equations):
        sums[positions[k], k] = coefficients[list(members[k])]
    floors = objective.null.coefficients[0] + math.log(_LEAST_RATE) if is_log else None
    program = objective.compile(tuple(pool))
    negated, highs = objective.rows.greatest(
        _extremes, program, sums.reshape(len(pool), -1), floors
    )

    def bound(held: tuple[int, ...], low: Floats, high: Floats) -> Bound | None:
        margin = _LOG_MARGIN if is_log else _MARGIN * (high - low)
        return Bound(held, low - margin, high + margin) if held else None

    return [*map(bound, members, -negated.reshape(-1, width), highs.reshape(-1, width))]


def _held_terms(terms: Terms, is_log: bool, categories: set[int]) -> tuple[int, ...]:
    if is_log:
        return tuple(range(len(terms))) if len(terms) > 1 else ()
    held = {j for term in terms if term.degree > 1 for j in term._variables}
    if not held:
        return ()
    held |= categories
    return tuple([m for m, term in enumerate(terms) if not held.isdisjoint(term._variables)])


def _apart_from(inputs: frozenset[int], terms: Terms, held: tuple[int, ...]) -> tuple[int, ...]:
    left = tuple([m for m in held if inputs.isdisjoint(terms[m]._variables)])
    return () if left == (0,) else left


def _extremes(
    shard: Shard, program: Program, coefficients: Floats, floors: Floats | None
) -> Floats:
    """Minus the least value of each sum, and its greatest, (2, n_sums)."""
    extremes = np.full((2, coefficients.shape[1]), -np.inf)
    for block in shard.blocks():
        values = coefficients.T @ program.design(block.x)
        if floors is not None:
            by_output = values.reshape(-1, len(floors), values.shape[1])
            np.maximum(
                by_output,
                np.where(block.y[: len(floors)] > 0, -np.inf, floors[:, None]),
                out=by_output,
            )
        np.maximum(extremes, [-values.min(axis=1), values.max(axis=1)], out=extremes)
    return extremes
