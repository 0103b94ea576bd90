"""Several quantiles at once."""

import dask.array as da
import numpy as np
import pytest
from scipy.stats import norm
from sklearn.base import clone
from sklearn.metrics import mean_pinball_loss

import pymars
from pymars import MARS, MARSCV, plots

pytestmark = pytest.mark.filterwarnings("ignore:The model is extrapolating")

LEVELS = [0.1, 0.48, 0.5, 0.52, 0.9]
RNG = np.random.default_rng(0)
X = RNG.random((1500, 2))
MEAN, SPREAD = 4 * np.abs(X[:, 0] - 0.5), 0.1 + X[:, 1]
Y = MEAN + SPREAD * RNG.normal(size=len(X))
FAR = RNG.normal(0, 3, (500, 2))


@pytest.fixture(scope="module")
def model():
    return MARS(loss="quantile", quantile=LEVELS).fit(X, Y)


@pytest.mark.parametrize(
    "estimator",
    [
        MARS(),
        MARSCV(10, 1, cv=2),
        pymars.SparseMARS(8, regularization=1e-4),
        pymars.BoostedMARS(8, 0.6),
    ],
    ids=repr,
)
def test_they_are_accurate_and_never_cross(estimator, tmp_path):
    estimator.set_params(loss="quantile", quantile=LEVELS).fit(X, Y)
    truth = MEAN[:, None] + SPREAD[:, None] * norm.ppf(LEVELS)
    assert np.abs(estimator.predict(X) - truth).mean(axis=0).max() < 0.12
    assert (np.diff(estimator.predict(FAR)) >= 0).all()
    estimator.save(tmp_path / "model.json")
    twin = pymars.load(tmp_path / "model.json")
    np.testing.assert_array_equal(twin.predict(FAR), estimator.predict(FAR))


def test_each_is_the_exact_quantile_fit_of_the_shared_terms(model):
    terms, sums = model.terms()["term"][1:], model.transform(X) @ model.coefficients_
    for level, own in zip(LEVELS, sums.T, strict=True):
        alone = MARS(1, loss="quantile", quantile=level).fit(X, Y).refit(X, Y, add=terms)
        losses = [mean_pinball_loss(Y, p, alpha=level) for p in (own, alone.predict(X))]
        assert losses[0] == pytest.approx(losses[1], rel=1e-4)


def test_parts_and_slopes_hold_where_they_would_cross(model):
    parts = model.explain(FAR)
    assert parts["uncrossing"].to_numpy().any()
    np.testing.assert_allclose(parts.to_numpy().reshape(500, -1, 5).sum(1), model.predict(FAR))
    slopes = (model.predict(FAR + np.array([0, 1e-7])) - model.predict(FAR)) / 1e-7
    np.testing.assert_allclose(model.predict_deriv(FAR)[:, 1], slopes, atol=1e-5)


def test_they_are_judged_by_the_pinball_loss(model):
    metrics, pairs = (
        pymars.evaluate(model, X, Y).metrics,
        zip(model.predict(X).T, LEVELS, strict=True),
    )
    assert metrics["loss"] == pytest.approx(
        np.mean([mean_pinball_loss(Y, p, alpha=q) for p, q in pairs])
    )
    assert metrics["below_0.9"] == pytest.approx(0.9, abs=0.01)
    assert 0.15 < model.score(X, Y) == pytest.approx(metrics["explained"], abs=0.02)
    assert len(plots.overview(model, X, Y).axes) > 3
    assert pymars.bootstrap(model, X, Y, 2).mean_interval(X[:4]).shape == (4, 2, 5)


def test_dask_and_refit_keep_the_levels(model):
    short = MARS(8, loss="quantile", quantile=LEVELS)
    lazy = clone(short).fit(da.from_array(X, (500, 2)), da.from_array(Y, 500))
    np.testing.assert_allclose(lazy.predict(X), short.fit(X, Y).predict(X), atol=1e-3)
    np.testing.assert_allclose(model.refit(X, Y).predict(X), model.predict(X), atol=1e-3)


def test_a_response_of_mostly_zeros_is_fitted_as_well_as_one_level_at_a_time():
    rng = np.random.default_rng(0)
    x, levels = rng.normal(size=(800, 2)), [0.1, 0.5, 0.9]
    y = np.maximum(0, 2 * x[:, 0] + np.abs(x[:, 1]) + rng.normal(size=800) - 1.35)
    together = MARS(12, loss="quantile", quantile=levels).fit(x, y).predict(x)
    for level, found in zip(levels, together.T, strict=True):
        alone = MARS(12, loss="quantile", quantile=level).fit(x, y).predict(x)
        losses = [mean_pinball_loss(y, p, alpha=level) for p in (found, alone)]
        assert losses[0] < 1.1 * losses[1]


def test_refusals():
    for levels in ([0.9, 0.1], [0.5, 0.5], [], [0, 0.5], "0.5"):
        with pytest.raises(ValueError, match=r"quantile must be .* a rising list"):
            MARS(loss="quantile", quantile=levels).fit(X, Y)
    with pytest.raises(ValueError, match="applies only with loss='quantile'"):
        MARS(quantile=LEVELS).fit(X, Y)
    with pytest.raises(ValueError, match="a y of one column"):
        MARS(loss="quantile", quantile=LEVELS).fit(X, X)
    with pytest.raises(ValueError, match="an interval already"):
        MARSCV(2, 1, cv=2, loss="quantile", quantile=LEVELS).fit(X, Y).predict_interval(X)
