"""What a loss is: a function of the response y and the prediction eta on the link scale.

Each is written as a deviance, which is the squared error in the Gaussian case. Its `gradient` is
minus half the first derivative, which is then the residual, and its `curvature` is half the second.
Arrays have shape (n_outputs, n_rows).
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np

from pymars._data.rows import Rows, Sums
from pymars._model.links import IDENTITY, Link
from pymars._numeric.arrays import Flags, Floats
from pymars._numeric.criterion import Rule

RowFunction = Callable[[Floats, Floats], Any]  # of y and eta


class Derivatives(NamedTuple):
    """Three new arrays, which the caller may overwrite."""

    deviance: Floats
    gradient: Floats
    curvature: Floats


class Predictions(Protocol):
    """A fit on the training rows, wherever they are. Each method gives one number an output."""

    @property
    def n_samples(self) -> float: ...

    @property
    def n_rows(self) -> int: ...

    def mean(self, function: RowFunction) -> Floats: ...

    def median(self, function: RowFunction) -> Floats: ...

    def count(self, function: RowFunction) -> Floats:
        """The rows where the function is true, whatever their relative weights."""

    def sum(self, function: Callable[[Floats, Floats, Floats], Sums]) -> Sums:
        """Any arrays, from the y, eta and weights of each block of rows, added up."""


class Loss(ABC):
    """A family of loss, with everything that fitting needs to know of it."""

    name: ClassVar[str]
    link: ClassVar[Link] = IDENTITY
    option: ClassVar[str | None] = None  # the estimator's option that its constructor takes
    domain = ""  # in words
    rule: ClassVar[Rule] = "gcv"  # what criterion="auto" means
    is_quadratic: ClassVar = False  # so that the search's own gains are exact
    is_bounded: ClassVar = True  # by 0, which a perfect fit reaches and outliers cannot swamp
    has_flat_weights = True  # the search weighs rows alike, and needs no `search_weights`
    has_dispersion: ClassVar = True  # which is estimated, and not known to be 1
    has_shape: ClassVar = False  # a parameter that `calibrated` estimates, and the model reports
    weighs_trials: ClassVar = False  # a row's weight is then no count of rows like it
    n_rescalings: ClassVar = 0  # the most times that final coefficients and scale are alternated
    n_sharpenings: ClassVar = 0  # the times that a rounded corner is then narrowed
    stall: ClassVar = 0.0  # dispersions below which a step is not worth pursuing past a kink

    @abstractmethod
    def derivatives(self, y: Floats, eta: Floats) -> Derivatives: ...

    @property
    def label(self) -> str:
        """The name, with any setting that a reader of the model needs."""
        return self.name

    @property
    def levels(self) -> tuple[float, ...]:
        """If its outputs are several quantiles of one response."""
        return ()

    @property
    def shape(self) -> tuple[float, ...]:
        """For each output, if `has_shape`."""
        return ()

    def with_shape(self, shape: tuple[float, ...]) -> "Loss":
        return self

    def invalid(self, y: Floats, eta: Floats) -> Flags:
        """Which responses lie outside `domain`."""
        return np.zeros(y.shape, dtype=bool)

    def require_valid(self, y: Floats) -> None:
        if self.invalid(y, y).any():
            raise ValueError(f"loss={self.name!r} needs {self.domain}, but y has other values.")

    def starts(self, offsets: Predictions) -> list[Floats]:
        """Guesses at the best constant, given the fit whose predictions are the offsets."""
        return [self.link(offsets.mean(lambda y, _: y)) - offsets.mean(lambda _, eta: eta)]

    def effective_size(self, null: Predictions) -> float:
        """The rows that the fit rests on. Where some kind is rare, that is twice their number."""
        return null.n_samples

    def dispersions(self, squares: Floats, curvatures: Floats) -> Floats:
        """The fall in loss that a useless coefficient brings, from the means over the rows of the
        squared gradient and of the curvature.
        """
        return squares / curvatures

    def prior_scale(self, null: Predictions, dispersions: Floats) -> Floats | None:
        """The loss that one row's evidence is worth, if coefficients can run off to infinity."""
        return None

    def search_weights(self, at: Derivatives, mean_curvatures: Floats) -> Floats:
        """The curvature that the search should take each row to have."""
        raise NotImplementedError

    def on(self, rows: Rows) -> tuple["Loss", Rows]:
        """The loss and the rows, ready for each other. This comes before all else."""
        return self, rows

    def given(self, fit: Predictions) -> "Loss":
        """The loss as a sum over separate rows, at exactly this fit.

        A loss in which the rows depend on each other takes here the sums over all of them that its
        derivatives need. It is asked before every pass that takes derivatives.
        """
        return self

    def calibrated(self, fit: Predictions) -> "Loss":
        """The loss with any scale of its own set from this fit; otherwise itself."""
        return self

    def is_settled(self, before: "Loss", tolerance: float) -> bool:
        """Whether calibrating has changed the scale by less than this share."""
        return True

    def sharpened(self, factor: float) -> "Loss":
        """The loss with any rounded corner this many times narrower."""
        return self


class SquaredError(Loss):
    name = "squared_error"
    is_quadratic = True

    def derivatives(self, y: Floats, eta: Floats) -> Derivatives:
        residual = y - eta
        return Derivatives(residual * residual, residual, np.ones_like(residual))


class Likelihood(Loss):
    """A deviance proper. A few events can make it fall by chance, so it earns BIC's charge."""

    rule = "gcv+bic"
    has_flat_weights = False

    def search_weights(self, at: Derivatives, mean_curvatures: Floats) -> Floats:
        # With its own curvature, a surprising row would promise more than the deviance that it has.
        least = at.gradient**2 / np.maximum(at.deviance, at.curvature + 1e-300)
        return np.maximum(at.curvature, least)


class Profiled(Likelihood):
    """A likelihood with a baseline of its own, which `given` estimates anew for each fit.

    The baseline takes the intercept's place, so only the differences between rows matter. An
    `Objective` holds the terms' mean at 0. `shape` is the baseline, as a model keeps it.
    """

    has_dispersion = False

    @abstractmethod
    def couplings(self, y: Floats, eta: Floats) -> Floats:
        """For one output, the curvature between eta and each of the baseline's parameters."""

    @abstractmethod
    def baseline_hessian(self, couplings: Floats) -> Floats:
        """That among its parameters, given the sums of their `couplings` with each term."""

    def starts(self, offsets: Predictions) -> list[Floats]:
        return [0 * offsets.mean(lambda _, eta: eta)]

    def dispersions(self, squares: Floats, curvatures: Floats) -> Floats:
        return np.ones_like(squares)

    def prior_scale(self, null: Predictions, dispersions: Floats) -> Floats:
        return np.ones(len(dispersions))
