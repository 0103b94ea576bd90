"""What sets regressors and classifiers apart: their loss, and what they predict."""

from dataclasses import KW_ONLY
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.metrics import accuracy_score, d2_pinball_score, r2_score
from sklearn.utils import Tags

from pymars._core.arrays import Floats
from pymars._core.frames import is_collection
from pymars._estimators import options
from pymars._estimators.base import BaseMARS, with_options
from pymars._losses import LOSSES
from pymars._losses.base import Loss
from pymars._losses.classes import Binomial, Multinomial
from pymars._losses.custom import CustomLoss
from pymars._table import vectors
from pymars._table.encoding import Encoding
from pymars._table.survey import Survey


def _require_in_memory(X: Any) -> None:
    if is_collection(X):
        raise TypeError("score would collect a Dask collection; compute one lazily from predict.")


@with_options
class Regressor(RegressorMixin, BaseMARS):
    _: KW_ONLY
    loss: str | CustomLoss = "squared_error"
    quantile: Any = options.DEFAULT_QUANTILE
    power: float = options.DEFAULT_POWER

    @property
    def dispersion_(self) -> float | Floats:
        """With loss="negative_binomial", the `a` in variance = mean + a mean², by response."""
        model = self._model
        if not model.quality.shape:
            raise AttributeError("dispersion_ is fitted only with loss='negative_binomial'.")
        return np.array(model.quality.shape) if model.response.is_matrix else model.quality.shape[0]

    def predict(self, X: Any, offset: Any = None) -> Floats:
        """The prediction, shaped as `y` was or with a column for each of several quantiles.

        Give `offset` if `fit` had one.
        """
        return self._predict_by(self._response, X, offset)

    def score(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> float:
        """R², whatever the loss; for several quantiles, the share of pinball loss explained."""
        _require_in_memory(X)
        predicted = self.predict(X, offset)
        truth = vectors.read_numbers(y, "y", len(predicted))
        if levels := self._model.response.levels:
            explained = partial(d2_pinball_score, truth, sample_weight=sample_weight)
            pairs = zip(predicted.T, levels, strict=True)
            return float(np.mean([explained(own, alpha=level) for own, level in pairs]))
        return float(r2_score(truth, predicted, sample_weight=sample_weight))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        family = LOSSES.get(self.loss) if isinstance(self.loss, str) else None
        tags.target_tags.positive_only = family is not None and family.link.floor == 0
        return tags

    def _encoding(self, survey: Survey) -> Encoding:
        encoding = super()._encoding(survey)
        encoding.levels = self._loss(0).levels
        if encoding.levels and len(survey.response_names) > 1:
            raise ValueError("A list of quantiles needs a y of one column; fit each on its own.")
        return encoding

    def _weight_type(self, survey: Survey) -> str:
        family = LOSSES.get(self.loss) if isinstance(self.loss, str) else None
        if family and family.weighs_trials and self.weight_type == "auto" and survey.whole_weights:
            return "frequency"  # however many, they are no survey weights
        return self.weight_type

    def _loss(self, n_classes: int) -> Loss:
        return options.regression_loss(self.loss, self.quantile, self.power)

    def _response(self, linear: Floats) -> Floats:
        return self._model.shaped(self._model.response.link.inverse(linear))


@with_options
class Classifier(ClassifierMixin, BaseMARS):
    _: KW_ONLY
    class_weight: Any = None

    @property
    def classes_(self) -> NDArray[Any]:
        """The labels, in the order of `predict_proba`'s columns."""
        response = self._model.response
        return np.array(response.classes, dtype=response.class_dtype)

    def decision_function(self, X: Any, offset: Any = None) -> Floats:
        """The log-odds of the second of two classes, or a score for each of three or more."""
        return self._predict_by(self._scores, X, offset)

    def predict_proba(self, X: Any, offset: Any = None) -> Floats:
        """The probability of each class, (n_samples, n_classes). Rows sum to 1."""
        return self._predict_by(self._probabilities, X, offset)

    def predict_log_proba(self, X: Any, offset: Any = None) -> Floats:
        """The log of `predict_proba`, which stays finite where that rounds to 0."""
        return self._predict_by(self._log_probabilities, X, offset)

    def predict(self, X: Any, offset: Any = None) -> NDArray[Any]:
        """The likeliest label for each row. Give `offset` if `fit` had one."""
        return self._predict_by(self._labels, X, offset)

    def score(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> float:
        """The share of rows that are labelled correctly."""
        _require_in_memory(X)
        return float(accuracy_score(y, self.predict(X, offset), sample_weight=sample_weight))

    def _loss(self, n_classes: int) -> Loss:
        return Binomial() if n_classes == 2 else Multinomial()

    def _scores(self, linear: Floats) -> Floats:
        return self._model.shaped(linear)

    def _probabilities(self, linear: Floats) -> Floats:
        return self._model.response.link.probabilities(linear)

    def _log_probabilities(self, linear: Floats) -> Floats:
        scores = linear if linear.shape[1] > 1 else np.hstack([np.zeros_like(linear), linear])
        return np.asarray(special.log_softmax(scores, axis=1)) if len(scores) else scores

    def _labels(self, linear: Floats) -> NDArray[Any]:
        winners = linear.argmax(axis=1) if linear.shape[1] > 1 else (linear[:, 0] > 0).astype(int)
        return np.asarray(self.classes_[winners])
