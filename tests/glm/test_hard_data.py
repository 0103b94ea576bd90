"""Rare events, wide ranges, outliers and noise, under each loss."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from problems import bends, hinge, used_inputs
from scipy import stats
from scipy.special import expit
from sklearn.exceptions import ConvergenceWarning

from pymars import MARS, MARSCV, MARSClassifier, MARSClassifierCV

ROWS = np.arange(2000)
NOISE = {
    "squared_error": ({}, lambda rng: rng.normal(size=1000)),
    "huber": ({"loss": "huber"}, lambda rng: rng.standard_t(3, 1000)),
    "absolute_error": ({"loss": "absolute_error"}, lambda rng: rng.normal(size=1000)),
    "far quantile": ({"loss": "quantile", "quantile": 0.99}, lambda rng: rng.normal(size=500)),
    "poisson": ({"loss": "poisson"}, lambda rng: rng.poisson(3, 1000)),
    "rare counts": ({"loss": "poisson"}, lambda rng: (ROWS < 10) * 1),
    "gamma": ({"loss": "gamma"}, lambda rng: rng.exponential(size=1000)),
    "rare amounts": ({"loss": "tweedie"}, lambda rng: (ROWS < 10) * rng.gamma(2, 500, 2000)),
    "two classes": (None, lambda rng: ROWS < 900),
    "a rare class": (None, lambda rng: ROWS < 10),
    "one positive": (None, lambda rng: ROWS[:300] < 1),
    "three classes": (None, lambda rng: ROWS[:900] % 3),
}


@pytest.mark.parametrize("tuned", [False, True])
@pytest.mark.parametrize(("options", "draw"), NOISE.values(), ids=NOISE)
def test_pure_noise_gives_the_constant(options, draw, tuned):
    regressor, classifier = (MARSCV, MARSClassifierCV) if tuned else (MARS, MARSClassifier)
    estimator = classifier(15, 1) if options is None else regressor(15, 1, **options)
    sizes = []
    for rng in map(np.random.default_rng, range(3 if tuned else 6)):
        y = draw(rng)
        sizes.append(len(estimator.fit(rng.random((len(y), 5)), y).coefficients_))
    is_rare = min(np.mean(y == 0), np.mean(y != 0)) < 0.01 < np.mean(y == 0) or "quantile" in (
        options or ()
    )
    assert max(sizes) == 1 if is_rare else np.median(sizes) <= 1.5
    assert max(sizes) <= 3


@pytest.mark.parametrize("largest", [1e5, 1e9])
@pytest.mark.parametrize("loss", ["poisson", "tweedie"])
def test_each_level_gets_its_mean_however_wide_the_range(largest, loss):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"level": rng.choice(list("abc"), 900)})
    y = pd.Series(rng.poisson(X["level"].map({"a": 5, "b": 30, "c": largest})))
    means = y.groupby(X["level"]).transform("mean")
    assert_allclose(MARS(loss=loss, shrinkage=False).fit(X, y).predict(X), means)
    assert_allclose(MARS(loss=loss).fit(X, y).predict(X), means, rtol=1e-3)


def test_the_empty_tails_of_a_histogram_are_near_zero():
    counts, edges = np.histogram(np.random.default_rng(0).normal(size=10**5), 200, (-15, 15))
    x = edges[:-1, None]
    model = MARS(loss="poisson").fit(x, counts)
    assert model.predict(x[np.abs(x[:, 0]) > 6]).max() < 0.2
    assert model.score(x, counts) > 0.999


def test_a_fold_without_events_is_no_error():
    X = np.random.default_rng(0).random((200, 3))
    assert_allclose(MARSCV(loss="poisson").fit(X, 4 * (ROWS[:200] == 7)).predict(X), 0.02)


@pytest.mark.parametrize("size", [999_999_999, -1e300])
@pytest.mark.parametrize("loss", ["huber", "absolute_error"])
@pytest.mark.parametrize("estimator", [MARS, MARSCV])
def test_outliers_of_any_size_leave_the_clean_fit(estimator, loss, size):
    X, signal, rng = bends(1000)
    y = np.where(ROWS[:1000] < 5, size, signal + 0.1 * rng.normal(size=1000))
    assert np.abs(estimator(12, 1, loss=loss).fit(X, y).predict(X) - signal).max() < 0.2


@pytest.mark.parametrize("loss", ["huber", "absolute_error"])
def test_a_robust_fit_reaches_far_rows_that_an_input_explains(loss):
    X, signal, _ = bends()
    X[:, 3] = X[:, 3] > 0.8
    y = signal + 1e9 * X[:, 3] + 0.1 * np.random.default_rng(1).normal(size=len(X))
    assert np.abs(MARS(12, loss=loss).fit(X, y).predict(X) - y).max() < 0.5


def test_aic_keeps_a_modest_effect_that_bic_drops():
    X = np.column_stack([ROWS % 2, ROWS // 2 % 2])
    y = np.tile(np.random.default_rng(0).exponential(size=500), (4, 1)).T.ravel()
    y = y * np.exp(0.15 * X[:, 0])  # every cell has the same draws, so this is the whole gain
    models = {
        c: MARS(loss="gamma", criterion=c, shrinkage=False).fit(X, y)
        for c in ("auto", "bic", "gcv", "aic")
    }
    assert [used_inputs(model) for model in models.values()] == [set(), set(), {0}, {0}]
    assert "AIC" in str(models["aic"].summary())


@pytest.mark.parametrize(("criterion", "charge"), [("aic", 2), ("bic", np.log(600))])
def test_information_criteria_rank_sizes_as_their_formulas_do(criterion, charge):
    X, signal, rng = bends()
    model = MARS(penalty=0, criterion=criterion).fit(X, signal + rng.normal(size=600))
    history = model.pruning_history_
    scores = 600 * np.log(history["rss"]) + charge * history["n_terms"]
    assert len(model.coefficients_) == history["n_terms"][scores.idxmin()]


@pytest.mark.parametrize("degree", [1, 2])
def test_a_rare_gap_scores_as_a_typical_value(degree):
    rng = np.random.default_rng(0)
    X = rng.random((3000, 2))
    y = rng.random(3000) < expit(-3 + 6 * hinge(0.8 - X[:, 0]) * (0.5 + X[:, 1]))
    X[:8, 0] = np.nan
    model = MARSClassifier(max_degree=degree).fit(X, y)
    with_gap, typical = model.decision_function([[np.nan, 0.7], [np.nanmedian(X[:, 0]), 0.7]])
    assert with_gap == pytest.approx(typical, abs=0.01)
    assert "A missing value counts as the median" in str(model.summary())


@pytest.mark.parametrize("loss", ["poisson", "tweedie"])
def test_intervals_keep_the_zeros_along_the_whole_range(loss):
    rng = np.random.default_rng(0)
    X = rng.random((24_000, 2))
    y = rng.poisson(0.1 * 15 ** X[:, 0])
    y = y if loss == "poisson" else rng.gamma(3 * y + 1e-300, 100) * (y > 0)
    model = MARSCV(8, 1, loss=loss).fit(X[:4000], y[:4000])
    low, high = model.predict_interval(X[4000:]).T

    def coverage(low, high):
        inside = pd.Series((low <= y[4000:]) & (y[4000:] <= high))
        return inside.groupby(X[4000:, 0] // 0.1).mean()

    most = 0.985
    if loss == "poisson":
        assert (np.r_[low, high] % 1 == 0).all()
        # Counts come in steps, so at a low mean even the true 90% interval covers more.
        most = np.maximum(most, coverage(*stats.poisson.interval(0.9, 0.1 * 15 ** X[4000:, 0])))
    assert coverage(low, high).between(0.87, most).all()


def test_many_classes_reach_the_maximum_of_the_likelihood():
    X, signal, rng = bends(2000)
    scores = np.outer(signal, np.linspace(-2, 2, 8)) + rng.gumbel(size=(2000, 8))
    y = scores.argmax(axis=1)
    model = MARSClassifier(8, shrinkage=False).fit(X, y)
    errors = np.eye(8)[y] - model.predict_proba(X)
    assert used_inputs(model) == {0, 1, 2}
    assert np.abs(model.transform(X).T @ errors).max() < 0.3  # what the prior is worth


def test_too_many_outputs_are_refused():
    X = np.random.default_rng(0).random((1000, 2))
    with pytest.raises(ValueError, match="300 classes, and the limit is 250"):
        MARSClassifier().fit(X, ROWS[:1000] % 300)
    with pytest.raises(ValueError, match="251 responses"):
        MARS(loss="poisson").fit(X, np.ones((1000, 251)))


def test_a_fit_that_did_not_converge_says_so(monkeypatch):
    monkeypatch.setattr("pymars._glm.newton._MAX_STEPS", 1)
    X, signal, rng = bends()
    with pytest.warns(ConvergenceWarning):
        model = MARS(5, loss="poisson", pruning="none").fit(X, rng.poisson(np.exp(4 * signal)))
    assert "did not converge" in str(model.summary())
