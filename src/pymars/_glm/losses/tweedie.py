"""The log-link family whose variance is the mean to a power: Poisson at 1, and gamma at 2."""

import numpy as np

from pymars._glm.losses.base import Derivatives, Likelihood, Predictions
from pymars._model.links import LOG
from pymars._numeric.arrays import Flags, Floats
from pymars._numeric.kernels.derivatives import poisson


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
