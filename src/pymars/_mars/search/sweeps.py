"""Keep a table of candidates up to date with one pass over the rows a step.

A new parent is swept against every term. Old parents need only each new unit column q, and there
are two ways to get <c, q> for their candidates c:

- Sweep q itself, which is not zero on any row.
- Sweep the new term, which is zero on most, and combine its products with those remembered for the
  earlier terms. This pays where the rows outnumber the products that must be read back.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pymars._data.rows import Rows
from pymars._mars.search.basis import Basis
from pymars._mars.search.candidates import CandidateTable
from pymars._mars.search.grid import Batch, Grid
from pymars._mars.search.histograms import Sweep, sweep_histograms
from pymars._mars.search.plan import Plan, integrated
from pymars._model.terms import BasisFunction
from pymars._numeric.arrays import Floats, Integers
from pymars._numeric.kernels.simd import LANES

_CELL_BYTES = 16 * LANES
_THREAD_WORTHY = 1_000_000  # rows x inputs x tiles: less is done before a second thread wakes
_MAX_REMEMBERED = 2**24  # products, of 8 bytes each


def remembered_shape(grid: Grid, max_parents: int, max_terms: int, n_rows: int) -> tuple[int, ...]:
    """(parents, terms, cells) for the products that are worth remembering; no parents if none."""
    per_parent = max_terms * grid.n_cells
    pays = per_parent < n_rows * len(grid.inputs) and max_parents * per_parent <= _MAX_REMEMBERED
    return (max_parents if pays else 0, max_terms, grid.n_cells)


def sweep_bytes(grid: Grid, max_parents: int, max_terms: int) -> int:
    """The most memory that one sweep of the longest input takes."""
    lanes = 3 * (max_parents + max_terms) if max_parents > 1 else 3 * LANES
    return lanes * 24 * int(grid.sizes.max())


class _Lanes(NamedTuple):
    """Where a sweep's products are to be found."""

    newcomers: list[slice]  # for each new parent: with every term, then every residual
    fresh: slice | list[Integers]  # the old parents with the new unit columns, or each new term
    residuals: slice | None  # the old parents with new residuals


class Sweeper:
    def __init__(self, table: CandidateTable, remembered: tuple[int, ...] = (0,)) -> None:
        self._table = table
        self._remembered = np.empty(remembered)  # <c, term> by parent, term and cell
        self._remembers = len(self._remembered) > 0
        self._rank = 0  # how many of the basis's unit columns the table knows of

    def update(
        self,
        basis: Basis,
        newcomers: Sequence[BasisFunction],
        freedom_penalty: float,
        new_targets: bool,
    ) -> None:
        """Catch up with the basis, and take on new parents, which must lie in it."""
        if not self._table.parents:
            self._rank, new_targets = len(basis.terms), False
        self._table.parents += newcomers
        request, lanes = self._plan(basis, len(newcomers), new_targets)

        def sweep(rows: Rows, batch: Batch) -> None:
            histograms, supports = rows.sum_runs(sweep_histograms, batch.cells, request)
            self._absorb(basis, batch, lanes, integrated(histograms, batch.cells), supports)
            self._table.rescore(batch, len(basis.terms), freedom_penalty)

        basis.rows.for_each(sweep, self._batches(basis.rows, len(request.groups.partners)))
        self._rank = len(basis.terms)

    def _plan(self, basis: Basis, n_new: int, new_targets: bool) -> tuple[Sweep, _Lanes]:
        # The kernel's stack holds terms, targets, unit columns and residuals, as far as needed.
        rank, n_targets = basis.explained.shape
        units = basis.directions[rank if self._remembers else self._rank :]
        n_combinations = len(units) + (n_targets if n_new or new_targets else 0)
        row_of = {
            term: row for row, term in enumerate(basis.terms[0 if n_combinations else self._rank :])
        }
        parents = [row_of.setdefault(parent, len(row_of)) for parent in self._table.parents]
        combinations = (
            basis.combinations(units, len(row_of))[:n_combinations]
            if n_combinations
            else np.empty((0, 0))
        )
        unit_rows = range(len(row_of) + n_targets, len(row_of) + n_targets + len(units))
        residual_rows = range(unit_rows.stop, unit_rows.stop + n_targets)

        plan, old = Plan(), parents[: len(parents) - n_new]
        admitted = {p: plan.add(p, [*range(rank), *residual_rows]) for p in parents[len(old) :]}

        def with_old(row: int) -> Integers:
            if row in admitted:  # a new parent already has a lane for every term
                return np.array(old) + admitted[row].start
            lanes = plan.add(row, old)
            return np.arange(lanes.start, lanes.stop)

        fresh = (
            [with_old(row_of[term]) for term in basis.terms[self._rank :]]
            if self._remembers
            else plan.add_each(unit_rows, old)
        )
        residuals = plan.add_each(residual_rows, old) if new_targets else None
        request = Sweep(basis.compile(tuple(row_of)), combinations, plan.groups(), n_new)
        return request, _Lanes(list(admitted.values()), fresh, residuals)

    def _absorb(
        self, basis: Basis, batch: Batch, lanes: _Lanes, products: Floats, supports: Floats
    ) -> None:
        table, (rank, n_targets), n_cells = self._table, basis.explained.shape, products.shape[1]
        n_old = len(table.parents) - len(supports)
        if rank > self._rank:
            if isinstance(lanes.fresh, slice):
                with_units = products[lanes.fresh].reshape(rank - self._rank, -1, n_cells)
            else:
                with_units = self._combined(batch, basis, [products[lane] for lane in lanes.fresh])
            table.downdate(
                batch, slice(n_old), with_units, basis.explained[self._rank :], self._rank
            )
        if lanes.residuals is not None:
            with_residuals = products[lanes.residuals].reshape(n_targets, -1, n_cells)
            table.set_residuals(batch, n_old, with_residuals)
        for p, (lane, support) in enumerate(zip(lanes.newcomers, supports, strict=True), n_old):
            table.admit(batch, p, basis, support, products[lane])
            if self._remembers:
                self._remembered[p, :rank, batch.place] = products[lane][:rank]

    def _combined(self, batch: Batch, basis: Basis, with_terms: list[Floats]) -> Floats:
        """Remember the old parents' products with the last terms, and turn them into products with
        the last unit columns.
        """
        n_parents, rank = len(with_terms[0]), len(basis.terms)
        known = self._remembered[:n_parents, :rank, batch.place]
        for m, products in enumerate(with_terms, rank - len(with_terms)):
            known[:, m] = products
        out = np.empty((len(with_terms), *with_terms[0].shape))
        np.matmul(basis.directions[-len(with_terms) :], known, out=out.swapaxes(0, 1))
        return out

    def _batches(self, rows: Rows, n_tiles: int) -> list[Batch]:
        grid = self._table.grid
        count = -(-n_tiles * grid.n_cells * _CELL_BYTES // rows.batch_bytes)
        if rows.n_idle_threads and rows.n_rows * len(grid.inputs) * n_tiles > _THREAD_WORTHY:
            count = -(-count // rows.n_threads) * rows.n_threads
        return grid.batches(max(count, 1))
