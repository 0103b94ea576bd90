"""Split an equation into effects that do not depend on how it is written.

A main effect holds all that its input does on average, and an interaction only the rest. This is
Hooker's (2007) functional ANOVA, in two steps.

1. Centring every factor splits the equation as if the inputs were independent.
2. Correlated inputs leave corners without rows, where that split can be wild. So from the highest
   order down, each interaction is regressed on lower-order functions over the training rows, and
   hands its fitted part down to them.

The regressors on some inputs are the shapes that the equation itself takes along those inputs as
the others vary. They belong to the function, and so do the effects.

A piece is what is left of a term with the factors on some of its inputs taken out. Averaging a term
over those inputs leaves a multiple of that piece, so effects, Shapley values and Sobol indices all
follow from the mean products of pieces, with no rows.
"""

import math
from functools import cached_property, lru_cache
from itertools import combinations
from typing import NamedTuple

import numpy as np

from pymars._model.equation import Equation
from pymars._model.terms import BasisFunction, Terms
from pymars._numeric.arrays import Flags, Floats

Inputs = tuple[int, ...]  # positions of columns, sorted

_MAX_PIECES = 20_000  # counted with repeats; their number doubles with each degree
_NEGLIGIBLE = 1e-9  # share of the equation's variance; a shape with less is taken for rounding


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


class Function(NamedTuple):
    """One part of an equation, with a mean of 0 over the training rows."""

    equation: Equation
    spread: float  # its standard deviation there, pooled over the outputs


def purified(equation: Equation, moments: PieceMoments) -> dict[Inputs, Function]:
    """A function for each set of inputs that lies within some term: main effects first."""
    (pieces, products), n_terms = moments, len(equation.terms)
    means, groups = products[0], pieces.by_inputs
    covariance = products - np.outer(means, means)
    expand, centre = _centring(moments)
    # Coefficients of the pieces with every factor centred, which each belong to one function.
    shares = centre[:, :n_terms] @ equation.coefficients
    sets = sorted(filter(None, groups), key=lambda inputs: (len(inputs), inputs))

    def local(inputs: Inputs) -> tuple[list[int], Floats, Floats]:
        within, members = pieces.within(inputs), groups[inputs]
        return (
            within,
            covariance[np.ix_(within, within)],
            expand[np.ix_(within, members)] @ shares[members],
        )

    variances = sum(
        (weights * (gram @ weights)).sum(axis=0) for _, gram, weights in map(local, sets)
    )
    relative = equation.coefficients / np.sqrt(np.where(variances > 0, variances, 1.0))
    shapes = {inputs: _shapes(moments, relative, inputs) for inputs in sets}
    functions = {}
    for inputs in reversed(sets):
        within, gram, weights = local(inputs)
        if lower := subsets_of(inputs)[1:-1]:
            blocks = [expand[np.ix_(within, groups[v])] @ shapes[v] for v in lower]
            regressors = np.hstack(blocks)
            normal = regressors.T @ gram @ regressors + _NEGLIGIBLE * np.eye(regressors.shape[1])
            fitted = np.linalg.solve(normal, regressors.T @ gram @ weights)
            weights -= regressors @ fitted
            ends = np.cumsum([block.shape[1] for block in blocks])[:-1]
            for v, part in zip(lower, np.split(fitted, ends), strict=True):
                shares[groups[v]] += shapes[v] @ part
        weights[0] -= means[within] @ weights
        spread = math.sqrt(max(0.0, np.vdot(weights, gram @ weights) / weights.shape[1]))
        terms = tuple(pieces.terms[m] for m in within)
        functions[inputs] = Function(Equation(equation.columns, terms, weights), spread)
    return {inputs: functions[inputs] for inputs in sets}


def _centring(moments: PieceMoments) -> tuple[Floats, Floats]:
    """Each centred piece as a sum of plain ones, by column, and each plain one of centred ones."""
    pieces, means = moments.pieces, moments.products[0]
    expand, centre = np.zeros((2, len(means), len(means)))
    for m, piece in enumerate(pieces.terms):
        factor_means = {j: means[pieces.position(m, (j,))] for j in inputs_of(piece)}
        for kept in subsets_of(tuple(factor_means)):
            rest = [factor_means[j] for j in factor_means if j not in kept]
            position = pieces.position(m, kept)
            centre[position, m] = math.prod(rest)
            expand[position, m] = math.prod(rest) * (-1) ** len(rest)
    return expand, centre


def _shapes(moments: PieceMoments, coefficients: Floats, inputs: Inputs) -> Floats:
    """Combinations of the centred pieces on these inputs, scaled by how much of each is used.

    They are a root of the second moments of those pieces' coefficients, as the other inputs vary.
    """
    pieces = moments.pieces
    members = [m for m in range(len(coefficients)) if set(inputs) <= {*pieces.terms[m].variables}]
    second = coefficients[members] @ coefficients[members].T
    for j in {j for m in members for j in pieces.terms[m].variables}.difference(inputs):
        second *= moments.factor_products(members, j)
    holds = np.equal.outer(pieces.by_inputs[inputs], [pieces.position(m, inputs) for m in members])
    second = holds @ second @ holds.T
    sizes = np.sqrt(np.maximum(second.diagonal(), 0.0))
    sizes[sizes == 0] = 1.0
    values, vectors = np.linalg.eigh(second / sizes / sizes[:, None])
    is_kept = values > 1e-13  # the rest are rounding
    return np.asarray(sizes[:, None] * vectors[:, is_kept] * np.sqrt(values[is_kept]))
