"""A saved or pickled model holds no value of a column that its equation does not use."""

import copy
import pickle
import struct

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pymars
from pymars import MARS, MARSCV, SparseMARS
from pymars.compat import Earth

RNG = np.random.default_rng(0)
X = pd.DataFrame(
    {
        "dose": RNG.random(400),
        "email": [f"person{k}@example.org" for k in RNG.permutation(400) // 2],
        "number": RNG.integers(10**8, 10**9, 400),
        "site": RNG.choice(["north", "south"], 400),
    }
)
Y = 5 * np.abs(X.dose - 0.5) + RNG.normal(0, 0.1, 400)


def leaks(content):
    """The values that are there as text, or as the doubles of a pickle."""
    texts = [*X.email, *X.number.astype(str)]
    doubles = [struct.pack(order, value) for value in X.number for order in (">d", "<d")]
    return [value for value in (*(text.encode() for text in texts), *doubles) if value in content]


@pytest.fixture(scope="module")
def model():
    return MARS(penalty=6).fit(X, Y)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.json"


@pytest.mark.parametrize(
    "fit",
    [
        lambda: MARS(penalty=6).fit(X, Y),
        lambda: MARS(12, 2, penalty=6, smooth=True, refine=True).fit(X, Y),
        lambda: MARSCV(8, 1, cv=3, selection="one_se").fit(X, Y),
        lambda: SparseMARS(regularization=0.2).fit(X, Y),
        lambda: MARS(12, pruning="none").fit(X, Y).refit(X, Y, drop=["number"]).prune(n_terms=3),
    ],
    ids=["plain", "refined", "tuned", "sparse", "edited"],
)
def test_no_value_of_an_unused_column_is_written(fit, path):
    estimator = fit()
    assert not estimator.feature_importances_[1:3].any()
    estimator.save(path, keep_unused=True)
    assert len(leaks(path.read_bytes())) > 400
    estimator.save(path)
    for content, twin in (
        (path.read_bytes(), pymars.load(path)),
        (pickled := pickle.dumps(estimator), pickle.loads(pickled)),
    ):
        assert leaks(content) == []
        assert_array_equal(twin.predict(X), estimator.predict(X))
        assert_array_equal(twin.forward_history_["rss"], estimator.forward_history_["rss"])


def test_intervals_do_not_read_addresses_that_the_equation_has_no_use_for():
    rng, people = np.random.default_rng(0), pd.factorize(X.email)[0]
    noise = np.where(people % 2, 3, 0.01) * rng.choice([-1, 1], 400)
    model = MARSCV(2, 1, cv=3).fit(X[["dose", "email"]], 20 * X.dose + noise)
    assert model.feature_importances_.tolist() == [1, 0]
    assert leaks(pickle.dumps(model)) == []


def test_a_pickled_earth_holds_none_either():
    earth = Earth(penalty=20, thresh=0).fit(X[["dose", "number"]], Y)
    twin = pickle.loads(content := pickle.dumps(earth))
    assert leaks(content) == []
    assert "withheld(number)" in twin.summary()


def test_sizes_that_need_those_values_are_refused_by_name(model, path):
    model.save(path)
    loaded = pymars.load(path)
    assert_array_equal(loaded.prune(n_terms=2).predict(X), model.prune(n_terms=2).predict(X))
    assert_allclose(
        loaded.prune(penalty=9).pruning_history_["gcv"],
        model.prune(penalty=9).pruning_history_["gcv"],
    )
    with pytest.raises(ValueError, match=r"reads '(email|number|site)'.*keep_unused=True"):
        loaded.prune(n_terms=25)
    assert len(copy.deepcopy(model).prune(n_terms=25).coefficients_) == 25


def test_a_loaded_model_learns_those_columns_again_from_the_rows(model, path):
    model.save(path)
    loaded, add = pymars.load(path), ["[site in {north}]", "number"]
    assert_allclose(loaded.refit(X, Y, add=add).predict(X), model.refit(X, Y, add=add).predict(X))
    bands = [pymars.bootstrap(one, X, Y, 4).band("site") for one in (loaded, model)]
    pd.testing.assert_frame_equal(*bands)
    assert (loaded.effect("number")["effect"] == 0).all()
    drift = pymars.evaluate(loaded, X, Y).drift()["psi"]
    assert drift["dose"] < 0.01
    assert drift.drop("dose").isna().all()
    assert len(pymars.plots.overview(loaded, X, Y).axes) > 3
    assert loaded.sobol()["total"]["dose"] == pytest.approx(1)
