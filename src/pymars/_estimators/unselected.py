"""Undo, in a resample, what selection and shrinkage did to each input's effect.

A search drops a modest effect as often as not, and shrinks it otherwise. Intervals from such fits
would have no width, or miss the truth, and would miss it for the inputs that it confounds too (Leeb
and Pötscher, 2005). So the main effects that it found are fitted again with no penalty, beside a
line or the levels of every input, and a bend in each line if it pays. Where the rows cannot afford
that many terms, each of the other inputs is regressed alone on what is then left.
"""

from dataclasses import replace

import numpy as np

from pymars._data.columns import Column
from pymars._data.rows import Sample, load_rows
from pymars._glm.baseline import derivatives_at, set_up
from pymars._glm.newton import FREE
from pymars._glm.objective import ROUGH, Fit, Objective, settled
from pymars._inspection.bands import Replicate
from pymars._mars.backward import smaller_fits
from pymars._mars.dataset import independent
from pymars._mars.lines import plain_terms
from pymars._mars.search.rules import multiplied
from pymars._mars.settings import Settings
from pymars._mars.steps import MAX_RESCALINGS
from pymars._model.equation import Compiler, Equation
from pymars._model.factors import HingeFunction, Linear
from pymars._model.jumps import LevelTable, tabled_input
from pymars._model.model import Model
from pymars._model.terms import INTERCEPT, BasisFunction, Terms
from pymars._numeric.arrays import Floats
from pymars._numeric.threads import Threads

_ROWS_A_TERM = 8  # effective ones
_MOST_TERMS = 100
# Dispersions that a bend must gain beside the line. With none, intervals for a line are too wide,
# and with many more, those for a modest bend miss it.
_BEND = 7.0


def unselected(model: Model, sample: Sample, settings: Settings) -> Replicate:
    """`model` was fitted to `sample`. An input that the user edited or barred is left as it is."""
    columns, n_outputs, rules = model.columns, model.response.n_outputs, settings.rules
    lines = {j: plain_terms(j, columns) for j in range(len(columns)) if j not in rules.frozen}
    lines = {j: own for j, own in lines.items() if own and all(map(rules.accepts_term, own))}
    lines = {
        j: own for j, own in lines.items() if not (columns[j].only_repeats and j in model.used)
    }
    table = np.column_stack([*map(Column.marked, columns, sample.table.T)])
    straight, found = _affordable(model, lines)
    undone = Equation(columns, (INTERCEPT, *found), -_coefficients(model, (INTERCEPT, *found)))
    linear = model.linear(model.prepare(table, warn=False)) + undone.linear(table)
    linear = linear if sample.offset is None else linear + sample.offset
    sample = replace(sample, table=table, offset=linear)
    objective = set_up(load_rows(sample, Threads()), Compiler(columns), settings.loss, n_outputs)
    middles = _middle_bends(model, (*straight, *found), settings)
    objective, fit = _refitted(objective, straight, (*found, *middles))
    refitted = Equation(columns, fit.terms, fit.coefficients)
    change = _sum(undone, refitted)

    effects = {inputs[0]: f.equation for inputs, f in model.functions.items() if len(inputs) == 1}
    means = np.average(change.design(table), 0, sample.weights)
    steps = {j: _part(change, j, means) for j in change.used}
    if rest := lines.keys() - {term.variables[0] for term in straight}:
        at = derivatives_at(sample, linear + refitted.linear(table), objective.loss)
        # By the mean curvature, since that of a few rows can be next to nothing.
        errors = at.gradient.T / np.average(at.curvature, 1, sample.weights)
        steps |= {j: _regressed(errors, sample, lines[j], columns) for j in rest}
    effects |= {j: _sum(effects[j], step) if j in effects else step for j, step in steps.items()}
    shape = objective.point(fit).loss.shape if objective.profiles else model.quality.shape
    whole = Equation(columns, model.terms, model.coefficients, bound=model.bound)
    return Replicate(_sum(whole, change), effects, model.response.with_shape(shape), whole)


def _room(model: Model) -> float:
    return min(_MOST_TERMS, model.training.criterion.n_effective / _ROWS_A_TERM)


def _affordable(model: Model, lines: dict[int, Terms]) -> tuple[Terms, Terms]:
    """The lines of as many inputs as there is room for, and then the model's own main effects."""
    room = _room(model)
    straight: Terms = ()
    for j in sorted(lines, key=lambda j: (j not in model.used, len(lines[j]))):
        straight += lines[j] if len(straight) + len(lines[j]) <= room else ()
    inputs = {term.variables[0] for term in straight}
    mains = (term for term in model.terms if term.degree == 1 and tabled_input(term) is None)
    found = tuple(term for term in mains if term.variables[0] in inputs)
    return straight, found if len({*straight, *found}) <= room else ()


def _middle_bends(model: Model, terms: Terms, settings: Settings) -> Terms:
    """A hinge at the median of each line, for a bend that is too slight for the search."""
    columns = model.columns
    lines = {term.variables[0] for term in terms if isinstance(term.hinges[0], Linear)}
    hinges = (HingeFunction(j, columns[j].median, 1) for j in sorted(lines - settings.linear))
    bends = (multiplied(INTERCEPT, hinge, columns) for hinge in hinges)
    allowed = [bend for bend in bends if settings.rules.accepts_term(bend)]
    return tuple(allowed[: max(0, int(_room(model)) - len({*terms}))])


def _coefficients(model: Model, terms: Terms) -> Floats:
    return model.coefficients[[model.terms.index(term) for term in terms]]


def _refitted(objective: Objective, straight: Terms, found: Terms) -> tuple[Objective, Fit]:
    """With all the lines, and those of the terms that add something to them."""
    terms = (INTERCEPT, *independent(objective.rows, objective.compile, (*straight, *found)))
    fit = objective.fit(terms, objective.null.start_for(terms), FREE)
    objective, fit = settled(objective, fit, FREE, ROUGH, 0.1, MAX_RESCALINGS)
    n_fixed = 1 + len(set(straight).intersection(terms))
    sizes = smaller_fits(replace(objective, n_fixed=n_fixed).near(fit, terms), fit, n_fixed)
    best = min(sizes, key=lambda size: size.loss + _BEND * fit.dispersion * len(size.terms))
    if best.terms != terms:
        fit = objective.fit(best.terms, best.coefficients, FREE)
    return objective, fit


def _part(equation: Equation, j: int, means: Floats) -> Equation:
    """The terms on one input, less their mean."""
    members = [m for m, term in enumerate(equation.terms) if term.variables == [j]]
    terms, coefficients = (equation.terms[m] for m in members), equation.coefficients[members]
    centred = np.vstack([-means[members] @ coefficients, coefficients])
    return Equation(equation.columns, (INTERCEPT, *terms), centred)


def _regressed(
    errors: Floats, sample: Sample, line: Terms, columns: tuple[Column, ...]
) -> Equation:
    """The least-squares fit of the errors, (n_rows, n_outputs), on one input."""
    weights = np.ones(len(errors)) if sample.weights is None else sample.weights
    levels = columns[j := line[0].variables[0]].levels
    if not levels:
        terms, roots = (INTERCEPT, *line), np.sqrt(weights)[:, None]
        design = Equation(columns, terms, errors[:0]).design(sample.table)
        coefficients = np.linalg.lstsq(design * roots, errors * roots, rcond=None)[0]
        return Equation(columns, terms, np.asarray(coefficients, np.float64))
    codes, size = sample.table[:, j].astype(np.intp), len(levels)
    totals, *sums = (np.bincount(codes, weights * a, size)[:size] for a in (1.0, *errors.T))
    tables = (LevelTable(j, levels, tuple((row / totals.clip(1e-300)).tolist())) for row in sums)
    terms = (INTERCEPT, *(BasisFunction([one]) for one in tables))
    return Equation(columns, terms, np.eye(len(terms))[:, 1:])


def _sum(first: Equation, second: Equation) -> Equation:
    coefficients = np.vstack([first.coefficients, second.coefficients])
    return replace(first, terms=(*first.terms, *second.terms), coefficients=coefficients)
