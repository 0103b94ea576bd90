"""Translate terms into the arrays that the kernels run."""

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
        kernels.evaluate_block(self.inputs(x), 0, x.shape[1], self.code, values)
        return values

    def predict(self, x: Floats, coefficients: Floats) -> Floats:
        """The weighted sums of the terms, (n_outputs, n_rows), given (n_terms, n_outputs)."""
        out = np.empty((coefficients.shape[1], x.shape[1]))
        kernels.predict(self.inputs(x), self.code, np.array(coefficients.T, order="C"), out)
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
        self._operations: dict[BasisFunction, list[tuple[int, int, int]]] = {}
        self._parameters: list[float] = [0.0, 0.0]

    def __call__(self, terms: Sequence[BasisFunction]) -> Program:
        operations: list[tuple[int, int, int]] = []
        starts, custom = [0], []
        for term in terms:
            known = self._operations.get(term)
            if known is None:
                known = self._operations[term] = [self._translate(f) for f in _effective(term)]
            for position, operation in enumerate(known):
                if operation[1] < 0:
                    operation = (kernels.LINEAR, len(self._columns) + len(custom), 0)
                    custom.append(_effective(term)[position])
                operations.append(operation)
            starts.append(len(operations))
        code = kernels.Code(
            np.array(starts, dtype=np.int64),
            np.array(operations, dtype=np.int64).reshape(-1, 3),
            np.array(self._parameters),
        )
        return Program(code, tuple(custom))

    def _translate(self, factor: Factor) -> tuple[int, int, int]:
        if is_custom(factor):
            return (kernels.LINEAR, -1, 0)
        parameters: Sequence[float] = ()
        match factor:
            case HingeFunction():
                operation, parameters = kernels.HINGE, (factor.knot, factor.direction)
            case Linear():
                operation, parameters = kernels.LINEAR, (factor.origin, 1.0)
            case CubicHinge():
                operation = kernels.CUBIC
                parameters = (factor.knot, factor.direction, *factor.shape)
            case LevelSet():
                inside, levels = set(factor.levels), self._columns[factor.variable].levels
                operation = kernels.LEVELS
                parameters = [*(float(level in inside) for level in levels), 0.0, 0.0]
            case _:
                operation = kernels.MISSING if isinstance(factor, IsMissing) else kernels.PRESENT
        at = len(self._parameters) if parameters else 0
        self._parameters.extend(parameters)
        return (operation, factor.variable, at)


def _effective(term: BasisFunction) -> list[Factor]:
    """The factors without guards, which the kernels' treatment of NaN makes redundant."""
    factors = term.hinges
    guarded = {factor.variable for factor in factors if not isinstance(factor, IsPresent)}
    return [f for f in factors if not (isinstance(f, IsPresent) and f.variable in guarded)]
