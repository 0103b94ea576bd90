"""Every estimator and loss, on every kind of column, through every way out of the model."""

import numpy as np
import pytest
from problems import mixed_table

import pymars
from pymars import export

QUICK = {"max_terms": 9, "max_degree": 2}
REGRESSORS = {
    "MARS": QUICK,
    "SparseMARS": {**QUICK, "regularization": 0.01},
    "BoostedMARS": {"max_terms": 5, "n_boosters": 4, "learning_rate": 0.7},
    "MARSCV": {"max_terms": 9, "max_degree": 1, "cv": 2},
}
LOSSES = ["squared_error", "absolute_error", "huber", "quantile", "poisson", "gamma", "tweedie"]
TABLE, SIGNAL, RNG = mixed_table(250)
Y = (1 + SIGNAL) * RNG.gamma(400, 1 / 400, len(SIGNAL))
WEIGHTS = 0.5 + RNG.random(len(SIGNAL))


def check_ways_out(model, linear, path):
    reasons = model.explain(TABLE).to_numpy()
    np.testing.assert_allclose(
        reasons.sum(axis=1), linear.reshape(len(TABLE), -1).sum(axis=1), atol=1e-9
    )
    np.testing.assert_allclose(model.transform(TABLE) @ model.coefficients_, linear, atol=1e-9)
    model.save(path)
    loaded = pymars.load(path)
    np.testing.assert_array_equal(loaded.predict(TABLE), model.predict(TABLE))
    assert str(loaded.summary()) == str(model.summary())
    assert export.to_sql(loaded, "rows") == export.to_sql(model, "rows")


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("name", REGRESSORS)
def test_regressors(name, loss, tmp_path):
    for y in (Y, np.column_stack([Y, 50 * Y])):
        model = getattr(pymars, name)(loss=loss, **REGRESSORS[name]).fit(TABLE, y, WEIGHTS)
        assert model.score(TABLE, y) > 0.55
        predicted = model.predict(TABLE)
        linear = np.log(predicted) if loss in LOSSES[4:] else predicted
        check_ways_out(model, linear, tmp_path / "model.json")


@pytest.mark.parametrize("edges", [[3.3], [3, 4]])
@pytest.mark.parametrize(
    ("name", "options"), [("MARSClassifier", {}), ("MARSClassifierCV", {"cv": 2})]
)
def test_classifiers(name, options, edges, tmp_path):
    labels = np.array(["low", "mid", "top"])[np.digitize(Y, edges)]
    model = getattr(pymars, name)(**QUICK, **options).fit(TABLE, labels, WEIGHTS)
    assert model.score(TABLE, labels) > 0.7
    check_ways_out(model, model.decision_function(TABLE), tmp_path / "model.json")
