"""What fitting a loss asks of the rows."""

from itertools import combinations
from typing import NamedTuple

import numpy as np

from pymars._data.rows import Rows, Sums
from pymars._data.shard import Shard
from pymars._glm.gram import gram_matrix, with_terms
from pymars._glm.losses.base import Derivatives, Loss, RowFunction
from pymars._model.program import Program
from pymars._numeric.arrays import Floats
from pymars._numeric.kernels.derivatives import add_prior_and_total

# Adding a constant to every class's score changes nothing. Curvature in that direction, which has
# no gradient, makes the Hessian regular and keeps the scores summing to 0.
_GAUGE = 0.01


class Prior(NamedTuple):
    """Adds `strength * (eta - centre)^2` to each row's deviance, whatever the terms."""

    centre: Floats  # (n_outputs,)
    strength: Floats


class Point(NamedTuple):
    """A loss at some coefficients."""

    loss: Loss
    prior: Prior | None
    program: Program
    coefficients: Floats

    def at(self, shard: Shard) -> tuple[Floats, Derivatives, Floats]:
        """The prediction without the offset, the loss's derivatives there, and their `totals`."""
        linear = self.program.predict(shard.x, self.coefficients)
        with np.errstate(all="ignore"):  # a wild trial step is judged by its infinite loss
            at = self.loss.derivatives(shard.y, shard.shifted(linear))
        prior = np.zeros((len(linear), 2)) if self.prior is None else np.column_stack(self.prior)
        totals = np.empty((3, len(linear)))
        add_prior_and_total(linear, prior, shard.weights, at[:], totals)
        return linear, at, totals


class RowPredictions(NamedTuple):
    """A fit on the training rows, as a loss sees it."""

    rows: Rows
    program: Program
    coefficients: Floats

    @property
    def n_samples(self) -> float:
        return self.rows.n_samples

    @property
    def n_rows(self) -> int:
        return self.rows.n_rows

    def mean(self, function: RowFunction) -> Floats:
        return self.rows.sum(_sum, function, *self[1:], "weights")[0] / self.n_samples

    def median(self, function: RowFunction) -> Floats:
        return self.rows.median(_apply, function, *self[1:])

    def count(self, function: RowFunction) -> Floats:  # type: ignore[override]
        return self.rows.sum(_sum, function, *self[1:], "counts")[0]


def _apply(shard: Shard, function: RowFunction, program: Program, coefficients: Floats) -> Floats:
    with np.errstate(all="ignore"):
        return np.asarray(function(shard.y, shard.shifted(program.predict(shard.x, coefficients))))


def _sum(
    shard: Shard, function: RowFunction, program: Program, coefficients: Floats, by: str
) -> Sums:
    with np.errstate(all="ignore"):
        return (_apply(shard, function, program, coefficients) @ getattr(shard, by),)


def totals(shard: Shard, point: Point) -> Sums:
    """For each output, the weighted sums of deviance, squared gradient and curvature."""
    return (point.at(shard)[2],)


def gradients(shard: Shard, point: Point) -> Sums:
    """The totals, and the gradient, (n_outputs, n_terms)."""
    _, at, totals = point.at(shard)
    return totals, with_terms(shard, point.program, at.gradient, shard.weights)


def hessians(shard: Shard, point: Point, coupled: bool) -> Sums:
    """The totals, the gradient and the Hessian: a block an output or, if `coupled`, one in all."""
    linear, at, totals = point.at(shard)
    n_outputs, n_terms = len(linear), point.program.n_terms
    with np.errstate(all="ignore"):
        # Rows with no curvature must still pass their gradient on.
        least = _GAUGE if coupled else 1e-12 * totals[2][:, None] / shard.weights.sum() + 1e-300
        curvatures = at.curvature + least
        steps, weightings = at.gradient / curvatures, curvatures * shard.weights
    problems = zip(steps[:, None], weightings, strict=True)
    grams = np.array([gram_matrix(shard, point.program, *problem) for problem in problems])
    gradient, blocks = grams[:, -1, :-1], grams[:, :-1, :-1]
    if not coupled:
        return totals, gradient, blocks
    hessian = np.zeros((n_outputs, n_terms) * 2)
    p = point.loss.link.inverse(shard.shifted(linear).T)
    hessian[range(n_outputs), :, range(n_outputs)] = blocks
    for j, k in combinations(range(n_outputs), 2):
        working_weights = shard.weights * (_GAUGE - p[:, j] * p[:, k])
        hessian[j, :, k] = hessian[k, :, j] = gram_matrix(
            shard, point.program, steps[:0], working_weights
        )
    return totals, gradient, hessian.reshape(1, n_outputs * n_terms, -1)
