"""The forward pass: add the best split until a rule says to stop."""

from functools import partial
from typing import NamedTuple

import numpy as np

from pymars._model.naming import Names
from pymars._model.records import Step
from pymars._model.terms import size_of
from pymars._optimisers.loss_sums import Point
from pymars._optimisers.objective import Fit, Objective
from pymars._passes.dataset import Dataset
from pymars._passes.progress import Progress
from pymars._passes.settings import Settings, SplitHook
from pymars._passes.steps import LossStepper, Stepper
from pymars._rows.rows import LocalRows
from pymars._search.basis import Basis
from pymars._search.split import Split

_NOTHING_HELPS = "nothing helps: no candidate lowers the loss; max_degree or the spans may be why"
_NO_ROOM = "max_terms reached: raise max_terms={} to go on"


class Grown(NamedTuple):
    """The result of the forward pass."""

    objective: Objective  # calibrated to the last fit
    fit: Fit
    basis: Basis
    steps: tuple[Step, ...]
    stop_reason: str


def grow(data: Dataset, objective: Objective, settings: Settings, refine: bool = True) -> Grown:
    """Run the forward pass. Without `refine`, knots stay on the coarse grid."""
    kind = Stepper if objective.is_least_squares else LossStepper
    stepper = kind(data, objective, settings, refine)
    steps = [_record(stepper, settings, n_before=0)]
    with Progress(settings.verbose, settings.max_terms, "term") as progress:
        while True:
            n_before = len(stepper.fit.terms)
            reason = _reason_to_stop(stepper, settings) or _step(stepper, settings, objective.total)
            if reason:
                break
            steps.append(_record(stepper, settings, n_before))
            progress.advance(len(stepper.fit.terms), partial(_describe, stepper, steps))
    basis = stepper.finish()
    return Grown(stepper.objective, stepper.fit, basis, tuple(steps), reason)


def _reason_to_stop(stepper: Stepper, settings: Settings) -> str | None:
    if _is_perfect(stepper):
        return "perfect fit: nothing is left to explain"
    if stepper.room <= 0:
        return _NO_ROOM.format(settings.max_terms)
    if settings.threshold and 2 * len(stepper.fit.terms) > stepper.data.rows.n_samples:
        return "too few rows: there is a term for every two rows; set threshold=0 to go on"
    return None


def _step(stepper: Stepper, settings: Settings, total: float) -> str | None:
    """Add the next terms, or say why there are none. `total` is the loss to be explained."""
    hook, threshold, room = settings.split_hook, settings.threshold, stepper.room
    split = stepper.best_split() if hook is None else _ask(hook, stepper)
    if split is None and hook is not None:
        return "no split: _find_best_split returned None"
    if split is None or split.gain <= stepper.negligible + 1e-13 * abs(stepper.fit.loss):
        return _NOTHING_HELPS
    if split.gain < threshold * total:
        return (
            f"threshold reached: the best step would add {split.gain / total:.2g} to R2, "
            f"less than threshold={threshold:g}; lower threshold to go on"
        )
    stepper.accept(split)
    if stepper.room < room:
        return None
    return _NO_ROOM.format(settings.max_terms) if room <= 1 else _NOTHING_HELPS


def _ask(hook: SplitHook, stepper: Stepper) -> Split | None:
    rows, fit = stepper.data.rows, stepper.fit
    assert isinstance(rows, LocalRows)
    point = Point(stepper.objective.loss, None, stepper.data.compile(fit.terms), fit.coefficients)
    residuals = np.hstack([point.at(shard)[1].gradient for shard in rows.shards]).T
    residuals = residuals if residuals.shape[1] > 1 else residuals[:, 0]
    residuals.flags.writeable = False
    split = hook(list(fit.terms), residuals, stepper.best_split)
    if split is not None and not (isinstance(split, Split) and split.parent in fit.terms):
        raise TypeError(
            "_find_best_split must return None, or a split from super()._find_best_split, "
            f"perhaps changed with dataclasses.replace; got {split!r}."
        )
    return split


def _is_perfect(stepper: Stepper) -> bool:
    return stepper.fit.dispersion * stepper.data.rows.n_samples <= stepper.negligible


def _record(stepper: Stepper, settings: Settings, n_before: int) -> Step:
    fit, criterion = stepper.fit, stepper.objective.criterion(settings.penalty)
    loss, dispersion = (0.0, 0.0) if _is_perfect(stepper) else (fit.loss, fit.dispersion)
    return Step(fit.terms[n_before:], loss, criterion(loss, dispersion, size_of(fit.terms)))


def _describe(stepper: Stepper, steps: list[Step]) -> str:
    step, names = steps[-1], Names(stepper.data.columns, stepper.fit.terms)
    added = ", ".join(map(names.term, step.terms))
    return f"step {len(steps) - 1}: loss {step.loss:.6g}, GCV {step.gcv:.6g}, added {added}"
