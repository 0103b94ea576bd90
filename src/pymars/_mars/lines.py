"""An input as a plain regression has it: a line, or a flag for each level but the first."""

from collections.abc import Sequence

from pymars._data.columns import Column
from pymars._mars.search.rules import flags_of, multiplied
from pymars._model.factors import Factor, LevelSet, Linear
from pymars._model.terms import INTERCEPT, Terms


def plain_terms(j: int, columns: Sequence[Column]) -> Terms:
    """A number has its flags too, for gaps and special values."""
    column, factors = columns[j], list[Factor]()
    if column.is_categorical:
        seen = [level for level, share in zip(column.levels, column.shares, strict=True) if share]
        factors += [LevelSet(j, (level,)) for level in seen[1:]]
    else:
        factors += [Linear(j, column.low)] * (column.high > column.low) + flags_of(j, column)
    return tuple(multiplied(INTERCEPT, factor, columns) for factor in factors)
