"""Purified effects, Shapley values and Sobol indices, against brute force."""

import math
from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest
from fixtures.saved_models import FOLDER, PROBE
from numpy.testing import assert_allclose
from problems import friedman, hinge, mixed_table
from reading_cases import NAMES, case
from scipy import stats

import pymars
from pymars import MARS, MARSCV


def test_a_pure_product_has_no_main_effect():
    X = np.random.default_rng(0).uniform(-1, 1, (4000, 2))
    model = MARS(max_degree=2).fit(X, X[:, 0] * X[:, 1])
    assert model.effect(0)["effect"].abs().max() < 0.05
    assert model.anova().index[0] == "x0 * x1"
    assert model.interaction_strengths()["share"][0] > 0.99


def test_on_a_full_grid_effects_are_plain_averages():
    axis = np.linspace(0, 1, 12)
    X = np.array(list(product(axis, repeat=3)))
    y = 9 * hinge(X[:, 0] - 0.3) * X[:, 1] * hinge(0.7 - X[:, 2]) + np.abs(X[:, 1] - 0.5) * X[:, 0]
    model = MARS(25, 3, endspan=1).fit(X, y)
    cube, parts = model.predict(X).reshape(12, 12, 12), model.explain(X)
    first, second = (cube.mean(axis=axes) - cube.mean() for axes in ((1, 2), (0, 2)))
    pair = cube.mean(axis=2) - first[:, None] - second - cube.mean()
    assert_allclose(model.effect(0, axis)["effect"], first, atol=1e-9)
    assert_allclose(parts["x0 * x1"].to_numpy()[::12], pair.ravel(), atol=1e-9)


def correlated(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    return rng.multivariate_normal([1, 0], [[1, 0.95], [0.95, 1]], n_rows), rng


def test_two_equations_for_one_function_have_the_same_effects():
    X, _ = correlated(500)
    y = hinge(X[:, 0] - 1) * X[:, 1] + 2 * X[:, 0] * X[:, 1]
    one = MARS(12, 2, knots={0: [1.0], 1: [0.5]}, threshold=0).fit(X, y)
    other = MARS(12, 2, knots={0: [-1.0]}, linear_features=[1], threshold=0).fit(-X, y)
    assert_allclose([one.predict(X), other.predict(-X)], [y, y], atol=1e-8)
    assert not np.allclose(
        one.explain(X, by="terms")["x0 * x1"], other.explain(-X, by="terms")["x0 * x1"]
    )
    assert_allclose(one.explain(X), other.explain(-X), atol=1e-5)


@pytest.mark.parametrize("seed", range(4))
def test_correlated_effects_do_not_cancel(seed):
    X, rng = correlated(1500, seed)
    y = X[:, 0] * X[:, 1] + 8 * hinge(X[:, 0] - 1) * hinge(0.3 - X[:, 1]) + rng.normal(size=1500)
    model = MARS(max_degree=2).fit(X, y)
    parts = model.explain(X).drop(columns="baseline")
    assert parts.var().sum() < 2 * model.predict(X).var()
    assert parts.corr()["x0 * x1"][["x0", "x1"]].abs().max() < 1e-4


@pytest.mark.parametrize("name", [name for name in NAMES if name != "intercept"])
def test_every_reading_agrees(name):
    model, X, _, offset = case(name)
    parts, effect = model.explain(X, offset), model.effect("a", X["a"])
    assert_allclose(effect["effect"], parts["a"].to_numpy().ravel(), atol=1e-10)
    assert set(model.explain(X, offset, by="terms")) <= set(parts)
    totals = [
        model.explain(X, offset, by=by).to_numpy().reshape(len(X), -1, len(effect) // len(X)).sum(1)
        for by in ("effect", "input", "terms")
    ]
    assert_allclose(totals[1:], [totals[0]] * 2, atol=1e-9)
    if name != "boosted":  # which trained on only some of these rows
        for label, spread in model.anova()["std"].items():
            assert np.sqrt(np.mean(parts[label].to_numpy() ** 2)) == pytest.approx(spread)


@pytest.mark.parametrize("estimator", [MARS(14, 3), MARSCV(8, 2, cv=2)], ids=["plain", "tuned"])
def test_weights_loading_and_pruning_keep_the_effects(estimator, tmp_path):
    table, signal, rng = mixed_table(400)
    weights = rng.random(400)
    estimator.fit(table, signal * (1 + table["size"]), weights).save(tmp_path / "model.json")
    model = pymars.load(tmp_path / "model.json").prune(n_terms=7)
    parts = model.explain(table).drop(columns="baseline")
    assert any("*" in label for label in parts)
    assert_allclose(np.average(parts, axis=0, weights=weights), 0, atol=1e-9)
    assert model.effect("region")["value"].tolist() == ["east", "north", "south", "west"]
    assert model.effect("income")["value"].isna().sum() == 1
    assert model.effect("day")["value"].dtype.kind == "M"


def test_shapley_values_equal_brute_force():
    X, y = friedman(150)
    X = X[:, :4] + 0.5 * X[:, [1, 2, 3, 0]]
    model = MARS(15, 3).fit(X, y + 20 * X[:, :3].prod(axis=1))

    def worth(inside):
        return model.predict(np.where(np.isin(range(4), inside), X[7], X)).mean()

    found = model.explain(X, by="input").iloc[7]
    assert found["baseline"] == pytest.approx(worth([]))
    for j in range(4):
        coalitions = [own for n in range(4) for own in combinations({0, 1, 2, 3} - {j}, n)]
        gains = [(worth([*own, j]) - worth(own)) / math.comb(3, len(own)) for own in coalitions]
        assert found.get(f"x{j}", 0) == pytest.approx(sum(gains) / 4, abs=1e-9)


@pytest.mark.parametrize("options", [{}, {"smooth": True}, {"extrapolation": "clip"}])
@pytest.mark.parametrize("bounds", [None, (-0.2, 0.9)])
def test_sobol_indices_match_monte_carlo(options, bounds):
    X, y = friedman(500, 6)
    X[:, 0] **= 2
    model = MARS(16, 2, **{"extrapolation": "unbounded", **options}).fit(X, y)
    found = model.sobol(bounds and {0: bounds, "x1": bounds})

    def predict(shares):
        table = np.array(
            [np.quantile(x, u, method="inverted_cdf") for x, u in zip(X.T, shares, strict=True)]
        )
        if bounds:
            table[:2] = bounds[0] + (bounds[1] - bounds[0]) * shares[:2]
        return model.predict(table.T)

    expected = stats.sobol_indices(func=predict, n=2**13, dists=[stats.uniform()] * 6)
    assert_allclose(found.T, [expected.first_order, expected.total_order], atol=0.01)


def test_bad_arguments_are_named():
    model, X, _, _ = case("interactions")
    for call, words in (
        (lambda: model.explain(X, by="term"), "by must be"),
        (lambda: model.sobol({"a": (2, 1)}), "bounds for 'a'"),
        (lambda: model.sobol({"shop": (0, 1)}), "'shop' is neither"),
        (lambda: model.effect("a", ["high"]), "'a' should hold numbers"),
    ):
        with pytest.raises(ValueError, match=words):
            call()


def test_a_model_of_format_1_falls_back_and_says_so():
    model, rows = pymars.load(FOLDER / "format_1" / "monotone.model.json"), PROBE.iloc[:2]
    assert model.terms()["degree"].max() == 2
    assert "sums of terms" in str(model.summary())
    with pytest.warns(UserWarning, match="sums of terms"):
        pd.testing.assert_frame_equal(model.explain(rows), model.explain(rows, by="terms"))
    with pytest.warns(UserWarning, match="rest on that column's quantiles"):
        assert 0.5 < model.sobol()["first"].sum() <= 1
