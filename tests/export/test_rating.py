"""Rating tables, looked up by hand."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from jumps import postcodes
from numpy.testing import assert_allclose
from problems import hinge

from pymars import MARS, MARSClassifier, export
from pymars.export._rating import with_text_levels


def portfolio(whole, n=4000):
    rng = np.random.default_rng(0)
    age = rng.uniform(18, 80, n)
    X = pd.DataFrame(
        {"age": age.round() if whole else age, "area": rng.choice(["n", "e", "w", None], n)}
    )
    X["power"] = np.where(rng.random(n) < 0.1, np.nan, rng.integers(4, 12, n))
    X["new"] = rng.random(n) < 0.3
    young = hinge(30 - X["age"])
    signal = 0.05 * young * (1 + (X["area"] == "n")) + 0.1 * X["power"].fillna(2) + 0.4 * X["new"]
    return X, rng.poisson(5 * np.exp(signal))


def looked_up(table, X, column):
    """A row of entries for each policy, one from each table."""

    def holds(level, cells):
        if isinstance(level, pd.Interval):
            return (level.left <= cells) & (cells < level.right)
        return cells.isna() if level == "<missing>" else cells == level

    entries = [np.full(len(X), table[column][0])]
    for label, rows in table[1:].groupby("input"):
        cells, names = [X[name] for name in label.split(" * ")], rows["level"]
        levels = names if len(cells) > 1 else zip(names, strict=True)
        found = np.array([np.all([*map(holds, own, cells)], axis=0) for own in levels])
        assert (found.sum(axis=0) == 1).all()
        entries.append(rows[column].to_numpy() @ found)
    return np.column_stack(entries)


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
    table = export.to_rating_table(model).query("input == 'postcode'").set_index("level")
    parts = model.explain(X)["postcode"]
    assert_allclose(table["relativity"][X.postcode], np.exp(parts))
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
    table = export.to_rating_table(model)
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
    points = looked_up(export.to_rating_table(model, scale=(500, 10, 40)), X, "points").sum(axis=1)
    good, bad = model.predict_proba(X).T
    assert_allclose(points, 500 + 40 * np.log2(good / bad / 10))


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
