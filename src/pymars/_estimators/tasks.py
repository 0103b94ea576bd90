"""What sets regressors and classifiers apart: their loss, and what they predict."""

from dataclasses import KW_ONLY
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.metrics import accuracy_score, r2_score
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


def _require_in_memory(X: Any) -> None:
    if is_collection(X):
        raise TypeError("score would collect a Dask collection; compute one lazily from predict.")


@with_options
class Regressor(RegressorMixin, BaseMARS):
    _: KW_ONLY
    loss: str | CustomLoss = "squared_error"
    quantile: float = options.DEFAULT_QUANTILE
    power: float = options.DEFAULT_POWER

    def predict(self, X: Any, offset: Any = None) -> Floats:
        """The predicted response, shaped as `y` was. Give `offset` if `fit` had one."""
        return self._predict_by(self._response, X, offset)

    def score(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> float:
        """R² of the predictions, whatever the loss."""
        _require_in_memory(X)
        predicted = self.predict(X, offset)
        truth = vectors.read_numbers(y, "y", len(predicted))
        return float(r2_score(truth, predicted, sample_weight=sample_weight))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        family = LOSSES.get(self.loss) if isinstance(self.loss, str) else None
        tags.target_tags.positive_only = family is not None and family.link.floor == 0
        return tags

    def _loss(self, encoding: Encoding) -> Loss:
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

    def predict(self, X: Any, offset: Any = None) -> NDArray[Any]:
        """The likeliest label for each row. Give `offset` if `fit` had one."""
        return self._predict_by(self._labels, X, offset)

    def score(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> float:
        """The share of rows that are labelled correctly."""
        _require_in_memory(X)
        return float(accuracy_score(y, self.predict(X, offset), sample_weight=sample_weight))

    def _loss(self, encoding: Encoding) -> Loss:
        return Binomial() if len(encoding.classes) == 2 else Multinomial()

    def _scores(self, linear: Floats) -> Floats:
        return self._model.shaped(linear)

    def _probabilities(self, linear: Floats) -> Floats:
        return self._model.response.link.probabilities(linear)

    def _labels(self, linear: Floats) -> NDArray[Any]:
        winners = linear.argmax(axis=1) if linear.shape[1] > 1 else (linear[:, 0] > 0).astype(int)
        return np.asarray(self.classes_[winners])
