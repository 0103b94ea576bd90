"""Intervals, from the fits to many halves of the rows."""

from collections.abc import Sequence
from numbers import Real
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd

from pymars._addresses import public
from pymars._data.columns import Column
from pymars._inspection import curves
from pymars._inspection.curves import as_dates, knots_of
from pymars._inspection.parts import main_effect, warn_if_unpurified
from pymars._inspection.views import View, view_of
from pymars._model.equation import Equation
from pymars._model.links import LOGIT
from pymars._model.model import Model
from pymars._model.responses import Classes, Response
from pymars._numeric.arrays import Floats

_NEAR = 0.1  # of the rows, between a knot and one that counts as near it
_BLOCK_CELLS = 2**22
_NARROWING = 0.25  # the most; chosen by simulation


class Replicate(NamedTuple):
    equation: Equation
    effects: dict[int, Equation]  # main effects
    response: Response
    searched: Equation  # as the search left it, with no knots but its own


@public("pymars")
class Bootstrap:
    """What `pymars.bootstrap` found. Each interval is for one point, and holds the model's own."""

    def __init__(self, model: Model, replicates: Sequence[Replicate], estimator: str) -> None:
        self._model, self._replicates, self._estimator = model, replicates, estimator

    def __repr__(self) -> str:
        return f"<Bootstrap of a {self._estimator}, from {len(self._replicates)} resamples>"

    def band(
        self, column: str | int, values: Any = None, coverage: float = 0.9, *, cycle: Any = None
    ) -> pd.DataFrame:
        """The model's `effect`, with the columns `lower` and `upper` as well."""
        warn_if_unpurified(model := self._model)
        view = view_of(model, model.position(column, "column"), cycle)
        values, table = curves.read_along(model, view, values)
        effect, lower, upper = self._band(view, table, coverage)
        return curves.curve_frame(model, values, effect=effect, lower=lower, upper=upper)

    def contrast(
        self, column: str | int, values: Any = None, reference: Any = None, coverage: float = 0.9
    ) -> pd.DataFrame:
        """An input's main effect at some values, less that at a reference value.

        Parameters
        ----------
        column : str or int
        values : list, optional
            As for the model's `effect`.
        reference : optional
            The default is a category's first level, the lower of two values, or else the median.
        coverage : float, default=0.9

        Returns
        -------
        DataFrame
            `value`, `effect`, `lower` and `upper`, on the link scale. Where that is a log, `ratio`,
            `ratio_lower` and `ratio_upper` are the odds, rate or hazard ratio. `attrs` has the
            `reference`.
        """
        warn_if_unpurified(model := self._model)
        view = view_of(model, model.position(column, "column"), None)
        values, table = curves.read_along(model, view, values)
        reference, base = curves.read_reference(model, view, reference)
        found = dict(
            zip(("effect", "lower", "upper"), self._band(view, table, coverage, base), strict=True)
        )
        if model.response.link.is_of_ratios:
            with np.errstate(over="ignore"):
                ratios = np.exp([*found.values()])
            found |= dict(zip(("ratio", "ratio_lower", "ratio_upper"), ratios, strict=True))
        frame = curves.curve_frame(model, values, **found)
        frame.attrs["reference"] = reference
        return frame

    def knots(self, coverage: float = 0.9) -> pd.DataFrame:
        """A row for each knot of the model: `input`, `knot`, `share`, `lower` and `upper`.

        `share` is that of the resamples with a knot within a tenth of the rows of it. The interval
        is for the nearest knot of those resamples that bend along the input at all.
        """
        model, rows = self._model, []
        _check(coverage)
        for j in model.used:
            column = model.columns[j]
            for knot, share, *ends in self._knots(j, coverage):
                values = [float(value) for value in (knot, *ends)]
                shown = as_dates(values, column) if column.kind == "date" else values
                rows.append((column.name, shown[0], share, *shown[1:]))
        return pd.DataFrame(rows, columns=["input", "knot", "share", "lower", "upper"])

    def mean_interval(self, X: Any, coverage: float = 0.9, offset: Any = None) -> Floats:
        """Bounds for what the model predicts, and not for a new response, (n_samples, 2).

        A classifier's are for the probability of the second of two classes. More classes, or
        several responses, add a last axis. Give `offset` if `fit` had one.
        """
        model = self._model
        equations = [replicate.equation for replicate in self._replicates]
        table = model.encode(X, {j for equation in equations for j in equation.used})
        shift = model.read_offset(offset, len(table))
        link = model.response.link
        shift = np.zeros((len(table), 1)) if shift is None else shift
        estimates = model.linear(model.prepare(table)) + shift
        step = max(1, _BLOCK_CELLS // (len(equations) * estimates.shape[1]))
        bounds = []
        for rows in (slice(start, start + step) for start in range(0, len(table), step)):
            draws = (
                np.array([_evaluate(equation, table[rows]) for equation in equations]) + shift[rows]
            )
            centres, inverse = estimates[rows], link.inverse
            if len(model.response.classes) > 2:  # a class's probability rests on every score or cut
                centres, inverse = _log_odds(model.response, centres), LOGIT.inverse
                draws = np.array([*map(_log_odds, (r.response for r in self._replicates), draws)])
            bounds.append(inverse(np.stack(_interval(centres, draws, coverage), axis=1)))
        return model.response.judged.shaped(np.concatenate(bounds))

    def _band(
        self, view: View, table: Floats, coverage: float, base: Floats | None = None
    ) -> tuple[Floats, Floats, Floats]:
        """The effect and its bounds, less the effect on the one row of any `base`."""

        def along(effect: Equation) -> Floats:
            viewed = view.of(effect)
            return _evaluate(viewed, table) - (0.0 if base is None else _evaluate(viewed, base))

        effect = along(main_effect(self._model, view.variable))
        others = (replicate.effects.get(view.variable) for replicate in self._replicates)
        draws = [0 * effect if other is None else along(other) for other in others]
        return effect, *_interval(effect, np.array(draws), coverage)

    def _knots(self, variable: int, coverage: float) -> list[tuple[float, float, float, float]]:
        model, rows = self._model, []
        column = model.columns[variable]
        others = [knots_of(replicate.searched, variable) for replicate in self._replicates]
        for knot in knots_of(model, variable):
            nearest = np.array(
                [min(places, key=lambda x: abs(x - knot), default=np.nan) for places in others]
            )
            n_near = (np.abs(_ranks(column, nearest) - _ranks(column, knot)) <= _NEAR).sum()
            pairs = nearest[: len(nearest) // 2 * 2].reshape(-1, 2)
            pairs = pairs[~np.isnan(pairs).any(axis=1)]
            ends: Any = column.low, column.high
            if len(pairs):
                ends = np.clip(_interval(np.array(knot), pairs.ravel(), coverage), *ends)
            rows.append((knot, n_near / len(others), min(knot, ends[0]), max(knot, ends[1])))
        return rows


def _log_odds(response: Response, linear: Floats) -> Floats:
    return LOGIT(cast(Classes, response).probabilities(linear))


def _evaluate(equation: Equation, table: Floats) -> Floats:
    return equation.linear(equation.prepare(table, warn=False))


def _interval(estimate: Floats, draws: Floats, coverage: float) -> tuple[Floats, Floats]:
    """Percentiles, drawn in as far as the halves' spread is the search's own noise.

    Where an estimate moves smoothly with the rows, two complementary halves fall on opposite sides
    of the middle. Where they often fall on one side, the search is choosing by chance. That
    spreads the halves without moving their middle, so plain percentiles would cover too often.
    """
    _check(coverage)
    levels = [(1 - coverage) / 2, 0.5, (1 + coverage) / 2]
    lower, middle, upper = np.quantile(draws, levels, axis=0, method="weibull")
    sides = np.sign(draws[: len(draws) // 2 * 2] - middle)
    by_chance = np.clip(1 + (sides[::2] * sides[1::2]).mean(axis=0), 0, 1)
    lower, upper = (end - _NARROWING * by_chance * (end - middle) for end in (lower, upper))
    return np.minimum(lower, estimate), np.maximum(upper, estimate)


def _ranks(column: Column, values: Any) -> Floats:
    """Roughly the share of the training rows below each value."""
    quantiles, kinds = np.unique(column.quantiles, return_inverse=True)
    shares = np.bincount(kinds, np.linspace(0, 1, len(kinds))) / np.bincount(kinds)
    return np.asarray(np.interp(values, quantiles, shares))


def _check(coverage: Any) -> None:
    if not (isinstance(coverage, Real) and 0 < float(coverage) < 1):
        raise ValueError(f"coverage must be a number between 0 and 1; got {coverage!r}.")
