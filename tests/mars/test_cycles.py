"""Effects that repeat, from the search to every way of reading them."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from problems import PERIODS, cyclic_table

import pymars
from pymars import MARS, MARSCV, export, plots
from pymars._data.cycles import CALENDAR, Cycle


@pytest.fixture(scope="module")
def data():
    return cyclic_table(3000)


@pytest.fixture(scope="module")
def model(data):
    return MARS(max_degree=2, periodic_features=PERIODS).fit(*data)


@pytest.mark.parametrize("zone", ["Europe/Paris", "Australia/Lord_Howe", "America/St_Johns", "UTC"])
def test_positions_are_those_of_the_local_clock(zone):
    times = pd.date_range("2022-12-25", "2024-01-05", freq="30min", tz=zone)
    days = ((times - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1)).to_numpy()
    hours, weekdays = (Cycle(name, CALENDAR[name], zone).position(days) for name in ("day", "week"))
    np.testing.assert_allclose((hours - times.hour - times.minute / 60 + 12) % 24, 12)
    np.testing.assert_array_equal(weekdays, [own.weekday() for own in times])


def test_each_step_takes_the_best_peak_by_least_squares():
    rng = np.random.default_rng(0)
    x = rng.integers(0, 48, 500) * 7.5
    y = np.exp(3 * np.cos(np.radians(x - 350))) + (x > 200) + rng.normal(size=500)
    model = MARS(5, periodic_features={0: 360}, pruning="none").fit(x[:, None], y)
    away = np.abs((x - 7.5 * np.arange(48)[:, None] + 180) % 360 - 180)
    widths = 7.5 * np.array([2, 3, 4, 6, 8, 12, 16, 20, 24])
    peaks = np.vstack([np.cos(np.pi / 2 * np.minimum(away / w, 1)) ** 2 for w in widths])
    design = model.transform(x[:, None])
    for size in range(1, 5):
        best = min(
            np.linalg.lstsq(np.c_[design[:, :size], own], y)[1].sum() or np.inf for own in peaks
        )
        assert model.forward_history_["rss"][size] <= best * (1 + 1e-9)


def test_later_rows_are_forecast_across_daylight_saving(model):
    X, truth = cyclic_table(2000, seed=1, start="2024-01-01", noise=0)
    assert np.std(model.predict(X) - truth) < 0.1
    elsewhere = X.assign(time=X.time.dt.tz_convert("Asia/Tokyo"))
    np.testing.assert_array_equal(model.predict(elsewhere), model.predict(X))
    text = str(model.summary())
    assert "peak(time hour of day; 19 +/- " in text
    assert "[time day of week in {Sat, Sun}]" in text


@pytest.mark.parametrize("extrapolation", ["clip", "auto"])
def test_an_effect_joins_up_and_is_never_clipped(data, extrapolation):
    X, y = data
    model = MARS(periodic_features=PERIODS, extrapolation=extrapolation).fit(X, y)
    turned = X.assign(angle=X.angle - 720)
    np.testing.assert_allclose(model.predict(turned), model.predict(X))
    assert not model.out_of_range(turned).any()
    np.testing.assert_allclose(*model.effect("angle", [1e-9, 360 - 1e-9])["effect"], atol=1e-8)


def test_each_cycle_can_be_read_alone(model, data):
    week = model.effect("time", cycle="week").set_index("value")["effect"]
    assert week["Sat"] - week["Tue"] == pytest.approx(-2 - 3 * np.sqrt(8 * np.pi) / 24, abs=0.05)
    assert week.mean() == pytest.approx(0, abs=1e-9)
    day = model.effect("time", range(24), cycle="day")
    assert day["value"][day["effect"].idxmax()] == 19
    trend = model.effect("time", ["2022-06-01 00:00Z", "2023-06-01 00:00Z"], cycle="trend")
    assert np.ptp(trend["effect"]) == pytest.approx(365 / 500, abs=0.05)
    band = pymars.bootstrap(model, *data, 4).band("time", cycle="week")
    np.testing.assert_allclose(band["effect"], week)
    assert (band["upper"] - band["lower"]).between(1e-6, 0.3).all()
    labels = {ax.get_xlabel() for ax in plots.overview(model, *data).axes}
    assert {"time", "time hour of day", "time day of week", "time day of year", "angle"} <= labels
    with pytest.raises(ValueError, match=r"cycle must be one of \[360.0\]"):
        model.effect("angle", cycle="day")


def test_slopes_and_parts_add_up(model, data):
    X = data[0].head(50)
    X = X.assign(time=X.time + pd.Timedelta(minutes=10))
    np.testing.assert_allclose(model.explain(X).sum(axis=1), model.predict(X))
    for j, (step, size) in enumerate([(pd.Timedelta(seconds=1), 1 / 86400), (1e-4, 1e-4)]):
        ahead, behind = (X.assign(**{X.columns[j]: X.iloc[:, j] + s}) for s in (step, -step))
        slopes = (model.predict(ahead) - model.predict(behind)) / (2 * size)
        np.testing.assert_allclose(model.predict_deriv(X)[:, j], slopes, atol=1e-3)


def test_sobol_agrees_with_sampling(model, data):
    X = cyclic_table(50_000, seed=2)[0]
    share = model.effect("angle", X.angle)["effect"].var() / model.predict(X).var()
    for bounds in (None, {"time": (X.time.min(), X.time.max()), "angle": (0, 360)}):
        assert model.sobol(bounds)["first"]["angle"] == pytest.approx(share, rel=0.1)


def test_terms_read_back_and_survive_saving(model, data, tmp_path):
    terms = model.terms()["term"][1:].tolist()
    rebuilt = MARS(1, periodic_features=PERIODS).fit(*data).refit(*data, add=terms)
    np.testing.assert_allclose(rebuilt.predict(data[0]), model.predict(data[0]))
    model.save(tmp_path / "model.json")
    for twin in (pymars.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(twin.predict(data[0]), model.predict(data[0]))
        assert twin.periodic_features == PERIODS


def test_dask_finds_the_same_terms(model, data):
    frame = dd.from_pandas(data[0].assign(y=data[1]), 3)
    twin = MARS(max_degree=2, periodic_features=PERIODS).fit(frame[["time", "angle"]], frame["y"])
    assert twin.terms()["term"].tolist() == model.terms()["term"].tolist()


@pytest.mark.parametrize(
    "estimator",
    [
        MARS(loss="poisson"),
        MARS(loss="quantile", quantile=0.6),
        MARS(smooth=True, refine=True),
        MARSCV(12, 2, cv=2, smooth=True),
        MARSCV(12, 1, cv="forward"),
        pymars.SparseMARS(),
        pymars.BoostedMARS(5, 0.8),
        pymars.MARSClassifier(),
    ],
    ids=repr,
)
def test_every_estimator_and_loss_finds_the_cycles_despite_gaps(estimator):
    X, y = cyclic_table(600)
    X.loc[:9, "time"], X.loc[5:19, "angle"] = pd.NaT, np.nan
    y = y > y.median() if isinstance(estimator, pymars.MARSClassifier) else y
    assert estimator.set_params(periodic_features=PERIODS).fit(X, y).score(X[20:], y[20:]) > 0.75
    assert np.isfinite(estimator.explain(X).to_numpy()).all()


def test_a_monotone_input_is_not_multiplied_by_a_cycle(data):
    X = data[0].assign(speed=np.linspace(0, 1, 3000))
    y = X.speed * np.cos(np.radians(X.angle))
    model = MARS(max_degree=2, periodic_features=PERIODS, monotonic_cst={"speed": 1}).fit(X, y)
    assert model.predict_deriv(X)[:, 2].min() >= 0
    with pytest.raises(ValueError, match=r"monotonic_cst on 'speed' .* periodic_features"):
        model.refit(X, y, add=["speed * peak(angle mod 360; 0 +/- 90)"])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"periodic_features": ["angle"]}, "must be a dict"),
        ({"periodic_features": {"angle": "day"}}, "'angle' must be a number above 0; got 'day'"),
        ({"periodic_features": {"angle": 0}}, "above 0"),
        ({"periodic_features": {"time": "month"}}, "'day' or 'week' or 'year'"),
        ({"categorical_features": ["angle"]}, "'angle' is neither"),
        ({"monotonic_cst": {"time": 1}}, "both periodic_features and monotonic_cst"),
        ({"linear_features": ["angle"]}, "both periodic_features and linear_features"),
        ({"knots": {"angle": [90]}}, "both periodic_features and knots"),
        ({"keep_terms": ["max(0, angle - 90)"]}, "'angle' repeats, so write a peak"),
        ({"keep_terms": ["peak(angle mod 24; 1 +/- 1)"]}, "no cycle 'mod 24'"),
        ({"keep_terms": ["peak(angle mod 360; 0 +/- 200)"]}, "at most 180"),
        ({"keep_terms": ["[time day of week in {Sa}]"]}, "'Sa' is not one of Mon"),
    ],
)
def test_refusals(data, options, words):
    with pytest.raises(ValueError, match=words):
        MARS(**{"periodic_features": PERIODS} | options).fit(*data)


def test_a_rating_table_follows_an_angle_but_refuses_a_calendar(data):
    X, y = data
    by_angle = MARS(loss="gamma", periodic_features={"angle": 360}).fit(X[["angle"]], y)
    assert 0 < export.to_rating_table(by_angle).attrs["max_error"] < 0.05
    with pytest.raises(ValueError, match="Bands of 'time' cannot follow its cycles"):
        export.to_rating_table(MARS(loss="gamma", periodic_features=PERIODS).fit(X, y))


def test_a_counted_cycle_gets_round_peaks_and_any_period_reads_back():
    days = np.arange(700.0)[:, None]
    weekly = MARS(periodic_features={0: 7}).fit(days, days[:, 0] % 7 > 4)
    assert weekly.terms()["term"].tolist() == ["intercept", "peak(x0 mod 7; 5.5 +/- 1.5)"]
    wave = np.sin(days[:, 0] + 0.3)
    turning = MARS(periodic_features={0: 2 * np.pi}).fit(days, wave)
    terms = turning.terms()["term"][1:]
    assert turning.refit(days, wave, drop=[0], add=terms).score(days, wave) > 1 - 1e-9
