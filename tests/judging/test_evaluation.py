"""`pymars.evaluate`, against scikit-learn and pandas."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from problems import bends
from reading_cases import NAMES, PRICE, case
from sklearn import metrics
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score

from pymars import MARS, evaluate, plots


@pytest.mark.parametrize(
    ("options", "loss", "explained"),
    [
        ({}, metrics.mean_squared_error, metrics.r2_score),
        ({"loss": "absolute_error"}, metrics.mean_absolute_error, metrics.d2_absolute_error_score),
        ({"loss": "poisson"}, metrics.mean_poisson_deviance, None),
        ({"loss": "gamma"}, metrics.mean_gamma_deviance, None),
    ],
)
def test_regression_metrics(options, loss, explained):
    X, signal, rng = bends()
    y, weights = rng.gamma(3, np.exp(signal)), rng.integers(0, 4, 600)
    model = MARS(7, **options).fit(X, y)
    found, predicted = evaluate(model, X, y, sample_weight=weights).metrics, model.predict(X)
    null = loss(y, np.full(600, np.average(y, weights=weights)), sample_weight=weights)
    share = (
        explained(y, predicted, sample_weight=weights) if explained else 1 - found["loss"] / null
    )
    assert found["loss"] == pytest.approx(loss(y, predicted, sample_weight=weights))
    assert found["explained"] == pytest.approx(share, rel=1e-4)
    assert found["r2"] == pytest.approx(model.score(X, y, weights))
    assert 0.2 < found["gini"] < 0.7


def test_classifier_metrics():
    model, X, y, _ = case("binary")
    weights = np.random.default_rng(0).random(len(y))
    found, chances = evaluate(model, X, y, sample_weight=weights).metrics, model.predict_proba(X)
    area = metrics.roc_auc_score(y, chances[:, 1], sample_weight=weights)
    assert_allclose([found["auc"], found["gini"]], [area, 2 * area - 1])
    assert found["loss"] == pytest.approx(metrics.log_loss(y, chances, sample_weight=weights))
    assert "auc" not in evaluate(model, X[y == "no"], y[y == "no"]).metrics


def test_totals_by_any_column_and_by_prediction():
    model, X, y, offset = case("poisson")
    rng = np.random.default_rng(0)
    weights, more = rng.random(300), X.assign(branch=rng.choice(["p", "q"], 300))
    found = evaluate(model, more, y, sample_weight=weights, offset=offset)
    rows = pd.DataFrame({"weight": 1, "actual": y, "expected": model.predict(X, offset)})
    rows = rows.mul(weights, axis=0)
    assert_allclose(found.by("branch")[list(rows)], rows.groupby(more["branch"].to_numpy()).sum())
    for totals in (found.lift(), found.by(PRICE), found.by("day"), found.by(rng.random(300), 3)):
        assert_allclose(totals[list(rows)].sum(), rows.sum())
    assert found.by(PRICE).index[-1] == found.by("shop").index[-1] == "<missing>"
    assert found.lift().eval("expected / exposure").is_monotonic_increasing
    assert_allclose(found.lift()["exposure"], found.lift()["exposure"].mean(), rtol=0.15)


def test_drift_is_zero_on_the_training_rows_and_names_what_moved():
    model, X, y, _ = case("additive")
    assert_allclose(evaluate(model, X, y).drift()[["psi", "outside"]], 0, atol=1e-9)
    moved = evaluate(model, X.assign(a=X["a"] + 2, flag=True), y).drift()
    assert set(moved.query("psi > 0.25").index) == {"a", "flag"}
    assert moved.loc["a", "outside"] == pytest.approx(np.mean(X["a"] + 2 > X["a"].max()))


@pytest.mark.parametrize("name", NAMES)
def test_every_kind_of_model_prints_and_plots(name):
    model, X, y, offset = case(name)
    found = evaluate(model, X, y, offset=offset)
    assert found.metrics["explained"] > (0.3 if name not in ("intercept", "custom") else -1e-9)
    assert f"{found.metrics['loss']:.5g}" in repr(found)
    assert "<b>" not in found._repr_html_()
    for draw, arguments in ((plots.lift, ()), (plots.drift, ()), (plots.actual_expected, [PRICE])):
        assert draw(found, *arguments, ax=Figure().add_subplot()).get_xlabel()


def test_what_cannot_be_judged_is_named():
    model, X, y, offset = case("poisson")
    with pytest.raises(ValueError, match="pass offset"):
        evaluate(model, X, y)
    with pytest.raises(ValueError, match="needs y >= 0"):
        evaluate(model, X, -y, offset=offset)
    with pytest.raises(ValueError, match="Did you mean 'shop'"):
        evaluate(model, X, y, offset=offset).by("shops")
    with pytest.raises(ValueError, match="'maybe', which is not among the classes"):
        evaluate(case("binary").model, X, np.full(300, "maybe"))


def test_offsets_pass_through_cross_validation():
    X, signal, rng = bends()
    offset = rng.normal(size=600)
    y = rng.poisson(np.exp(signal + offset))
    by_hand = [
        MARS(7, loss="poisson")
        .fit(X[a], y[a], offset=offset[a])
        .score(X[b], y[b], offset=offset[b])
        for a, b in KFold(3).split(X)
    ]
    with sklearn.config_context(enable_metadata_routing=True):
        model = MARS(7, loss="poisson").set_fit_request(offset=True).set_score_request(offset=True)
        assert_allclose(cross_val_score(model, X, y, cv=3, params={"offset": offset}), by_hand)
        search = GridSearchCV(model, {"max_terms": [1, 7]}, cv=3).fit(X, y, offset=offset)
    assert search.best_score_ == pytest.approx(np.mean(by_hand))
