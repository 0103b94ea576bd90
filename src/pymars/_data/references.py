"""Turn a user's reference to a column, by name or position, into its position."""

import difflib
from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import Any

import numpy as np


def position_of(reference: Any, names: Sequence[str], parameter: str) -> int:
    """The position of one column. `parameter` is named in the error if there is no such column."""
    if isinstance(reference, str):
        if reference in names:
            return names.index(reference)
        nearest = difflib.get_close_matches(reference, names, n=1)
        hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
        raise ValueError(f"{parameter} names {reference!r}, which is not a column.{hint}")
    if isinstance(reference, Integral) and 0 <= int(reference) < len(names):
        return int(reference)
    raise ValueError(
        f"{parameter} must refer to columns by name or by a position from 0 to {len(names) - 1}; "
        f"got {reference!r}."
    )


def positions_of(references: Any, names: Sequence[str], parameter: str) -> frozenset[int]:
    """The positions meant by names, positions or a boolean mask. None means no column."""
    if references is None:
        return frozenset()
    if isinstance(references, str) or not isinstance(references, Iterable):
        raise ValueError(f"{parameter} must be a list of columns; got {references!r}.")
    references = list(references)
    if references and all(isinstance(flag, bool | np.bool_) for flag in references):
        if len(references) != len(names):
            raise ValueError(f"{parameter} as a mask needs {len(names)} entries, one a column.")
        return frozenset(np.flatnonzero(references).tolist())
    return frozenset(position_of(reference, names, parameter) for reference in references)
