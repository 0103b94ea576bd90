"""Lay out the products that a sweep is to take, and read them back."""

from collections.abc import Sequence

import numpy as np

from pymars._numeric.arrays import Floats
from pymars._numeric.kernels import scores
from pymars._numeric.kernels.cells import Cells
from pymars._numeric.kernels.simd import LANES
from pymars._numeric.kernels.sweep import Products


class Plan:
    """Collects the groups of a sweep."""

    def __init__(self) -> None:
        self._multipliers: list[int] = []
        self._partners: list[int] = []
        self._starts = [0]

    @property
    def n_lanes(self) -> int:
        return len(self._partners)

    def add(self, multiplier: int, partners: Sequence[int]) -> slice:
        """Multiply one row of the kernel's stack by others, and return their lanes."""
        first = self.n_lanes
        self._partners += [*partners, *[multiplier] * (-len(partners) % LANES)]
        self._multipliers.append(multiplier)
        self._starts.append(self.n_lanes // LANES)
        return slice(first, first + len(partners))

    def add_each(self, multipliers: Sequence[int], partners: Sequence[int]) -> slice:
        """A group for each multiplier, and all their lanes, each padded to whole tiles."""
        first = self.n_lanes
        for multiplier in multipliers:
            self.add(multiplier, partners)
        return slice(first, self.n_lanes)

    def groups(self) -> Products:
        partners = np.array(self._partners, np.int64).reshape(-1, LANES)
        return Products(
            np.array(self._multipliers, np.int64), np.array(self._starts, np.int64), partners
        )


def integrated(histograms: Floats, cells: Cells) -> Floats:
    """Each lane's inner product with each cell's candidate, (n_lanes, n_cells)."""
    products = np.empty((len(histograms) * LANES, len(cells.knots)))
    scores.integrate(histograms, cells, products)
    return products
