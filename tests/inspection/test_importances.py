"""`feature_importances_`, against variances that are known or taken over the rows."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from problems import hinge

from pymars import MARS, MARSCV, BoostedMARS


def houses(n=600):
    """Rooms follow the area, so whichever is dropped last would take the credit for both."""
    rng = np.random.default_rng(0)
    area = rng.normal(size=n)
    X = pd.DataFrame({"area": area, "rooms": area + 0.5 * rng.normal(size=n), "age": rng.random(n)})
    y = X["area"] + 0.7 * X["rooms"] + 2 * hinge(0.5 - X["age"]) * (1 + 0.3 * X["area"])
    return X, y + 0.3 * rng.normal(size=n)


@pytest.mark.parametrize(
    "model", [MARS(), MARS(15, 2), MARSCV(12, 2, cv=2), BoostedMARS(8, 0.5, 5, 2)], ids=repr
)
def test_importances_agree_with_shapley_values_sobol_indices_and_permutation(model):
    X, y = houses()
    model.fit(X, y)
    order = np.random.default_rng(1).permutation(len(X))
    shuffled = [X.assign(**{name: X[name].to_numpy()[order]}) for name in X]
    for amounts in (
        model.explain(X, by="input")[X.columns].var(),
        model.sobol()["total"],
        [np.mean((model.predict(table) - model.predict(X)) ** 2) for table in shuffled],
    ):
        assert_allclose(model.feature_importances_, amounts / np.sum(amounts), atol=0.04)
    assert f"{model.feature_importances_[0]:.1%}" in str(model.summary())


def test_an_interaction_is_split_equally_however_it_is_written():
    grid = np.linspace(-1, 1, 9)
    X = pd.MultiIndex.from_product([grid] * 3, names=list("abc")).to_frame(index=False)
    y, variance = X["a"] + 2 * X["b"] * X["c"], grid.var()
    expected = np.array([variance, 2 * variance**2, 2 * variance**2])
    for terms in (["a", "b", "c", "b * c"], ["max(0, a - 0)", "max(0, 0 - a)", "c", "b", "c * b"]):
        model = MARS(1).fit(X, y).refit(X, y, add=terms)
        assert_allclose(model.feature_importances_, expected / expected.sum())


@pytest.mark.parametrize("model", [MARS(5), BoostedMARS(3, 1.0, 5)], ids=repr)
def test_a_responses_units_do_not_matter(model):
    X = np.random.default_rng(0).random((200, 2))
    assert_allclose(model.fit(X, X * [1, 1e6]).feature_importances_, 0.5, atol=1e-6)
