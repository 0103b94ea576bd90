"""The numbers by which predictions are judged: for `score`, `evaluate` and the command alike.

The rows to judge become a `Sample` whose table is `scored_table`, so that every number is a
sum over `Rows`, in memory or on Dask.
"""

import math
import warnings
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from sklearn.exceptions import UndefinedMetricWarning

from pymars._data import vectors
from pymars._data.columns import Column
from pymars._data.distribution import Distribution
from pymars._data.parts import Given, Parts
from pymars._data.rows import Rows, Sample, Shard, Sums, load_rows
from pymars._glm.baseline import best_constant, derivatives_at, predictions_at, set_up
from pymars._glm.losses.base import Loss, Profiled
from pymars._glm.losses.likelihoods import NoEventsError
from pymars._glm.losses.robust import Quantile
from pymars._glm.objective import exact_fit
from pymars._glm.sums import mean_loss
from pymars._model.equation import Compiler
from pymars._model.factors import Linear
from pymars._model.links import LOG, LOGIT, Link
from pymars._model.model import Model
from pymars._model.responses import shares_below, variances_of
from pymars._model.terms import INTERCEPT, BasisFunction
from pymars._numeric.arrays import Flags, Floats, Integers
from pymars._numeric.threads import Threads


class Totals(NamedTuple):
    """One output's weighted sums, for each of some groups of rows."""

    weight: Floats
    exposure: Floats
    actual: Floats
    expected: Floats
    rows: Floats  # whatever their weights
    squares: Floats  # of the weighted errors

    @classmethod
    def of(cls, groups: Integers, weight: Floats, exposure: Floats, actual: Floats) -> "Totals":
        """With only the sums that rank the groups."""
        sums = [np.bincount(groups, values) for values in (weight, exposure, actual)]
        return cls._make([*sums, *np.zeros((3, 0))])


def with_predictions(given: Given, model: Model, owner: Any = None) -> tuple[Sample, Flags] | None:
    """The rows that have weight, and which those are. See `Model.encode` for `owner`."""
    table = model.encode(given.X, owner=owner)
    weights = 1.0 if given.sample_weight is None else given.sample_weight
    weights = vectors.read_weights(weights, len(table))
    if not (kept := weights > 0).any():
        return None
    response, offset = model.response, model.read_offset(given.offset, len(table))
    truth = response.encode(response.read(given.y, len(table), kept))
    linear = model.linear(model.prepare(table))[kept]
    if offset is not None:
        offset = offset[kept]
        linear += offset
    linear, truth, offset = response.for_judging(linear, truth, offset, model.quality.shape)
    scored = scored_table(linear, offset, response.judged.link)
    return Sample(scored, truth, weights[kept], None, offset), kept


class Errors(NamedTuple):
    """The loss's weighted derivatives at a model, (n_outputs, n_rows), on the rows with weight."""

    kept: Flags
    gradients: Floats
    curvatures: Floats


def working_errors(model: Model, loss: Loss, given: Given) -> Errors:
    table = model.encode(given.X, warn=False)
    weights = vectors.read_weights(
        1.0 if given.sample_weight is None else given.sample_weight, len(table)
    )
    if not (kept := weights > 0).any():
        raise ValueError(vectors.NO_WEIGHT)
    response, offset = model.response, model.read_offset(given.offset, len(table))
    truth = response.encode(response.read(given.y, len(table), kept))
    if np.isnan(truth).any():
        raise ValueError(f"y holds a label that is not among the classes {list(response.classes)}.")
    linear = (model.linear(model.prepare(table, warn=False)) + (0.0 if offset is None else offset))[
        kept
    ]
    sample = Sample(linear, truth, weights[kept] / weights[kept].mean(), None, linear)
    loss = loss.with_shape(model.quality.shape)
    loss = loss.calibrated(predictions_at(load_rows(sample, Threads()), response.n_outputs))
    at = derivatives_at(sample, linear, loss)
    curvatures = at.curvature.mean(axis=1, keepdims=True) if loss.has_flat_weights else at.curvature
    return Errors(kept, at.gradient * weights[kept], curvatures * weights[kept])


def score(model: Model, loss: Loss, parts: Parts, n_jobs: int | None, owner: Any) -> float:
    """The one metric that an estimator's `score` returns."""
    name = model.response.score_name
    with parts.map(with_predictions, model, owner).map(_sample).rows(n_jobs) as rows:
        rows = _normalised(rows)
        found = model.response.judged.metrics(rows)
        value = found[name] if name in found else _losses(model, loss, rows)[name]
    if math.isnan(value):
        message = f"The score, {name}, is not defined on so few rows, or on rows all alike."
        warnings.warn(message, UndefinedMetricWarning, stacklevel=4)
    return float(value)


def metrics(model: Model, loss: Loss, rows: Rows, ranked: list[Totals]) -> dict[str, float]:
    """Every metric that applies. Several responses are averaged."""
    response, rows = model.response.judged, _normalised(rows)
    found = {} if isinstance(loss, Profiled) else _losses(model, loss, rows)
    found |= {name: x for name, x in response.metrics(rows).items() if not math.isnan(x)}
    if isinstance(loss, Quantile) and loss.option and not response.levels:
        found[f"below_{loss.level:g}"] = shares_below(rows, response.link, [loss.level]).mean()
    if response.link.ceiling == 1 or response.classes:
        mixed = [totals for totals in ranked if 0 < totals.actual.sum() < totals.weight.sum()]
        if areas := [auc(totals) for totals in mixed]:
            found |= {"auc": np.mean(areas), "gini": 2 * np.mean(areas) - 1}
            found["ks"] = np.mean([*map(ks, mixed)])
        if response.link == LOGIT and len(mixed) == len(ranked) == 1:
            found["calibration_slope"] = calibration_slope(rows.derive(_without_offset), loss)
    elif not (response.levels or isinstance(loss, Profiled)) and _are_amounts(rows, ranked):
        found["gini"] = np.mean([*map(gini, ranked)])
    found = {name: x for name, x in found.items() if name == "explained" or not math.isnan(x)}
    return {name: float(value) for name, value in found.items()}


def _losses(model: Model, loss: Loss, rows: Rows) -> dict[str, Any]:
    """The mean loss, and the share by which it is under that of the best constant."""
    loss, n_outputs = loss.with_shape(model.quality.shape), model.response.judged.n_outputs
    predictions = predictions_at(rows.derive(_offset_by_prediction, n_outputs), n_outputs)
    # A loss with a width takes it from the model's residuals.
    measure = loss if loss.has_shape else loss.calibrated(predictions)
    mean = mean_loss(measure, predictions)
    if loss.name == "custom":  # whose zero is arbitrary
        return {"loss": mean}
    try:
        constant = best_constant(rows, loss, n_outputs)
        null = mean_loss(measure, predictions._replace(rows=rows, coefficients=constant[None]))
    except NoEventsError:
        null = 0.0
    has_something_to_explain = null > 0 and variances_of(rows).any()
    return {"loss": mean, "explained": 1 - mean / null if has_something_to_explain else math.nan}


def calibration_slope(rows: Rows, loss: Loss) -> float:
    """The response's coefficient on the prediction, which is the rows' first input (Cox, 1958).

    It is under 1 if the predictions are too extreme, and NaN if they are all alike.
    """
    ends = rows.greatest(_ends)
    if not ends.sum() > 0:
        return math.nan
    objective = set_up(rows, Compiler([Column("prediction")]), loss, 1)
    terms = INTERCEPT, BasisFunction([Linear(0, -float(ends[0]))])
    return float(exact_fit(objective, terms, objective.null.start_for(terms)).coefficients[1, 0])


def _ends(shard: Shard) -> Floats:
    return np.array([-shard.x[0].min(), shard.x[0].max()])


def _without_offset(shard: Shard) -> Shard:
    return replace(shard, offset=None)


def _are_amounts(rows: Rows, ranked: list[Totals]) -> bool:
    """Whether y is never negative, and not always 0, as a Lorenz curve needs."""
    return all(totals.actual.any() for totals in ranked) and not rows.sum(_count_negative)[0].any()


def _sample(found: tuple[Sample, Flags]) -> Sample:
    return found[0]


def _normalised(rows: Rows) -> Rows:
    """With weights that sum to the number of rows."""
    ((total,),) = rows.sum(_total_weight)
    return rows.derive(_reweighted, rows.n_samples / total)


def _total_weight(shard: Shard) -> Sums:
    return (shard.weights.sum(keepdims=True),)


def _count_negative(shard: Shard) -> Sums:
    return ((shard.y < 0) @ shard.weights,)


def _reweighted(shard: Shard, factor: float) -> Shard:
    weights = factor * shard.weights
    return replace(shard, weights=weights, working_weights=weights)


def _offset_by_prediction(shard: Shard, n_outputs: int) -> Shard:
    return replace(shard, offset=shard.x[:n_outputs])


def scored_table(linear: Floats, offset: Floats | None, link: Link) -> Floats:
    """What judged rows have in place of inputs: each output's prediction on the link scale, with
    the offset, and then each one's rate.
    """
    rates = link.inverse(linear)
    if offset is not None and link == LOG:  # rounded, so that equal rates stay together
        rates = np.minimum(rates / np.exp(offset), np.finfo(np.float32).max).astype(np.float32)
    return np.hstack([linear, rates])


def amounts(
    y: Floats, linear: Floats, offset: Floats | None, weights: Floats, link: Link
) -> Floats:
    """What each row adds to each of the `Totals`, (6, n_rows, n_outputs)."""
    exposures = np.exp(offset) if offset is not None and link == LOG else 1.0
    w, expected = weights[:, None], link.inverse(linear)
    squares = (w * (y - expected)) ** 2
    return np.array(np.broadcast_arrays(w, w * exposures, w * y, w * expected, 1.0, squares))


def rank(rows: Rows, link: Link, n_outputs: int) -> list[Totals]:
    """For each output, by distinct rate. On Dask, rates that are nearly equal are taken as tied."""

    def distinct(position: int, seen: Distribution) -> Floats:
        return np.unique(seen.values if position >= n_outputs else [])

    return [
        Totals(*sums) for sums in rows.sum_runs(_totals, link, rows.summarise(distinct)[n_outputs:])
    ]


def _totals(shards: Iterable[Shard], link: Link, rates: list[Floats]) -> Sums:
    totals = tuple(np.zeros((len(Totals._fields), len(edges))) for edges in rates)
    for shard in shards:
        linear = shard.x[: len(rates)].T
        offset = None if shard.offset is None else shard.offset.T
        weighted = amounts(shard.y[: len(rates)].T, linear, offset, shard.weights, link)
        for k, (edges, sums) in enumerate(zip(rates, totals, strict=True)):
            places = edges[:-1].searchsorted(shard.x[len(rates) + k])
            for total, values in zip(sums, weighted[..., k], strict=True):
                np.add.at(total, places, values)
    return totals


def in_groups(ranked: Totals, count: int) -> Totals:
    """Merged into at most `count` groups of about equal exposure."""
    groups = even_groups(ranked.exposure, count)
    return Totals._make(np.bincount(groups, column, count) for column in ranked)


def even_groups(exposures: Floats, count: int) -> Integers:
    """For each in turn, its group."""
    middles = (exposures.cumsum() - exposures / 2) / exposures.sum()
    return np.unique((middles * count).astype(int).clip(max=count - 1), return_inverse=True)[1]


def auc(ranked: Totals) -> float:
    """A share counts as so many successes and so many failures."""
    return 1 - _area(ranked.weight - ranked.actual, ranked.actual)


def ks(ranked: Totals) -> float:
    """Kolmogorov and Smirnov's largest gap between the successes' and failures' distributions."""
    failures, successes = (ranked.weight - ranked.actual).cumsum(), ranked.actual.cumsum()
    return float(np.abs(failures / failures[-1] - successes / successes[-1]).max())


def gini(ranked: Totals) -> float:
    """Twice the area above the Lorenz curve."""
    return 1 - 2 * _area(ranked.exposure, ranked.actual)


def _area(across: Floats, up: Floats) -> float:
    """Under the curve of one running share against another."""
    return float(across @ (up.cumsum() - up / 2) / (across.sum() * up.sum()))
