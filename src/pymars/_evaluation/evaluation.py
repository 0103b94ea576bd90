"""Judge a fitted model on any rows."""

import copy
import math
from itertools import pairwise
from numbers import Integral
from operator import attrgetter
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pymars._addresses import public
from pymars._data.cells import kind_of
from pymars._data.parts import Given, Parts
from pymars._data.rows import add_up
from pymars._data.source import parts_of
from pymars._estimators.base import BaseMARS, require_fitted
from pymars._evaluation import ranking, scores
from pymars._evaluation.drift import stability_index
from pymars._evaluation.ranking import Totals
from pymars._evaluation.scored import Scored
from pymars._inspection.layout import Section, Summary, figure
from pymars._numeric.arrays import Integers

_SHOWN_INPUTS = 10
_LONG_BAND = 7  # days, from which a label leaves out the time
_AMOUNTS = "loss", "rmse"  # the other metrics are shares
_LABELS = {"explained": "Share of the loss explained", "rmse": "RMSE", "r2": "R2", "auc": "AUC"}
_MEANINGS = {"squared_error": "mean squared error", "log_loss": "log loss", "custom": "mean loss"}
_MEANINGS |= {"absolute_error": "mean absolute error", "quantile": "mean pinball loss"}


def evaluate(
    model: Any, X: Any, y: Any, *, sample_weight: Any = None, offset: Any = None
) -> "Evaluation":
    """Score a fitted model on some rows, preferably ones that it has not seen.

    Parameters
    ----------
    model : fitted estimator
    X : array or data frame
        A frame may have further columns, for `by`. A Dask collection stays where it is.
    y : array
    sample_weight : array, optional
    offset : array, optional
        Required if `fit` had one.

    Returns
    -------
    Evaluation
        It prints as text and shows as HTML, and has `metrics`, `by`, `lift` and `drift`.
    """
    estimator = require_fitted(model, "model")
    given = Given(X, y, sample_weight, offset)
    return Evaluation(estimator, parts_of(given), is_weighted=sample_weight is not None)


@public("pymars")
class Evaluation:
    """What `pymars.evaluate` found.

    Its tables have `weight`, the totals `actual` and `expected`, and their `ratio`. An offset under
    a log link adds `exposure`. Several outputs add a last level to the index.

    Attributes
    ----------
    metrics : dict
        `loss` is the mean of the model's own loss, and `explained` its fall from the best constant
        on these rows. Where they apply, it also has `r2`, `rmse`, `accuracy`, `auc` and `gini`.
        `explained` is NaN if the response is constant, as for rows of one class.
        Several quantiles have the share of rows at or below each, such as `below_0.9`.
    """

    def __init__(self, estimator: BaseMARS, parts: Parts, is_weighted: bool) -> None:
        model = self._model = estimator._model
        self._parts = parts.map(Scored.of, copy.copy(estimator))
        self._is_weighted = is_weighted
        with self._parts.map(attrgetter("sample")).rows(estimator.n_jobs) as rows:
            self._n_rows = rows.n_rows
            self._ranked = ranking.rank(rows, model.response.link, len(model.output_names))
            loss = estimator._loss(len(model.response.classes))
            self.metrics = scores.score(model, loss, rows, self._ranked)
        self._is_exposed = any((totals.exposure != totals.weight).any() for totals in self._ranked)

    def by(self, column: Any, bins: int = 10) -> pd.DataFrame:
        """Actual against expected, for each level or value of a column, or in bands of it.

        Parameters
        ----------
        column : str, int or array
            A column of X, whether or not the model reads it; or, in memory, a value for each row.
        bins : int, default=10
            Bands of about equal weight, for numbers or dates with over twice as many values. A
            value that would fill a band, such as 0 among amounts, gets one to itself.
        """
        _check_bins(bins)
        if self._parts.is_distributed and not isinstance(column, str | Integral):
            raise TypeError("With Dask, column must name a column of X; assign it to X first.")
        detail = max(self._parts.detail, 2 * bins + 1)
        seen = pd.concat(self._parts.results(Scored.weights_by, column, detail))
        codes, marks = pd.factorize(seen.index, sort=True)
        labels: list[Any] = list(marks)
        if are_edges := len(marks) > 2 * bins and kind_of(pd.Series(marks)) in ("number", "date"):
            marks = marks[[*_band_starts(np.bincount(codes, seen), bins), -1]]
            labels = [pd.Interval(*ends, closed="left") for ends in pairwise(marks)]
            labels[-1] = pd.Interval(labels[-1].left, labels[-1].right, closed="both")
        totals = np.sum(self._parts.results(Scored.totals_by, column, marks, are_edges), axis=0)
        if totals[..., -1].any():
            labels.append("<missing>")
        by_output = [Totals(*sums[:, : len(labels)]) for sums in totals]
        return self._frame(by_output, pd.Index(labels, name=seen.index.name))

    def lift(self, bins: int = 10) -> pd.DataFrame:
        """Actual against expected, in groups of about equal exposure by rising predicted rate."""
        _check_bins(bins)
        groups = [ranking.in_groups(totals, bins) for totals in self._ranked]
        return self._frame(groups, pd.RangeIndex(1, bins + 1, name="group"))

    def drift(self) -> pd.DataFrame:
        """A row for each input, the one that has moved furthest from training first.

        `psi` is the population stability index: under 0.1 is usually called stable, and over 0.25
        shifted. `outside` is the share of rows with a value that training never had.
        """
        model, rows = self._model, []
        by_input = add_up(self._parts.results(Scored.drift_counts))
        for j, (column, counts) in enumerate(zip(model.columns, by_input, strict=True)):
            if column.withheld or np.isnan(counts).any():
                rows.append((math.nan, math.nan, False))
                continue
            outside = counts[-1] / counts[:-1].sum()
            rows.append((stability_index(column, counts[:-1]), outside, j in model.used))
        index = pd.Index([column.name for column in model.columns], name="input")
        frame = pd.DataFrame(rows, index, ["psi", "outside", "used"])
        return frame.sort_values("psi", ascending=False, kind="stable")

    def __repr__(self) -> str:
        return repr(self._summary())

    def _repr_html_(self) -> str:
        return self._summary()._repr_html_()

    def _summary(self) -> Summary:
        sections = [self._scores()]
        if len(self._ranked) == 1:
            sections.append(totals_section("Lift, by rising prediction", self.lift()))
        title = f"Evaluation of a model of {', '.join(self._model.response.names)}"
        return Summary(title, (*sections, self._drift_section()))

    def _scores(self) -> Section:
        response, rows = self._model.response, [("Rows", f"{self._n_rows:,}")]
        meaning = _MEANINGS.get(response.loss.partition(" ")[0], "mean deviance")
        labels = _LABELS | {"loss": f"Loss ({meaning})"}
        rows += [
            (
                labels.get(name, name.capitalize().replace("_", " ")),
                f"{value:{'.5g' if name in _AMOUNTS else '.4f'}}",
            )
            for name, value in self.metrics.items()
            if not math.isnan(value)
        ]
        if len(self._ranked) == 1:
            actual, expected = self._ranked[0].actual.sum(), self._ranked[0].expected.sum()
            rows += [("Actual total", figure(actual)), ("Expected total", figure(expected))]
        weighing = "Weighted" if self._is_weighted else "Unweighted"
        if not self._is_weighted and self._model.training.weight_type != "none":
            weighing += ", although the fit had weights"
        note = f"{weighing}, and optimistic if the model was fitted on these rows."
        return Section("Scores", rows, "<>", note=note)

    def _drift_section(self) -> Section:
        frame = self.drift().query("used")
        rows = [[n, f"{psi:.3f}", f"{out:.1%}"] for n, psi, out, _ in frame.itertuples()]
        note = "The inputs in use. A PSI under 0.1 is usually called stable, and over 0.25 shifted."
        header = ["input", "PSI", "unlike training"]
        return Section("Drift", rows[:_SHOWN_INPUTS], "<>>", header, note)

    def _frame(self, by_output: list[Totals], labels: pd.Index) -> pd.DataFrame:
        frames = {
            name: pd.DataFrame(totals._asdict(), labels)
            .drop(columns=[] if self._is_exposed else "exposure")
            .query("weight > 0")
            .eval("ratio = actual / expected")
            for name, totals in zip(self._model.output_names, by_output, strict=True)
        }
        if not self._model.response.is_matrix:
            return next(iter(frames.values()))
        return pd.concat(frames, names=["output"]).swaplevel()


def _band_starts(weights: NDArray[Any], bins: int) -> Integers:
    """Positions among the sorted values, given the weight of each."""
    reached = weights.cumsum()
    even = reached.searchsorted(reached[-1] * np.arange(bins) / bins)
    common = np.flatnonzero(weights > reached[-1] / bins)
    starts = np.union1d(even, [*common, *(common + 1)]).astype(np.int64)
    is_inside = starts < len(weights) - 1
    # The greatest value joins the band before it, unless either of them is common.
    is_apart = (starts == len(weights) - 1) & (common >= len(weights) - 2).any()
    return starts[is_inside | is_apart]


def totals_section(heading: str, totals: pd.DataFrame) -> Section:
    rows = [[label_of(label), *map(figure, row)] for label, *row in totals.itertuples()]
    return Section(heading, rows, "<" + ">" * totals.shape[1], ["", *totals.columns])


def label_of(label: Any) -> str:
    if isinstance(label, tuple):
        return ", ".join(map(label_of, label))
    if isinstance(label, pd.Interval):
        if label.left == label.right:
            return label_of(label.left)
        ends = label.left, label.right
        is_long = isinstance(label.left, pd.Timestamp) and label.length.days >= _LONG_BAND
        return " to ".join(str(end.date()) if is_long else label_of(end) for end in ends)
    return figure(label) if isinstance(label, float) else str(label).removesuffix(" 00:00:00")


def _check_bins(bins: Any) -> None:
    if not isinstance(bins, Integral) or not 1 <= int(bins) <= 10_000:
        raise ValueError(f"bins must be a whole number from 1 to 10,000; got {bins!r}.")
