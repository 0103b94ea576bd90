"""Models with steps, special values and tables of levels."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd

from pymars import MARS
from pymars._estimators.fitted import model_of, with_model
from pymars._model.anova import Pieces
from pymars._model.equation import Compiler
from pymars.basis import BasisFunction, LevelTable

# One far from the amounts, one among them, and one that no integer type holds.
CODES = {"income": [-999, 0], "depth": [-1e30]}
# Knots that a format can round to the wrong side, and one that the plots show.
KEPT = [
    "[depth >= 1.0123456789012369]",
    "[when < 2024-03-05 07:11:13.251]",
    "[wait >= 0.1]",
    "[income >= 20]",
]
START = pd.Timestamp("2024-01-01")


def jumpy_table(n=400, seed=0):
    rng = np.random.default_rng(seed)
    income = rng.choice([-999, 0, np.nan, 1], n, p=[0.1, 0.1, 0.1, 0.7])
    X = pd.DataFrame(
        {
            "age": rng.integers(16, 60, n),
            "income": np.where(income == 1, rng.uniform(-10, 30, n), income),
            "depth": np.where(rng.random(n) < 0.1, -1e30, rng.uniform(1, 2, n)),
            "when": START + pd.to_timedelta(rng.integers(0, 3e7, n), "s"),
            "wait": pd.to_timedelta(rng.integers(0, 80_000, n), "s"),
        }
    )
    amount = X.income.mask(X.income.isin(CODES["income"]))
    y = 5 + 2 * (X.age >= 21) + np.maximum(amount.fillna(10) - 5, 0) / 10 + (amount >= 20)
    y += 3 * (X.income == -999) - (X.income == 0) + X.income.isna() / 2
    y += (X.depth >= 1.3) * (1 + (X.age >= 21)) + (X.depth < 0)
    y += (X.when >= START + pd.Timedelta(days=100)) + (X.wait < pd.Timedelta(hours=9))
    return X, y + rng.normal(0, 0.05, n)


@cache
def jumpy_model(**options):
    model = MARS(24, 2, step_features="all", special_values=CODES, keep_terms=KEPT, **options)
    return model.fit(*jumpy_table())


def rows_at_jumps(model):
    """A row on each step's knot and one just below it, and then odd cells."""
    X, pairs = jumpy_table()[0].astype({"age": float}), []
    for j, knot in steps_in(model):
        name, near = X.columns[j], np.array([knot - 1e-10, knot])
        if X[name].dtype.kind in "mM":
            near = pd.to_timedelta(round(knot * 86_400_000) - np.array([1, 0]), "ms")
            near = pd.Timestamp(0) + near if name == "when" else near
        pairs.append(X[:2].assign(**{name: near}))
    odd = X[:6].assign(
        age=[21, 20, 0, 200, 21, 20],
        income=[-999, 0, np.nan, -998, 1e-9, 500],
        depth=[-1e30, np.nan, 0, 9, -1e30, 1.5],
    )
    odd.loc[0, ["when", "wait"]] = pd.NaT
    return pd.concat([*pairs, odd], ignore_index=True)


def steps_in(model):
    factors = (factor for term in model.basis_functions_ for factor in term.hinges)
    return sorted({(f.variable, f.knot) for f in factors if f._kind == "step"})


def with_table(estimator, X, name, spread=1.0, values=None):
    """The estimator with a table, by default of random values. X is its training rows."""
    model = model_of(estimator)
    j = model.position(name, "name")
    levels = model.columns[j].levels
    if values is None:
        values = np.random.default_rng(j).normal(0, spread, len(levels)).tolist()
    table = LevelTable(j, levels, tuple(values), spread, len(levels) / 2)
    terms = (*model.terms, BasisFunction([table]))
    coefficients = np.vstack([model.coefficients, np.full(len(model.output_names), 0.98)])
    model = replace(model, terms=terms, coefficients=coefficients, path=None)

    pieces, rows = Pieces(terms), model.prepare(model.encode(X))
    design = Compiler(model.columns)(pieces.terms).design(np.array(rows.T, order="C"))
    moments = replace(
        model.moments,
        means=design[: len(terms)].mean(axis=1),
        covariance=np.cov(design[: len(terms)], bias=True),
        information=None,
        pieces=(design @ design.T / len(X))[pieces.stored],
    )
    return with_model(estimator, replace(model, moments=moments))


@cache
def postcodes(n_levels, **options):
    """A model with a table of so many levels, and its training rows."""
    rng = np.random.default_rng(0)
    levels = [f"P{k:05}" for k in range(n_levels)]
    X = pd.DataFrame({"x": rng.uniform(0, 4, 2 * n_levels), "postcode": levels * 2})
    y = 1 + np.abs(X.x - 2) + rng.normal(0, 0.1, len(X))
    # Fitted on one level, so that the search has none to try.
    estimator = MARS(3, **options).fit(X.assign(postcode="P"), y)
    x, postcode = (model := model_of(estimator)).columns
    shares = (1 / n_levels,) * n_levels
    postcode = replace(postcode, levels=(*levels, None), shares=(*shares, 0.0))
    estimator = with_model(estimator, replace(model, columns=(x, postcode)))
    return with_table(estimator, X, "postcode", spread=0.5), X
