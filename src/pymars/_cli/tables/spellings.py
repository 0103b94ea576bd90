"""Which texts mean a gap, and which mean the same level of a category."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any

from pymars._cli.tables.names import loose, tidy
from pymars._cli.tables.notation import Notation
from pymars._core.levels import Level
from pymars._model.columns import Column

GAPS = {"", "na", "n/a", "nan", "null", "<na>", "#n/a"}
# Among categories the rest may well be levels, but among numbers or dates they mean "no value".
BLANKS = GAPS | {"-", "--", "\N{EN DASH}", "\N{EM DASH}", ".", "?", "none", "nat", "n.a."}
BLANKS |= {"missing", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"}

_WHOLE = re.compile(r"(0|-?[1-9][0-9]{0,17})(?:[.,]0{1,2})?")


def whole_number(text: str) -> int | None:
    """The code that a text such as `12` or `12.0` is. It never passes through a float."""
    return int(whole[1]) if (whole := _WHOLE.fullmatch(text)) else None


def rarer_spellings(counts: Mapping[str, int]) -> dict[str, str]:
    """Each text that differs only loosely from a commoner one, and that one."""
    merged: dict[str, str] = {}
    for plainest, spellings in _grouped(counts, loose).items():
        if len(spellings) > 1:
            *_, best = max((counts[text], text == plainest, text) for text in spellings)
            merged |= {text: best for text in spellings if text != best}
    return merged


def level_finder(column: Column, notation: Notation) -> Callable[[str], Level]:
    """From a cell to the model's level. A cell that has none keeps its text."""
    levels = [level for level in column.levels if level is not None]
    exact = {str(level): level for level in levels} | dict(column.merged)
    by_name, by_value = (
        {key: own[0] for key, own in _grouped(levels, reading).items() if len(own) == 1}
        for reading in (lambda level: loose(str(level)), _value)
    )

    def find(cell: str) -> Level:
        text = cell if cell in exact else tidy(cell)
        if text in exact or text.casefold() in GAPS:
            return exact.get(text)
        if column.content != "text" or text in notation.stored:
            whole = whole_number(text)
            numbers = notation.number(text).readings.values() if whole is None else [whole]
            for number in filter(by_value.__contains__, numbers):
                return by_value[number]
        return by_name.get(loose(text), text)

    return find


def _value(level: Level) -> Level:
    with suppress(ValueError):
        return float(level) if isinstance(level, str) else level
    return level


def _grouped(values: Iterable[Any], key: Callable[[Any], Any]) -> dict[Any, list[Any]]:
    groups = defaultdict(list)
    for value in values:
        groups[key(value)].append(value)
    return groups
