"""The terms, the ANOVA functions, the inputs and their Sobol indices, each as a data frame."""

import math
import warnings
from collections.abc import Mapping
from itertools import combinations

import numpy as np
import pandas as pd

from pymars._inspection.parts import function_label, table_with, variance_shares
from pymars._model.anova import piece_of
from pymars._model.effects import group_by_inputs
from pymars._model.equation import Equation
from pymars._model.model import Model
from pymars._model.terms import Names
from pymars._numeric.arrays import Floats
from pymars.exceptions import ApproximationWarning

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(16)  # exact for polynomials to degree 31
_PANELS = 64  # besides those between the corners, for factors that are not polynomials
_MAX_PANELS = 10_007  # over many cycles; a prime, so that they do not keep step with any


def terms(model: Model) -> pd.DataFrame:
    names = Names(model.columns, model.terms)
    labels = ["coefficient"]
    if model.response.is_matrix:
        labels = [f"coefficient[{output}]" for output in model.output_names]
    return pd.DataFrame(
        {
            "term": [names.term(term) for term in model.terms],
            **dict(zip(labels, model.coefficients.T, strict=True)),
            "degree": [term.degree for term in model.terms],
            "inputs": [tuple(model.columns[j].name for j in t.variables) for t in model.terms],
        }
    )


def anova(model: Model) -> pd.DataFrame:
    functions = model.functions
    members = group_by_inputs(model.terms)
    costs = {function.variables: function.gcv_without for function in model.effects.functions}
    return pd.DataFrame(
        {
            "degree": np.array([len(inputs) for inputs in functions], dtype=int),
            "n_terms": np.array([len(members.get(inputs, ())) for inputs in functions], dtype=int),
            "std": np.array([function.spread for function in functions.values()]),
            "gcv_without": np.array([costs[inputs] for inputs in functions]),
        },
        index=pd.Index([function_label(model, inputs) for inputs in functions], name="function"),
    ).sort_values("std", ascending=False, kind="stable")


def importances(model: Model) -> pd.DataFrame:
    effects = model.effects
    return pd.DataFrame(
        {
            "share": variance_shares(model),
            "rss": effects.shares,
            "gcv": effects.gcv_importance / (effects.gcv_importance.sum() or 1.0),
            "subsets": effects.subset_counts.astype(int),
        },
        index=pd.Index([column.name for column in model.columns], name="input"),
    ).sort_values(["share", "subsets"], ascending=False, kind="stable")


def interaction_strengths(model: Model) -> pd.DataFrame:
    functions = model.functions
    spreads: dict[tuple[int, int], float] = {}
    for inputs, function in functions.items():
        for pair in combinations(inputs, 2):
            spreads[pair] = math.hypot(spreads.get(pair, 0.0), function.spread)
    pairs = sorted(spreads, key=lambda pair: -spreads[pair])
    std = np.array([spreads[pair] for pair in pairs])
    total = math.hypot(*(function.spread for function in functions.values())) or 1.0
    return pd.DataFrame(
        {
            "first": [model.columns[j].name for j, _ in pairs],
            "second": [model.columns[j].name for _, j in pairs],
            "std": std,
            "share": (std / total) ** 2,
        }
    )


def sobol(model: Model, bounds: Mapping[int, tuple[float, float]]) -> pd.DataFrame:
    """`bounds` are encoded. An input without any follows the training rows."""
    products = {j: _factor_products(model, j, bounds.get(j)) for j in model.used}
    # The intercept is the first term, so the first row has the factors' means.
    squares = {j: np.outer(product[0], product[0]) for j, product in products.items()}
    coefficients = model.coefficients[1:]
    ones = np.ones((len(model.terms),) * 2)

    def variance(matrix: Floats) -> Floats:
        return np.asarray((coefficients * (matrix[1:, 1:] @ coefficients)).sum(axis=0))

    def product(matrices: dict[int, Floats], without: int | None = None) -> Floats:
        result = ones.copy()
        for j in matrices.keys() - {without}:
            result *= matrices[j]
        return result

    whole = variance(product(products) - product(squares))
    indices = np.zeros((len(model.columns), len(whole), 2))
    for j in model.used:
        for k, others in enumerate((squares, products)):
            indices[j, :, k] = variance((products[j] - squares[j]) * product(others, without=j))
    indices = np.clip(indices / np.where(whole > 0, whole, np.inf)[:, None], 0, 1)
    index = pd.Index([column.name for column in model.columns], name="input")
    if model.response.is_matrix:
        index = pd.MultiIndex.from_product([index, model.output_names], names=["input", "output"])
    return pd.DataFrame(indices.reshape(-1, 2), index, ["first", "total"])


def _factor_products(model: Model, variable: int, bounds: tuple[float, float] | None) -> Floats:
    """The mean product of each two terms' factors on one input."""
    column = model.columns[variable]
    if bounds is None and model.piece_moments is not None:
        return model.piece_moments.factor_products(list(range(len(model.terms))), variable)
    factors = tuple(piece_of(term, (variable,)) for term in model.terms)
    if column.is_categorical:
        values = np.arange(len(column.levels) + 1.0)
        weights = np.array(column.shares)
        weights = np.append(weights, 1 - weights.sum())
    elif bounds is not None:
        corners = [x for term in factors for factor in term.hinges for x in factor._breaks]
        turns = max([1, *((bounds[1] - bounds[0]) / cycle.period for cycle in column.cycles)])
        even = np.linspace(*bounds, min(int(_PANELS * turns), _MAX_PANELS) + 1)
        edges = np.union1d(even, np.clip([*corners, *column.limits], *bounds))
        values = (edges[:-1, None] + np.diff(edges)[:, None] * (_NODES + 1) / 2).ravel()
        weights = np.outer(np.diff(edges), _WEIGHTS).ravel()
    else:
        warnings.warn(
            f"This model lacks the moments of {column.name!r}, so its Sobol indices rest on that "
            "column's quantiles. Give its bounds, or fit the model again.",
            ApproximationWarning,
            stacklevel=2,
        )
        values = np.quantile(column.quantiles, np.linspace(0.0005, 0.9995, 1000))
        weights = np.ones(len(values))
    equation = Equation(model.columns, factors, model.coefficients)
    design = equation.design(equation.prepare(table_with(model, {variable: values})))
    return np.asarray(design.T * (weights / weights.sum()) @ design)
