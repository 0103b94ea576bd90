"""The search in rounds: as good as the exact one, and blind to nothing."""

import numpy as np
import pytest
from problems import friedman, hinge, knots_on

from pymars import MARS, MARSClassifier
from pymars._mars.search.pairs import Screen
from pymars._mars.search.search import Search


def correlated(seed, n_rows=1500):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 8)) + rng.normal(size=(n_rows, 1))
    y = np.sin(X[:, 0]) * X[:, 1] + np.abs(X[:, 2]) + np.tanh(X[:, 3] - X[:, 4])
    return X, y + 0.3 * rng.normal(size=n_rows)


def test_rounds_fit_as_closely_as_exact_steps():
    ratios = []
    for seed in range(8):
        X, y = correlated(seed)
        rounds, exact = (MARS(31, 2, knots=k, pruning="none").fit(X, y) for k in ("auto", "all"))
        assert len(rounds.basis_functions_) <= 31
        ratios.append(np.std(y - rounds.predict(X)) / np.std(y - exact.predict(X)))
    assert np.mean(ratios) < 1.01
    assert max(ratios) < 1.05


def test_a_round_takes_several_steps(monkeypatch):
    rounds, search = [], Search.round
    monkeypatch.setattr(Search, "round", lambda *args: rounds.append(0) or search(*args))
    model = MARS(61, 2, threshold=0).fit(*friedman(3000, 10))
    assert len(model.forward_history_) > 2 * len(rounds)


@pytest.mark.parametrize("seed", range(3))
def test_the_history_is_that_of_the_terms_that_were_kept(seed):
    X, y = correlated(seed)
    model = MARS(17, 2, pruning="none").fit(X, y)
    q = np.linalg.qr(model.transform(X))[0]
    left = y @ y - np.cumsum((q.T @ y) ** 2)
    history = model.forward_history_
    np.testing.assert_allclose(history["rss"], left[history["n_terms"] - 1], rtol=1e-9)


def test_the_screen_is_exact_where_a_pair_is_all_that_the_model_has(monkeypatch):
    seen, learn = [], Screen.learn

    def record(screen, gains):
        if not seen:
            seen.extend((screen._found[0, j, 0], gain) for (_, j), gain in gains.items())
        learn(screen, gains)

    monkeypatch.setattr(Screen, "learn", record)
    MARS().fit(*friedman(2000, 8))
    assert len(seen) >= 4
    np.testing.assert_allclose(*np.transpose(seen), rtol=1e-8)


def test_a_weak_effect_and_a_far_bend_are_found_among_many_inputs():
    found = []
    for seed in range(5):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(20_000, 40))
        y = 5 * np.abs(X[:, 0]) + 0.06 * X[:, 17] + 5 * hinge(X[:, 33] - 2.9)
        model = MARS(30, 2).fit(X, y + rng.normal(size=len(X)))
        is_bent = any(abs(knot - 2.9) < 0.3 for knot in knots_on(model, 33))
        found.append(is_bent and model.feature_importances_[17] > 0)
    assert all(found)


@pytest.mark.parametrize("kind", [MARS, MARSClassifier])
def test_neither_row_order_nor_threads_change_the_terms(kind):
    X, y = correlated(0, 12_000)
    y = y > 1 if kind is MARSClassifier else y
    order = np.random.default_rng(1).permutation(len(y))
    first = kind(41, 2, n_jobs=1).fit(X, y)
    second = kind(41, 2, n_jobs=2).fit(X[order], y[order])
    assert first.basis_functions_ == second.basis_functions_
