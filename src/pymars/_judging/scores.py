"""The numbers by which predictions are judged."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sklearn import metrics

from pymars._core.arrays import Floats
from pymars._losses.base import Loss
from pymars._losses.robust import Quantile
from pymars._losses.tweedie import NoEventsError
from pymars._model.links import LOG
from pymars._model.model import Model
from pymars._optimisers.baseline import constant_at, predictions_at
from pymars._table.encoding import Sample


def score(model: Model, loss: Loss, rows: Sample, linear: Floats) -> dict[str, float]:
    """`linear` has the offset in it. Several responses are averaged."""
    y, weights, link = rows.y, rows.weights, model.response.link
    means, loss = link.inverse(linear), loss.with_shape(model.quality.shape)
    found: dict[str, Any] = {"loss": _mean_loss(loss, rows, linear)}
    try:
        shift = np.zeros_like(linear) + (0.0 if rows.offset is None else rows.offset)
        constant = constant_at(replace(rows, offset=shift), loss) + shift
        null = _mean_loss(loss, rows, constant, like=linear)
    except NoEventsError:
        null = 0.0
    if loss.name != "custom":  # whose zero is arbitrary
        found["explained"] = 1 - found["loss"] / null if null > 0 else math.nan
    if levels := model.response.levels:
        shares = np.average(y <= means, axis=0, weights=weights)
        found |= {f"below_{level:g}": own for level, own in zip(levels, shares, strict=True)}
        return {name: float(value) for name, value in found.items()}
    if model.response.classes:
        chances = link.probabilities(linear)
        labels = y.argmax(axis=1) if y.shape[1] > 1 else y[:, 0]
        found["accuracy"] = metrics.accuracy_score(
            labels, chances.argmax(axis=1), sample_weight=weights
        )
    else:
        found["rmse"] = metrics.root_mean_squared_error(y, means, sample_weight=weights)
        if len(y) > 1:
            found["r2"] = metrics.r2_score(y, means, sample_weight=weights)
    if link.ceiling == 1 or model.response.classes:
        areas = [
            _auc(own, scores, weights)
            for own, scores in zip(y.T, means.T, strict=True)
            if np.ptp(own)
        ]
        if areas:
            found |= {"auc": np.mean(areas), "gini": 2 * np.mean(areas) - 1}
    elif y.min() >= 0 and y.any(axis=0).all():
        sizes = np.broadcast_to(exposures(model, rows), y.shape)
        found["gini"] = np.mean(
            [_gini(*own, weights) for own in zip(y.T, means.T, sizes.T, strict=True)]
        )
    return {name: float(value) for name, value in found.items()}


def exposures(model: Model, rows: Sample) -> Floats:
    """What an offset multiplies a rate by; 1 unless the link is the log."""
    if rows.offset is None or model.response.link != LOG:
        return np.ones((len(rows.y), 1))
    return np.exp(rows.offset)


def _mean_loss(loss: Loss, rows: Sample, linear: Floats, like: Floats | None = None) -> float:
    """A loss with a width takes it from the residuals of `like`, or else of `linear`."""
    y, weights, means = rows.y, rows.weights, loss.link.inverse(linear)
    if isinstance(loss, Quantile) and loss.name == "quantile":
        errors = y - means
        pinball = errors * (loss.by_output.T - (errors < 0))
        return float(np.average(pinball.mean(axis=1), weights=weights))
    by_output: dict[str, Any] = {
        "squared_error": metrics.mean_squared_error,
        "absolute_error": metrics.mean_absolute_error,
    } | dict.fromkeys(
        ("poisson", "gamma", "tweedie"),
        partial(metrics.mean_tweedie_deviance, power=getattr(loss, "power", None)),
    )
    if loss.name in by_output:
        pairs = zip(y.T, means.T, strict=True)
        return float(np.mean([by_output[loss.name](*own, sample_weight=weights) for own in pairs]))
    if loss.name == "log_loss":
        chances = loss.link.probabilities(linear)
        labels = y.argmax(axis=1) if y.shape[1] > 1 else y[:, 0]
        return float(
            metrics.log_loss(labels, chances, sample_weight=weights, labels=range(chances.shape[1]))
        )
    if not loss.has_shape:
        loss = loss.calibrated(
            predictions_at(replace(rows, offset=linear if like is None else like))
        )
    deviance = loss.sharpened(1e9).derivatives(y.T, linear.T).deviance.mean(axis=0)
    return float(np.average(deviance, weights=weights)) / (2 if loss.name == "custom" else 1)


def _auc(shares: Floats, scores: Floats, weights: Floats | None) -> float:
    """A share counts as so many successes and so many failures."""
    both = np.concatenate([shares, 1 - shares]) * (1.0 if weights is None else np.tile(weights, 2))
    labels = np.repeat([1, 0], len(shares))
    return float(metrics.roc_auc_score(labels, np.tile(scores, 2), sample_weight=both))


def _gini(y: Floats, means: Floats, sizes: Floats, weights: Floats | None) -> float:
    """Twice the area above the Lorenz curve, with the rows in order of their predicted rate."""
    weights = np.ones(len(y)) if weights is None else weights
    places = np.unique((means / sizes).astype(np.float32), return_inverse=True)[1]  # ties stay ties
    across, up = (np.append(0, np.bincount(places, weights * own).cumsum()) for own in (sizes, y))
    return float(1 - 2 * metrics.auc(across / across[-1], up / up[-1]))
