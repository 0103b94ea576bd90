"""Judge a fitted model on any rows."""

import math
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from pymars._core.arrays import Flags, Floats
from pymars._core.cells import kind_of
from pymars._core.frames import is_frame, to_pandas, to_series
from pymars._core.public import public
from pymars._estimators.base import BaseMARS, require_fitted
from pymars._judging import scores
from pymars._judging.drift import stability_index
from pymars._model.model import Model
from pymars._reading.layout import Section, Summary, figure
from pymars._table import vectors
from pymars._table.encoding import Sample
from pymars._table.inputs import column_at, encode, read_inputs
from pymars._table.references import position_of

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
        A frame may have further columns, for `by`.
    y : array
    sample_weight : array, optional
    offset : array, optional
        Required if `fit` had one.

    Returns
    -------
    Evaluation
        It prints as text and shows as HTML, and has `metrics`, `by`, `lift` and `drift`.
    """
    return Evaluation(require_fitted(model, "model"), X, y, sample_weight, offset)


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
        Several quantiles have the share of rows below each, such as `below_0.9`.
    """

    def __init__(
        self, estimator: BaseMARS, X: Any, y: Any, sample_weight: Any, offset: Any
    ) -> None:
        model = self._model = estimator._model
        self._given, names = read_inputs(X), [column.name for column in model.columns]
        if model.named and is_frame(X) and set(names) <= set(to_pandas(X)):
            X = to_pandas(X)[names]
        self._inputs, linear = read_inputs(X), estimator._linear(X, offset)
        weights = vectors.read_weights(1.0 if sample_weight is None else sample_weight, len(linear))
        if not weights.any():
            raise ValueError("Every sample_weight is zero; give at least one row some weight.")
        kept, shift = weights > 0, estimator._offset(offset, len(linear))
        truth, loss = _read_truth(model, y, kept), estimator._loss(len(model.response.classes))
        if loss.invalid(truth, truth).any():
            raise ValueError(f"loss={loss.name!r} needs {loss.domain}, but y has other values.")
        self._kept, self._weights, self._is_weighted = (
            kept,
            weights[kept],
            sample_weight is not None,
        )
        shift, scaled = None if shift is None else shift[kept], weights[kept] / weights[kept].mean()
        rows = Sample(np.empty((len(truth), 0)), truth, scaled, None, shift)
        self.metrics = scores.score(model, loss, rows, linear[kept])
        self._actual, self._expected = truth, model.response.link.inverse(linear[kept])
        self._exposures = np.broadcast_to(scores.exposures(model, rows), truth.shape)
        self._is_exposed = bool((self._exposures != 1).any())

    def by(self, column: Any, bins: int = 10) -> pd.DataFrame:
        """Actual against expected, for each level or value of a column, or in bands of it.

        Parameters
        ----------
        column : str, int or array
            A column of X, whether or not the model reads it, or a value for each row.
        bins : int, default=10
            Bands of about equal weight, for numbers or dates with over twice as many values.
        """
        cells = self._column(column)[self._kept].reset_index(drop=True)
        _check_bins(bins)
        if kind_of(cells) in ("number", "date") and cells.nunique() > 2 * bins:
            known = cells.dropna().sort_values()
            reached = self._weights[known.index].cumsum()
            places = reached.searchsorted(reached[-1] * np.arange(1, bins) / bins)
            edges = known.iloc[[0, *places, -1]].drop_duplicates()
            inner = edges.iloc[1:-1]
            codes = np.where(
                cells.isna(), -1, inner.searchsorted(cells.fillna(edges.iloc[0]), "right")
            )
            labels: list[Any] = list(pd.IntervalIndex.from_breaks(edges, closed="left"))
            labels[-1] = pd.Interval(labels[-1].left, labels[-1].right, closed="both")
        else:
            codes, levels = pd.factorize(cells, sort=True)
            labels = list(levels)
        if (codes < 0).any():
            codes, labels = np.where(codes < 0, len(labels), codes), [*labels, "<missing>"]
        return self._totals([codes] * self._actual.shape[1], pd.Index(labels, name=cells.name))

    def lift(self, bins: int = 10) -> pd.DataFrame:
        """Actual against expected, in groups of about equal exposure by rising predicted rate."""
        _check_bins(bins)
        groups = []
        for expected, sizes in zip(self._expected.T, self._exposures.T, strict=True):
            rates = (expected / sizes).astype(np.float32) if self._is_exposed else expected
            kinds = np.unique(rates, return_inverse=True)[1]  # equal rates stay together
            shares = np.bincount(kinds, self._weights * sizes)
            middles = (shares.cumsum() - shares / 2) / shares.sum()
            groups.append(np.unique((middles * bins).astype(int), return_inverse=True)[1][kinds])
        return self._totals(groups, pd.RangeIndex(1, bins + 1, name="group"))

    def drift(self) -> pd.DataFrame:
        """A row for each input, the one that has moved furthest from training first.

        `psi` is the population stability index: under 0.1 is usually called stable, and over 0.25
        shifted. `outside` is the share of rows with a value that training never had.
        """
        model, rows = self._model, []
        counts = self._weights if model.training.weight_type == "frequency" else None
        for j, column in enumerate(model.columns):
            try:
                values = encode(column_at(self._inputs, j).to_frame(), [column])[self._kept, 0]
            except (TypeError, ValueError):  # the model does not read it, or it would have said
                rows.append((math.nan, math.nan, False))
                continue
            outside = np.average(column.is_unlike(values), weights=counts)
            rows.append((stability_index(column, values, counts), outside, j in model.used))
        index = pd.Index([column.name for column in model.columns], name="input")
        frame = pd.DataFrame(rows, index, ["psi", "outside", "used"])
        return frame.sort_values("psi", ascending=False, kind="stable")

    def __repr__(self) -> str:
        return repr(self._summary())

    def _repr_html_(self) -> str:
        return self._summary()._repr_html_()

    def _summary(self) -> Summary:
        sections = [self._scores()]
        if self._actual.shape[1] == 1:
            sections.append(totals_section("Lift, by rising prediction", self.lift()))
        title = f"Evaluation of a model of {', '.join(self._model.response.names)}"
        return Summary(title, (*sections, self._drift_section()))

    def _scores(self) -> Section:
        response, rows = self._model.response, [("Rows", f"{len(self._actual):,}")]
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
        actual, expected = (self._weights @ own for own in (self._actual, self._expected))
        if len(actual) == 1:
            rows += [("Actual total", figure(actual[0])), ("Expected total", figure(expected[0]))]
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

    def _column(self, column: Any) -> pd.Series:
        given = self._given
        if not isinstance(column, str | Integral):
            cells = pd.Series(to_series(column))
            if len(cells) != len(given):
                raise ValueError(
                    f"column must be a name, or {len(given)} values; got {len(cells)}."
                )
            return cells
        is_named = isinstance(given, pd.DataFrame) and self._model.named
        names = (
            [*map(str, pd.DataFrame(given).columns)]
            if is_named
            else [c.name for c in self._model.columns]
        )
        position = position_of(column, names, "column")
        return column_at(given, position).rename(names[position])

    def _totals(self, groups: list[Any], labels: pd.Index) -> pd.DataFrame:
        frames, weights = {}, self._weights
        for k, (name, codes) in enumerate(zip(self._model.output_names, groups, strict=True)):
            amounts = {"weight": 1.0} | (
                {"exposure": self._exposures[:, k]} if self._is_exposed else {}
            )
            amounts |= {"actual": self._actual[:, k], "expected": self._expected[:, k]}
            sums = {own: np.bincount(codes, weights * a, len(labels)) for own, a in amounts.items()}
            frames[name] = (
                pd.DataFrame(sums, labels).query("weight > 0").eval("ratio = actual / expected")
            )
        if not self._model.response.is_matrix:
            return next(iter(frames.values()))
        return pd.concat(frames, names=["output"]).swaplevel()


def totals_section(heading: str, totals: pd.DataFrame) -> Section:
    rows = [[label_of(label), *map(figure, row)] for label, *row in totals.itertuples()]
    return Section(heading, rows, "<" + ">" * totals.shape[1], ["", *totals.columns])


def label_of(label: Any) -> str:
    if isinstance(label, tuple):
        return ", ".join(map(label_of, label))
    if isinstance(label, pd.Interval):
        ends = label.left, label.right
        is_long = isinstance(label.left, pd.Timestamp) and label.length.days >= _LONG_BAND
        return " to ".join(str(end.date()) if is_long else label_of(end) for end in ends)
    return figure(label) if isinstance(label, float) else str(label).removesuffix(" 00:00:00")


def _read_truth(model: Model, y: Any, kept: Flags) -> Floats:
    """The responses of the rows that are kept, with classes as indicators."""
    classes, n_outputs = list(model.response.classes), len(model.output_names)
    if not classes:
        truth = vectors.read_numbers(y, "y", len(kept)).reshape(len(kept), -1)[kept]
        if truth.shape[1] != (width := len(model.response.names)):
            raise ValueError(f"y must have {width} column(s), as in fit; got {truth.shape[1]}.")
        vectors.require_finite(truth, "y")
        return truth.repeat(n_outputs // width, axis=1)
    labels = pd.Series(vectors.read_labels(y, len(kept))[kept], dtype=object)
    codes = labels.map({label: code for code, label in enumerate(classes)}.get)
    for label in labels[codes.isna()][:1]:
        raise ValueError(f"y holds {label!r}, which is not among the classes {classes}.")
    return np.eye(len(classes))[codes.to_numpy(dtype=int), -n_outputs:]


def _check_bins(bins: Any) -> None:
    if not isinstance(bins, Integral) or not 1 <= int(bins) <= 10_000:
        raise ValueError(f"bins must be a whole number from 1 to 10,000; got {bins!r}.")
