"""Score a model's recipe on rows that took no part in fitting it."""

import warnings
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import clone, is_classifier

from pymars._cli import parts
from pymars._cli.problem import Roles
from pymars._cli.splits import Holdout
from pymars._data.cells import as_numbers
from pymars._estimators.options import regression_loss
from pymars._estimators.scoring import TIED
from pymars._glm.mean_loss import pinball
from pymars._inspection.layout import Section, figure
from pymars._model.links import IDENTITY
from pymars._numeric.arrays import Floats

_MIN_ROWS = 10
_FEWEST_ERRORS = 20  # from which a 90% interval can be made


class _Tally(NamedTuple):
    """What the scores need from one part of the held-out rows."""

    n_rows: int
    weight: float
    means: dict[str, float]  # of each measure of a row
    mean: Floats  # of the response, or of each class's indicator
    variance: Floats


def held_out_scores(fitted: Any, rows: Any, split: Holdout) -> Section:
    """Fit again without a fifth of the rows, and score on that fifth."""
    heading, training = "Held-out score", fitted._model.training
    if training.n_rows < _MIN_ROWS:
        return Section(heading, [], "", note=f"None, since it needs {_MIN_ROWS} rows or more.")
    trial = clone(fitted)
    others, held_out = split.divide(rows)
    roles = split.roles
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # they would be about a model that nobody keeps
            split.fit(trial, others)
            tallies = [t for t in parts.results(held_out, partial(_tally, trial, roles)) if t]
    except ValueError as error:
        return Section(heading, [], "", note=f"None, since the rest cannot be fitted: {error}")
    if not tallies:
        return Section(heading, [], "", note="None, since there are too few rows to hold any out.")
    tested = split.describe(sum(tally.n_rows for tally in tallies))
    return Section(f"Tested on {tested}, by a second fit without them", _scores(tallies), "<<")


def _tally(estimator: Any, roles: Roles, part: pd.DataFrame) -> _Tally | None:
    if not len(part):
        return None
    X, y, weights, offset = roles.arguments(part)
    weights = np.ones(len(part)) if weights is None else as_numbers(weights)
    if is_classifier(estimator):
        truth, measures = _class_measures(estimator, X, y, offset)
    else:
        truth, measures = _error_measures(estimator, X, y, offset, weights)
    average = partial(np.average, axis=0, weights=weights)
    means = {name: float(average(values)) for name, values in measures.items()}
    mean = average(truth)
    return _Tally(len(part), weights.sum(), means, mean, average((truth - mean) ** 2))


def _class_measures(estimator: Any, X: Any, y: Any, offset: Any) -> tuple[Any, dict[str, Any]]:
    truth = np.asarray(y)[:, None] == estimator.classes_
    chances = estimator.predict_proba(X, offset)
    return truth, {
        "accuracy": truth[np.arange(len(truth)), chances.argmax(axis=1)],
        "log loss": -np.log(np.maximum(chances[truth], np.finfo(float).eps)),
    }


def _error_measures(
    estimator: Any, X: Any, y: Any, offset: Any, weights: Floats
) -> tuple[Any, dict[str, Any]]:
    truth = as_numbers(y)
    prediction = estimator.predict(X, offset)
    model = estimator._model
    if levels := model.response.levels:
        errors = truth[:, None] - prediction
        losses = pinball(errors, np.array(levels)).mean(axis=1)
        shares = {
            f"share below {name}": error <= TIED * losses.mean()
            for name, error in zip(model.output_names, errors.T, strict=True)
        }
        return truth, {"pinball loss": losses} | shares
    errors = truth - prediction
    measures = {"MSE": errors**2}
    if model.intervals is not None and model.intervals.n_errors >= _FEWEST_ERRORS:
        trials = weights if model.intervals.need_trials(model.response.link) else None
        lower, upper = estimator.predict_interval(X, 0.9, offset, sample_weight=trials).T
        measures["share in 90% intervals"] = (lower <= truth) & (truth <= upper)
    loss = regression_loss(estimator.loss, estimator.quantile, estimator.power)
    if loss.link != IDENTITY:
        loss, linear = loss.with_shape(estimator._model.quality.shape), loss.link(prediction)
        measures["mean deviance"] = loss.derivatives(truth[None], linear[None]).deviance[0]
    elif loss.name == "quantile":
        measures["pinball loss"] = pinball(errors, estimator.quantile)
        measures["share below"] = errors <= TIED * measures["pinball loss"].mean()
    elif loss.name != "squared_error":
        measures["mean absolute error"] = np.abs(errors)
    return truth, measures


def _scores(tallies: list[_Tally]) -> list[tuple[str, str]]:
    average = partial(np.average, axis=0, weights=[tally.weight for tally in tallies])
    means = {name: average([t.means[name] for t in tallies]) for name in tallies[0].means}
    mean = average([tally.mean for tally in tallies])
    scores = {}
    if "accuracy" in means:
        baseline = f"the commonest class alone gives {mean.max():.4f}"
        scores = {"accuracy": f"{means.pop('accuracy'):.4f} ({baseline})"}
    elif "MSE" in means:
        variance = average([t.variance + (t.mean - mean) ** 2 for t in tallies])
        error = means.pop("MSE")
        r2 = f"{1 - error / variance:.4f}" if variance else "undefined: the rows are all alike"
        scores = {"R²": r2, "RMSE": figure(np.sqrt(error))}
    scores |= {name: figure(value) for name, value in means.items()}
    return [(f"Held-out {name}", score) for name, score in scores.items()]
