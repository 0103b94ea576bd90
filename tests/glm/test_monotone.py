"""Monotone constraints hold everywhere; clipping and range flags follow the training data."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from problems import bends, cyclic_table, friedman, mixed_table

from pymars import MARS, BoostedMARS, MARSClassifier, SparseMARS

pytestmark = pytest.mark.filterwarnings("ignore:The model is extrapolating")


def assert_monotone(model, signs, rng, gaps=False):
    """Sweep each constrained input from points inside the unit cube and far outside it."""
    sweep = np.r_[-1000, -10, np.linspace(-0.1, 1.1, 40), 10, 1000]
    points = rng.random((90, len(signs)))
    points[30:] += rng.choice([-1000, -3, 0, 0, 3, 1000], (60, len(signs)))
    if gaps:
        points[rng.random(points.shape) < 0.2] = np.nan
    for j in np.flatnonzero(signs):
        X = np.repeat(points, len(sweep), axis=0)
        X[:, j] = np.tile(sweep, len(points))
        B, coefficients = model.transform(X), model.coefficients_
        curves = (B @ coefficients).reshape(len(points), -1)
        rounding = 1e-11 * (np.abs(B) @ np.abs(coefficients)).reshape(len(points), -1)
        assert (signs[j] * np.diff(curves) >= -rounding[:, 1:] - rounding[:, :-1]).all()


def unruly(seed, signs):
    """A signal that follows the signs on the whole, but not everywhere."""
    rng = np.random.default_rng(seed)
    X = rng.random((300, 3))
    a, b, c = X.T
    signal = X @ signs + 0.5 * np.sin(7 * a) + 4 * (a - 0.4) * (b - 0.5) + 3 * a * b * (c - 0.4)
    return X, signal + 0.1 * rng.normal(size=len(X)), rng


SIGNS = st.tuples(st.sampled_from([1, -1]), st.sampled_from([0, 1, -1]), st.sampled_from([0, -1]))


@settings(max_examples=20)
@given(seed=st.integers(0, 1000), signs=SIGNS, degree=st.sampled_from([2, 3]))
def test_the_fit_is_monotone_everywhere(seed, signs, degree):
    X, y, rng = unruly(seed, signs)
    assert_monotone(MARS(12, degree, monotonic_cst=list(signs)).fit(X, y), signs, rng)


@pytest.mark.parametrize(("seed", "signs", "degree"), [(1, (-1, 1, -1), 2), (2, (1, -1, 0), 3)])
@pytest.mark.parametrize("loss", ["huber", "quantile", "poisson", "gamma", "log"])
def test_every_loss_is_monotone_everywhere(loss, seed, signs, degree):
    X, y, rng = unruly(seed, signs)
    options = {"max_terms": 12, "max_degree": degree, "monotonic_cst": list(signs)}
    if loss == "log":
        model = MARSClassifier(**options).fit(X, y + 0.3 * rng.logistic(size=len(y)) > np.median(y))
    else:
        y = {"poisson": rng.poisson(5 * np.exp(y)), "gamma": np.exp(y)}.get(loss, y)
        model = MARS(loss=loss, **options).fit(X, y)
    assert len(model.basis_functions_) > 1
    assert_monotone(model, signs, rng)


@settings(max_examples=4)
@given(seed=st.integers(0, 1000), signs=SIGNS)
def test_gaps_pruning_and_boosting_keep_the_fit_monotone(seed, signs):
    X, y, rng = unruly(seed, signs)
    X[rng.random(X.shape) < 0.1] = np.nan
    options = {"max_degree": 2, "monotonic_cst": list(signs)}
    model = MARS(12, **options).fit(X, y)
    for n_terms in model.pruning_history_["n_terms"]:
        assert_monotone(model.prune(n_terms=n_terms), signs, rng, gaps=True)
    assert_monotone(BoostedMARS(4, 0.5, 6, **options).fit(X, y), signs, rng, gaps=True)


@pytest.mark.parametrize("degree", [1, 2])
def test_a_true_constraint_costs_little_accuracy(degree):
    X, _, rng = bends(3000)
    signal = 3 * np.maximum(X[:, 0] - 0.4, 0) - X[:, 1] ** 2 + 2 * X[:, 0] * X[:, 2]
    y = signal + 0.2 * rng.normal(size=len(X))
    free, held = (
        MARS(15, degree, monotonic_cst=signs).fit(X[:600], y[:600]).score(X[600:], y[600:])
        for signs in (None, [1, -1, 1, 0])
    )
    assert held > free - 0.01


def test_constraints_can_name_their_columns():
    X, y, _ = unruly(0, (1, 0, -1))
    table = pd.DataFrame(X, columns=["a", "b", "c"])
    named = MARS(10, monotonic_cst={"c": -1, "a": 1}).fit(table, y)
    assert_allclose(named.predict(table), MARS(10, monotonic_cst=[1, 0, -1]).fit(X, y).predict(X))


def test_constraints_that_cannot_be_kept_are_refused():
    table, y, _ = mixed_table(100)
    for model, target in [
        (MARS(monotonic_cst={"region": 1}), y),
        (MARS(monotonic_cst={"size": 2}), y),
        (MARS(monotonic_cst={"size": 1}, smooth=True), y),
        (SparseMARS(monotonic_cst={"size": 1}), y),
        (MARSClassifier(monotonic_cst={"size": 1}), np.arange(100) % 3),
    ]:
        with pytest.raises(ValueError, match="monotonic_cst"):
            model.fit(table, target)


def test_clip_holds_inputs_to_the_training_range():
    X, y = friedman()
    far = np.random.default_rng(1).uniform(-2, 3, (200, 5))
    linear, clipped = (MARS(15, 2, extrapolation=how).fit(X, y) for how in ("linear", "clip"))
    assert_allclose(clipped.predict(far), linear.predict(far.clip(X.min(axis=0), X.max(axis=0))))
    assert np.abs(clipped.predict(far) - linear.predict(far)).max() > 10


@pytest.mark.parametrize("extrapolation", ["linear", "clip"])
def test_out_of_range_flags_only_the_inputs_in_use(extrapolation):
    X, y, _ = bends()
    X[:, 3] = 0.5
    model = MARS(8, extrapolation=extrapolation).fit(X, y)
    new = np.full((5, 4), 0.5)
    new[1, 0], new[2, 1], new[3, 2], new[4, 3] = 1.01, -0.01, np.nan, 99
    assert not model.out_of_range(X).any()
    assert_array_equal(model.out_of_range(new), [False, True, True, True, False])


@pytest.mark.parametrize("degree", [1, 2])
def test_an_ordered_category_can_be_monotone(degree):
    rng = np.random.default_rng(0)
    codes, x, kinds = (
        rng.integers(0, 6, 900),
        rng.random(900),
        pd.CategoricalDtype(list("FEDCBA"), True),
    )
    X = pd.DataFrame({"grade": pd.Categorical.from_codes(codes, dtype=kinds), "x": x})
    y = np.array([0, 1, 0.5, 2, 1.5, 3])[codes] * (1 + 2 * x * (degree - 1)) + 0.1 * rng.normal(
        size=900
    )
    model = MARS(max_degree=degree, monotonic_cst={"grade": 1}).fit(X, y)
    rising = [model.predict(X.assign(grade=level, x=9 * x - 4)) for level in kinds.categories]
    assert np.diff(rising, axis=0).min() > -1e-9
    assert model.score(X, y) > 0.9


@pytest.mark.parametrize("level", [0.1, 0.9])
def test_a_quantile_is_held_where_the_constraint_leaves_only_rounding(level):
    X, y = cyclic_table(800, seed=1)
    model = MARS(loss="quantile", quantile=level, monotonic_cst={"angle": 1})
    model.fit(X, y, offset=X.angle / 100)
    assert model.predict_deriv(X, offset=0)[:, 1].min() > -1e-9
    assert np.mean(y <= model.predict(X, offset=X.angle / 100)) == pytest.approx(level, abs=0.02)
