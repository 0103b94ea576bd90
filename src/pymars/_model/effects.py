"""Measure the parts of a model from the moments of its terms, without the training rows."""

import math

import numpy as np

from pymars._model.anova import Pieces, subsets_of
from pymars._model.records import AnovaFunction, Effects, Moments, Quality
from pymars._model.terms import Terms, size_of
from pymars._numeric.arrays import Floats
from pymars._numeric.criterion import Criterion
from pymars._numeric.kernels.subsets import eliminate
from pymars._numeric.solver import gram_factor, invert_triangle


def group_by_inputs(terms: Terms) -> dict[tuple[int, ...], list[int]]:
    """Positions of the terms in each ANOVA function: main effects first, no intercept."""
    groups: dict[tuple[int, ...], list[int]] = {}
    for position, term in enumerate(terms):
        if term.degree:
            groups.setdefault(tuple(sorted(term.variables)), []).append(position)
    return dict(sorted(groups.items(), key=lambda group: (len(group[0]), group[0])))


def measure_effects(
    terms: Terms,
    coefficients: Floats,
    moments: Moments,
    quality: Quality,
    criterion: Criterion,
    n_inputs: int,
) -> Effects:
    """Spreads, costs of dropping and importances. The intercept is the first term.

    Costs come from the loss's quadratic expansion, so they are exact for plain least squares.
    """
    importances = np.zeros((3, n_inputs))
    if len(terms) == 1:
        return Effects(moments.means, (), importances[0], importances[1], importances[2], 1.0)
    information = moments.covariance if moments.information is None else moments.information
    factor = gram_factor(information[1:, 1:])
    inverse = np.ascontiguousarray(invert_triangle(factor))
    slopes = coefficients[1:] * np.sqrt(moments.curvatures)

    def gcv_after(rise: float, remaining: list[int]) -> float:
        loss = quality.loss + rise
        least_squares = math.isclose(quality.dispersion * criterion.n_samples, quality.loss)
        dispersion = loss / criterion.n_samples if least_squares else quality.dispersion
        return criterion(loss, dispersion, size_of([terms[m] for m in remaining]), quality.penalty)

    functions, groups = [], group_by_inputs(terms)
    implied = (
        {subset for inputs in groups for subset in subsets_of(inputs)}
        if Pieces.are_few(terms)
        else ()
    )
    for variables in (
        *groups,
        *sorted(inputs for inputs in implied if inputs and inputs not in groups),
    ):
        holders = (m for m, term in enumerate(terms) if set(variables) <= set(term.variables))
        members = groups.get(variables) or list(holders)
        weights = coefficients[members]
        rows = [m - 1 for m in members]
        covariance = moments.covariance.take(members, 0).take(members, 1)
        variance = np.vdot(weights, covariance @ weights) / weights.shape[1]
        part = inverse[rows]
        whitened = invert_triangle(gram_factor(part @ part.T)).T @ slopes[rows]
        rise = float(np.vdot(whitened, whitened))
        others = [m for m in range(len(terms)) if m not in members]
        spread = math.sqrt(max(variance, 0.0)) if variables in groups else 0.0
        functions.append(AnovaFunction(variables, spread, gcv_after(rise, others)))

    order = np.empty(len(slopes), np.int64)
    costs = np.empty(len(slopes))
    eliminate(inverse, np.ascontiguousarray((factor @ slopes).T), 0.0, order, costs)
    remaining = list(range(len(terms)))
    rise = 0.0
    before = quality.gcv
    for step, (position, cost) in enumerate(zip((order + 1).tolist(), costs.tolist(), strict=True)):
        remaining.remove(position)
        rise += cost
        after = gcv_after(rise, remaining)
        inputs = terms[position].variables
        for variable in inputs:
            importances[0, variable] += cost / len(inputs)
            importances[1, variable] += (after - before) / len(inputs) if before < math.inf else 0
            importances[2, variable] = step + 1
        before = after
    return Effects(
        moments.means,
        tuple(functions),
        importances[0],
        np.maximum(importances[1], 0.0),
        importances[2],
        condition_number(moments),
        moments.pieces,
    )


def condition_number(moments: Moments) -> float:
    gram = moments.covariance + np.outer(moments.means, moments.means)
    lengths = np.sqrt(np.diag(gram).clip(1e-300))  # an override may be 0 on every row
    eigenvalues = np.linalg.eigvalsh(gram / lengths / lengths[:, None])
    return float(eigenvalues[-1] / eigenvalues[0]) if eigenvalues[0] > 0 else math.inf
