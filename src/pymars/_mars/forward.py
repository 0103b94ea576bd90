"""The forward pass: add the best splits until a rule says to stop (Friedman 1991, algorithm 2).

Steps that are taken in rounds are a little poorer than the exact ones. So where the limit on terms
binds, the pass runs a quarter past it, and keeps the terms that matter most. On real tables that
more than makes up the difference.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from pymars._data.rows import LocalRows
from pymars._glm.constraints import unlimited_inputs
from pymars._glm.newton import FREE
from pymars._glm.objective import ROUGH, Fit, Objective, settled
from pymars._glm.quadratic import Quadratic
from pymars._mars.dataset import Dataset
from pymars._mars.outliers import TEMPTING, has_long_tails, weigh_steps
from pymars._mars.progress import Progress
from pymars._mars.search.families import Split
from pymars._mars.search.pool import Taken
from pymars._mars.settings import Settings, SplitHook
from pymars._mars.steps import MAX_RESCALINGS, Advance, LossStepper, Stepper
from pymars._model.factors import Factor, HingeFunction, Linear
from pymars._model.records import Step
from pymars._model.terms import INTERCEPT, Names, rewritten
from pymars._numeric.criterion import SEARCH_PENALTY

_OVERGROWTH = 1.25
_SLIGHT, _NOISE = 1e-3, 3.0  # for a term: a share of the loss, and dispersions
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
    n_strong: int  # the first terms, which pay for themselves whatever the user's penalty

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
        return Grown(
            objective,
            fit._replace(expansion=None),
            self.steps[:n_steps],
            _OUTLIERS,
            min(self.n_strong, len(terms)),
        )


def grow(
    data: Dataset, objective: Objective, settings: Settings, start: Fit | None = None
) -> Grown:
    """Run the forward pass, from the kept terms or from a fit whose terms are independent."""
    if start is not None:
        return _with_hinges_lines(data, _add_steps(data, objective, settings, start), settings)
    objective, start = starting_fit(data, objective)
    overgrows = not (settings.is_exact or settings.coarse)
    grown = _add_steps(data, objective, settings, start, overgrows)
    is_guarded = settings.threshold and settings.rules.spans.endspan is None
    if is_guarded and objective.loss.is_quadratic and len(grown.steps) > 1:
        grown = _without_outliers(data, grown, settings)
    return _with_hinges_lines(data, grown, settings)


def _with_hinges_lines(data: Dataset, grown: Grown, settings: Settings) -> Grown:
    """With a line before each hinge on an input that is held convex or concave.

    The constraint lets a lone hinge slope only one way, which may be the wrong one.
    """
    held = unlimited_inputs(settings.constraints)

    def straight(factor: Factor) -> Factor:
        if type(factor) is not HingeFunction or factor.variable not in held:
            return factor
        return Linear(factor.variable, data.columns[factor.variable].low, factor.gap_fill)

    if not held or len(grown.steps) == 1:
        return grown
    first, *later = grown.steps
    later = [step._replace(terms=(*rewritten(step.terms, straight), *step.terms)) for step in later]
    wanted = (term for step in (first, *later) for term in step.terms if term.degree)
    terms = (INTERCEPT, *data.independent(tuple(wanted)))[: settings.max_terms]
    objective, steps, left = grown.objective.on_rows, [first], set(terms) - set(first.terms)
    for step in later:
        if own := tuple(term for term in dict.fromkeys(step.terms) if term in left):
            left -= set(own)
            steps.append(step._replace(terms=own))
    start = objective.fit(terms, objective.null.start_for(terms), FREE)
    refitted = _add_steps(
        data, objective, replace(settings, max_terms=len(terms), verbose=0), start
    )
    strong = {
        *grown.fit.terms[: grown.n_strong],
        *rewritten(grown.fit.terms[: grown.n_strong], straight),
    }
    n_strong = 1 + max(m for m, term in enumerate(terms) if term in strong)
    return Grown(refitted.objective, refitted.fit, tuple(steps), grown.stop_reason, n_strong)


def _add_steps(
    data: Dataset, objective: Objective, settings: Settings, start: Fit, overgrows: bool = False
) -> Grown:
    kind = Stepper if objective.loss.is_quadratic else LossStepper
    stepper = kind(data, objective, settings, start)
    limit, fits = stepper.max_terms, [start]
    with Progress(settings.verbose, settings.max_terms, "term") as progress:
        reason, remedy = stop = _take_steps(stepper, fits, progress)
        if stop == _no_room(settings) and overgrows and _is_still_gaining(stepper, fits):
            stepper.max_terms = data.term_limit(round(_OVERGROWTH * limit))
            progress.expect(stepper.max_terms)
            _take_steps(stepper, fits, progress, spare=2)
    if len(stepper.fit.terms) > limit:
        fits = _cut_back(stepper, fits, limit)
    sizes = [0, *(len(fit.terms) for fit in fits)]
    steps = tuple(_record(stepper, fit, size) for fit, size in zip(fits, sizes, strict=False))
    objective = stepper.finish()
    if remedy:
        was_helping = np.argmin([step.gcv for step in steps]) >= len(steps) - _RECENT_STEPS
        reason += f"; {remedy} to go on" if was_helping else ", but more terms had stopped helping"
    strong = min(fits, key=lambda fit: objective.quality(fit, SEARCH_PENALTY).gcv)
    return Grown(objective, stepper.fit, steps, reason, len(strong.terms))


def _take_steps(stepper: Stepper, fits: list[Fit], progress: Progress, spare: int = 0) -> _Stop:
    """Append the fit after each step to `fits`, until a rule says to stop.

    The last `spare` places are not worth a round of their own.
    """
    n_steps = len(fits)
    while not (stop := _reason_to_stop(stepper, stepper.settings)):
        if stepper.room <= spare and len(fits) > n_steps:
            return _no_room(stepper.settings)
        if isinstance(advance := _next_round(stepper, stepper.settings), _Stop):
            return advance
        stepper.accept(advance)
        for fit in _after_each(advance.steps, fits[-1], stepper.fit):
            fits.append(fit)
            progress.advance(len(fit.terms), partial(_describe, stepper, fits))
    return stop


def _is_still_gaining(stepper: Stepper, fits: list[Fit]) -> bool:
    """Whether the last terms took enough off the loss for better ones to matter."""
    last = fits[-1]
    shorter = (fit for fit in fits[::-1] if _OVERGROWTH * len(fit.terms) <= len(last.terms))
    earlier = next(shorter, fits[0])
    least = max(_SLIGHT * stepper.objective.left_by(last), _NOISE * last.dispersion)
    return earlier.loss - last.loss > (len(last.terms) - len(earlier.terms)) * least


def _cut_back(stepper: Stepper, fits: list[Fit], n_terms: int) -> list[Fit]:
    """The steps with only the best so many of their terms."""
    lost = stepper.keep_best(n_terms, n_fixed=len(fits[0].terms))
    kept, shorter = set(stepper.fit.terms), [fits[0]]
    for fit in fits[1:]:
        terms = tuple(term for term in fit.terms if term in kept)
        if len(terms) > len(shorter[-1].terms):
            loss = fit.loss + float(lost[len(fit.terms) - 1])
            dispersion = fit.dispersion * (
                loss / fit.loss if stepper.objective.loss.is_quadratic and fit.loss else 1
            )
            shorter.append(fit._replace(terms=terms, loss=loss, dispersion=dispersion))
    return [*shorter[:-1], stepper.fit]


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
    if _is_perfect(stepper, stepper.fit):
        return _Stop("perfect fit: nothing is left to explain")
    if stepper.room <= 0:
        return _no_room(settings)
    if settings.threshold and 2 * len(stepper.fit.terms) > stepper.data.rows.n_samples:
        return _Stop("too few rows: threshold allows a term for every two rows", "set threshold=0")
    return None


def _next_round(stepper: Stepper, settings: Settings) -> Advance | _Stop:
    """The next steps, or why there are none."""
    hook, threshold = settings.split_hook, settings.threshold
    # A deviance can fall a millionfold in one step, and leave real effects that are tiny beside it.
    objective, gain = stepper.objective, "add {:.2g} to R2"
    total = objective.total
    if not objective.loss.is_quadratic:
        total = min(total, objective.left_by(stepper.fit))
        gain = "explain {:.2g} of what is left"
    rounding = stepper.negligible + 1e-13 * abs(stepper.fit.loss)
    best = partial(stepper.best, max(threshold * total, rounding))
    advance = best() if hook is None else _ask(hook, stepper, cache(best))
    if isinstance(advance, _Stop):
        return advance
    if advance is None or (split := advance.steps[0].split).gain <= rounding:
        return _NOTHING_HELPS
    if split.gain < threshold * total:
        return _Stop(
            f"threshold reached: the best step would {gain.format(split.gain / total)}, "
            f"less than threshold={threshold:g}",
            "lower threshold",
        )
    if advance.steps[0].terms:
        return advance
    return _no_room(settings) if stepper.room <= 1 else _NOTHING_HELPS


def _ask(
    hook: SplitHook, stepper: Stepper, best: Callable[[], Advance | None]
) -> Advance | _Stop | None:
    """The step that the user's `_find_best_split` chooses."""
    rows, fit = stepper.objective.rows, stepper.fit
    assert isinstance(rows, LocalRows)
    point = stepper.objective.point(fit)._replace(prior=None)
    residuals = np.hstack([point.at(shard)[1].gradient for shard in rows.shards]).T
    residuals = residuals if residuals.shape[1] > 1 else residuals[:, 0]
    residuals.flags.writeable = False
    offered: dict[int, Advance] = {}

    def standard() -> Split | None:
        if (advance := best()) is None:
            return None
        offered[id(advance.steps[0].split)] = advance
        return advance.steps[0].split

    split = hook(list(fit.terms), residuals, standard)
    if split is None:
        return _Stop("no split: _find_best_split returned None")
    if not (isinstance(split, Split) and split.parent in fit.terms):
        raise TypeError(
            "_find_best_split must return None, or a split from super()._find_best_split, "
            f"perhaps changed with dataclasses.replace; got {split!r}."
        )
    return offered.get(id(split)) or stepper.given(split)


def _after_each(steps: list[Taken], before: Fit, after: Fit) -> Iterator[Fit]:
    """The terms and the loss after each step of a round.

    Only the last was fitted. The others share its fall in the loss as the search's gains did, which
    under least squares is exact.
    """
    gained = list(accumulate(step.gain for step in steps))
    size = len(before.terms)
    for step, so_far in zip(steps[:-1], gained, strict=False):
        size, share = size + len(step.terms), so_far / gained[-1]
        loss = before.loss + share * (after.loss - before.loss)
        dispersion = before.dispersion + share * (after.dispersion - before.dispersion)
        yield Fit(after.terms[:size], after.coefficients[:size], loss, dispersion)
    yield after


def _is_perfect(stepper: Stepper, fit: Fit) -> bool:
    return stepper.objective.left_by(fit) <= stepper.negligible


def _record(stepper: Stepper, fit: Fit, n_before: int) -> Step:
    fit = fit._replace(loss=0.0, dispersion=0.0) if _is_perfect(stepper, fit) else fit
    gcv = stepper.objective.quality(fit, stepper.settings.penalty).gcv
    return Step(fit.terms[n_before:], fit.loss, gcv)


def _describe(stepper: Stepper, fits: list[Fit]) -> str:
    step = _record(stepper, fits[-1], len(fits[-2].terms))
    added = ", ".join(map(Names(stepper.data.columns, stepper.fit.terms).term, step.terms))
    return f"step {len(fits) - 1}: loss {step.loss:.6g}, GCV {step.gcv:.6g}, added {added}"
