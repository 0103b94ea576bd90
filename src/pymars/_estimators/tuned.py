"""Estimators that tune themselves by cross-validation."""

import copy
from collections.abc import Iterable
from dataclasses import replace
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.model_selection import GroupKFold, PredefinedSplit, check_cv
from sklearn.utils import check_random_state

from pymars._addresses import public
from pymars._data.cells import to_series
from pymars._data.rows import Sample
from pymars._estimators.base import BaseMARS
from pymars._estimators.job import Encoded, Job
from pymars._estimators.mars import plain_copy
from pymars._estimators.options import DEFAULT_POWER, DEFAULT_QUANTILE
from pymars._estimators.tasks import Classifier, Regressor
from pymars._estimators.tuning.all_rows import on_all_rows
from pymars._estimators.tuning.conformal import calibrate_intervals, with_either_drift
from pymars._estimators.tuning.dependence import Dependence, find_dependence
from pymars._estimators.tuning.folds import Fold, forward_folds, shuffled_folds
from pymars._estimators.tuning.tuner import tune
from pymars._glm.losses.custom import CustomLoss
from pymars._mars.dataset import with_specials
from pymars._model.model import Model
from pymars._model.records import Tuning
from pymars._model.responses import Response
from pymars._model.selection import prune_as_asked
from pymars._numeric.criterion import Penalty
from pymars._numeric.threads import Threads, thread_count

_SAMPLE_ROWS, _SAMPLE_CELLS, _LEAST_SAMPLE = 30_000, 2_000_000, 5000  # for tuning on Dask
_NO_FRONTIER = (
    "This model was saved by a release that kept only one size, so it has no frontier and cannot "
    "be pruned. Fit it again."
)


class _Tuned(BaseMARS):
    cv: Any
    random_state: Any
    selection: str

    @property
    def best_params_(self) -> dict[str, float | int]:
        """The equation's `max_degree` and `max_terms`, and the best single fit's `shrinkage`."""
        return dict(self._tuning.chosen)

    @property
    def cv_results_(self) -> dict[str, Any]:
        """A column for each part of a setting, and its mean held-out loss and standard error.

        `search` is "plain", "screened" or "curved" for the fits that were averaged, and "distilled"
        for the equations on the frontier.
        """
        return {name: np.array(values) for name, values in self._tuning.results.items()}

    @property
    def frontier_(self) -> pd.DataFrame:
        """A row for each size that `prune` offers: `n_terms`, `mean_loss` and `std_error`."""
        if not self._tuning.frontier:
            raise AttributeError(_NO_FRONTIER)
        return pd.DataFrame(self._tuning.frontier)

    @property
    def stability_(self) -> pd.DataFrame:
        """How often the folds chose each input (order 1) and each pair in one term (order 2)."""
        return pd.DataFrame(self._tuning.stability)

    def prune(self, penalty: None = None, n_terms: int | None = None) -> Self:
        """A new fitted estimator with the best equation of another size. It needs no data.

        Parameters
        ----------
        penalty : None
            Refused, since held-out loss sets the size here, and GCV does not.
        n_terms : int
            One of `frontier_["n_terms"]`, the intercept included.
        """
        if not self._tuning.frontier:
            raise ValueError(_NO_FRONTIER)
        if penalty is not None or n_terms is None:
            raise ValueError(
                f"{type(self).__name__} cannot be pruned by a penalty; give n_terms from frontier_."
            )
        pruned = copy.copy(self)
        pruned._adopt(prune_as_asked(self._model, None, n_terms))
        return pruned

    @property
    def _tuning(self) -> Tuning:
        assert self._model.tuning is not None
        return self._model.tuning

    _steps_by_default = True

    def _plain_copy(self) -> BaseMARS:
        return plain_copy(self)

    def _fit_job(self, job: Job) -> Model:
        if job.settings.criterion is not None:
            raise ValueError(
                f"criterion={self.criterion!r} does not apply to {type(self).__name__}, whose "
                "folds choose the size. For a shorter equation, set selection='one_se'."
            )
        return self._tune_on_sample(job) if job.parts.is_distributed else self._tune(job)[0]

    def _tune(self, job: Job) -> tuple[Model, bool]:
        """The model for rows in memory, and whether its folds took them to be independent."""
        rows, encoding, settings = job.in_memory("Tuning"), job.encoding, job.settings
        sample, encoding = with_specials(rows.sample, encoding)
        rows, dependence = rows._replace(sample=sample), Dependence()
        is_free = isinstance(self.cv, Integral) and rows.groups is None
        if is_free:
            dependence = find_dependence(sample, encoding, settings)
        folds = self._folds(rows, encoding.response, dependence)
        with Threads(thread_count(job.n_jobs)) as threads:
            one_se = self.selection == "one_se"
            model, held_out = tune(sample, folds, encoding, settings, threads, one_se)
        if dependence.note:
            training = replace(model.training, edits=(("Folds", dependence.note),))
            model = replace(model, training=training)
        if encoding.response.has_intervals:
            if is_forecast := isinstance(self.cv, str) or dependence.times(sample) is not None:
                held_out = with_either_drift(held_out, folds, sample, settings.loss)
            intervals = calibrate_intervals(
                model, held_out, sample, encoding, Threads(), is_forecast
            )
            model = replace(model, intervals=intervals)
        return model, is_free and not dependence.note

    def _tune_on_sample(self, job: Job) -> Model:
        """Tune on a sample, and finish on all the rows."""
        if not isinstance(self.cv, Integral | str) and isinstance(
            self.cv, Iterable | PredefinedSplit
        ):
            raise ValueError(
                "cv cannot list rows of a Dask collection, since the folds are of a sample. Give a "
                "count, 'forward' or a splitter, and groups."
            )
        size = min(_SAMPLE_ROWS, max(_LEAST_SAMPLE, _SAMPLE_CELLS // len(job.encoding.columns)))
        seed = self.random_state
        seed = seed if isinstance(seed, Integral) else check_random_state(seed).randint(2**31)
        with job.dataset() as data:
            job = job.on(drawn := job.draw(data.rows, size, int(seed)))
            if len(drawn.sample.y) == data.rows.n_rows:
                return self._tune(job)[0]
            # The sample may lack gaps, or whatever else the rest have.
            encoding = replace(job.encoding, columns=data.columns, unsettled=frozenset())
            settings = replace(job.settings, is_partial=True)
            tuned, are_independent = self._tune(replace(job, encoding=encoding, settings=settings))
            # A criterion cannot stand in for folds that follow time or groups.
            search_on = are_independent and not self.smooth
            return on_all_rows(tuned, data, settings, search_on, self.selection == "one_se")

    def _folds(self, rows: Encoded, response: Response, dependence: Dependence) -> list[Fold]:
        """Folds as positions in the sample, which lacks the rows of weight 0."""
        sample, y, groups, kept, _ = rows
        labels = rows.groups
        if isinstance(self.cv, str):
            if self.cv != "forward":
                raise ValueError(f"cv must be a count, 'forward' or a splitter; got {self.cv!r}.")
            times = pd.Series(np.arange(len(kept)) if groups is None else to_series(groups))
            if times[kept].isna().any():
                raise ValueError("cv='forward' needs a time for every row.")
            return forward_folds(times[kept])
        if isinstance(self.cv, Integral):
            return self._counted_folds(sample, labels, response, dependence)
        splits = check_cv(self.cv).split(np.zeros((len(kept), 1)), np.asarray(y), groups)
        positions = np.cumsum(kept) - 1
        folds = [(positions[a][kept[a]], positions[b][kept[b]]) for a, b in splits]
        folds = [(train, test) for train, test in folds if len(train) and len(test)]
        if not folds:
            raise ValueError("cv gave no fold with rows both to train on and to test on.")
        return folds

    def _counted_folds(
        self, sample: Sample, groups: Any, response: Response, dependence: Dependence
    ) -> list[Fold]:
        y = sample.y
        n_units = len(y) if groups is None else len(pd.unique(groups))
        if self.cv < 2 or n_units < 2:
            raise ValueError(
                f"Cross-validation needs cv >= 2, and two rows or groups; got cv={self.cv} "
                f"and n_samples={n_units}."
            )
        if groups is not None:
            splitter = GroupKFold(
                min(self.cv, n_units), shuffle=True, random_state=self.random_state
            )
            return list(splitter.split(y, groups=groups))
        if (times := dependence.times(sample)) is not None:
            return forward_folds(times, self.cv)
        units = dependence.units(sample)
        return shuffled_folds(units, response.strata(y), self.cv, self.random_state)


@public("pymars")
class MARSCV(_Tuned, Regressor):
    """MARS that tunes itself by cross-validation, and returns the best equation of each size.

    Many fits are averaged, and the average is written down as one ordinary equation with refined
    knots. The options are those of `MARS`, without
    `pruning`, `refine` and `criterion`, and with the differences below. `penalty` affects only the
    reported GCV.

    Parameters
    ----------
    max_terms : int, default=150
        The most terms in the result. The search goes on towards it while the folds gain by that.
    max_degree : int, default=3
        An upper bound. Degree 3 and above are tried only while each degree clearly helps.
    smooth : bool, default=False
        Search for powers of the inputs as well, and round each hinge as far as the data allow.
    extrapolation : {"linear", "clip", "auto", "unbounded"}, default="auto"
    selection : {"best", "one_se"}, default="best"
        Keep the size with the least held-out loss, or the smallest within a standard error of it.
    cv : int, "forward", splitter or list of (train, test), default=5
        So many folds go by `groups` if `fit` has them, and forward in time if an input is a date.
        Otherwise they are shuffled, and keep repeated rows and repeated measures together.
        "forward" tests on later rows than it trains on, with `groups` as times, or else row order.
    random_state : int, RandomState or None, default=0
        Shuffles the folds when `cv` is a number, and draws the sample that tunes a fit on Dask.
    """

    def __init__(
        self,
        max_terms: int = 150,
        max_degree: int = 3,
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
        extrapolation: str = "auto",
        categorical_features: Any = None,
        weight_type: str = "auto",
        n_jobs: int | None = None,
        criterion: str = "auto",
        keep_terms: Any = None,
        periodic_features: Any = None,
        step_features: Any = "auto",
        special_values: Any = "auto",
        keep_features: Any = None,
        convex_cst: Any = None,
        loss: str | CustomLoss = "squared_error",
        quantile: Any = DEFAULT_QUANTILE,
        power: float = DEFAULT_POWER,
        cv: Any = 5,
        random_state: Any = 0,
        selection: str = "best",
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
        self.step_features = step_features
        self.special_values = special_values
        self.keep_features = keep_features
        self.convex_cst = convex_cst
        self.loss = loss
        self.quantile = quantile
        self.power = power
        self.cv = cv
        self.random_state = random_state
        self.selection = selection


@public("pymars")
class MARSClassifierCV(_Tuned, Classifier):
    """`MARSClassifier` that tunes itself as `MARSCV` does, by held-out log loss."""

    def __init__(
        self,
        max_terms: int = 150,
        max_degree: int = 3,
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
        extrapolation: str = "auto",
        categorical_features: Any = None,
        weight_type: str = "auto",
        n_jobs: int | None = None,
        criterion: str = "auto",
        keep_terms: Any = None,
        periodic_features: Any = None,
        step_features: Any = "auto",
        special_values: Any = "auto",
        keep_features: Any = None,
        convex_cst: Any = None,
        class_weight: Any = None,
        ordinal: bool = False,
        cv: Any = 5,
        random_state: Any = 0,
        selection: str = "best",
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
        self.step_features = step_features
        self.special_values = special_values
        self.keep_features = keep_features
        self.convex_cst = convex_cst
        self.class_weight = class_weight
        self.ordinal = ordinal
        self.cv = cv
        self.random_state = random_state
        self.selection = selection
