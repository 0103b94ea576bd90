"""What a column holds is decided once, whichever type or library carries it."""

import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

from pymars import MARS, MARSCV

x = np.linspace(0, 1, 60)
X = pd.DataFrame({"x": x})
CODES = np.arange(60) % 3
HOURS = pd.date_range("2024-03-01", periods=60, freq="h")


@pytest.mark.parametrize(
    "convert", [pd.Series, np.asarray, pd.DataFrame, list, lambda y: pl.Series(y.to_numpy())]
)
def test_a_response_of_durations_is_days(convert):
    y = pd.to_timedelta(3 * x, unit="D")
    model = MARS().fit(X, convert(y))
    assert_allclose(model.predict(X).ravel(), 3 * x, atol=1e-9)
    assert model.score(X, convert(y)) == pytest.approx(1)
    with pytest.raises(ValueError, match="y contains NaN"):
        MARS().fit(X, convert(y.where(x > 0)))


def test_times_of_day_are_days_since_midnight():
    model = MARS().fit(pd.DataFrame({"t": HOURS.time}), HOURS.hour)
    new = pd.DataFrame({"t": [datetime.timedelta(hours=6.5)]})
    assert model.predict(new) == pytest.approx(6.5)


@pytest.mark.parametrize("frame", [pd.DataFrame, lambda t: pl.from_pandas(pd.DataFrame(t))])
def test_a_zone_on_only_one_side_is_reported(frame):
    naive, zoned = frame({"t": HOURS}), frame({"t": HOURS.tz_localize("Asia/Tokyo")})
    for trained, new in ((naive, zoned), (zoned, naive)):
        with pytest.warns(UserWarning, match="'t'.*time zone"):
            MARS().fit(trained, x).predict(new)
    model = MARS().fit(zoned, x)
    elsewhere = HOURS.tz_localize("Asia/Tokyo").tz_convert("Europe/Paris")
    for times in (elsewhere, elsewhere.astype(str)):
        assert_allclose(model.predict(frame({"t": times})), x, atol=1e-9)
    with pytest.warns(UserWarning, match="time zone"):
        model.predict(frame({"t": HOURS.astype(str)}))


@pytest.mark.parametrize("frame", [pl.DataFrame, pa.table])
def test_long_codes_beside_a_gap_stay_exact(frame):
    table = frame({"code": [None, None, *(2**60 + CODES[2:]).tolist()]})
    y = np.where(x < 0.02, 5, CODES)
    model = MARS(categorical_features=["code"]).fit(table, y)
    assert_allclose(model.predict(table), y, atol=1e-9)
    assert str(2**60 + 1) in model.segments("code").index


DAYS = pd.Series(pd.to_datetime("2024-01-01") + pd.to_timedelta(CODES, unit="D"))
SPANS = pd.Series(pd.to_timedelta(CODES * 5, unit="h"))
SHARES = pd.Series((CODES + 1) / 10)
ALIKE = {
    "dates": [DAYS, DAYS.dt.date, DAYS.astype("M8[s]"), DAYS.astype("category")],
    "durations": [SPANS, SPANS.astype(object), (DAYS + SPANS).dt.time],
    "fractions": [SHARES, SHARES.astype("float32"), SHARES.map(lambda v: Decimal(f"{v:.2f}"))],
}


@pytest.mark.parametrize("forms", ALIKE.values(), ids=ALIKE)
def test_a_level_matches_whatever_type_carries_it(forms):
    models = [MARS(categorical_features=[0]).fit(form.to_frame("c"), CODES**2) for form in forms]
    assert len({tuple(model.terms()["term"]) for model in models}) == 1
    for model in models:
        for table in (form.to_frame("c") for form in forms):
            assert_allclose(model.predict(table), CODES**2, atol=1e-9)
            values = [term.evaluate(table) for term in model.basis_functions_]
            assert_allclose(model.coefficients_ @ values, CODES**2, atol=1e-9)


def test_dates_match_levels_that_were_text():
    model = MARS().fit(DAYS.dt.strftime("%Y-%m-%d 00:00:00").to_frame("c"), CODES)
    assert_allclose(model.predict(DAYS.dt.date.to_frame("c")), CODES, atol=1e-9)


def test_numbered_levels_given_as_text_are_refused():
    model = MARS(categorical_features=[0]).fit(pd.DataFrame({"c": CODES}), CODES)
    with pytest.raises(ValueError, match="'c' holds text"):
        model.predict(pd.DataFrame({"c": ["1"]}))


@pytest.mark.parametrize("estimator", [MARS(), MARSCV(5, 1, cv=2)])
@pytest.mark.parametrize("empty", [None, np.nan])
@pytest.mark.parametrize("later", ["late", np.inf, HOURS[0], [1]], ids=str)
def test_an_unused_column_never_blocks_a_prediction(estimator, empty, later):
    model = estimator.fit(X.assign(note=empty, kind="a"), x)
    new = X.assign(note=[later] * 60, kind="b")
    assert_allclose(model.predict(new), x, atol=1e-6)
    assert not model.out_of_range(new).any()
    assert_allclose(model.explain(new).sum(axis=1), x, atol=1e-6)
