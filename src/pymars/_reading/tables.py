"""The terms, the ANOVA functions and the inputs, each as a data frame."""

import math
from itertools import combinations

import numpy as np
import pandas as pd

from pymars._model.effects import group_by_inputs
from pymars._model.model import Model
from pymars._model.terms import Names
from pymars._reading.parts import function_label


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
    functions, members = model.effects.functions, group_by_inputs(model.terms)
    return pd.DataFrame(
        {
            "degree": np.array([len(f.variables) for f in functions], dtype=int),
            "n_terms": np.array([len(members[f.variables]) for f in functions], dtype=int),
            "std": np.array([f.spread for f in functions]),
            "gcv_without": np.array([f.gcv_without for f in functions]),
        },
        index=pd.Index([function_label(model, f.variables) for f in functions], name="function"),
    ).sort_values("std", ascending=False, kind="stable")


def importances(model: Model) -> pd.DataFrame:
    effects = model.effects
    return pd.DataFrame(
        {
            "rss": effects.shares,
            "gcv": effects.gcv_importance / (effects.gcv_importance.sum() or 1.0),
            "subsets": effects.subset_counts.astype(int),
        },
        index=pd.Index([column.name for column in model.columns], name="input"),
    ).sort_values(["rss", "subsets"], ascending=False, kind="stable")


def interaction_strengths(model: Model) -> pd.DataFrame:
    functions = model.effects.functions
    spreads: dict[tuple[int, int], float] = {}
    for function in functions:
        for pair in combinations(function.variables, 2):
            spreads[pair] = math.hypot(spreads.get(pair, 0.0), function.spread)
    pairs = sorted(spreads, key=lambda pair: -spreads[pair])
    std = np.array([spreads[pair] for pair in pairs])
    total = math.hypot(*(function.spread for function in functions)) or 1.0
    return pd.DataFrame(
        {
            "first": [model.columns[j].name for j, _ in pairs],
            "second": [model.columns[j].name for _, j in pairs],
            "std": std,
            "share": (std / total) ** 2,
        }
    )
