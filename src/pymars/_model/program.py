"""Translate terms into the arrays that the kernels run."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pymars._core.arrays import Floats
from pymars._kernels import terms as kernels
from pymars._model.columns import Column
from pymars._model.factors import (
    CubicHinge,
    Factor,
    HingeFunction,
    IsMissing,
    IsPresent,
    LevelSet,
    Linear,
    is_custom,
)
from pymars._model.terms import BasisFunction

_NOTHING = np.empty((0, 0))
_PREDICTED_ROWS = 4096


class Program(NamedTuple):
    """Terms ready to run on an encoded block `x`, C-contiguous, of shape (n_inputs, n_rows)."""

    code: kernels.Code
    custom: tuple[Factor, ...]  # evaluated in Python, and read by the kernels as further inputs

    @property
    def n_terms(self) -> int:
        return len(self.code.starts) - 1

    def inputs(self, x: Floats) -> Floats:
        """`x` with a further row for each custom factor."""
        if not self.custom:
            return x
        return np.vstack([x, *(evaluate_custom(factor, x) for factor in self.custom)])

    def design(self, x: Floats) -> Floats:
        """The terms' values, (n_terms, n_rows)."""
        values = np.empty((self.n_terms, x.shape[1]))
        kernels.stack_values(self.inputs(x), _NOTHING, 0, x.shape[1], self.code, _NOTHING, values)
        return values

    def predict(self, x: Floats, coefficients: Floats) -> Floats:
        """The weighted sums of the terms, (n_outputs, n_rows), given (n_terms, n_outputs)."""
        x, n_rows, mixes = self.inputs(x), x.shape[1], np.array(coefficients.T, order="C")
        values = kernels.scratch(self.n_terms + len(mixes), min(n_rows, _PREDICTED_ROWS))
        out = np.empty((len(mixes), n_rows))
        for low in range(0, n_rows, _PREDICTED_ROWS):
            high = min(low + _PREDICTED_ROWS, n_rows)
            kernels.stack_values(x, _NOTHING, low, high, self.code, mixes, values)
            out[:, low:high] = values[-len(mixes) :, : high - low]
        return out


def evaluate_custom(factor: Factor, x: Floats) -> Floats:
    """A custom factor on a block, with 0 where its input is missing."""
    read_only = x.T
    read_only.flags.writeable = False
    values = np.where(np.isnan(x[factor.variable]), 0.0, factor.evaluate(read_only))
    if not np.isfinite(values).all():
        raise ValueError(f"{factor!r} returned NaN or infinity; it must be finite on every row.")
    return values


class Compiler:
    """Builds programs for one table. It remembers each term, since a fit reuses them often."""

    def __init__(self, columns: Sequence[Column]) -> None:
        self._columns = columns
        self._known: dict[BasisFunction, tuple[int, ...]] = {}  # each term's operations, flat
        self._custom: dict[Factor, int] = {}
        self._parameters = np.empty(0)

    def __call__(self, terms: Sequence[BasisFunction]) -> Program:
        flat: list[int] = []
        starts = [0]
        for term in terms:
            operations = self._known.get(term)
            if operations is None:
                operations = self._known[term] = sum(map(self._translate, _effective(term)), ())
            flat += operations
            starts.append(len(flat) // 3)
        table = np.array(flat, dtype=np.int64).reshape(-1, 3)
        custom: tuple[Factor, ...] = ()
        if self._custom:  # renumber their inputs, to evaluate only those that these terms use
            own = table[:, 1] < 0
            used, table[own, 1] = np.unique(table[own, 1], return_inverse=True)
            table[own, 1] += len(self._columns)
            factors = list(self._custom)
            custom = tuple(factors[~number] for number in used)
        return Program(kernels.Code(np.array(starts, np.int64), table, self._parameters), custom)

    def _translate(self, factor: Factor) -> tuple[int, int, int]:
        operation, source = kernels.RAMP, factor.variable
        parameters: Sequence[float]
        if is_custom(factor):
            source = ~self._custom.setdefault(factor, len(self._custom))
            parameters = (0.0, 1.0, -math.inf)
        elif isinstance(factor, HingeFunction):
            parameters = (factor.knot, factor.direction, 0.0)
        elif isinstance(factor, Linear):
            parameters = (factor.origin, 1.0, -math.inf)
        elif isinstance(factor, CubicHinge):
            operation, parameters = kernels.CUBIC, (factor.knot, factor.direction, *factor.shape)
        elif isinstance(factor, LevelSet):
            inside, levels = set(factor.levels), self._columns[source].levels
            operation, parameters = kernels.LEVELS, [*(level in inside for level in levels), 0, 0]
        else:
            missing = isinstance(factor, IsMissing)
            operation, parameters = kernels.FLAG, (not missing, missing, 0)
        at = len(self._parameters)
        self._parameters = np.concatenate([self._parameters, parameters])
        return (operation, source, at)


def _effective(term: BasisFunction) -> list[Factor]:
    """The factors without guards, which the kernels' treatment of NaN makes redundant."""
    factors = term.hinges
    guarded = {factor.variable for factor in factors if not isinstance(factor, IsPresent)}
    return [f for f in factors if not (isinstance(f, IsPresent) and f.variable in guarded)]
