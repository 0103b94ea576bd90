"""Losses and classification, against statsmodels and against known truths."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from problems import bends, friedman, hinge, used_inputs
from scipy import optimize, special
from sklearn.metrics import log_loss, mean_pinball_loss

from pymars import MARS, MARSClassifier
from pymars._data.parts import Given
from pymars._glm.baseline import set_up
from pymars._glm.losses.base import Derivatives, Loss
from pymars.losses import CustomLoss


def counts_with_exposure(n_rows, seed):
    """Inputs 0 and 1 drive the rate, and 2 and 3 only the exposure."""
    rng = np.random.default_rng(seed)
    X = rng.random((n_rows, 4))
    offset = 2 * X[:, 2] + 2 * hinge(X[:, 3] - 0.3)
    rate = np.exp(2 * hinge(X[:, 0] - 0.4) - X[:, 1])
    return X, rng.poisson(rate * np.exp(offset)), offset


def test_poisson_with_offset_and_weights_matches_statsmodels():
    X, y, offset = counts_with_exposure(600, 0)
    weights = np.random.default_rng(1).integers(1, 4, len(y))
    model = MARS(10, loss="poisson", shrinkage=False).fit(
        X, y, sample_weight=weights, offset=offset
    )
    expected = sm.GLM(
        y, model.transform(X), sm.families.Poisson(), offset=offset, freq_weights=weights
    ).fit(tol=1e-12)
    assert_allclose(model.coefficients_, expected.params, rtol=1e-5, atol=1e-7)
    assert_allclose(model.predict(X, offset), expected.mu, rtol=1e-6)


@pytest.mark.parametrize("power", [1.3, 1.7, 2, 3])
def test_gamma_and_tweedie_match_statsmodels(power):
    X, signal, rng = bends()
    y = rng.gamma(8, np.exp(signal / 2) / 8)
    if power < 2:
        y *= rng.poisson(2, len(y))
    options = {"loss": "gamma"} if power == 2 else {"loss": "tweedie", "power": power}
    model = MARS(10, **options, shrinkage=False).fit(X, y)
    family = sm.families.Tweedie(sm.families.links.Log(), var_power=power)
    expected = sm.GLM(y, model.transform(X), family).fit(tol=1e-12)
    assert {0, 2} <= used_inputs(model)
    assert_allclose(model.coefficients_, expected.params, rtol=1e-4, atol=1e-5)


def test_two_classes_match_statsmodels():
    X, signal, rng = bends(1000)
    y = (rng.random(len(X)) < special.expit(2 * signal - 1)).astype(int)
    model = MARSClassifier(10, shrinkage=False).fit(X, y)
    expected = sm.Logit(y, model.transform(X)).fit(disp=0)
    assert_allclose(model.coefficients_, expected.params, rtol=1e-4, atol=1e-5)
    assert_allclose(model.predict_proba(X)[:, 1], expected.predict(), atol=1e-5)
    assert_allclose(special.expit(model.decision_function(X)), model.predict_proba(X)[:, 1])


def test_three_classes_match_statsmodels():
    X, signal, rng = bends(1000)
    scores = np.column_stack([np.zeros(len(X)), 1.5 * signal, 3 * X[:, 3] - 1])
    y = (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
    model = MARSClassifier(10, shrinkage=False).fit(X, y)
    expected = sm.MNLogit(y, model.transform(X)).fit(disp=0)
    contrasts = model.coefficients_[:, 1:] - model.coefficients_[:, :1]
    assert_allclose(contrasts, expected.params, rtol=1e-4, atol=1e-4)
    assert_allclose(model.predict_proba(X), expected.predict(), atol=1e-5)


def test_huber_matches_statsmodels():
    X, signal, rng = bends()
    y = signal + 0.2 * rng.standard_t(2, len(X))
    model = MARS(10, loss="huber").fit(X, y)
    expected = sm.RLM(y, model.transform(X), sm.robust.norms.HuberT()).fit()
    # The two estimate the scale on different residuals, so compare in standard errors.
    assert (np.abs(model.coefficients_ - expected.params) < 0.1 * expected.bse).all()


@pytest.mark.parametrize("level", [0.1, 0.5, 0.9])
def test_quantiles_match_statsmodels(level):
    X, signal, rng = bends()
    y = signal + 0.3 * rng.normal(size=len(X))
    options = (
        {"loss": "absolute_error"} if level == 0.5 else {"loss": "quantile", "quantile": level}
    )
    model = MARS(10, **options).fit(X, y)
    expected = sm.QuantReg(y, model.transform(X)).fit(level, max_iter=20000)
    ours, theirs = (
        mean_pinball_loss(y, fitted, alpha=level)
        for fitted in (model.predict(X), expected.fittedvalues)
    )
    assert ours <= theirs * (1 + 1e-4)
    assert (np.abs(model.coefficients_ - expected.params) < 0.1 * expected.bse).all()


@pytest.mark.parametrize("loss", ["huber", "absolute_error"])
def test_gross_outliers_cost_a_robust_loss_little(loss):
    X, y = friedman(1000)
    new = friedman(3000, seed=1)
    spoiled = y.copy()
    spoiled[:50] += np.random.default_rng(2).uniform(50, 500, 50)
    clean = MARS(21, 2).fit(X, y).score(*new)
    assert MARS(21, 2).fit(X, spoiled).score(*new) < clean - 0.3
    assert MARS(21, 2, loss=loss).fit(X, spoiled).score(*new) > clean - 0.03


@pytest.mark.parametrize("level", [0.2, 0.8, 0.95])
def test_the_constant_is_the_weighted_quantile_though_no_row_lies_in_the_corner(level):
    for seed in range(20):
        rng = np.random.default_rng(seed)
        y, weights = rng.normal(size=500), rng.random(500)
        model = MARS(1, loss="quantile", quantile=level).fit(y[:, None], y, sample_weight=weights)
        exact = np.quantile(y, level, weights=weights, method="inverted_cdf")
        ours, least = (
            mean_pinball_loss(y, np.full(500, constant), alpha=level, sample_weight=weights)
            for constant in (model.coefficients_[0], exact)
        )
        assert ours <= least * (1 + 3e-6)


def test_a_quantile_model_covers_its_share_of_new_rows():
    X, signal, rng = bends(23000)
    y = signal + (0.1 + X[:, 3]) * rng.normal(size=len(X))
    model = MARS(15, loss="quantile", quantile=0.9).fit(X[:3000], y[:3000])
    assert np.mean(y[3000:] <= model.predict(X[3000:])) == pytest.approx(0.9, abs=0.02)
    assert 3 in used_inputs(model)  # it moves only the spread, which least squares cannot see


@pytest.mark.parametrize("seed", range(10))
def test_inputs_that_drive_only_exposure_stay_out(seed):
    X, y, offset = counts_with_exposure(2000, seed)
    model = MARS(loss="poisson").fit(X, y, offset=offset)
    assert used_inputs(model) == {0, 1}
    assert_allclose(model.predict(X, offset + np.log(2)), 2 * model.predict(X, offset))


@pytest.mark.parametrize(
    ("loss", "value", "domain"),
    [("poisson", -1, "y >= 0"), ("tweedie", -1, "y >= 0"), ("gamma", 0, "y > 0")],
)
def test_a_target_outside_the_domain_is_refused(loss, value, domain):
    X, signal, _ = bends(50)
    y = np.exp(signal)
    y[7] = value
    with pytest.raises(ValueError, match=domain):
        MARS(loss=loss).fit(X, y)


def test_the_offset_is_required_exactly_when_training_had_one():
    X, y, offset = counts_with_exposure(200, 0)
    model = MARS(6, loss="poisson").fit(X, y, offset=offset)
    for call in (model.predict, model.explain, lambda X: model.score(X, y)):
        with pytest.raises(ValueError, match="offset"):
            call(X)
    with pytest.raises(ValueError, match="offset"):
        MARS(6).fit(X, y).predict(X, offset)


@pytest.mark.parametrize("hessian", [None, lambda y, p: 1 - np.tanh(p - y) ** 2])
def test_a_custom_loss_is_minimised(hessian):
    X, signal, rng = bends()
    y = signal + 0.3 * rng.standard_t(2, len(X))
    loss = CustomLoss(lambda y, p: np.logaddexp(p - y, y - p), lambda y, p: np.tanh(p - y), hessian)
    model = MARS(10, loss=loss).fit(X, y)
    B = model.transform(X)
    expected = optimize.root(lambda c: B.T @ np.tanh(B @ c - y), np.linalg.lstsq(B, y)[0])
    assert_allclose(model.coefficients_, expected.x, rtol=1e-4, atol=1e-4)
    assert model.score(X, signal) > 0.97


def test_a_custom_loss_must_return_a_value_for_each_row():
    X, y, _ = bends(50)
    loss = CustomLoss(lambda y, p: np.mean((p - y) ** 2), lambda y, p: 2 * (p - y))
    with pytest.raises(ValueError, match="one value a row"):
        MARS(loss=loss).fit(X, y)


@pytest.mark.parametrize("labels", [["cat", "dog"], ["emu", "cat", "dog"]])
@pytest.mark.filterwarnings("ignore:The model is extrapolating")
def test_separable_classes_get_finite_confident_probabilities(labels):
    rng = np.random.default_rng(0)
    codes = np.arange(600) % len(labels)
    X = rng.normal(size=(600, 2)) + np.array([[0, 0], [12, 0], [0, 12]])[codes]
    y = np.array(labels)[codes]
    model = MARSClassifier(10).fit(X[:300], y[:300])
    probabilities = model.predict_proba(X[300:])
    assert list(model.classes_) == sorted(labels)
    assert np.isfinite(model.decision_function(100 * X)).all()
    assert_allclose(probabilities.sum(axis=1), 1)
    assert model.score(X[300:], y[300:]) > 0.99
    assert log_loss(y[300:], probabilities) < 0.05


@pytest.mark.parametrize("class_weight", ["balanced", {"no": 1, "yes": 5}])
def test_class_weights_weigh_the_likelihood(class_weight):
    X, signal, rng = bends(1000)
    positive = rng.random(len(X)) < special.expit(2 * signal - 3.5)
    model = MARSClassifier(8, class_weight=class_weight, shrinkage=False).fit(
        X, np.where(positive, "yes", "no")
    )
    ratio = (1 - positive.mean()) / positive.mean() if class_weight == "balanced" else 5
    weights = np.where(positive, ratio, 1.0)
    expected = sm.GLM(
        positive * 1.0, model.transform(X), sm.families.Binomial(), var_weights=weights
    ).fit()
    assert_allclose(model.coefficients_, expected.params, rtol=1e-4, atol=1e-5)


@dataclass(frozen=True)
class NearItsMean(Loss):
    """(y - eta)^2 + (eta - mean of eta)^2, in which every row depends on all the others."""

    name = "custom"
    centre: float = 0.0

    def given(self, fit):
        return replace(self, centre=float(fit.mean(lambda _, eta: eta)[0]))

    def derivatives(self, y, eta):
        apart = eta - self.centre
        return Derivatives((y - eta) ** 2 + apart**2, y - eta - apart, np.full(y.shape, 2.0))


def test_a_loss_can_take_sums_over_all_the_rows_first():
    X, y = friedman(300)
    plain = MARS(9).fit(X, y)
    with plain._job(Given(X, y)).dataset() as data:
        objective = set_up(data.rows, data.compile, NearItsMean(), 1)
        fit = objective.refitted(plain._model.terms, objective.null, tolerance=1e-14)
    assert_allclose(fit.coefficients[1:, 0], plain.coefficients_[1:] / 2, rtol=1e-5)
