"""Measure on the training rows how far an equation may go on new ones.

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

import numpy as np

from pymars._data.shard import Shard
from pymars._glm.objective import Objective
from pymars._mars.settings import Settings
from pymars._model.equation import Bound
from pymars._model.factors import LevelSet
from pymars._model.links import LOG
from pymars._model.program import Program
from pymars._model.terms import BasisFunction, Terms
from pymars._numeric.arrays import Floats

_LOG_MARGIN = math.log(2)
_MARGIN = 0.25
# Responses of 0 can drive a fitted mean to 1e-150, which says no more than this share of the
# average does, and makes one event on a new row ruinous.
_LEAST_RATE = 1e-6


def measure_bounds(
    objective: Objective, settings: Settings, equations: Sequence[tuple[Terms, Floats]]
) -> list[Bound | None]:
    """A bound for each pair of terms and coefficients that needs one, by one pass over the rows."""
    is_log = objective.loss.link == LOG
    members = [_held_terms(terms, is_log) for terms, _ in equations]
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


def _held_terms(terms: Terms, is_log: bool) -> tuple[int, ...]:
    if is_log:
        return tuple(range(len(terms))) if len(terms) > 1 else ()
    held = {j for term in terms if term.degree > 1 for j in term.variables}
    if held:
        held |= {f.variable for term in terms for f in term.hinges if isinstance(f, LevelSet)}
    return tuple(m for m, term in enumerate(terms) if not held.isdisjoint(term.variables))


def _extremes(
    shard: Shard, program: Program, coefficients: Floats, floors: Floats | None
) -> Floats:
    """Minus the least value of each sum, and its greatest, (2, n_sums)."""
    extremes = np.full((2, coefficients.shape[1]), -np.inf)
    for block in shard.blocks():
        values = coefficients.T @ program.design(block.x)
        if floors is not None:
            by_output = values.reshape(-1, *block.y.shape)
            np.maximum(by_output, np.where(block.y > 0, -np.inf, floors[:, None]), out=by_output)
        np.maximum(extremes, [-values.min(axis=1), values.max(axis=1)], out=extremes)
    return extremes
