"""Proportional odds, against statsmodels' OrderedModel."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from problems import bends
from scipy.special import expit
from sklearn.metrics import log_loss
from statsmodels.miscmodels.ordinal_model import OrderedModel

import pymars
from pymars import MARSClassifier, MARSClassifierCV

GRADES, CUTS = ["none", "mild", "bad", "awful"], np.array([0.0, 1.5, 4.0])


def graded(n_rows=1500, strength=2):
    X, signal, rng = bends(n_rows)
    codes = CUTS.searchsorted(strength * signal + rng.logistic(size=n_rows))
    chances = np.diff(expit(CUTS - strength * signal[:, None]), prepend=0, append=1)
    y = pd.Series(pd.Categorical.from_codes(codes, GRADES, ordered=True), name="pain")
    return pd.DataFrame(X, columns=list("abcd")), y, chances


@pytest.mark.parametrize("strength", [0.5, 6])
def test_fixed_terms_are_those_of_statsmodels(strength):
    X, y, _ = graded(strength=strength)
    model = MARSClassifier(5, ordinal=True, keep_features=list(X)).fit(X, y)
    expected = OrderedModel(y, X, distr="logit").fit(method="newton", disp=0)
    assert list(model.classes_) == GRADES
    assert_allclose(model.coefficients_[1:], expected.params[:4], atol=1e-5)
    assert_allclose(model.predict_proba(X), expected.predict(X), atol=1e-6)
    below = expit(model.cuts_ - model.decision_function(X)[:, None])
    assert_allclose(model.predict_proba(X).cumsum(axis=1)[:, :-1], below)


@pytest.mark.parametrize(
    "estimator",
    [
        MARSClassifier(ordinal=True),
        MARSClassifier(ordinal=True, monotonic_cst={"a": 1}, max_degree=2),
        MARSClassifierCV(10, 1, ordinal=True, cv=3),
    ],
    ids=["plain", "monotone", "tuned"],
)
def test_the_search_finds_the_chances(estimator, tmp_path):
    X, y, chances = graded()
    estimator.fit(X, y).save(tmp_path / "model.json")
    model = pymars.load(tmp_path / "model.json")
    assert np.abs(model.predict_proba(X) - chances).mean() < 0.03
    shares = y.value_counts(normalize=True, sort=False)
    assert_allclose(model.prune(n_terms=1).predict_proba(X)[0], shares, atol=1e-6)
    assert list(model.refit(X, y.astype(str)).classes_) == GRADES
    assert "none < mild < bad < awful" in str(model.summary())
    found = pymars.evaluate(model, X, y).metrics
    assert found["loss"] == pytest.approx(log_loss(y.cat.codes, model.predict_proba(X)))
    assert found["accuracy"] == pytest.approx(np.mean(model.predict(X) == y))


def test_weights_and_dask():
    X, y, _ = graded(400)
    counts = np.random.default_rng(0).integers(1, 4, 400)
    rows, options = np.arange(400).repeat(counts), {"ordinal": True, "keep_features": list(X)}
    counted = MARSClassifier(5, **options).fit(X, y, counts)
    table = dd.from_pandas(X.assign(y=y).iloc[rows].reset_index(drop=True), npartitions=3)
    spread = MARSClassifier(5, **options).fit(table[list(X)], table["y"])
    assert_allclose(spread.predict_proba(X), counted.predict_proba(X), atol=1e-6)


def test_the_order_must_be_known():
    X, y, _ = graded(200)
    with pytest.raises(ValueError, match="order of the classes"):
        MARSClassifier(ordinal=True).fit(X, y.astype(str))
    two = MARSClassifier(ordinal=True).fit(X, y.where(y == "none", "mild"))
    assert list(two.classes_) == ["none", "mild"]
    assert_allclose(two.predict_proba(X), MARSClassifier().fit(X, y.cat.codes > 0).predict_proba(X))


def test_separated_and_lone_classes_stay_finite():
    X, _, _ = graded(200)
    y = np.append((3 * X["a"][1:]).astype(int), 7)
    X = X.iloc[[*range(1, 200), 0]]
    for estimator in MARSClassifier(ordinal=True), MARSClassifierCV(6, 1, ordinal=True):
        assert estimator.fit(X, y).score(X, y) > 0.9
        assert np.isfinite(estimator.predict_log_proba(X)).all()
