"""Two sets of predictions, judged on the same rows."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from pymars._addresses import public
from pymars._data.rows import Sample
from pymars._glm.baseline import derivatives_at
from pymars._glm.losses.base import Loss
from pymars._glm.sums import row_losses
from pymars._inspection import scores
from pymars._inspection.evaluation import check_bins, metric_label, totals_section
from pymars._inspection.layout import Section, Summary, figure
from pymars._inspection.scores import Totals
from pymars._model.links import LOG
from pymars._model.responses import Classes, Response
from pymars._model.survival import Survival, concordance
from pymars._numeric.arrays import Floats, Integers

SIDES = "first", "second"
_BLOCKS = 100  # of the jackknife; its standard errors are then within about 7%
_CHANGES = -0.5, -0.2, -0.1, -0.05, 0.05, 0.1, 0.2, 0.5


class _Side(NamedTuple):
    """One set of predictions. The arrays are (n_rows, n_outputs), but for the losses."""

    predicted: Floats
    expected: Floats  # the same, but for survival, where these are events
    losses: Floats
    ranks: Integers  # of the rates


@public("pymars")
class Comparison:
    """What `pymars.compare` found. Its tables have totals, as those of `Evaluation` do.

    Attributes
    ----------
    metrics : DataFrame
        A row for each metric that applies, as in `Evaluation`, and for the `ratio` of the actual
        total to the expected. The columns are `first`, `second`, their `difference` (the second
        less the first), its `std_error`, and the `lower` and `upper` ends of its 95% interval.
        Those come from a jackknife that leaves the same rows, or whole groups, out of both.
    """

    def __init__(
        self, response: Response, loss: Loss, sample: Sample, predicted: Floats, units: Integers
    ) -> None:
        """`predicted` is (2, n_rows, n_outputs), and `units` numbers each row's group."""
        assert sample.weights is not None
        self._response, self._sample, self._weights = response, sample, sample.weights
        self._actual = sample.y[:, : response.n_outputs]
        self._is_exposed = sample.offset is not None and response.link == LOG
        self._exposures = np.ones(len(sample.y))
        if sample.offset is not None and self._is_exposed:
            self._exposures = np.exp(sample.offset[:, 0])
        self._sides = [self._side(one, loss) for one in predicted]
        self.metrics = self._jackknifed(units)

    def double_lift(self, bins: int = 10, *, output: Any = None) -> pd.DataFrame:
        """Who is right where they disagree: the totals `actual`, `first` and `second`.

        The rows are in groups of about equal exposure, from where the second is lowest against the
        first to where it is highest. `std_error` is that of `actual`. With three or more classes,
        `output` names one; the default is the first.
        """
        check_bins(bins)
        k = self._position(output)
        # Rounded, so that changes which are equal but for rounding stay together.
        places = np.unique(self._changes(k).astype(np.float32), return_inverse=True)[1]
        exposures = np.bincount(places, self._weights * self._exposures)
        groups = scores.even_groups(exposures.astype(np.float64), bins)
        return self._table(groups[places], pd.RangeIndex(1, bins + 1, name="group"), k)

    def dislocation(self, edges: Any = None, *, output: Any = None) -> pd.DataFrame:
        """How far each prediction moves from the first to the second: the `share` of the exposure
        in each band of change, with the totals of `double_lift`.

        A change of 0.1 is a rise of 10%. If any prediction is 0 or less, changes are differences
        instead, and the index is named so. `edges` are those between the bands.
        """
        k = self._position(output)
        changes = self._changes(k).round(12)
        if edges is None:
            unit = 1.0 if self._are_positive(k) else float(f"{4 * np.abs(changes).mean():.1g}")
            edges = [float(f"{(unit or 1.0) * edge:.3g}") for edge in _CHANGES]
        edges = np.array(edges, dtype=np.float64, ndmin=1)
        if edges.ndim > 1 or not (np.isfinite(edges).all() and (np.diff(edges) > 0).all()):
            raise ValueError(f"edges must be rising numbers, such as [-0.1, 0, 0.1]; got {edges}.")
        name = "change" if self._are_positive(k) else "difference"
        bands = pd.IntervalIndex.from_breaks([-np.inf, *edges, np.inf], "left", name)
        table = self._table(edges.searchsorted(changes, "right"), bands, k)
        sizes = table.get("exposure", table["weight"])
        table.insert(0, "share", sizes / sizes.sum())
        return table

    def __repr__(self) -> str:
        return repr(self._summary())

    def _repr_html_(self) -> str:
        return self._summary()._repr_html_()

    def _summary(self) -> Summary:
        rows = [
            [metric_label(name, self._response), f"{a:.5g}", f"{b:.5g}", *map(figure, rest)]
            for name, a, b, *rest in self.metrics.drop(columns="std_error").itertuples()
        ]
        header = ["", *SIDES, "difference", "95% from", "to"]
        sections = [Section("Scores", rows, "<>>>>>", header, self._verdict())]
        if self._response.n_outputs == 1:
            moves = self.dislocation().drop(columns="std_error")
            heading = f"Dislocation, by the {moves.index.name} from the first to the second"
            sections += [
                totals_section("Double lift, by the second against the first", self.double_lift()),
                totals_section(heading, moves.set_axis(change_labels(moves.index))),
            ]
        return Summary(f"Comparison on {len(self._weights):,} rows", tuple(sections))

    def _verdict(self) -> str:
        loss = self.metrics.loc["loss"]
        better = "first" if loss["lower"] > 0 else "second" if loss["upper"] < 0 else None
        verdict = (
            f"The {better} has the lower loss." if better else "Neither loss is clearly lower."
        )
        return f"{verdict} A model that was fitted on these rows is flattered."

    def _side(self, predicted: Floats, loss: Loss) -> _Side:
        link, y = self._response.link, self._sample.y
        linear, expected = link(predicted), predicted
        if isinstance(self._response, Survival):
            at = derivatives_at(self._sample.take(np.arange(len(y))), linear, loss)
            losses, expected = at.deviance[0], self._actual - at.gradient.T
        else:
            losses = row_losses(loss, y.T.copy(), linear.T.copy())
        rates = predicted / self._exposures[:, None]
        rates = rates.astype(np.float32) if self._is_exposed else rates  # equal rates stay together
        ranks = [np.unique(own, return_inverse=True)[1] for own in rates.T]
        return _Side(predicted, expected, losses, np.column_stack(ranks))

    def _jackknifed(self, units: Integers) -> pd.DataFrame:
        def measured(weights: Floats) -> list[dict[str, float]]:
            with np.errstate(invalid="ignore", divide="ignore"):  # NaN where a class is absent
                found = [dict(self._metrics(side, weights)) for side in self._sides]
            return [{name: x for name, x in own.items() if np.isfinite(x)} for own in found]

        n_units = int(units.max()) + 1
        count = min(_BLOCKS, n_units)
        blocks = (np.random.default_rng(0).permutation(n_units) % count)[units]
        frame = pd.DataFrame(measured(self._weights), SIDES).T.dropna()
        frame["difference"] = frame["second"] - frame["first"]
        without = (measured(self._weights * (blocks != block)) for block in range(count))
        firsts, seconds = (pd.DataFrame(side) for side in zip(*without, strict=True))
        differences = seconds - firsts
        frame["std_error"] = differences.std(ddof=0) * math.sqrt(count - 1)
        margin = special.stdtrit(count - 1, 0.975) * frame["std_error"]
        frame = frame.assign(lower=frame["difference"] - margin, upper=frame["difference"] + margin)
        return frame.rename_axis("metric")

    def _metrics(self, side: _Side, weights: Floats) -> Iterator[tuple[str, float]]:
        response, actual, shares = self._response, self._actual, weights / weights.sum()
        yield "loss", shares @ side.losses
        if isinstance(response, Survival):
            event, time, start = self._sample.y.T
            yield "c_index", concordance(event, time, start, side.predicted[:, 0], weights)
            return
        squares = shares @ ((actual - side.expected) ** 2).sum(axis=1)
        if isinstance(response, Classes):
            chosen = response.likeliest(side.expected - 0.5)
            yield from (
                ("accuracy", shares @ (chosen == response.strata(actual))),
                ("brier", squares),
            )
        else:
            yield "rmse", math.sqrt(squares)
        ranked = [
            Totals.of(ranks, weights, weights * self._exposures, weights * own)
            for ranks, own in zip(side.ranks.T, actual.T, strict=True)
        ]
        if response.link.ceiling == 1 or response.classes:
            area = float(np.mean([*map(scores.auc, ranked)]))
            yield from (("auc", area), ("gini", 2 * area - 1))
            yield "ks", float(np.mean([*map(scores.ks, ranked)]))
        elif actual.min() >= 0:
            yield "gini", scores.gini(ranked[0])
        if response.n_outputs == 1 and actual.min() >= 0:
            yield "ratio", (shares @ actual[:, 0]) / (shares @ side.expected[:, 0])

    def _position(self, output: Any) -> int:
        names = self._response.output_names
        if output is not None and str(output) not in names:
            raise ValueError(f"output must be one of {list(names)}; got {output!r}.")
        return 0 if output is None else names.index(str(output))

    def _are_positive(self, k: int) -> bool:
        return all(side.predicted[:, k].min() > 0 for side in self._sides)

    def _changes(self, k: int) -> Floats:
        first, second = (side.predicted[:, k] for side in self._sides)
        if isinstance(self._response, Survival):  # only the ratios within each matter
            first, second = (one / np.exp(np.log(one).mean()) for one in (first, second))
        return np.asarray(second / first - 1 if self._are_positive(k) else second - first)

    def _table(self, groups: Integers, labels: pd.Index, k: int) -> pd.DataFrame:
        weights, actual = self._weights, self._actual[:, k]
        first, second = (side.expected[:, k] for side in self._sides)
        amounts = {"weight": 1.0} | ({"exposure": self._exposures} if self._is_exposed else {})
        amounts |= {"actual": actual, "first": first, "second": second}
        totals = {
            name: np.bincount(groups, weights * x, len(labels)) for name, x in amounts.items()
        }
        squares = (weights * (actual - (first + second) / 2)) ** 2
        totals["std_error"] = np.sqrt(np.bincount(groups, squares, len(labels)))
        return pd.DataFrame(totals, labels).query("weight > 0")


def change_labels(bands: pd.Index) -> list[str]:
    """For the rows of `dislocation`, such as `+5% to +10%`."""

    def shown(edge: float) -> str:
        return f"{100 * edge:+.4g}%" if bands.name == "change" else f"{edge:+.4g}"

    def label(low: float, high: float) -> str:
        if math.isinf(low):
            return f"under {shown(high)}"
        return f"{shown(low)} or more" if math.isinf(high) else f"{shown(low)} to {shown(high)}"

    return [label(band.left, band.right) for band in bands]
