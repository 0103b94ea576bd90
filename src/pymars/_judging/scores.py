"""The numbers by which predictions are judged. The rows' table is `ranking.scored_table`."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn import metrics

from pymars._core.arrays import Floats
from pymars._estimators.scoring import explained, pinball
from pymars._judging import ranking
from pymars._judging.ranking import Totals
from pymars._losses.base import Loss
from pymars._losses.robust import Quantile
from pymars._losses.tweedie import NoEventsError
from pymars._model.links import Link
from pymars._model.model import Model
from pymars._optimisers.baseline import best_constant, predictions_at
from pymars._rows.rows import Rows, Sums
from pymars._rows.shard import Shard


def score(model: Model, loss: Loss, rows: Rows, ranked: list[Totals]) -> dict[str, float]:
    """Several responses are averaged."""
    response, weight = model.response, ranked[0].weight.sum()
    rows = rows.derive(_reweighted, rows.n_samples / weight)
    found = _losses(loss.with_shape(model.quality.shape), rows, len(ranked))
    centre = np.array([own.actual.sum() for own in ranked]) / weight
    sums = rows.sum(_comparisons, response.link, centre[:, None])
    below, negative, errors, spreads, right = (own / rows.n_samples for own in sums)
    if response.levels:
        found |= {f"below_{q:g}": own for q, own in zip(response.levels, below, strict=True)}
        return {name: float(value) for name, value in found.items()}
    if response.classes:
        found["accuracy"] = right[0]
    else:
        found["rmse"] = np.sqrt(errors).mean()
        if rows.n_rows > 1:
            found["r2"] = explained(errors, spreads * (spreads > (1e-15 * centre) ** 2))
    if response.link.ceiling == 1 or response.classes:
        if areas := [ranking.auc(own) for own in ranked if 0 < own.actual.sum() < own.weight.sum()]:
            found |= {"auc": np.mean(areas), "gini": 2 * np.mean(areas) - 1}
    elif not negative.any() and centre.all():
        found["gini"] = np.mean([*map(ranking.gini, ranked)])
    return {name: float(value) for name, value in found.items()}


def _losses(loss: Loss, rows: Rows, n_outputs: int) -> dict[str, Any]:
    fitted, measure = rows.derive(_offset_by_prediction), loss
    if not loss.has_shape:  # a loss with a width takes it from the model's residuals
        measure = loss.calibrated(predictions_at(fitted, n_outputs))
    mean = fitted.sum(_total_loss, measure, np.zeros(n_outputs))[0][0] / rows.n_samples
    if loss.name == "custom":  # whose zero is arbitrary
        return {"loss": mean}
    try:
        constant = best_constant(rows, loss, n_outputs)
        null = rows.sum(_total_loss, measure, constant)[0][0] / rows.n_samples
    except NoEventsError:
        null = 0.0
    return {"loss": mean, "explained": 1 - mean / null if null > 0 else math.nan}


def _reweighted(shard: Shard, factor: float) -> Shard:
    weights = factor * shard.weights
    return replace(shard, weights=weights, metric=weights)


def _offset_by_prediction(shard: Shard) -> Shard:
    return replace(shard, offset=shard.x[: len(shard.y)])


def _comparisons(shard: Shard, link: Link, centre: Floats) -> Sums:
    y, linear = shard.y, shard.x[: len(shard.y)]
    means = link.inverse(linear.T).T
    is_right = y.argmax(axis=0) == linear.argmax(axis=0) if len(y) > 1 else y == (linear > 0)
    measures = y <= means, y < 0, (y - means) ** 2, (y - centre) ** 2, is_right.reshape(1, -1)
    return tuple(own @ shard.weights for own in measures)


def _total_loss(shard: Shard, loss: Loss, constant: Floats) -> Sums:
    """At a constant plus the offset."""
    linear = shard.shifted(np.zeros_like(shard.y) + constant[:, None]).T
    return (np.array([_mean_loss(loss, shard.y.T, linear, shard.weights) * shard.weights.sum()]),)


def _mean_loss(loss: Loss, y: Floats, linear: Floats, weights: Floats) -> float:
    """As scikit-learn defines it, where it does."""
    means = loss.link.inverse(linear)
    if loss.name == "log_loss":
        chances = loss.link.probabilities(linear)
        labels = y.argmax(axis=1) if y.shape[1] > 1 else y[:, 0]
        return float(
            metrics.log_loss(labels, chances, sample_weight=weights, labels=range(chances.shape[1]))
        )
    if isinstance(loss, Quantile) and loss.name == "quantile":
        losses = pinball(y - means, loss.by_output.T)
    elif loss.name == "absolute_error":
        losses = np.abs(y - means)
    else:
        losses = loss.sharpened(1e9).derivatives(y.T, linear.T).deviance.T
    return float(np.average(losses.mean(axis=1), weights=weights)) / (
        2 if loss.name == "custom" else 1
    )
