"""Judge a fitted estimator on any rows."""

from typing import Any

from pymars._data.parts import Given, Parts
from pymars._data.survey import parts_of
from pymars._estimators.base import BaseMARS
from pymars._estimators.fitted import model_of
from pymars._inspection.evaluation import Evaluation


def evaluate(
    model: Any,
    X: Any,
    y: Any,
    *,
    sample_weight: Any = None,
    offset: Any = None,
    horizon: float | None = None,
) -> Evaluation:
    """Score a fitted model on some rows, preferably ones that it has not seen.

    Parameters
    ----------
    model : fitted estimator
    X : array or data frame
        A frame may have further columns, for `by`. A Dask collection stays where it is.
    y : array
    sample_weight : array, optional
    offset : array, optional
        Required if `fit` had one.
    horizon : float, optional
        For a survival model, the time at which risks are judged. The default is the median time.

    Returns
    -------
    Evaluation
        It prints as text and shows as HTML, and has `metrics`, `by`, `lift` and `drift`.
    """
    model_of(model)
    parts = parts_of(Given(X, y, sample_weight, offset))
    return evaluation_of(model, parts, sample_weight is not None, horizon)


def evaluation_of(
    estimator: BaseMARS, parts: Parts, is_weighted: bool, horizon: float | None = None
) -> Evaluation:
    """`evaluate` for rows that are in parts already."""
    model = estimator._model
    loss = estimator._loss(model.response.judged)
    return Evaluation(model, loss, parts, is_weighted, estimator.n_jobs, horizon)
