"""The estimators that tune themselves, and their intervals."""

import re
from itertools import pairwise

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from problems import bends, friedman, mixed_table, used_inputs
from sklearn.model_selection import GroupKFold

import pymars
from pymars import MARSCV, MARSClassifierCV
from pymars._estimators.tuning.folds import forward_folds


@pytest.fixture(scope="module")
def tuned():
    return MARSCV(max_degree=2).fit(*friedman(400, 8))


def test_it_finds_the_interaction_and_says_how_stable_it_is(tuned):
    assert tuned.best_params_["max_degree"] == 2
    assert tuned.score(*friedman(2000, 8, noise=0, seed=1)) > 0.98
    frequency = tuned.stability_.set_index("inputs")["frequency"]
    assert (frequency[["x0", "x1", "x2", "x3", "x4", "x0 * x1"]] == 1).all()


def test_the_choice_is_the_best_size_on_an_honest_frontier(tuned):
    frontier, results = tuned.frontier_.set_index("n_terms"), pd.DataFrame(tuned.cv_results_)
    assert len(tuned.coefficients_) == tuned.best_params_["max_terms"]
    assert len(tuned.coefficients_) == frontier["mean_loss"].idxmin()
    assert 0.9 < frontier["mean_loss"].min() < 1.6  # the noise has variance 1
    assert len(results.merge(pd.DataFrame([tuned.best_params_]))) > 0
    assert re.search(r"\d+ terms keep \d+% of the gain", str(tuned.summary()))


def test_each_size_on_the_frontier_is_as_good_as_it_says(tuned, tmp_path):
    tuned.save(tmp_path / "model.json", keep_unused=True)  # the larger sizes read idle inputs
    loaded, (X, y) = pymars.load(tmp_path / "model.json"), friedman(4000, 8, seed=1)
    coverages = []
    for size, loss, error in loaded.frontier_.itertuples(index=False):
        model = loaded.prune(n_terms=size)
        low, high = model.predict_interval(X).T
        assert len(model.coefficients_) == model.best_params_["max_terms"] == size
        assert np.mean((y - model.predict(X)) ** 2) < 1.25 * loss + 3 * error
        coverages.append(np.mean((low <= y) & (y <= high)))
    assert 0.88 < np.mean(coverages) < 0.94
    assert 0.82 < min(coverages) <= max(coverages) < 0.98  # each is off by about 0.025
    with pytest.raises(ValueError, match="n_terms must be"):
        loaded.prune(n_terms=500)
    with pytest.raises(ValueError, match="give n_terms"):
        loaded.prune(penalty=5)


def test_one_se_takes_the_smallest_size_within_a_standard_error():
    model = MARSCV(25, 2, selection="one_se").fit(*friedman(200, seed=2))
    sizes, losses, errors = model.frontier_.to_numpy().T
    bar = losses.min() + errors[losses.argmin()]
    assert len(model.coefficients_) == sizes[losses <= bar].min() < sizes[losses.argmin()]


@pytest.mark.parametrize("decimals", [1, 9])
def test_rounding_errors_do_not_change_the_equation(decimals):
    X, y = friedman(200, seed=1)
    X = X.round(decimals)
    nudged = y * (1 + 1e-14 * np.random.default_rng(0).normal(size=len(y)))
    one, other = (MARSCV(25, 2).fit(X, own) for own in (y, nudged))
    np.testing.assert_allclose(one.frontier_, other.frontier_, rtol=1e-6)
    np.testing.assert_allclose(one.coefficients_, other.coefficients_, rtol=1e-5)


def test_max_terms_is_a_bound_that_can_be_reached():
    rng = np.random.default_rng(0)
    x = rng.random((4000, 1))
    y = rng.poisson(np.exp(8 + np.sin(90 * x[:, 0])))
    model = MARSCV(60, 1, loss="poisson", cv=2).fit(x, y)
    assert 50 < len(model.coefficients_) <= 60
    assert "max_terms reached" in model.stop_reason_
    assert model.predict(x).sum() == pytest.approx(y.sum())


def test_threads_change_nothing_and_progress_shows(capsys):
    X, y = friedman(2000, 6)
    one, two = (MARSCV(12, 2, cv=2, n_jobs=n, verbose=n > 1).fit(X, y) for n in (1, 2))
    np.testing.assert_array_equal(one.predict(X), two.predict(X))
    assert "100%" in capsys.readouterr().err


@pytest.mark.filterwarnings("ignore:The model is extrapolating")
def test_a_broad_trend_is_followed_and_a_product_is_not():
    rng = np.random.default_rng(0)
    X = rng.random((400, 3))
    y = 3 * X[:, 0] + 9 * X[:, 1] * X[:, 2] + 0.1 * rng.normal(size=400)
    model = MARSCV(5, 2, cv=3).fit(X, y)
    near, far, wild = model.predict([[1, 1, 1], [11, 1, 1], [1, 1000, 1000]])
    assert far - near == pytest.approx(30, rel=0.1)
    assert wild < 50


def test_a_criterion_is_refused():
    with pytest.raises(ValueError, match="criterion='aic' does not apply"):
        MARSCV(criterion="aic").fit(*friedman(50))


def test_the_constants_score_is_that_of_fold_means():
    X, y = friedman(90)
    groups = np.arange(90) % 9
    model = MARSCV(5, 1, cv=GroupKFold(3)).fit(X, y, groups=groups)
    errors = [y[test] - y[train].mean() for train, test in GroupKFold(3).split(X, y, groups)]
    assert model.cv_results_["mean_loss"][0] == pytest.approx(np.mean(np.square(errors)))
    assert model.frontier_["mean_loss"][0] == pytest.approx(np.mean(np.square(errors)))


def test_pure_noise_mostly_gives_the_mean():
    generators = [np.random.default_rng(seed) for seed in range(10)]
    models = [
        MARSCV(max_degree=2).fit(rng.random((400, 10)), rng.normal(size=400)) for rng in generators
    ]
    assert sum(len(model.coefficients_) == 1 for model in models) >= 8


def test_intervals_cover_where_the_noise_is_large(tmp_path):
    X, signal, rng = bends(12_000)
    noise = 0.1 + X[:, 3] ** 2
    y = signal + noise * rng.normal(size=len(X))
    model = MARSCV(max_degree=1).fit(X[:2000], y[:2000])
    bounds = model.predict_interval(X[2000:])
    inside = (bounds[:, 0] <= y[2000:]) & (y[2000:] <= bounds[:, 1])
    assert 0.88 <= inside.mean() <= 0.93
    assert inside[X[2000:, 3] > 0.8].mean() >= 0.85
    model.save(tmp_path / "model.json")
    loaded = pymars.load(tmp_path / "model.json")
    np.testing.assert_array_equal(loaded.predict_interval(X[2000:]), bounds)
    with pytest.raises(ValueError, match="coverage"):
        model.predict_interval(X, 0.99999)


def test_intervals_for_counts_are_not_negative():
    X, signal, rng = bends(12_000)
    offset = rng.normal(size=len(X)) / 2
    y = rng.poisson(np.exp(signal + offset))
    model = MARSCV(10, 1, loss="poisson", cv=3).fit(X[:4000], y[:4000], offset=offset[:4000])
    low, high = model.predict_interval(X[4000:], offset=offset[4000:]).T
    assert low.min() == 0
    assert 0.88 <= np.mean((low <= y[4000:]) & (y[4000:] <= high)) <= 0.93


@pytest.mark.filterwarnings("ignore:The model is extrapolating")
def test_a_tuned_classifier_can_be_monotone():
    X, signal, rng = bends(800)
    y = 2 * signal - 4 * (X[:, 0] > 0.85) + rng.logistic(size=len(X)) > 1
    model = MARSClassifierCV(12, 2, monotonic_cst={0: 1}, cv=3).fit(X, y)
    low = rng.normal(0.5, 1, (2000, 4))
    high = low + np.outer(rng.random(2000), [1, 0, 0, 0])
    assert 0 in used_inputs(model)
    assert (model.decision_function(high) >= model.decision_function(low) - 1e-9).all()


@pytest.mark.parametrize(
    "options", [{"loss": "huber"}, {"loss": "quantile", "quantile": 0.6}, {"smooth": True}]
)
def test_several_responses_on_a_mixed_table(options):
    table, signal, rng = mixed_table(300)
    y = np.column_stack([signal, -1000 * signal]) * (1 + 0.05 * rng.normal(size=(300, 2)))
    model = MARSCV(14, 1, cv=2, **options).fit(table, y, rng.random(300))
    assert model.score(table, y) > 0.8
    assert model.predict_interval(table).shape == (300, 2, 2)


def test_forward_folds_train_on_the_past_and_keep_equal_times_together():
    times = np.random.default_rng(0).integers(0, 40, 500)
    folds = forward_folds(times)
    assert len(folds) == 5
    assert all(times[train].max() < times[test].min() for train, test in folds)
    assert times[folds[-1][1]].max() == 39
    with pytest.raises(ValueError, match="at least two different"):
        forward_folds([3, 3, 3])


def test_short_equations_of_a_confident_classifier_beat_the_constant():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 6))
    grades = np.digitize(X.sum(axis=1) + rng.normal(0, 0.1, 300), [-1, 1])
    losses = MARSClassifierCV(7, 1, cv=3).fit(X, grades).frontier_["mean_loss"]
    assert (losses[1:] < losses[0]).all()


def test_knots_on_a_count_are_whole():
    rng = np.random.default_rng(0)
    X = rng.integers(0, 40, (400, 2))
    y = np.abs(X[:, 0] - 17.4) + np.sqrt(X[:, 1]) * 3 + rng.normal(size=400)
    terms = MARSCV(10, 1, cv=3).fit(X, y).basis_functions_
    knots = [knot for term in terms for _, knot, _ in term.get_knot_info()]
    assert knots
    assert all(knot % 1 == 0 for knot in knots)


def test_knots_are_round_and_apart_and_the_equation_short():
    sizes, knots = [], []
    for rng in map(np.random.default_rng, range(4)):
        X = rng.uniform(0, 100, (1500, 3))
        y = np.abs(X[:, 0] - 40) + np.maximum(X[:, 1] - 75, 0) + rng.normal(0, 5, 1500)
        terms = MARSCV(max_degree=1).fit(X, y).basis_functions_
        own = sorted({(j, knot) for term in terms for j, knot, _ in term.get_knot_info()})
        assert all(j != k or b - a > 1 for (j, a), (k, b) in pairwise(own))
        sizes, knots = [*sizes, len(terms)], knots + [knot for _, knot in own]
    assert np.median(sizes) <= 7
    assert np.mean(np.array(knots) % 0.5 == 0) > 0.8


@pytest.mark.parametrize("is_distributed", [False, True])
def test_many_levels_become_one_table_and_an_identifier_none(is_distributed, monkeypatch):
    monkeypatch.setattr("pymars._estimators.tuned._SAMPLE_ROWS", 2000)
    rng = np.random.default_rng(0)
    towns, effects = rng.integers(0, 150, 6000), rng.normal(0, 0.5, 150)
    X = pd.DataFrame({"town": towns, "clerk": rng.integers(0, 150, 6000)}, dtype="category")
    X["x"] = rng.random(6000)
    signal = effects[towns] + 3 * np.abs(X["x"] - 0.5)
    table = X.assign(y=signal + rng.normal(size=6000))
    table = dd.from_pandas(table, npartitions=2) if is_distributed else table
    model = MARSCV(12, 1).fit(table[list(X)], table["y"])
    assert {"table(town)", "table(clerk)"} & set(model.terms()["term"]) == {"table(town)"}
    assert np.std(model.predict(X) - signal) < 0.18  # each town's own mean is off by 0.16
