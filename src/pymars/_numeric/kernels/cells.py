"""Histogram cells, and which of them each row falls in."""

from typing import NamedTuple

from pymars._numeric.arrays import Floats, Integers
from pymars._numeric.kernels.jit import kernel
from pymars._numeric.kernels.simd import sign_mask
from pymars._numeric.kernels.terms import BLOCK

# A parent's *support* in a cell: three moments of weight * parent^2 about the anchor, the number of
# rows where the parent is not zero, and how many of those lie exactly on the cell's knot.
WEIGHT, FIRST, SECOND, COUNT, TIED = range(5)


class Cells(NamedTuple):
    """The histogram cells of several inputs, laid end to end.

    An input with K knots has K + 2 cells: the intervals (t[k-1], t[k]], the interval above the
    last knot, and one for gaps. A categorical input has a cell for each level.
    """

    inputs: Integers  # (n,) which row of x
    starts: Integers  # (n + 1,) the first cell of each input
    pivots: Integers  # (n,) the first knot whose hinge is taken to the right; -1 for categories
    centres: Floats  # (n,) origin of the linear candidate
    knots: Floats  # (n_cells,) upper edge
    anchors: Floats  # (n_cells,) the edge about which moments are taken


@kernel()
def assign_bins(x: Floats, cells: Cells, bins: Integers) -> None:
    """Overwrite `bins[j, i]`, zero on entry, with row i's cell, counted from input j's first."""
    for j in range(len(cells.inputs)):
        column, out = x[cells.inputs[j]], bins[j]
        edges = cells.knots[cells.starts[j] : cells.starts[j + 1] - 1]
        for low in range(0, len(column), BLOCK):
            values, found = column[low : low + BLOCK], out[low : low + BLOCK]
            if cells.pivots[j] < 0:
                for i in range(len(values)):
                    found[i] = int(values[i])
                continue
            # A whole block bisects in step, and by sign bits: a comparison would become a branch,
            # mispredicted half the time.
            remaining = len(edges)
            while remaining > 1:
                half = remaining // 2
                probes = edges[half - 1 :]
                for i in range(len(values)):
                    found[i] += half & sign_mask(probes[found[i]] - values[i])
                remaining -= half
            for i in range(len(values)):
                if values[i] != values[i]:
                    found[i] = len(edges)
