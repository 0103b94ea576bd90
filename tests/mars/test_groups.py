"""With `groups`, the criterion counts clusters where their errors are shared."""

import dask.array as da
import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from problems import bends, used_inputs

import pymars
from pymars import MARS, BoostedMARS, MARSClassifier, SparseMARS


def sites(seed, n_sites=40, size=30):
    """x0 varies within sites and matters. x1 is a site's own and matters. x2 to x4 are idle."""
    rng = np.random.default_rng(seed)
    groups = np.repeat(np.arange(n_sites), size)
    X = np.column_stack([rng.random(len(groups)), rng.random((n_sites, 4))[groups]])
    signal = 2 * np.maximum(X[:, 0] - 0.5, 0) + 4 * X[:, 1] - 2
    return X, signal + 0.7 * rng.normal(size=n_sites)[groups], groups, rng


DRAWS = {
    "plain": (MARS(), lambda eta, rng: eta + rng.normal(size=len(eta))),
    "products": (MARS(max_degree=2), lambda eta, rng: eta + rng.normal(size=len(eta))),
    "refined": (MARS(12, refine=True), lambda eta, rng: eta + rng.normal(size=len(eta))),
    "counts": (MARS(loss="poisson"), lambda eta, rng: rng.poisson(np.exp(eta))),
    "classes": (MARSClassifier(), lambda eta, rng: 2 * eta + rng.logistic(size=len(eta)) > 0),
    "sparse": (SparseMARS(12), lambda eta, rng: eta + rng.normal(size=len(eta))),
}


@pytest.mark.parametrize(("estimator", "draw"), DRAWS.values(), ids=DRAWS)
def test_idle_inputs_of_the_groups_leave_and_real_ones_stay(estimator, draw):
    right = fooled = 0
    for seed in range(8):
        X, eta, groups, rng = sites(seed)
        y = draw(eta, rng)
        right += used_inputs(estimator.fit(X, y, groups=groups)) == {0, 1}
        fooled += seed < 3 and bool(used_inputs(estimator.fit(X, y)) - {0, 1})
    assert right >= 6
    assert fooled == 3


def test_the_design_effect_is_that_of_a_clustered_variance():
    X, eta, groups, rng = sites(0, n_sites=400, size=10)
    X, y = X[:, 1:2], eta + rng.normal(size=len(eta))
    model = MARS(linear_features=[0]).fit(X, y, groups=groups)
    plain = sm.OLS(y, sm.add_constant(X))
    ratio = plain.fit(cov_type="cluster", cov_kwds={"groups": groups}).bse / plain.fit().bse
    assert 1 + model._model.quality.relief.clustering == pytest.approx(ratio[1] ** 2, rel=0.15)


def test_copies_of_the_rows_are_no_more_evidence():
    X, signal, rng = bends(150)
    y, copies = signal + rng.normal(0, 0.5, 150), np.tile(np.arange(150), 8)
    once = MARS().fit(X, y)
    again = MARS().fit(X[copies], y[copies], groups=[f"row {k}" for k in copies])
    assert len(again.coefficients_) <= len(once.coefficients_) + 2
    assert again.gcv_score_ == pytest.approx(once.gcv_score_, rel=0.1)
    assert len(MARS().fit(X[copies], y[copies]).coefficients_) > 2 * len(once.coefficients_)


def test_groups_of_one_change_nothing():
    X, signal, rng = bends(300)
    y = signal + rng.normal(size=300)
    assert_allclose(MARS().fit(X, y, groups=np.arange(300)).predict(X), MARS().fit(X, y).predict(X))


def test_boosting_follows_the_groups():
    X, eta, groups, rng = sites(1)
    y, (new, truth, *_) = eta + rng.normal(size=len(eta)), sites(2, 400, 3)
    for estimator in BoostedMARS(30, 0.3), BoostedMARS(30, 0.3, early_stopping=True):
        scores = [estimator.fit(X, y, groups=own).score(new, truth) for own in (groups, None)]
        assert scores[0] > scores[1]


def test_the_model_remembers_and_dask_agrees(tmp_path):
    X, eta, groups, rng = sites(3)
    y = eta + rng.normal(size=len(eta))
    model = MARS().fit(X, y, groups=groups)
    model.save(tmp_path / "model.json", keep_unused=True)
    loaded = pymars.load(tmp_path / "model.json")
    assert "design effect" in str(loaded.summary())
    assert_allclose(loaded.prune(penalty=3).predict(X), model.predict(X))
    assert loaded.refit(X, y, groups=groups).gcv_score_ == pytest.approx(model.gcv_score_, rel=0.02)
    with pytest.raises(ValueError, match="pass groups"):
        pymars.bootstrap(loaded, X, y)
    parts = [da.from_array(a, chunks=(250, *a.shape[1:])) for a in (X, y, groups)]
    assert_allclose(MARS().fit(*parts[:2], groups=parts[2]).predict(X), model.predict(X))
    with pytest.raises(ValueError, match="one entry for each"):
        MARS().fit(X, y, groups=groups[1:])
