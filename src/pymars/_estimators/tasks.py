"""What sets regressors and classifiers apart: their loss, and what they predict."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import Tags

from pymars._data.encoding import Encoding, require_few_outputs
from pymars._data.parts import Given
from pymars._data.source import parts_of
from pymars._data.survey import Survey
from pymars._data.vectors import by_name
from pymars._estimators import options, scoring
from pymars._estimators.base import BaseMARS
from pymars._glm.losses import LOSSES
from pymars._glm.losses.base import Loss
from pymars._glm.losses.classes import Binomial, Multinomial
from pymars._glm.losses.custom import CustomLoss
from pymars._model.model import Model
from pymars._numeric.arrays import Floats


class Regressor(RegressorMixin, BaseMARS):
    loss: str | CustomLoss
    quantile: Any
    power: float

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
        return self._predict_by(_response, X, offset)

    def score(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> float:
        """R², whatever the loss; for several quantiles, the share of pinball loss explained."""
        y = by_name(y, self._model.response.names)
        parts = parts_of(Given(X, y, sample_weight, offset))
        levels = self._model.response.levels
        pairs = parts.map(scoring.paired, self.predict)
        return scoring.pinball_explained(pairs, levels) if levels else scoring.r_squared(pairs)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        family = LOSSES.get(self.loss) if isinstance(self.loss, str) else None
        tags.target_tags.positive_only = family is not None and family.link.floor == 0
        return tags

    def _encoding(self, survey: Survey) -> Encoding:
        encoding, loss = super()._encoding(survey), self._loss(0)
        if not loss.is_quadratic:
            require_few_outputs(len(survey.response_names), "responses", "Fit them in groups")
            require_few_outputs(len(loss.levels), "quantiles to fit", "Fit them in groups")
        encoding.levels = loss.levels
        if encoding.levels and len(survey.response_names) > 1:
            raise ValueError("A list of quantiles needs a y of one column; fit each on its own.")
        return encoding

    def _weight_type(self, survey: Survey) -> str:
        family = LOSSES.get(self.loss) if isinstance(self.loss, str) else None
        are_trials = family and family.weighs_trials and survey.whole_weights
        if are_trials and self.weight_type == "auto":
            return "frequency"
        return self.weight_type

    def _loss(self, n_classes: int) -> Loss:
        return options.regression_loss(self.loss, self.quantile, self.power)


class Classifier(ClassifierMixin, BaseMARS):
    class_weight: Any

    @property
    def classes_(self) -> NDArray[Any]:
        """The labels, in the order of `predict_proba`'s columns."""
        response = self._model.response
        return np.array(response.classes, dtype=response.class_dtype)

    def decision_function(self, X: Any, offset: Any = None) -> Floats:
        """The log-odds of the second of two classes, or a score for each of three or more."""
        return self._predict_by(Model.shaped, X, offset)

    def predict_proba(self, X: Any, offset: Any = None) -> Floats:
        """The probability of each class, (n_samples, n_classes). Rows sum to 1."""
        return self._predict_by(_probabilities, X, offset)

    def predict_log_proba(self, X: Any, offset: Any = None) -> Floats:
        """The log of `predict_proba`, which stays finite where that rounds to 0."""
        return self._predict_by(_log_probabilities, X, offset)

    def predict(self, X: Any, offset: Any = None) -> NDArray[Any]:
        """The likeliest label for each row. Give `offset` if `fit` had one."""
        return self._predict_by(_labels, X, offset)

    def score(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> float:
        """The share of rows that are labelled correctly."""
        return scoring.accuracy(parts_of(Given(X, y, sample_weight, offset)), self.predict)

    def _loss(self, n_classes: int) -> Loss:
        return Binomial() if n_classes == 2 else Multinomial()


def _response(model: Model, linear: Floats) -> Floats:
    return model.shaped(model.response.link.inverse(linear))


def _probabilities(model: Model, linear: Floats) -> Floats:
    return model.response.link.probabilities(linear)


def _log_probabilities(model: Model, linear: Floats) -> Floats:
    scores = linear if linear.shape[1] > 1 else np.hstack([np.zeros_like(linear), linear])
    return np.asarray(special.log_softmax(scores, axis=1))


def _labels(model: Model, linear: Floats) -> NDArray[Any]:
    winners = linear.argmax(axis=1) if linear.shape[1] > 1 else (linear[:, 0] > 0).astype(int)
    return np.array(model.response.classes, dtype=model.response.class_dtype)[winners]
