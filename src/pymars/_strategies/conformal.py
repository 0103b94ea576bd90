"""Prediction intervals from out-of-fold errors, scaled by a small model of their size."""

import copy

import numpy as np

from pymars._core.threads import Threads
from pymars._losses.families import Tweedie
from pymars._model.columns import Column
from pymars._model.model import Equation, Intervals, Model, inverse_link
from pymars._passes.dataset import load_rows, prepare
from pymars._passes.settings import Settings
from pymars._rows.distribution import Distribution
from pymars._search.knots import Spans
from pymars._search.rules import Rules
from pymars._strategies.friedman import fit_friedman
from pymars._strategies.tuning import OutOfFold
from pymars._table.encoding import Encoding, Sample

_MAX_QUANTILES = 2001
_SOFTENING = 0.05  # of the mean error, so that no spread is estimated as 0


def calibrate_intervals(
    model: Model, held_out: OutOfFold, sample: Sample, encoding: Encoding, threads: Threads
) -> Intervals:
    sample = sample.take(held_out.rows)
    prepared = model.prepare(sample.table, warn=False)
    errors = sample.y - inverse_link(model.response.link, held_out.linear)
    encoding = copy.copy(encoding)
    encoding.columns = (*encoding.columns, Column("prediction"))
    encoding.response_names = ("spread",)
    rules = Rules(1, Spans(None, None, 0.05, len(encoding.columns)))
    settings = Settings(Tweedie(2.0, "gamma"), rules, 11, 2.0, 1e-4, "auto", clip=True)
    shares = np.linspace(0, 1, min(_MAX_QUANTILES, 4 * len(errors) + 1))

    spreads, quantiles = [], []
    for error, linear in zip(errors.T, held_out.linear.T, strict=True):
        size = np.abs(error) + (_SOFTENING * np.abs(error).mean() or 1.0)
        table = Intervals.spread_inputs(prepared, linear)
        rows = load_rows(Sample(table, size[:, None], sample.weights, sample.counts, None), threads)
        fitted = fit_friedman(prepare(rows, encoding, settings), settings, keep_all=False)
        spreads.append(Equation(fitted.columns, fitted.terms, fitted.coefficients))
        scaled = error / np.exp(fitted.linear(table)[:, 0])
        quantiles.append(Distribution.of(scaled, sample.weights).quantiles(shares))
    floor = 0.0 if model.response.link == "log" else None
    return Intervals(tuple(spreads), np.column_stack(quantiles), sample.size, floor)
