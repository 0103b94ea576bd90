"""Exchange a least-squares fit's terms for their near relatives: a hinge turned round, or a line.

A search that expects little noise prefers a pair of hinges to a line, and pruning can then keep
only one of the pair, where the line would have done the work of both.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import permutations

import numpy as np

from pymars._data.columns import Column
from pymars._glm.objective import Fit, Objective
from pymars._mars.search.rules import Rules
from pymars._model.factors import HingeFunction, Linear
from pymars._model.terms import BasisFunction, Terms
from pymars._numeric.arrays import Floats
from pymars._numeric.solver import gram_factor, invert_triangle

_DEPENDENT = 1e-7  # share of a term's squared length that the others must leave unexplained
_HELPS = 1e-4  # of the loss


def reshaped(objective: Objective, fit: Fit, columns: Sequence[Column], rules: Rules) -> Terms:
    """The fit's terms after every such exchange that helps, by one pass over the rows."""
    free = [term for term in fit.terms if rules.frozen.isdisjoint(term.variables)]
    relatives = (other for term in free for other in _relatives(term, columns))
    pool = tuple(dict.fromkeys([*fit.terms, *filter(rules.accepts_term, relatives)]))
    if len(pool) == len(fit.terms):
        return fit.terms
    # A ridge would hide the dependence of a line on a pair of hinges.
    start = fit.start_for(pool).T
    here = replace(objective, blocks=()).expander(pool)(start, None)
    # The outputs' Hessians differ only in scale.
    gram = here.hessian[0]
    scales = np.sqrt(here.hessian[:, 0, :1] / here.hessian[0, 0, 0])
    crosses = (here.gradient / scales + scales * start @ gram).T
    members = list(range(len(fit.terms)))
    for _ in members:
        gains = _gains(gram, crosses, members)
        gains[: objective.n_fixed] = 0.0
        if not (best := gains.max()) > _HELPS * here.loss + objective.negligible:
            break
        # Several exchanges often give the same fit, and rounding must not choose among them.
        m, candidate = np.argwhere(gains >= best * (1 - _HELPS))[0]
        members[m] = int(candidate)
    return tuple(pool[m] for m in _nearest_to_shorter(gram, crosses, members, objective.n_fixed))


def _nearest_to_shorter(
    gram: Floats, crosses: Floats, members: list[int], n_fixed: int
) -> list[int]:
    """Of the ways to write the same fit, the one with the term that costs least to drop.

    Beside a pair of hinges, which holds a line, any other hinge may point either way. One of those
    ways may have no use for the pair.
    """
    inverse = invert_triangle(gram_factor(gram[np.ix_(members, members)]))
    inverse = inverse @ inverse.T
    weights, coefficients = inverse @ gram[members], inverse @ crosses[members]
    is_spanned = (
        gram.diagonal() - (gram[members] * weights).sum(axis=0) < _DEPENDENT * gram.diagonal()
    )
    is_spanned[members] = False
    costs = (coefficients**2).sum(axis=1) / inverse.diagonal()
    best = members
    least = costs[n_fixed:].min(initial=np.inf) / 2
    for candidate in np.flatnonzero(is_spanned).tolist():
        combination = weights[:, candidate]
        is_involved = (
            combination**2 * gram.diagonal()[members] > _DEPENDENT * gram[candidate, candidate]
        )
        for m, k in permutations(n_fixed + np.flatnonzero(is_involved[n_fixed:]), 2):
            # With the candidate in the place of member m, this is the coefficient of member k.
            contrast = np.zeros(len(members))
            contrast[[k, m]] = 1, -combination[k] / combination[m]
            cost = ((contrast @ coefficients) ** 2).sum() / (contrast @ inverse @ contrast)
            if cost < least:
                best, least = [*members[:m], candidate, *members[m + 1 :]], cost * (1 - _HELPS)
    return best


def _relatives(term: BasisFunction, columns: Sequence[Column]) -> Iterator[BasisFunction]:
    for k, factor in enumerate(term.hinges):
        if type(factor) is HingeFunction:
            line = Linear(factor.variable, columns[factor.variable].low, factor.gap_fill)
            for other in (line, factor._changed(direction=-factor.direction)):
                yield BasisFunction([*term.hinges[:k], other, *term.hinges[k + 1 :]])


def _gains(gram: Floats, crosses: Floats, members: list[int]) -> Floats:
    """The fall in the loss if each member gives way to each term, (n_members, n_terms)."""
    root = invert_triangle(gram_factor(gram[np.ix_(members, members)]))
    whitened, explained = root.T @ gram[members], root.T @ crosses[members]
    sizes = np.linalg.norm(root, axis=1, keepdims=True)
    # Along what each member alone adds: the part of each term, and of the response.
    parts, fitted = root @ whitened / sizes, root @ explained / sizes
    lengths = gram.diagonal() - (whitened**2).sum(axis=0) + parts**2
    gradients = crosses - whitened.T @ explained + parts[:, :, None] * fitted[:, None]
    lengths[lengths <= _DEPENDENT * gram.diagonal()] = np.inf
    gains = (gradients**2).sum(axis=2) / lengths - (fitted**2).sum(axis=1, keepdims=True)
    gains[:, members] = 0.0
    return np.asarray(gains)
