"""Terms are chosen nearly as well as by an exhaustive greedy search under the loss itself."""

import numpy as np
import pytest
import statsmodels.api as sm
from scipy.special import expit

from pymars import MARS, MARSClassifier

KNOTS = np.linspace(0.15, 0.85, 8)
FAMILIES = {
    "logistic": (sm.families.Binomial(), lambda eta, rng: rng.binomial(1, expit(2 * eta - 2))),
    "poisson": (sm.families.Poisson(), lambda eta, rng: rng.poisson(np.exp(eta))),
    "gamma": (
        sm.families.Gamma(sm.families.links.Log()),
        lambda eta, rng: rng.gamma(4, np.exp(eta) / 4),
    ),
}


def greedy(X, y, family, n_steps):
    """The deviance by size, from adding whichever pair of hinges lowers it most."""
    design, deviances = np.ones((len(X), 1)), {}
    for _ in range(n_steps):
        trials = [
            np.column_stack([design, np.maximum(0, X[:, j] - t), np.maximum(0, t - X[:, j])])
            for j in range(X.shape[1])
            for t in KNOTS
        ]
        deviance, k = min((glm_deviance(B, y, family), k) for k, B in enumerate(trials))
        design = trials[k]
        deviances[np.linalg.matrix_rank(design)] = deviance
    return deviances


def glm_deviance(design, y, family):
    left, values, _ = np.linalg.svd(design, full_matrices=False)
    return sm.GLM(y, left[:, values > 1e-9], family).fit(tol=1e-6).deviance


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", FAMILIES)
def test_each_size_is_as_good_as_exhaustive_greedy_search(name, seed):
    rng, (family, draw) = np.random.default_rng(seed), FAMILIES[name]
    X = rng.random((400, 3))
    y = draw(5 * np.abs(X[:, 0] - 0.4) + np.sin(6 * X[:, 1]) / 2, rng)
    options = {"max_terms": 11, "knots": dict.fromkeys(range(3), KNOTS), "pruning": "none"}
    model = (
        MARSClassifier(**options, shrinkage=False)
        if name == "logistic"
        else MARS(loss=name, **options, shrinkage=False)
    )
    ours = model.fit(X, y).pruning_history_.set_index("n_terms")["rss"]
    dispersion = 0.25 if name == "gamma" else 1.0
    for size, deviance in greedy(X, y, family, 3).items():
        design = model.prune(n_terms=size).transform(X)
        assert ours[size] == pytest.approx(glm_deviance(design, y, family), rel=1e-6)
        assert ours[size] < deviance + 2 * dispersion
    forward = model.forward_history_.set_index("n_terms")["rss"]
    assert (ours[forward.index] < forward + 0.05).all()


@pytest.mark.parametrize("name", ["logistic", "poisson"])
def test_the_passes_that_large_data_saves_change_no_coefficient(name):
    rng, (family, draw) = np.random.default_rng(0), FAMILIES[name]
    X = rng.random((60_000, 3))
    y = draw(3 * np.abs(X[:, 0] - 0.4) + np.sin(6 * X[:, 1]) * X[:, 2], rng)
    model = (
        MARSClassifier(21, 2, shrinkage=False)
        if name == "logistic"
        else MARS(21, 2, loss=name, shrinkage=False)
    ).fit(X, y)
    for own, allowed in ((model, 1e-3), (model.prune(n_terms=19), 0.03)):
        expected = sm.GLM(y, own.transform(X), family).fit()
        assert (np.abs(own.coefficients_ - expected.params) < allowed * expected.bse).all()
