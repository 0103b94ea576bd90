"""Rows that come in groups, whose errors are correlated, and so say less than their number.

A useless term x takes one dispersion off the loss of independent rows. Where the errors within a
group are correlated by r, it takes its *design effect* (Moulton, 1986):

    1 + r (m - 1),   m = sum over groups of (the group's sum of x)^2 / sum of x^2,   for x centred

m is a group's size for a term that is constant within groups, and 1 for one that ignores them.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from pymars._data.rows import N_CLUSTERS, Rows, Shard, Sums
from pymars._glm.sums import Point, term_totals
from pymars._model.equation import Compiler, Program
from pymars._model.jumps import tabled_input
from pymars._model.terms import INTERCEPT, BasisFunction, Terms
from pymars._numeric.arrays import Floats
from pymars._numeric.criterion import SEARCH_PENALTY

_ALONE = 1.05  # rows to a group, below which the groups are no more than chance collisions


@dataclass(frozen=True, eq=False)
class Clusters:
    rows: Rows
    compile: Compiler
    correlation: float = 1.0
    _sizes: dict[BasisFunction, float] = field(default_factory=dict)  # each term's m

    @classmethod
    def of(cls, rows: Rows, compile: Compiler) -> "Clusters | None":
        """None if nearly every row is a group of its own."""
        clusters = cls(rows, compile)
        return clusters if clusters.sizes((INTERCEPT,))[0] > _ALONE else None

    def sizes(self, terms: Terms) -> Floats:
        if new := tuple(term for term in dict.fromkeys(terms) if term not in self._sizes):
            program = self.compile(new)
            means = self.rows.sum(term_totals, program)[0] / self.rows.n_samples
            means *= [term != INTERCEPT for term in new]
            by_group, squares = self.rows.sum(_term_sums, program, means)
            sizes = (by_group**2).sum(axis=1) / squares.clip(1e-300)
            self._sizes.update(zip(new, sizes.tolist(), strict=True))
        return np.array([self._sizes[term] for term in terms])

    def design_effects(self, terms: Terms) -> Floats:
        """None is under 1, so that groups never make a term cheaper."""
        return 1 + self.correlation * (self.sizes(terms) - 1).clip(0)

    def excess(self, terms: Terms) -> float:
        """A model's mean design effect less 1, with each term weighed by what it is charged."""
        if len(terms) == 1:
            return 0.0
        freedoms = [sum(factor._freedom for factor in term.hinges) for term in terms[1:]]
        charges = [
            1 + SEARCH_PENALTY * (tabled_input(t) is None) + f
            for t, f in zip(terms[1:], freedoms, strict=True)
        ]
        return float(np.average(self.design_effects(terms[1:]), weights=charges)) - 1

    def at(self, terms: Terms, point: Point) -> "Clusters":
        """With the correlation that is left by a fit, allowing for what its terms have absorbed."""
        by_group, squares = self.rows.sum(_error_sums, point)
        sizes, n_samples = self.sizes(terms), self.rows.n_samples
        left = (1 - sizes.sum() / n_samples) / max(1 - len(terms) / n_samples, 1e-9)
        if left <= 0 or not squares.sum():
            return replace(self, correlation=1.0)
        design_effect = ((by_group**2).sum(axis=1) / squares.clip(1e-300)).mean() / left
        return replace(self, correlation=float(np.clip((design_effect - 1) / (sizes[0] - 1), 0, 1)))


def _term_sums(shard: Shard, program: Program, means: Floats) -> Sums:
    return _by_group(shard, program.design(shard.x) - means[:, None])


def _error_sums(shard: Shard, point: Point) -> Sums:
    return _by_group(shard, point.at(shard)[1].gradient)


def _by_group(shard: Shard, values: Floats) -> Sums:
    """For each row of `values`, each group's weighted sum, and the sum of squares."""
    assert shard.clusters is not None
    places, signs = np.abs(shard.clusters).astype(np.intp) - 1, np.sign(shard.clusters)
    values = values * shard.weights
    sums = np.array([np.bincount(places, signs * row, N_CLUSTERS) for row in values], np.float64)
    return sums, values**2 @ (1 / shard.counts)
