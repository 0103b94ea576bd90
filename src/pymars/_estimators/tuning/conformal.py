"""Learn prediction intervals from the errors on held-out rows."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import nnls

from pymars._data.columns import Column
from pymars._data.distribution import Distribution
from pymars._data.rows import Sample, load_rows
from pymars._estimators.job import Job
from pymars._estimators.tuning.folds import Fold
from pymars._glm.baseline import constant_at
from pymars._glm.losses.base import Loss
from pymars._glm.losses.likelihoods import Gamma, NoEventsError
from pymars._mars.dataset import prepare
from pymars._mars.friedman import fit_friedman
from pymars._mars.search.knots import Spans
from pymars._mars.search.rules import Rules
from pymars._mars.settings import Settings
from pymars._model.encoding import Encoding
from pymars._model.equation import Equation
from pymars._model.intervals import LEVELS, Counts, Intervals, Successes, counts_about
from pymars._model.links import LOG
from pymars._model.model import Model
from pymars._model.responses import Response
from pymars._model.selection import prune
from pymars._numeric.arrays import Floats, Integers
from pymars._numeric.threads import Threads

COMPARED_ROWS = 4000  # on which the errors of all the sizes are kept
_FEWEST_ROWS = 10
_COUNTS = "poisson", "negative_binomial"
_MANY_LEVELS = 20
_MAX_QUANTILES = 2001
_WRITTEN_SHARE = 0.0051  # how far a share that is written with two decimals can be from its value
_SOFTENING = 0.05  # of the mean error, so that no spread is estimated as 0
# Times the levels seen. So few stretches understate the next, and the settings were chosen on them.
_DRIFT = 2.5
_GROSS = 100  # times the 95th percentile of the errors; larger ones count as this in a spread


class OutOfFold(NamedTuple):
    """Predictions on the link scale, with the offset."""

    rows: Integers
    linear: Floats  # of the chosen size
    some_rows: Integers
    every_size: Floats  # (n_some_rows, n_sizes, n_outputs)
    chosen: int  # a position among the sizes


def calibrated(model: Model, job: Job) -> Model:
    """The model, with intervals from rows that it has not seen."""
    rows = job.in_memory("calibrate")
    sample, path = rows.sample, model.path
    if sample.size < _FEWEST_ROWS:
        raise ValueError(f"calibrate needs at least {_FEWEST_ROWS} rows; got {sample.size:g}.")
    job.settings.loss.require_valid(sample.y.T)

    def linear(equation: Equation, step: int = 1) -> Floats:
        predicted = equation.linear(equation.prepare(sample.table[::step], warn=False))
        return predicted if sample.offset is None else predicted + sample.offset[::step]

    def of_size(n_terms: int) -> Model:
        try:
            return prune(model, None, n_terms)
        except ValueError:  # nor can the user prune to it
            return model

    step, positions = 1 + len(sample.y) // COMPARED_ROWS, np.arange(len(sample.y))
    sizes = path.sizes if path else [len(model.terms)]
    by_size = np.stack([linear(of_size(size) if path else model, step) for size in sizes], axis=1)
    chosen = sizes.index(len(model.terms))
    held_out = OutOfFold(positions, linear(model), positions[::step], by_size, chosen)
    intervals = calibrate_intervals(model, held_out, sample, job.encoding, Threads(), False)
    if rows.groups is not None:
        intervals = replace(intervals, n_errors=float(len(pd.unique(rows.groups))))
    return replace(model, intervals=intervals if path else replace(intervals, shifts=()))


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
    has_trials = model.response.loss == "binomial" and _are_successes(sample)
    tested = sample.take(np.unique(held_out.rows))
    n_errors = float(len(tested.y)) if has_trials else tested.size
    some, sample = sample.take(held_out.some_rows), sample.take(held_out.rows)
    link, spreads, variances, zeros = model.response.link, [], None, None
    if has_trials:
        pairs = zip(sample.y.T, link.inverse(held_out.linear).T, strict=True)
        variances = np.column_stack([_share_variance(*pair, sample.counts) for pair in pairs])
    elif model.response.loss in _COUNTS and (sample.y == sample.y.round()).all():
        means = link.inverse(held_out.linear)
        variances = np.column_stack([*map(_count_variance, sample.y.T, means.T)])
    else:
        prepared = model.prepare(sample.table, warn=False)
        if is_forecast:  # a spread would learn from a date which stretch had drifted
            prepared = prepared * [column.kind != "date" for column in model.columns]
        for y, linear in zip(sample.y.T, held_out.linear.T, strict=True):
            table = Intervals.spread_inputs(prepared, linear)
            sizes = _softened(y - link.inverse(linear))
            error_sizes = Sample(table, sizes[:, None], sample.weights, sample.counts, None)
            spreads.append(_spread(error_sizes, model, encoding, threads))
        if link.floor == 0 and (sample.y == 0).any(axis=0).all() and sample.y.any(axis=0).all():
            zeros = np.column_stack([*map(_odds_of_zero, sample.y.T, held_out.linear.T)])
    intervals = Intervals(tuple(spreads), np.empty(0), n_errors, link.floor, variances, zeros)

    def quantiles(rows: Sample, linear: Floats, levels: Floats) -> Floats:
        means, weights = link.inverse(linear), rows.weights
        if variances is None:
            scores = (rows.y - means) / intervals.widths(rows.table, linear)
        elif has_trials and rows.counts is not None and weights is not None:
            trials = rows.counts[:, None]
            scores = _places(np.round(rows.y * trials), Successes.about(means, trials, variances))
            weights = weights / rows.counts  # a row is one outcome, however many trials it has
        else:
            scores = _places(rows.y, counts_about(means, variances))
        return np.column_stack(
            [Distribution.of(output, weights).quantiles(levels) for output in scores.T]
        )

    by_size = [
        quantiles(some, linear, np.array(LEVELS)) for linear in held_out.every_size.swapaxes(0, 1)
    ]
    levels = np.linspace(0, 1, min(_MAX_QUANTILES, 4 * len(sample.y) + 1))
    return replace(
        intervals,
        errors=quantiles(sample, held_out.linear, levels),
        shifts=tuple(np.nan_to_num(at_size - by_size[held_out.chosen]) for at_size in by_size),
        size=held_out.chosen,
    )


def _softened(errors: Floats) -> Floats:
    sizes = np.abs(errors)
    sizes = np.minimum(sizes, _GROSS * np.quantile(sizes, 0.95) or np.inf)
    return np.asarray(sizes + (_SOFTENING * sizes.mean() or 1.0))


def _spread(sizes: Sample, model: Model, encoding: Encoding, threads: Threads) -> Equation:
    """A small additive model of the log of the errors' size.

    A category of many levels that the model does not use may name people, so it is not read.
    """
    inputs = {j for j, column in enumerate(model.columns) if len(column.levels) <= _MANY_LEVELS}
    inputs -= {j for j, column in enumerate(model.columns) if column.withheld}
    inputs |= {*model.used, len(model.columns)}
    columns = (*encoding.columns, Column("prediction"))
    encoding = replace(encoding, columns=columns, response=Response("gamma", LOG, ("spread",)))
    rules = Rules(1, Spans(None, None, 0.05, len(encoding.columns)), inputs=frozenset(inputs))
    settings = Settings(Gamma(), rules, 11, 2.0, 1e-4, "auto", extrapolation="clip")
    data = prepare(load_rows(sizes, threads), encoding, settings)
    fitted = fit_friedman(data, settings, keep_all=False)
    pairs = zip(model.columns, fitted.columns, strict=False)
    columns = (*(old if old.withheld else new for old, new in pairs), fitted.columns[-1])
    return Equation(columns, fitted.terms, fitted.coefficients)


def _count_variance(y: Floats, means: Floats) -> Floats:
    """a and b in the variance `mean * (1 + a + b * mean)`, by reweighted least squares."""
    powers = np.column_stack([means, means**2])
    shape = np.zeros(2)
    for _ in range(4):
        noise = np.sqrt(means + 2 * (means + powers @ shape) ** 2) + 1e-6  # of a squared error
        shape = nnls(powers / noise[:, None], ((y - means) ** 2 - means) / noise)[0]
    return shape


def _are_successes(sample: Sample) -> bool:
    """Whether the weights count trials, and each share is a whole number of them."""
    if sample.counts is None:
        return False
    trials = sample.counts[:, None]
    return bool((np.abs(sample.y - np.round(sample.y * trials) / trials) < _WRITTEN_SHARE).all())


def _share_variance(y: Floats, p: Floats, trials: Any) -> Floats:
    """a and b in the variance p q (1 + (n - 1)(a + b p q)) / n, by reweighted least squares.

    a is the beta-binomial's correlation, and b the variance of noise on the log-odds.
    """
    pq, shape = p * (1 - p), np.zeros(2)
    powers = np.column_stack([pq, pq**2]) * (1 - 1 / trials)[:, None]
    for _ in range(4):
        variance = pq / trials + powers @ shape
        noise = np.sqrt(pq / trials**3 + 2 * variance**2) + 1e-12  # of a squared error
        shape = nnls(powers / noise[:, None], ((y - p) ** 2 - pq / trials) / noise)[0]
    return shape


def _places(y: Floats, counts: Counts) -> Floats:
    """Where each count lies in its distribution, drawn evenly from the step that it occupies."""
    below = counts.cdf(y - 1)
    within = np.random.default_rng(0).random(y.shape)
    return np.asarray(below + within * (counts.cdf(y) - below))


def _odds_of_zero(y: Floats, linear: Floats) -> Floats:
    from sklearn.linear_model import LogisticRegression  # slow to import

    centre = linear.mean()
    fitted = LogisticRegression().fit(linear[:, None] - centre, y == 0)
    slope = fitted.coef_[0, 0]
    return np.array([fitted.intercept_[0] - slope * centre, slope])
