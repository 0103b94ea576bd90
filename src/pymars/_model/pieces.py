"""The pieces of some terms, and their moments over the training rows.

A piece is what is left of a term with the factors on some of its inputs taken out. Averaging a term
over those inputs leaves a multiple of that piece, so effects, Shapley values and Sobol indices all
follow from the mean products of pieces, with no rows.
"""

from functools import cached_property, lru_cache
from itertools import combinations
from typing import NamedTuple

import numpy as np

from pymars._model.terms import BasisFunction, Terms
from pymars._numeric.arrays import Flags, Floats

Inputs = tuple[int, ...]  # positions of columns, sorted

_MAX_PIECES = 20_000  # counted with repeats; their number doubles with each degree


def inputs_of(term: BasisFunction) -> Inputs:
    return tuple(sorted(term._variables))


@lru_cache(maxsize=4096)
def subsets_of(inputs: Inputs) -> tuple[Inputs, ...]:
    """From the empty one up to the whole."""
    return tuple(subset for size in range(len(inputs) + 1) for subset in combinations(inputs, size))


def piece_of(term: BasisFunction, inputs: Inputs) -> BasisFunction:
    return BasisFunction([factor for factor in term.hinges if factor.variable in inputs])


class Pieces:
    """The terms themselves come first in `terms`."""

    def __init__(self, terms: Terms) -> None:
        self.positions = {term: position for position, term in enumerate(terms)}
        for term in (term for term in terms if term.degree > 1):
            for inputs in subsets_of(inputs_of(term))[1:-1]:
                self.positions.setdefault(piece_of(term, inputs), len(self.positions))
        self.terms = tuple(self.positions)
        self.by_inputs: dict[Inputs, list[int]] = {}
        for position, piece in enumerate(self.terms):
            self.by_inputs.setdefault(inputs_of(piece), []).append(position)

    @staticmethod
    def are_few(terms: Terms) -> bool:
        return sum(2**term.degree for term in terms) <= _MAX_PIECES

    def within(self, inputs: Inputs) -> list[int]:
        """The pieces that read no other input, the constant first."""
        return [m for subset in subsets_of(inputs) for m in self.by_inputs[subset]]

    def position(self, m: int, inputs: Inputs) -> int:
        """That of the piece which keeps these inputs, from the one at position m."""
        return self.positions[piece_of(self.terms[m], inputs)]

    @cached_property
    def stored(self) -> Flags:
        """The products that are ever needed: those within the inputs of one term, once each."""
        is_within = np.zeros((len(self.by_inputs), len(self.terms)), dtype=np.float32)
        cells = [(k, m) for k, inputs in enumerate(self.by_inputs) for m in self.within(inputs)]
        is_within[tuple(np.array(cells).T)] = 1
        return np.triu(is_within.T @ is_within > 0)


class PieceMoments(NamedTuple):
    pieces: Pieces
    products: Floats  # means, with 0 for any that is never needed; the first row is the pieces' own

    @classmethod
    def unpacked(cls, terms: Terms, stored: Floats) -> "PieceMoments":
        pieces = Pieces(terms)
        products = np.zeros(pieces.stored.shape)
        products[pieces.stored] = products.T[pieces.stored] = stored
        return cls(pieces, products)

    def restricted(self, terms: Terms) -> "PieceMoments":
        pieces = Pieces(terms)
        kept = [self.pieces.positions[piece] for piece in pieces.terms]
        return PieceMoments(pieces, self.products[np.ix_(kept, kept)])

    def factor_products(self, members: list[int], variable: int) -> Floats:
        """The mean products of these terms' factors on one input, with 1 for a term without."""
        positions = [self.pieces.position(m, (variable,)) for m in members]
        return self.products[np.ix_(positions, positions)]
