"""Present any loss to the search, which knows only weighted least squares.

Near a fit, a loss is matched by *working responses*, and by *working weights* that follow its
curvature, as in iteratively reweighted least squares (IRLS). New responses are cheap for the
search, but new weights make it start afresh.
"""

from typing import NamedTuple

import numpy as np

from pymars._data.rows import Rows, Shard, Sums
from pymars._glm.losses.base import Derivatives
from pymars._glm.objective import Fit, Objective
from pymars._glm.sums import Point
from pymars._numeric.arrays import Floats

_LEAST_WEIGHT = 1e-9  # of the mean, so that no term is lost to rounding


class Working(NamedTuple):
    """A weighted least-squares problem that matches the loss at some fit."""

    rows: Rows
    scales: Floats  # (n_outputs, 1) its coefficients are the loss's times these

    @classmethod
    def at(cls, objective: Objective, fit: Fit, weighted: Rows | None = None) -> "Working":
        """With the working weights of `weighted`, or else new ones."""
        scales = objective.scales(fit)
        if objective.loss.is_quadratic:
            return cls(objective.rows.derive(_as_least_squares, scales), scales)
        at_fit = objective.point(fit), objective.curvatures(fit), scales, weighted is None
        return cls((weighted or objective.rows).derive(_linearised, *at_fit), scales)

    def staleness(self, objective: Objective, fit: Fit) -> tuple[float, float]:
        """How far this is from the loss at another fit.

        The first figure is the squared norm of the error in its residuals, which bounds that in
        the root of any gain. The second is the share by which the row weights are off.
        """
        at_fit = objective.point(fit), objective.curvatures(fit), objective.output_weights[:, None]
        error, moved, total = self.rows.sum(_staleness, *at_fit, self.scales)[0]
        return float(error), float(moved / total) if total else 0.0


def _as_least_squares(shard: Shard, scales: Floats) -> Shard:
    targets = shard.y if shard.offset is None else shard.y - shard.offset
    return shard.with_problem(targets if len(scales) == 1 else targets * scales, shard.weights)


def _linearised(
    shard: Shard, point: Point, curvatures: Floats, scales: Floats, reweigh: bool
) -> Shard:
    """With responses whose weighted residuals are the loss's gradient."""
    linear, at, _ = point.at(shard)
    working_weights = shard.working_weights
    if reweigh:
        working_weights = _working_weights(shard, point, at, curvatures)
    steps = at.gradient * (shard.weights / working_weights) / curvatures
    return shard.with_problem(scales * (linear + steps), working_weights)


def _staleness(
    shard: Shard, point: Point, curvatures: Floats, output_weights: Floats, scales: Floats
) -> Sums:
    linear, at, _ = point.at(shard)
    residuals = at.gradient * (shard.weights / shard.working_weights) * (output_weights / scales)
    errors = shard.targets - scales * linear - residuals
    error = np.sum((errors * errors) @ shard.working_weights)
    if point.loss.has_flat_weights:
        return (np.array([error, 0.0, 0.0]),)
    # A row's weight matters as much as the row has left to explain.
    old, new = shard.working_weights, _working_weights(shard, point, at, curvatures)
    stakes = (at.gradient**2 / curvatures).sum(axis=0) * (shard.weights**2 / new)
    moved = np.abs(new - old) / np.maximum(new, old)
    return (np.array([error, stakes @ moved, stakes.sum()]),)


def _working_weights(shard: Shard, point: Point, at: Derivatives, curvatures: Floats) -> Floats:
    """Row weights that follow the curvature, averaged over the outputs."""
    if point.loss.has_flat_weights:
        return shard.weights
    relative = (point.loss.search_weights(at, curvatures) / curvatures).mean(axis=0)
    return np.asarray(shard.weights * np.maximum(relative, _LEAST_WEIGHT))
