"""Give a category of many levels a table: a shrunken value for each, as in a mixed model."""

import math
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from pymars._glm.blocks import Shrinkage
from pymars._glm.losses.base import Likelihood
from pymars._glm.newton import FREE
from pymars._glm.objective import Fit, Objective
from pymars._glm.variances import fit_levels
from pymars._mars.settings import Settings
from pymars._model.jumps import LevelTable, tabled_input
from pymars._model.terms import INTERCEPT, BasisFunction, Terms, size_of

# Twice the log of a likelihood ratio. A variance of 0 passes about once in 100 times, since half
# of its estimates are on that boundary (Self and Liang, 1987).
_EVIDENCE = 5.4
_MAX_SWEEPS, _SETTLED = 12, 1e-3  # of the spread, for the largest change in any value


class Tabled(NamedTuple):
    """A fit whose tables have coefficients of 1, and the penalties that hold them there."""

    fit: Fit
    precisions: dict[BasisFunction, float]


def with_tables(
    objective: Objective, fit: Fit, offered: list[int], forced: list[int], roughly: bool = False
) -> Tabled:
    """The fit with a table for each `forced` category, and each `offered` one that has an effect.

    Each is estimated in turn, beside the terms and the other tables. One that the fit lacks is
    tested as it enters, as in a score test, since large effects flatten the working model.
    """
    if forced and not can_have_tables(objective):
        name = objective.compile.columns[forced[0]].name
        raise ValueError(
            f"A table of {name!r} needs a likelihood, and one response or two "
            "classes. Use sets of levels."
        )
    tabled, inputs = Tabled(fit, {}), [*forced, *offered]
    for _ in range(2 if roughly else _MAX_SWEEPS):
        change = 0.0
        for j in list(inputs):
            updated, evidence, moved = _updated(objective, tabled, j)
            is_in = j in forced or j in map(tabled_input, tabled.fit.terms)
            if is_in or evidence > _EVIDENCE:
                tabled, change = updated, max(change, moved)
            else:
                inputs.remove(j)
        if change < _SETTLED:
            break
    return tabled


def can_have_tables(objective: Objective) -> bool:
    loss = objective.loss
    return len(objective.output_weights) == 1 and (
        loss.is_quadratic or isinstance(loss, Likelihood)
    )


def may_have_table(j: int, settings: Settings) -> bool:
    """A constraint can hold a table's coefficient, but not its values."""
    is_free = all(constraint.variable != j for constraint in settings.constraints)
    return is_free and settings.rules.accepts(INTERCEPT, LevelTable(j))


def among(terms: Terms, term: BasisFunction) -> BasisFunction:
    """The term as `terms` has it, if they do: equal tables can have different values."""
    return terms[terms.index(term)] if term in terms else term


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
    term = among(fit.terms, key)
    old = np.array(cast(LevelTable, term.hinges[0])._values_on(objective.compile.columns[j]))
    others = _without(tabled, key)
    last = fit._replace(terms=(*others.fit.terms, term))
    last = last._replace(coefficients=fit.start_for(last.terms))
    penalised = replace(objective, blocks=(*objective.blocks, Shrinkage(others.precisions)))
    dispersion = dispersion_of(objective, fit)
    found = fit_levels(penalised, last, j, old, dispersion)
    if not found.values.any():  # nothing is left to explain
        return others, 0.0, 0.0
    spread = math.sqrt(dispersion / found.precision)
    levels, values = objective.compile.columns[j].levels, tuple(found.values.tolist())
    term = BasisFunction([LevelTable(j, levels, values, spread, max(0.0, found.freedom - 1))])
    precisions = others.precisions | {term: found.precision * float(found.values @ found.values)}
    start = np.vstack([others.fit.coefficients + found.steps[:, None], [1.0]])
    penalised = replace(objective, blocks=(*objective.blocks, Shrinkage(precisions)))
    fit = penalised.fit((*others.fit.terms, term), start, FREE, fallback=others.fit)
    if objective.loss.is_quadratic:  # whose dispersion would take in the penalties
        fit = objective.evaluated(fit)
    moved = np.abs(found.values - old).max() / spread
    return Tabled(fit, precisions), found.evidence, float(moved)


def _without(tabled: Tabled, table: BasisFunction) -> Tabled:
    fit, precisions = tabled
    terms = tuple(term for term in fit.terms if term != table)
    left = {term: precision for term, precision in precisions.items() if term != table}
    return Tabled(fit._replace(terms=terms, coefficients=fit.start_for(terms)), left)
