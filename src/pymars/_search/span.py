"""The least-squares fit of the targets on the terms so far.

The orthonormal basis is never stored. Each of its columns is kept as a mix of the terms, which
the kernels evaluate as they go.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from pymars._core.arrays import Floats
from pymars._kernels.triangles import orthonormalise
from pymars._model.program import Compiler, Program
from pymars._model.terms import Terms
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
        return empty.offer(terms).accepted()

    @property
    def program(self) -> Program:
        return self.compile(self.terms)

    @property
    def coefficients(self) -> Floats:
        return self.directions.T.dot(self.explained)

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

    def offer(self, terms: Terms) -> "Offer":
        return self.probe(terms).offers([range(len(terms))])[0]

    def probe(self, terms: Terms, earlier: "Probe | None" = None) -> "Probe":
        """Measure from the rows some new terms, or what an earlier probe left of them."""
        n_old, n_new = len(self.terms), len(terms)
        program = self.compile(self.terms + terms)
        columns = _new_columns(n_old, n_new) if earlier is None else earlier.columns
        mixes = self.mixes(columns, n_old + n_new)
        (products,) = self.rows.sum(sums.products, program, mixes, mixes.shape[1])
        raw = sums.symmetrised(products[mixes.shape[1] :])
        overlaps = self.directions.dot(products[:n_old])
        left = raw - overlaps.T.dot(overlaps)
        # What the residuals still have along the span is rounding, or the mark of new targets.
        explained = self.explained + overlaps[:, n_new:]
        norms = raw.diagonal().tolist()
        rss, measured = max(0.0, sum(left.diagonal()[n_new:].tolist())), sum(norms[n_new:])
        return Probe(
            Span(self.rows, self.compile, self.terms, self.directions, explained, rss, measured),
            terms,
            self._outside(columns, overlaps[:, :n_new]),
            np.array(norms[:n_new]) if earlier is None else earlier.norms,
            left[:n_new, :n_new].copy(),
            left[:n_new, n_new:],
            is_repeat=earlier is not None,
        )

    def probe_from(self, terms: Terms, with_old: Floats, gram: Floats, aligned: Floats) -> "Probe":
        """`probe`, given the terms' products with the old ones, each other and the residuals."""
        overlaps = self.directions.dot(with_old)
        columns = self._outside(_new_columns(*overlaps.shape), overlaps)
        left = gram - overlaps.T.dot(overlaps)
        return Probe(self, terms, columns, gram.diagonal().copy(), left, aligned)

    def _outside(self, columns: Floats, overlaps: Floats) -> Floats:
        """Mixes of terms, less their parts along the unit columns."""
        columns = columns.copy()
        columns[:, : len(self.terms)] -= overlaps.T.dot(self.directions)
        return columns


@lru_cache(maxsize=256)
def _new_columns(n_old: int, n_new: int) -> Floats:
    return np.eye(n_new, n_old + n_new, n_old)


class Probe(NamedTuple):
    """New terms with the span projected out. Any subset of them can then join it."""

    span: Span
    terms: Terms
    columns: Floats  # each new term's part outside the span, as a mix of old and new terms
    norms: Floats  # the terms' squared norms before projection
    gram: Floats  # of `columns`
    aligned: Floats  # their inner products with the residuals
    is_repeat: bool = False

    def offers(self, subsets: Sequence[Sequence[int]]) -> list["Offer"]:
        """What the terms at each list of positions would bring.

        If little of one lies outside the span, all are projected again. Twice is enough: the second
        time, the columns are nearly orthogonal to it.
        """
        offers = []
        for subset in subsets:
            order, units = np.array(subset, np.int64), np.zeros((len(subset), len(self.terms)))
            n_kept, least = orthonormalise(self.gram, self.norms, order, units)
            if least < _CANCELLED and not self.is_repeat:
                return self.span.probe(self.terms, self).offers(subsets)
            kept, units = order.tolist()[:n_kept], units[:n_kept]
            explained = units.dot(self.aligned)
            terms = tuple([self.terms[k] for k in kept])
            gain = float(np.vdot(explained, explained))
            offers.append(Offer(self, terms, kept, units, explained, gain))
        return offers


class Offer(NamedTuple):
    """Some of a probe's terms, which all raise the rank."""

    probe: Probe
    terms: Terms
    positions: list[int]  # in the probe
    units: Floats  # the new unit columns, as mixes of the probe's columns
    explained: Floats
    gain: float  # the fall in RSS

    def accepted(self) -> Span:
        """The span with these terms."""
        old, mixes = self.probe.span, self.units.dot(self.probe.columns)
        n_old, terms = len(old.terms), old.terms + self.terms
        directions = np.zeros((len(terms), len(terms)))
        directions[:n_old, :n_old] = old.directions
        directions[n_old:] = mixes.take([*range(n_old), *(n_old + k for k in self.positions)], 1)
        explained, rss = np.concatenate([old.explained, self.explained]), old.rss - self.gain
        span = Span(old.rows, old.compile, terms, directions, explained, rss, old.measured_rss)
        return span if span.is_precise else span.refitted()
