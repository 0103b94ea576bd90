"""Counts that vary more than Poisson's, and shares of trials."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import special

from pymars._glm.losses.base import Derivatives, Loss, Predictions
from pymars._glm.losses.classes import Binomial
from pymars._glm.losses.tweedie import Poisson
from pymars._numeric.arrays import Flags, Floats

_LEAST, _MOST = 1e-6, 1e6  # dispersions; at the least, counts are Poisson's to within rounding
_MAX_STEPS = 40
_CONVERGED = 1e-4  # Newton's step in the log of the dispersion, which leaves its square as error


class NegativeBinomial(Poisson):
    """The variance is `mean + a mean²`, and `a` is fitted by maximum likelihood."""

    name = "negative_binomial"
    n_rescalings = 50
    has_shape = True

    def __init__(self, a: Floats | None = None) -> None:
        super().__init__()
        self.a = a  # (n_outputs, 1)

    @property
    def shape(self) -> tuple[float, ...]:
        return () if self.a is None else tuple(self.a[:, 0].tolist())

    def with_shape(self, shape: tuple[float, ...]) -> "NegativeBinomial":
        return NegativeBinomial(np.array(shape)[:, None])

    def calibrated(self, fit: Predictions) -> "NegativeBinomial":
        a = self.a
        if a is None or (a <= _LEAST).any():
            excess = fit.mean(lambda y, eta: (y - np.exp(eta)) ** 2 - y)
            guess = excess / fit.mean(lambda _, eta: np.exp(2 * eta))
            a = np.clip(np.nan_to_num(guess), _LEAST, _MOST)[:, None]
        for _ in range(_MAX_STEPS):
            slope, bend = np.split(fit.mean(partial(_in_log_dispersion, 1 / a))[:, None], 2)
            step = np.where(bend < 0, slope / np.maximum(-bend, 1e-300), np.sign(slope))
            before = a
            a = np.clip(a * np.exp(np.clip(np.nan_to_num(step), -2, 2)), _LEAST, _MOST)
            if np.allclose(a, before, rtol=_CONVERGED, atol=0.1 * _LEAST):
                break
        return NegativeBinomial(a)

    def is_settled(self, before: Loss, tolerance: float) -> bool:
        return bool(np.allclose(self.shape, before.shape, rtol=tolerance, atol=_LEAST))

    def derivatives(self, y: Floats, eta: Floats) -> Derivatives:
        a, mean = _LEAST if self.a is None else self.a, np.exp(eta)
        excess = 1 + a * mean
        gradient = (y - mean) / excess
        log_ratio = np.log1p(a * y) - np.log1p(a * mean)
        deviance = 2 * (special.xlogy(y, y) - y * eta - (y + 1 / a) * log_ratio)
        return Derivatives(deviance, gradient, mean / excess * (1 + a * y) / excess)


def _in_log_dispersion(size: Floats, y: Floats, eta: Floats) -> Floats:
    """The log-likelihood's first derivative for each output, and then its second."""
    mean, events = np.exp(eta), y > 0
    first = (mean - y) / (mean + size) - np.log1p(mean / size)
    second = mean / (size * (mean + size)) - (mean - y) / (mean + size) ** 2
    for k, (has_events, r) in enumerate(zip(events, size[:, 0], strict=True)):
        values, kinds = np.unique(y[k, has_events], return_inverse=True)  # few, and these are slow
        first[k, has_events] += (special.digamma(values + r) - special.digamma(r))[kinds]
        second[k, has_events] += (special.polygamma(1, values + r) - special.polygamma(1, r))[kinds]
    return np.vstack([-size * first, size * first + size**2 * second])


@dataclass(frozen=True)
class Share(Binomial):
    """The response is a share of successes, and a row's weight is its trials.

    The dispersion is estimated, so that shares which vary more than binomial ones earn fewer terms.
    """

    trials: float = 1.0  # on an average row, if the weights are counts
    name = "binomial"
    domain = "y from 0 to 1"
    weighs_trials = True

    def invalid(self, y: Floats, eta: Floats) -> Flags:
        return (y < 0) | (y > 1)

    def calibrated(self, fit: Predictions) -> "Share":
        trials = fit.n_samples / fit.n_rows
        return self if trials == self.trials else Share(trials)

    def effective_size(self, null: Predictions) -> float:
        rarer = np.minimum(null.count(lambda y, _: y), null.count(lambda y, _: 1 - y))
        between = null.count(lambda y, _: (y > 0) & (y < 1)) / self.trials
        return min(null.n_samples, max(2.0, float(np.maximum(2 * rarer, between).mean())))

    def dispersions(self, squares: Floats, curvatures: Floats) -> Floats:
        pearson = self.trials * squares / curvatures
        return pearson if self.trials == 1 else np.maximum(pearson, 1.0)

    def prior_scale(self, null: Predictions, dispersions: Floats) -> Floats:
        return np.minimum(dispersions, 1.0)

    def derivatives(self, y: Floats, eta: Floats) -> Derivatives:
        p, q = special.expit(eta), special.expit(-eta)
        entropy = special.entr(y) + special.entr(1 - y)
        deviance = 2 * (np.logaddexp(0, eta) - y * eta - entropy)
        return Derivatives(deviance, y * q - (1 - y) * p, p * q)
