"""The average of many models, which is more accurate than any of them but far too long to read."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from pymars._model.equation import Equation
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
    is_curved: bool  # whether it rests mostly on searches that had powers

    @property
    def used(self) -> list[int]:
        return sorted({j for member in self.members for equation in member for j in equation.used})

    @property
    def degree(self) -> int:
        terms = (term for member in self.members for equation in member for term in equation.terms)
        return max(term.degree for term in terms)

    def linear(self, table: Floats) -> Floats:
        def predict(equation: Equation) -> Floats:
            return equation.linear(equation.prepare(table, warn=False))

        return robust_mean([sum(map(predict, member)) for member in self.members])


def robust_mean(predictions: Sequence[Any]) -> Floats:
    """The members' mean, less the highest and the lowest, either of which may have blown up."""
    trimmed = np.sort(predictions, axis=0)[1:-1] if len(predictions) > 3 else predictions
    return np.asarray(np.mean(trimmed, axis=0))
