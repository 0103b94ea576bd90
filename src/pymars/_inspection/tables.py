"""The terms, the ANOVA functions and the inputs, each as a data frame."""

import math
from itertools import combinations

import numpy as np
import pandas as pd

from pymars._inspection.parts import function_label, variance_shares
from pymars._model.effects import group_by_inputs
from pymars._model.model import Model
from pymars._model.terms import Names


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
