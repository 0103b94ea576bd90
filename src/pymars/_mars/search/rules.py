"""Which factors may multiply which terms."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pymars._data.columns import Column
from pymars._mars.search.knots import Spans
from pymars._model.factors import Curve, Factor, HingeFunction, IsMissing, Linear
from pymars._model.jumps import IsSpecial, LevelTable
from pymars._model.terms import BasisFunction
from pymars._numeric.arrays import Flags, Floats


@dataclass(frozen=True)
class Rules:
    max_degree: int
    spans: Spans
    groups: tuple[frozenset[int], ...] | None = None  # a term's inputs must all lie in one group
    hinge_types: tuple[type[HingeFunction], ...] = (HingeFunction,)
    hook: Callable[[BasisFunction, Factor], bool] | None = None  # the user's own veto
    inputs: frozenset[int] | None = None  # those that may be used, if not all
    frozen: frozenset[int] = frozenset()  # inputs that enter no new term, even through its parent
    stepped: frozenset[int] = frozenset()  # inputs on which steps compete with the hinges
    powers: bool = False  # whether they compete with the hinges
    knotless: bool = False  # whether numbers may enter only as lines

    @cached_property
    def custom_types(self) -> list[type[HingeFunction]]:
        return [kind for kind in self.hinge_types if kind is not HingeFunction]

    @cached_property
    def _groups_with(self) -> dict[int, list[frozenset[int]]]:
        holders: dict[int, list[frozenset[int]]] = {}
        for group in self.groups or ():
            for variable in group:
                holders.setdefault(variable, []).append(group)
        return holders

    def can_be_parent(self, term: BasisFunction) -> bool:
        if term.degree >= self.max_degree or LevelTable in map(type, term.hinges):
            return False
        return self.frozen.isdisjoint(term.variables)

    def spans_under(
        self, parent: BasisFunction, n_rows: float, n_samples: float
    ) -> tuple[float, float]:
        """The minspan and endspan of a parent that is not zero on `n_rows`; NaN if too few."""
        key = parent, n_rows, n_samples
        if key not in self._known_spans:
            spans = self.spans if parent.degree else self.spans.for_main_effects(n_samples)
            found = spans.between(n_rows), spans.at_ends(interaction=parent.degree > 0)
            is_allowed = spans.allow_parent(parent, n_rows, n_samples)
            self._known_spans[key] = found if is_allowed else (math.nan, math.nan)
        return self._known_spans[key]

    @cached_property
    def _known_spans(self) -> dict[object, tuple[float, float]]:
        return {}

    def open_inputs(self, parent: BasisFunction, n_inputs: int) -> Flags:
        """The inputs that may multiply `parent`."""
        used = parent.variables
        is_open = np.full(n_inputs, self.groups is None or not used)
        if used:
            for group in self._groups_with.get(used[0], ()):
                if group.issuperset(used):
                    is_open[list(group)] = True
        is_open[[*used, *self.frozen]] = False
        if self.inputs is not None:
            is_open[list(set(range(n_inputs)) - self.inputs)] = False
        return is_open

    def accepts(self, parent: BasisFunction, factor: Factor) -> bool:
        """Ask the user's hook. It sees a linear factor as the hinge that equals it on the data."""
        if self.hook is None:
            return True
        if isinstance(factor, Linear):
            factor = HingeFunction(factor.variable, factor.origin, 1)
        return bool(self.hook(parent, factor))

    def accepts_term(self, term: BasisFunction) -> bool:
        """Ask the hook about each factor in turn."""
        factors = term.hinges if self.hook else []
        return all(
            self.accepts(BasisFunction(factors[:k]), factor) for k, factor in enumerate(factors)
        )

    def accepts_knot(
        self, parent: BasisFunction, kind: type[HingeFunction], variable: int, knot: float
    ) -> bool:
        return any(self.accepts(parent, kind(variable, knot, direction)) for direction in (1, -1))

    def veto(
        self, parent: BasisFunction, j: int, column: Column, knots: Floats, allowed: Flags
    ) -> None:
        """Clear, in place, one pair's cells that `hinge_types` or the hook rules out."""
        if HingeFunction not in self.hinge_types and len(knots):
            allowed[:-1] = False
        for cell in np.flatnonzero(allowed[:-2]):
            allowed[cell] = self.accepts_knot(parent, HingeFunction, j, knots[cell])
        allowed[-2] = allowed[-2] and self.accepts(parent, Linear(j, column.low))
        allowed[-1] = allowed[-1] and any(
            self.accepts(parent, flag) for flag in flags_of(j, column)
        )


def flags_of(j: int, column: Column) -> list[Factor]:
    """A flag for each way in which a number can lack an amount."""
    flags: list[Factor] = [IsMissing(j)] if column.has_gaps else []
    return flags + [IsSpecial(j, value) for value in column.specials]


def multiplied(parent: BasisFunction, factor: Factor, columns: Sequence[Column]) -> BasisFunction:
    """`parent * factor`, with the median for any gaps in the factor's input."""
    column = columns[factor.variable]
    if column.needs_fill and isinstance(factor, Curve):
        factor = factor._changed(gap_fill=column.median)
    return parent.add_hinge(factor)
