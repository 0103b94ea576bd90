"""Estimators that tune themselves by cross-validation."""

from dataclasses import KW_ONLY, replace
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import is_classifier
from sklearn.model_selection import GroupKFold, KFold, StratifiedKFold, check_cv

from pymars._core.arrays import Floats
from pymars._core.public import public
from pymars._estimators.base import BaseMARS, Job, with_options
from pymars._estimators.tasks import Classifier, Regressor
from pymars._model.model import Model
from pymars._model.records import Tuning
from pymars._strategies.conformal import calibrate_intervals
from pymars._strategies.tuning import Fold, Tuner


@with_options
class _Tuned(BaseMARS):
    max_terms: int = 100
    max_degree: int = 3
    _: KW_ONLY
    extrapolation: str = "clip"
    cv: Any = 5
    random_state: Any = 0

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None, groups: Any = None
    ) -> Self:
        """Tune and fit. The arguments are those of `MARS.fit`, and `groups` for the splitter."""
        return self._fit(X, y, sample_weight, offset, groups)

    @property
    def best_params_(self) -> dict[str, float | int]:
        """The chosen `max_degree`, `max_terms` (the size after pruning) and `shrinkage`."""
        return dict(self._tuning.chosen)

    @property
    def cv_results_(self) -> dict[str, Any]:
        """A column for each part of a setting, and its mean held-out loss and standard error."""
        return {name: np.array(values) for name, values in self._tuning.results.items()}

    @property
    def stability_(self) -> pd.DataFrame:
        """How often the folds chose each input (order 1) and each pair in one term (order 2)."""
        return pd.DataFrame(self._tuning.stability)

    def prune(self, penalty: Any = None, n_terms: Any = None) -> None:
        """Refuse, since the folds chose the size together with the shrinkage."""
        raise ValueError(
            f"{type(self).__name__} cannot be pruned; refit it with a lower max_terms."
        )

    @property
    def _tuning(self) -> Tuning:
        assert self._model.tuning is not None
        return self._model.tuning

    def _fit_job(self, job: Job) -> Model:
        tuner = Tuner(job.sample, job.encoding, job.settings, job.threads)
        model, held_out = tuner.run(self._folds(job))
        if is_classifier(self):
            return model
        intervals = calibrate_intervals(model, held_out, job.sample, job.encoding, job.threads)
        return replace(model, intervals=intervals)

    def _folds(self, job: Job) -> list[Fold]:
        """Folds as positions in the sample, which lacks the rows of weight 0."""
        y, groups, kept = job.origin
        kept = np.ones(len(job.sample.y), dtype=bool) if kept is None else kept
        if groups is not None and len(groups) != len(kept):
            raise ValueError(f"groups must have one entry for each of the {len(kept)} rows of X.")
        if isinstance(self.cv, Integral):
            return self._seeded_folds(
                job.sample.y, None if groups is None else np.asarray(groups)[kept]
            )
        splits = check_cv(self.cv).split(np.zeros((len(kept), 1)), np.asarray(y), groups)
        positions = np.cumsum(kept) - 1
        folds = [(positions[a][kept[a]], positions[b][kept[b]]) for a, b in splits]
        folds = [(train, test) for train, test in folds if len(train) and len(test)]
        if not folds:
            raise ValueError("cv gave no fold with rows both to train on and to test on.")
        return folds

    def _seeded_folds(self, y: Floats, groups: Any) -> list[Fold]:
        n_units = len(y) if groups is None else len(pd.unique(groups))
        if self.cv < 2 or n_units < 2:
            raise ValueError(
                f"Cross-validation needs cv >= 2, and two rows or groups; got cv={self.cv} "
                f"and n_samples={n_units}."
            )
        kind, labels = KFold if groups is None else GroupKFold, None
        if is_classifier(self) and groups is None:
            labels = y.argmax(axis=1) if y.shape[1] > 1 else y[:, 0].astype(int)
            kind = StratifiedKFold if np.bincount(labels).min() >= self.cv else KFold
        splitter = kind(min(self.cv, n_units), shuffle=True, random_state=self.random_state)
        return list(splitter.split(y, labels, groups))


@public("pymars")
@with_options
class MARSCV(_Tuned, Regressor):
    """MARS that chooses its degree, size and ridge shrinkage by cross-validation.

    The search is repeated inside each fold, and the result is one ordinary model. The options are
    those of `MARS`, without `pruning`, and with the differences below. `penalty` affects only the
    reported GCV.

    Parameters
    ----------
    max_terms : int, default=100
        An upper bound. Small tables get fewer: three times the square root of the rows, or 21.
        Losses other than squared error get at most 45.
    max_degree : int, default=3
        An upper bound. Degree 3 and above are tried only while each degree clearly helps.
    extrapolation : {"linear", "clip"}, default="clip"
    cv : int, splitter or list of (train, test), default=5
        A number gives shuffled folds, stratified for classes, and by `groups` if `fit` has them.
    random_state : int, RandomState or None, default=0
        Shuffles the folds when `cv` is a number.
    """

    def predict_interval(self, X: Any, coverage: float = 0.9, offset: Any = None) -> Floats:
        """Conformal prediction intervals, wider where the out-of-fold errors were larger.

        Returns lower and upper bounds, (n_samples, 2), with a last axis for several responses.
        """
        model = self._model
        assert model.intervals is not None
        prepared = self._prepare(X, model.intervals.used)
        if not (isinstance(coverage, Real) and 0 < float(coverage) < 1):
            raise ValueError(f"coverage must be a number between 0 and 1; got {coverage!r}.")
        shift = self._offset(offset, len(prepared))
        linear = model.linear(prepared) + (0.0 if shift is None else shift)
        return model.shaped(model.intervals.bounds(prepared, linear, model.response.link, coverage))


@public("pymars")
@with_options
class MARSClassifierCV(_Tuned, Classifier):
    """`MARSClassifier` that tunes itself as `MARSCV` does, by held-out log loss."""
