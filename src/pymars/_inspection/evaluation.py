"""Judge a fitted model on any rows."""

import math
from itertools import pairwise
from numbers import Integral
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pymars._addresses import public
from pymars._data.cells import as_numbers, is_frame, kind_of, to_pandas, to_series
from pymars._data.columns import position_of
from pymars._data.inputs import Inputs, column_at, encode, read_inputs
from pymars._data.parts import Given, Parts
from pymars._data.rows import Sample, add_up
from pymars._glm.losses.base import Loss
from pymars._inspection import scores
from pymars._inspection.cohort import Cohort
from pymars._inspection.curves import special_label
from pymars._inspection.drift import bin_counts, stability_index
from pymars._inspection.layout import Section, Summary, figure
from pymars._inspection.scores import Totals, with_predictions
from pymars._model.model import Model
from pymars._model.responses import Response
from pymars._model.survival import Survival
from pymars._numeric.arrays import Flags, Floats, Integers

_SHOWN_INPUTS = 10
_LONG_BAND = 7  # days, from which a label leaves out the time
_OF_EVENTS = "poisson", "negative_binomial", "tweedie", "binomial", "cox"
_AMOUNTS = "loss", "rmse", "horizon"  # the other metrics are shares
_LABELS = {"explained": "Share of the loss explained", "rmse": "RMSE", "r2": "R2", "auc": "AUC"}
_LABELS |= {"ks": "KS", "brier": "Brier score", "c_index": "C-index"}
_LABELS |= {"ratio": "Actual over expected"}
_MEANINGS = {"squared_error": "mean squared error", "log_loss": "log loss", "custom": "mean loss"}
_MEANINGS |= {"absolute_error": "mean absolute error", "quantile": "mean pinball loss"}


@public("pymars")
class Evaluation:
    """What `pymars.evaluate` found.

    Its tables have `weight`, the totals `actual` and `expected`, their `ratio`, and the `std_error`
    of `actual`. An offset under a log link adds `exposure`. Several outputs add a last level to the
    index.

    Attributes
    ----------
    metrics : dict
        `loss` is the mean of the model's own loss, and `explained` its fall from the best constant
        on these rows. Where they apply, it also has `r2`, `rmse`, `accuracy`, `auc`, `gini`, `ks`,
        `brier` and `calibration_slope`. A survival model has `c_index`, and the `predicted_risk`
        and `observed_risk` of an event by the `horizon`.
        `explained` is NaN if the response is constant, as for rows of one class.
        Quantiles have the share of rows at or below each, such as `below_0.9`.
    """

    def __init__(
        self,
        model: Model,
        loss: Loss,
        parts: Parts,
        is_weighted: bool,
        n_jobs: int | None,
        horizon: float | None = None,
    ) -> None:
        self._model, self._is_weighted = model, is_weighted
        self._response, self._cohort = model.response.judged, None
        if horizon is not None and not isinstance(model.response, Survival):
            raise ValueError("horizon applies only to a model that was fitted with loss='cox'.")
        self._parts = parts.map(Scored.of, model, loss)
        with self._parts.map(attrgetter("sample")).rows(n_jobs) as rows:
            self._n_rows = rows.n_rows
            self._ranked = scores.rank(rows, self._response.link, self._response.n_outputs)
            self.metrics = scores.metrics(model, loss, rows, self._ranked)
            if isinstance(model.response, Survival):
                self._cohort = Cohort(rows, model.quality.shape, horizon)
                self.metrics |= self._cohort.metrics()
        self._is_exposed = any((totals.exposure != totals.weight).any() for totals in self._ranked)

    def by(self, column: Any, bins: int = 10) -> pd.DataFrame:
        """Actual against expected, for each level or value of a column, or in bands of it.

        Parameters
        ----------
        column : str, int or array
            A column of X, whether or not the model reads it; or, in memory, a value for each row.
        bins : int, default=10
            Bands of about equal weight, for numbers or dates with over twice as many values. A
            value that would fill a band, such as 0 among amounts, gets one to itself. An input's
            special values follow the rest, with a row each.
        """
        return self._frame(*self._totals_by(column, bins))

    def _totals_by(self, column: Any, bins: int) -> tuple[list[Totals], pd.Index]:
        check_bins(bins)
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
        labels += map(special_label, specials_of(self._model, column, seen.index.name))
        if totals[..., -1].any():
            labels.append("<missing>")
        by_output = [Totals(*sums[:, : len(labels)]) for sums in totals]
        return by_output, pd.Index(labels, name=seen.index.name)

    def lift(self, bins: int = 10) -> pd.DataFrame:
        """Actual against expected, in groups of about equal exposure by rising predicted rate."""
        check_bins(bins)
        groups = [scores.in_groups(totals, bins) for totals in self._ranked]
        return self._frame(groups, pd.RangeIndex(1, bins + 1, name="group"))

    def calibration(self, horizon: float | None = None, bins: int = 5) -> pd.DataFrame:
        """For a survival model, the risk of an event by a time, in groups by rising prediction.

        The columns are `weight`, `predicted`, and Kaplan and Meier's `observed` with its
        `std_error`. The default horizon is that of `metrics`.
        """
        check_bins(bins)
        if self._cohort is None:
            raise ValueError("calibration is for survival models; for others, use lift.")
        return self._cohort.calibration(horizon, bins)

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
        return Summary(title, (*sections, *self._risks(), self._drift_section()))

    def _risks(self) -> list[Section]:
        if self._cohort is None:
            return []
        heading = f"Risk of an event by {figure(self.metrics['horizon'])}, by rising prediction"
        return [totals_section(heading, self.calibration())]

    def _scores(self) -> Section:
        note = f"{self._weighing()}, and optimistic if the model was fitted on these rows."
        return Section("Scores", [*self._figures().items()], "<>", note=note)

    def _figures(self) -> dict[str, str]:
        figures = named(self._model, self._n_rows, self.metrics)
        if len(self._ranked) == 1:
            actual, expected = self._ranked[0].actual.sum(), self._ranked[0].expected.sum()
            figures |= {"Actual total": figure(actual), "Expected total": figure(expected)}
        return figures

    def _weighing(self) -> str:
        if self._is_weighted:
            return "Weighted"
        had_weights = self._model.training.weight_type != "none"
        return "Unweighted" + ", although the fit had weights" * had_weights

    def _drift_section(self) -> Section:
        frame = self.drift().query("used")
        rows = [[n, f"{psi:.3f}", f"{out:.1%}"] for n, psi, out, _ in frame.itertuples()]
        note = "The inputs in use. A PSI under 0.1 is usually called stable, and over 0.25 shifted."
        header = ["input", "PSI", "unlike training"]
        return Section("Drift", rows[:_SHOWN_INPUTS], "<>>", header, note)

    def _frame(self, by_output: list[Totals], labels: pd.Index) -> pd.DataFrame:
        frames = {
            name: pd.DataFrame(totals._asdict(), labels)
            .drop(columns=["rows", "squares", *["exposure"] * (not self._is_exposed)])
            .eval("ratio = actual / expected")
            .assign(std_error=self._std_errors(totals))
            .query("weight > 0")
            for name, totals in zip(self._response.output_names, by_output, strict=True)
        }
        if not self._response.is_matrix:
            return next(iter(frames.values()))
        return pd.concat(frames, names=["output"]).swaplevel()

    def _std_errors(self, totals: Totals) -> Floats:
        """From a group's own errors or, for events, from those of all the groups if that is more.

        A group with no events would otherwise look certain.
        """
        weight, variances = totals.weight.clip(1e-300), totals.squares
        if self._response.classes or self._response.loss.startswith(_OF_EVENTS):
            are_shares = bool(self._response.classes) or self._response.link.ceiling == 1
            shapes = totals.expected * (1 - are_shares * totals.expected / weight)
            variances = np.maximum(variances, shapes * variances.sum() / (shapes.sum() or 1.0))
        if self._model.training.weight_type == "frequency" and self._response.loss != "binomial":
            variances = variances * totals.rows / weight  # a row stands for so many
        return np.sqrt(variances)


def named(model: Model, n_rows: int, metrics: dict[str, float]) -> dict[str, str]:
    """The rows and the metrics as a reader sees them."""
    return {"Rows": f"{n_rows:,}"} | {
        metric_label(name, model.response): f"{x:{'.5g' if name in _AMOUNTS else '.4f'}}"
        for name, x in metrics.items()
        if not math.isnan(x)
    }


def metric_label(name: str, response: Response) -> str:
    if name == "loss":
        return f"Loss ({loss_in_words(response)})"
    return _LABELS.get(name, name.capitalize().replace("_", " "))


def specials_of(model: Model, column: Any, name: Any) -> tuple[float, ...]:
    """Those of the column that `by` was given, if it is an input. `name` is what it stands for."""
    inputs = model.columns if isinstance(column, str | Integral) else ()
    return next((one.specials for one in inputs if one.name == name), ())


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


def loss_in_words(response: Response) -> str:
    return _MEANINGS.get(response.loss.partition(" ")[0], "mean deviance")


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


def check_bins(bins: Any) -> None:
    if not isinstance(bins, Integral) or not 1 <= int(bins) <= 10_000:
        raise ValueError(f"bins must be a whole number from 1 to 10,000; got {bins!r}.")


class Scored(NamedTuple):
    model: Model
    table: Inputs  # as it was given
    inputs: Inputs  # the model's own columns
    kept: Flags  # the rows with weight
    sample: Sample  # those rows, as `scores.scored_table` has them

    @classmethod
    def of(cls, given: Given, model: Model, loss: Loss) -> "Scored | None":
        X = model_columns(given.X, model)
        if (found := with_predictions(given._replace(X=X), model)) is None:
            return None
        sample, kept = found
        require_known(model.response, given.y, sample.y, kept)
        loss.require_valid(sample.y.T)
        return cls(model, read_inputs(given.X), read_inputs(X), kept, sample)

    def weights_by(self, column: Any, detail: int) -> pd.Series:
        """The weight at each value of a column, in order. Many numbers or dates are thinned."""
        cells = self._cells(column)
        codes, levels = pd.factorize(cells, sort=True)
        weights = np.bincount(codes + 1, self.sample.weights, len(levels) + 1)[1:]
        if specials := specials_of(self.model, column, cells.name):
            is_amount = ~np.isin(as_numbers(pd.Series(levels)), specials)
            levels, weights = levels[is_amount], weights[is_amount]
        if len(levels) > detail and kind_of(cells) in ("number", "date"):
            even = np.linspace(0, len(levels) - 1, detail).astype(int)
            # A common value keeps its neighbours, so that it can still have a band to itself.
            common = np.flatnonzero(weights > weights.sum() / detail)
            ends = np.union1d(even, np.clip(common[:, None] + [-1, 0, 1], 0, len(levels) - 1))
            levels = levels[ends]
            weights = np.diff(weights.cumsum()[ends], prepend=0)
        return pd.Series(weights, pd.Index(levels, name=cells.name))

    def totals_by(self, column: Any, marks: pd.Index, are_edges: bool) -> Floats:
        """(n_outputs, 6, n_groups): by mark or band, then by special value, then in the gaps."""
        cells = self._cells(column)
        table, y, weights, _, offset, _ = vars(self.sample).values()
        if are_edges:
            bands = marks[1:-1].searchsorted(cells.fillna(marks[0]), "right")
            codes = np.where(cells.isna(), -1, bands)
            n_groups = len(marks)
        else:
            codes, n_groups = marks.get_indexer(cells), len(marks) + 1
        for special in specials_of(self.model, column, cells.name):
            codes = np.where(as_numbers(cells) == special, n_groups - 1, codes)
            n_groups += 1
        response = self.model.response.judged
        y, linear = (columns[:, : response.n_outputs] for columns in (y, table))
        amounts = scores.amounts(y, linear, offset, weights, response.link)
        by_output = amounts.transpose(2, 0, 1)
        return np.array(
            [[np.bincount(codes % n_groups, a, n_groups) for a in columns] for columns in by_output]
        )

    def drift_counts(self) -> tuple[Floats, ...]:
        """For each input, its `bin_counts` and then the rows unlike training; NaN if unreadable."""
        counts = self.sample.weights if self.model.training.weight_type == "frequency" else None
        found = []
        for j, column in enumerate(self.model.columns):
            try:
                values = encode(column_at(self.inputs, j).to_frame(), [column])[self.kept, 0]
            except (TypeError, ValueError):  # the model does not read it, or it would have said
                found.append(np.nan * np.append(bin_counts(column, np.empty(0), None), 0))
                continue
            unlike = np.sum(column.is_unlike(values) * (1.0 if counts is None else counts))
            found.append(np.append(bin_counts(column, values, counts), unlike))
        return tuple(found)

    def _cells(self, column: Any) -> pd.Series:
        table = self.table
        names = [column.name for column in self.model.columns]
        if isinstance(column, str | Integral):
            if isinstance(table, pd.DataFrame) and self.model.named:
                names = [*map(str, table.columns)]
            position = position_of(column, names, "column")
            cells = column_at(table, position).rename(names[position])
        elif len(cells := pd.Series(to_series(column))) != len(table):
            raise ValueError(f"column must be a name, or {len(table)} values; got {len(cells)}.")
        return cells[self.kept].reset_index(drop=True)


def model_columns(X: Any, model: Model) -> Any:
    """Without any further columns, which the model would refuse."""
    names = [column.name for column in model.columns]
    if model.named and is_frame(X) and set(names) <= set(frame := to_pandas(X)):
        return frame[names]
    return X


def require_known(response: Response, y: Any, encoded: Floats, kept: Flags) -> None:
    """Refuse labels that are not among the classes, given the encoded y of the rows kept."""
    if (is_unknown := np.isnan(encoded[:, 0])).any():
        label = response.read(y, len(kept), kept)[is_unknown].tolist()[0]
        raise ValueError(
            f"y holds {label!r}, which is not among the classes {list(response.classes)}."
        )
