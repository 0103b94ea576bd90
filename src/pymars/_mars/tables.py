"""Give a category of many levels a table: a shrunken value for each, as in a mixed model."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pymars._glm.blocks import Shrinkage
from pymars._glm.newton import FREE
from pymars._glm.objective import Fit, Objective
from pymars._glm.variances import fit_levels
from pymars._model.jumps import LevelTable
from pymars._model.terms import BasisFunction, size_of
from pymars._numeric.arrays import Floats

# Twice the log of a likelihood ratio. A variance of 0 passes about once in 100 times, since half
# of its estimates are on that boundary (Self and Liang, 1987).
_EVIDENCE = 5.4
_MAX_SWEEPS, _SETTLED = 12, 1e-3  # of the spread, for the largest change in any value


class Tabled(NamedTuple):
    """A fit whose tables have coefficients of 1, and the penalties that hold them there."""

    fit: Fit
    precisions: dict[BasisFunction, float]


def table_term(
    j: int, objective: Objective, values: Floats, spread: float, freedom: float
) -> BasisFunction:
    levels = objective.compile.columns[j].levels
    table = LevelTable(j, levels, tuple(values.tolist()), spread, max(0.0, freedom - 1))
    return BasisFunction([table])


def with_tables(
    objective: Objective, fit: Fit, offered: list[int], forced: list[int], roughly: bool = False
) -> Tabled:
    """The fit with a table for each `forced` category, and each `offered` one that has an effect.

    Each is estimated in turn, beside the terms and the other tables.
    """
    tabled, inputs = Tabled(fit, {}), [*forced, *offered]
    for _ in range(2 if roughly else _MAX_SWEEPS):
        change = 0.0
        for j in list(inputs):
            updated, evidence, moved = _updated(objective, tabled, j)
            if j in forced or evidence > _EVIDENCE:
                tabled, change = updated, max(change, moved)
            else:
                inputs.remove(j)
                tabled = _without(tabled, BasisFunction([LevelTable(j)]))
        if change < _SETTLED:
            break
    return tabled


def dispersion_of(objective: Objective, fit: Fit) -> float:
    """The fall in loss that one useless coefficient brings, allowing for those already fitted."""
    size, n_samples = size_of(fit.terms), objective.rows.n_samples
    dispersion = fit.dispersion
    if not objective.loss.link.couples_outputs:
        dispersion /= len(objective.output_weights)
    if objective.loss.has_dispersion:
        dispersion *= n_samples / max(1.0, n_samples - size.n_terms - size.freedom)
    return max(dispersion, objective.negligible / n_samples, 1e-300)


def _updated(objective: Objective, tabled: Tabled, j: int) -> tuple[Tabled, float, float]:
    """With one table estimated anew; its evidence; and how far it moved, in spreads."""
    (fit, precisions), key = tabled, BasisFunction([LevelTable(j)])
    term = next((term for term in fit.terms if term == key), key)
    old = np.zeros(len(objective.compile.columns[j].levels))
    if term is not key:
        old = np.array(term.hinges[0]._instruction(objective.compile.columns[j])[1][: len(old)])
    others = _without(tabled, key)
    last = fit._replace(terms=(*others.fit.terms, term))
    last = last._replace(coefficients=fit.start_for(last.terms))
    penalised = replace(objective, blocks=(*objective.blocks, Shrinkage(others.precisions)))
    dispersion = dispersion_of(objective, fit)
    found = fit_levels(penalised, last, j, old, dispersion)
    if not found.values.any():
        return others, 0.0, 0.0
    spread = math.sqrt(dispersion / found.precision)
    term = table_term(j, objective, found.values, spread, found.freedom)
    precisions = others.precisions | {term: found.precision * float(found.values @ found.values)}
    start = np.vstack([others.fit.coefficients + found.steps[:, None], [1.0]])
    penalised = replace(objective, blocks=(*objective.blocks, Shrinkage(precisions)))
    fit = penalised.fit((*others.fit.terms, term), start, FREE)
    if objective.loss.is_quadratic:  # whose dispersion would take in the penalties
        fit = objective.evaluated(fit)
    moved = np.abs(found.values - old).max() / spread
    return Tabled(fit, precisions), found.evidence, float(moved)


def _without(tabled: Tabled, table: BasisFunction) -> Tabled:
    fit, precisions = tabled
    terms = tuple(term for term in fit.terms if term != table)
    left = {term: precision for term, precision in precisions.items() if term != table}
    return Tabled(fit._replace(terms=terms, coefficients=fit.start_for(terms)), left)
