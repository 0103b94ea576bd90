"""Losses, as functions of the response y and the prediction eta on the link scale.

Each is written as a deviance, which is the squared error in the Gaussian case. Its `gradient` is
minus half the first derivative, which is then the residual, and its `curvature` is half the second.
All arrays have shape (n_outputs, n_rows).
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from scipy import special

from pymars._core.arrays import Flags, Floats
from pymars._model.records import Link


class Derivatives(NamedTuple):
    deviance: Floats
    gradient: Floats
    curvature: Floats


class Loss(ABC):
    """A loss, with the few facts about it that fitting needs."""

    name: str
    link: Link = "identity"
    flatness = 1.0  # share of the search's row weights that ignores the curvature
    is_likelihood = False  # it can be infinite at the optimum's edge, and earns BIC's charge
    fixed_dispersion: float | None = None
    domain = ""

    @abstractmethod
    def derivatives(self, y: Floats, eta: Floats) -> Derivatives: ...

    @property
    def label(self) -> str:
        """The name, with any setting that a reader of the model needs."""
        return self.name

    def invalid(self, y: Floats) -> Flags:
        """Which responses lie outside `domain`."""
        return np.zeros(y.shape, dtype=bool)

    def starts(self, mean: Floats) -> list[Floats]:
        """Guesses at the best constant, given each response's mean."""
        return [mean]


class SquaredError(Loss):
    name = "squared_error"

    def derivatives(self, y: Floats, eta: Floats) -> Derivatives:
        residual = y - eta
        return Derivatives(residual * residual, residual, np.ones_like(residual))


@dataclass(frozen=True, eq=False)
class ScaledLoss(Loss):
    """A loss with a width that follows the spread of the residuals."""

    width: Floats = field(default_factory=lambda: np.ones((1, 1)), kw_only=True)

    @abstractmethod
    def width_for(self, spread: Floats, n_samples: float) -> Floats:
        """The width, given the residuals' median absolute value scaled to a Gaussian's sigma."""

    def with_width(self, width: Floats) -> "ScaledLoss":
        return replace(self, width=width.reshape(-1, 1))


class Huber(ScaledLoss):
    name = "huber"

    def width_for(self, spread: Floats, n_samples: float) -> Floats:
        return 1.345 * spread  # 95% efficient on Gaussian noise

    def derivatives(self, y: Floats, eta: Floats) -> Derivatives:
        residual = y - eta
        size = np.maximum(np.abs(residual), self.width)
        gradient = np.clip(residual, -self.width, self.width)
        # Outliers have no curvature; a trace of it keeps Newton's steps finite.
        curvature = np.where(size > self.width, 0.02 * self.width / size, 1.0)
        return Derivatives(gradient * (2 * residual - gradient), gradient, curvature)


@dataclass(frozen=True, eq=False)
class Quantile(ScaledLoss):
    """Twice the pinball loss, with its corner rounded over `width`. At 0.5, absolute error."""

    level: float
    name: str = "quantile"

    @property
    def label(self) -> str:
        return f"quantile {self.level:g}" if self.name == "quantile" else self.name

    def width_for(self, spread: Floats, n_samples: float) -> Floats:
        return spread * min(0.25, 1.5 * n_samples ** (-1 / 3))

    def derivatives(self, y: Floats, eta: Floats) -> Derivatives:
        residual, tilt = y - eta, 2 * self.level - 1
        size = np.sqrt(residual * residual + self.width**2)
        curvature = 0.5 * (self.width / size) ** 2 / size
        return Derivatives(tilt * residual + size, 0.5 * (tilt + residual / size), curvature)


class Tweedie(Loss):
    """The log-link family whose variance is mean ** power: Poisson at 1, gamma at 2."""

    link: Link = "log"
    is_likelihood = True

    def __init__(self, power: float, name: str) -> None:
        self.power, self.name = power, name
        self.flatness = 1.0 if power == 2 else 0.02
        self.domain = "y >= 0" if power < 2 else "y > 0"

    @property
    def label(self) -> str:
        return f"tweedie {self.power:g}" if self.name == "tweedie" else self.name

    def invalid(self, y: Floats) -> Flags:
        return y < 0 if self.power < 2 else y <= 0

    def starts(self, mean: Floats) -> list[Floats]:
        if not (mean > 0).all():
            raise ValueError(f"loss={self.name!r} needs some y above 0, but every value is 0.")
        return [np.log(mean)]

    def derivatives(self, y: Floats, eta: Floats) -> Derivatives:
        p = self.power
        if p == 1:
            mean = np.exp(eta)
            return Derivatives(2 * (special.xlogy(y, y) - y * eta - y + mean), y - mean, mean)
        pull = y * np.exp((1 - p) * eta)
        if p == 2:
            return Derivatives(2 * (pull - 1 - np.log(pull)), pull - 1, pull)
        push = np.exp((2 - p) * eta)
        deviance = 2 * (y ** (2 - p) / ((1 - p) * (2 - p)) - pull / (1 - p) + push / (2 - p))
        curvature = (p - 1) * pull + (2 - p) * push
        # Past the gamma the loss is not convex, so lean on the curvature's expectation.
        return Derivatives(
            deviance, pull - push, curvature if p < 2 else np.maximum(curvature, push)
        )


class Binomial(Loss):
    name = "log_loss"
    link: Link = "logit"
    flatness = 0.05
    is_likelihood = True
    fixed_dispersion = 1.0

    def starts(self, mean: Floats) -> list[Floats]:
        return [special.logit(np.clip(mean, 1e-9, 1 - 1e-9))]

    def derivatives(self, y: Floats, eta: Floats) -> Derivatives:
        odds = np.exp(-np.abs(eta))  # of the less likely class, so that nothing overflows
        likelier = 1 / (1 + odds)
        deviance = 2 * (np.maximum(eta, 0) - y * eta + np.log1p(odds))
        rarer = odds * likelier
        return Derivatives(deviance, y - np.where(eta > 0, likelier, rarer), rarer * likelier)


class Multinomial(Binomial):
    """The outputs are coupled: the curvature between classes j and k is -p_j p_k."""

    link: Link = "softmax"

    def starts(self, mean: Floats) -> list[Floats]:
        logs = np.log(np.maximum(mean, 1e-9))
        return [logs - logs.mean()]

    def derivatives(self, y: Floats, eta: Floats) -> Derivatives:
        logs = special.log_softmax(eta, axis=0)
        p = np.exp(logs)
        return Derivatives(-2 * y * logs, y - p, p * (1 - p))


RowFunction = Callable[[Floats, Floats], Floats]


class CustomLoss:
    """A loss of your own, for the `loss` option of any regressor.

    Each function takes `(y, prediction)`, two vectors, and returns one value a row. The link is
    the identity: `predict` returns the `prediction` that the functions saw.

    Parameters
    ----------
    loss_fn : callable
        The loss, which should be convex in the prediction.
    loss_grad : callable
        Its derivative with respect to the prediction.
    loss_hess : callable, optional
        Its second derivative. Without it, differences of `loss_grad` stand in.
    """

    def __init__(
        self, loss_fn: RowFunction, loss_grad: RowFunction, loss_hess: RowFunction | None = None
    ) -> None:
        self.loss_fn, self.loss_grad, self.loss_hess = loss_fn, loss_grad, loss_hess
        for name, function in vars(self).items():
            if not callable(function) and not (name == "loss_hess" and function is None):
                raise TypeError(f"{name} must be a function of (y, prediction); got {function!r}.")

    def __repr__(self) -> str:
        return f"CustomLoss({getattr(self.loss_fn, '__name__', repr(self.loss_fn))})"


@dataclass(frozen=True, eq=False)
class UserLoss(ScaledLoss):
    """Runs a `CustomLoss`. Its width is the step of the differences, wide enough to span a kink."""

    functions: CustomLoss
    name: str = "custom"

    def __post_init__(self) -> None:
        object.__setattr__(self, "flatness", 1.0 if self.functions.loss_hess is None else 0.25)

    def width_for(self, spread: Floats, n_samples: float) -> Floats:
        return 0.25 * spread

    def starts(self, mean: Floats) -> list[Floats]:
        # The functions may hold a link of their own, so the mean can be far off.
        return [mean, np.zeros_like(mean), np.log(np.where(mean > 0, mean, 1.0))]

    def derivatives(self, y: Floats, eta: Floats) -> Derivatives:
        gradient = self._call("loss_grad", y, eta)
        if self.functions.loss_hess is not None:
            curvature = self._call("loss_hess", y, eta)
        else:
            ahead, behind = (self._call("loss_grad", y, eta + s * self.width) for s in (1, -1))
            curvature = (ahead - behind) / (2 * self.width)
        # Where the loss is straight or concave, borrow a trace of the curvature that a parabola
        # with this slope would have.
        trace = 0.02 * np.abs(gradient) / np.maximum(np.abs(y - eta), self.width)
        curvature = np.where(curvature > 0, curvature, trace)
        return Derivatives(2 * self._call("loss_fn", y, eta), -gradient, curvature)

    def _call(self, name: str, y: Floats, eta: Floats) -> Floats:
        function = getattr(self.functions, name)
        values = np.array([function(*pair) for pair in zip(y, eta, strict=True)], dtype=np.float64)
        if values.shape != y.shape:
            raise ValueError(
                f"CustomLoss's {name} must return one value a row; got shape {values.shape[1:]} "
                f"for {y.shape[1]} rows."
            )
        return values
