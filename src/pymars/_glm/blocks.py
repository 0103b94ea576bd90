"""Blocks of coefficients with a quadratic penalty: ridge regression, or a normal prior."""

import math
from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce

import numpy as np

from pymars._glm.newton import Expand, Expansion
from pymars._model.factors import CubicHinge, Factor, HingeFunction, Linear
from pymars._model.terms import BasisFunction, Terms
from pymars._numeric.arrays import Floats


class Block(ABC):
    """Adds `sum(precision * coefficient^2)` to the loss, over whichever terms belong to it."""

    @abstractmethod
    def precisions(self, terms: Terms) -> Floats:
        """(n_outputs, n_terms), with 0 for a term outside the block."""


@dataclass(frozen=True, eq=False)
class Shrinkage(Block):
    """A precision for each of some terms. Any other takes that of a searched term of its kind, so
    that a knot can move or be rounded.
    """

    of_terms: Mapping[BasisFunction, float]
    weak: frozenset[BasisFunction] = frozenset()  # those that no search chose
    by_output: Floats = field(default_factory=lambda: np.ones((1, 1)))  # a factor for each

    @cached_property
    def _of_kinds(self) -> dict[Hashable, float]:
        searched = (pair for pair in self.of_terms.items() if pair[0] not in self.weak)
        return {kind_of(term): precision for term, precision in searched if precision}

    def precisions(self, terms: Terms) -> Floats:
        known, kinds = self.of_terms, self._of_kinds
        found = [known[t] if t in known else kinds.get(kind_of(t), 0.0) for t in terms]
        return self.by_output * np.array(found)


def kind_of(term: BasisFunction) -> Hashable:
    """Terms of one kind read the same inputs, and their coefficients have the same units."""
    return frozenset((factor.variable, _has_units(factor)) for factor in term.hinges)


def natural_scale(term: BasisFunction, spreads: Floats) -> float:
    """The size of the term across one standard deviation of each input; 1/2 if it has no units."""
    return math.prod(spreads[f.variable] if _has_units(f) else 0.5 for f in term.hinges)


def _has_units(factor: Factor) -> bool:
    return type(factor) in (HingeFunction, CubicHinge, Linear)


def penalised(expand: Expand, blocks: Sequence[Block], terms: Terms) -> Expand:
    """The expansion of the loss plus the blocks' penalties on these terms."""
    if not blocks:
        return expand
    return with_penalty(expand, reduce(np.add, [block.precisions(terms) for block in blocks]))


def centred(expand: Expand, means: Floats, strength: float) -> Expand:
    """With `strength * (means @ coefficients)^2` added, for one output."""

    def expand_centred(coefficients: Floats, hessian: Floats | None) -> Expansion:
        here, level = expand(coefficients, hessian), float(coefficients[0] @ means)
        if here.hessian is not hessian:  # one that was handed in has it already
            hessian = here.hessian + strength * np.outer(means, means)
        loss, gradient = here.loss + strength * level**2, here.gradient - strength * level * means
        return here._replace(loss=loss, gradient=gradient, hessian=hessian)

    return expand_centred


def with_penalty(expand: Expand, shared: Floats) -> Expand:
    """Given precisions as (1 or n_outputs, n_terms)."""

    def expand_penalised(coefficients: Floats, hessian: Floats | None) -> Expansion:
        precisions = np.broadcast_to(shared, coefficients.shape)
        here, slopes = expand(coefficients, hessian), precisions * coefficients
        if here.hessian is not hessian:  # one that was handed in has the penalty already
            n_blocks, size, _ = here.hessian.shape
            hessian = here.hessian + precisions.reshape(n_blocks, -1, 1) * np.eye(size)
        costs = (slopes * coefficients).sum(axis=1)
        return here._replace(
            loss=here.loss + float(np.vdot(slopes, coefficients)),
            gradient=here.gradient - slopes,
            hessian=hessian,
            losses=None if here.losses is None else here.losses + costs,
        )

    return expand_penalised
