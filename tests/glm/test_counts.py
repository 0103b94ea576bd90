"""The negative binomial and shares of trials, against statsmodels."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from problems import bends, used_inputs
from scipy.special import expit

from pymars import MARS, MARSCV, MARSClassifier


def overdispersed(n, a):
    X, signal, rng = bends(n)
    offset = rng.normal(0, 0.3, n)
    return X, rng.poisson(np.exp(signal + offset) * rng.gamma(1 / a, a, n)), offset


@pytest.mark.parametrize("a", [0.1, 2.0])
def test_the_negative_binomial_is_the_joint_maximum(a):
    X, y, offset = overdispersed(4000, a)
    full = MARS(11, loss="negative_binomial", shrinkage=False).fit(X, y, offset=offset)
    assert used_inputs(full) == {0, 1, 2}
    assert full.dispersion_ == pytest.approx(a, rel=0.25)
    for model in (full, full.prune(n_terms=2), full.refit(X, y, drop=[1], offset=offset)):
        found = [*model.coefficients_, model.dispersion_]
        peer = sm.NegativeBinomial(y, model.transform(X), offset=offset)
        assert_allclose(found, peer.fit(np.add(found, 0.01), "newton", disp=0).params, atol=1e-4)


def test_poisson_counts_have_next_to_no_dispersion():
    X, signal, rng = bends(2000)
    y = rng.binomial(6, expit(signal - 1))  # which vary even less
    model = MARS(9, loss="negative_binomial", shrinkage=False).fit(X, y)
    assert model.dispersion_ < 1e-5
    poisson = sm.GLM(y, model.transform(X), sm.families.Poisson()).fit()
    assert_allclose(model.coefficients_, poisson.params, atol=1e-4)
    assert not hasattr(MARS(3, loss="poisson", shrinkage=False).fit(X, y), "dispersion_")


def test_a_tuned_negative_binomial_has_its_dispersion_and_whole_bounds():
    X, y, offset = overdispersed(3000, 0.5)
    model = MARSCV(8, 1, cv=2, loss="negative_binomial").fit(X, y, offset=offset)
    assert model.dispersion_ == pytest.approx(0.5, rel=0.2)
    assert (model.predict_interval(X, offset=offset) % 1 == 0).all()


@pytest.mark.parametrize("most_trials", [5, 5000])
def test_shares_are_the_binomial_glm(most_trials):
    X, signal, rng = bends(500)
    trials = rng.integers(1, most_trials, 500)
    successes = rng.binomial(trials, expit(2 * signal - 1))
    model = MARS(11, loss="binomial", shrinkage=False).fit(X, successes / trials, trials)
    counts = np.column_stack([successes, trials - successes])
    peer = sm.GLM(counts, model.transform(X), sm.families.Binomial()).fit(tol=1e-12)
    assert used_inputs(model) == {0, 1, 2}
    assert_allclose(model.coefficients_, peer.params, rtol=1e-5, atol=1e-7)
    assert_allclose(model.predict(X), peer.fittedvalues, atol=1e-7)
    with pytest.raises(ValueError, match="needs y from 0 to 1"):
        model.fit(X, successes, trials)


def test_shares_that_vary_too_much_earn_no_terms():
    rng = np.random.default_rng(0)
    shares = rng.binomial(1000, rng.beta(5, 5, 300)) / 1000
    assert len(MARS(loss="binomial").fit(rng.random((300, 4)), shares, 1000).coefficients_) == 1


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.filterwarnings("ignore:The model is extrapolating")
def test_log_probabilities_stay_finite(n_classes):
    X, signal, rng = bends()
    model = MARSClassifier(7).fit(
        X, pd.qcut(signal + rng.normal(size=600), n_classes, labels=False)
    )
    assert_allclose(np.exp(model.predict_log_proba(X)), model.predict_proba(X))
    assert -np.inf < model.predict_log_proba(1e4 * X).min() < -800
