"""The likelihoods of classes, counts, amounts and shares.

With mean m, the deviance of a row is

    log loss            -2 log (the probability of its class)
    Tweedie, power p    2 (y^(2-p) / ((1-p)(2-p)) - y m^(1-p) / (1-p) + m^(2-p) / (2-p))
    Poisson, p = 1      2 (y log(y / m) - y + m)
    gamma, p = 2        2 (y / m - 1 - log(y / m))
    negative binomial   2 (y log(y / m) - (y + 1/a) log((1 + a y) / (1 + a m)))
    share               2 (y log(y / m) + (1 - y) log((1 - y) / (1 - m)))

(McCullagh and Nelder, 1989, section 2.3; Jorgensen, 1997, chapter 4).
"""

from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np
from scipy import special

from pymars._glm.losses.base import Derivatives, Likelihood, Loss, Predictions
from pymars._model.links import LOG, LOGIT, SOFTMAX, Link
from pymars._numeric.arrays import Flags, Floats
from pymars._numeric.kernels.derivatives import logistic, poisson

_LEAST, _MOST = 1e-6, 1e6  # dispersions; at the least, counts are Poisson's to within rounding
_MAX_STEPS = 40
_CONVERGED = 1e-4  # Newton's step in the log of the dispersion, which leaves its square as error


class Binomial(Likelihood):
    name = "log_loss"
    link: ClassVar[Link] = LOGIT
    has_dispersion: ClassVar[bool] = False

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


class NoEventsError(ValueError):
    """Every response is 0, so there is no best constant."""


class Tweedie(Likelihood):
    name = "tweedie"
    link = LOG
    option = "power"

    def __init__(self, power: float) -> None:
        self.power, self.has_flat_weights = power, power == 2
        self.domain = "y >= 0" if power < 2 else "y > 0"

    @property
    def label(self) -> str:
        return f"{self.name} {self.power:g}" if self.option else self.name

    def invalid(self, y: Floats, eta: Floats) -> Flags:
        return y < 0 if self.power < 2 else y <= 0

    def starts(self, offsets: Predictions) -> list[Floats]:
        """The best constant itself, which has a closed form."""
        p = self.power
        typical = offsets.mean(lambda _, eta: eta)[:, None]
        observed = offsets.mean(lambda y, eta: y * np.exp((1 - p) * (eta - typical)))
        expected = offsets.mean(lambda _, eta: np.exp((2 - p) * (eta - typical)))
        if (observed == 0).any():
            raise NoEventsError(f"loss={self.name!r} needs some y above 0, but every value is 0.")
        return [np.log(observed / expected) - typical[:, 0]]

    def effective_size(self, null: Predictions) -> float:
        return min(null.n_samples, 2 * float(null.count(lambda y, _: y > 0).mean()))

    def prior_scale(self, null: Predictions, dispersions: Floats) -> Floats | None:
        """Only zeros can send a coefficient to infinity, so the small responses set the scale."""
        share = null.mean(lambda y, _: y > 0)
        if (share > 1 - 1e-12).all():
            return None
        harmonic_mean = share / null.mean(lambda y, _: (y > 0) / np.where(y > 0, y, 1.0))
        return np.asarray(np.minimum(dispersions, harmonic_mean ** (2 - self.power)))

    def derivatives(self, y: Floats, eta: Floats) -> Derivatives:
        if (p := self.power) == 1:
            mean = np.exp(eta, order="C")
            deviance = np.empty(y.shape)
            gradient = np.empty(y.shape)
            poisson(*map(np.ravel, (y, eta, mean, deviance, gradient)))
            return Derivatives(deviance, gradient, mean)
        observed = y * np.exp((1 - p) * eta)
        log_y = np.log(np.maximum(y, 1e-300), order="C")
        if p == 2:
            return Derivatives(2 * (observed - 1 + eta - log_y), observed - 1, observed)
        expected = np.exp((2 - p) * eta)
        saturated = (y > 0) * np.exp((2 - p) * log_y)
        deviance = 2 * (saturated / ((1 - p) * (2 - p)) - observed / (1 - p) + expected / (2 - p))
        curvature = (p - 1) * observed + (2 - p) * expected
        # Past the gamma the loss is not convex, so lean on the curvature's expectation.
        curvature = curvature if p < 2 else np.maximum(curvature, expected)
        return Derivatives(deviance, observed - expected, curvature)


class Poisson(Tweedie):
    name = "poisson"
    option = None  # type: ignore[assignment]

    def __init__(self) -> None:
        super().__init__(1.0)


class Gamma(Tweedie):
    name = "gamma"
    option = None  # type: ignore[assignment]

    def __init__(self) -> None:
        super().__init__(2.0)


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
    weighs_trials = has_dispersion = True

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
