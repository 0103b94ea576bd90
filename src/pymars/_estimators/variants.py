"""Two other ways from the forward pass to a model: shrink its terms, or boost small models."""

from collections.abc import Iterator
from numbers import Real
from typing import Any

import numpy as np
from sklearn.model_selection import train_test_split

from pymars._addresses import public
from pymars._data.encoding import Encoding
from pymars._data.rows import load_rows
from pymars._data.source import Source
from pymars._estimators.base import NEEDS_MEMORY, BaseMARS, Job, Summing
from pymars._estimators.mars import plain_copy
from pymars._estimators.options import DEFAULT_POWER, DEFAULT_QUANTILE
from pymars._estimators.strategies.boosting import Schedule, fit_boosted
from pymars._estimators.strategies.sparse import fit_sparse
from pymars._estimators.tasks import Regressor
from pymars._estimators.tuning.dependence import find_dependence
from pymars._estimators.tuning.folds import Fold
from pymars._glm.losses.custom import CustomLoss
from pymars._mars.dataset import Dataset
from pymars._mars.settings import Settings
from pymars._model.equation import Equation
from pymars._model.model import Model
from pymars._numeric.arrays import Floats
from pymars._numeric.criterion import Penalty


@public("pymars")
class SparseMARS(Summing, Regressor):
    """MARS with elastic-net coefficients in place of the backward pass.

    Terms whose coefficient is zero leave the model. The options are those of `MARS`, without
    `pruning`, and two more. `monotonic_cst` and `keep_terms` are refused.

    Parameters
    ----------
    regularization : float or "auto", default="auto"
        The strength, as scikit-learn's `alpha` on terms and a response scaled to unit variance.
        "auto" takes the one with the least GCV.
    l1_ratio : float, default=1.0
        1 is the lasso, and 0 is ridge regression.
    """

    def __init__(
        self,
        max_terms: int = 30,
        max_degree: int = 1,
        penalty: Penalty = 3.0,
        minspan: int | str = "auto",
        endspan: int | str = "auto",
        alpha: float = 0.05,
        standardize: bool = True,
        smooth: bool = False,
        verbose: bool | int = False,
        *,
        threshold: float = 1e-5,
        knots: Any = "auto",
        interaction_cst: Any = None,
        monotonic_cst: Any = None,
        linear_features: Any = None,
        hinge_types: Any = None,
        extrapolation: str = "linear",
        categorical_features: Any = None,
        weight_type: str = "auto",
        n_jobs: int | None = None,
        criterion: str = "auto",
        keep_terms: Any = None,
        periodic_features: Any = None,
        loss: str | CustomLoss = "squared_error",
        quantile: Any = DEFAULT_QUANTILE,
        power: float = DEFAULT_POWER,
        regularization: float | str = "auto",
        l1_ratio: float = 1.0,
    ) -> None:
        self.max_terms = max_terms
        self.max_degree = max_degree
        self.penalty = penalty
        self.minspan = minspan
        self.endspan = endspan
        self.alpha = alpha
        self.standardize = standardize
        self.smooth = smooth
        self.verbose = verbose
        self.threshold = threshold
        self.knots = knots
        self.interaction_cst = interaction_cst
        self.monotonic_cst = monotonic_cst
        self.linear_features = linear_features
        self.hinge_types = hinge_types
        self.extrapolation = extrapolation
        self.categorical_features = categorical_features
        self.weight_type = weight_type
        self.n_jobs = n_jobs
        self.criterion = criterion
        self.keep_terms = keep_terms
        self.periodic_features = periodic_features
        self.loss = loss
        self.quantile = quantile
        self.power = power
        self.regularization = regularization
        self.l1_ratio = l1_ratio

    @property
    def regularization_(self) -> float:
        """The strength that was used."""
        assert self._model.tuning is not None
        return self._model.tuning.chosen["regularization"]

    def prune(self, penalty: Any = None, n_terms: Any = None) -> None:
        """Refuse, since there was no backward pass."""
        raise ValueError("SparseMARS cannot be pruned; refit it with a larger regularization.")

    def _plain_copy(self) -> BaseMARS:
        return plain_copy(self)

    def _fit_data(self, data: Dataset, settings: Settings) -> Model:
        if settings.constraints:
            raise ValueError("monotonic_cst cannot be combined with SparseMARS; use MARSCV.")
        if settings.kept:
            raise ValueError("keep_terms cannot be combined with SparseMARS; use MARS or MARSCV.")
        strength = float(self.regularization) if isinstance(self.regularization, Real) else None
        return fit_sparse(data, settings, strength, self.l1_ratio)


@public("pymars")
class BoostedMARS(Regressor):
    """A sum of small MARS models, each fitted to what the earlier ones left.

    The result is one merged list of terms, which is read, saved and exported like any other. The
    options are those of `MARS`, without `pruning`, and apply to each small model.

    Parameters
    ----------
    n_boosters : int, default=100
        The number of rounds.
    learning_rate : float, default=0.1
        The share of each small model that is added.
    max_terms : int, default=10
        The most terms in each small model.
    early_stopping : bool, default=False
        Hold out some rows, and keep the rounds up to the one with the least loss on them.
    validation_fraction : float, default=0.1
        The share held out, with `early_stopping`.
    n_iter_no_change : int, default=10
        The rounds to wait for a better held-out loss, with `early_stopping`.
    random_state : int, RandomState or None, default=0
        Chooses the held-out rows.
    """

    def __init__(
        self,
        n_boosters: int = 100,
        learning_rate: float = 0.1,
        max_terms: int = 10,
        max_degree: int = 1,
        penalty: Penalty = 3.0,
        minspan: int | str = "auto",
        endspan: int | str = "auto",
        alpha: float = 0.05,
        standardize: bool = True,
        smooth: bool = False,
        verbose: bool | int = False,
        *,
        threshold: float = 1e-5,
        knots: Any = "auto",
        interaction_cst: Any = None,
        monotonic_cst: Any = None,
        linear_features: Any = None,
        hinge_types: Any = None,
        extrapolation: str = "linear",
        categorical_features: Any = None,
        weight_type: str = "auto",
        n_jobs: int | None = None,
        criterion: str = "auto",
        keep_terms: Any = None,
        periodic_features: Any = None,
        loss: str | CustomLoss = "squared_error",
        quantile: Any = DEFAULT_QUANTILE,
        power: float = DEFAULT_POWER,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 10,
        random_state: Any = 0,
    ) -> None:
        self.n_boosters = n_boosters
        self.learning_rate = learning_rate
        self.max_terms = max_terms
        self.max_degree = max_degree
        self.penalty = penalty
        self.minspan = minspan
        self.endspan = endspan
        self.alpha = alpha
        self.standardize = standardize
        self.smooth = smooth
        self.verbose = verbose
        self.threshold = threshold
        self.knots = knots
        self.interaction_cst = interaction_cst
        self.monotonic_cst = monotonic_cst
        self.linear_features = linear_features
        self.hinge_types = hinge_types
        self.extrapolation = extrapolation
        self.categorical_features = categorical_features
        self.weight_type = weight_type
        self.n_jobs = n_jobs
        self.criterion = criterion
        self.keep_terms = keep_terms
        self.periodic_features = periodic_features
        self.loss = loss
        self.quantile = quantile
        self.power = power
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.random_state = random_state

    @property
    def n_boosters_(self) -> int:
        """The number of rounds that were kept."""
        return len(self._model.stages) - 1

    @property
    def validation_loss_(self) -> Floats:
        """The mean held-out loss at the start and after each round, with early stopping."""
        losses = [stage.validation_loss for stage in self._model.stages]
        return np.array([loss for loss in losses if loss is not None])

    def staged_predict(self, X: Any, offset: Any = None) -> Iterator[Floats]:
        """Yield the prediction after each round."""
        model, prepared = self._model, self._prepare(X)
        shift = self._offset(offset, len(prepared))
        total = np.zeros_like(model.coefficients)
        for number, stage in enumerate(model.stages):
            total[list(stage.members)] += stage.coefficients
            if number:
                so_far = Equation(model.columns, model.terms, total, bound=stage.bound)
                linear = so_far.linear(prepared) + (0.0 if shift is None else shift)
                yield model.shaped(model.response.link.inverse(linear))

    def prune(self, penalty: Any = None, n_terms: Any = None) -> None:
        """Refuse, since the terms were never fitted together."""
        raise ValueError("BoostedMARS cannot be pruned; lower n_boosters or use early_stopping.")

    def _plain_copy(self) -> BaseMARS:
        return plain_copy(self)

    def _fit_partitions(self, source: Source, encoding: Encoding, settings: Settings) -> Model:
        raise ValueError(NEEDS_MEMORY.format(type(self).__name__))

    def _split(self, job: Job) -> Fold:
        """For early stopping: the latest rows if they are in time, and otherwise random units."""
        dependence = find_dependence(job.sample, job.encoding, job.settings)
        if (times := dependence.times(job.sample)) is not None:
            start = np.nanquantile(times, 1 - self.validation_fraction, method="higher")
            is_tested = (times >= start) & (times > np.nanmin(times))
        else:
            units = dependence.units(job.sample)
            _, tested = train_test_split(
                np.arange(units.max() + 1),
                test_size=self.validation_fraction,
                random_state=self.random_state,
            )
            is_tested = np.isin(units, tested)
        return np.flatnonzero(~is_tested), np.flatnonzero(is_tested)

    def _fit_job(self, job: Job) -> Model:
        schedule = Schedule(self.n_boosters, self.learning_rate)
        if self.early_stopping:
            train, test = self._split(job)
            validation = load_rows(job.sample.take(test), job.threads)
            schedule = schedule._replace(validation=validation, patience=self.n_iter_no_change)
            job = job._replace(sample=job.sample.take(train))
        elif (self.validation_fraction, self.n_iter_no_change) != (0.1, 10):
            raise ValueError("validation_fraction and n_iter_no_change need early_stopping=True.")
        return fit_boosted(job.dataset(), job.settings, schedule)
