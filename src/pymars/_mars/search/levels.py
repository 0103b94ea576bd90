"""Running numbers for one categorical input.

There are too many level sets to keep a score for each, so each level's coordinates in the
orthonormal basis are kept, and the sets are put together afresh at every step.
"""

import numpy as np

from pymars._data.columns import Column
from pymars._model.factors import LevelSet
from pymars._numeric.arrays import Floats
from pymars._numeric.kernels.levels import score_level_sets
from pymars._numeric.kernels.simd import LANES


class LevelTable:
    def __init__(self, variable: int, column: Column, max_parents: int, max_terms: int) -> None:
        self._variable, self._levels = variable, column.levels
        # The last level is the gap, which has no place in an order.
        self._n_ordered = len(column.levels) - 1 if column.kind == "ordered" else 0
        n_cells = len(column.levels) + 1
        self.support = np.empty((max_parents, n_cells, 2 * LANES))
        self.projections = np.empty((max_parents, n_cells, max_terms + 1))
        self.endspans = np.full(max_parents, np.inf)  # infinite where the pair is ruled out
        self._chosen = np.zeros((max_parents, n_cells), dtype=bool)
        self._scores = np.zeros((0, 2))

    def score(self, residuals: Floats, rank: int, freedom_penalty: float) -> Floats:
        """Each parent's best gain after the charge, from <c, r> as (parents, responses, cells)."""
        self._scores = np.zeros((len(residuals), 2))
        score_level_sets(
            self.support,
            self.projections[:, :, :rank],
            np.ascontiguousarray(residuals),
            self._n_ordered,
            self.endspans,
            freedom_penalty,
            (np.empty(residuals.shape[2], np.int64), np.empty(rank), np.empty(residuals.shape[1])),
            self._chosen,
            self._scores,
        )
        return self._scores[:, 0]

    def best_set(self, parent: int) -> LevelSet:
        """The set behind a parent's latest score."""
        levels = tuple(self._levels[k] for k in np.flatnonzero(self._chosen[parent]))
        return LevelSet(self._variable, levels, float(self._scores[parent, 1]))
