"""Terms whose coefficients are set, and not fitted. The rest are fitted with those as an offset."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from pymars._data.columns import Column
from pymars._data.rows import Shard
from pymars._glm.objective import Fit, Objective, exact_fit
from pymars._glm.sums import term_totals
from pymars._mars.dataset import Dataset
from pymars._mars.settings import Settings
from pymars._model.equation import Program
from pymars._model.factors import LevelSet
from pymars._model.jumps import FEW_LEVELS, LevelTable
from pymars._model.terms import BasisFunction
from pymars._numeric.arrays import Floats

Overrides = Mapping[BasisFunction, float]


def of_levels(j: int, column: Column, effects: Mapping[int, float]) -> Overrides:
    """Terms that give some of a category's codes these effects, up to a constant.

    Many levels get a table, in which any other has their mean. A few get a set for each value,
    and any other level then has the commonest one's effect.
    """
    codes = sorted(effects)
    levels = [column.levels[code] for code in codes]
    values = np.array([effects[code] for code in codes])
    shares = np.array(column.shares)[codes] + 1e-12
    if len(codes) > FEW_LEVELS and column.kind != "ordered" and np.ptp(values):
        values -= np.average(values, weights=shares)
        spread = float(np.sqrt(np.average(values**2, weights=shares)))
        return {BasisFunction([LevelTable(j, tuple(levels), tuple(values.tolist()), spread)]): 1.0}
    values -= values[shares.argmax()]
    alike: dict[float, list[int]] = {}
    for k in np.flatnonzero(values).tolist():
        alike.setdefault(float(values[k]), []).append(k)
    return {
        BasisFunction([LevelSet(j, tuple(levels[k] for k in members))]): value
        for value, members in alike.items()
    }


class Around:
    """The problem of fitting other terms around some overrides.

    Attributes
    ----------
    whole : the rows and the settings as they were given
    data : the rows, with the overrides' sum, less its mean, added to their offset
    settings : without the constraints in which an override takes part, which `sizes` applies
    """

    def __init__(self, data: Dataset, settings: Settings, overrides: Overrides) -> None:
        self.whole, self.overrides = (data, settings), overrides
        self.data, self.settings = data, settings
        if not overrides:
            return
        self._values = np.array([*overrides.values()])[:, None]
        program = data.compile(tuple(overrides))
        self._mean = data.rows.sum(term_totals, program)[0] @ self._values / data.rows.n_samples
        self.data = replace(
            data, rows=data.rows.derive(_shifted, program, self._values, self._mean)
        )
        read = {j for term in overrides for j in term.variables}
        apart = tuple(held for held in settings.constraints if held.variable not in read)
        self.settings = replace(settings, constraints=apart)

    def sizes(self, objective: Objective, fits: list[Fit]) -> tuple[Objective, list[Fit]]:
        """From fits to `data`, those to the rows as they are. The last ends in the overrides.

        No smaller size has them, so the path keeps only the constant and any kept terms.
        """
        if not self.overrides:
            return objective, fits
        (data, settings), free = self.whole, fits[-1]
        whole = replace(data.objective(settings), blocks=objective.blocks)
        held = replace(whole.constraints, given=self.overrides)
        fit = exact_fit(replace(objective.on_rows, constraints=held), free.terms, free.coefficients)
        coefficients = np.vstack([fit.coefficients, self._values])
        coefficients[0] -= self._mean
        relief = free.relief._replace(freedom=free.relief.freedom + len(self.overrides))
        terms = (*fit.terms, *self.overrides)
        fit = fit._replace(terms=terms, coefficients=coefficients, relief=relief)
        firsts = (terms[:size] for size in sorted({1, whole.n_fixed}))
        return whole, [*(exact_fit(whole, one, whole.null.start_for(one)) for one in firsts), fit]


def _shifted(shard: Shard, program: Program, values: Floats, mean: Floats) -> Shard:
    return replace(shard, offset=shard.shifted(program.predict(shard.x, values) - mean))
