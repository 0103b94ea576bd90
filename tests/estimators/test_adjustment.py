"""Kept inputs, contrasts, intervals for modest effects, and intervals from `calibrate`."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from problems import bends, used_inputs

import pymars
from pymars import MARS, MARSCV, BoostedMARS, MARSClassifier


def patients(seed=0, n_rows=600, effect=0.5):
    rng = np.random.default_rng(seed)
    age = rng.normal(60, 10, n_rows)
    X = pd.DataFrame({"age": age, "smokes": rng.random(n_rows) < 0.2 + age / 300})
    X = X.assign(ward=rng.choice(list("abc"), n_rows), idle=rng.random(n_rows))
    return X, effect * X["smokes"] + (age - 60) / 20 + 0.1 * (X["ward"] == "b"), rng


@pytest.mark.parametrize(
    ("estimator", "family"),
    [
        (MARS(), sm.families.Gaussian()),
        (MARS(loss="poisson"), sm.families.Poisson()),
        (MARSClassifier(), sm.families.Binomial()),
    ],
)
def test_kept_inputs_alone_are_statsmodels_estimates(estimator, family):
    X, eta, rng = patients()
    y = rng.poisson(np.exp(eta)).clip(max=1 if isinstance(estimator, MARSClassifier) else 99)
    model = estimator.set_params(keep_features=list(X), linear_features=["age", "idle"]).fit(X, y)
    expected = smf.glm("y ~ age + smokes + ward + idle", X.assign(y=y), family=family).fit().params
    assert model.terms()["term"][3:5].tolist() == ["[ward in {b}]", "[ward in {c}]"]
    assert_allclose(model.coefficients_[1:], expected.iloc[[4, 1, 2, 3, 5]], rtol=1e-5)


@pytest.mark.parametrize("estimator", [MARS(), MARSCV(10, 1, cv=3)])
def test_a_kept_input_stays_and_can_still_bend(estimator):
    X, signal, rng = bends(600)
    y = signal + rng.normal(0, 0.2, 600)
    model = estimator.set_params(keep_features=[0, 3]).fit(X, y)
    assert np.std(model.predict(X) - signal) < 0.06
    assert used_inputs(model.prune(n_terms=3)) == {0, 3}
    assert 3 in used_inputs(model.refit(X, y, knots="round"))
    assert 3 not in used_inputs(model.refit(X, y, drop=[3]).fit(X, y))


def test_a_tuned_model_does_not_shrink_what_is_kept():
    X, _, rng = patients()
    y = rng.random(len(X)) < 0.4
    model = pymars.MARSClassifierCV(8, 1, keep_features=["smokes"]).fit(X, y).prune(n_terms=2)
    expected = sm.Logit(y, model.transform(X)).fit(disp=0).params
    assert_allclose(model.coefficients_, expected, atol=1e-5)


def test_kept_inputs_that_cannot_be_are_refused():
    X, eta, _ = patients()
    with pytest.raises(ValueError, match="keep_features needs max_terms of at least 6"):
        MARS(5, keep_features=list(X)).fit(X, eta)
    with pytest.raises(ValueError, match="keep_features has 'idle'"):
        MARS(keep_features=["age", "idle"]).fit(X.assign(idle=2 * X["age"]), eta)


def test_a_modest_odds_ratio_is_covered_whether_or_not_it_is_in_the_model():
    covered, widths, n_dropped = 0, [], 0
    for seed in range(12):
        X, eta, rng = patients(seed, effect=0.3)
        y = eta + rng.logistic(size=len(X)) > 0
        model = MARSClassifier(7, shrinkage=False).fit(X, y)
        found = pymars.bootstrap(model, X, y, 40).contrast("smokes", [True], coverage=0.95).iloc[0]
        wald = smf.logit("y ~ age + smokes + ward + idle", X.assign(y=1 * y)).fit(disp=0).bse
        covered += found["ratio_lower"] <= np.exp(0.3) <= found["ratio_upper"]
        widths.append((found["upper"] - found["lower"]) / 3.92 / wald["smokes[T.True]"])
        n_dropped += 1 not in used_inputs(model)
    assert n_dropped > 6
    assert covered >= 10
    assert min(widths) > 0.5  # each is from only 20 pairs of halves
    assert 0.9 < np.mean(widths) < 1.4


def test_a_contrast_is_the_effect_less_that_at_the_reference():
    X, eta, rng = patients()
    y = rng.poisson(np.exp(eta))
    model = MARS(loss="poisson").fit(X, y)
    resampled = pymars.bootstrap(model, X, y, 10)
    found = resampled.contrast("age", [50, 60, 70], 60)
    rates = model.predict(X.iloc[[0] * 3].assign(age=[50, 60, 70]))
    assert_allclose(found["ratio"], rates / rates[1])
    assert_allclose(found.iloc[1, 1:], [0, 0, 0, 1, 1, 1])
    assert resampled.contrast("ward").attrs["reference"] == "a"
    assert resampled.contrast("age").attrs["reference"] == pytest.approx(X["age"].median(), abs=0.1)
    with pytest.raises(ValueError, match="reference must be a level of 'ward'"):
        resampled.contrast("ward", reference="z")
    assert "ratio" not in pymars.bootstrap(MARS().fit(X, y), X, y, 4).contrast("age")


def test_more_inputs_than_the_rows_afford_all_get_intervals():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(120, 40))).add_prefix("x")
    X["town"] = rng.choice(list("abcdefghijklmnop"), 120)
    y = 2 * X["x0"] + rng.normal(size=120)
    resampled = pymars.bootstrap(MARS(7).fit(X, y), X, y, 30)
    found = pd.concat([resampled.contrast(j, [1], 0) for j in range(1, 40)])
    assert np.mean((found["lower"] <= 0) & (found["upper"] >= 0)) > 0.8
    assert (found["upper"] - found["lower"]).between(0.12, 0.9).all()
    assert (resampled.band("town").eval("upper - lower") > 0.1).all()


@pytest.mark.parametrize("estimator", [MARS(), MARS(loss="poisson"), BoostedMARS(5, 0.5)])
def test_calibrated_intervals_cover_new_rows(estimator, tmp_path):
    X, signal, rng = bends(8000)
    y = rng.poisson(np.exp(2 + signal))
    model = estimator.fit(X[:1000], y[:1000])
    calibrated = model.calibrate(X[1000:3000], y[1000:3000])
    calibrated.save(tmp_path / "model.json")
    low, high = pymars.load(tmp_path / "model.json").predict_interval(X[3000:]).T
    assert 0.87 < np.mean((low <= y[3000:]) & (y[3000:] <= high)) < 0.93
    assert_allclose(calibrated.predict(X), model.predict(X))
    assert not hasattr(model, "predict_interval")


def test_an_edited_and_loaded_model_is_calibrated_and_pruned(tmp_path):
    X, signal, rng = bends(6000)
    y = signal + rng.normal(size=6000) * (0.1 + X[:, 3])
    MARS().fit(X[:900], y[:900]).refit(X[:900], y[:900], drop=[1]).save(tmp_path / "model.json")
    calibrated = pymars.load(tmp_path / "model.json").calibrate(X[900:3000], y[900:3000])
    calibrated.save(tmp_path / "model.json", keep_unused=True)
    for model in pymars.load(tmp_path / "model.json"), calibrated.prune(n_terms=2):
        low, high = model.predict_interval(X[3000:]).T
        assert 0.87 < np.mean((low <= y[3000:]) & (y[3000:] <= high)) < 0.93
