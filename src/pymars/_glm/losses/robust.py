"""Losses that grow only in proportion to a large error."""

from abc import abstractmethod
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any

import numpy as np
from scipy import special

from pymars._glm.losses.base import Derivatives, Loss, Predictions, RowFunction
from pymars._model.links import ORDERED
from pymars._numeric.arrays import Floats

_LEAST_SPREAD = 1e-7  # of the constant model's: any less is a perfect fit
# A response this many spreads beyond the predictions counts as if it were no further. Its pull on
# the fit is the same, and it no longer drowns the other rows' losses in rounding.
_REACH = 1e4
_COMMON = 1 / 3  # of the rows


@dataclass(frozen=True, eq=False)
class ScaledLoss(Loss):
    """A loss with a width that follows the spread of the residuals."""

    _: KW_ONLY
    width: Floats = field(default_factory=lambda: np.ones((1, 1)))
    spread: Floats | None = None  # the residuals' robust standard deviation, once it is known
    least_spread: Floats | float = 0.0
    tie: Floats | None = None  # for each output, a response that very many rows share, or NaN
    is_bounded = False

    @property
    def gaussian_median(self) -> Floats | float:
        """The median size of the residuals on standard normal noise."""
        return float(special.ndtri(0.75))

    @abstractmethod
    def width_for(self, spread: Floats, n_samples: float) -> Floats: ...

    def starts(self, offsets: Predictions) -> list[Floats]:
        return [offsets.median(np.subtract)]

    def calibrated(self, fit: Predictions) -> "ScaledLoss":
        spread = fit.median(lambda y, eta: np.abs(y - eta))[:, None] / self.gaussian_median
        tie = _common_response(fit) if self.tie is None else self.tie
        if not np.isnan(tie).all():
            # A flat stretch fits those rows however noisy the others are, so it is no measure.
            others = _typical_residual(fit, lambda y, eta: (y != tie) & (y != eta))
            spread = np.where(np.isnan(tie), spread, np.maximum(spread, others))
        if not (usable := spread > self.least_spread).all():
            # Where over half the rows fit exactly, the median says nothing about the others.
            known = _typical_residual(fit, np.not_equal) if self.spread is None else self.spread
            spread = np.where(usable, spread, known)
        least = _LEAST_SPREAD * spread if self.spread is None else self.least_spread
        width = self.width_for(spread, fit.n_samples)
        return replace(self, width=width, spread=spread, least_spread=least, tie=tie)

    def is_settled(self, before: Loss, tolerance: float) -> bool:
        assert isinstance(before, ScaledLoss)
        return bool(np.allclose(self.width, before.width, rtol=tolerance, atol=0))

    def sharpened(self, factor: float) -> "ScaledLoss":
        return replace(self, width=self.width / factor)


def _common_response(fit: Predictions) -> Floats:
    """The median of y where a large share of the rows have exactly that value, and else NaN."""
    median = fit.median(lambda y, _: y)[:, None]
    return np.where(fit.mean(lambda y, _: y == median)[:, None] > _COMMON, median, np.nan)


def _typical_residual(fit: Predictions, is_counted: RowFunction) -> Floats:
    """The geometric mean of the residuals' sizes on some rows, where none of them is 0."""
    logs = fit.mean(lambda y, eta: np.log(np.where(is_counted(y, eta), np.abs(y - eta), 1.0)))
    share = fit.mean(is_counted)
    return np.where(share > 0, np.exp(logs / np.maximum(share, 1e-300)), 1e-30)[:, None]


@dataclass(frozen=True, eq=False)
class _Robust(ScaledLoss):
    _: KW_ONLY
    centre: Floats | float = 0.0
    reach: Floats | float = np.inf

    def calibrated(self, fit: Predictions) -> "_Robust":
        scaled = super().calibrated(fit)
        assert isinstance(scaled, _Robust)
        assert scaled.spread is not None
        centre = fit.mean(lambda _, eta: eta)[:, None]
        variation = fit.mean(lambda _, eta: np.abs(eta - centre))[:, None]
        return replace(scaled, centre=centre, reach=_REACH * (variation + scaled.spread))

    def is_settled(self, before: Loss, tolerance: float) -> bool:
        assert isinstance(before, _Robust)
        return super().is_settled(before, tolerance) and bool(np.all(self.reach < 2 * before.reach))

    def _residuals(self, y: Floats, eta: Floats) -> Floats:
        return np.minimum(np.maximum(y, self.centre - self.reach), self.centre + self.reach) - eta


class Huber(_Robust):
    name = "huber"
    n_rescalings = 30

    def width_for(self, spread: Floats, n_samples: float) -> Floats:
        return 1.345 * spread  # 95% efficient on Gaussian noise

    def derivatives(self, y: Floats, eta: Floats) -> Derivatives:
        residual = self._residuals(y, eta)
        size = np.maximum(np.abs(residual), self.width)
        gradient = np.minimum(np.maximum(residual, -self.width), self.width)
        # Outliers have no curvature; a trace of it keeps Newton's steps finite.
        curvature = np.where(size > self.width, 0.02 * self.width / size, 1.0)
        return Derivatives(gradient * (2 * residual - gradient), gradient, curvature)

    def sharpened(self, factor: float) -> "Huber":
        return self


@dataclass(frozen=True, eq=False)
class Quantile(_Robust):
    """Twice the pinball loss, with its corner rounded over `width`."""

    level: Any = 0.5
    is_sharp: bool = field(default=False, kw_only=True)
    name = "quantile"
    option = "quantile"
    n_sharpenings = 6

    @property
    def label(self) -> str:
        listed = (f"{level:g}" for level in self.by_output.ravel())
        return f"{self.name} {', '.join(listed)}" if self.option else self.name

    @property
    def by_output(self) -> Floats:
        """The level, as a column."""
        return np.reshape(self.level, (-1, 1))

    @property
    def gaussian_median(self) -> Floats:
        return np.asarray(np.sqrt(special.chndtrix(0.5, 1, special.ndtri(self.by_output) ** 2)))

    def dispersions(self, squares: Floats, curvatures: Floats) -> Floats:
        if self.is_sharp:  # the corner may hold no row, and its curvature is then no density
            assert self.spread is not None
            return self.spread[:, 0]
        # The final fit has its corner back, and with it a gradient of known variance.
        level = self.by_output[:, 0]
        return np.minimum(level * (1 - level), 3 * squares) / curvatures

    def effective_size(self, null: Predictions) -> float:
        return 2 * float(np.minimum(self.by_output, 1 - self.by_output).mean()) * null.n_samples

    def width_for(self, spread: Floats, n_samples: float) -> Floats:
        return spread * min(0.25, 1.5 * n_samples ** (-1 / 3))

    def sharpened(self, factor: float) -> "Quantile":
        return replace(self, width=self.width / factor, is_sharp=True)

    def derivatives(self, y: Floats, eta: Floats) -> Derivatives:
        residual = self._residuals(y, eta)
        tilt = 2 * self.by_output - 1
        size = np.sqrt(residual * residual + self.width**2)
        curvature = 0.5 * (self.width / size) ** 2 / size
        return Derivatives(tilt * residual + size, 0.5 * (tilt + residual / size), curvature)


class Quantiles(Quantile):
    """An output for each of several levels. They are fitted freely, and the link orders them."""

    link = ORDERED

    @property
    def levels(self) -> tuple[float, ...]:
        return tuple(self.level)


class AbsoluteError(Quantile):
    name = "absolute_error"
    option = None  # type: ignore[assignment]
