"""The mean loss as users know it. Fitting minimises a deviance, which can be twice as much."""

import math

import numpy as np

from pymars._data.rows import Sums
from pymars._data.shard import Shard
from pymars._glm.loss_sums import RowPredictions
from pymars._glm.losses.base import Loss
from pymars._glm.losses.robust import Quantile
from pymars._model.program import Program
from pymars._numeric.arrays import Floats

_WORST_LOG_LOSS = -math.log(np.finfo(np.float64).eps)  # where scikit-learn clips probabilities


def mean_loss(loss: Loss, predictions: RowPredictions) -> float:
    """As scikit-learn defines it, where it does. Several responses or quantiles are averaged."""
    rows, program, coefficients = predictions
    (total,) = rows.sum(_total, loss, program, coefficients)
    return float(total[0]) / rows.n_samples


def pinball(errors: Floats, levels: Floats | float) -> Floats:
    return np.asarray(errors * (levels - (errors < 0)))


def _total(shard: Shard, loss: Loss, program: Program, coefficients: Floats) -> Sums:
    linear = shard.shifted(program.predict(shard.x, coefficients))
    return (np.array([_row_losses(loss, shard.y, linear) @ shard.weights]),)


def _row_losses(loss: Loss, y: Floats, linear: Floats) -> Floats:
    """From (n_outputs, n_rows) to (n_rows,)."""
    if isinstance(loss, Quantile):
        errors = y - loss.link.inverse(linear.T).T
        if loss.name == "absolute_error":
            return np.asarray(np.abs(errors).mean(axis=0))
        return np.asarray(pinball(errors, loss.by_output).mean(axis=0))
    deviances = loss.derivatives(y, linear).deviance
    if loss.name == "log_loss":
        return np.asarray(np.minimum(deviances.sum(axis=0) / 2, _WORST_LOG_LOSS))
    return np.asarray(deviances.mean(axis=0) / (2 if loss.name == "custom" else 1))
