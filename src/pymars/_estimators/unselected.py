"""Give every input an estimate in a resample, whatever the search would have made of it.

A search drops a modest effect as often as not, and shrinks it otherwise. Intervals from such fits
would have no width, or miss the truth, and would miss it for the inputs that it confounds too (Leeb
and Pötscher, 2005). So a resample starts from the plain regression on all the inputs, and searches
for what that lacks. Where there are too many for that, the rest are regressed on what is left.
"""

from dataclasses import replace

import numpy as np

from pymars._data.columns import Column
from pymars._data.rows import Sample, load_rows
from pymars._glm.baseline import derivatives_at, predictions_at
from pymars._glm.losses.base import Loss
from pymars._mars.lines import plain_terms
from pymars._mars.settings import Settings
from pymars._model.equation import Equation
from pymars._model.jumps import LevelTable
from pymars._model.model import Model
from pymars._model.terms import INTERCEPT, BasisFunction, Terms
from pymars._numeric.arrays import Floats
from pymars._numeric.threads import Threads

_ROWS_A_TERM = 16  # effective ones in the whole, so that a half has eight
_MOST_TERMS = 100


def with_plain_inputs(settings: Settings, model: Model) -> Settings:
    """Settings that keep as many inputs as the rows afford: the model's own, then the smallest."""
    columns, rules = model.columns, settings.rules
    if settings.split_hook or rules.custom_types:  # the user has said what a term can be
        return settings
    terms = {
        j: plain_terms(j, columns)
        for j, column in enumerate(columns)
        if not (j in rules.frozen or j in settings.kept_features or column.cycles)
    }
    room = min(_MOST_TERMS, model.training.criterion.n_effective / _ROWS_A_TERM)
    added: list[BasisFunction] = []
    for j in sorted(terms, key=lambda j: (j not in model.used, len(terms[j]))):
        if len(added) + len(terms[j]) <= room and all(map(rules.accepts_term, terms[j])):
            added += [term for term in terms[j] if term not in settings.kept]
    return replace(
        settings, kept=(*settings.kept, *added), max_terms=settings.max_terms + len(added)
    )


def main_effects(model: Model, sample: Sample, settings: Settings) -> dict[int, Equation]:
    """Each input's, and for one that was not kept, with a Newton step on what the model leaves."""
    effects = {inputs[0]: f.equation for inputs, f in model.functions.items() if len(inputs) == 1}
    settled = {*settings.rules.frozen, *settings.kept_features}
    settled |= {j for j in model.used if set(plain_terms(j, model.columns)) & set(settings.kept)}
    settled |= {j for j in model.used if not model.columns[j].is_categorical}
    if rest := [j for j in range(len(model.columns)) if j not in settled]:
        table = np.column_stack([*map(Column.marked, model.columns, sample.table.T)])
        pulls, curvatures = _errors(model, sample, settings.loss)
        for j in rest:
            step = _step(model, j, table, pulls, curvatures)
            effects[j] = _added(effects[j], step) if j in effects else step
    return effects


def _errors(model: Model, sample: Sample, loss: Loss) -> tuple[Floats, Floats]:
    """Each row's weighted gradient and curvature, (n_outputs, n_rows)."""
    linear = model.linear(model.prepare(sample.table, warn=False))
    linear = linear if sample.offset is None else linear + sample.offset
    taught = load_rows(replace(sample, table=sample.table[:, :1], offset=linear), Threads())
    loss = loss.with_shape(model.quality.shape).calibrated(predictions_at(taught, linear.shape[1]))
    at, weights = (
        derivatives_at(sample, linear, loss),
        1.0 if sample.weights is None else sample.weights,
    )
    # The mean, since a row's own can be next to nothing.
    curvatures = np.ones_like(at.curvature) * weights
    return at.gradient * weights, curvatures * np.average(at.curvature, 1, sample.weights)[:, None]


def _step(model: Model, j: int, table: Floats, pulls: Floats, curvatures: Floats) -> Equation:
    """The least-squares fit of the errors on one input alone, with a mean of 0."""
    column, n_outputs = model.columns[j], len(pulls)
    if column.is_categorical and n_outputs == 1:
        codes, size = table[:, j].astype(np.intp), len(column.levels)
        sums, totals = (np.bincount(codes, a[0], size + 1)[:size] for a in (pulls, curvatures))
        values = tuple((sums / totals.clip(1e-300)).tolist())
        terms: Terms = (INTERCEPT, BasisFunction([LevelTable(j, column.levels, values)]))
        return Equation(model.columns, terms, np.array([[0.0], [1.0]]))
    terms = (INTERCEPT, *plain_terms(j, model.columns)[:_MOST_TERMS])
    design = Equation(model.columns, terms, np.zeros((len(terms), n_outputs))).design(table)
    roots = np.sqrt(curvatures[0])[:, None]
    coefficients = np.linalg.lstsq(design * roots, (pulls / curvatures).T * roots, rcond=None)[0]
    return Equation(model.columns, terms, coefficients)


def _added(effect: Equation, step: Equation) -> Equation:
    coefficients = np.vstack([effect.coefficients, step.coefficients])
    return replace(effect, terms=(*effect.terms, *step.terms), coefficients=coefficients)
