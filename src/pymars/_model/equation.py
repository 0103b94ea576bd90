"""A weighted sum of terms: the code that the kernels run for it, and how far it is followed."""

import math
import warnings
from array import array
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pymars._data.columns import FAR, Column, is_gap
from pymars._model.curves import Power
from pymars._model.factors import Curve, Factor, is_custom
from pymars._model.jumps import Jump, LevelTable
from pymars._model.terms import BasisFunction, Terms, unguarded
from pymars._numeric.arrays import Flags, Floats
from pymars._numeric.kernels import terms as kernels
from pymars._numeric.kernels.jit import stack_scratch
from pymars._numeric.threads import Threads
from pymars.exceptions import UnseenValueWarning

_AS_IT_IS = kernels.RAMP, (0.0, 1.0, -math.inf, 0.0)
_NOTHING = np.empty((0, 0))
_CHUNK_CELLS = 2**16  # a chunk of the table is transposed while it is in cache
_FOLD = 256
_BROAD = 5  # twentieths of the training rows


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
        self.columns = columns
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
            instruction = factor._instruction(self.columns[source])
            if derived := factor if instruction is None else factor._source:
                source = len(self.columns) + custom.setdefault(derived, len(custom))
            operation, parameters = instruction or _AS_IT_IS
            code.extend([operation, source, len(parameters), *parameters])
        # A custom factor's position holds for one program only, and a table's values may change.
        if not custom and LevelTable not in map(type, factors):
            self._known[term] = code
        return code


class Bound(NamedTuple):
    """Limits on the sum of some terms, which keep it near what training saw of it."""

    members: tuple[int, ...]  # positions of those terms
    low: Floats  # (n_outputs,)
    high: Floats


@dataclass(frozen=True, eq=False)
class Equation:
    """A weighted sum of terms over some columns. Its methods take an encoded table, (n, d)."""

    columns: tuple[Column, ...]
    terms: Terms  # the intercept first
    coefficients: Floats  # (n_terms, n_outputs)
    bound: Bound | None = field(default=None, kw_only=True)

    @cached_property
    def program(self) -> Program:
        return Compiler(self.columns)(self.terms)

    @cached_property
    def used(self) -> tuple[int, ...]:
        """Positions of the columns that some term reads."""
        return tuple(sorted({variable for term in self.terms for variable in term.variables}))

    @cached_property
    def held_inputs(self) -> tuple[int, ...]:
        """Positions of the columns whose terms are inside the bound."""
        members = self.bound.members if self.bound else ()
        return tuple(sorted({j for m in members for j in self.terms[m].variables}))

    @cached_property
    def has_custom_factors(self) -> bool:
        return any(is_custom(factor) for term in self.terms for factor in term.hinges)

    @cached_property
    def _clipped(self) -> list[int]:
        return [j for j in self.used if self.columns[j].clipped]

    @cached_property
    def _with_specials(self) -> list[int]:
        return [j for j in self.used if self.columns[j].specials]

    @cached_property
    def _free_and_held(self) -> Floats:
        """The coefficients outside the bound, and beside them those inside it."""
        assert self.bound is not None
        is_held = np.isin(np.arange(len(self.terms)), self.bound.members)[:, None]
        return np.hstack([self.coefficients * ~is_held, self.coefficients * is_held])

    @cached_property
    def _not_far(self) -> tuple[Floats, Floats, list[int]]:
        """For each column, the limits of the values that are no surprise; and those with none."""
        limits = np.tile([-np.inf, np.inf], (len(self.columns), 1))
        for j in self.used:
            if not self.columns[j].is_categorical:
                limits[j] = self.columns[j].widened(FAR)
        others = [j for j in self.used if self.columns[j].levels or any(self.columns[j].unseen)]
        return limits[:, 0].copy(), limits[:, 1].copy(), others

    def may_surprise(self, table: Floats) -> Sequence[int]:
        """The used columns that could hold a value far from training's, by one quick look."""
        lows, highs, others = self._not_far
        least, greatest = _folded(np.fmin, table), _folded(np.fmax, table)
        return self.used if ((least < lows) | (greatest > highs)).any() else others

    def prepare(self, table: Floats, warn: bool = True) -> Floats:
        """What the terms see: inputs clipped, special values marked, and a median for each gap
        that training never had.
        """
        unexpected = []
        if not np.isfinite(table).all():
            gaps = np.asarray(np.isnan(table).any(axis=0))
            suspects = (j for j in self.used if gaps[j] and not self.columns[j].has_gaps)
            unexpected = [j for j in suspects if is_gap(table[:, j]).any()]
        if unexpected or self._clipped or self._with_specials:
            table = table.copy(order="K")
        for j in unexpected:
            table[is_gap(table[:, j]), j] = self.columns[j].median
        for j in self._with_specials:
            table[:, j] = self.columns[j].marked(table[:, j])
        for j in self._clipped:
            np.clip(x := table[:, j], *self.columns[j].limits, out=x, where=~np.isnan(x))
        if unexpected and warn:
            names = ", ".join(repr(self.columns[j].name) for j in unexpected)
            warnings.warn(
                f"Missing values in {names}, which had none in training, were replaced by the "
                "training median. Train on rows with gaps to learn what a gap means.",
                UnseenValueWarning,
                stacklevel=2,
            )
        return table

    def design(self, prepared: Floats) -> Floats:
        """The terms' values, (n, n_terms)."""
        return self.program.design(np.array(prepared.T, order="C")).T

    def linear(self, prepared: Floats, n_threads: int = 1) -> Floats:
        """The prediction on the link scale before any offset, (n, n_outputs)."""
        step = max(1024, _CHUNK_CELLS // prepared.shape[1])
        if len(prepared) <= step:
            return self._linear(np.array(prepared.T, order="C"))
        out = np.empty((len(prepared), self.coefficients.shape[1]))

        def fill(start: int) -> None:
            out[start : start + step] = self.linear(prepared[start : start + step])

        with Threads(n_threads) as threads:
            threads.map(fill, range(0, len(prepared), step))
        return out

    def _linear(self, x: Floats) -> Floats:
        if self.bound is None:
            return self.program.predict(x, self.coefficients).T
        sums = self.program.predict(x, self._free_and_held).T
        n_outputs = len(self.bound.low)
        held = np.minimum(np.maximum(sums[:, n_outputs:], self.bound.low), self.bound.high)
        return np.asarray(sums[:, :n_outputs] + held)

    def is_banded(self, variable: int) -> bool:
        """Whether an input's effects are level but for steps, as those of a category are."""
        factors = (f for term in self.terms for f in term.hinges if f.variable == variable)
        curves = [f for f in factors if isinstance(f, Curve) and not isinstance(f, Jump)]
        return not curves or self.columns[variable].kind == "boolean"

    def holds(self, part: "Equation") -> bool:
        """Whether a part of this equation, such as a main effect, lies inside the bound."""
        return set(part.used) <= set(self.held_inputs)

    def excess(self, prepared: Floats) -> Floats:
        """What the bound takes off the sum of the terms, (n, n_outputs). It is mostly 0."""
        n_outputs = self.coefficients.shape[1]
        if self.bound is None:
            return np.zeros((len(prepared), n_outputs))
        x = np.array(prepared.T, order="C")
        held = self.program.predict(x, self._free_and_held[:, n_outputs:]).T
        return held - held.clip(self.bound.low, self.bound.high)

    def outside(self, table: Floats) -> Flags:
        """For each cell of a used column, whether training saw nothing like it, (n, d)."""
        flags = np.zeros(table.shape, dtype=bool)
        for j in self.used:
            flags[:, j] = self.columns[j].is_unlike(table[:, j])
        return flags


def _folded(extreme: np.ufunc, table: Floats) -> Floats:
    """A few rows with each column's extreme among them. NumPy is slow to reduce short rows."""
    if len(table) <= _FOLD:
        return table
    if not table.flags.c_contiguous:
        return np.asarray(extreme.reduce(table, keepdims=True))
    whole = len(table) - len(table) % _FOLD
    folded = extreme.reduce(table[:whole].reshape(-1, _FOLD * table.shape[1]))
    return np.vstack([folded.reshape(_FOLD, -1), table[whole:]])


def with_reach(columns: Sequence[Column], terms: Terms) -> tuple[Column, ...]:
    """Set the reach of each column that has one, to suit these terms.

    An outermost straight piece is followed for its own length again, so a narrow, steep one can do
    little harm. One that holds a quarter of the rows, and is in no product, is followed for ever.
    A power p can turn within 1 / p² of the range, and is followed no further than that.
    """
    knots: dict[int, list[float]] = {}
    for term in terms:
        for j, knot, _ in term.get_knot_info():
            knots.setdefault(j, []).append(knot)
    multiplied = {j for term in terms if term.degree > 1 for j in term.variables}
    powers = [factor for term in terms for factor in term.hinges if isinstance(factor, Power)]

    def reach(j: int, column: Column) -> tuple[float, float]:
        if exponents := [power.exponent for power in powers if power.variable == j]:
            margin = (column.high - column.low) / max(exponents) ** 2
            return column.low - margin, column.high + margin
        first, last = min(knots.get(j, [column.high])), max(knots.get(j, [column.low]))
        is_alone, quantiles = j not in multiplied, column.quantiles
        return (
            -math.inf
            if is_alone and first >= quantiles[_BROAD]
            else min(column.low, 2 * column.low - first),
            math.inf
            if is_alone and last <= quantiles[-1 - _BROAD]
            else max(column.high, 2 * column.high - last),
        )

    return tuple(
        column if column.reach is None else replace(column, reach=reach(j, column))
        for j, column in enumerate(columns)
    )
