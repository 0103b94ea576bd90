"""Learn prediction intervals from the out-of-fold errors."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls
from sklearn.linear_model import LogisticRegression

from pymars._core.arrays import Floats, Integers
from pymars._core.threads import Threads
from pymars._losses.base import Loss
from pymars._losses.tweedie import Gamma, NoEventsError
from pymars._model.columns import Column
from pymars._model.equation import Equation
from pymars._model.intervals import LEVELS, Intervals, count_shapes
from pymars._model.model import Model
from pymars._optimisers.baseline import constant_at
from pymars._passes.dataset import prepare
from pymars._passes.settings import Settings
from pymars._rows.distribution import Distribution
from pymars._rows.rows import load_rows
from pymars._search.knots import Spans
from pymars._search.rules import Rules
from pymars._strategies.friedman import fit_friedman
from pymars._table.encoding import Encoding, Sample
from pymars._tuning.folds import Fold

_COUNTS = "poisson", "negative_binomial"
_MAX_QUANTILES = 2001
_SOFTENING = 0.05  # of the mean error, so that no spread is estimated as 0
_DRIFT = 1.5  # times the levels seen, since so few stretches understate the next
_GROSS = 100  # times the 95th percentile of the errors; larger ones count as this in a spread


class OutOfFold(NamedTuple):
    """Predictions on the link scale, with the offset."""

    rows: Integers
    linear: Floats  # of the chosen size
    some_rows: Integers
    every_size: Floats  # (n_some_rows, n_sizes, n_outputs)
    chosen: int  # a position among the sizes


def with_either_drift(
    held_out: OutOfFold, folds: Sequence[Fold], sample: Sample, loss: Loss
) -> OutOfFold:
    """Each fold's predictions twice, off by its own level in one direction and in the other.

    The errors of one stretch of time share a level, whose sign says nothing of the next stretch's.
    """
    levels: list[Floats] = []
    for _, rows in folds:
        linear = held_out.linear[len(levels) : len(levels) + len(rows)]
        try:
            level = constant_at(replace(sample.take(rows), offset=linear), loss)
        except NoEventsError:
            level = 0 * linear[0]
        levels += [level] * len(rows)
    both = [held_out.linear + (1 + sign * _DRIFT) * np.array(levels) for sign in (-1, 1)]
    return held_out._replace(rows=np.tile(held_out.rows, 2), linear=np.vstack(both))


def calibrate_intervals(
    model: Model,
    held_out: OutOfFold,
    sample: Sample,
    encoding: Encoding,
    threads: Threads,
    is_forecast: bool,
) -> Intervals:
    n_errors = sample.take(np.unique(held_out.rows)).size
    some, sample = sample.take(held_out.some_rows), sample.take(held_out.rows)
    link, spreads, variances, zeros = model.response.link, [], None, None
    if model.response.loss in _COUNTS and (sample.y == sample.y.round()).all():
        means = link.inverse(held_out.linear)
        variances = np.column_stack([*map(_count_variance, sample.y.T, means.T)])
    else:
        prepared = model.prepare(sample.table, warn=False)
        if is_forecast:  # a spread would learn from a date which stretch had drifted
            prepared = prepared * [column.kind != "date" for column in model.columns]
        for y, linear in zip(sample.y.T, held_out.linear.T, strict=True):
            table, sizes = (
                Intervals.spread_inputs(prepared, linear),
                _softened(y - link.inverse(linear)),
            )
            lesson = Sample(table, sizes[:, None], sample.weights, sample.counts, None)
            spreads.append(_spread(lesson, encoding, threads))
        if link.floor == 0 and (sample.y == 0).any(axis=0).all() and sample.y.any(axis=0).all():
            zeros = np.column_stack([*map(_odds_of_zero, sample.y.T, held_out.linear.T)])
    intervals = Intervals(tuple(spreads), np.empty(0), n_errors, link.floor, variances, zeros)

    def quantiles(rows: Sample, linear: Floats, levels: Floats) -> Floats:
        means = link.inverse(linear)
        if variances is None:
            scores = (rows.y - means) / intervals.widths(rows.table, linear)
        else:
            scores = _places(rows.y, count_shapes(means, variances))
        return np.column_stack(
            [Distribution.of(own, rows.weights).quantiles(levels) for own in scores.T]
        )

    by_size = [quantiles(some, own, np.array(LEVELS)) for own in held_out.every_size.swapaxes(0, 1)]
    levels = np.linspace(0, 1, min(_MAX_QUANTILES, 4 * len(sample.y) + 1))
    return replace(
        intervals,
        errors=quantiles(sample, held_out.linear, levels),
        shifts=tuple(np.nan_to_num(own - by_size[held_out.chosen]) for own in by_size),
        size=held_out.chosen,
    )


def _softened(errors: Floats) -> Floats:
    sizes = np.abs(errors)
    sizes = np.minimum(sizes, _GROSS * np.quantile(sizes, 0.95) or np.inf)
    return np.asarray(sizes + (_SOFTENING * sizes.mean() or 1.0))


def _spread(sizes: Sample, encoding: Encoding, threads: Threads) -> Equation:
    """A small additive model of the log of the errors' size."""
    encoding = copy.copy(encoding)
    encoding.columns = (*encoding.columns, Column("prediction"))
    encoding.response_names = ("spread",)
    rules = Rules(1, Spans(None, None, 0.05, len(encoding.columns)))
    settings = Settings(Gamma(), rules, 11, 2.0, 1e-4, "auto", extrapolation="clip")
    data = prepare(load_rows(sizes, threads), encoding, settings)
    fitted = fit_friedman(data, settings, keep_all=False)
    return Equation(fitted.columns, fitted.terms, fitted.coefficients)


def _count_variance(y: Floats, means: Floats) -> Floats:
    """a and b in the variance `mean * (1 + a + b * mean)`, by reweighted least squares."""
    powers, shape = np.column_stack([means, means**2]), np.zeros(2)
    for _ in range(4):
        noise = np.sqrt(means + 2 * (means + powers @ shape) ** 2) + 1e-6  # of a squared error
        shape = nnls(powers / noise[:, None], ((y - means) ** 2 - means) / noise)[0]
    return shape


def _places(y: Floats, shapes: tuple[Floats, Floats]) -> Floats:
    """Where each count lies in its distribution, drawn evenly from the step that it occupies."""
    from scipy.stats import nbinom  # slow to import

    within = np.random.default_rng(0).random(y.shape)
    return np.asarray(nbinom.cdf(y - 1, *shapes) + within * nbinom.pmf(y, *shapes))


def _odds_of_zero(y: Floats, linear: Floats) -> Floats:
    centre = linear.mean()
    fitted = LogisticRegression().fit(linear[:, None] - centre, y == 0)
    slope = fitted.coef_[0, 0]
    return np.array([fitted.intercept_[0] - slope * centre, slope])
