"""Set a loss up on the training rows: check the responses, and fit the constant to measure from."""

import math
from collections.abc import Sequence
from dataclasses import replace
from operator import attrgetter

import numpy as np

from pymars._data.rows import LocalRows, Rows, Sample, cut_shard, load_rows
from pymars._glm.losses.base import Derivatives, Loss, Profiled
from pymars._glm.losses.likelihoods import NoEventsError
from pymars._glm.objective import EXACT, Fit, Objective, polish
from pymars._glm.sums import Prior, RowPredictions
from pymars._model.equation import Compiler
from pymars._model.terms import INTERCEPT
from pymars._numeric.arrays import Floats
from pymars._numeric.criterion import Criterion, Rule, rounding_level
from pymars._numeric.threads import Threads

_PRIOR = 0.1  # in rows: enough to keep coefficients finite where classes separate


def set_up(
    rows: Rows,
    compile: Compiler,
    loss: Loss,
    n_outputs: int,
    rule: Rule | None = None,
    output_weights: Sequence[float] | None = None,
) -> Objective:
    """Without a `rule` the loss chooses, and without weights the outputs are put on one scale."""
    loss, rows = loss.on(rows)
    couples = loss.link.couples_outputs
    zero = Fit((INTERCEPT,), np.zeros((1, n_outputs)), math.inf, math.inf)
    criterion = Criterion(
        rows.n_samples, rows.n_samples, rule or loss.rule, n_outputs - 1 if couples else 1
    )
    objective = Objective(rows, compile, loss, np.ones(n_outputs), zero, criterion)
    objective = replace(objective, profiles=isinstance(loss, Profiled))
    if loss.domain and (n_invalid := objective.predictions(zero).count(loss.invalid).sum()):
        raise ValueError(
            f"loss={loss.name!r} needs {loss.domain}, but {n_invalid:.0f} value(s) of y lie "
            "outside that. Correct them, or choose another loss."
        )
    objective = _with_null(objective)
    null = objective.null
    predictions = objective.predictions(objective.null)
    assert null.expansion is not None
    scale = loss.prior_scale(predictions, null.expansion.dispersions)
    strength = None if scale is None else _PRIOR / rows.n_samples * scale
    objective = replace(
        objective,
        criterion=replace(criterion, n_effective=loss.effective_size(predictions)),
        prior=None if strength is None else Prior(null.coefficients[0], strength),
    )
    if n_outputs == 1 or couples:
        return objective
    if loss.levels:  # quantiles of one response are on one scale already
        output_weights = output_weights or [1.0] * n_outputs
    weights = _on_one_scale(null) if output_weights is None else np.array(output_weights)
    objective = replace(objective, output_weights=weights / (sum(output_weights or ()) or 1))
    return replace(objective, null=objective.fit(null.terms, null.coefficients))


def predictions_at(rows: Rows, n_outputs: int) -> RowPredictions:
    """Predictions that were made elsewhere, and are given as the rows' offset."""
    return RowPredictions(rows, Compiler(())((INTERCEPT,)), np.zeros((1, n_outputs)))


def derivatives_at(sample: Sample, linear: Floats, loss: Loss) -> Derivatives:
    """Of rows in memory, at (n_rows, n_models) predictions that have any offset in them.

    A baseline is estimated on these rows, for each model. With no events, nothing can be wrong.
    """
    if not isinstance(loss, Profiled):
        return loss.derivatives(sample.y.T, linear.T)
    shard = cut_shard(replace(sample, table=np.zeros((len(linear), 1)), offset=linear), slice(None))
    try:
        loss, rows = loss.on(LocalRows([shard], sample.size, Threads()))
    except NoEventsError:
        return Derivatives(*np.zeros((3, *linear.T.shape)))
    with np.errstate(all="ignore"):
        loss = loss.given(predictions_at(rows, linear.shape[1]))
        return loss.derivatives(rows.gathered(attrgetter("y"), len(linear)), linear.T)


def constant_at(sample: Sample, loss: Loss) -> Floats:
    """The best constant to add to the sample's offset, for each output."""
    rows = load_rows(replace(sample, table=np.zeros((len(sample.y), 1))), Threads())
    return best_constant(rows, loss, sample.y.shape[1])


def best_constant(rows: Rows, loss: Loss, n_outputs: int) -> Floats:
    objective = set_up(rows, Compiler(()), loss, n_outputs)
    return np.asarray(polish(objective, objective.null).coefficients[0])


def _with_null(objective: Objective) -> Objective:
    """Fit the constant, from the best of the loss's guesses."""
    zero = objective.null
    starts = objective.loss.starts(objective.predictions(zero))
    guess, *others = [zero._replace(coefficients=start[None]) for start in starts]
    objective = objective.calibrated(guess)
    if others:
        guess = min(map(objective.evaluated, [guess, *others]), key=lambda fit: fit.loss)
        objective = objective.calibrated(guess)
    if not math.isfinite((guess := objective.evaluated(guess)).loss):
        raise ValueError(
            "The loss or its gradient is not finite for any constant prediction that was tried; "
            "rescale y or the offset."
        )
    return replace(objective, null=objective.fit(zero.terms, guess.coefficients, tolerance=EXACT))


def _on_one_scale(null: Fit) -> Floats:
    """Weights that give each response their mean dispersion."""
    assert null.expansion is not None
    noise, levels = null.expansion.dispersions, null.coefficients[0]
    varies = noise / null.expansion.curvatures > rounding_level(0.0, 100.0) * levels**2
    return np.where(varies, noise.mean() / np.where(varies, noise, 1), 1) / len(noise)
