"""A close look at one parent and one input, at the knots that lie between two of the grid's."""

from collections.abc import Sequence

import numpy as np

from pymars._mars.search.basis import Basis, Projection
from pymars._mars.search.candidates import CandidateTable
from pymars._mars.search.grid import Grid
from pymars._mars.search.histograms import Sweep, window_histograms
from pymars._mars.search.plan import Plan, integrated
from pymars._mars.search.rules import Rules
from pymars._mars.search.split import Split
from pymars._model.factors import Factor, HingeFunction, Linear
from pymars._model.terms import BasisFunction, Terms
from pymars._numeric.arrays import Floats
from pymars._numeric.kernels.cells import FIRST, SECOND, WEIGHT
from pymars._numeric.kernels.simd import LANES


class Window:
    """One pass over the rows, which both finds the best knot and measures its terms."""

    def __init__(self, basis: Basis, parent: BasisFunction, grid: Grid) -> None:
        self._basis, self._parent, self._grid = basis, parent, grid
        terms = basis.terms if parent in basis.terms else (*basis.terms, parent)
        rank, n_targets = basis.explained.shape
        self._n_lanes, plan = rank + n_targets, Plan()
        residuals = range(len(terms) + n_targets, len(terms) + 2 * n_targets)
        plan.add(terms.index(parent), [*range(rank), *residuals])
        combinations = basis.combinations(basis.directions[:0], len(terms))
        request = Sweep(basis.compile(terms), combinations, plan.groups(), 1)
        self._moments, supports = basis.rows.sum_runs(window_histograms, grid.cells, request)
        self._support = supports[0]

    def best(self, rules: Rules) -> Split | None:
        basis, batch = self._basis, self._grid.whole
        table = CandidateTable(self._grid, rules, 1, *basis.explained.shape)
        table.parents.append(self._parent)
        products = integrated(self._moments, batch.cells)[: self._n_lanes]
        table.admit(batch, 0, basis, self._support, products)
        table.rescore(batch, len(basis.terms), freedom_penalty=0.0)
        proposal = table.best()
        return proposal.split if proposal else None

    def project(self, terms: Terms) -> Projection:
        """Measure the terms that are the parent times a factor, with no further pass.

        A factor is a straight line within each cell, so its products follow from the moments.
        """
        lines = self._lines([term.hinges[-1] for term in terms])
        moments = self._moments.reshape(len(self._moments), -1, LANES)
        products = lines.reshape(len(lines), -1) @ moments
        products = products.swapaxes(1, 2).reshape(-1, len(lines))[: self._n_lanes]
        squares = self._support[:, [[WEIGHT, FIRST], [FIRST, SECOND]]]
        weighted = lines[..., :1] * squares[:, 0] + lines[..., 1:] * squares[:, 1]
        gram = weighted.reshape(len(lines), -1) @ lines.reshape(len(lines), -1).T
        rank = len(self._basis.terms)
        return self._basis.project_from(terms, products[:rank], gram, products[rank:].T)

    def _lines(self, factors: Sequence[Factor]) -> Floats:
        """Each factor's value at the anchor of each cell, and its slope there."""
        cells = self._grid.cells
        lines = np.zeros((len(factors), len(cells.knots), 2))
        for line, factor in zip(lines, factors, strict=True):
            if isinstance(factor, HingeFunction):
                above = int(cells.knots.searchsorted(factor.knot)) + 1
                inside = slice(above, -1) if factor.direction > 0 else slice(above)
                origin, slope = factor.knot, factor.direction
            elif isinstance(factor, Linear):
                inside, origin, slope = slice(-1), factor.origin, 1
            else:
                line[-1, 0] = 1.0  # the flag for a gap
                continue
            line[-1, 0] = factor._in_gap
            line[inside, 0], line[inside, 1] = slope * (cells.anchors[inside] - origin), slope
        return lines
