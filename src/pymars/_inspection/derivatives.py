"""Differentiate a model with respect to its inputs."""

import numpy as np

from pymars._model.equation import Equation
from pymars._model.factors import Curve
from pymars._model.model import Model
from pymars._model.terms import BasisFunction
from pymars._numeric.arrays import Floats


def gradient(equation: Equation, prepared: Floats) -> Floats:
    """The slope along each input on the link scale, (n, n_inputs, n_outputs).

    By the product rule, each factor adds its own slope times the rest of the terms that hold it.
    """
    holders: dict[Curve, list[int]] = {}
    for position, term in enumerate(equation.terms):
        for factor in term.hinges:
            if isinstance(factor, Curve):
                holders.setdefault(factor, []).append(position)

    slopes = np.zeros((*prepared.shape, equation.coefficients.shape[1]))
    for factor, members in holders.items():
        cofactors = tuple(
            BasisFunction(other for other in equation.terms[m].hinges if other != factor)
            for m in members
        )
        rest = Equation(equation.columns, cofactors, equation.coefficients[members])
        slope = factor._slope(prepared, equation.columns[factor.variable])
        slopes[:, factor.variable] += slope[:, None] * rest.linear(prepared)
    slopes[np.isnan(prepared)] = 0.0
    return slopes


def slopes_of(model: Model, table: Floats, offset: Floats | None) -> Floats:
    """The gradient of the prediction, or of a classifier's scores, at encoded rows."""
    prepared = model.prepare(table)
    slopes = gradient(model, prepared)
    slopes[table != prepared] = 0.0
    slopes[:, list(model.held_inputs)] *= (model.excess(prepared) == 0)[:, None]
    if model.response.classes:
        return model.shaped(slopes)
    linear = model.linear(prepared) + (0.0 if offset is None else offset)
    return model.shaped(model.response.link.chain(linear, slopes))
