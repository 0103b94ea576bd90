"""The estimators that tune themselves, and their intervals."""

import numpy as np
import pytest
from problems import bends, friedman, mixed_table, used_inputs
from sklearn.model_selection import GroupKFold

import pymars
from pymars import MARSCV, MARSClassifierCV


@pytest.fixture(scope="module")
def tuned():
    return MARSCV(max_degree=2).fit(*friedman(400, 8))


def test_it_finds_the_interaction_and_says_how_stable_it_is(tuned):
    assert tuned.best_params_["max_degree"] == 2
    assert tuned.score(*friedman(2000, 8, noise=0, seed=1)) > 0.98
    frequency = tuned.stability_.set_index("inputs")["frequency"]
    assert (frequency[["x0", "x1", "x2", "x3", "x4", "x0 * x1"]] == 1).all()


def test_the_choice_is_the_best_row_of_the_results(tuned):
    results = tuned.cv_results_
    best = results["mean_loss"].argmin()
    assert tuned.best_params_ == {name: results[name][best] for name in tuned.best_params_}
    assert 0.9 < results["mean_loss"][best] < 1.8  # honest: the noise has variance 1
    assert "Tuned" in tuned.summary()
    with pytest.raises(ValueError, match="cannot be pruned"):
        tuned.prune(n_terms=3)


def test_the_constants_score_is_that_of_fold_means():
    X, y = friedman(90)
    groups = np.arange(90) % 9
    model = MARSCV(5, 1, cv=GroupKFold(3)).fit(X, y, groups=groups)
    errors = [y[test] - y[train].mean() for train, test in GroupKFold(3).split(X, y, groups)]
    assert model.cv_results_["mean_loss"][0] == pytest.approx(np.mean(np.square(errors)))


def test_pure_noise_mostly_gives_the_mean():
    generators = [np.random.default_rng(seed) for seed in range(10)]
    models = [MARSCV().fit(rng.random((200, 10)), rng.normal(size=200)) for rng in generators]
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
