"""Minimise a loss over the coefficients of fixed terms.

Coefficients are flat here: all the terms of the first output, then those of the next.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from scipy.linalg import lapack

from pymars._core.arrays import Floats
from pymars._core.solver import gram_factor

_MAX_RETREATS = 30


class Expansion(NamedTuple):
    """Near some coefficients, a change d alters the loss by about -2 gradient'd + d' hessian d."""

    loss: float
    gradient: Floats
    hessian: Floats
    dispersions: Floats  # (n_outputs,) sum of squared gradients over sum of curvatures, weighted
    curvatures: Floats  # (n_outputs,) mean over the rows


class Regulariser:
    """A penalty on the coefficients, or a constraint. This base class is the absence of one."""

    def cost(self, coefficients: Floats) -> float:
        """What is added to the loss; infinite where a constraint is broken."""
        return 0.0

    def solve(self, here: Expansion, coefficients: Floats) -> Floats:
        """The minimum of the expansion about `coefficients`, plus the cost."""
        return coefficients + lapack.dpotrs(gram_factor(here.hessian), here.gradient)[0]


class Minimum(NamedTuple):
    coefficients: Floats
    expansion: Expansion  # its loss is that at `coefficients`; the rest may be from a point nearby
    converged: bool


def minimise(
    expand: Callable[[Floats], Expansion],
    start: Floats,
    here: Expansion,
    regulariser: Regulariser,
    tolerance: float,
    max_steps: int,
    stall: float,
) -> Minimum:
    """Newton's method with backtracking, from `start`, where the expansion is `here`.

    It stops when a step promises less than `tolerance` times the dispersion, and takes that last
    step on trust, which saves a pass over the rows. At a kink promises are not kept, so it also
    stops once it has retreated to a step worth less than `stall` times the dispersion.
    """
    coefficients, cost = start, regulariser.cost(start)
    for _ in range(max_steps):
        target = regulariser.solve(here, coefficients)
        step = target - coefficients
        fall = float(2 * here.gradient @ step - step @ here.hessian @ step)
        promised = fall + cost - regulariser.cost(target)
        if promised <= tolerance * here.dispersions.sum() + 1e-14 * abs(here.loss):
            return Minimum(target, here._replace(loss=here.loss - fall), True)
        for retreats in range(_MAX_RETREATS):
            if retreats and abs(here.gradient @ step) < stall * here.dispersions.sum() and not cost:
                return Minimum(coefficients, here, True)
            trial, trial_cost = expand(target), regulariser.cost(target)
            if math.isfinite(trial.loss) and trial.loss + trial_cost < here.loss + cost:
                break
            # A parabola through what is known says how far to retreat.
            overshoot = trial.loss - here.loss + 2 * float(here.gradient @ step)
            share = float(here.gradient @ step) / overshoot if overshoot > 0 else 0.0
            step = step * min(0.5, max(0.1, share))
            target = coefficients + step
        else:
            return Minimum(coefficients, here, True)  # rounding allows no progress
        coefficients, here, cost = target, trial, trial_cost
    return Minimum(coefficients, here, False)
