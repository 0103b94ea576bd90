"""The log loss, for two classes and for more."""

from typing import ClassVar

import numpy as np

from pymars._glm.losses.base import Derivatives, Likelihood, Predictions
from pymars._model.links import LOGIT, SOFTMAX, Link
from pymars._numeric.arrays import Floats
from pymars._numeric.kernels.derivatives import logistic


class Binomial(Likelihood):
    name = "log_loss"
    link: ClassVar[Link] = LOGIT

    def effective_size(self, null: Predictions) -> float:
        sizes = null.count(lambda y, _: y)
        commonest = max(float(sizes.max()), null.n_samples - float(sizes.sum()))
        return min(null.n_samples, max(2.0, 2 * (null.n_samples - commonest)))

    def dispersions(self, squares: Floats, curvatures: Floats) -> Floats:
        return np.ones_like(squares)

    def prior_scale(self, null: Predictions, dispersions: Floats) -> Floats:
        return np.ones(len(dispersions))

    def derivatives(self, y: Floats, eta: Floats) -> Derivatives:
        odds = np.exp(
            np.copysign(eta, -1.0), order="C"
        )  # of the less likely class, so none overflows
        logs, gradient = np.log(1 + odds), np.empty(odds.shape)
        logistic(*map(np.ravel, (y, eta, odds, logs, gradient)))
        return Derivatives(logs, gradient, odds)


class Multinomial(Binomial):
    """The curvature is each class's own. That between classes j and k is -p_j p_k."""

    link = SOFTMAX

    def derivatives(self, y: Floats, eta: Floats) -> Derivatives:
        deviance = eta - eta.max(axis=0)
        p = np.exp(deviance)
        total = p.sum(axis=0)
        p /= total
        # In place, since fresh arrays of this size cost more than the arithmetic.
        deviance -= np.log(total)
        deviance *= y
        deviance *= -2
        gradient = y - p
        p -= p * p
        return Derivatives(deviance, gradient, p)

    def search_weights(self, at: Derivatives, mean_curvatures: Floats) -> Floats:
        return np.asarray(0.95 * at.curvature + 0.05 * mean_curvatures)
