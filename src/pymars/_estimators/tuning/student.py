"""Write a teacher down as one short equation of each size.

The student is a least-squares MARS fit on the link scale. Its rows are the real ones, with the
teacher's prediction moved some way towards the response, and on small tables invented ones too.
"""

from dataclasses import replace
from itertools import compress

import numpy as np

from pymars._data.rows import Sample, load_rows
from pymars._estimators.tuning.members import Part
from pymars._estimators.tuning.ridge import Steepness
from pymars._estimators.tuning.synthetic import invent_rows
from pymars._estimators.tuning.teacher import Teacher
from pymars._glm.baseline import constant_at
from pymars._glm.losses.base import Loss, SquaredError
from pymars._glm.objective import Fit, Objective
from pymars._mars.backward import smaller_fits
from pymars._mars.dataset import Dataset
from pymars._mars.forward import Grown, grow, starting_fit
from pymars._mars.knot_moves import KnotMover
from pymars._mars.reshaping import reshaped
from pymars._mars.search.knots import NO_KNOTS
from pymars._mars.settings import Settings
from pymars._mars.smoothing import widest_fit
from pymars._model.equation import Compiler, Equation
from pymars._model.terms import Terms
from pymars._numeric.arrays import Floats
from pymars._numeric.threads import Threads

_LEAST_ROWS = 2500  # that a student learns from
_TEACHER_WORTH = 700  # rows, against which the responses themselves are weighed
_LEAST_WEIGHT = 0.02  # of the mean curvature, so that rows which are certain still count
_CHORD = 0.25  # the share of a row's chord that it weighs at least; up to 0.7 did as well
_OVERGROWTH = 1.5  # the forward pass's terms, over the most that are kept
_GRID = 24  # knots an input, unless the terms need more, which then move freely
_RESTAGE = 0.75  # knots move again once the size has fallen to this share
_SMALL, _SMALL_IN_RESULT = 12, 30  # and at every size from here down, in a fold and on all rows
_SHORT = 40  # terms; among more, no single one matters enough to be reshaped
_KNOT_STEPS = 3
_KNOT_GAIN = 0.01  # of the student's own error, for a step of the knots
_ROUNDING_COST = 0.01  # of the teacher's held-out error, for rounding the corners
_REFIT_GAIN = 2.5  # dispersions a coefficient
_SOUND_SIZES = 3  # that need no refitting, after which the larger ones are trusted
_CLOSE_ENOUGH = 0.0003  # of the teacher's held-out error, for a term


def distil(
    teacher: Teacher, part: Part, sizes: list[int], noise: float, threads: Threads
) -> list[Fit]:
    """A fit for each of the sizes that it reaches. `noise` is the best held-out mean loss."""
    objective, settings = part.objective, part.settings
    assert objective is not None
    if not teacher.used or sizes == [1]:
        start = starting_fit(part.data, objective)[1]
        kept = [objective.fit(start.terms, start.coefficients)] if part.data.kept else []
        return [objective.null, *kept]
    distillation_set, scales = _distillation_set(teacher, part, objective)
    data = _dataset(distillation_set, part.data, teacher.used, sizes[-1], settings, threads)
    settings = replace(
        settings,
        loss=SquaredError(),
        rules=replace(
            settings.rules,
            max_degree=teacher.degree,
            inputs=frozenset(teacher.used),
            powers=teacher.is_curved,
        ),
        max_terms=round(_OVERGROWTH * sizes[-1]) + 2,
        output_weights=scales.tolist(),
        criterion=None,
    )
    student = data.objective(settings)
    threshold = _CLOSE_ENOUGH * noise / scales.sum() * data.rows.n_samples / (student.total or 1.0)
    settings = replace(settings, threshold=min(settings.threshold and max(threshold, 1e-12), 1e-3))
    grown = grow(data, student, replace(settings, coarse=True), starting_fit(data, student)[1])
    # The noisier the data, the less a steep term can be trusted beyond the rows that it saw.
    unexplained = min(1.0, abs(noise) * part.data.rows.n_samples / objective.total)
    penalty = Steepness(unexplained * student.output_weights[:, None], part.spreads)
    shrunken = replace(student, blocks=(penalty,))
    real = part.sample.table if len(distillation_set.y) > len(part.sample.y) else None
    fits = _shrink(
        data, shrunken, settings, grown, real, _SMALL if len(part.held_out) else _SMALL_IN_RESULT
    )
    fits = [fit for fit in fits if len(fit.terms) <= sizes[-1]]
    chosen = [fit for fit in fits if len(fit.terms) in sizes or fit is fits[-1]]
    if settings.smooth:
        tolerance = _ROUNDING_COST * noise / scales.sum()
        chosen = [widest_fit(shrunken, fit, data.columns, tolerance) for fit in chosen]
    return [objective.null, *_under_real_loss(objective, chosen[1:])]


def _under_real_loss(objective: Objective, fits: list[Fit]) -> list[Fit]:
    """The smallest students, refitted to the real rows where that gains far more than chance.

    One too small to follow its teacher keeps the teacher's confidence, and under a likelihood can
    then do worse than the constant.
    """
    fits, n_sound = list(fits), 0
    if objective.loss.has_flat_weights:
        return fits
    for k, fit in enumerate(fits):
        refitted = objective.fit(fit.terms, fit.coefficients)
        chance = _REFIT_GAIN * fit.coefficients.size * refitted.dispersion
        if objective.evaluated(fit).loss - refitted.loss > chance:
            fits[k] = refitted
        elif (n_sound := n_sound + 1) == _SOUND_SIZES:
            break
    return fits


def recentred(part: Part, fit: Fit) -> Fit:
    """The student with the intercept that the real loss prefers, and its loss on the real rows.

    Expected counts then add up to the actual ones, and a quantile has its share of rows below it.
    """
    sample, objective = part.sample, part.objective
    assert objective is not None
    linear = Equation(part.data.columns, fit.terms, fit.coefficients).linear(sample.table)
    offset = linear if sample.offset is None else linear + sample.offset
    coefficients = fit.coefficients.copy()
    coefficients[0] += constant_at(replace(sample, offset=offset), part.settings.loss)
    return objective.evaluated(fit._replace(coefficients=coefficients))


def _distillation_set(teacher: Teacher, part: Part, objective: Objective) -> tuple[Sample, Floats]:
    """The student's rows, and what a squared error in each output costs under the loss."""
    sample = part.sample
    loss = objective.loss
    n_real = len(part.sample.y)
    table, origins = sample.table, np.arange(n_real)
    weights, counts = (np.ones(n_real) if a is None else a for a in (sample.weights, sample.counts))
    if (n_invented := int(_LEAST_ROWS - sample.size)) > 0:
        invented, behind = invent_rows(sample, part.data.columns, teacher, n_invented)
        table, origins = np.vstack([table, invented]), np.concatenate([origins, behind])
        each = min(1.0, sample.size / n_invented)  # they never outweigh the real rows
        weights = np.append(weights, np.full(n_invented, each))
        counts = np.append(counts, np.ones(n_invented))
    linear = teacher.linear(table)
    shifted = linear if sample.offset is None else linear + sample.offset[origins]
    at = loss.derivatives(sample.y[origins].T, shifted.T)
    curvatures = np.average(at.curvature[:, :n_real], 1, weights[:n_real])[:, None] + 1e-300
    relative = np.ones(len(table))
    if not loss.has_flat_weights:
        relative = (loss.search_weights(at, curvatures) / curvatures).mean(axis=0)
        chords = _chords(loss, shifted, shifted - linear + objective.null.coefficients[0])
        relative = np.maximum(relative, _CHORD * chords / curvatures.mean())
        relative = (1 - _LEAST_WEIGHT) * relative + _LEAST_WEIGHT
    n_effective = objective.criterion.n_effective
    trust = n_effective / (n_effective + _TEACHER_WORTH)
    linear[:n_real] += trust * (at.gradient / curvatures / relative).T[:n_real]
    weights = weights * relative
    distillation_set = Sample(table, linear, weights * (counts.sum() / weights.sum()), counts, None)
    return distillation_set, objective.output_weights * curvatures[:, 0]


def _chords(loss: Loss, taught: Floats, constant: Floats) -> Floats:
    """The curvature at which each row's squared distance from the constant is its real cost.

    Where the teacher is certain, the loss is flat, but ignoring the teacher would be ruinous.
    """
    means = np.ascontiguousarray(loss.link.inverse(taught).T)
    there, here = (loss.derivatives(means, eta.T).deviance for eta in (constant, taught))
    distances = ((taught - constant) ** 2).sum(axis=1)
    return np.asarray(np.nan_to_num((there - here).sum(axis=0)) / (distances + 1e-6))


def _dataset(
    distillation_set: Sample,
    real: Dataset,
    used: list[int],
    n_terms: int,
    settings: Settings,
    threads: Threads,
) -> Dataset:
    """That set, described as the real rows are, with knots on the teacher's inputs alone."""
    knots = [offered if j in used else NO_KNOTS for j, offered in enumerate(real.grid.knots)]
    if KnotMover.may_move(settings):
        knots = [offered.thinned(max(_GRID, 3 * n_terms // len(used))) for offered in knots]
    data = replace(real, rows=load_rows(distillation_set, threads), compile=Compiler(real.columns))
    return data.with_knots(knots)


def _shrink(
    data: Dataset,
    objective: Objective,
    settings: Settings,
    grown: Grown,
    real: Floats | None,
    small: int,
) -> list[Fit]:
    """Prune in stages, refining the terms before each. The fits are by rising size.

    `real` is the table of the real rows, if others were invented. From `small` down, each size is
    a stage.
    """
    move_knots, fits = KnotMover(data, objective, settings, keeps_whole=True), []

    def better(fit: Fit, terms: Terms) -> Fit:
        if terms == fit.terms:
            return fit
        return min(fit, objective.refitted(terms, fit), key=lambda fit: fit.loss)

    fit = objective.refitted(grown.fit.terms, grown.fit)
    while (size := len(fit.terms)) > 1:
        if size <= _SHORT:
            # Many small terms may have shared the work that one early term did alone.
            fit = better(fit, _early_terms(grown, size))
            fit = better(fit, reshaped(objective, fit, data.columns, settings.rules))
        fit = move_knots(fit, _KNOT_GAIN * data.rows.n_samples / size**0.5, _KNOT_STEPS)
        # A term may rest on invented rows alone, or be held at zero by a constraint.
        is_used = np.asarray(fit.coefficients.any(axis=1))
        if real is not None:
            is_used &= Equation(data.columns, fit.terms, fit.coefficients).design(real).any(axis=0)
        if any(data.columns[j].is_whole for term in fit.terms for j in term.variables):
            independent = {fit.terms[0], *data.independent(fit.terms[1:])}  # two hinges make a step
            is_used &= [term in independent for term in fit.terms]
        is_used[: objective.n_fixed] = True
        if not is_used.all():
            fit = objective.refitted(tuple(compress(fit.terms, is_used)), fit)
            continue
        least = size - 1 if size <= small else int(_RESTAGE * size)
        fit, *stage = smaller_fits(objective, fit, least)
        fits += stage[::-1]
    return [fit, *fits[::-1]]


def _early_terms(grown: Grown, size: int) -> Terms:
    """The best so many of the forward pass's first terms."""
    quadratic = grown.quadratic
    first = quadratic.first(min(len(quadratic.pool), 2 * size))
    return tuple(first.pool[m] for m in first.best_subsets().members[size - 1])
