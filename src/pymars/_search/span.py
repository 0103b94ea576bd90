"""The least-squares fit of the targets on the terms so far.

The orthonormal basis is never stored. Each of its columns is kept as a mix of the terms, which
the kernels evaluate as they go.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pymars._core.arrays import Floats
from pymars._kernels.triangles import orthonormalise
from pymars._model.program import Compiler, Program
from pymars._model.terms import BasisFunction, Terms
from pymars._rows import sums
from pymars._rows.rows import Rows

_CANCELLED = 1e-6  # a difference this much smaller than its parts is measured again


class Span(NamedTuple):
    rows: Rows
    compile: Compiler
    terms: Terms  # linearly independent
    directions: Floats  # (M, M) lower triangular; row k is the k-th unit column as a mix of terms
    explained: Floats  # (M, n_targets) the targets' component along each unit column
    rss: float
    measured_rss: float  # that of the residuals which were last taken from the rows

    @classmethod
    def of(cls, rows: Rows, compile: Compiler, terms: Terms, n_targets: int) -> "Span":
        """The span of those terms that are independent of the ones before them."""
        empty = cls(rows, compile, (), np.empty((0, 0)), np.empty((0, n_targets)), 0.0, 0.0)
        return empty.probe(terms).extended(range(len(terms)))

    @property
    def program(self) -> Program:
        return self.compile(self.terms)

    @property
    def coefficients(self) -> Floats:
        return self.directions.T @ self.explained

    @property
    def is_precise(self) -> bool:
        return self.rss > _CANCELLED * self.measured_rss

    def mixes(self, columns: Floats, n_terms: int) -> Floats:
        """Kernel mixes for some columns and then the residuals, in a program of `n_terms` terms
        that begins with the span's.
        """
        n_targets = self.explained.shape[1]
        mixes = np.zeros((len(columns) + n_targets, n_terms + n_targets))
        mixes[: len(columns), : columns.shape[1]] = columns
        mixes[len(columns) :, : len(self.terms)] = -self.coefficients.T
        for k in range(n_targets):
            mixes[len(columns) + k, n_terms + k] = 1.0
        return mixes

    def refitted(self, rows: Rows | None = None) -> "Span":
        """Fit the residuals again from the rows, which may have new targets in the same metric."""
        span = self._replace(rows=rows or self.rows)
        for _ in range(3):
            span = span.probe(()).span
            if span.is_precise:
                break
        return span

    def probe(self, terms: Terms) -> "Probe":
        """Measure some new terms against the span, from the rows."""
        return self._measure(terms, None).settled()

    def probe_from(self, terms: Terms, with_old: Floats, gram: Floats, aligned: Floats) -> "Probe":
        """`probe`, given the terms' products with the old ones, each other and the residuals."""
        return self._project(terms, None, self.directions @ with_old, gram, aligned).settled()

    def _measure(self, terms: Terms, earlier: "Probe | None") -> "Probe":
        """Take from the rows the new terms, or what an earlier probe left of them."""
        n_old, n_new = len(self.terms), len(terms)
        columns = np.eye(n_new, n_old + n_new, n_old) if earlier is None else earlier.columns
        mixes = self.mixes(columns, n_old + n_new)
        program = self.compile(self.terms + terms)
        (products,) = self.rows.sum(sums.products, program, mixes, mixes.shape[1])
        raw, overlaps = sums.symmetrised(products[mixes.shape[1] :]), self.directions @ products[:n_old]
        # What the residuals still have along the span is rounding, or the mark of new targets.
        overlaps, unexplained = overlaps[:, :n_new], overlaps[:, n_new:]
        measured = float(raw[n_new:, n_new:].trace())
        rss = max(0.0, measured - float(np.vdot(unexplained, unexplained)))
        span = self._replace(explained=self.explained + unexplained, rss=rss, measured_rss=measured)
        aligned = raw[:n_new, n_new:] - overlaps.T @ unexplained
        return span._project(terms, earlier, overlaps, raw[:n_new, :n_new], aligned)

    def _project(
        self, terms: Terms, earlier: "Probe | None", overlaps: Floats, gram: Floats, aligned: Floats
    ) -> "Probe":
        n_old, n_new = overlaps.shape
        columns = np.eye(n_new, n_old + n_new, n_old) if earlier is None else earlier.columns.copy()
        columns[:, :n_old] -= overlaps.T @ self.directions
        norms = gram.diagonal().copy() if earlier is None else earlier.norms
        return Probe(self, terms, columns, norms, gram - overlaps.T @ overlaps, aligned)


class Probe(NamedTuple):
    """New terms with the span projected out. Any subset of them can then join it."""

    span: Span
    terms: Terms
    columns: Floats  # each new term's part outside the span, as a mix of old and new terms
    norms: Floats  # the terms' squared norms before projection
    gram: Floats  # of `columns`
    aligned: Floats  # their inner products with the residuals

    def settled(self) -> "Probe":
        """This probe, projected again if little was left. Twice is enough: the second time, the
        columns are nearly orthogonal to the span.
        """
        if self.terms and self.select(range(len(self.terms)))[2] < _CANCELLED:
            return self.span._measure(self.terms, self)
        return self

    def select(self, order: Sequence[int]) -> tuple[list[int], Floats, float]:
        """Of the terms at these positions, those that raise the rank, with their unit columns and
        the least share of a squared norm that survived.
        """
        units, kept = np.zeros((len(order), len(self.terms))), np.empty(len(order), np.int64)
        n_kept, least = orthonormalise(
            self.gram, self.norms, np.array(order, np.int64), units, kept
        )
        return kept[:n_kept].tolist(), units[:n_kept], least

    def offer(self, order: Sequence[int]) -> tuple[list[int], float]:
        """The positions that `select` keeps, and the fall in RSS that they bring."""
        kept, units, _ = self.select(order)
        explained = units.dot(self.aligned)
        return kept, float(np.vdot(explained, explained))

    def positions(self, terms: Sequence[BasisFunction]) -> list[int]:
        return [self.terms.index(term) for term in terms]

    def extended(self, order: Sequence[int]) -> Span:
        """The span with the terms that `select` keeps."""
        old, n_old = self.span, len(self.span.terms)
        kept, units, _ = self.select(order)
        mixes, explained = units @ self.columns, units @ self.aligned
        directions = np.zeros((n_old + len(kept),) * 2)
        directions[:n_old, :n_old] = old.directions
        directions[n_old:, :n_old] = mixes[:, :n_old]
        directions[n_old:, n_old:] = mixes[:, n_old:].take(kept, axis=1)
        span = old._replace(
            terms=old.terms + tuple(self.terms[k] for k in kept),
            directions=directions,
            explained=np.concatenate([old.explained, explained]),
            rss=old.rss - float(np.vdot(explained, explained)),
        )
        return span if span.is_precise else span.refitted()
