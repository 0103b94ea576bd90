"""Rating tables, looked up by hand."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from cards import looked_up, portfolio
from jumps import postcodes
from numpy.testing import assert_allclose

from pymars import MARS, MARSClassifier, export
from pymars.export._rating import with_text_levels


def test_categories_and_whole_numbers_are_exact():
    X, y = portfolio(whole=True)
    model = MARS(14, 2, loss="poisson").fit(X, y, offset=0.5)
    table = export.to_rating_table(model)
    assert "age * area" in set(table["input"])
    assert table.attrs["max_error"] == 0
    assert_allclose(looked_up(table, X[:300], "relativity").prod(axis=1), model.predict(X[:300], 0))


@pytest.mark.parametrize("bands", [None, 5, {"age": [25, 30, 50], "power": 2}])
def test_bands_keep_within_the_error_that_they_report(bands):
    X, y = portfolio(whole=False)
    model = MARS(10, loss="poisson").fit(X, y)
    table = export.to_rating_table(model, bands)
    errors = np.abs(looked_up(table, X, "relativity").prod(axis=1) / model.predict(X) - 1)
    assert 0.6 * table.attrs["max_error"] < errors.max() <= table.attrs["max_error"] + 1e-12
    assert bands or errors.max() < 0.04


def errors_of(table, model, X, keys=None):
    rates = looked_up(table, X if keys is None else keys, "relativity").prod(axis=1)
    return np.abs(rates / model.predict(X) - 1)


@pytest.mark.parametrize(
    ("periods", "common", "whole"),
    [([24], 24, False), ([24], 24, True), ([24, 36], 72, False), ([2 * np.pi], 2 * np.pi, True)],
)
def test_a_periodic_number_gets_one_cycle(periods, common, whole):
    rng = np.random.default_rng(0)
    t = rng.uniform(-500, 2400, 2000)
    X = pd.DataFrame({"t": t.round() if whole else t})
    y = rng.poisson(20 * np.exp(sum(np.cos(2 * np.pi * X["t"] / own) for own in periods) / 2))
    model = MARS(7, loss="poisson", periodic_features={"t": periods}).fit(X, y)
    table = export.to_rating_table(model)
    assert set(table["period"][1:]) == {common}
    later = X + 10_000
    errors = errors_of(table, model, later, keys=later % common)
    assert errors.max() <= table.attrs["max_error"] + 1e-9
    assert table.attrs["max_error"] < (1e-9 if whole and common == 24 else 0.12)


def test_cycles_that_never_meet_are_banded_over_the_training_range():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"t": rng.uniform(0, 100, 2000)})
    y = rng.poisson(20 * np.exp((np.cos(X["t"]) + np.cos(2 * np.pi * X["t"] / 10)) / 2))
    model = MARS(7, loss="poisson", periodic_features={"t": [2 * np.pi, 10]}).fit(X, y)
    table = export.to_rating_table(model)
    assert "period" not in table
    assert errors_of(table, model, X).max() <= table.attrs["max_error"] < 0.15


def test_edges_for_a_periodic_number_lie_in_its_cycle():
    X = pd.DataFrame({"t": np.linspace(0, 240, 500)})
    model = MARS(3, loss="gamma", periodic_features={"t": 24}).fit(X, 2 + np.cos(X.t * np.pi / 12))
    for edges in ([6, 18], [0, 6, 18, 24]):
        levels = export.to_rating_table(model, {"t": edges})["level"][1:]
        assert [(band.left, band.right) for band in levels] == [(0, 6), (6, 18), (18, 24)]
    with pytest.raises(ValueError, match="'t' must lie within its cycle, from 0 to 24"):
        export.to_rating_table(model, {"t": [6, 30]})


@pytest.mark.parametrize("share", [0.01, 0.2, 0.5])
@pytest.mark.parametrize("codes", [[999_999], [-99_999], [-99_999, 999_999], [99_999.5]])
def test_bands_follow_the_rows_past_a_far_code(codes, share):
    rng = np.random.default_rng(0)
    age, coded = rng.integers(18, 80, 3000), rng.random(3000) < share
    X = pd.DataFrame({"age": np.where(coded, rng.choice(codes, 3000), age)})
    y = rng.poisson(20 * np.exp(np.where(coded, 0.3, np.abs(age - 45) / 40)))
    found = MARS(loss="poisson").fit(X, y)
    table = export.to_rating_table(found)
    assert table["level"].tolist()[-len(codes) :] == codes
    assert errors_of(table, found, X).max() < 1e-9
    model = MARS(loss="poisson", special_values=None).fit(X, y)
    table = export.to_rating_table(model)
    errors = errors_of(table, model, X)
    assert errors.max() <= table.attrs["max_error"] + 1e-12
    assert errors.max() < np.expm1(4 / 40)  # no age is read over four years away
    assert errors[coded].max() < 1e-9
    assert all(X["age"].between(b.left, b.right, "left").any() for b in table["level"][1:])
    assert errors_of(export.to_rating_table(model, {"age": [30, 60]}), model, X[~coded]).max() < 0.5


@pytest.mark.parametrize("bands", [None, 3, {"x": [-5, 5]}])
@pytest.mark.parametrize("whole", [False, True])
def test_a_step_is_an_edge_and_a_special_value_has_a_row(whole, bands):
    rng = np.random.default_rng(0)
    x = rng.choice([-999, 0, np.nan, 1], 600, p=[0.1, 0.1, 0.1, 0.7])
    x = np.where(x == 1, rng.uniform(-10, 10, 600), x)
    X = pd.DataFrame({"x": x.round() if whole else x})
    y = np.exp((X.x >= 7) + 2.0 * (X.x == -999) - (X.x == 0) + X.x.isna() / 2)
    model = MARS(loss="gamma", step_features="all", special_values={"x": [-999, 0]}).fit(X, y)
    table = export.to_rating_table(model, bands)
    assert table["level"].tolist()[-3:] == [-999, 0, "<missing>"]
    assert table.attrs["max_error"] < 1e-6
    rates = table["relativity"][0] * table["relativity"]
    assert_allclose(rates[-3:], np.exp([2, -1, 0.5]), rtol=1e-6)
    amounts = ~X.x.isin([-999, 0])
    found = looked_up(table.drop(table.index[-3:-1]), X[amounts], "relativity").prod(axis=1)
    assert_allclose(found, y[amounts], rtol=1e-6)


def test_a_table_of_levels_is_exact():
    model, X = postcodes(300, loss="gamma")
    table = export.to_rating_table(model, merge=False)
    table = table.query("input == 'postcode'").set_index("level")
    parts = model.explain(X)["postcode"]
    base = parts[X.postcode == table["relativity"].eq(1).idxmax()].iloc[0]
    assert_allclose(table["relativity"][X.postcode], np.exp(parts - base))
    assert len(table) == 302


def test_bands_of_dates_reach_the_last_day_of_the_calendar():
    days = np.arange(1000)
    ends = np.where(days < 900, np.datetime64("2020-01-01") + days, np.datetime64("9999-12-31"))
    X = pd.DataFrame({"ends": ends.astype("datetime64[s]")})
    model = MARS(loss="gamma").fit(X, np.exp(days % 900 / 900))
    assert errors_of(export.to_rating_table(model), model, X).max() < 0.08


def test_a_band_is_read_at_the_value_that_most_of_its_rows_have():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"claims": rng.uniform(0, 9000, 2000) * (rng.random(2000) < 0.3)})
    model = MARS(loss="poisson").fit(X, rng.poisson(5 * np.exp(X["claims"] / 4000)))
    assert errors_of(export.to_rating_table(model), model, X[X["claims"] == 0]).max() < 1e-9


def test_every_row_has_its_own_key():
    levels = ["<missing>", "<<missing>>", "<other>", "a", "a | a", "a 00:00:00", '"a | a"', None]
    X = pd.MultiIndex.from_product([levels, levels, range(5)]).to_frame(False, ["p", "q", "k"])
    y = 1 + 5 * ((X["p"] == "<missing>") & X["q"].isin(["a", "<other>"])) + X["p"].isna()
    model = MARS(6, 2, loss="gamma").fit(X[["p", "q"]], y)
    assert not with_text_levels(export.to_rating_table(model)).duplicated(["input", "level"]).any()
    table = export.to_rating_table(model, merge=False)
    assert "p * q" in set(table["input"])
    assert not with_text_levels(table).duplicated(["input", "level"]).any()
    rates = table.set_index(["input", "level"])["relativity"].to_dict()
    keys = X[["p", "q"]].fillna("<<<missing>>>").itertuples(index=False)
    found = [rates["p", p] * rates["q", q] * rates["p * q", (p, q)] for p, q in keys]
    assert_allclose(table["relativity"][0] * np.array(found), model.predict(X[["p", "q"]]))


def test_unused_columns_take_no_memory():
    X = pd.DataFrame(np.random.default_rng(0).uniform(size=(200, 400))).add_prefix("c")

    def peak(inputs):
        model = MARS(2, 3, loss="gamma", keep_terms=["c0 * c1 * c2"])
        model.fit(inputs, np.exp(X["c0"] * X["c1"] * X["c2"]))
        export.to_rating_table(model)  # loads the kernels
        tracemalloc.start()
        try:
            export.to_rating_table(model)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(X) < 1.1 * peak(X.iloc[:, :3])


def test_a_scorecard_adds_up_to_the_scaled_log_odds():
    X, y = portfolio(whole=True)
    model = MARSClassifier(10).fit(X, y > 12)
    table = export.to_rating_table(model, scale=(500, 10, 40))
    points, odds = (looked_up(table, X, column) for column in ("points", "relativity"))
    good, bad = model.predict_proba(X).T
    assert_allclose(odds.prod(axis=1), bad / good)
    exact = -40 * np.log2(odds)
    exact[:, 0] += 500 - 40 * np.log2(10)
    assert table["points"].dtype.kind == "i"
    np.testing.assert_array_equal(points, exact.round())


def test_what_has_no_table_is_refused():
    X, y = portfolio(whole=False, n=500)
    with pytest.raises(ValueError, match="log or a logit link"):
        export.to_rating_table(MARS(5).fit(X, y))
    model = MARS(7, loss="poisson").fit(X, y)
    for options, words in (
        ({"bands": {"area": 3}}, "'area' is neither"),
        ({"bands": {"age": [50, 30]}}, "rising edges"),
        ({"scale": (600, 50, 20)}, "needs a logit link"),
    ):
        with pytest.raises(ValueError, match=words):
            export.to_rating_table(model, **options)


@pytest.mark.parametrize("banded", [False, True])
def test_each_row_has_its_exposure_and_the_largest_is_the_base(banded):
    X, y = portfolio(whole=not banded)
    rng = np.random.default_rng(1)
    years, weights = rng.uniform(0.1, 1, len(X)) * (1 + X["new"] * 4), rng.uniform(1, 9, len(X))
    rows = {"offset": np.log(years), "sample_weight": weights}
    model = MARS(14, 2, loss="poisson").fit(X, y * years, **rows)
    model = model.banded(X, y * years, **rows) if banded else model
    table = export.to_rating_table(model).assign(row=lambda table: table.index)
    found = looked_up(table, X, "row").astype(int)
    truth = np.bincount(found.ravel(), np.repeat(years * weights, found.shape[1]), len(table))
    is_known = table["exposure"].notna()
    assert is_known.all() if banded else is_known[~table["input"].str.contains(" . ")].all()
    assert_allclose(table["exposure"][is_known], truth[is_known], atol=1e-9)
    for name, own in table[1:].groupby("input"):
        assert (
            own["relativity"][own["exposure"].idxmax()] == 1
            if name in X
            else 1 in {*own["relativity"]}
        )


def test_the_exposure_of_other_bands_is_close():
    X, y = portfolio(whole=False)
    table = export.to_rating_table(MARS(8, loss="poisson").fit(X, y), {"age": [25, 28]})
    bands = table.query("input == 'age'")
    truth = [X["age"].between(band.left, band.right, "left").sum() for band in bands["level"]]
    assert_allclose(bands["exposure"], truth, rtol=0.1)


def test_rows_that_share_a_value_are_merged():
    X, y = portfolio(whole=True)
    terms = ["max(0, 30 - age)", "[area in {e, n}]"]
    model = MARS(3, loss="poisson", keep_terms=terms).fit(X, y)
    table = with_text_levels(export.to_rating_table(model))
    levels = table.groupby("input")["level"].agg(list)
    assert levels["age"] == [*map(str, range(18, 30)), "30 to under 81"]
    assert levels["area"] == ["e; n", "w; <missing>; <other>"]
    assert len(export.to_rating_table(model, merge=False)) == 1 + 63 + 5


def test_a_banded_model_is_its_table_far_beyond_the_data():
    X, y = portfolio(whole=False)
    card = MARS(14, 2, loss="poisson").fit(X, y).banded(X, y)
    table = export.to_rating_table(card)
    assert (table.attrs, "age * area" in set(table["input"])) == ({"max_error": 0}, True)
    far = X.assign(age=X["age"] * 2 - 50, power=X["power"] * 1.5 - 3.3)
    assert errors_of(table, card, far).max() < 1e-12
