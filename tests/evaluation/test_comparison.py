"""`compare`, against scikit-learn's metrics and the spread over fresh samples."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from cards import portfolio
from numpy.testing import assert_allclose
from sklearn import metrics

import pymars
from pymars import MARS, MARSClassifier, compare, plots

X, Y = portfolio(whole=True, n=1500)
RNG = np.random.default_rng(1)
YEARS, WEIGHTS = RNG.uniform(0.2, 1, 1500), RNG.uniform(0, 3, 1500).round()
CLAIMS = RNG.binomial(Y, YEARS)


def test_a_model_against_the_predictions_in_force():
    model = MARS(loss="poisson").fit(X, CLAIMS, offset=np.log(YEARS))
    rates = {"first": np.where(X["new"], 14.0, 10.0), "second": model.predict(X, 0)}
    rows = {"offset": np.log(YEARS), "sample_weight": WEIGHTS}
    found = compare(rates["first"] * YEARS, model, X.assign(other=1), CLAIMS, **rows)
    for side, rate in rates.items():
        deviance = metrics.mean_poisson_deviance(CLAIMS, rate * YEARS, sample_weight=WEIGHTS)
        assert found.metrics.loc["loss", side] == pytest.approx(deviance)
    assert found.metrics.loc["loss", "upper"] < 0
    assert "The second has the lower loss" in str(found)

    lift, totals = found.double_lift(4), pd.DataFrame(rates).mul(YEARS * WEIGHTS, axis=0)
    assert_allclose(lift[["actual", "first", "second"]].sum(), [CLAIMS @ WEIGHTS, *totals.sum()])
    assert_allclose(lift["exposure"], YEARS @ WEIGHTS / 4, rtol=0.15)
    assert (lift["second"] / lift["first"]).is_monotonic_increasing
    moves, rises = found.dislocation([0, 0.1]), rates["second"] >= 1.1 * rates["first"]
    assert moves["share"].iloc[-1] == pytest.approx(np.average(rises, weights=YEARS * WEIGHTS))
    assert_allclose(plots.dislocation(found, [0, 0.1]).containers[0].datavalues, moves["share"])
    assert_allclose(
        plots.double_lift(found, 4).lines[0].get_xydata()[:, 1], lift["actual"] / lift["exposure"]
    )
    plt.close("all")


@pytest.mark.parametrize(
    ("estimator", "y"),
    [
        (MARS(), Y - 20),
        (MARS(loss="huber"), Y),
        (MARS(loss="negative_binomial"), Y**2),
        (MARS(loss="quantile", quantile=0.8), Y),
        (MARS(loss="cox"), pd.DataFrame({"time": 100 - Y, "event": YEARS > 0.4})),
        (MARSClassifier(), np.where(Y > 12, "bad", "good")),
        (MARSClassifier(), np.digitize(Y, [9, 14])),
        (MARSClassifier(ordinal=True), np.digitize(Y, [9, 14])),
    ],
    ids=lambda value: str(value)[:40] if hasattr(value, "fit") else "",
)
def test_the_metrics_are_those_of_evaluate(estimator, y):
    model = estimator.set_params(max_terms=8).fit(X, y)
    found = compare(model, model.prune(n_terms=2), X, y, sample_weight=WEIGHTS)
    alone = pymars.evaluate(model, X, y, sample_weight=WEIGHTS).metrics
    shared = found.metrics["first"].drop("ratio", errors="ignore")
    assert_allclose(shared, [alone[name] for name in shared.index], rtol=1e-6)
    assert found.metrics.loc["loss", "lower"] > 0
    assert_allclose(*found.double_lift()[["first", "second"]].sum(), rtol=0.15)
    assert found.dislocation()["share"].sum() == pytest.approx(1)
    assert "<table" in found._repr_html_()


def test_two_vectors_of_probabilities():
    bad, first, second = Y > 12, RNG.random(1500), 1 - np.exp(-Y / 12 * RNG.random(1500))
    found = compare(first, second, None, bad).metrics
    assert found.loc["auc", "second"] == pytest.approx(metrics.roc_auc_score(bad, second))
    assert found.loc["loss", "first"] == pytest.approx(metrics.log_loss(bad, first))


def test_probabilities_of_several_classes_go_by_their_labels():
    y = np.digitize(Y, [9, 14])
    chances = MARSClassifier(6).fit(X, y).predict_proba(X)
    found = compare(chances, pd.DataFrame(chances)[[2, 0, 1]], None, y).metrics
    assert_allclose(found.loc["loss", ["first", "second"]], metrics.log_loss(y, chances))
    with pytest.raises(ValueError, match="add up to 1"):
        compare(chances, chances / 2, None, y)


@pytest.mark.parametrize("copies", [1, 4])
def test_standard_errors_match_the_spread_over_samples(copies):
    found = []
    for seed in range(40):
        rng = np.random.default_rng(seed)
        signal, noise = rng.normal(size=(2, 300)).repeat(copies, axis=1)
        y = rng.logistic(size=300).repeat(copies) < 2 * signal
        chances = 1 / (1 + np.exp([-2 * signal, -signal - noise]))
        groups = np.arange(300).repeat(copies) if copies > 1 else None
        found.append(compare(*chances, None, y, groups=groups).metrics)
    by_metric = pd.concat(found).groupby("metric")
    assert_allclose(by_metric["std_error"].mean(), by_metric["difference"].std(), rtol=0.3)


def test_what_cannot_be_compared_is_refused():
    counts, classes = MARS(4, loss="poisson").fit(X, Y), MARSClassifier(4).fit(X, Y > 12)
    for first, second, y, options, words in (
        (counts, Y, None, {}, "needs y"),
        (Y / 999, Y / 999, np.resize(["a", "b", None], 1500), {}, "missing labels"),
        (counts, Y[1:], Y, {}, "second"),
        (counts, np.nan * Y, Y, {}, "second contains NaN"),
        (0 * Y, counts, Y, {}, "first has 1,500 prediction"),
        (classes, Y, Y > 12, {}, "second must hold probabilities"),
        (classes, classes, Y > 12, {"loss": "poisson"}, "loss is for amounts"),
        (classes, classes, Y > 12, {"offset": YEARS}, "offset needs a model"),
        (classes, classes, Y, {}, "not among the classes"),
        (counts, counts, Y, {"groups": 0 * Y}, "two or more different labels"),
        (counts, MARS(2).fit(X, np.c_[Y, Y]), Y, {}, "one response"),
    ):
        with pytest.raises(ValueError, match=words):
            compare(first, second, X, y, **options)
    assert (
        compare(0 * Y, counts, X, Y, loss="squared_error").dislocation().index.name == "difference"
    )
