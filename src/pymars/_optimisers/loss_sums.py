"""What fitting a loss asks of one shard."""

from typing import NamedTuple

import numpy as np
from scipy import special

from pymars._core.arrays import Floats
from pymars._losses.families import Derivatives, Loss, Multinomial
from pymars._model.program import Program
from pymars._rows import sums
from pymars._rows.rows import Sums
from pymars._rows.shard import Shard

# Adding a constant to every class's score changes nothing. Curvature in that direction, which has
# no gradient, makes the Hessian regular and keeps the scores summing to 0.
_GAUGE = 0.01


class Prior(NamedTuple):
    """Adds `strength * (eta - centre)^2` to each row's deviance, whatever the terms."""

    centre: Floats  # (n_outputs, 1)
    strength: Floats


class Point(NamedTuple):
    """A loss at some coefficients."""

    loss: Loss
    prior: Prior | None
    program: Program
    coefficients: Floats

    def at(self, shard: Shard) -> tuple[Floats, Derivatives]:
        """The prediction without the offset, and the loss's derivatives there."""
        linear = self.program.predict(shard.x, self.coefficients)
        with np.errstate(all="ignore"):  # a wild trial step is judged by its infinite loss
            deviance, gradient, curvature = self.loss.derivatives(shard.y, shard.shifted(linear))
            if self.prior is not None:
                pull = self.prior.strength * (linear - self.prior.centre)
                deviance = deviance + pull * (linear - self.prior.centre)
                gradient, curvature = gradient - pull, curvature + self.prior.strength
        return linear, Derivatives(deviance, gradient, curvature)


def response_sums(shard: Shard, loss: Loss) -> Sums:
    """Weighted sums of y and of the offset, and the number of responses outside the domain."""
    offset = shard.shifted(np.zeros_like(shard.y))
    return shard.y @ shard.weights, offset @ shard.weights, loss.invalid(shard.y).sum(axis=1) * 1.0


def residuals(shard: Shard, program: Program, coefficients: Floats) -> Floats:
    return shard.y - shard.shifted(program.predict(shard.x, coefficients))


def absolute_residuals(shard: Shard, program: Program, coefficients: Floats) -> Floats:
    return np.abs(residuals(shard, program, coefficients))


def absolute_residual_sums(shard: Shard, program: Program, coefficients: Floats) -> Sums:
    return (absolute_residuals(shard, program, coefficients) @ shard.weights,)


def totals(shard: Shard, point: Point) -> Sums:
    """For each output, the weighted sums of deviance, squared gradient and curvature."""
    return (_totals(shard, point.at(shard)[1]),)


def expansion(shard: Shard, point: Point) -> Sums:
    """The totals, the gradient (n_outputs, n_terms) and the Hessian, shaped like two gradients."""
    linear, derivatives = point.at(shard)
    n_outputs, n_terms = len(linear), point.program.n_terms
    own_totals = _totals(shard, derivatives)
    gradient, hessian = np.zeros((n_outputs, n_terms)), np.zeros((n_outputs, n_terms) * 2)
    if not np.isfinite(own_totals).all():
        return np.full_like(own_totals, np.inf), gradient, hessian
    coupled = isinstance(point.loss, Multinomial)
    probabilities = special.softmax(shard.shifted(linear), axis=0) if coupled else linear[:0]
    for k in range(n_outputs):
        curvature = derivatives.curvature[k]
        curvature = curvature + (_GAUGE if coupled else 1e-12 * curvature.mean() + 1e-300)
        step = derivatives.gradient[k : k + 1] / curvature
        (gram,) = sums.gram(shard.with_problem(step, shard.weights * curvature), point.program)
        gradient[k], hessian[k, :, k] = gram[-1, :-1], gram[:-1, :-1]
        for other in range(k if coupled else 0):
            metric = shard.weights * (_GAUGE - probabilities[k] * probabilities[other])
            (gram,) = sums.gram(shard.with_problem(step, metric), point.program)
            hessian[k, :, other] = hessian[other, :, k] = gram[:-1, :-1]
    return own_totals, gradient, hessian


def with_own_weights(shard: Shard) -> Shard:
    return shard.with_problem(shard.y, shard.weights)


def _totals(shard: Shard, derivatives: Derivatives) -> Floats:
    deviance, gradient, curvature = derivatives
    with np.errstate(all="ignore"):
        return np.array(
            [part @ shard.weights for part in (deviance, gradient * gradient, curvature)]
        )
