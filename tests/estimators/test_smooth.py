"""`MARSCV(smooth=True)`, which searches for powers beside hinges."""

import numpy as np
import pytest

import pymars
from pymars import MARS, MARSCV

X, NEW = np.random.default_rng(0).uniform(-1, 1, (2, 200, 3))


def curved(x):
    return np.exp(x[:, 0]) + x[:, 0] * x[:, 1] ** 2


@pytest.fixture(scope="module")
def model():
    return MARSCV(16, 2, cv=3, smooth=True).fit(X, curved(X))


def test_it_keeps_going_where_there_is_no_noise(model):
    assert np.std(model.predict(0.95 * NEW) - curved(0.95 * NEW)) < 1e-3
    assert "curved" in model.cv_results_["search"]


def test_slopes_are_those_of_the_function(model):
    x = 0.9 * NEW
    truth = np.c_[np.exp(x[:, 0]) + x[:, 1] ** 2, 2 * x[:, 0] * x[:, 1], 0 * x[:, 2]]
    np.testing.assert_allclose(model.predict_deriv(x), truth, atol=0.02)


def test_sobol_indices_are_those_of_the_function(model):
    # With u = x1^2, of mean 1/3 and variance 4/45, the interaction is x0 (u - 1/3).
    grid = np.linspace(-1, 1, 100_001)
    main, interaction = np.var(np.exp(grid) + grid / 3), 4 / 135
    indices = model.sobol(dict.fromkeys(range(3), (-1, 1)))
    np.testing.assert_allclose(
        indices["total"],
        np.r_[main + interaction, interaction, 0] / (main + interaction),
        atol=1e-3,
    )


def test_powers_read_back_and_survive_saving(model, tmp_path):
    rebuilt = MARS(1).fit(X, curved(X)).refit(X, curved(X), add=model.terms()["term"][1:])
    np.testing.assert_allclose(rebuilt.predict(X), model.predict(X), atol=1e-3)
    model.save(tmp_path / "model.json")
    np.testing.assert_array_equal(
        pymars.load(tmp_path / "model.json").predict(NEW), model.predict(NEW)
    )


def test_a_real_corner_still_gets_a_hinge():
    def cornered(x):
        return 2 * np.abs(x[:, 0] - 0.3) + x[:, 1] ** 2

    noise = np.random.default_rng(1).normal(0, 0.01, len(X))
    model = MARSCV(12, 1, cv=3, smooth=True).fit(X, cornered(X) + noise)
    knots = {knot[:2] for term in model.basis_functions_ for knot in term.get_knot_info()}
    assert any(j == 0 and abs(knot - 0.3) < 0.02 for j, knot in knots)
    assert np.std(model.predict(NEW) - cornered(NEW)) < 0.01


def test_friedman_s_smoothing_has_no_powers():
    assert not MARS(smooth=True).fit(X, curved(X)).terms()["term"].str.contains(r"\^").any()


def test_the_history_is_that_of_the_best_search():
    y = np.exp(3 * X[:, 0]) + 0.05 * X[:, 0] * X[:, 1]
    history = MARSCV(6, 3, cv=2, smooth=True).fit(X, y).forward_history_
    assert history["term"].str.contains(r"\^2").any()
