"""Histograms for pairs of parent and input: rough ones for all, and exact ones for the promising.

An exact gain needs the candidate's inner product with every term, which takes a SIMD lane for each.
The screen takes one lane a parent, for the residuals, and only has to say which pairs are worth it.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby, pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pymars._data.rows import Rows, Shard, Sums
from pymars._mars.search.basis import Basis
from pymars._mars.search.knots import Grid
from pymars._mars.search.rules import Rules
from pymars._model.equation import Program
from pymars._model.factors import Factor, HingeFunction
from pymars._model.terms import BasisFunction
from pymars._numeric.arrays import Flags, Floats, Integers
from pymars._numeric.kernels import scores
from pymars._numeric.kernels.histograms import (
    COUNT,
    SECOND,
    Cells,
    Scratch,
    add_histograms,
    assign_bins,
)
from pymars._numeric.kernels.jit import aligned, scratch, stack_scratch
from pymars._numeric.kernels.scores import GAIN, RESIDUAL
from pymars._numeric.kernels.screening import best_cells, screen_pairs
from pymars._numeric.kernels.simd import LANES
from pymars._numeric.kernels.terms import BLOCK

CELL_BYTES = 16 * LANES
_STALE = 0.01  # share of the RSS after whose going all the parents are screened again
_UNSPACED = 0.0, 1e-9  # a knot that the user supplied only needs a row on each side
_THREAD_WORTHY = 400_000  # rows x inputs x tiles: less is done before a second thread wakes


class _Sweep(NamedTuple):
    """What one pass over the rows is to gather; see the kernel `add_histograms`."""

    cells: Cells
    program: Program
    combinations: Floats
    partners: Integers
    groups: Integers
    n_tiles: int
    n_supports: int
    has_bins: bool = True  # whether the cells are those by which the rows were binned


class Cellwise(NamedTuple):
    """One pair's products with c, the parent times the indicator of a cell."""

    support: Floats
    projections: Floats  # <c, q>, by unit column and cell
    residuals: Floats  # <c, r>, by response and cell


class Pairs:
    """Some pairs, with the inner products of each one's candidates; see the kernels in `scores`."""

    def __init__(
        self,
        basis: Basis,
        parents: Sequence[BasisFunction],
        grid: Grid,
        rules: Rules,
        has_bins: bool = True,
        rows: Rows | None = None,
    ) -> None:
        """The k-th pair is `parents[k]` and the grid's k-th input. Equal parents come together."""
        self.parents, self.grid = parents, grid
        self.inputs: list[int] = grid.cells.inputs.tolist()
        self.starts: list[int] = grid.cells.starts.tolist()
        rank = len(basis.terms)
        histograms, (support,) = self._sweep(rows or basis.rows, basis, range(rank), has_bins)
        self._state = np.empty((RESIDUAL + basis.explained.shape[1], grid.n_cells))
        scores.start_state(support, grid.cells, self._state)
        sizes = np.add.reduceat(support[:, COUNT], self.starts[:-1]).tolist()
        n_samples = basis.rows.n_samples
        found = [rules.spans_under(*pair, n_samples) for pair in zip(parents, sizes, strict=True)]
        spans = np.where(grid.is_spaced[:, None], found, _UNSPACED)
        self.spaced = np.empty(grid.n_cells, dtype=bool)  # whether the spans allow each candidate
        scores.apply_spans(support, grid.cells, spans, self.spaced)
        self.endspans = spans[:, 1]
        self.by_cell: dict[int, Cellwise] = {}  # for the pairs with a category, or with steps
        for k, j in enumerate(self.inputs):
            if (grid.columns[j].is_categorical or j in rules.stepped) and spans[k, 0] >= 0:
                cells = support[self.cells_of(k)].copy()
                self.by_cell[k] = Cellwise(cells, np.empty((0, len(cells))), np.empty(0))
        self._take_out(histograms, basis.directions)
        self._rank = rank

    def update(self, basis: Basis, rows: Rows) -> None:
        """Catch up with new terms or targets, under the same weights, at a lane for each."""
        units, self._rank = basis.directions[self._rank :], len(basis.terms)
        histograms, _ = self._sweep(rows, basis, (), has_bins=True, units=units)
        self._take_out(histograms, np.eye(len(units)))

    def best(self, allowed: Flags, rss: float) -> Floats:
        """For each pair with a number, what `score_pairs` finds."""
        found, room = np.empty((len(self.inputs), 4)), np.empty(self.grid.n_cells)
        scores.score_pairs(self._state, allowed, self.grid.cells.starts, rss, room, found)
        return found

    def cells_of(self, k: int) -> slice:
        return slice(self.starts[k], self.starts[k + 1])

    def _sweep(
        self,
        rows: Rows,
        basis: Basis,
        terms: Sequence[int],
        has_bins: bool,
        units: Floats | None = None,
    ) -> Sums:
        """Histograms with a lane for some terms or unit columns, and then the residuals."""
        rank, n_targets = basis.explained.shape
        combinations = basis.residuals if units is None else basis.combinations(units, rank)
        lanes = [*terms, *range(rank + n_targets, rank + n_targets + len(combinations))]
        partners, n_supports = _in_tiles(lanes), int(units is None)
        groups, first = [], 0
        for parent, run in groupby(self.parents):
            stop = first + len(list(run))
            groups.append((basis.positions[parent], first, stop, 0, len(partners), n_supports - 1))
            first = stop
        request = basis.program, combinations, partners, np.array(groups), len(partners), n_supports
        return rows.sum_runs(_histograms, _Sweep(self.grid.cells, *request, has_bins))

    def _take_out(self, histograms: Floats, units: Floats) -> None:
        """Given lanes that end with the residuals, and unit columns as combinations of the rest."""
        products = np.empty((len(histograms) * LANES, self.grid.n_cells))
        scores.integrate(histograms, self.grid.cells, products)
        residuals = slice(len(units), len(units) + len(self._state) - RESIDUAL)
        scores.downdate(units @ products[: len(units)], self.grid.cells.starts, self._state)
        self._state[RESIDUAL:] = products[residuals]
        for k, (support, known, _) in self.by_cell.items():
            sums = histograms[:, self.cells_of(k), :LANES].swapaxes(1, 2).reshape(len(products), -1)
            projections = np.vstack([known, units @ sums[: len(units)]])
            self.by_cell[k] = Cellwise(support, projections, sums[residuals].copy())


class Screen:
    """Every pair that the rules leave open, with a rough gain for its best candidate.

    A pair is known by its position in an array of parents by inputs.
    """

    def __init__(self, grid: Grid, rules: Rules) -> None:
        self._grid, self._rules = grid, rules
        self.parents: list[BasisFunction] = []
        self._positions: dict[BasisFunction, int] = {}
        self.is_open = np.empty((0, len(grid.knots)), dtype=bool)
        self._found = np.empty((0, len(grid.knots), 3))  # GAIN, CELL and LINE; see `score_pairs`
        self._is_used = np.empty((0, grid.n_cells), dtype=bool)  # the knots in the model
        self._allowed = np.empty((0, grid.n_cells), dtype=bool)  # by the spans
        self._supports = np.empty((0, grid.n_cells, SECOND + 1))
        self._due: set[int] = set()  # the parents whose gains are out of date
        self._change = 0.0  # the share of the RSS that has gone since all were measured
        self._n_terms = 0

    def follow(self, basis: Basis) -> None:
        """Take on the terms that the basis has gained."""
        grid, added = self._grid, basis.terms[self._n_terms :]
        if self._n_terms and added:
            gained = float(np.sum(basis.explained[self._n_terms :] ** 2))
            self._change += gained / (basis.rss + gained or 1.0)
        self._n_terms = len(basis.terms)
        if new := [term for term in added if self._rules.can_be_parent(term)]:
            self._due.update(range(len(self.parents), len(self.parents) + len(new)))
            self.parents += new
            self._positions = {parent: p for p, parent in enumerate(self.parents)}
            is_open = [self._rules.open_inputs(parent, len(grid.knots)) for parent in new]
            self.is_open = np.concatenate([self.is_open, is_open])
            self._found, self._is_used = (
                _longer(a, len(new)) for a in (self._found, self._is_used)
            )
        for term in added:
            factors = term.hinges
            for k, factor in enumerate(factors):  # a product is a child of each of its parts
                p = self._positions.get(BasisFunction(factors[:k] + factors[k + 1 :]))
                if p is not None:
                    self._due.add(p)
                    self._mark(p, factor)

    def forget_weights(self) -> None:
        self._supports, self._allowed = self._supports[:0], self._allowed[:0]
        self._change = math.inf

    def ranked(self, basis: Basis, afresh: bool = False) -> tuple[Integers, Floats]:
        """The open pairs from the most promising down, and their gains."""
        if self._change > (0.0 if afresh else _STALE):
            self._due, self._change = set(range(len(self.parents))), 0.0
        if self._due:
            self._measure(basis, sorted(self._due))
            self._due.clear()
        pairs = np.flatnonzero(self.is_open)
        gains = self._found[..., GAIN].ravel()[pairs]
        # In single precision, so that rounding cannot decide between equal pairs.
        order = (gains / -(basis.rss or 1.0)).astype(np.float32).argsort(kind="stable")
        return pairs[order], gains[order]

    def best_splits(
        self, pairs: Integers
    ) -> Iterator[tuple[int, BasisFunction, int, float | None, float, float]]:
        """Each pair with its parent, input, best knot, gain, and gain with no knot."""
        found = self._found.reshape(-1, 3)[pairs].tolist()
        for pair, (gain, cell, line_gain) in zip(pairs.tolist(), found, strict=True):
            p, j = divmod(pair, len(self._grid.knots))
            knots = self._grid.knots[j].searched
            knot = float(knots[int(cell)]) if cell < len(knots) else None
            yield pair, self.parents[p], j, knot, gain, line_gain

    def learn(self, gains: Mapping[tuple[BasisFunction, int], float]) -> None:
        """Put exact gains, by parent and input, in the place of rough ones."""
        for (parent, j), gain in gains.items():
            if parent in self._positions:
                self._found[self._positions[parent], j, GAIN] = gain

    def _mark(self, p: int, hinge: Factor) -> None:
        """Note a hinge under a parent. The grid's nearest knot stands for its own."""
        knots = self._grid.knots[hinge.variable].searched
        if type(hinge) is HingeFunction and len(knots):
            cell = int(knots[:-1].searchsorted(hinge.knot))
            cell -= cell > 0 and hinge.knot - knots[cell - 1] < knots[cell] - hinge.knot
            self._is_used[p, self._grid.cells.starts[hinge.variable] + cell] = True

    def _measure(self, basis: Basis, due: list[int]) -> None:
        """Find these parents' gains, by one pass over the rows."""
        grid, (rank, n_targets) = self._grid, basis.explained.shape
        n_known = len(self._supports)
        new = self.parents[n_known:]
        self._supports, self._allowed = (
            _longer(a, len(new)) for a in (self._supports, self._allowed)
        )
        partners, places = _in_tiles([basis.positions[self.parents[p]] for p in due]), np.array(due)
        n_tiles, noise = len(partners), basis.rss / basis.rows.n_samples / n_targets

        def measure(rows: Rows, inputs: slice) -> None:
            cells, n = _consecutive(grid.cells, inputs), inputs.stop - inputs.start
            residuals = range(rank + n_targets, rank + 2 * n_targets)
            groups = [(row, 0, n, k * n_tiles, n_tiles, -1) for k, row in enumerate(residuals)]
            groups += [(basis.positions[parent], 0, n, 0, 0, k) for k, parent in enumerate(new)]
            request = basis.program, basis.residuals, partners, np.array(groups)
            sweep = _Sweep(cells, *request, n_targets * n_tiles, len(new))
            histograms, supports = rows.sum_runs(_histograms, sweep)
            span = slice(*grid.cells.starts[[inputs.start, inputs.stop]])
            for p, support in enumerate(supports, n_known):
                self._admit(p, inputs, span, cells, support, rows.n_samples)
            gains, found = np.zeros((len(due), len(cells.knots))), np.empty((len(due), n, 3))
            known = places, self._supports, self._is_used, self._allowed, span.start
            for k in range(n_targets):
                screen_pairs(
                    histograms[k * n_tiles :], cells, *known, noise, gains[0].copy(), gains
                )
            best_cells(gains, cells.starts, found)
            self._found[places, inputs] = found

        size = n_targets * n_tiles + len(new)
        basis.rows.for_each(measure, batches(basis.rows, len(grid.knots), grid.n_cells, size))

    def _admit(
        self, p: int, inputs: slice, span: slice, cells: Cells, support: Floats, n_samples: float
    ) -> None:
        """Keep a new parent's support on some inputs, and which knots the spans allow it."""
        n_rows = float(support[: cells.starts[1], COUNT].sum())
        found = self._rules.spans_under(self.parents[p], n_rows, n_samples)
        spans = np.where(self._grid.is_spaced[inputs, None], found, _UNSPACED)
        scores.apply_spans(support, cells, spans, self._allowed[p, span])
        self._supports[p, span] = support[:, : SECOND + 1]
        if math.isnan(found[0]):
            self.is_open[p, inputs] &= ~self._grid.is_spaced[inputs]


def _longer(array: NDArray[Any], count: int) -> NDArray[Any]:
    """With so many more rows of zeros."""
    return (
        np.concatenate([array, np.zeros((count, *array.shape[1:]), array.dtype)])
        if count
        else array
    )


def batches(rows: Rows, n_inputs: int, n_cells: int, n_tiles: int) -> list[slice]:
    """Runs of inputs whose histograms stay in cache, and enough of them for any idle threads."""
    count = -(-n_tiles * n_cells * CELL_BYTES // rows.batch_bytes)
    if rows.n_idle_threads and rows.n_rows * n_inputs * n_tiles > _THREAD_WORTHY:
        count = -(-count // rows.n_threads) * rows.n_threads
    count = min(count, n_inputs)
    return [slice(*ends) for ends in pairwise(k * n_inputs // count for k in range(count + 1))]


def find_bins(shard: Shard, cells: Cells, dtype: np.dtype | None = None) -> Integers:
    """Each row's cell on each input."""
    n_rows = len(shard.weights)
    if dtype is None:
        # Each type compiles the kernels again, so single bytes are kept for long tables.
        narrowest = np.uint8 if n_rows > 40_000 else np.uint16
        dtype = np.promote_types(narrowest, np.min_scalar_type(np.diff(cells.starts).max() - 1))
    bins = np.zeros((len(cells.inputs), n_rows), dtype)
    assign_bins(shard.x, cells, bins)
    return bins


def _in_tiles(rows: list[int]) -> Integers:
    return np.array(rows + rows[-1:] * (-len(rows) % LANES), np.int64).reshape(-1, LANES)


def _consecutive(cells: Cells, inputs: slice) -> Cells:
    starts = cells.starts[inputs.start : inputs.stop + 1]
    span = slice(starts[0], starts[-1])
    by_input = cells.inputs[inputs], starts - starts[0], cells.pivots[inputs], cells.centres[inputs]
    return Cells(*by_input, cells.knots[span], cells.anchors[span])


def _histograms(shards: Iterable[Shard], sweep: _Sweep) -> Sums:
    """The sweep's histograms and supports."""
    cells, program, combinations, partners, groups, n_tiles, n_supports, has_bins = sweep
    both = aligned((n_tiles + n_supports) * len(cells.knots) * 2 * LANES)
    both.fill(0.0)
    both = both.reshape(-1, len(cells.knots), 2 * LANES)
    sums = both[:n_tiles], both[n_tiles:]
    n_values = sum(combinations.shape)
    room = Scratch(
        stack_scratch(n_values, BLOCK),
        scratch("lanes", len(partners), BLOCK + 2, LANES),
        np.empty(BLOCK, np.uint32),
        np.empty(BLOCK, np.uint32),
        np.empty(BLOCK),
        np.empty(BLOCK),
    )
    for shard in shards:
        assert shard.bins is not None
        bins = shard.bins, cells.inputs
        if not has_bins:
            bins = find_bins(shard, cells, shard.bins.dtype), np.arange(len(cells.inputs))
        rows = program.inputs(shard.x), shard.targets, shard.working_weights, shard.counts
        add_histograms(
            *rows, *bins, cells, program.code, combinations, partners, groups, room, *sums
        )
    return sums
