"""A quadratic loss over a pool of terms, which fits any subset of them without the rows."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pymars._glm.newton import Expand, Expansion
from pymars._model.terms import BasisFunction, Terms
from pymars._numeric.arrays import Floats, Integers
from pymars._numeric.kernels.subsets import Pivots, eliminate, improve_subsets
from pymars._numeric.solver import column_norms, gram_factor, invert_triangle


class Subsets(NamedTuple):
    """The best terms of each size, from 1 up."""

    members: list[list[int]]  # positions in the pool
    coefficients: Floats  # (n_sizes, n_terms, n_outputs), with 0 for the terms left out
    losses: list[float]


@dataclass(frozen=True, eq=False)
class Quadratic:
    """`least + |scales * (explained - factor c)|^2`: least squares itself, or another loss nearby.

    The factors are upper triangular. There is one that all the outputs share, one for each, or one
    over all of them in turn.
    """

    pool: Terms
    factors: Floats
    explained: Floats  # (n_outputs, n_terms)
    scales: Floats  # (n_outputs, 1)
    least: float
    dispersions: Floats  # as in an `Expansion`
    curvatures: Floats
    n_fixed: int = 1  # the first terms, which are the last to be dropped

    @classmethod
    def of(cls, pool: Terms, coefficients: Floats, here: Expansion, n_fixed: int) -> "Quadratic":
        """From the expansion at some coefficients, (n_outputs, n_terms)."""
        factors = np.array([gram_factor(block) for block in here.hessian])
        gradients = here.gradient.reshape(len(factors), -1)
        whitened = np.array(
            [g @ invert_triangle(f) for g, f in zip(gradients, factors, strict=True)]
        )
        explained = (factors @ coefficients.reshape(len(factors), -1, 1))[..., 0] + whitened
        least = here.loss - float(np.vdot(whitened, whitened))
        scales = np.ones((len(coefficients), 1))
        explained = explained.reshape(coefficients.shape)
        return cls(
            pool, factors, explained, scales, least, here.dispersions, here.curvatures, n_fixed
        )

    @property
    def is_shared(self) -> bool:
        return self.factors.shape[:2] == (1, len(self.pool))

    @cached_property
    def positions(self) -> dict[BasisFunction, int]:
        return {term: position for position, term in enumerate(self.pool)}

    def expander(self, terms: Terms) -> Expand:
        factors = self.factors[:, :, self._slots(terms)]
        is_coupled = factors.shape[1] > len(self.pool)
        shape, scales = (
            ((1, -1, 1), 1.0) if is_coupled else ((len(self.scales), -1, 1), self.scales)
        )
        scales = np.reshape(scales, (-1, 1, 1))
        explained = self.explained.reshape(shape)
        hessian = scales**2 * (factors.swapaxes(1, 2) @ factors)

        def expand(coefficients: Floats, _: Floats | None) -> Expansion:
            left = scales * (explained - factors @ coefficients.reshape(shape))
            gradient = (scales * (factors.swapaxes(1, 2) @ left)).reshape(coefficients.shape)
            loss = self.least + float(np.vdot(left, left))
            return Expansion(loss, gradient, hessian, self.dispersions, self.curvatures)

        return expand

    def first(self, size: int) -> "Quadratic":
        """For the first terms of the pool alone, given a shared factor."""
        lost = float(np.sum((self.scales * self.explained[:, size:]) ** 2))
        return replace(self._block(slice(size)), least=self.least + lost)

    def shrunken(self, precisions: Floats) -> "Quadratic":
        """With `sum(precisions * c**2)` added, given them as (n_outputs, n_terms)."""
        roots, n_blocks = np.sqrt(precisions) / self.scales, len(self.factors)
        roots = roots[:1] if self.is_shared else roots.reshape(n_blocks, -1)
        size = roots.shape[1]
        q, factors = np.linalg.qr(np.hstack([self.factors, roots[:, None] * np.eye(size)]))
        explained = self.explained.reshape(n_blocks, -1, size) @ q[:, :size]
        explained = explained.reshape(self.explained.shape)
        lost = float(np.sum(self.scales**2 * (self.explained**2 - explained**2)))
        return replace(self, factors=factors, explained=explained, least=self.least + lost)

    def ranking(self) -> tuple[Terms, Floats]:
        """The terms as backward elimination ranks them, the last to go first, and their gains."""
        likeness, n_fixed = self if self.is_shared else self._shared(), self.n_fixed
        inverse = invert_triangle(likeness.factors[0] / column_norms(likeness.factors[0]))
        order, costs = np.empty(len(inverse[n_fixed:]), np.int64), np.empty(len(inverse[n_fixed:]))
        targets = np.ascontiguousarray(likeness.scales * likeness.explained)
        eliminate(np.array(inverse[n_fixed:], order="C"), targets, 0.0, order, costs)
        ranked = (*self.pool[:n_fixed], *(self.pool[n_fixed + m] for m in order[::-1]))
        return ranked, np.append(np.zeros(len(ranked) - len(costs)), costs[::-1])

    def nested(self, terms: Terms) -> Floats:
        """The best coefficients of the first 1, 2, ... terms, (n_sizes, n_terms, n_outputs)."""
        n_blocks, size, _ = self.factors.shape
        width, n_terms = size // len(self.pool), len(terms)
        slots = self._slots(terms).reshape(width, -1).T.ravel()  # term by term
        q, factors = np.linalg.qr(self.factors[:, :, slots])
        explained = self.explained.reshape(n_blocks, -1, size) @ q
        inverses = np.array([invert_triangle(factor) for factor in factors])
        solutions = (inverses[:, None] * explained[:, :, None]).cumsum(axis=3)
        solutions = solutions[..., width - 1 :: width].reshape(-1, n_terms, width, n_terms)
        return solutions.transpose(3, 1, 0, 2).reshape(n_terms, n_terms, -1)

    def _shared(self) -> "Quadratic":
        """A likeness with one shared factor, and the same minimum."""
        coefficients = self.nested(self.pool)[-1].T
        n_outputs, n_terms = coefficients.shape
        width = n_outputs // len(self.factors)
        hessian = (self.factors.swapaxes(1, 2) @ self.factors).reshape(
            -1, width, n_terms, width, n_terms
        )
        blocks = np.einsum("bkikj->bkij", hessian).reshape(n_outputs, n_terms, n_terms)
        factor = gram_factor((blocks / blocks[:, :1, :1]).mean(axis=0))
        scales = np.sqrt(blocks[:, 0, :1])
        return replace(self, factors=factor[None], explained=coefficients @ factor.T, scales=scales)

    def best_subsets(self, floor: float = 0.0) -> Subsets:
        """For a shared factor. Changes of loss below `floor` count as rounding.

        No size is worse than the first terms of the pool, or than backward elimination leaves it,
        and no exchange of a kept term for a dropped one improves it.
        """
        if self.n_fixed > 1 and len(self.pool) > 1:
            return self._after_fixed(floor)
        size, least = len(self.pool), max(self.least, 0.0)
        units = column_norms(self.factors[0])
        factor = self.factors[0] / units
        targets = np.ascontiguousarray(self.scales * self.explained)
        inverse = np.ascontiguousarray(invert_triangle(factor))
        order = np.empty(size - 1, np.int64)
        costs = np.empty(size - 1)
        eliminate(inverse[1:].copy(), targets, floor, order, costs)
        by_elimination, by_entry = (
            np.append(np.cumsum(losses)[::-1], 0.0)
            for losses in (costs, (targets**2).sum(axis=0)[:0:-1])
        )
        nested = np.tri(size, dtype=bool)
        is_first = by_entry < by_elimination * (1 - 1e-9) - floor
        eliminated = nested[:, np.argsort(np.append(0, order[::-1] + 1))]
        kept = np.ascontiguousarray(np.where(is_first[:, None], nested, eliminated))
        losses = np.where(is_first, by_entry, by_elimination)
        n_outputs = len(targets)

        state = Pivots(
            np.ones(size, dtype=bool),
            inverse,
            np.zeros((size, size)),
            np.zeros_like(targets),
            targets,
            np.empty(size),
            np.empty((size, n_outputs)),
        )
        solutions = np.empty((size, size, n_outputs))
        columns = np.ascontiguousarray(factor.T)
        improve_subsets(state, columns, least, floor, np.empty(size), kept, losses, solutions)
        members = [np.flatnonzero(flags).tolist() for flags in kept]
        losses = self.least + np.where(losses > floor, losses, 0.0)
        return Subsets(members, solutions / (units[:, None] * self.scales.T), losses.tolist())

    def _after_fixed(self, floor: float) -> Subsets:
        """The factor's lower block is the problem with the terms above it projected out."""
        size, factor = len(self.pool), self.factors[0]
        k = min(self.n_fixed, size) - 1
        rest = replace(self._block(slice(k, None)), n_fixed=1).best_subsets(floor)
        coefficients = np.zeros((size, size, len(self.explained)))
        coefficients[k:, k:] = rest.coefficients
        for n, row in enumerate(coefficients, 1):
            above = slice(min(n, k))
            left = self.explained.T[above] - factor[above] @ row
            row[above] = invert_triangle(factor[above, above]) @ left
        firsts = range(1, k + 1)
        members = [[*range(k), *(k + m for m in subset)] for subset in rest.members]
        losses = [self.first(n).least for n in firsts] + rest.losses
        return Subsets([list(range(n)) for n in firsts] + members, coefficients, losses)

    def _block(self, terms: slice) -> "Quadratic":
        factors, explained = self.factors[:, terms, terms], self.explained[:, terms]
        return replace(self, pool=self.pool[terms], factors=factors, explained=explained)

    def _slots(self, terms: Terms) -> Integers:
        members = np.array([self.positions[term] for term in terms])
        width = self.factors.shape[1]
        return np.ravel(members + np.arange(0, width, len(self.pool))[:, None])
