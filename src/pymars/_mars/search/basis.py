"""The least-squares fit of the targets on the terms so far.

The orthonormal basis is never stored. Each of its columns is kept as a combination of the terms,
which the kernels evaluate as they go.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from pymars._data.rows import Rows
from pymars._glm.sums import products, symmetrised
from pymars._model.equation import Compiler, Program
from pymars._model.terms import BasisFunction, Terms
from pymars._numeric.arrays import Floats
from pymars._numeric.kernels.subsets import orthonormalise

CANCELLED = 1e-6  # a difference this much smaller than its parts is measured again


@dataclass(frozen=True, eq=False)
class Basis:
    rows: Rows
    compile: Compiler
    terms: Terms  # linearly independent
    directions: Floats  # (M, M) row k is the k-th unit column, as a combination of the terms
    explained: Floats  # (M, n_targets) the targets' component along each unit column
    rss: float
    measured_rss: float  # that of the residuals which were last taken from the rows

    @classmethod
    def of(cls, rows: Rows, compile: Compiler, terms: Terms, n_targets: int) -> "Basis":
        """The basis of those terms that are independent of the ones before them."""
        empty = cls(rows, compile, (), np.empty((0, 0)), np.empty((0, n_targets)), 0.0, 0.0)
        return empty.extension(terms).accepted()

    @cached_property
    def positions(self) -> dict[BasisFunction, int]:
        return {term: position for position, term in enumerate(self.terms)}

    @cached_property
    def residuals(self) -> Floats:
        """As combinations of the terms and the targets, for the kernels."""
        return self.combinations(self.directions[:0], len(self.terms))

    @cached_property
    def program(self) -> Program:
        return self.compile(self.terms)

    @cached_property
    def coefficients(self) -> Floats:
        return self.directions.T.dot(self.explained)

    @property
    def is_precise(self) -> bool:
        return self.rss > CANCELLED * self.measured_rss

    def combinations(self, columns: Floats, n_terms: int) -> Floats:
        """Kernel combinations for some columns and then the residuals, in a program of `n_terms`
        terms that begins with the basis's.
        """
        n_targets = self.explained.shape[1]
        combinations = np.zeros((len(columns) + n_targets, n_terms + n_targets))
        combinations[: len(columns), : columns.shape[1]] = columns
        combinations[len(columns) :, : len(self.terms)] = -self.coefficients.T
        for k in range(n_targets):
            combinations[len(columns) + k, n_terms + k] = 1.0
        return combinations

    def refitted(self, rows: Rows | None = None) -> "Basis":
        """Fit the residuals again from the rows, which may have new targets but not weights."""
        basis = replace(self, rows=rows or self.rows)
        for _ in range(3):
            basis = basis.project(()).basis
            if basis.is_precise:
                break
        return basis

    def extension(self, terms: Terms) -> "Extension":
        return self.project(terms).extension(range(len(terms)))

    def project(self, terms: Terms, earlier: "Projection | None" = None) -> "Projection":
        """Measure from the rows some new terms, or what an earlier projection left of them."""
        n_old, n_new = len(self.terms), len(terms)
        program = self.compile(self.terms + terms)
        # The kernel's stack has the terms, the targets, any earlier columns and then the residuals.
        n_sources = program.n_terms + self.explained.shape[1]
        if earlier is None:
            columns, first = _new_columns(n_old, n_new), n_old if n_new else n_sources
            combinations = self.combinations(columns[:0], program.n_terms)
        else:
            columns, first = earlier.columns, n_sources
            combinations = self.combinations(columns, program.n_terms)
        (sums,) = self.rows.sum(products, program, combinations, first)
        if first < n_sources:
            targets = range(program.n_terms, n_sources)
            sums = np.delete(np.delete(sums, targets, 0), [k - first for k in targets], 1)
        raw = symmetrised(sums[len(sums) - sums.shape[1] :])
        overlaps = self.directions.dot(sums[:n_old])
        left = raw - overlaps.T.dot(overlaps)
        # What the residuals still have along the basis is rounding, or the mark of new targets.
        explained = self.explained + overlaps[:, n_new:]
        norms = raw.diagonal().tolist()
        rss = max(0.0, sum(left.diagonal()[n_new:].tolist()))
        measured = sum(norms[n_new:])
        return Projection(
            Basis(self.rows, self.compile, self.terms, self.directions, explained, rss, measured),
            terms,
            self._outside(columns, overlaps[:, :n_new]),
            np.array(norms[:n_new]) if earlier is None else earlier.norms,
            left[:n_new, :n_new].copy(),
            left[:n_new, n_new:],
            is_repeat=earlier is not None,
        )

    def _outside(self, columns: Floats, overlaps: Floats) -> Floats:
        """Combinations of terms, less their parts along the unit columns."""
        columns = columns.copy()
        columns[:, : len(self.terms)] -= overlaps.T.dot(self.directions)
        return columns


@lru_cache(maxsize=256)
def _new_columns(n_old: int, n_new: int) -> Floats:
    return np.eye(n_new, n_old + n_new, n_old)


class Projection(NamedTuple):
    """New terms with the basis projected out. Any subset of them can then join it."""

    basis: Basis
    terms: Terms
    columns: Floats  # each new term's part outside the basis, as a combination of old and new terms
    norms: Floats  # the terms' squared norms before projection
    gram: Floats  # of `columns`
    with_residuals: Floats  # their inner products with the residuals
    is_repeat: bool = False

    def repeated(self) -> "Projection":
        """Measured again. Twice is enough: the columns are now nearly orthogonal to the basis."""
        return self.basis.project(self.terms, self)

    def extension(self, positions: Sequence[int]) -> "Extension":
        """What the terms at these positions would bring."""
        order = np.array(positions, np.int64)
        units = np.zeros((len(order), len(self.terms)))
        n_kept, least = orthonormalise(self.gram, self.norms, order, units)
        if least < CANCELLED and not self.is_repeat:
            return self.repeated().extension(positions)
        kept, units = order.tolist()[:n_kept], units[:n_kept]
        explained = units.dot(self.with_residuals)
        terms = tuple([self.terms[k] for k in kept])
        return Extension(self, terms, kept, units, explained, float(np.vdot(explained, explained)))


class Extension(NamedTuple):
    """Some of a projection's terms, which all raise the rank."""

    projection: Projection
    terms: Terms
    positions: list[int]  # in the projection
    units: Floats  # the new unit columns, as combinations of the projection's columns
    explained: Floats
    gain: float  # the fall in RSS

    def accepted(self) -> Basis:
        """The basis with these terms."""
        old = self.projection.basis
        combinations = self.units.dot(self.projection.columns)
        n_old, terms = len(old.terms), old.terms + self.terms
        directions = np.zeros((len(terms), len(terms)))
        directions[:n_old, :n_old] = old.directions
        directions[n_old:] = combinations.take(
            [*range(n_old), *(n_old + k for k in self.positions)], 1
        )
        explained = np.concatenate([old.explained, self.explained])
        rss = old.rss - self.gain
        basis = Basis(old.rows, old.compile, terms, directions, explained, rss, old.measured_rss)
        return basis if basis.is_precise else basis.refitted()
