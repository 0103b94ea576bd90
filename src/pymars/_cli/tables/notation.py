"""Settle what 1,234 and 01/02/2024 mean, from the other cells or from the user's word."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import pandas as pd

from pymars._cli.tables.dates import read_date
from pymars._cli.tables.numbers import read_number

_Value = TypeVar("_Value")

_SAMPLE_ROWS = 1000  # of the other columns, when one column cannot settle a question itself


class CellError(ValueError):
    """Something is wrong with the cells that hold `text`. The catcher knows where they are."""

    def __init__(self, text: str, problem: str) -> None:
        super().__init__(problem)
        self.text = text


class Question(NamedTuple):
    read: Callable[[str], Mapping[str, Any]]  # a cell's value under each possible answer
    doubt: str


DECIMAL = Question(
    lambda text: read_number(text).readings,
    "could have a decimal mark or a thousands mark; pass --decimal point or --decimal comma",
)
DATE_ORDER = Question(
    read_date, "could have the day or the month first; pass --date-order dmy or --date-order mdy"
)


@dataclass(frozen=True)
class Notation:
    """How one file writes numbers and dates."""

    cells: pd.DataFrame
    stated: Mapping[Question, str | None]  # by the user
    semicolons: bool = False  # as separators, which are the custom where 1.234 means 1234

    def settle(
        self, question: Question, readings: Mapping[str, Mapping[str, _Value]]
    ) -> dict[str, _Value]:
        """One value for each text of a column, given all the ways to read each."""
        doubtful = [text for text, ways in readings.items() if len(set(ways.values())) > 1]
        answer = self.stated.get(question) or ""
        if doubtful and not answer:
            answers = _proven(readings.values()) or _proven(self._evidence(question))
            if not answers and not self.semicolons and all("." in text for text in doubtful):
                answers = {"."} if question is DECIMAL else set()
            if len(answers) != 1:
                raise CellError(doubtful[0], question.doubt)
            (answer,) = answers
        return {
            text: ways[answer] if answer in ways else next(iter(ways.values()))
            for text, ways in readings.items()
        }

    def _evidence(self, question: Question) -> Iterator[Mapping[str, Any]]:
        """The readings of the top of every column that the question concerns."""
        for _, column in self.cells.head(_SAMPLE_ROWS).items():
            readings = [question.read(cell.strip()) for cell in column if isinstance(cell, str)]
            readable = [ways for ways in readings if ways]
            if len(readable) >= sum(map(bool, column.astype(str).str.strip())) / 2:
                yield from readable


def _proven(readings: Iterable[Mapping[str, Any]]) -> set[str]:
    """The answers that some cell cannot be read without, as 12,5 proves a decimal comma."""
    return {answer for ways in readings if len(ways) == 1 for answer in ways}
