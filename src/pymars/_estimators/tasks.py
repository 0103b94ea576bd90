"""What sets regressors and classifiers apart: their loss, and what they predict."""

from numbers import Real
from typing import Any, Self, cast

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if

from pymars._data import vectors
from pymars._data.parts import Given
from pymars._data.survey import Survey
from pymars._estimators import options
from pymars._estimators.base import BaseMARS
from pymars._estimators.fitted import NewRows, with_model
from pymars._estimators.tuning.conformal import calibrated
from pymars._glm.losses import LOSSES
from pymars._glm.losses.base import Loss
from pymars._glm.losses.cox import Cox
from pymars._glm.losses.custom import CustomLoss
from pymars._glm.losses.likelihoods import Binomial, Multinomial
from pymars._glm.losses.ordinal import ProportionalOdds
from pymars._model.model import Model
from pymars._model.ordinal import Ordinal
from pymars._model.responses import Classes, Quantiles, Response, require_few_outputs
from pymars._model.survival import Survival, cumulative_hazard
from pymars._numeric.arrays import Floats
from pymars._numeric.threads import single_threaded_blas


def _offers_intervals(estimator: "Regressor") -> bool:
    is_calibrated = estimator.__sklearn_is_fitted__() and estimator._model.intervals is not None
    if not (is_calibrated or hasattr(estimator, "cv")):
        raise AttributeError(
            "For intervals, use model.calibrate(X, y) on rows that it has not seen."
        )
    return True


class Regressor(RegressorMixin, BaseMARS):
    loss: str | CustomLoss
    quantile: Any
    power: float

    @property
    def dispersion_(self) -> float | Floats:
        """With loss="negative_binomial", the `a` in variance = mean + a mean², by response."""
        model = self._model
        if model.response.loss != "negative_binomial":
            raise AttributeError("dispersion_ is fitted only with loss='negative_binomial'.")
        return np.array(model.quality.shape) if model.response.is_matrix else model.quality.shape[0]

    def predict(self, X: Any, offset: Any = None) -> Floats:
        """The prediction, shaped as `y` was or with a column for each of several quantiles.

        Under loss="cox" it is the hazard, relative to that at the training rows' mean log hazard.
        Give `offset` if `fit` had one.
        """
        return self._predict_by(self._model.response.predict, X, offset)

    def predict_survival(self, X: Any, times: Any, offset: Any = None) -> Floats:
        """With loss="cox", the chance of no event by each of `times`, (n_samples, n_times).

        The curves are level after the last event in training. Durations are days, as in `y`.
        """
        model = self._model
        if not isinstance(model.response, Survival):
            raise ValueError("predict_survival needs a model that was fitted with loss='cox'.")
        listed = [times] if np.ndim(times) == 0 else times
        moments = vectors.read_numbers(listed, "times", len(listed))
        if moments.ndim != 1 or not (moments >= 0).all():
            raise ValueError("times must be a list of numbers, none of them negative or NaN.")
        hazards = cumulative_hazard(model.quality.shape, moments)
        return self._predict_by(lambda linear: np.exp(-np.exp(linear) * hazards), X, offset)

    @available_if(_offers_intervals)
    def predict_interval(
        self, X: Any, coverage: float = 0.9, offset: Any = None, *, sample_weight: Any = None
    ) -> Floats:
        """Conformal prediction intervals, wider where the held-out errors were larger.

        A tuned model has them from its folds, and any other gets them from `calibrate`.
        Returns lower and upper bounds, (n_samples, 2), with a last axis for several responses.
        Under `loss="binomial"`, `sample_weight` is each row's trials, and is required if the
        weights in `fit` were trials. The bounds are then for the share of those that succeed.
        """
        self._require_intervals_possible()
        intervals = self._model.intervals
        assert intervals is not None
        if not (isinstance(coverage, Real) and 0 < float(coverage) < 1):
            raise ValueError(f"coverage must be a number between 0 and 1; got {coverage!r}.")
        link = self._model.response.link
        if intervals.need_trials(link) and sample_weight is None:
            raise ValueError(
                "A share's interval depends on its trials; pass them as sample_weight, as in fit."
            )
        if sample_weight is not None and not intervals.need_trials(link):
            raise ValueError(
                "This model's intervals take no sample_weight, since they were not calibrated on "
                "whole successes in counted trials."
            )

        def read(model: Model, rows: NewRows) -> Floats:
            prepared, shift, trials = rows.prepared, rows.offset, rows.weights
            if trials is not None and not trials.all():
                raise ValueError("sample_weight must be above 0, since a share needs some trials.")
            linear = model.linear(prepared) + (0.0 if shift is None else shift)
            return model.shaped(intervals.bounds(prepared, linear, link, coverage, trials))

        return self._by_row(read, Given(X, None, sample_weight, offset), also=intervals.used)

    def calibrate(
        self, X: Any, y: Any, *, sample_weight: Any = None, offset: Any = None, groups: Any = None
    ) -> Self:
        """A copy with the same equation and `predict_interval`, from rows that the fit did not see.

        The arguments are those of `fit`. With `groups`, those must be enough for the coverage.
        """
        self._require_intervals_possible()
        job = self._job_like(self._model, Given(X, y, sample_weight, offset, groups))
        with single_threaded_blas():
            return with_model(self, calibrated(self._model, job))

    def _require_intervals_possible(self) -> None:
        response = self._model.response
        if not response.has_intervals:
            raise ValueError(
                "A model of several quantiles has no predict_interval; two columns of predict are "
                "an interval already."
                if response.levels
                else "A survival model has no predict_interval; use predict_survival."
            )

    def score(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> float:
        """R²; for several quantiles, the share of pinball loss explained; under Cox's loss, C."""
        return self._score(Given(X, y, sample_weight, offset))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        family = LOSSES.get(self.loss) if isinstance(self.loss, str) else None
        tags.target_tags.positive_only = family is not None and family.link.floor == 0
        return tags

    def _response(self) -> Response:
        loss = options.regression_loss(self.loss, self.quantile, self.power)
        if isinstance(loss, Cox):
            return Survival(loss.label, loss.link)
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
    ordinal: bool

    @property
    def classes_(self) -> NDArray[Any]:
        """The labels, in the order of `predict_proba`'s columns."""
        return self._classes.labels

    @property
    def cuts_(self) -> Floats:
        """With ordered classes, P(class k or lower) = expit(cuts_[k] - decision_function)."""
        if not isinstance(response := self._classes, Ordinal):
            raise AttributeError(
                "cuts_ is fitted only with ordinal=True, and three or more classes."
            )
        return np.array(response.cuts)

    def decision_function(self, X: Any, offset: Any = None) -> Floats:
        """The log-odds of the second of two classes, or a score for each of three or more.

        Ordered classes have one score, from which their cuts are subtracted.
        """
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
        return (Ordinal if self.ordinal else Classes)(Binomial.name, Binomial.link)

    def _loss(self, response: Response) -> Loss:
        if isinstance(response, Ordinal):
            return ProportionalOdds(len(response.classes))
        return Binomial() if len(response.classes) == 2 else Multinomial()
