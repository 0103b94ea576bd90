"""Refuse what a format cannot hold."""

from collections.abc import Iterable
from typing import NoReturn

from pymars._data.columns import Column
from pymars._data.levels import Level
from pymars._model.expressions import Local, Member

DOUBLE_INTEGERS = 2**53


def require_exact(levels: Iterable[Level], limit: int, owner: str, target: str) -> None:
    """For formats that hold whole numbers as floats."""
    for level in levels:
        if isinstance(level, int) and abs(level) >= limit:
            raise ValueError(
                f"{level} in {owner!r} has more digits than {target} can keep. Convert that column "
                "to text and refit."
            )


def blank_is_gap(member: Member, column: Column, target: str) -> tuple[Level, ...]:
    """The set's levels without "", for formats in which empty text stands for a gap."""
    if "" in column.levels and ("" in member.values) != member.gap:
        raise ValueError(
            f"The model treats empty text in {column.name!r} differently from a missing value, "
            f"and {target} cannot. Rename that level and refit."
        )
    return tuple(level for level in member.values if level != "")


def refuse_zone(local: Local, target: str) -> NoReturn:
    raise ValueError(
        f"The cycles of {local.column!r} follow the time zone {local.zone}, which {target} cannot. "
        "Export to Python, DuckDB or PostgreSQL, or fit on local times with no zone."
    )


def require_no_nul(text: str, target: str) -> None:
    if "\0" in text:
        raise ValueError(f"{text!r} holds a NUL character, which ends text in {target}; rename it.")
