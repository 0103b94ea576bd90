"""`pymars.evaluate`, against scikit-learn and pandas."""

import re

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from problems import bends
from reading_cases import NAMES, PRICE, case
from scipy.special import expit
from sklearn import metrics
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score

from pymars import MARS, MARSClassifier, bootstrap, evaluate, plots
from pymars._glm.losses import LOSSES
from pymars.losses import CustomLoss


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


def psi(before, after):
    before, after = np.array(before), np.array(after)
    return (after - before) @ np.log(after / before)


def drift_between(before, after):
    model = MARS(3).fit(pd.DataFrame({"x": before}), before == before[-1])
    return evaluate(model, pd.DataFrame({"x": after}), after == before[-1]).drift().loc["x", "psi"]


@pytest.mark.parametrize("pair", [(False, True), (True, False), (0.0, 1.0), (1, 0)], ids=str)
def test_a_flag_drifts_as_its_mirror_image_does(pair):
    before, after = np.repeat(pair, [40, 960]), np.repeat(pair, 500)
    assert drift_between(before, after) == pytest.approx(psi([0.04, 0.96], [0.5, 0.5]))
    assert drift_between(before, before) == pytest.approx(0, abs=1e-12)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_number_that_leaves_its_cap_or_floor_drifts(sign):
    def capped(n_free):
        return sign * np.append(np.linspace(0, 99.5, n_free), np.full(1000 - n_free, 100))

    expected = psi([0.04, 0.96], [0.5, 0.5])
    assert drift_between(capped(40), capped(500)) == pytest.approx(expected, rel=0.15)
    assert drift_between(capped(40), capped(40)) == pytest.approx(0, abs=1e-12)


def test_many_small_levels_drift_only_if_they_move():
    rng = np.random.default_rng(0)
    levels = np.array([f"shop {k}" for k in range(200)])
    before = levels.repeat(10)
    assert drift_between(before, np.full(2000, levels[-1])) > 2
    assert drift_between(before, rng.choice(levels, 2000)) < 0.02
    ratings = 10.0 * rng.integers(0, 4, (2, 2000))
    assert drift_between(*ratings) < 0.02


@pytest.mark.parametrize("common", [0.0, 0.5, 1.0])
def test_a_common_value_has_a_band_to_itself(common):
    X, y, rng = bends(1000)
    values = np.where(np.arange(1000) < 930, common, rng.random(1000))
    totals = evaluate(MARS(3).fit(X, y), X, y).by(values)
    assert [weight for band, weight in totals["weight"].items() if common in band] == [930]
    assert totals["weight"].sum() == 1000


def test_a_constant_response_has_nothing_to_explain():
    for name, label in (("binary", "no"), ("binary", "yes"), ("classes", 1)):
        model, X, y, _ = case(name)
        assert np.isnan(evaluate(model, X[y == label], y[y == label]).metrics["explained"])


def test_ties_count_as_below_a_quantile():
    rng = np.random.default_rng(2)
    X, y = rng.random((500, 1)), np.where(np.arange(500) < 300, 0, rng.gamma(2, 100, 500))
    model = MARS(1, loss="quantile", quantile=[0.1, 0.5, 0.9]).fit(X, y)
    found = evaluate(model, X, y).metrics
    assert_allclose([found[f"below_{q}"] for q in model.quantile], [0.6, 0.6, 0.9], atol=0.003)


def test_responses_are_matched_by_name():
    model, X, y, _ = case("responses")
    swapped = y.iloc[:, ::-1]
    assert_allclose(model.refit(X, swapped).coefficients_, model.coefficients_, atol=1e-8)
    for responses in (swapped, pl.from_pandas(swapped), y.set_axis(["p", "q"], axis=1)):
        assert model.score(X, responses) == pytest.approx(model.score(X, y))
        assert evaluate(model, X, responses).metrics == evaluate(model, X, y).metrics
    bounds = [bootstrap(model, X, given, 2).mean_interval(X) for given in (y, swapped)]
    assert_allclose(*bounds)
    axes = [plots.residuals(model, X, given, ax=Figure().add_subplot()) for given in (y, swapped)]
    assert_allclose(*(ax.lines[0].get_ydata() for ax in axes))
    with pytest.raises(ValueError, match="lacks the response 'u'"):
        model.score(X, swapped.rename(columns={"u": "w"}))


@pytest.mark.parametrize(
    "model",
    [
        *(MARS(5, loss=loss) for loss in sorted(LOSSES)),
        MARS(5, loss="quantile", quantile=[0.2, 0.8]),
        MARS(5, loss=CustomLoss(lambda y, p: (y - p) ** 2, lambda y, p: 2 * (p - y))),
        MARSClassifier(5),
    ],
    ids=lambda model: str(getattr(model, "loss", "classes"))[:17],
)
def test_the_cost_of_an_edit_is_in_the_loss_that_evaluate_gives(model):
    X, signal, rng = bends(300)
    y = expit(signal + rng.normal(size=300))
    y = y > np.median(y) if isinstance(model, MARSClassifier) else y
    y = pd.DataFrame({"time": y, "event": 1}) if getattr(model, "loss", None) == "cox" else y
    edited = model.fit(X, y).refit(X, y, add=["max(0, x1 - 0.123)"])
    shown = float(re.search(r"mean loss (\S+) on these rows", str(edited.summary()))[1])
    assert shown == pytest.approx(evaluate(edited, X, y).metrics["loss"], rel=1e-3)
