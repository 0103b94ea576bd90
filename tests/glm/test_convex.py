"""Convex and concave effects hold everywhere, and are the best fit that does."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import lsq_linear

from pymars import MARS, MARSCV


def wavy(seed, n_rows=500):
    rng = np.random.default_rng(seed)
    X = rng.random((n_rows, 3))
    signal = np.sqrt(X[:, 0]) * (1 + X[:, 1]) + 0.2 * np.sin(9 * X[:, 0]) + X[:, 2] * X[:, 1]
    return X, np.exp(signal + rng.normal(0, 0.1, n_rows)), rng


@pytest.mark.filterwarnings("ignore:The model is extrapolating")
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("monotone", [None, {0: 1}, {0: 1, 1: 1}])
@pytest.mark.parametrize(
    "estimator", [MARS(max_degree=3), MARS(max_degree=2, loss="gamma"), MARSCV(12, 2, cv=2)]
)
def test_it_holds_through_products_and_beyond_the_data(estimator, monotone, seed):
    X, y, rng = wavy(seed)
    model = estimator.set_params(convex_cst={0: -1}, monotonic_cst=monotone).fit(X, y)
    link = np.log if model.loss == "gamma" else np.positive
    rows, grid = rng.normal(0.5, 2, (300, 3)), np.linspace(-3, 4, 57)
    along = link([model.predict(np.column_stack([0 * rows[:, 0] + x, rows[:, 1:]])) for x in grid])
    assert model.score(X, y) > 0.7
    assert np.diff(along, 2, axis=0).max() < 1e-8
    assert not monotone or np.diff(along, axis=0).min() > -1e-8


def test_given_knots_get_the_least_squares_that_are_convex():
    X, y, _ = wavy(0)
    x, y, knots = X[:, :1], X[:, 0] ** 2 + np.sin(9 * X[:, 0]) / 4, [0.2, 0.4, 0.6, 0.8]
    terms = ["x0", *(f"max(0, x0 - {knot})" for knot in knots)]
    model = MARS(6, keep_terms=terms, convex_cst=[1]).fit(x, y)
    design = np.column_stack([np.ones(len(x)), x, np.maximum(x - knots, 0)])
    best = lsq_linear(design, y, ([-np.inf] * 2 + [0] * 4, np.inf), tol=1e-14, method="bvls")
    assert_allclose(model.predict(x), design @ best.x, atol=1e-8)
    assert "Convex" in str(model.summary())


def test_what_cannot_be_convex_is_refused():
    X, y, _ = wavy(0)
    with pytest.raises(ValueError, match="both step_features and convex_cst"):
        MARS(convex_cst={0: 1}, step_features=[0]).fit(X, y)
    with pytest.raises(ValueError, match="convex_cst applies to numbers and dates"):
        MARS(convex_cst={0: 1}, categorical_features=[0]).fit(X.round(), y)
