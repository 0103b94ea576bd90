"""The running score of every (parent, input, knot); the kernel `scores` has the algebra."""

from typing import NamedTuple

import numpy as np

from pymars._mars.search.basis import Basis
from pymars._mars.search.grid import Batch, Grid
from pymars._mars.search.levels import LevelTable
from pymars._mars.search.rules import Rules
from pymars._mars.search.split import Split
from pymars._model.terms import BasisFunction
from pymars._numeric.arrays import Floats
from pymars._numeric.kernels import scores
from pymars._numeric.kernels.cells import COUNT
from pymars._numeric.kernels.scores import RESIDUAL, TIE
from pymars._numeric.kernels.simd import LANES


class Proposal(NamedTuple):
    split: Split
    sharpness: float = 0.0  # how far the gain falls, at most, one knot away


class CandidateTable:
    """Never sees a row: it is handed inner products, a batch of inputs at a time."""

    def __init__(
        self, grid: Grid, rules: Rules, max_parents: int, max_terms: int, n_targets: int
    ) -> None:
        self.grid, self._rules = grid, rules
        self.parents: list[BasisFunction] = []
        self._states = np.empty((max_parents, RESIDUAL + n_targets, grid.n_cells))
        self.spaced = np.empty((max_parents, grid.n_cells), dtype=bool)  # by spans and structure
        self._allowed = np.empty_like(self.spaced)  # and by the user's vetoes
        self._best = np.zeros((max_parents, len(grid.inputs)))
        self._levels = {
            j: LevelTable(variable, grid.columns[variable], max_parents, max_terms)
            for j, variable in enumerate(grid.inputs)
            if grid.columns[variable].is_categorical
        }

    @staticmethod
    def bytes_for(grid: Grid, max_parents: int, max_terms: int, n_targets: int) -> int:
        level_cells = int(grid.sizes[grid.cells.pivots < 0].sum())
        per_cell, per_level = 8 * (RESIDUAL + n_targets) + 2, 8 * (max_terms + 1 + 2 * LANES)
        return max_parents * (grid.n_cells * per_cell + level_cells * per_level)

    def admit(self, batch: Batch, p: int, basis: Basis, support: Floats, products: Floats) -> None:
        """Fill in `parents[p]`, given its candidates' products with each term and residual."""
        rank, only = len(basis.terms), slice(p, p + 1)
        scores.start_state(support, batch.cells, batch.place.start, self._states[p])
        projections = (basis.directions @ products[:rank])[:, None]
        self.downdate(batch, only, projections, np.zeros(basis.explained.shape), 0)
        self._states[p, RESIDUAL:, batch.place] = products[rank:]
        self._allow(batch, p, support, basis.rows.n_samples)

    def downdate(
        self, batch: Batch, parents: slice, products: Floats, explained: Floats, first: int
    ) -> None:
        """Take unit columns `first`, `first + 1`, ... out of these parents' states, given their
        products with the candidates as (columns, at least the parents, cells).
        """
        states = self._states[parents]
        scores.downdate(products, explained, batch.cells, batch.place.start, states)
        for _, table, cells in self._level_tables(batch):
            by_level = products[:, : len(states), cells].transpose(1, 2, 0)
            table.projections[parents, :, first : first + len(explained)] = by_level

    def set_residuals(self, batch: Batch, n_parents: int, products: Floats) -> None:
        """Take new residuals' products as (responses, at least the parents, cells)."""
        self._states[:n_parents, RESIDUAL:, batch.place] = products[:, :n_parents].swapaxes(0, 1)

    def rescore(self, batch: Batch, rank: int, freedom_penalty: float) -> None:
        """Find each pair's best gain. A level set pays for its degrees of freedom."""
        parents = slice(len(self.parents))
        self._score(parents, batch.inputs.start, batch.inputs.stop)
        for j, table, _ in self._level_tables(batch):
            residuals = self._states[parents, RESIDUAL:, self.grid.cells_of(j)]
            self._best[parents, j] = table.score(residuals, rank, freedom_penalty)

    def best(self, rss: float = np.inf) -> Proposal | None:
        """The candidate of greatest gain. Ties go to the earliest parent, input and knot."""
        best = self._best[: len(self.parents)]
        bar = min(best.max(), rss) * (1 - TIE)  # a gain above the RSS is rounding error
        if not bar > 0:
            return None
        p, j = divmod(int((best >= bar).argmax()), best.shape[1])
        parent = self.parents[p]
        variable = self.grid.inputs[j]
        gain = float(best[p, j])
        if j in self._levels:
            level_set = self._levels[j].best_set(p)
            return Proposal(Split(parent, variable, None, gain, level_set=level_set))
        gains = self._score(slice(p, p + 1), j, j + 1)
        tied = gains >= min(bar, best[p, j])
        if tied[-1] or tied[-2]:
            return Proposal(Split(parent, variable, None, gain, flag_only=bool(tied[-1])))
        cell = int(tied.argmax())
        knot = float(self.grid.knots[j].searched[cell])
        gain = float(gains[cell])
        nearby = min(gains[cell - 1], gains[cell + 1]) if cell else 0.0
        return Proposal(Split(parent, variable, knot, gain), gain - nearby)

    def withdraw(self, split: Split) -> None:
        """Stop offering the candidate that `best` returned."""
        p = self.parents.index(split.parent)
        j = self.grid.inputs.index(split.column)
        if j in self._levels:
            self._best[p, j] = 0.0  # until the next step, whose best set may be another
            return
        cell = -1 if split.flag_only else -2
        if split.knot is not None:
            cell = int(self.grid.knots[j].searched.searchsorted(split.knot))
        self._allowed[p, self.grid.cells_of(j)][cell] = False
        self._score(slice(p, p + 1), j, j + 1)

    def _score(self, parents: slice, first: int, last: int) -> Floats:
        """Refresh the best gains of some pairs. For one pair, return the gain of each cell."""
        gains = np.empty(self.grid.starts[last] - self.grid.starts[first])
        states, allowed, best = self._states[parents], self._allowed[parents], self._best[parents]
        scores.score_inputs(states, allowed, self.grid.cells.starts, first, last, gains, best)
        return gains

    def _allow(self, batch: Batch, p: int, support: Floats, n_samples: float) -> None:
        """Mark which of a new parent's candidates the rules allow."""
        parent, grid, spans = self.parents[p], self.grid, self._rules.spans
        spans = spans if parent.degree else spans.for_main_effects(n_samples)
        cells, inputs, place = batch
        n_rows = float(support[: cells.starts[1], COUNT].sum())
        endspan = spans.at_ends(interaction=parent.degree > 0)
        is_open = self._rules.open_inputs(parent, len(grid.columns))[cells.inputs]
        if not spans.allow_parent(parent, n_rows, n_samples):
            is_open &= ~grid.spaced[inputs]
        limits = float(spans.between(n_rows)), float(endspan)
        spaced = self.spaced[p, place]
        scores.apply_spans(support, cells, is_open, grid.spaced[inputs], *limits, spaced)
        self._allowed[p, place] = spaced
        self._rules.veto_cells(parent, grid, range(inputs.start, inputs.stop), self._allowed[p])
        for j, table, level_cells in self._level_tables(batch):
            if is_open[j - inputs.start]:
                table.support[p] = support[level_cells]
                # A main effect of a small level is a group mean, which needs no guard.
                table.endspans[p] = spans.at_ends(False) if parent.degree else 1.0

    def _level_tables(self, batch: Batch) -> list[tuple[int, LevelTable, slice]]:
        """The categorical inputs in a batch, with their tables and their cells in it."""
        starts, origin = self.grid.starts, batch.place.start
        return [
            (j, table, slice(starts[j] - origin, starts[j + 1] - origin))
            for j, table in self._levels.items()
            if batch.inputs.start <= j < batch.inputs.stop
        ]
