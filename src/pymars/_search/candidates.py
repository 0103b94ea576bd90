"""Keep the score of every (parent, input, knot) up to date as the model grows.

A new term costs one lane in the sweep for each parent. A new parent costs one lane for each term.
No product of a parent and a term is swept twice. `_kernels/scores.py` has the algebra.
"""

from collections.abc import Sequence

import numpy as np

from pymars._core.arrays import Floats, Integers
from pymars._kernels import scores
from pymars._kernels.scores import RESIDUAL, TIE
from pymars._kernels.simd import LANES
from pymars._kernels.sums import COUNT
from pymars._model.terms import BasisFunction
from pymars._rows import sums
from pymars._rows.rows import Rows
from pymars._rows.sums import Batch, Sweep
from pymars._search.grid import Grid
from pymars._search.levels import LevelTable
from pymars._search.rules import Rules
from pymars._search.span import Span
from pymars._search.split import Split

_CELL_BYTES = 16 * LANES
_THREAD_WORTHY = 300_000  # rows x inputs x tiles: less is done before a second thread wakes


def table_bytes(grid: Grid, max_parents: int, max_terms: int, n_targets: int) -> int:
    """The most memory that a table takes, with the histograms of one sweep of its longest input."""
    level_cells = int(grid.sizes[grid.cells.pivots < 0].sum())
    per_parent = grid.n_cells * (8 * (RESIDUAL + n_targets) + 2) + level_cells * 8 * (max_terms + 6)
    lanes = 3 * (max_parents + max_terms) if max_parents > 1 else LANES
    return max_parents * per_parent + lanes * 24 * int(grid.sizes.max())


class CandidateTable:
    def __init__(
        self, grid: Grid, rules: Rules, max_parents: int, max_terms: int, n_targets: int
    ) -> None:
        self.grid, self._rules = grid, rules
        self.parents: list[BasisFunction] = []
        self.sharpness = 0.0  # how far the gain falls, at most, one knot away from the last best
        self._rank = 0  # how many of the span's unit columns the states know of
        self._states = np.empty((max_parents, RESIDUAL + n_targets, grid.n_cells))
        self.spaced = np.empty((max_parents, grid.n_cells), dtype=bool)  # by spans and structure
        self._allowed = np.empty_like(self.spaced)  # and by the user's vetoes
        self._best = np.zeros((max_parents, len(grid.inputs)))
        self._levels = {
            j: LevelTable(variable, grid.columns[variable], max_parents, max_terms)
            for j, variable in enumerate(grid.inputs)
            if grid.columns[variable].is_categorical
        }

    def update(
        self,
        span: Span,
        newcomers: Sequence[BasisFunction],
        price: float,
        new_targets: bool = False,
    ) -> None:
        """Catch up with the span in one sweep, and take on new parents, which must lie in it.

        `price` is what a level set pays for a degree of freedom.
        """
        n_old, rank, n_targets = len(self.parents), len(span.terms), span.explained.shape[1]
        self.parents += newcomers
        row_of = {term: row for row, term in enumerate(span.terms)}
        parent_rows = [row_of.setdefault(parent, len(row_of)) for parent in self.parents]
        terms = tuple(row_of)
        program = span.compile(terms)
        units = span.directions[self._rank if n_old else rank :]
        explained = span.explained[rank - len(units) :]
        mixes = span.mixes(units, len(terms))
        if not (newcomers or new_targets):
            mixes = mixes[: len(units)]

        # Lanes are pairs of rows in the kernel's stack: terms, targets, unit columns, residuals.
        unit_rows = range(len(terms) + n_targets, len(terms) + n_targets + len(units))
        residual_rows = range(unit_rows.stop, unit_rows.stop + n_targets)
        lanes = [(p, q) for p in parent_rows[:n_old] for q in unit_rows]
        lanes += [(p, r) for p in parent_rows[:n_old] for r in residual_rows if new_targets]
        n_old_lanes = len(lanes)
        lanes += [(p, m) for p in parent_rows[n_old:] for m in (*range(rank), *residual_rows)]
        tiles = _tiled(lanes)
        request = Sweep(program, mixes, tiles, [span.compile([p]) for p in newcomers])

        def sweep(rows: Rows, batch: Batch) -> None:
            histograms, support = rows.sum(sums.histograms, batch, request)
            products = np.empty((len(tiles) * LANES, len(batch.cells.knots)))
            scores.integrate(histograms, batch.cells, products)
            if n_old:
                n_updates = n_old * len(units)
                self._downdate(batch, slice(n_old), products[:n_updates], explained, self._rank)
                if new_targets:
                    self._set_residuals(batch, slice(n_old), products[n_updates:n_old_lanes])
            for k, parent in enumerate(range(n_old, len(self.parents))):
                own = products[n_old_lanes + k * (rank + n_targets) :][: rank + n_targets]
                self._admit(batch, parent, support[k], span, own)
            self._score(
                slice(len(self.parents)), batch.first, batch.first + len(batch.cells.inputs)
            )

        span.rows.for_each(sweep, self._batches(span.rows, len(tiles)))
        self._rank = rank
        for j, table in self._levels.items():
            residuals = self._states[: len(self.parents), RESIDUAL:, self.grid.cells_of(j)]
            self._best[: len(self.parents), j] = table.score(residuals, rank, price)

    def best(self) -> Split | None:
        """The candidate of greatest gain. Ties go to the earliest parent, input and knot."""
        best = self._best[: len(self.parents)]
        bar = best.max() * (1 - TIE)
        if not bar > 0:
            return None
        p, j = divmod(int((best >= bar).argmax()), best.shape[1])
        parent, variable = self.parents[p], self.grid.inputs[j]
        if j in self._levels:
            level_set = self._levels[j].best_set(p)
            return Split(parent, variable, None, float(best[p, j]), level_set=level_set)
        gains, knots = self._score(slice(p, p + 1), j, j + 1), self.grid.knots[j].searched
        tied = gains >= min(bar, gains.max())
        if tied[-1] or tied[-2]:
            return Split(parent, variable, None, float(best[p, j]), flag_only=bool(tied[-1]))
        cell = int(tied.argmax())
        self.sharpness = gains[cell] - (min(gains[cell - 1], gains[cell + 1]) if cell else 0.0)
        return Split(parent, variable, float(knots[cell]), float(gains[cell]))

    def withdraw(self, split: Split) -> None:
        """Stop offering the candidate that `best` returned."""
        p, j = self.parents.index(split.parent), self.grid.inputs.index(split.column)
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

    def _batches(self, rows: Rows, n_tiles: int) -> list[Batch]:
        count = -(-n_tiles * self.grid.n_cells * _CELL_BYTES // rows.batch_bytes)
        work = rows.n_rows * len(self.grid.inputs) * n_tiles
        if rows.n_idle_threads and work > _THREAD_WORTHY:
            count = -(-count // rows.n_threads) * rows.n_threads
        return self.grid.batches(count)

    def _downdate(
        self, batch: Batch, parents: slice, products: Floats, explained: Floats, first: int
    ) -> None:
        """Take unit columns `first`, `first + 1`, ... out of these parents' states."""
        states = self._states[parents]
        scores.downdate(products, explained, batch.cells, batch.origin, states)
        for table, cells in self._level_tables(batch):
            own = products[:, cells].reshape(len(states), len(explained), cells.stop - cells.start)
            table.projections[parents, :, first : first + len(explained)] = own.swapaxes(1, 2)

    def _set_residuals(self, batch: Batch, parents: slice, products: Floats) -> None:
        cells = slice(batch.origin, batch.origin + products.shape[1])
        residuals = self._states[parents, RESIDUAL:, cells]
        residuals[:] = products.reshape(residuals.shape)

    def _admit(self, batch: Batch, p: int, support: Floats, span: Span, products: Floats) -> None:
        """Fill in a new parent, given its candidates' products with each term and residual."""
        rank, only = len(span.terms), slice(p, p + 1)
        scores.start_state(support, batch.cells, batch.origin, self._states[p])
        projections = span.directions @ products[:rank]
        self._downdate(batch, only, projections, np.zeros_like(span.explained), 0)
        self._set_residuals(batch, only, products[rank:])

        parent, grid, spans = self.parents[p], self.grid, self._rules.spans
        inputs = slice(batch.first, batch.first + len(batch.cells.inputs))
        cells = slice(batch.origin, batch.origin + len(support))
        n_rows = float(support[: batch.cells.starts[1], COUNT].sum())
        endspan = spans.at_ends(interaction=parent.degree > 0)
        is_open = self._rules.open_inputs(parent, len(grid.columns))[batch.cells.inputs]
        if not spans.allow_parent(parent, n_rows, span.rows.n_samples):
            is_open &= ~grid.spaced[inputs]
        limits = np.where(grid.spaced[inputs, None], [spans.between(n_rows), endspan], [0.0, 1e-9])
        scores.apply_spans(support, batch.cells, limits, self.spaced[p, cells])
        self.spaced[p, cells] &= np.repeat(is_open & (batch.cells.pivots >= 0), grid.sizes[inputs])
        self._allowed[p, cells] = self.spaced[p, cells]
        self._rules.veto_cells(parent, grid, range(inputs.start, inputs.stop), self._allowed[p])
        for j, table in self._levels.items():
            if inputs.start <= j < inputs.stop and is_open[j - batch.first]:
                table.support[p] = support[grid.starts[j] - batch.origin :][: grid.sizes[j]]
                # A main effect of a small level is a group mean, which needs no guard.
                table.endspans[p] = spans.at_ends(False) if parent.degree else 1.0

    def _level_tables(self, batch: Batch) -> list[tuple[LevelTable, slice]]:
        """The categorical inputs in a batch, with their cells in it."""
        starts, origin = self.grid.starts, batch.origin
        return [
            (table, slice(starts[j] - origin, starts[j + 1] - origin))
            for j, table in self._levels.items()
            if batch.first <= j < batch.first + len(batch.cells.inputs)
        ]


def _tiled(lanes: list[tuple[int, int]]) -> Integers:
    """The lanes in fours. The last is repeated as padding, which adds no rows to its tile."""
    padded = lanes + lanes[-1:] * (-len(lanes) % LANES)
    return np.array(padded, dtype=np.int64).reshape(-1, 2 * LANES)
