"""What `score` returns: scikit-learn's measures, from sums that each part takes for itself."""

import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from sklearn.exceptions import UndefinedMetricWarning

from pymars._data import vectors
from pymars._data.distribution import Distribution
from pymars._data.parts import Given, Parts
from pymars._glm.mean_loss import pinball
from pymars._numeric.arrays import Floats

Predict = Callable[[Any, Any], Any]

# A fitted quantile stops up to about 1e-4 of the mean pinball loss short of a tied value, since the
# loss's corner is rounded. A response within this share of that loss counts as equal to it.
TIED = 1e-3


class Pair(NamedTuple):
    """Responses and their predictions, each (n, n_outputs)."""

    truth: Floats
    predicted: Floats
    weights: Floats


def paired(given: Given, predict: Predict) -> Pair:
    predicted = predict(given.X, given.offset)
    truth = vectors.read_numbers(given.y, "y", len(predicted))
    n_rows = len(predicted)
    vectors.require_finite(truth, "y")
    return Pair(truth.reshape(n_rows, -1), predicted.reshape(n_rows, -1), _weights(given, n_rows))


def r_squared(pairs: Parts) -> float:
    """The mean over the responses."""
    sizes, weights, means, spreads, errors = map(
        np.array, zip(*pairs.results(_moments), strict=True)
    )
    _require_weight(weights.sum())
    if sizes.sum() < 2:
        warnings.warn("R² needs at least two rows.", UndefinedMetricWarning, stacklevel=3)
        return math.nan
    apart = means - means[weights.argmax()]  # exactly 0 where y is constant
    between = weights @ (apart - np.average(apart, axis=0, weights=weights)) ** 2
    return explained(errors.sum(axis=0), spreads.sum(axis=0) + between)


def pinball_explained(pairs: Parts, levels: Sequence[float]) -> float:
    """The mean over the quantiles, each against the best constant for it."""
    shares = np.array(levels)
    losses, seen = zip(*pairs.results(_pinball_sums, shares, pairs.detail), strict=True)
    whole = Distribution.merged(seen)
    _require_weight(whole.counts.sum())
    null = whole.counts @ pinball(whole.values[:, None] - whole.quantiles(shares), shares)
    return explained(np.sum(losses, axis=0), null)


def accuracy(parts: Parts, predict: Predict) -> float:
    right, total = np.sum(parts.results(_hits, predict), axis=0)
    _require_weight(total)
    return float(right / total)


def _moments(pair: Pair) -> tuple[Any, ...]:
    truth, predicted, weights = pair
    if truth.shape != predicted.shape:
        raise ValueError(f"y must have {predicted.shape[1]} column(s), as in fit.")
    means = truth[0] + weights @ (truth - truth[0]) / (weights.sum() or 1.0)
    spreads, errors = weights @ (truth - means) ** 2, weights @ (truth - predicted) ** 2
    return len(truth), weights.sum(), means, spreads, errors


def _pinball_sums(pair: Pair, levels: Floats, detail: int) -> tuple[Floats, Distribution]:
    truth, predicted, weights = pair
    if truth.shape[1] != 1:
        raise ValueError("y must have 1 column, as in fit.")
    seen = Distribution.of(truth[:, 0], weights).thinned(detail)
    return weights @ pinball(truth - predicted, levels), seen


def _hits(given: Given, predict: Predict) -> tuple[float, float]:
    from sklearn.metrics import accuracy_score  # slow to import

    labels = predict(given.X, given.offset)
    truth = vectors.read_labels(given.y, len(labels))
    weights = _weights(given, len(labels))
    if not weights.any():
        return 0.0, 0.0
    return accuracy_score(truth, labels, normalize=False, sample_weight=weights), weights.sum()


def _weights(given: Given, n_rows: int) -> Floats:
    return vectors.read_weights(1.0 if given.sample_weight is None else given.sample_weight, n_rows)


def _require_weight(total: float) -> None:
    if not total:
        raise ValueError(vectors.NO_WEIGHT)


def explained(left: Floats, total: Floats) -> float:
    """A constant response scores 1 if it is matched exactly, and otherwise 0."""
    return float(np.mean(np.where(total > 0, 1 - left / np.where(total > 0, total, 1), left == 0)))
