"""A loss of the user's own."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pymars._addresses import public
from pymars._glm.losses.base import Derivatives, Predictions
from pymars._glm.losses.robust import ScaledLoss
from pymars._numeric.arrays import Floats

RowFunction = Callable[[Floats, Floats], Floats]

_MAX_HALVINGS = 40


@public("pymars.losses")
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
    name = "custom"
    n_rescalings = 1
    stall = 0.1

    def __post_init__(self) -> None:
        object.__setattr__(self, "has_flat_weights", self.functions.loss_hess is None)

    def width_for(self, spread: Floats, n_samples: float) -> Floats:
        return 0.25 * spread

    def starts(self, offsets: Predictions) -> list[Floats]:
        # The functions may hold a link of their own, so the middle of y can be far off.
        mean, shift = offsets.mean(lambda y, _: y), offsets.mean(lambda _, eta: eta)
        guesses = [mean, np.zeros_like(mean), np.log(np.where(mean > 0, mean, 1.0))]
        return [*super().starts(offsets), *(guess - shift for guess in guesses)]

    def search_weights(self, at: Derivatives, mean_curvatures: Floats) -> Floats:
        return np.asarray(0.75 * at.curvature + 0.25 * mean_curvatures)

    def calibrated(self, fit: Predictions) -> ScaledLoss:
        """Also shrink the step while differences over it overstate the curvature."""

        def curvature(loss: ScaledLoss) -> Floats:
            return fit.mean(lambda y, eta: loss.derivatives(y, eta).curvature)

        loss = super().calibrated(fit)
        wide = curvature(loss)
        for _ in range(_MAX_HALVINGS):
            narrow = curvature(narrower := ScaledLoss.sharpened(loss, 2))
            if np.isfinite(wide).all() and (wide <= 1.1 * narrow).all():
                break
            loss, wide = narrower, narrow
        return loss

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
