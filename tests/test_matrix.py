"""Every estimator against every kind of column, loss and output, and every way out of the model.

Each cell works, or is refused with the error that a table below lists.
"""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from export_cases import Case
from export_runners import query_duckdb, run_python, table_script
from problems import used_inputs
from sklearn.base import is_classifier
from summaries import terms_not_in_summary

import pymars
from pymars import export
from pymars._glm.losses import LOSSES as NAMED_LOSSES
from pymars.compat import Earth
from pymars.losses import CustomLoss

N = 300
RNG = np.random.default_rng(0)
LEVELS = RNG.integers(0, 4, (3, N))
SHARES = RNG.random((4, N))
GAPS, FLAGS = SHARES[1] > 0.8, SHARES[2] > 0.5
# Each kind's values, and their effect on the response.
COLUMNS = {
    "number": (SHARES[0], abs(2 * SHARES[0] - 1)),
    "gaps": (np.where(GAPS, np.nan, SHARES[1]), np.where(GAPS, 0, SHARES[1] / 0.8)),
    "boolean": (FLAGS, FLAGS),
    "date": (pd.to_datetime(19000 + (700 * SHARES[3]).astype(int), unit="D"), SHARES[3]),
    "text": (np.array(["a", "b", "c", "d"])[LEVELS[0]], LEVELS[0] % 2),
    "ordered": (pd.Categorical.from_codes(LEVELS[1], list("SMLX"), ordered=True), LEVELS[1] > 1),
    "codes": (10 * LEVELS[2], LEVELS[2] % 2),
}
NOISE = RNG.normal(0, 0.05, (2, N))
WEIGHTS = 0.5 + RNG.random(N)

ESTIMATORS = {
    "MARS": {"max_terms": 17, "max_degree": 2},
    "SparseMARS": {"max_terms": 17, "regularization": 0.01},
    "BoostedMARS": {"max_terms": 9, "n_boosters": 3, "learning_rate": 0.8},
    "MARSCV": {"max_terms": 17, "max_degree": 1, "cv": 2},
    "MARSClassifier": {"max_terms": 17, "max_degree": 2},
    "MARSClassifierCV": {"max_terms": 17, "max_degree": 1, "cv": 2},
    "Earth": {"max_terms": 17, "allow_missing": True},
}
CLASSIFIERS = ["MARSClassifier", "MARSClassifierCV"]
REGRESSORS = [name for name in ESTIMATORS if name not in CLASSIFIERS]
LOSSES = {name: {"loss": name} for name in NAMED_LOSSES if name != "cox"} | {
    "quantile": {"loss": "quantile", "quantile": 0.7},
    "custom": {
        "loss": CustomLoss(
            lambda y, p: np.hypot(1, p - y), lambda y, p: (p - y) / np.hypot(1, p - y)
        )
    },
    "default": {},
}
RESPONSES, CLASSES = ["one response", "two responses"], ["two classes", "three classes"]

# Estimators, the losses, columns or outputs that they refuse, and how. The first match holds.
REFUSALS = [
    ([*CLASSIFIERS, "Earth"], [*NAMED_LOSSES, "custom"], TypeError, "argument 'loss'"),
    (["Earth"], ["date"], ValueError, "'date' holds dates.*use pymars.MARS"),
    (["Earth"], ["text", "ordered"], ValueError, "'{}' holds text"),
    (REGRESSORS, CLASSES, ValueError, "For labels, use MARSClassifier"),
    (CLASSIFIERS, ["one response"], ValueError, "Unknown label type: continuous"),
    (CLASSIFIERS, ["two responses"], ValueError, r"y should be a 1d array.*\(300, 2\)"),
]
# The estimator or loss, the way out that it refuses, and how.
CLOSED_WAYS = {
    ("custom", "save"): (ValueError, "CustomLoss is Python code.*use pickle"),
    ("Earth", "explain"): (AttributeError, "no attribute 'explain'"),
    ("Earth", "save"): (AttributeError, "no attribute 'save'"),
    ("Earth", "sql"): (TypeError, "from an Earth, its mars_"),
    ("Earth", "python"): (TypeError, "from an Earth, its mars_"),
}


def problem(kinds, output):
    X = pd.DataFrame({kind: COLUMNS[kind][0] for kind in kinds})
    signal = 2 + sum(COLUMNS[kind][1] for kind in kinds)
    y = signal + NOISE[0]
    if output in CLASSES:
        cuts = [0.5] if output == "two classes" else [1 / 3, 2 / 3]
        return X, np.array(["low", "mid", "top"])[np.digitize(y, np.quantile(y, cuts))]
    return X, y if output == "one response" else np.column_stack([y, 50 * (11 - signal + NOISE[1])])


def fit(name, loss, X, y):
    options = ESTIMATORS[name] | LOSSES[loss]
    if name == "Earth":  # as in py-earth, codes are amounts whatever their dtype
        marked = X.astype({"codes": "category"}) if "codes" in X else X
        return Earth(**options).fit(marked, y, WEIGHTS)
    marked = ["codes"] if "codes" in X else None
    return getattr(pymars, name)(categorical_features=marked, **options).fit(X, y, WEIGHTS)


def scores(model, X):
    return (model.decision_function if is_classifier(model) else model.predict)(X)


def linear(model, X):
    family = NAMED_LOSSES.get(getattr(model, "loss", None))
    return (family.link(scores(model, X)) if family else scores(model, X)).reshape(len(X), -1)


def check_transform(model, X, path):
    coefficients = model.coef_.T if isinstance(model, Earth) else model.coefficients_
    found = model.transform(X) @ coefficients
    np.testing.assert_allclose(found.reshape(len(X), -1), linear(model, X), atol=1e-8)


def check_explain(model, X, path):
    parts, truth = model.explain(X).to_numpy(), linear(model, X)
    np.testing.assert_allclose(parts.reshape(len(X), -1, truth.shape[1]).sum(1), truth, atol=1e-8)


def check_slopes(model, X, path):
    # Knots are training values, so move off them before taking differences.
    steps = {"number": 1e-6, "gaps": 1e-6, "date": pd.Timedelta(minutes=1)}
    X = X.assign(**{kind: X[kind] + 2 * step for kind, step in steps.items() if kind in X})
    slopes = np.atleast_3d(model.predict_deriv(X))
    for j, kind in enumerate(X):
        if kind in steps:
            rise = scores(model, X.assign(**{kind: X[kind] + steps[kind]})) - scores(model, X)
            slope = rise.reshape(len(X), -1) / (1 / 1440 if kind == "date" else steps[kind])
            np.testing.assert_allclose(slopes[:, j], slope, rtol=1e-3, atol=1e-5)
        elif kind != "boolean" and not isinstance(model, Earth):
            assert not slopes[:, j].any()


def check_summary(model, X, path):
    assert terms_not_in_summary(model) == []


def check_saved(model, X, path):
    model.save(path)
    loaded = pymars.load(path)
    np.testing.assert_array_equal(scores(loaded, X), scores(model, X))
    assert str(loaded.summary()) == str(model.summary())
    assert export.to_sql(loaded, "data") == export.to_sql(model, "data")


def check_sql(model, X, path):
    sql = export.to_sql(model, "data", "duckdb")
    assert_same(query_duckdb(table_script(X), sql), Case(model, X).expected())


def check_python(model, X, path):
    case = Case(model, X)
    assert_same(run_python(case, None), case.expected())


def assert_same(found, truth):
    found = found.set_axis(truth.columns, axis=1)
    pd.testing.assert_frame_equal(found, truth, check_dtype=False, rtol=1e-9, atol=1e-9)


WAYS_OUT = {
    "transform": check_transform,
    "explain": check_explain,
    "predict_deriv": check_slopes,
    "summary": check_summary,
    "save": check_saved,
    "sql": check_sql,
    "python": check_python,
}


def cells():
    """Each estimator, loss and output on all the columns at once, and then each column alone."""
    for name, loss, output in product(ESTIMATORS, LOSSES, RESPONSES + CLASSES):
        if loss == "default" and name not in (*CLASSIFIERS, "Earth"):
            continue  # the same as squared_error
        kinds = ("number", "gaps", "boolean") if name == "Earth" else tuple(COLUMNS)
        yield pytest.param(name, loss, output, kinds, id=f"{name}-{loss}-{output}")
    for name, kind in product(ESTIMATORS, COLUMNS):
        output = "two classes" if name in CLASSIFIERS else "one response"
        yield pytest.param(name, "default", output, (kind,), id=f"{name}-{kind}")


@pytest.mark.parametrize(("name", "loss", "output", "kinds"), list(cells()))
def test_cell(name, loss, output, kinds, tmp_path):
    X, y = problem(kinds, output)
    if loss == "binomial" and output in RESPONSES:
        y = y / (1.2 * y.max(axis=0))
    for names, refused, error, words in REFUSALS:
        if name in names and (causes := {loss, output, *kinds}.intersection(refused)):
            with pytest.raises(error, match=words.format(*causes)):
                fit(name, loss, X, y)
            return

    model = fit(name, loss, X, y)
    inner = getattr(model, "mars_", model)
    assert used_inputs(inner) == set(range(len(kinds)))
    assert model.score(X, y) > 0.85

    rows, path = X.head(30), tmp_path / "model.json"
    for way, check in WAYS_OUT.items():
        if closed := CLOSED_WAYS.get((name, way)) or CLOSED_WAYS.get((loss, way)):
            with pytest.raises(closed[0], match=closed[1]):
                check(model, rows, path)
            if inner is not model:  # what Earth lacks, its mars_ has
                check(inner, rows, path)
        else:
            check(model, rows, path)
