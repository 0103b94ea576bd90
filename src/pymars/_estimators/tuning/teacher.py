"""The average of many models, which is more accurate than any of them but far too long to read."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import log_expit, log_softmax, logsumexp

from pymars._model.equation import Equation
from pymars._model.jumps import Jump
from pymars._model.links import LOGIT, SOFTMAX, Link
from pymars._model.terms import Terms
from pymars._numeric.arrays import Floats

_DRAWS = 10


def choose_shares(gradient: Floats, hessian: Floats) -> Floats:
    """Draw models, with replacement, each the one that helps the average most (Caruana and others,
    2004). The held-out loss of shares w is `w' hessian w - 2 gradient'w`.
    """
    counts = np.zeros(len(gradient))
    for drawn in range(1, _DRAWS + 1):
        losses = (2 * hessian @ counts + hessian.diagonal()) / drawn - 2 * gradient
        counts[np.argmin(losses)] += 1
    return counts / _DRAWS


class Teacher(NamedTuple):
    members: Sequence[Sequence[Equation]]  # each predicts the sum of its equations
    link: Link
    is_curved: bool  # whether it rests mostly on searches that had powers

    @property
    def terms(self) -> Terms:
        return tuple(term for member in self.members for part in member for term in part.terms)

    @property
    def used(self) -> list[int]:
        return sorted({j for term in self.terms for j in term.variables})

    @property
    def degree(self) -> int:
        return max(term.degree for term in self.terms)

    @property
    def shared_steps(self) -> list[tuple[int, float]]:
        """The input and the place of each step that most members have."""
        votes: Counter[tuple[int, float]] = Counter()
        for member in self.members:
            factors = (f for part in member for term in part.terms for f in term.hinges)
            votes.update({(f.variable, f.knot) for f in factors if type(f) is Jump})
        return sorted(step for step, count in votes.items() if 2 * count > len(self.members))

    def linear(self, table: Floats) -> Floats:
        def predict(equation: Equation) -> Floats:
            return equation.linear(equation.prepare(table, warn=False))

        return averaged([sum(map(predict, member)) for member in self.members], self.link)


def averaged(predictions: Sequence[Any], link: Link) -> Floats:
    """The members' mean, less the highest and the lowest, either of which may have blown up.

    Probabilities cannot, and their own mean is never sure where one member has doubts.
    """
    if len(predictions) == 1:
        return np.asarray(predictions[0])
    if link == LOGIT:
        return np.asarray(
            logsumexp(log_expit(predictions), 0) - logsumexp(log_expit(np.negative(predictions)), 0)
        )
    if link == SOFTMAX:
        logs = logsumexp(log_softmax(predictions, -1), 0)
        return np.asarray(logs - logs.mean(axis=-1, keepdims=True))
    trimmed = np.sort(predictions, axis=0)[1:-1] if len(predictions) > 3 else predictions
    return np.asarray(np.mean(trimmed, axis=0))
