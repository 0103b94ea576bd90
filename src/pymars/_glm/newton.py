"""Minimise a loss over the coefficients of fixed terms. Coefficients are (n_outputs, n_terms)."""

import math
from collections.abc import Callable
from typing import ClassVar, NamedTuple

import numpy as np
from scipy.linalg import lapack

from pymars._numeric.arrays import Floats
from pymars._numeric.solver import gram_factor, invert_triangle

_MAX_STEPS = 200  # a log link sheds about a factor of e a step from a guess that is too high
_MAX_BACKTRACKS = 30
_ROUNDING = 1e-14  # of a loss
_FAST = 0.01  # a step that leaves less than this share of its promise had a good enough Hessian
_SLOW = 0.25  # one that leaves more is not closing in on a minimum
_MEMORY = 20  # steps that the quasi-Newton method remembers


class Expansion(NamedTuple):
    """Near some coefficients, a change d alters the loss by about -2 gradient'd + d' hessian d.

    The Hessian is a stack of blocks: one for each output, or one over all of them in turn.
    """

    loss: float
    gradient: Floats
    hessian: Floats
    dispersions: Floats  # (n_outputs,) sum of squared gradients over sum of curvatures, weighted
    curvatures: Floats  # (n_outputs,) mean over the rows
    losses: Floats | None = None  # (n_outputs,) if known, and each rests on its own coefficients


# The expansion at some coefficients. Given a Hessian, it keeps that and saves the work.
Expand = Callable[[Floats, Floats | None], Expansion]


class Regulariser:
    """A penalty with corners, or a constraint. This base class is the absence of one."""

    solves_exactly: ClassVar = True

    def cost(self, coefficients: Floats) -> float:
        """What is added to the loss; infinite where a constraint is broken."""
        return 0.0

    def solve(self, here: Expansion, coefficients: Floats) -> Floats:
        """The minimum of the expansion about `coefficients`, plus the cost."""
        blocks = zip(here.hessian, here.gradient.reshape(len(here.hessian), -1), strict=True)
        steps = [lapack.dpotrs(gram_factor(hessian), gradient)[0] for hessian, gradient in blocks]
        return coefficients + np.reshape(steps, coefficients.shape)


FREE = Regulariser()


class Minimum(NamedTuple):
    coefficients: Floats
    expansion: Expansion  # its loss is that at `coefficients`; the rest may be from a point nearby
    converged: bool


class Stopping(NamedTuple):
    """When to stop. The first three are in units of the dispersion."""

    tolerance: float  # a step that promises less is the last, and is taken on trust
    stall: float = 0.0  # at a kink promises are not kept, so retreat to no smaller a step
    reuse: float = 0.0  # after a step that promised less, the Hessian is worth keeping
    patience: int = _MAX_STEPS  # the slow steps that are allowed


def newton(
    expand: Expand, start: Floats, here: Expansion, regulariser: Regulariser, stopping: Stopping
) -> Minimum:
    """Newton's method with backtracking, from `start`, where the expansion is `here`."""
    coefficients = start
    cost = regulariser.cost(start)
    last = math.inf
    patience = stopping.patience
    for _ in range(_MAX_STEPS):
        target = regulariser.solve(here, coefficients)
        step = target - coefficients
        dispersion = float(here.dispersions.sum())
        blocks = step.reshape(len(here.hessian), -1, 1)
        fall = float(2 * np.vdot(here.gradient, step) - np.vdot(blocks, here.hessian @ blocks))
        predicted_fall = fall + cost - regulariser.cost(target)
        # A step is expected to leave at most the share of its promise that the last one left.
        left = (
            predicted_fall * min(1.0, max(_FAST, predicted_fall / last))
            if last < math.inf
            else predicted_fall
        )
        if (
            stopping.tolerance == math.inf
            or left <= stopping.tolerance * dispersion + _ROUNDING * abs(here.loss)
        ):
            return Minimum(target, here._replace(loss=here.loss - fall), True)
        patience -= predicted_fall > _SLOW * last
        if patience < 0:
            break
        reuse = predicted_fall < min(stopping.reuse * dispersion, _FAST * last)
        found = _descend(expand, coefficients, here, target, regulariser, cost, stopping, reuse)
        if found is None:
            return Minimum(coefficients, here, True)
        (coefficients, here, cost), last = found, predicted_fall
    return Minimum(coefficients, here, False)


def quasi_newton(expand: Expand, start: Floats, here: Expansion, stopping: Stopping) -> Minimum:
    """L-BFGS for coupled outputs, preconditioned by a Hessian that leaves their coupling out.

    A step then costs time in proportion to the outputs, and not to their square or cube.
    """
    coefficients, hessian, inverse = start, None, here.hessian
    history: list[tuple[Floats, Floats, float]] = []
    for count in range(1, 10 * _MAX_STEPS):
        if here.hessian is not hessian:
            hessian, inverse = here.hessian, inverses(here.hessian)
        step = _two_loops(here.gradient, history, inverse)
        predicted_fall = float(np.vdot(here.gradient, step))
        dispersion = float(here.dispersions.sum())
        if predicted_fall <= stopping.tolerance * dispersion + _ROUNDING * abs(here.loss):
            return Minimum(coefficients, here, True)
        reuse = count % _MEMORY > 0 and predicted_fall < stopping.reuse * dispersion
        found = _descend(expand, coefficients, here, coefficients + step, FREE, 0, stopping, reuse)
        if found is None:
            return Minimum(coefficients, here, True)
        moved, change = found[0] - coefficients, here.gradient - found[1].gradient
        if (curvature := float(np.vdot(moved, change))) > 0:
            history = [*history[1 - _MEMORY :], (moved, change, curvature)]
        coefficients, here, _ = found
    return Minimum(coefficients, here, False)


def inverses(hessian: Floats) -> Floats:
    roots = np.array([invert_triangle(gram_factor(block)) for block in hessian])
    return np.asarray(roots @ roots.swapaxes(1, 2))


def _two_loops(
    gradient: Floats, history: list[tuple[Floats, Floats, float]], inverse: Floats
) -> Floats:
    """The step by Nocedal's recursion. It keeps the sum over the outputs, which is idle, at 0."""
    step, shares = gradient.copy(), []
    for moved, change, curvature in reversed(history):
        shares.append(np.vdot(moved, step) / curvature)
        step -= shares[-1] * change
    step = (inverse @ (step - step.mean(axis=0))[..., None])[..., 0]
    step -= step.mean(axis=0)
    for (moved, change, curvature), share in zip(history, reversed(shares), strict=True):
        step += (share - np.vdot(change, step) / curvature) * moved
    return np.asarray(step)


def _descend(
    expand: Expand,
    coefficients: Floats,
    here: Expansion,
    target: Floats,
    regulariser: Regulariser,
    cost: float,
    stopping: Stopping,
    reuse: bool,
) -> tuple[Floats, Expansion, float] | None:
    """A better point on the way to `target`, with its expansion and cost, if one is to be had."""
    step = target - coefficients
    least = max(stopping.stall, stopping.tolerance / 100)
    if len(step) > 1 and here.losses is not None and regulariser.solves_exactly and not cost:
        return _descend_apart(expand, coefficients, here, step, least, reuse)
    for n_backtracks in range(_MAX_BACKTRACKS):
        slope = float(np.vdot(here.gradient, step))
        if n_backtracks and abs(slope) < least * here.dispersions.sum() and not cost:
            break
        trial = expand(target, here.hessian if reuse else None)
        trial_cost = regulariser.cost(target)
        if math.isfinite(trial.loss) and trial.loss + trial_cost < here.loss + cost:
            return target, trial, trial_cost
        step = step * _backtrack(slope, trial.loss - here.loss)
        target = coefficients + step
    return None


def _descend_apart(
    expand: Expand, coefficients: Floats, here: Expansion, step: Floats, least: float, reuse: bool
) -> tuple[Floats, Expansion, float] | None:
    """`_descend` with a step length for each output, so that one at a kink holds up no other."""
    assert here.losses is not None
    for _ in range(_MAX_BACKTRACKS):
        trial = expand(coefficients + step, here.hessian if reuse else None)
        assert trial.losses is not None
        rises = trial.losses - here.losses
        failed = np.flatnonzero(~(rises < 0) & step.any(axis=1))
        if not len(failed):
            return (coefficients + step, trial, 0.0) if step.any() else None
        for k in failed:
            step[k] *= _backtrack(here.gradient[k] @ step[k], rises[k])
            if abs(here.gradient[k] @ step[k]) <= least * here.dispersions[k]:
                step[k] = 0.0
    return None


def _backtrack(slope: float, rise: float) -> float:
    """The share of a failed step to try next, from the parabola through what is known."""
    overshoot = rise + 2 * slope
    return min(0.5, max(0.1, slope / overshoot if overshoot > 0 else 0.0))
