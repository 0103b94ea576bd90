"""Keep a table of candidates up to date with one pass over the rows a step.

A new parent is swept against every term. Old parents need only each new unit column q, and there
are two ways to get <c, q> for their candidates c:

- Sweep q itself, which is not zero on any row.
- Sweep the new term, which is zero on most, and combine its products with those remembered for the
  earlier terms. This pays where the rows outnumber the products that must be read back.
"""

from collections.abc import Sequence

import numpy as np

from pymars._core.arrays import Floats
from pymars._kernels import scores
from pymars._kernels.cells import Cells
from pymars._kernels.simd import LANES
from pymars._kernels.sweep import Fans
from pymars._model.terms import BasisFunction
from pymars._rows import sums
from pymars._rows.rows import Rows
from pymars._rows.sums import Sweep
from pymars._search.candidates import CandidateTable
from pymars._search.grid import Batch, Grid
from pymars._search.span import Span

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


class Plan:
    """Collects the fans of a sweep."""

    def __init__(self) -> None:
        self._hubs: list[int] = []
        self._partners: list[int] = []
        self._starts = [0]

    @property
    def n_lanes(self) -> int:
        return len(self._partners)

    def add(self, hub: int, partners: Sequence[int]) -> int:
        """Multiply one row of the kernel's stack by others, and return the first of their lanes."""
        first = self.n_lanes
        self._partners += [*partners, *[hub] * (-len(partners) % LANES)]
        self._hubs.append(hub)
        self._starts.append(self.n_lanes // LANES)
        return first

    def add_each(self, hubs: Sequence[int], partners: Sequence[int]) -> slice:
        """A fan for each hub, and all their lanes."""
        first = self.n_lanes
        for hub in hubs:
            self.add(hub, partners)
        return slice(first, self.n_lanes)

    def fans(self) -> Fans:
        partners = np.array(self._partners, np.int64).reshape(-1, LANES)
        return Fans(np.array(self._hubs, np.int64), np.array(self._starts, np.int64), partners)


def integrated(histograms: Floats, cells: Cells) -> Floats:
    """Each lane's inner product with each cell's candidate, (n_lanes, n_cells)."""
    products = np.empty((len(histograms) * LANES, len(cells.knots)))
    scores.integrate(histograms, cells, products)
    return products


class Sweeper:
    def __init__(self, table: CandidateTable, remembered: tuple[int, ...] = (0,)) -> None:
        self.table = table
        self._remembered = np.empty(remembered)  # <c, term> by parent, term and cell
        self._rank = 0  # how many of the span's unit columns the table knows of

    def update(
        self, span: Span, newcomers: Sequence[BasisFunction], price: float, new_targets: bool
    ) -> None:
        """Catch up with the span, and take on new parents, which must lie in it."""
        table, remembers = self.table, len(self._remembered) > 0
        n_old, rank, n_targets = len(table.parents), len(span.terms), span.explained.shape[1]
        fresh = range(self._rank if n_old else rank, rank)
        table.parents += newcomers

        # The kernel's stack holds terms, targets, unit columns and residuals, as far as needed.
        units = span.directions[rank if remembers else fresh.start :]
        with_residuals = bool(newcomers) or new_targets
        is_mixed = with_residuals or not remembers
        row_of = {t: row for row, t in enumerate(span.terms[0 if is_mixed else fresh.start :])}
        parents = [row_of.setdefault(parent, len(row_of)) for parent in table.parents]
        mixes = span.mixes(units, len(row_of)) if is_mixed else np.empty((0, len(row_of)))
        unit_rows = range(len(row_of) + n_targets, len(row_of) + n_targets + len(units))
        residual_rows = range(unit_rows.stop, unit_rows.stop + n_targets)

        plan, old = Plan(), parents[:n_old]
        admitted = {p: plan.add(p, [*range(rank), *residual_rows]) for p in parents[n_old:]}
        with_units = plan.add_each(unit_rows, old)
        retargeted = plan.add_each(residual_rows if new_targets and n_old else (), old)
        # A new term that is also a new parent already has a lane for each old parent.
        with_terms = [
            admitted[row] + np.array(old)
            if row in admitted
            else plan.add(row, old) + np.arange(n_old)
            for row in (row_of[span.terms[m]] for m in fresh if remembers)
        ]
        mixes = mixes if with_residuals else mixes[: len(units)]
        request = Sweep(span.compile(tuple(row_of)), mixes, plan.fans(), len(newcomers))

        def sweep(rows: Rows, batch: Batch) -> None:
            histograms, support = rows.sum_runs(sums.histograms, batch.cells, request)
            products = integrated(histograms, batch.cells)
            n_cells = products.shape[1]
            if fresh:
                if remembers:
                    own = self._combined(batch, span, [products[lanes] for lanes in with_terms])
                else:
                    own = products[with_units].reshape(len(fresh), -1, n_cells)
                table.downdate(batch, slice(n_old), own, span.explained[fresh.start :], fresh.start)
            if new_targets and n_old:
                own = products[retargeted].reshape(n_targets, -1, n_cells)
                table.set_residuals(batch, n_old, own)
            for p, first in enumerate(admitted.values(), n_old):
                own = products[first : first + rank + n_targets]
                table.admit(batch, p, span, support[p - n_old], own)
                if remembers:
                    self._remembered[p, :rank, batch.place] = own[:rank]
            table.rescore(batch, rank, price)

        span.rows.for_each(sweep, self._batches(span.rows, plan.n_lanes // LANES))
        self._rank = rank

    def _combined(self, batch: Batch, span: Span, with_terms: list[Floats]) -> Floats:
        """Remember the old parents' products with the last terms, and turn them into products with
        the last unit columns.
        """
        n_parents, rank = len(with_terms[0]), len(span.terms)
        known = self._remembered[:n_parents, :rank, batch.place]
        for m, products in enumerate(with_terms, rank - len(with_terms)):
            known[:, m] = products
        out = np.empty((len(with_terms), *with_terms[0].shape))
        np.matmul(span.directions[-len(with_terms) :], known, out=out.swapaxes(0, 1))
        return out

    def _batches(self, rows: Rows, n_tiles: int) -> list[Batch]:
        grid = self.table.grid
        count = -(-n_tiles * grid.n_cells * _CELL_BYTES // rows.batch_bytes)
        if rows.n_idle_threads and rows.n_rows * len(grid.inputs) * n_tiles > _THREAD_WORTHY:
            count = -(-count // rows.n_threads) * rows.n_threads
        return grid.batches(max(count, 1))
