"""Exchange a least-squares fit's terms for their near relatives: a hinge turned round, or a line.

A search that expects little noise prefers a pair of hinges to a line, and pruning can then keep
only one of the pair, where the line would have done the work of both.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from pymars._core.arrays import Floats
from pymars._core.solver import gram_factor, invert_triangle
from pymars._model.columns import Column
from pymars._model.factors import HingeFunction, Linear
from pymars._model.terms import BasisFunction, Terms
from pymars._optimisers.objective import Fit, Objective
from pymars._search.rules import Rules

_DEPENDENT = 1e-7  # share of a term's squared length that the others must leave unexplained
_HELPS = 1e-4  # of the loss


def reshaped(objective: Objective, fit: Fit, columns: Sequence[Column], rules: Rules) -> Terms:
    """The fit's terms after every such exchange that helps, by one pass over the rows."""
    relatives = (own for term in fit.terms for own in _relatives(term, columns))
    pool = tuple(dict.fromkeys([*fit.terms, *filter(rules.accepts_term, relatives)]))
    if len(pool) == len(fit.terms):
        return fit.terms
    # A ridge would hide the dependence of a line on a pair of hinges.
    start = fit.start_for(pool).T
    here = replace(objective, ridge=None).expander(pool)(start, None)
    # The outputs' Hessians differ only in scale.
    gram, scales = here.hessian[0], np.sqrt(here.hessian[:, 0, :1] / here.hessian[0, 0, 0])
    crosses = (here.gradient / scales + scales * start @ gram).T
    members = list(range(len(fit.terms)))
    for _ in members:
        gains = _gains(gram, crosses, members)
        gains[: objective.n_fixed] = 0.0
        m, candidate = np.unravel_index(gains.argmax(), gains.shape)
        if not gains[m, candidate] > _HELPS * here.loss + objective.negligible:
            break
        members[m] = int(candidate)
    return tuple(pool[m] for m in members)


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
    parts, own = root @ whitened / sizes, root @ explained / sizes
    lengths = gram.diagonal() - (whitened**2).sum(axis=0) + parts**2
    pulls = crosses - whitened.T @ explained + parts[:, :, None] * own[:, None]
    lengths[lengths <= _DEPENDENT * gram.diagonal()] = np.inf
    gains = (pulls**2).sum(axis=2) / lengths - (own**2).sum(axis=1, keepdims=True)
    gains[:, members] = 0.0
    return np.asarray(gains)
