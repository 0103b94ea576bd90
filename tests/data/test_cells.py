"""What a column holds is decided once, whichever type or library carries it."""

import datetime
from decimal import Decimal
from zoneinfo import ZoneInfo

import dask.dataframe as dd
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
def test_times_with_no_zone_are_read_in_the_training_zone(frame):
    zoned = HOURS.tz_localize("Asia/Tokyo")
    model = MARS().fit(frame({"t": zoned}), x)
    elsewhere = zoned.tz_convert("Europe/Paris")
    mixed = [*elsewhere[:30].astype(str), *HOURS[30:].astype(str)]
    for times in (HOURS, HOURS.astype(str), elsewhere, elsewhere.astype(str), mixed):
        assert_allclose(model.predict(frame({"t": times})), x, atol=1e-9)
    assert_allclose(
        model.refit(frame({"t": HOURS}), x).coefficients_, model.coefficients_, atol=1e-9
    )


@pytest.mark.parametrize("zone", ["Europe/Paris", "America/Sao_Paulo", "Australia/Lord_Howe"])
def test_a_repeated_or_skipped_time_takes_its_later_reading(zone):
    clock = pd.date_range("2018-01-01", "2019-01-01", freq="30min")
    ends = pd.date_range("2018-01-01", "2019-01-01", periods=60, tz=zone)
    model = MARS().fit(pd.DataFrame({"t": ends}), [end.timestamp() for end in ends])
    expected = [
        max(time.replace(tzinfo=ZoneInfo(zone), fold=fold).timestamp() for fold in (0, 1))
        for time in clock.to_pydatetime()
    ]
    assert_allclose(model.predict(pd.DataFrame({"t": clock})), expected, rtol=0, atol=1)


def test_levels_that_are_times_follow_the_training_zone():
    days = HOURS[CODES]
    model = MARS(categorical_features=[0]).fit(
        days.tz_localize("Asia/Tokyo").to_frame(name="t"), CODES
    )
    assert_allclose(model.predict(days.to_frame(name="t")), CODES, atol=1e-9)
    assert_allclose(model.effect("t")["effect"], [-1, 0, 1], atol=1e-9)


def test_a_zone_that_training_lacked_is_refused():
    model = MARS().fit(pd.DataFrame({"t": HOURS}), x)
    zoned = HOURS.tz_localize("Asia/Tokyo")
    for times in (zoned, zoned.astype(str), zoned.astype(object)):
        with pytest.raises(ValueError, match=r"'t' has a time zone.*tz_localize\(None\)"):
            model.predict(pd.DataFrame({"t": times}))


def test_a_knot_in_a_zone_moves_to_the_time_that_the_terms_print():
    table = pd.DataFrame({"t": HOURS.tz_localize("Asia/Tokyo")})
    y = np.maximum(0, x - x[30])
    model = MARS(minspan=1).fit(table, y)
    moved = model.refit(table, y, knots={"t": {"2024-03-01 21:00": "2024-03-01 20:00"}})
    assert "2024-03-01 20:00:00" in moved.terms()["term"][1]


NUMBERS = [f"{value:.3f}" for value in x]
AS_TEXT = {
    "numbers": (NUMBERS, "to_numeric"),
    "a stray cell": (["n/a", *NUMBERS[1:]], "'n/a'.*to_numeric"),
    "prices": ([f"${1000 * k:,}" for k in range(60)], "to_numeric"),
    "dates": (HOURS.astype(str).tolist(), "to_datetime"),
    "durations": ([f"00:{k:02}:00" for k in range(60)], "to_timedelta"),
}
TABLES = {
    "pandas": lambda cells: pd.DataFrame({"x0": cells}),
    "objects": lambda cells: np.array(cells, dtype=object)[:, None],
    "polars": lambda cells: pl.DataFrame({"x0": cells}),
    "Dask": lambda cells: dd.from_pandas(pd.DataFrame({"x0": cells}), npartitions=12),
}


@pytest.mark.parametrize("table", TABLES.values(), ids=TABLES)
@pytest.mark.parametrize(("cells", "remedy"), AS_TEXT.values(), ids=AS_TEXT)
def test_values_held_as_text_are_refused_with_the_remedy(table, cells, remedy):
    with pytest.raises(ValueError, match=f"'x0' holds .* as text.*{remedy}.*categorical_features"):
        MARS().fit(table(cells), x)


def test_codes_stay_categories():
    codes = np.arange(600) % 40
    text, y = pd.Series(codes + 700).astype(str), codes % 2
    for model, cells in (
        (MARS(), text.str.zfill(5)),
        (MARS(), text.astype("category")),
        (MARS(categorical_features=["c"]), text),
        (MARS(), pd.Series(codes % 4).astype(str)),
    ):
        table = cells.to_frame("c")
        assert model.fit(table, y).score(table, y) == pytest.approx(1)
        assert model.refit(table.astype(str), y).score(table, y) == pytest.approx(1)


def test_periods_are_refused_with_the_remedy():
    periods = pd.DataFrame({"t": HOURS.to_period("h")})
    with pytest.raises(TypeError, match=r"'t' holds periods.*to_timestamp"):
        MARS().fit(periods, x)
    with pytest.raises(TypeError, match=r"'t' holds periods.*to_timestamp"):
        MARS().fit(pd.DataFrame({"t": HOURS}), x).predict(periods)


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
