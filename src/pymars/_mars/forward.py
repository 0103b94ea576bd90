"""The forward pass: add the best split until a rule says to stop."""

from dataclasses import replace
from functools import partial
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from pymars._data.rows import LocalRows
from pymars._glm.newton import FREE
from pymars._glm.objective import ROUGH, Fit, Objective, settled
from pymars._glm.quadratic import Quadratic
from pymars._mars.dataset import Dataset
from pymars._mars.outliers import TEMPTING, has_long_tails, weigh_steps
from pymars._mars.progress import Progress
from pymars._mars.search.split import Split
from pymars._mars.settings import Settings, SplitHook
from pymars._mars.steps import MAX_RESCALINGS, LossStepper, Stepper
from pymars._model.records import Step
from pymars._model.terms import INTERCEPT, Names

_RECENT_STEPS = 3  # if the criterion was least before these, more terms would only be pruned


class _Stop(NamedTuple):
    reason: str
    remedy: str = ""  # which would let the search go on


_NOTHING_HELPS = _Stop(
    "nothing helps: no candidate lowers the loss; max_degree or the spans may be why"
)
_OUTLIERS = (
    "outliers: the further steps rested on a few extreme responses; try loss='huber' or a log "
    "link, or set threshold=0 to keep them"
)


def _no_room(settings: Settings) -> _Stop:
    return _Stop(
        f"max_terms reached: the limit is max_terms={settings.max_terms}", "raise max_terms"
    )


class Grown(NamedTuple):
    """The result of the forward pass."""

    objective: Objective  # calibrated to the last fit; under least squares, for its terms alone
    fit: Fit
    steps: tuple[Step, ...]
    stop_reason: str

    @property
    def sizes(self) -> list[int]:
        """The number of terms after each step."""
        return list(accumulate(len(step.terms) for step in self.steps))

    @property
    def quadratic(self) -> Quadratic:
        """The loss as a function of the coefficients of the terms: exactly so for least squares."""
        return self.objective.near(self.fit, self.fit.terms).quadratic

    def first(self, n_steps: int) -> "Grown":
        """A least-squares pass without its later steps, which rested on outliers."""
        terms = self.fit.terms[: self.sizes[n_steps - 1]]
        objective = self.objective.standing_on(self.quadratic.first(len(terms)))
        fit = objective.fit(terms, self.fit.start_for(terms), FREE)
        return Grown(objective, fit._replace(expansion=None), self.steps[:n_steps], _OUTLIERS)


def grow(
    data: Dataset, objective: Objective, settings: Settings, start: Fit | None = None
) -> Grown:
    """Run the forward pass, from the kept terms or from a fit whose terms are independent."""
    if start is not None:
        return _add_steps(data, objective, settings, start)
    objective, start = starting_fit(data, objective)
    grown = _add_steps(data, objective, settings, start)
    is_guarded = settings.threshold and settings.rules.spans.endspan is None
    if is_guarded and objective.loss.is_quadratic and len(grown.steps) > 1:
        return _without_outliers(data, grown, settings)
    return grown


def _add_steps(data: Dataset, objective: Objective, settings: Settings, start: Fit) -> Grown:
    kind = Stepper if objective.loss.is_quadratic else LossStepper
    stepper = kind(data, objective, settings, start)
    steps = [_record(stepper, settings, n_before=0)]
    with Progress(settings.verbose, settings.max_terms, "term") as progress:
        while True:
            n_before = len(stepper.fit.terms)
            if stop := _reason_to_stop(stepper, settings) or _step(stepper, settings):
                break
            steps.append(_record(stepper, settings, n_before))
            progress.advance(len(stepper.fit.terms), partial(_describe, stepper, steps))
    objective = stepper.finish()
    reason, remedy = stop
    if remedy:
        was_helping = np.argmin([step.gcv for step in steps]) >= len(steps) - _RECENT_STEPS
        reason += f"; {remedy} to go on" if was_helping else ", but more terms had stopped helping"
    return Grown(objective, stepper.fit, tuple(steps), reason)


def _without_outliers(data: Dataset, grown: Grown, settings: Settings) -> Grown:
    """Cut the pass back to where it began to chase extreme responses.

    Steps beyond that stay while each lowers the leave-one-out error. That error flatters a knot
    which was placed with the row in sight, so straight lines take their place if they do half as
    well.
    """
    if not has_long_tails(grown.objective, grown.fit):
        return grown
    n_sound, press = weigh_steps(grown.objective, grown.fit, grown.quadratic, grown.sizes)
    if n_sound == len(grown.steps):
        return grown
    n_helpful = n_sound
    while n_helpful < len(press) and press[n_helpful] < press[n_helpful - 1]:
        n_helpful += 1
    straight = _with_lines(data, grown.first(n_sound), settings)
    by_lines = weigh_steps(
        straight.objective, straight.fit, straight.quadratic, straight.sizes
    ).press[n_sound - 1 :]
    if by_lines.min() < (press[n_sound - 1] + press[n_helpful - 1]) / 2:
        return straight.first(n_sound + int(by_lines.argmin()))
    return grown if n_helpful == len(press) else grown.first(n_helpful)


def _with_lines(data: Dataset, grown: Grown, settings: Settings) -> Grown:
    """The pass, carried on with main effects that have no knot."""
    if settings.split_hook or settings.rules.custom_types:
        return grown
    objective = grown.objective.on_rows
    settings = replace(
        settings,
        rules=replace(settings.rules, max_degree=1, knotless=True),
        threshold=max(settings.threshold, TEMPTING * grown.fit.dispersion / objective.total),
        verbose=0,
    )
    further = _add_steps(data, objective, settings, grown.fit)
    return further._replace(steps=grown.steps + further.steps[1:])


def starting_fit(data: Dataset, objective: Objective) -> tuple[Objective, Fit]:
    if not data.kept:
        return objective, objective.null
    terms = (INTERCEPT, *data.kept)
    fit = objective.fit(terms, objective.null.start_for(terms), FREE)
    return settled(objective, fit, FREE, ROUGH, 0.1, MAX_RESCALINGS)


def _reason_to_stop(stepper: Stepper, settings: Settings) -> _Stop | None:
    if _is_perfect(stepper):
        return _Stop("perfect fit: nothing is left to explain")
    if stepper.room <= 0:
        return _no_room(settings)
    if settings.threshold and 2 * len(stepper.fit.terms) > stepper.data.rows.n_samples:
        return _Stop("too few rows: threshold allows a term for every two rows", "set threshold=0")
    return None


def _step(stepper: Stepper, settings: Settings) -> _Stop | None:
    """Add the next terms, or say why there are none."""
    hook, threshold, room = settings.split_hook, settings.threshold, stepper.room
    split = stepper.best_split() if hook is None else _ask(hook, stepper)
    if split is None and hook is not None:
        return _Stop("no split: _find_best_split returned None")
    if split is None or split.gain <= stepper.negligible + 1e-13 * abs(stepper.fit.loss):
        return _NOTHING_HELPS
    # A deviance can fall a millionfold in one step, and leave real effects that are tiny beside it.
    objective, gain = stepper.objective, "add {:.2g} to R2"
    total = objective.total
    if not objective.loss.is_quadratic:
        total = min(total, objective.left_by(stepper.fit))
        gain = "explain {:.2g} of what is left"
    if split.gain < threshold * total:
        return _Stop(
            f"threshold reached: the best step would {gain.format(split.gain / total)}, "
            f"less than threshold={threshold:g}",
            "lower threshold",
        )
    stepper.accept(split)
    if stepper.room < room:
        return None
    return _no_room(settings) if room <= 1 else _NOTHING_HELPS


def _ask(hook: SplitHook, stepper: Stepper) -> Split | None:
    rows, fit = stepper.data.rows, stepper.fit
    assert isinstance(rows, LocalRows)
    point = stepper.objective.point(fit)._replace(prior=None)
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
    return stepper.objective.left_by(stepper.fit) <= stepper.negligible


def _record(stepper: Stepper, settings: Settings, n_before: int) -> Step:
    fit = stepper.fit._replace(loss=0.0, dispersion=0.0) if _is_perfect(stepper) else stepper.fit
    return Step(
        fit.terms[n_before:], fit.loss, stepper.objective.quality(fit, settings.penalty).gcv
    )


def _describe(stepper: Stepper, steps: list[Step]) -> str:
    step = steps[-1]
    names = Names(stepper.data.columns, stepper.fit.terms)
    added = ", ".join(map(names.term, step.terms))
    return f"step {len(steps) - 1}: loss {step.loss:.6g}, GCV {step.gcv:.6g}, added {added}"
