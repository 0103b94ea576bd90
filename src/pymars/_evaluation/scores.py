"""The numbers by which predictions are judged. The rows' table is `ranking.scored_table`."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from pymars._data.rows import Rows, Sums
from pymars._data.shard import Shard
from pymars._estimators.scoring import TIED, explained
from pymars._evaluation import ranking
from pymars._evaluation.ranking import Totals
from pymars._glm.baseline import best_constant, predictions_at
from pymars._glm.losses.base import Loss
from pymars._glm.losses.tweedie import NoEventsError
from pymars._glm.mean_loss import mean_loss
from pymars._model.links import Link
from pymars._model.model import Model
from pymars._numeric.arrays import Floats

_ROUNDING = 1e-13  # of a mean that is summed over many rows


def score(model: Model, loss: Loss, rows: Rows, ranked: list[Totals]) -> dict[str, float]:
    """Several responses are averaged."""
    response, weight = model.response, ranked[0].weight.sum()
    rows = rows.derive(_reweighted, rows.n_samples / weight)
    found = _losses(loss.with_shape(model.quality.shape), rows, len(ranked))
    centre = np.array([totals.actual.sum() for totals in ranked]) / weight
    sums = rows.sum(_comparisons, response.link, centre[:, None], TIED * found["loss"])
    below, negative, errors, spreads, right = (total / rows.n_samples for total in sums)
    spreads = np.where(spreads > (_ROUNDING * centre) ** 2, spreads, 0.0)
    if "explained" in found and not spreads.any():  # a constant response leaves nothing to explain
        found["explained"] = math.nan
    if response.levels:
        found |= {f"below_{q:g}": share for q, share in zip(response.levels, below, strict=True)}
        return {name: float(value) for name, value in found.items()}
    if response.classes:
        found["accuracy"] = right[0]
    else:
        found["rmse"] = np.sqrt(errors).mean()
        if rows.n_rows > 1:
            found["r2"] = explained(errors, spreads)
    if response.link.ceiling == 1 or response.classes:
        if areas := [
            ranking.auc(totals)
            for totals in ranked
            if 0 < totals.actual.sum() < totals.weight.sum()
        ]:
            found |= {"auc": np.mean(areas), "gini": 2 * np.mean(areas) - 1}
    elif not negative.any() and centre.all():
        found["gini"] = np.mean([*map(ranking.gini, ranked)])
    return {name: float(value) for name, value in found.items()}


def _losses(loss: Loss, rows: Rows, n_outputs: int) -> dict[str, Any]:
    predictions = predictions_at(rows.derive(_offset_by_prediction), n_outputs)
    measure = loss
    if not loss.has_shape:  # a loss with a width takes it from the model's residuals
        measure = loss.calibrated(predictions)
    mean = mean_loss(measure, predictions)
    if loss.name == "custom":  # whose zero is arbitrary
        return {"loss": mean}
    try:
        constant = best_constant(rows, loss, n_outputs)
        null = mean_loss(measure, predictions._replace(rows=rows, coefficients=constant[None]))
    except NoEventsError:
        null = 0.0
    return {"loss": mean, "explained": 1 - mean / null if null > 0 else math.nan}


def _reweighted(shard: Shard, factor: float) -> Shard:
    weights = factor * shard.weights
    return replace(shard, weights=weights, working_weights=weights)


def _offset_by_prediction(shard: Shard) -> Shard:
    return replace(shard, offset=shard.x[: len(shard.y)])


def _comparisons(shard: Shard, link: Link, centre: Floats, tolerance: float) -> Sums:
    y, linear = shard.y, shard.x[: len(shard.y)]
    means = link.inverse(linear.T).T
    is_right = y.argmax(axis=0) == linear.argmax(axis=0) if len(y) > 1 else y == (linear > 0)
    is_below = y <= means + tolerance
    measures = is_below, y < 0, (y - means) ** 2, (y - centre) ** 2, is_right.reshape(1, -1)
    return tuple(measure @ shard.weights for measure in measures)
