"""The trend of a date that has cycles, and rows that fall outside those of training."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.random import default_rng
from scipy.signal import lfilter

from pymars import MARS, HingeFunction
from pymars._model.factors import Linear

CYCLES = {"time": ["day", "week"]}


def load(seed, trend):
    """Half a year of hours to train on and two months to forecast. Errors last for four days."""
    times, memory = pd.date_range("2023-01-02", periods=24 * 240, freq="h"), np.exp(-1 / 96)
    progress = np.arange(len(times)) / (24 * 180)
    truth = 3 * np.sin(np.pi * times.hour / 12) + 2 * (times.day_of_week > 4) + trend(progress)
    noise = lfilter(
        [np.sqrt(1 - memory**2)], [1, -memory], default_rng(seed).normal(size=len(times))
    )
    return pd.DataFrame({"time": times}), np.asarray(truth) + noise, np.asarray(truth), progress < 1


def n_trend_terms(model):
    factors = (term.hinges for term in model.basis_functions_)
    return sum(any(isinstance(f, HingeFunction | Linear) for f in term) for term in factors)


def forecasts(trend, n_seeds=10):
    for seed in range(n_seeds):
        X, y, truth, is_past = load(seed, trend)
        model = MARS(periodic_features=CYCLES).fit(X[is_past], y[is_past])
        yield model, np.sqrt(np.mean((model.predict(X[~is_past]) - truth[~is_past]) ** 2))


def test_spells_of_noise_make_no_trend():
    models, errors = zip(*forecasts(np.zeros_like), strict=True)
    assert sum(n_trend_terms(model) == 0 for model in models) >= 9
    assert np.median(errors) < 0.3


@pytest.mark.parametrize(
    "trend", [lambda t: 6 * t, lambda t: 25 * np.maximum(t - 0.6, 0)], ids=["line", "bend"]
)
def test_a_real_trend_is_followed(trend):
    models, errors = zip(*forecasts(trend), strict=True)
    assert all(1 <= n_trend_terms(model) <= 4 for model in models)
    assert np.median(errors) < 0.12 * trend(1.15)


def test_dask_gives_the_same_trend():
    X, y, _, _ = load(0, lambda t: 6 * t)
    frame = dd.from_pandas(X.assign(y=y), npartitions=3)
    lazy = MARS(10, periodic_features=CYCLES).fit(frame[["time"]], frame["y"])
    expected = MARS(10, periodic_features=CYCLES).fit(X, y)
    np.testing.assert_allclose(lazy.predict(X), expected.predict(X), atol=0.01)


def test_half_a_year_cannot_tell_a_trend_from_the_season():
    X = pd.DataFrame({"time": pd.date_range("2023-01-01", periods=365)})
    y = -np.cos(2 * np.pi * np.arange(365) / 365) + default_rng(0).normal(0, 0.2, 365)
    model = MARS(periodic_features={"time": "year"}).fit(X[:180], y[:180])
    assert n_trend_terms(model) == 0
    assert model.out_of_range(
        X[200:350].assign(time=lambda t: t.time - pd.Timedelta(days=365))
    ).all()


def test_spells_of_noise_make_no_peaks_in_a_year_that_has_not_come_round():
    errors = []
    for seed in range(8):
        X, y, truth, is_past = load(seed, np.zeros_like)
        model = MARS(periodic_features={"time": ["day", "week", "year"]}).fit(
            X[is_past], y[is_past]
        )
        with pytest.warns(UserWarning, match="part of its cycle"):
            errors.append(np.abs(model.predict(X[~is_past]) - truth[~is_past]).mean())
    assert np.median(errors) < 0.3
    assert max(errors) < 2


def test_one_year_shows_a_line_that_no_season_could_make():
    X, days = pd.DataFrame({"time": pd.date_range("2023-01-01", periods=425)}), np.arange(425)
    truth = 0.1 * days + 3 * np.sin(days / 58.13)
    y = truth + default_rng(0).normal(size=425)
    model = MARS(periodic_features={"time": ["week", "year"]}).fit(X[:365], y[:365])
    assert np.abs(model.predict(X[365:]) - truth[365:]).max() < 2


def test_a_weekend_after_training_on_weekdays_is_flagged_once():
    X = pd.DataFrame({"time": pd.date_range("2024-01-01", periods=140)})
    is_weekend = (X.time.dt.day_of_week > 4).to_numpy()
    y = X.time.dt.day_of_week + default_rng(0).normal(0, 0.1, 140)
    model = MARS(periodic_features={"time": "week"}).fit(X[~is_weekend], y[~is_weekend])
    np.testing.assert_array_equal(model.out_of_range(X), is_weekend)
    with pytest.warns(UserWarning, match="'time' falls in a part of its cycle") as caught:
        model.predict(X)
    assert len(caught) == 1


def test_night_after_training_on_office_hours_is_flagged():
    hours = np.tile(np.arange(9.0, 18), 30)[:, None]
    model = MARS(periodic_features={0: 24}).fit(hours, np.sin(hours[:, 0]))
    flags = model.out_of_range([[3.0], [9.0], [12.5], [17.0], [22.0], [33.0]])
    assert flags.tolist() == [True, False, False, False, True, False]


def test_a_code_first_seen_at_prediction_is_flagged_once():
    X = pd.DataFrame(default_rng(0).normal(size=(200, 2)), columns=["a", "b"])
    model, new = MARS().fit(X, X.a + X.b), pd.DataFrame({"a": [0, -999], "b": [0, -999]})
    assert model.out_of_range(new).tolist() == [False, True]
    with pytest.warns(UserWarning, match="'a' has -999.*'b' has -999.*NaN") as caught:
        model.predict(new)
    assert len(caught) == 1


@pytest.mark.parametrize("row", [0, 700, 999])
@pytest.mark.parametrize("order", ["C", "F"])
def test_one_far_value_in_a_long_array_is_noticed(row, order):
    X = np.array(default_rng(0).normal(size=(1000, 2)), order=order)
    model = MARS(3).fit(X, X.sum(axis=1))
    X[row, 1] = 999
    with pytest.warns(UserWarning, match="'x1' has 999"):
        model.predict(X)
