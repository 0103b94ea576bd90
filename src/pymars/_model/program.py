"""Translate terms into the arrays that the kernels run."""

import math
from array import array
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pymars._data.columns import Column
from pymars._model.factors import Curve, Factor
from pymars._model.terms import BasisFunction, unguarded
from pymars._numeric.arrays import Floats
from pymars._numeric.kernels import terms as kernels
from pymars._numeric.kernels.scratch import stack_scratch

_AS_IT_IS = kernels.RAMP, (0.0, 1.0, -math.inf, 0.0)
_NOTHING = np.empty((0, 0))


class Program(NamedTuple):
    """Terms ready to run on an encoded block `x`, C-contiguous, of shape (n_inputs, n_rows)."""

    code: Floats
    n_terms: int
    custom: tuple[Factor, ...]  # evaluated in Python, and read by the kernels as further inputs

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
        x, n_rows, combinations = self.inputs(x), x.shape[1], np.array(coefficients.T, order="C")
        values = stack_scratch(self.n_terms + len(combinations), min(n_rows, kernels.BLOCK))
        out = np.empty((len(combinations), n_rows))
        kernels.combine(x, self.code, combinations, values, out)
        return out


def evaluate_custom(factor: Factor, x: Floats) -> Floats:
    """A custom factor on a block, with 0 in any gap that it does not fill."""
    read_only = x.T
    read_only.flags.writeable = False
    values = factor.evaluate(read_only)
    if isinstance(factor, Curve) and factor.gap_fill is None:
        values = np.where(np.isnan(x[factor.variable]), 0.0, values)
    if not np.isfinite(values).all():
        raise ValueError(f"{factor!r} returned NaN or infinity; it must be finite on every row.")
    return values


class Compiler:
    """Builds programs for one table. It remembers each term's code, since a fit reuses it often."""

    def __init__(self, columns: Sequence[Column]) -> None:
        self._columns = columns
        self._known: dict[BasisFunction, array[float]] = {}

    def __call__(self, terms: Sequence[BasisFunction]) -> Program:
        custom: dict[Factor, int] = {}  # each one's position among the further inputs
        pieces = [self._known.get(term) or self._term(term, custom) for term in terms]
        return Program(np.frombuffer(bytearray().join(pieces)), len(terms), tuple(custom))

    def _term(self, term: BasisFunction, custom: dict[Factor, int]) -> "array[float]":
        factors = unguarded(term)
        code = array("d", [len(factors)])
        for factor in factors:
            source = factor.variable
            instruction = factor._instruction(self._columns[source])
            if derived := factor if instruction is None else factor._source:
                source = len(self._columns) + custom.setdefault(derived, len(custom))
            operation, parameters = instruction or _AS_IT_IS
            code.extend([operation, source, len(parameters), *parameters])
        if not custom:  # their positions hold for one program only
            self._known[term] = code
        return code
