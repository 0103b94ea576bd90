"""Choose penalties by the evidence: the likelihood with the coefficients integrated out.

Near a fit, the loss is c'Hc - 2b'c plus a constant, with noise of dispersion s. A penalty p c^2 is
a normal prior of variance s / p. With P the diagonal of the precisions p, and A = H + P,

    coefficients       c = A^-1 b
    degrees of freedom 1 - p diag(A^-1), for each
    2 log evidence     b'c / s - log det A + sum of log p, plus a constant

Its maximum is the restricted maximum likelihood (REML) of a mixed model, and under another loss
that of the working model (Breslow and Clayton, 1993).
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar

from pymars._data.rows import Shard, Sums
from pymars._glm.newton import Expansion
from pymars._glm.objective import Fit, Objective
from pymars._glm.sums import Point
from pymars._numeric.arrays import Floats, Integers
from pymars._numeric.solver import gram_factor, invert_triangle

_MAX_UPDATES, _SETTLED = 25, 0.004  # the change in any coefficient's degrees of freedom
_WIDEST = 1e4  # the range of a precision, on each side of the rows' own information


class Posterior(NamedTuple):
    coefficients: Floats  # (n_outputs, n_terms)
    freedoms: Floats  # (n_outputs, n_terms)
    evidence: float  # twice its log


class WorkingModel(NamedTuple):
    """The loss near some fit, as a quadratic."""

    hessian: Floats  # as in an `Expansion`
    moments: Floats  # b, (n_outputs, n_terms)
    dispersion: float

    @classmethod
    def of(cls, here: Expansion, coefficients: Floats, dispersion: float) -> "WorkingModel":
        pulls = here.hessian @ coefficients.reshape(len(here.hessian), -1, 1)
        return cls(here.hessian, here.gradient + pulls.reshape(coefficients.shape), dispersion)

    def plus(self, precisions: Floats) -> "WorkingModel":
        """With more penalties."""
        n_blocks, size, _ = self.hessian.shape
        diagonal = precisions.reshape(n_blocks, size, 1) * np.eye(size)
        return self._replace(hessian=self.hessian + diagonal)

    def posterior(self, precisions: Floats) -> Posterior:
        n_blocks, size, _ = self.hessian.shape
        blocks = self.plus(precisions).hessian
        roots = np.array([invert_triangle(gram_factor(block)) for block in blocks])
        whitened = self.moments.reshape(n_blocks, 1, size) @ roots
        coefficients = (roots @ whitened.swapaxes(1, 2)).reshape(precisions.shape)
        variances = (roots**2).sum(axis=2).reshape(precisions.shape)
        volume = (
            2 * np.log(roots.diagonal(0, 1, 2)).sum() + np.log(precisions[precisions > 0]).sum()
        )
        evidence = float(np.vdot(whitened, whitened) / self.dispersion + volume)
        return Posterior(coefficients, 1 - precisions * variances, evidence)


def fit_precisions(
    model: WorkingModel, groups: Integers, units: Floats, guess: float
) -> tuple[Floats, Posterior]:
    """Each coefficient's precision, where those of a group are one number p times their `units`.

    MacKay's (1992) update for a group is p = s (its freedom) / (its sum of units c^2).
    """
    shared, freedoms = np.full(groups.max() + 1, guess), np.ones_like(units)
    for _ in range(_MAX_UPDATES):
        precisions = shared[groups] * units
        found = model.posterior(precisions)
        if np.abs(found.freedoms - freedoms).max() < _SETTLED:
            break
        freedoms = found.freedoms
        freedom = np.bincount(groups, (freedoms * (units > 0)).sum(axis=0))
        squares = np.bincount(groups, (units * found.coefficients**2).sum(axis=0))
        variances = squares / model.dispersion / freedom.clip(1e-300)
        shared = 1 / variances.clip(1 / (_WIDEST * guess))
    return precisions, found


class LevelEffects(NamedTuple):
    """The random effects of a category."""

    values: Floats  # (n_levels,)
    steps: Floats  # (n_terms,) the change in the other coefficients that goes with them
    precision: float
    freedom: float
    evidence: float  # twice the log of its ratio to that with no effects


def fit_levels(
    objective: Objective, fit: Fit, j: int, values: Floats, dispersion: float
) -> LevelEffects:
    """The best effects of category `j`, beside a fit whose last term is its table of `values`.

    The levels' block of the Hessian is a diagonal D, and their block with the terms is C. So the
    terms are solved for on the Schur complement H - C'(D + p)^-1 C, at a cost linear in the levels.
    """
    # The levels have a plain diagonal, so the terms must have the plain Hessian to go with it.
    here = replace(objective, profiles=False).expander(fit.terms)(fit.coefficients.T, None)
    (sums,) = objective.rows.sum(_level_sums, objective.point(fit), j, len(values))
    diagonal, crossed = sums[0], sums[:-2]  # the first term is the intercept
    hessian, values = here.hessian[0, :-1, :-1], values * fit.coefficients[-1, 0]
    # The gradients as they would be with no table.
    of_levels, of_terms = sums[-1] + diagonal * values, here.gradient[0, :-1] + crossed @ values

    def effects(precision: float) -> LevelEffects:
        variances = 1 / (diagonal + precision)
        weighted = crossed * variances
        root = invert_triangle(gram_factor(hessian - weighted @ crossed.T))
        whitened = (of_terms - weighted @ of_levels) @ root
        steps = root @ whitened
        explained = whitened @ whitened + of_levels**2 @ variances
        volume = 2 * np.log(root.diagonal()).sum() - np.log1p(diagonal / precision).sum()
        shared = np.vdot(root, weighted @ weighted.T @ root) if precision < math.inf else 0.0
        freedom = diagonal @ variances - (precision * shared if shared else 0.0)
        found = (of_levels - steps @ crossed) * variances
        evidence = float(explained / dispersion + volume)
        return LevelEffects(found, steps, precision, float(freedom), evidence)

    most = math.log(diagonal.max())
    bounds = most - 2.5 * math.log(_WIDEST), most + math.log(_WIDEST)
    found = minimize_scalar(
        lambda log: -effects(math.exp(log)).evidence, bounds=bounds, options={"xatol": 1e-4}
    )
    best = effects(math.exp(found.x))
    return best._replace(evidence=best.evidence - effects(math.inf).evidence)


def _level_sums(shard: Shard, point: Point, j: int, n_levels: int) -> Sums:
    """For each level, the curvature times each term, and then the gradient."""
    at, levels = point.at(shard)[1], shard.x[j].astype(np.intp)
    terms = point.program.design(shard.x)
    terms *= shard.weights * at.curvature
    rows = (*terms, shard.weights * at.gradient[0])
    return (np.array([np.bincount(levels, row, n_levels + 1)[:n_levels] for row in rows]),)
