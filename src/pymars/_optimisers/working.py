"""Pose any loss to the search, which knows only weighted least squares.

Near a fit, a loss is matched by *working responses*, and by a *metric* of row weights that follows
its curvature. New responses are cheap for the search, but a new metric makes it start afresh.
"""

import numpy as np

from pymars._core.arrays import Floats
from pymars._optimisers.loss_sums import Point
from pymars._optimisers.objective import Fit, Objective
from pymars._rows.rows import Rows, Sums
from pymars._rows.shard import Shard


def working_rows(objective: Objective, fit: Fit, metric: Rows | None = None) -> Rows:
    """The rows with working responses, and with the row weights of `metric` or else new ones."""
    scales = objective.scales(fit)
    if objective.is_least_squares:
        return objective.rows.derive(_as_least_squares, scales)
    metric = metric or reweighted(objective, fit)
    return metric.derive(_retargeted, objective.point(fit), objective.curvatures(fit), scales)


def reweighted(objective: Objective, fit: Fit) -> Rows:
    return objective.rows.derive(_reweighted, objective.point(fit), objective.curvatures(fit))


def drift(objective: Objective, fit: Fit, metric: Rows) -> float:
    """The share of the row weights that has moved since `metric` was made."""
    if objective.loss.flatness == 1:
        return 0.0
    (moved,) = metric.sum(_moved, objective.point(fit), objective.curvatures(fit))
    return float(moved[0]) / objective.rows.n_samples


def _as_least_squares(shard: Shard, scales: Floats) -> Shard:
    targets = shard.y if shard.offset is None else shard.y - shard.offset
    return shard.with_problem(targets if len(scales) == 1 else targets * scales, shard.weights)


def _retargeted(shard: Shard, point: Point, curvatures: Floats, scales: Floats) -> Shard:
    """With responses whose weighted residuals are the loss's gradient."""
    linear, derivatives = point.at(shard)
    steps = derivatives.gradient * (shard.weights / shard.metric) / curvatures
    return shard.with_problem(scales * (linear + steps), shard.metric)


def _reweighted(shard: Shard, point: Point, curvatures: Floats) -> Shard:
    return shard.with_problem(shard.targets, _metric(shard, point, curvatures))


def _moved(shard: Shard, point: Point, curvatures: Floats) -> Sums:
    return (np.abs(_metric(shard, point, curvatures) - shard.metric).sum(keepdims=True),)


def _metric(shard: Shard, point: Point, curvatures: Floats) -> Floats:
    """Row weights that follow the curvature, averaged over the outputs."""
    flatness = point.loss.flatness
    if flatness == 1:
        return shard.weights
    relative = (point.at(shard)[1].curvature / curvatures).mean(axis=0)
    return np.asarray(shard.weights * (flatness + (1 - flatness) * relative))
