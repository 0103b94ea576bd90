"""Reading a model that has steps, special values or a table of levels."""

import pickle

import numpy as np
import pandas as pd
import pytest
from jumps import CODES, jumpy_model, jumpy_table, postcodes, with_table
from numpy.testing import assert_allclose

from pymars import MARS, evaluate


@pytest.fixture(params=[{}, {"extrapolation": "clip", "loss": "gamma"}], ids=["plain", "clipped"])
def model(request):
    return jumpy_model(**request.param)


@pytest.mark.parametrize("name", ["age", "income", "depth"])
def test_segments_effects_and_explain_agree(model, name):
    X, pieces, curve = jumpy_table()[0], model.segments(name), model.effect(name)
    assert set(CODES.get(name, ())) <= set(curve["value"])

    def by_hand(x):
        if np.isnan(x) or x in CODES.get(name, ()):
            return pieces["intercept"]["<missing>" if np.isnan(x) else f"{name} == {x:g}"]
        (piece,) = pieces[(pieces["lower"] <= x) & (x < pieces["upper"])].itertuples()
        return piece.intercept + piece.slope * x

    assert_allclose([*map(by_hand, curve["value"])], curve["effect"], atol=1e-10)
    assert_allclose(model.effect(name, X[name])["effect"], model.explain(X)[name], atol=1e-10)


def test_the_usual_values_show_both_sides_of_a_step():
    curve = jumpy_model().effect("income").set_index("value")["effect"]
    assert curve[20] - curve[np.nextafter(20, 0)] == pytest.approx(1, abs=0.05)
    assert curve.index[0] > -10


@pytest.mark.parametrize("by", ["effect", "input", "terms"])
def test_parts_are_centred_and_add_up(by):
    for model, X in ((jumpy_model(), jumpy_table()[0]), postcodes(300)):
        parts = model.explain(X, by=by)
        assert_allclose(parts.sum(axis=1), model.predict(X))
        if by != "input":
            assert_allclose(parts.drop(columns="baseline").mean(), 0, atol=1e-10)


def test_importances_and_sobol_indices_follow_the_rows():
    X, y = jumpy_table()
    X = X[["age", "income"]].assign(shop=np.arange(len(X)) % 40)
    options = {"special_values": {"income": [-999, 0]}, "categorical_features": ["shop"]}
    model = with_table(MARS(12, step_features="all", **options).fit(X, y), X, "shop")
    variances = model.explain(X)[list(X)].var(ddof=0)
    assert variances.min() > 0.1
    assert_allclose(model.feature_importances_, variances / variances.sum())
    assert_allclose(model.sobol()["total"], variances / variances.sum())
    even = np.linspace(-5, 25, 30_001)[:-1] + 0.0005
    variances["income"] = model.effect("income", even)["effect"].var(ddof=0)
    found = model.sobol({"income": (-5, 25)})["first"]
    assert_allclose(found, variances / variances.sum(), rtol=1e-5)


def test_slopes_ignore_steps_and_are_0_at_special_values(model):
    X = jumpy_table()[0][:5].assign(income=[-999, 0, 20, 25, 1])
    slopes = model.predict_deriv(X)[:, 1]
    ahead = X.assign(income=X.income + 1e-6 * (X.index >= 2))
    assert_allclose(slopes[2:], ((model.predict(ahead) - model.predict(X)) / 1e-6)[2:], atol=1e-6)
    assert slopes[:2].tolist() == [0, 0]
    assert slopes[2] > 0


def test_special_values_are_not_drift_until_their_share_moves():
    model, (X, y) = jumpy_model(), jumpy_table()
    assert_allclose(evaluate(model, X, y).drift()[["psi", "outside"]], 0, atol=1e-12)
    moved = evaluate(model, X.assign(depth=X.depth.mask(X.index % 2 == 0, -1e30)), y).drift()
    assert moved["psi"]["depth"] > 0.25
    assert moved["outside"]["depth"] == 0


@pytest.mark.parametrize("bins", [4, 1000])
def test_actual_against_expected_has_a_row_for_each_special_value(bins):
    model, (X, y) = jumpy_model(), jumpy_table()
    totals = evaluate(model, X, y).by("income", bins)
    assert list(totals.index[-3:]) == [-999, 0, "<missing>"]
    assert totals["weight"].sum() == len(X)
    assert getattr(totals.index[0], "left", totals.index[0]) > -10
    for at, rows in ((-3, X.income == -999), (-2, X.income == 0), (-1, X.income.isna())):
        expected = [rows.sum(), y[rows].sum(), model.predict(X[rows]).sum()]
        assert_allclose(totals.iloc[at, :3], expected)


def test_a_special_value_takes_no_part_in_a_cycle():
    t = np.where(np.arange(600) % 6, np.linspace(0, 240, 600), -1)
    X, y = pd.DataFrame({"t": t}), np.where(t < 0, 9, np.cos(t * np.pi / 12))
    model = MARS(5, periodic_features={"t": 24}, special_values={"t": [-1]}).fit(X, y)
    assert_allclose(model.effect("t", [0, 12], cycle=24)["effect"], [1, -1], atol=0.02)


def test_the_summary_describes_special_values_and_tables():
    assert "income: -999, 0 (codes" in str(jumpy_model().summary())
    text = str(postcodes(300)[0].summary())
    assert "postcode: 300 levels, spread 0.5, 151.5 effective degrees of freedom" in text
    assert "* table(postcode)" in text


def test_the_special_values_of_an_unused_column_are_withheld():
    X = jumpy_table()[0][["age", "income"]].replace(-999, -987654)
    model = MARS(2, special_values={"income": [-987654]}).fit(X, X.age)
    assert "987654" not in str(model.summary())
    assert pickle.loads(pickle.dumps(model))._model.columns[1].specials == ()
