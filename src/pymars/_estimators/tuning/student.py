"""Write a teacher down as one short equation of each size.

The student is a least-squares MARS fit to the teacher's predictions on the link scale. Those hold
no noise, so knots can be moved and terms exchanged as freely as they like.
"""

from dataclasses import replace
from itertools import compress

import numpy as np

from pymars._data.rows import Sample, load_rows
from pymars._estimators.tuning.lessons import Lessons
from pymars._estimators.tuning.members import Part
from pymars._estimators.tuning.ridge import Steepness
from pymars._estimators.tuning.teacher import Teacher
from pymars._glm.baseline import constant_at, set_up
from pymars._glm.losses.base import SquaredError
from pymars._glm.objective import Fit, exact_fit
from pymars._mars.backward import smaller_fits
from pymars._mars.dataset import Dataset
from pymars._mars.forward import grow, starting_fit
from pymars._mars.knot_moves import KnotMover
from pymars._mars.reshaping import reshaped
from pymars._mars.search.knots import NO_KNOTS
from pymars._mars.smoothing import widest_fit
from pymars._mars.tables import can_have_tables, may_have_table, with_tables
from pymars._mars.tidying import KnotTidier
from pymars._model.equation import Compiler, Equation
from pymars._model.jumps import tabled_input
from pymars._model.terms import INTERCEPT, BasisFunction, Terms

_OVERGROWTH = 1.75  # the forward pass's terms, over the most that are kept
_GRID = 24  # knots an input, unless the terms need more, which then move freely
_RESTAGE = 0.75  # knots move again once the size has fallen to this share
_SMALL = 30  # and at every size from here down
_SHORT = 40  # terms; among more, no single one matters enough to be reshaped
_KNOT_STEPS = 3
_DOUBT = 0.3  # rows, for the ridge penalty where nothing can be explained
_KNOT_GAIN = 0.01  # of the student's own error, for a step of the knots
_SMOOTHING_COST = 0.01  # of the teacher's held-out error, for rounding all the corners


def distil(
    teacher: Teacher, part: Part, lessons: Lessons, sizes: list[int], noise: float, price: float
) -> list[Fit]:
    """A fit for each of the sizes that it reaches.

    `noise` is the teacher's held-out mean loss, and `price` what a term must take off it.
    """
    objective = part.objective
    assert objective is not None
    if not teacher.used or sizes == [1]:
        start = starting_fit(part.data, objective)[1]
        kept = [objective.fit(start.terms, start.coefficients)] if part.data.kept else []
        return [objective.null, *kept]
    student = _Student(teacher, part, lessons, sizes[-1], noise, price)
    fits = [fit for fit in student.fits() if 1 < len(fit.terms) <= sizes[-1]]
    fits = [fit for fit in fits if len(fit.terms) in sizes or fit is fits[-1]]
    if part.settings.smooth:
        fits = [student.smoothed(fit) for fit in fits]
    if lessons.means is not None:
        fits = student.under_real_loss(fits, lessons.means)
    return [objective.null, *fits]


def recentred(part: Part, fit: Fit) -> Fit:
    """The student with its intercept and kept terms fitted to the real rows, and its loss there.

    Expected counts then add up to the actual ones, a quantile has its share of rows below it, and
    what the user kept is not shrunk. A constrained term stays as it is.
    """
    sample, objective, columns = part.sample, part.objective, part.data.columns
    assert objective is not None
    held = {constraint.variable for constraint in part.settings.constraints}
    fixed = fit.terms[: objective.n_fixed]
    terms = tuple(term for term in fixed if held.isdisjoint(term.variables))
    linear = Equation(columns, fit.terms, fit.coefficients).linear(sample.table)
    shifted = replace(sample, offset=linear if sample.offset is None else linear + sample.offset)
    if len(terms) == 1 and not objective.profiles:
        change = constant_at(shifted, part.settings.loss)[None]
    else:
        rows = load_rows(shifted, part.threads)
        rest = set_up(rows, Compiler(columns), part.settings.loss, linear.shape[1])
        change = exact_fit(rest, terms, rest.null.start_for(terms)).coefficients
    coefficients = fit.coefficients + fit._replace(terms=terms, coefficients=change).start_for(
        fit.terms
    )
    coefficients[0] -= objective.profiles * np.average(linear, 0, sample.weights)
    return objective.evaluated(fit._replace(coefficients=coefficients))


class _Student:
    def __init__(
        self,
        teacher: Teacher,
        part: Part,
        lessons: Lessons,
        n_terms: int,
        noise: float,
        price: float,
    ) -> None:
        assert part.objective is not None
        self._part, self._used = part, teacher.used
        self._data = _dataset(lessons, part, teacher, n_terms)
        inputs, real = frozenset(teacher.used), part.settings
        rules = replace(
            real.rules, max_degree=teacher.degree, inputs=inputs, powers=teacher.is_curved
        )
        settings = replace(
            real,
            loss=SquaredError(),
            rules=rules,
            max_terms=round(_OVERGROWTH * n_terms) + 2,
            output_weights=lessons.costs.tolist(),
            criterion=None,
            coarse=True,
        )
        self._plain = self._data.objective(settings)
        in_own_loss = self._data.rows.n_samples / lessons.costs.sum()
        self._error, self._price = abs(noise) * in_own_loss, price * in_own_loss
        threshold = max(self._price / (self._plain.total or 1.0), 1e-12)
        self._settings = replace(settings, threshold=real.threshold and min(threshold, 1e-3))
        # The noisier the data, the less a steep term can be trusted beyond the rows that it saw.
        self._doubt = _DOUBT * min(
            1.0, abs(noise) * part.data.rows.n_samples / part.objective.total
        )
        ridge = Steepness(
            self._doubt * self._plain.output_weights[:, None], part.spreads, part.data.kept
        )
        self._objective = replace(self._plain, blocks=(ridge,))

    def fits(self) -> list[Fit]:
        """Prune in stages, refining the terms before each. The fits are by rising size."""
        objective, fits = self._objective, []
        knots = KnotTidier(
            self._data, objective, self._settings, self._error / self._part.sample.size
        )
        fit = self._tabled(self._grown())
        while (size := len(fit.terms)) > 1:
            if size <= _SHORT:
                terms = reshaped(objective, fit, self._data.columns, self._settings.rules)
                if terms != fit.terms:
                    fit = min(fit, objective.refitted(terms, fit), key=lambda one: one.loss)
            fit = knots(fit, _KNOT_GAIN * self._data.rows.n_samples / size**0.5, _KNOT_STEPS)
            fit = knots.tidied(fit)
            if len(sound := self._sound_terms(fit)) < size:
                fit = objective.refitted(sound, fit)
                continue
            least = size - 1 if size <= _SMALL else int(_RESTAGE * size)
            fit, *stage = smaller_fits(objective, fit, least)
            fits += stage[::-1]
        return [fit, *fits[::-1]]

    def smoothed(self, fit: Fit) -> Fit:
        tolerance = _SMOOTHING_COST * self._error / self._data.rows.n_samples
        return widest_fit(self._objective, fit, self._data.columns, tolerance)

    def under_real_loss(self, fits: list[Fit], means: Sample) -> list[Fit]:
        """With the coefficients that are nearest to the teacher by the likelihood itself.

        By least squares, an equation too short to follow its teacher would keep the teacher's
        confidence, and could do worse than the constant.
        """
        part = self._part
        objective = replace(self._data, rows=load_rows(means, part.threads)).objective(
            part.settings
        )
        ridge = Steepness(
            self._doubt * objective.scales(objective.null) ** 2, part.spreads, part.data.kept
        )
        objective = replace(objective, blocks=(ridge,))
        return [objective.fit(fit.terms, fit.coefficients) for fit in fits]

    def _grown(self) -> Fit:
        """From the kept terms, and the tables that the real rows bear out."""
        tables = (term for term in self._part.searched.kept if tabled_input(term) in self._used)
        data = replace(self._data, kept=(*self._data.kept, *tables))
        fit = grow(data, self._plain, self._settings, starting_fit(data, self._plain)[1]).fit
        return self._objective.refitted(fit.terms, fit)

    def _tabled(self, fit: Fit) -> Fit:
        """With one table in place of a category's several sets.

        All sizes share a table, so it is estimated beside the terms that are likely to be kept.
        """
        real, objective = self._part.objective, self._objective
        assert real is not None
        if not can_have_tables(real):
            return fit
        sizes = smaller_fits(objective, fit, objective.n_fixed)
        likely = min(sizes, key=lambda size: size.loss + self._price * len(size.terms))
        mains = [term for term in likely.terms[objective.n_fixed :] if term.degree == 1]
        inputs = [term.variables[0] for term in mains] + [tabled_input(term) for term in mains]
        tabled = [
            j
            for j, column in enumerate(self._data.columns)
            if inputs.count(j) > 1
            and np.count_nonzero(column.shares) > 3
            and may_have_table(j, self._settings)
        ]
        if not tabled:
            return fit

        def others(fit: Fit) -> list[BasisFunction]:
            return [
                term
                for m, term in enumerate(fit.terms)
                if m < objective.n_fixed or term.degree > 1 or term.variables[0] not in tabled
            ]

        start = objective.refitted(tuple(others(likely)), likely)
        found = with_tables(objective, start, [], tabled, roughly=True).precisions
        terms = others(fit)
        terms[objective.n_fixed : objective.n_fixed] = found
        return objective.refitted((terms[0], *self._part.data.independent(tuple(terms[1:]))), fit)

    def _sound_terms(self, fit: Fit) -> Terms:
        """Without any that only invented rows tell apart, or that a constraint holds at zero."""
        n_fixed, is_used = self._objective.n_fixed, np.asarray(fit.coefficients.any(axis=1))
        used = compress(fit.terms[n_fixed:], is_used[n_fixed:])
        return (INTERCEPT, *self._part.data.independent((*fit.terms[1:n_fixed], *used)))


def _dataset(lessons: Lessons, part: Part, teacher: Teacher, n_terms: int) -> Dataset:
    """The lessons, described as the real rows are, with knots on the teacher's inputs alone."""
    real, used = part.data, teacher.used
    knots = [offered if j in used else NO_KNOTS for j, offered in enumerate(real.grid.knots)]
    if KnotMover.may_move(part.settings):
        knots = [offered.thinned(max(_GRID, 3 * n_terms // len(used))) for offered in knots]
        # A step cannot move later, so those that most members have must be on offer.
        for j, place in teacher.shared_steps:
            knots[j] = knots[j].with_step_at(place)
    rows = load_rows(lessons.sample, part.threads)
    return replace(real, rows=rows, compile=Compiler(real.columns)).with_knots(knots)
