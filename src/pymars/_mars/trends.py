"""Give a date with cycles only as much trend as later rows bear out.

Errors in time come in spells. The criterion takes rows to be independent, and so would pay for a
knot at every spell, the last of which then becomes the forecast. So a first fit takes out the
cycles and the other inputs, and what is left is averaged over blocks of time. Each block is then
forecast from a trend and from the error of the block before it, by the Prais-Winsten transform. The
search is offered only the line and the knots that improve those forecasts.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pymars._data.columns import Column
from pymars._data.cycles import Cycle
from pymars._data.rows import Rows, Shard, Sums
from pymars._glm.losses.likelihoods import NoEventsError
from pymars._glm.sums import Point
from pymars._mars.dataset import Dataset, prepare
from pymars._mars.forward import grow
from pymars._mars.search.knots import NO_KNOTS, Knots
from pymars._mars.settings import Settings
from pymars._model.curves import Periodic
from pymars._model.encoding import Encoding
from pymars._model.factors import HingeFunction
from pymars._model.terms import BasisFunction
from pymars._numeric.arrays import Floats

_N_BLOCKS, _FEWEST_BLOCKS = 60, 8
_PIECE = 0.2  # of the range: the least for the first and last pieces of a trend
_MAX_KNOTS, _MAX_PLACES = 4, 400
# Of one block's error with the next. What lasts longer is a change of level, which a trend follows.
_CORRELATIONS = 0.0, 0.25, 0.5, 0.7
_LINE_CHARGE, _KNOT_CHARGE = 7.0, 10.0  # variances, which spells alone seldom gain
_INDEPENDENT = 1.5  # the most that blocks may vary, over what independent rows would make them
_NO_TREND = NO_KNOTS._replace(has_line=False)


class _Series(NamedTuple):
    times: Floats  # (n_blocks,) from 0 to 1 over the training range
    values: Floats  # (n_blocks, n_outputs)
    weights: Floats
    dispersion: float  # of the rows
    has_spells: bool  # whether the errors of the first fit were far from independent


class _Trend(NamedTuple):
    has_line: bool
    knots: list[int]  # positions among the places on offer
    correlation: float
    variance: float  # of a block's forecast, times its weight
    score: float  # -2 log-likelihood and the charges


def prepare_search(rows: Rows, encoding: Encoding, settings: Settings) -> Dataset:
    """`prepare`, with the trends limited. One that the user shaped is left alone."""
    data = prepare(rows, encoding, settings)
    for j, column in enumerate(data.columns):
        knots = data.grid.knots[j]
        if column.kind == "date" and column.cycles and knots.spaced and j not in settings.linear:
            data = _with_knots_on(data, j, _clear_of_the_ends(knots, column))
            data = _with_knots_on(data, j, _borne_out(data, j, settings))
    return data


def _with_knots_on(data: Dataset, j: int, knots: Knots) -> Dataset:
    return data.with_knots([*data.grid.knots[:j], knots, *data.grid.knots[j + 1 :]])


def _clear_of_the_ends(knots: Knots, date: Column) -> Knots:
    """The last piece is the forecast, so it must rest on more than a season or a spell."""
    margin = max(_PIECE * (date.high - date.low), *(cycle.period for cycle in date.cycles))
    return knots.between(date.low + margin, date.high - margin)


def _borne_out(data: Dataset, j: int, settings: Settings) -> Knots:
    date, knots = data.columns[j], data.grid.knots[j]
    if date.high == date.low:
        return _NO_TREND
    try:
        series = _trend_and_errors(data, j, settings)
    except NoEventsError:
        return _NO_TREND
    if len(series.times) < _FEWEST_BLOCKS:
        return NO_KNOTS
    knots = _trend_knots(series, date, knots)
    if not (series.has_spells and _unrepeated(date)):
        return knots
    # No later rows can tell a spell from a narrow peak in a cycle that has not come round again.
    share = 0.5 if _has_season(series, date) else math.inf
    widths = (share * cycle.length if cycle in _unrepeated(date) else 0.0 for cycle in date.cycles)
    return knots._replace(least_widths=tuple(widths))


def _has_season(series: _Series, date: Column) -> bool:
    """Whether harmonics, with no trend, improve on the constant by more than spells would."""
    season, no_places = _season(series.times, date), np.empty(0)

    def score(columns: Floats) -> float:
        return min(next(_trends(series, columns, no_places, rho)).score for rho in _CORRELATIONS)

    return score(season) + 2 * _LINE_CHARGE < score(season[:, :0])


def _trend_knots(series: _Series, date: Column, knots: Knots) -> Knots:
    allowed = knots.finest[:: 1 + len(knots.finest) // _MAX_PLACES]
    places = (allowed - date.low) / (date.high - date.low)
    season = _season(series.times, date)
    trends = [trend for rho in _CORRELATIONS for trend in _trends(series, season, places, rho)]
    best = min(trends, key=lambda trend: trend.score)
    is_independent = best.variance < _INDEPENDENT * series.dispersion and not best.correlation
    if is_independent and (best.has_line or not _unrepeated(date)):
        return knots  # the criterion can judge these itself, and any that only a product needs
    if not best.has_line:
        return _NO_TREND
    return Knots(np.unique(allowed[best.knots]))


def _trend_and_errors(data: Dataset, j: int, settings: Settings) -> _Series:
    """The response on the link scale, less an additive fit of all but the date's trend."""
    rules = replace(settings.rules, max_degree=1, hinge_types=(HingeFunction,), hook=None)
    max_terms = len(data.kept) + 30
    pilot = replace(settings, rules=rules, max_terms=max_terms, split_hook=None, verbose=0)
    objective, fit, *_ = grow(data, data.objective(pilot), replace(pilot, coarse=True))
    is_trend = np.array([_is_trend(term, j, data.columns[j]) for term in fit.terms])
    trend = fit.coefficients * is_trend[:, None]
    curvatures = objective.curvatures(fit)
    (sums,) = data.rows.sum(
        _block_sums, objective.point(fit), trend, curvatures, j, data.columns[j]
    )
    sums = sums[:, sums[0] > 0]
    weights, means = sums[0], sums[1:] / sums[0]
    trends, errors = (objective.scales(fit) * part for part in np.split(means[1:], 2))
    has_spells = np.mean(weights * (errors**2).sum(axis=0)) > _INDEPENDENT * fit.dispersion
    return _Series(means[0], (trends + errors).T, weights, fit.dispersion, bool(has_spells))


def _unrepeated(date: Column) -> list[Cycle]:
    """The cycles that have not come round again, and so could pass for a trend."""
    return [cycle for cycle in date.cycles if cycle.period >= date.high - date.low]


def _is_trend(term: BasisFunction, j: int, date: Column) -> bool:
    cycles = {factor.cycle for factor in term.hinges if isinstance(factor, Periodic)}
    return term.variables == [j] and cycles <= set(_unrepeated(date))


def _season(times: Floats, date: Column) -> Floats:
    """Two harmonics of any such cycle. A trend must show itself beside them."""
    periods = [cycle.period / (date.high - date.low) for cycle in _unrepeated(date)][:1]
    angles = 2 * np.pi * np.outer(times, [k / period for period in periods for k in (1, 2)])
    return np.hstack([np.cos(angles), np.sin(angles)])


def _block_sums(
    shard: Shard, point: Point, trend: Floats, curvatures: Floats, j: int, date: Column
) -> Sums:
    """For each block: the weights, and the weighted times, trends and working residuals."""
    values = *point.program.predict(shard.x, trend), *point.at(shard)[1].gradient / curvatures
    times = (shard.x[j] - date.low) / (date.high - date.low)
    weights = np.where(np.isnan(times), 0.0, shard.weights)
    times = np.nan_to_num(times)
    blocks = np.minimum(times * _N_BLOCKS, _N_BLOCKS - 1).astype(np.intp)
    sums = [np.bincount(blocks, weights * row, _N_BLOCKS) for row in (1.0, times, *values)]
    return (np.array(sums, dtype=np.float64),)


def _trends(
    series: _Series, season: Floats, places: Floats, correlation: float
) -> Iterator[_Trend]:
    """The constant, the line, and lines with more and more knots, given the errors' correlation."""
    times, n_blocks = series.times[:, None], len(series.times)
    first = math.sqrt(1 - correlation**2)

    def innovations(columns: Floats) -> Floats:
        scaled = np.sqrt(series.weights)[:, None] * columns
        return np.vstack([first * scaled[:1], scaled[1:] - correlation * scaled[:-1]])

    values = innovations(series.values - series.values.mean(axis=0))
    plain = innovations(np.hstack([np.ones_like(times), season]))
    line = innovations(times)
    hinges = innovations(np.maximum(times - places, 0))

    def left_by(columns: Floats, knots: list[int], has_line: bool = True) -> Floats:
        trend = [line, hinges[:, knots]] if has_line else []
        basis = np.linalg.qr(np.hstack([plain, *trend]))[0]
        return np.asarray(columns - basis @ (basis.T @ columns))

    def best_beside(knots: list[int]) -> int:
        left = left_by(hinges, knots)
        lengths = (left**2).sum(axis=0) + 1e-12 * (hinges**2).sum(axis=0) + 1e-300
        return int(np.argmax(((left.T @ values) ** 2).sum(axis=1) / lengths))

    def trend(has_line: bool, knots: list[int]) -> _Trend:
        squares = np.sum(left_by(values, knots, has_line) ** 2) + 1e-12 * np.sum(values**2)
        score = n_blocks * math.log(squares + 1e-300) - 2 * math.log(first)
        score += _LINE_CHARGE * has_line + _KNOT_CHARGE * len(knots)
        return _Trend(has_line, knots, correlation, squares / n_blocks, score)

    yield trend(False, [])
    yield trend(True, [])
    knots: list[int] = []
    for _ in range(min(_MAX_KNOTS, len(places), n_blocks // 6)):
        knots = [*knots, best_beside(knots)]
        for _ in range(2 * len(knots)):  # each is placed again, given the others
            knots = [*knots[1:], best_beside(knots[1:])]
        yield trend(True, knots)
