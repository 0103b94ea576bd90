"""Read two models, or their predictions, so that they can be judged side by side."""

from dataclasses import replace
from typing import Any, cast

import numpy as np
import pandas as pd

from pymars._data import vectors
from pymars._data.cells import is_collection
from pymars._data.rows import Sample, load_rows
from pymars._estimators.base import BaseMARS
from pymars._estimators.fitted import model_of
from pymars._estimators.mars import MARS
from pymars._estimators.options import check_options
from pymars._estimators.tasks import Classifier
from pymars._glm.baseline import predictions_at
from pymars._glm.losses.base import Loss
from pymars._glm.losses.likelihoods import Binomial, Multinomial
from pymars._inspection.comparison import SIDES, Comparison
from pymars._inspection.evaluation import model_columns, require_known
from pymars._model.links import LOG
from pymars._model.responses import Classes, Response
from pymars._numeric.arrays import Flags, Floats, Integers
from pymars._numeric.threads import Threads


def compare(
    first: Any,
    second: Any,
    X: Any,
    y: Any,
    *,
    sample_weight: Any = None,
    offset: Any = None,
    groups: Any = None,
    loss: str | None = None,
) -> Comparison:
    """Judge two models, or a model and the predictions in force, on the same rows.

    Parameters
    ----------
    first, second : fitted estimator or array
        Changes run from the first to the second. An array has each row's prediction of `y`, with
        any exposure in it; for classes, the probability of the second, or a column for each.
    X : array or data frame
        Preferably rows that neither was fitted on. Each model takes its own columns from a frame.
    y : array
    sample_weight : array, optional
        Only their ratios matter, so a row counts as one in the standard errors.
    offset : array, optional
        For each model that was fitted with one. Under a log link it gives the exposure.
    groups : array, optional
        Rows with the same label count as one in the standard errors.
    loss : str, optional
        By which amounts are judged. The default is the first model's. With no model it is the log
        loss for classes, "poisson" given an offset, and otherwise "squared_error".

    Returns
    -------
    Comparison
        It prints as text and shows as HTML, and has `metrics`, `double_lift` and `dislocation`.
    """
    if any(map(is_collection, (first, second, X, y))):
        raise ValueError("compare needs the rows in memory, so it cannot take a Dask collection.")
    if y is None:
        raise ValueError("compare needs y, the responses that were observed.")
    sides = dict(zip(SIDES, (first, second), strict=True))
    models = [side for side in sides.values() if isinstance(side, BaseMARS)]
    response, judge = _judge(models, y, offset is not None, loss, np.shape(first)[1:] > (1,))
    is_exposed = response.takes_exposure
    if offset is not None and not (is_exposed or any(map(_needs_offset, models))):
        raise ValueError(
            "offset needs a model that was fitted with one, or a loss with a log link."
        )

    n_rows = len(y)
    weights = vectors.read_weights(1.0 if sample_weight is None else sample_weight, n_rows)
    if np.count_nonzero(kept := weights > 0) < 2:
        raise ValueError("compare needs two or more rows with a sample_weight above 0.")
    truth = response.encode(response.read(y, n_rows, kept))
    require_known(response, y, truth, kept)
    judge.require_valid(truth.T)
    predicted = np.array(
        [
            _checked(_predictions(side, X, offset, response, name, n_rows)[kept], response, name)
            for name, side in sides.items()
        ]
    )
    shift = vectors.read_offset(offset, n_rows)[kept] if is_exposed and offset is not None else None
    sample = Sample(predicted[0], truth, weights[kept], None, shift)
    if not judge.has_shape or loss is not None:  # a width or a shape comes from the first's errors
        at_first = replace(sample, offset=response.link(predicted[0])).take(np.arange(len(truth)))
        judge = judge.calibrated(predictions_at(load_rows(at_first, Threads()), response.n_outputs))
    return Comparison(response, judge, sample, predicted, _units(groups, kept))


def _needs_offset(estimator: BaseMARS) -> bool:
    return model_of(estimator).response.needs_offset


def _judge(
    models: list[BaseMARS], y: Any, has_offset: bool, loss: str | None, is_by_class: bool
) -> tuple[Response, Loss]:
    """The kind of response, and the loss that both are judged by."""
    responses = [model_of(one).response for one in models]
    if any(one.n_outputs > 1 and not one.classes for one in responses):
        raise ValueError("compare needs models of one response, and at most one quantile.")
    classifiers = [one for one in models if isinstance(one, Classifier)]
    if loss is not None and classifiers:
        raise ValueError("loss is for amounts; classes are judged by their log loss.")
    if models and loss is None:
        leader = (classifiers or models)[0]
        response = model_of(leader).response.judged
        return response, leader._loss(response).with_shape(model_of(leader).quality.shape)
    if loss is None and not has_offset and np.ndim(y) == 1:
        labels = tuple(pd.Series(y).dropna().drop_duplicates().sort_values().tolist())
        if len(labels) == 2 or (is_by_class and len(labels) > 2):
            family = Binomial() if len(labels) == 2 else Multinomial()
            classes = Classes(family.name, family.link, ("y",), len(labels) > 2, classes=labels)
            return classes, family
    check_options(options := {"loss": loss or ("poisson" if has_offset else "squared_error")})
    plain = MARS().set_params(**options)
    response = replace(plain._response(), names=vectors.response_names(y, 1)[:1])
    return response, plain._loss(response)


def _predictions(side: Any, X: Any, offset: Any, response: Response, name: str, n: int) -> Floats:
    """On the scale of the response, (n, n_outputs)."""
    if isinstance(side, BaseMARS):
        model = model_of(side)
        arguments = model_columns(X, model), offset if _needs_offset(side) else None
        if isinstance(side, Classifier):
            if set(own := model.response.classes) != set(response.classes):
                raise ValueError(f"first has the classes {response.classes}, and second {own}.")
            side = side.predict_proba(*arguments)[:, [*map(own.index, response.classes)]]
        else:
            side = cast(MARS, side).predict(*arguments)
    elif hasattr(side, "predict"):
        raise TypeError(f"{name} is no PyMARS estimator, so pass its predictions instead.")
    elif isinstance(side, pd.DataFrame) and set(side) == set(response.classes):
        side = side[list(response.classes)]
    values = vectors.read_numbers(side, name, n).reshape(n, -1)
    if values.shape[1] not in (response.n_outputs, len(response.classes)):
        wanted = "a probability for each class" if response.classes else "one prediction"
        raise ValueError(f"{name} must have {wanted} in each row; got {values.shape[1]}.")
    if values.shape[1] > 1 and not np.allclose(values.sum(axis=1), 1, atol=0.01, equal_nan=True):
        raise ValueError(f"{name} must hold probabilities, which add up to 1 in each row.")
    return values[:, -response.n_outputs :]


def _checked(predicted: Floats, response: Response, name: str) -> Floats:
    vectors.require_finite(predicted, name)
    if response.link == LOG and (count := np.count_nonzero(predicted <= 0)):
        raise ValueError(
            f"{name} has {count:,} prediction(s) of 0 or less, which loss={response.loss!r} cannot "
            "judge. Pass loss='squared_error'."
        )
    are_chances = response.classes or response.link.ceiling == 1
    if are_chances and not 0 <= predicted.min() <= predicted.max() <= 1:
        raise ValueError(f"{name} must hold probabilities, from 0 to 1.")
    return predicted


def _units(groups: Any, kept: Flags) -> Integers:
    if groups is None:
        return np.arange(np.count_nonzero(kept))
    if np.shape(groups) != kept.shape:
        raise ValueError(f"groups must have one entry for each of the {len(kept)} rows of y.")
    units = pd.factorize(np.asarray(groups)[kept], use_na_sentinel=False)[0]
    if not units.any():
        raise ValueError("groups must have two or more different labels.")
    return np.asarray(units)
