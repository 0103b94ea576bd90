"""What fitting asks of the rows: Gram matrices of terms, and a loss with its derivatives."""

import math
from collections.abc import Callable
from functools import lru_cache
from itertools import combinations
from typing import NamedTuple, cast

import numpy as np

from pymars._data.rows import Rows, Shard, Sums
from pymars._glm.losses.base import Derivatives, Loss, Profiled, RowFunction
from pymars._glm.losses.robust import Quantile
from pymars._model.equation import Program
from pymars._model.links import LOG
from pymars._model.responses import pinball
from pymars._numeric.arrays import Flags, Floats
from pymars._numeric.kernels.derivatives import add_prior_and_total
from pymars._numeric.kernels.jit import stack_scratch
from pymars._numeric.kernels.terms import BLOCK, add_products

_NONE = np.empty((0, 0))
# Adding a constant to every class's score changes nothing. Curvature in that direction, which has
# no gradient, makes the Hessian regular and keeps the scores summing to 0.
_GAUGE = 0.01
_WORST_LOG_LOSS = -math.log(np.finfo(np.float64).eps)  # where scikit-learn clips probabilities


def products(shard: Shard, program: Program, combinations: Floats, first: int) -> Sums:
    """Inner products of every value with each from `first` on; see `symmetrised`."""
    return (_products(shard, program, shard.targets, shard.working_weights, combinations, first),)


def later_products(shard: Shard, program: Program, first: int) -> Sums:
    """The terms' weighted inner products with those from `first` on; only the upper triangle."""
    return (_products(shard, program, shard.y[:0], shard.weights, _NONE, first),)


def with_terms(shard: Shard, program: Program, targets: Floats, working_weights: Floats) -> Floats:
    """Each target's inner product with each term, (n_targets, n_terms)."""
    n_terms = program.n_terms
    return _products(shard, program, targets, working_weights, _NONE, n_terms, n_terms).T.copy()


def gram_matrix(shard: Shard, program: Program, targets: Floats, working_weights: Floats) -> Floats:
    """The full matrix of inner products of the terms and then the targets."""
    return symmetrised(_products(shard, program, targets, working_weights, _NONE, 0))


def _products(
    shard: Shard,
    program: Program,
    targets: Floats,
    working_weights: Floats,
    combinations: Floats,
    first: int,
    n_wanted: int | None = None,
) -> Floats:
    n_values = program.n_terms + len(targets) + len(combinations)
    n_wanted = n_wanted or n_values
    out = np.zeros((n_wanted + n_wanted % 2, -(-(n_values - first) // 4) * 4))
    x = program.inputs(shard.x)
    values = stack_scratch(n_values + 4, BLOCK // 2)
    add_products(
        x, targets, working_weights, program.code, combinations, first, n_values, values, out
    )
    return out[:n_wanted, : n_values - first]


def symmetrised(square: Floats) -> Floats:
    """Complete a matrix of inner products of which only the upper triangle was taken."""
    return np.where(_lower_triangle(len(square)), square.T, square)


@lru_cache(maxsize=64)
def _lower_triangle(size: int) -> Flags:
    return np.tri(size, dtype=bool)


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
        weights = square_weights = shard.weights
        if self.loss.link == LOG and not shard.is_unweighted:
            # The variance of the summed gradient, as in a sandwich estimate. Taking the weights for
            # precisions would let a claim on a few days' exposure make most of the dispersion.
            square_weights = weights * weights / shard.counts
        add_prior_and_total(linear, prior, weights, square_weights, at[:], totals)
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

    def sum(self, function: Callable[[Floats, Floats, Floats], Sums]) -> Sums:
        return self.rows.sum(_call, function, *self[1:])


def _call(
    shard: Shard, function: Callable[..., Sums], program: Program, coefficients: Floats
) -> Sums:
    with np.errstate(all="ignore"):
        return function(
            shard.y, shard.shifted(program.predict(shard.x, coefficients)), shard.weights
        )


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
    return _hessians(shard, point, coupled, *point.at(shard))


def profiled_hessians(shard: Shard, point: Point) -> Sums:
    """`hessians`, and the couplings of a `Profiled` loss's baseline with each term."""
    linear, at, totals = point.at(shard)
    with np.errstate(all="ignore"):
        couplings = cast(Profiled, point.loss).couplings(shard.y, shard.shifted(linear))
    crossed = with_terms(shard, point.program, couplings, shard.weights)
    return (*_hessians(shard, point, False, linear, at, totals), crossed)


def term_totals(shard: Shard, program: Program) -> Sums:
    return (with_terms(shard, program, np.ones((1, len(shard.weights))), shard.weights)[0],)


def _hessians(
    shard: Shard, point: Point, coupled: bool, linear: Floats, at: Derivatives, totals: Floats
) -> Sums:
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


def mean_loss(loss: Loss, predictions: RowPredictions) -> float:
    """As scikit-learn defines it, where it does. Several responses or quantiles are averaged."""
    rows, program, coefficients = predictions
    (total,) = rows.sum(_total, loss.given(predictions), program, coefficients)
    return float(total[0]) / rows.n_samples


def _total(shard: Shard, loss: Loss, program: Program, coefficients: Floats) -> Sums:
    linear = shard.shifted(program.predict(shard.x, coefficients))
    return (np.array([row_losses(loss, shard.y, linear) @ shard.weights]),)


def row_losses(loss: Loss, y: Floats, linear: Floats) -> Floats:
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
