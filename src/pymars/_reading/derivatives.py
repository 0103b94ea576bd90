"""Differentiate a model with respect to its inputs."""

import numpy as np

from pymars._core.arrays import Floats
from pymars._model.columns import Column
from pymars._model.factors import CubicHinge, Factor, HingeFunction, Linear, is_custom
from pymars._model.model import Equation
from pymars._model.program import evaluate_custom
from pymars._model.terms import BasisFunction

_STEP = np.finfo(np.float64).eps ** (1 / 3)  # balances truncation and rounding


def gradient(equation: Equation, prepared: Floats) -> Floats:
    """The slope along each input on the link scale, (n, n_inputs, n_outputs).

    By the product rule, each factor adds its own slope times the rest of the terms that hold it.
    """
    holders: dict[Factor, list[int]] = {}
    for position, term in enumerate(equation.terms):
        for factor in term.hinges:
            if isinstance(factor, HingeFunction | CubicHinge | Linear):
                holders.setdefault(factor, []).append(position)

    slopes = np.zeros((*prepared.shape, equation.coefficients.shape[1]))
    for factor, members in holders.items():
        cofactors = tuple(
            BasisFunction(other for other in equation.terms[m].hinges if other != factor)
            for m in members
        )
        rest = Equation(equation.columns, cofactors, equation.coefficients[members])
        own = _slope(factor, equation.columns[factor.variable], prepared)
        slopes[:, factor.variable] += own[:, None] * rest.linear(prepared)
    slopes[np.isnan(prepared)] = 0.0
    return slopes


def _slope(factor: Factor, column: Column, prepared: Floats) -> Floats:
    """One factor's derivative. At a corner it is the slope to the right."""
    x = prepared[:, factor.variable]
    match factor:
        case _ if is_custom(factor):
            return _central_difference(factor, column, prepared)
        case HingeFunction(direction=1):
            return np.where(x >= factor.knot, 1.0, 0.0)
        case HingeFunction():
            return np.where(x < factor.knot, -1.0, 0.0)
        case CubicHinge():
            foot, width, square, cube = factor.shape
            u = np.clip(factor.direction * (x - foot) / width, 0.0, 1.0)
            return np.asarray(factor.direction * u * (2 * square + 3 * cube * u) / width)
    return np.ones(len(x))


def _central_difference(factor: Factor, column: Column, prepared: Floats) -> Floats:
    j = factor.variable
    scale = column.quantiles[-2] - column.quantiles[1] or column.high - column.low
    step = np.maximum(_STEP * scale, 2 * np.spacing(np.abs(prepared[:, j])))
    ahead, behind = np.array(prepared.T), np.array(prepared.T)
    ahead[j] += step
    behind[j] -= step
    rise = evaluate_custom(factor, ahead) - evaluate_custom(factor, behind)
    return np.asarray(rise / (ahead[j] - behind[j]))
