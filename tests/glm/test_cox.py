"""Cox's loss, against statsmodels' PHReg, R's coxph and sums over the risk sets."""

import shutil
import subprocess

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from export_runners import absent
from numpy.testing import assert_allclose
from problems import used_inputs
from statsmodels.duration.hazard_regression import PHReg
from statsmodels.duration.survfunc import SurvfuncRight

import pymars
from pymars import MARS, MARSCV, BoostedMARS, SparseMARS


def cohort(n_rows=600, seed=0, unit=None, late=False):
    """With a hazard of exp(signal) at all times. Times are rounded up to any `unit`."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.random((n_rows, 3)), columns=["age", "dose", "idle"])
    X["stage"] = rng.choice(["a", "b", "c"], n_rows)
    signal = 4 * np.maximum(X["age"] - 0.5, 0) - X["dose"] + 0.7 * (X["stage"] == "c")
    failure, censoring = rng.exponential(np.exp(-signal)), rng.exponential(1.5, n_rows)
    y = pd.DataFrame({"time": np.minimum(failure, censoring), "event": failure < censoring})
    if late:
        y["start"] = rng.exponential(0.5, n_rows) * (rng.random(n_rows) < 0.5)
        y["time"] += y["start"]
    if unit:
        y["time"] = np.ceil(y["time"] / unit) * unit
    return X, y, signal


def adjusted(X, y, *weights, **options):
    return MARS(5, loss="cox", keep_features=["age", "dose", "stage"], **options).fit(
        X, y, *weights
    )


@pytest.mark.parametrize("shrinkage", ["auto", False])
@pytest.mark.parametrize("late", [False, True])
@pytest.mark.parametrize("unit", [None, 0.25])
def test_fixed_terms_are_those_of_statsmodels(unit, late, shrinkage):
    X, y, _ = cohort(unit=unit, late=late)
    model = adjusted(X, y, shrinkage=shrinkage)
    design = model.transform(X)[:, 1:]
    expected = PHReg(y["time"], design, y["event"], y.get("start"), ties="efron").fit()
    assert_allclose(model.coefficients_[1:], expected.params, rtol=2e-6)
    assert np.log(model.predict(X)).mean() == pytest.approx(0, abs=1e-6)


COXPH = """library(survival); d <- read.csv(file("stdin"))
f <- coxph(Surv(start, time, event) ~ age + dose + stage, d, weights = w, eps = 1e-11)
s <- summary(survfit(f, d[1, ]), times = c(0.5, 1, 2))$surv
cat(sprintf("%.12g", c(coef(f), s, concordance(f)$concordance)))"""


def has_survival():
    command = ["Rscript", "-e", "library(survival)"]
    return shutil.which("Rscript") and not subprocess.run(command, capture_output=True).returncode


def test_weights_ties_and_late_entry_are_as_in_r():
    if not has_survival():
        absent("R's survival package")
    X, y, _ = cohort(unit=0.1, late=True)
    weights = np.random.default_rng(1).uniform(0.2, 3, len(X))
    table = X.join(y.astype({"event": int})).assign(w=weights).to_csv()
    printed = subprocess.check_output(["Rscript", "-e", COXPH], input=table, text=True)
    model = adjusted(X, y, weights)
    curve = model.predict_survival(X.head(1), [0.5, 1, 2])[0]
    ours = [*model.coefficients_[1:], *curve, model.score(X, y, weights)]
    assert_allclose(ours, np.array(printed.split(), float), rtol=1e-5)


def test_counts_are_repeated_rows():
    X, y, _ = cohort(200, unit=0.2)
    counts = np.random.default_rng(0).integers(0, 4, 200)
    rows = np.arange(200).repeat(counts)
    counted = adjusted(X, y, counts, weight_type="frequency")
    repeated = adjusted(X.iloc[rows], y.iloc[rows])
    assert_allclose(counted.predict_survival(X, [1]), repeated.predict_survival(X, [1]), rtol=1e-5)


def test_the_score_is_harrells_c():
    X, y, _ = cohort(150, unit=0.3, late=True)
    model = MARS(3, loss="cox", keep_features=["stage"]).fit(X, y)
    risk, (time, event, start) = model.predict(X), (y[name].to_numpy() for name in y)
    outlasts = (time > time[:, None]) | ((time == time[:, None]) & ~event)
    pairs = event[:, None] & outlasts & (start < time[:, None])
    wins = (1 + np.sign(risk[:, None] - risk)) / 2
    assert model.score(X, y) == pytest.approx(wins[pairs].mean())


@pytest.mark.parametrize(
    "estimator",
    [
        MARS(loss="cox"),
        MARS(12, loss="cox", max_degree=2, refine=True),
        MARS(loss="cox", smooth=True),
        MARS(loss="cox", monotonic_cst={"age": 1}, convex_cst={"age": 1}),
        MARSCV(12, 2, loss="cox"),
    ],
    ids=["plain", "refined", "smooth", "constrained", "tuned"],
)
def test_the_search_finds_the_hazard_and_the_curves(estimator, tmp_path):
    X, y, signal = cohort(3000)
    estimator.fit(X, y).save(tmp_path / "model.json")
    model, times = pymars.load(tmp_path / "model.json"), np.array([0, 0.2, 1])
    assert {0, 1, 3} <= used_inputs(model)
    assert np.std(np.log(model.predict(X)) - signal) < 0.12
    truth = np.exp(-np.outer(np.exp(signal), times))
    assert np.abs(model.predict_survival(X, times) - truth).mean() < 0.015
    constant = model.prune(n_terms=1).predict_survival(X.head(1), times)[0]
    assert_allclose(constant, truth.mean(axis=0), atol=0.025)
    assert "Cox" in str(model.summary())
    assert 1 not in used_inputs(model.refit(X, y, drop=["dose"]))


def test_noise_gives_the_constant():
    sizes = []
    for seed in range(10):
        X, y, _ = cohort(400, seed)
        sizes.append(len(MARS(loss="cox").fit(X[::-1], y).coefficients_))
    assert sizes.count(1) >= 8


def test_many_levels_get_a_table():
    rng = np.random.default_rng(0)
    sites, frailties = rng.integers(0, 60, 3000), rng.normal(0, 0.5, 60)
    X = pd.DataFrame({"site": pd.Categorical(sites), "x": rng.random(3000)})
    y = pd.DataFrame({"time": rng.exponential(np.exp(-frailties[sites] - X["x"])), "event": 1})
    model = MARS(loss="cox").fit(X, y)
    assert "table(site)" in set(model.terms()["term"])
    assert np.std(np.log(model.predict(X)) - frailties[sites] - X["x"]) < 0.17


def test_dask_and_a_structured_array_give_the_same_model():
    X, y, _ = cohort(900, unit=0.05)
    model = MARS(9, loss="cox").fit(X, y)
    fields = np.array([*zip(y["event"], y["time"], strict=True)], [("died", "?"), ("days", "f8")])
    assert_allclose(MARS(9, loss="cox").fit(X, fields).predict(X), model.predict(X))
    parts = [dd.from_pandas(frame, npartitions=3) for frame in (X, y)]
    spread = MARS(9, loss="cox").fit(*parts)
    assert_allclose(spread.predict_survival(X, [1]), model.predict_survival(X, [1]), rtol=1e-5)
    assert model.predict_survival(parts[0], [1, 2]).compute().shape == (900, 2)
    assert pymars.evaluate(model, *parts).metrics == pytest.approx(
        pymars.evaluate(model, X, y).metrics
    )


def test_an_evaluation_is_calibrated_at_its_horizon():
    model, (X, y, _) = MARS(loss="cox").fit(*cohort(4000)[:2]), cohort(4000, 1)
    found = pymars.evaluate(model, X, y, horizon=0.8)
    curve = SurvfuncRight(y["time"], y["event"])
    at = curve.surv_times.searchsorted(0.8) - 1
    whole = found.calibration(bins=1).iloc[0]
    assert_allclose(
        whole[["observed", "std_error"]], [1 - curve.surv_prob[at], curve.surv_prob_se[at]]
    )
    assert found.metrics["predicted_risk"] == pytest.approx(
        1 - model.predict_survival(X, 0.8).mean()
    )
    assert found.metrics["c_index"] == model.score(X, y)
    slope = PHReg(y["time"], np.log(model.predict(X)), y["event"], ties="efron").fit().params[0]
    assert found.metrics["calibration_slope"] == pytest.approx(slope, rel=1e-5)
    assert_allclose(*found.calibration()[["predicted", "observed"]].T.to_numpy(), atol=0.05)
    assert_allclose(found.by("stage")["ratio"], 1, atol=0.1)
    assert "C-index" in repr(found)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda y: y.assign(time=y["time"] - 1), "'time' must not be negative"),
        (lambda y: y.assign(event=0), "at least one event"),
        (lambda y: y.assign(event=y["event"] + 1), "'event' must be 1"),
        (lambda y: y.assign(start=y["time"]), "'start' must be before"),
        (lambda y: y.assign(time=np.nan), "'time' contains NaN"),
        (lambda y: y.rename(columns={"event": "status"}), "its columns are"),
        (lambda y: y["time"], "must be a data frame"),
    ],
)
def test_a_response_that_cannot_be_is_refused(change, message):
    X, y, _ = cohort(50)
    with pytest.raises(ValueError, match=message):
        MARS(loss="cox").fit(X, change(y))


def test_what_does_not_apply_is_refused():
    X, y, _ = cohort(50)
    for estimator in SparseMARS, BoostedMARS:
        with pytest.raises(ValueError, match="use MARS or MARSCV"):
            estimator(loss="cox").fit(X, y)
    with pytest.raises(ValueError, match="use predict_survival"):
        MARS(loss="cox").fit(X, y).calibrate(X, y)
    with pytest.raises(ValueError, match="loss='cox'"):
        MARS().fit(X, y["time"]).predict_survival(X, [1])
