"""What sets regressors and classifiers apart: their loss, and what they predict."""

from typing import Any, cast

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import Tags

from pymars._data.parts import Given
from pymars._data.survey import Survey
from pymars._estimators import options
from pymars._estimators.base import BaseMARS
from pymars._glm.losses import LOSSES
from pymars._glm.losses.base import Loss
from pymars._glm.losses.custom import CustomLoss
from pymars._glm.losses.likelihoods import Binomial, Multinomial
from pymars._model.responses import Classes, Quantiles, Response, require_few_outputs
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
        return self._predict_by(self._model.response.predict, X, offset)

    def score(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> float:
        """R², whatever the loss; for several quantiles, the share of pinball loss explained."""
        return self._score(Given(X, y, sample_weight, offset))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        family = LOSSES.get(self.loss) if isinstance(self.loss, str) else None
        tags.target_tags.positive_only = family is not None and family.link.floor == 0
        return tags

    def _response(self) -> Response:
        loss = options.regression_loss(self.loss, self.quantile, self.power)
        if loss.levels:
            return Quantiles(loss.label, loss.link, levels=loss.levels)
        return Response(loss.label, loss.link)

    def _weight_type(self, survey: Survey) -> str:
        family = LOSSES.get(self.loss) if isinstance(self.loss, str) else None
        are_trials = family and family.weighs_trials and survey.whole_weights
        if are_trials and self.weight_type == "auto":
            return "frequency"
        return self.weight_type

    def _loss(self, response: Response) -> Loss:
        loss = options.regression_loss(self.loss, self.quantile, self.power)
        if not loss.is_quadratic:
            require_few_outputs(len(response.names), "responses", "Fit them in groups")
        return loss


class Classifier(ClassifierMixin, BaseMARS):
    class_weight: Any

    @property
    def classes_(self) -> NDArray[Any]:
        """The labels, in the order of `predict_proba`'s columns."""
        return self._classes.labels

    def decision_function(self, X: Any, offset: Any = None) -> Floats:
        """The log-odds of the second of two classes, or a score for each of three or more."""
        return self._predict_by(self._classes.shaped, X, offset)

    def predict_proba(self, X: Any, offset: Any = None) -> Floats:
        """The probability of each class, (n_samples, n_classes). Rows sum to 1."""
        return self._predict_by(self._classes.probabilities, X, offset)

    def predict_log_proba(self, X: Any, offset: Any = None) -> Floats:
        """The log of `predict_proba`, which stays finite where that rounds to 0."""
        return self._predict_by(self._classes.log_probabilities, X, offset)

    def predict(self, X: Any, offset: Any = None) -> NDArray[Any]:
        """The likeliest label for each row. Give `offset` if `fit` had one."""
        return self._predict_by(self._classes.predict, X, offset)

    def score(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> float:
        """The share of rows that are labelled correctly."""
        return self._score(Given(X, y, sample_weight, offset))

    @property
    def _classes(self) -> Classes:
        return cast(Classes, self._model.response)

    def _response(self) -> Response:
        return Classes(Binomial.name, Binomial.link)

    def _loss(self, response: Response) -> Loss:
        return Binomial() if len(response.classes) == 2 else Multinomial()
