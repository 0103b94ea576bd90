"""The candidate knots and levels of all the inputs, laid out as histogram cells."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from pymars._data.columns import Column
from pymars._mars.search.knots import Knots
from pymars._numeric.arrays import Floats
from pymars._numeric.kernels.cells import Cells

NO_KNOTS = Knots(np.empty(0))


class Batch(NamedTuple):
    """Consecutive inputs of a grid, to be swept together."""

    cells: Cells
    inputs: slice  # their positions in the grid
    place: slice  # and those of their cells


class Grid:
    """Cells for some inputs: all of them, or one that is being looked at closely."""

    def __init__(
        self, columns: Sequence[Column], inputs: Sequence[int], knots: Sequence[Knots]
    ) -> None:
        self.columns = columns
        self.inputs = list(inputs)
        self.knots = knots
        layouts = [
            _lay_out(columns[j], offered.searched) for j, offered in zip(inputs, knots, strict=True)
        ]
        pivots, centres, edges, anchors = zip(*layouts, strict=True)
        self.sizes = np.array([len(laid_out) for laid_out in edges])
        self.starts: list[int] = [0, *np.cumsum(self.sizes).tolist()]
        self.cells = Cells(
            np.array(inputs, dtype=np.int64),
            np.array(self.starts, dtype=np.int64),
            np.array(pivots, dtype=np.int64),
            np.array(centres, dtype=np.float64),
            np.concatenate(edges),
            np.concatenate(anchors),
        )
        self.spaced = np.array([offered.spaced for offered in knots])
        self.repeating = [
            k for k, j in enumerate(inputs) if columns[j].only_repeats or not knots[k].has_line
        ]
        self.whole = Batch(self.cells, slice(0, len(inputs)), slice(0, self.n_cells))
        self._batches = {1: [self.whole]}

    @property
    def n_cells(self) -> int:
        return self.starts[-1]

    def cells_of(self, j: int) -> slice:
        return slice(self.starts[j], self.starts[j + 1])

    def batches(self, count: int) -> list[Batch]:
        """The inputs in at most `count` runs of about equal length."""
        count = min(count, len(self.inputs))
        if count not in self._batches:
            bounds = [k * len(self.inputs) // count for k in range(count + 1)]
            self._batches[count] = [self._batch(first, last) for first, last in pairwise(bounds)]
        return self._batches[count]

    def _batch(self, first: int, last: int) -> Batch:
        inputs, starts, pivots, centres, knots, anchors = self.cells
        origin, end = self.starts[first], self.starts[last]
        cells = Cells(
            inputs[first:last],
            starts[first : last + 1] - origin,
            pivots[first:last],
            centres[first:last],
            knots[origin:end],
            anchors[origin:end],
        )
        return Batch(cells, slice(first, last), slice(origin, end))


def _lay_out(column: Column, knots: Floats) -> tuple[int, float, Floats, Floats]:
    """One input's pivot, centre, upper edges and anchors."""
    if column.is_categorical:
        nothing = np.zeros(len(column.levels) + 1)
        return -1, 0.0, nothing, nothing
    pivot = int(knots.searchsorted(column.low / 2 + column.high / 2))
    # Each cell is anchored at its edge nearer the pivot, which is where its hinges start.
    middle = knots[max(pivot - 1, 0)] if len(knots) else column.median
    anchors = np.concatenate([knots[:pivot], [middle], knots[pivot:], [0.0]])
    return pivot, column.median, np.concatenate([knots + 0.0, [np.inf, np.nan]]), anchors
