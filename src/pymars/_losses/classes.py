"""The log loss, for two classes and for more."""

from typing import ClassVar

import numpy as np

from pymars._core.arrays import Floats
from pymars._losses.base import Derivatives, Likelihood, Predictions
from pymars._model.links import LOGIT, SOFTMAX, Link


class Binomial(Likelihood):
    name = "log_loss"
    link: ClassVar[Link] = LOGIT
    fixed_dispersion = 1.0

    def effective_size(self, null: Predictions) -> float:
        sizes = null.count(lambda y, _: y)
        commonest = max(float(sizes.max()), null.n_samples - float(sizes.sum()))
        return min(null.n_samples, max(2.0, 2 * (null.n_samples - commonest)))

    def prior_scale(self, null: Predictions, dispersions: Floats) -> Floats:
        return np.ones(len(dispersions))

    def derivatives(self, y: Floats, eta: Floats) -> Derivatives:
        size = np.abs(eta)
        odds = np.exp(-size)  # of the less likely class, so that nothing overflows
        total = 1 + odds
        rarer = odds / total
        deviance = size + eta * (1 - 2 * y) + 2 * np.log(total)
        gradient = (y - ~np.signbit(eta)) + np.copysign(rarer, eta)
        return Derivatives(deviance, gradient, rarer / total)


class Multinomial(Binomial):
    """The curvature is each class's own. That between classes j and k is -p_j p_k."""

    link = SOFTMAX

    def derivatives(self, y: Floats, eta: Floats) -> Derivatives:
        lead = eta - eta.max(axis=0)
        odds = np.exp(lead)
        total = odds.sum(axis=0)
        p = odds / total
        return Derivatives(2 * y * (np.log(total) - lead), y - p, p * (1 - p))

    def search_weights(self, at: Derivatives, mean_curvatures: Floats) -> Floats:
        return np.asarray(0.95 * at.curvature + 0.05 * mean_curvatures)
