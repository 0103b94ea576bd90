"""Settle what 1,234 and 01/02/2024 mean, from the other cells or from the user's word."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import pandas as pd

from pymars._cli.tables.dates import read_date
from pymars._cli.tables.numbers import Number, read_number

_Value = TypeVar("_Value")

_SAMPLE_ROWS = 1000  # of the other columns, when one column cannot settle a question itself


class CellError(ValueError):
    """Something is wrong with the cells that hold `text`. The catcher knows where they are."""

    def __init__(self, text: str, problem: str) -> None:
        super().__init__(problem)
        self.text = text


class Question(NamedTuple):
    option: str
    doubt: str


DECIMAL = Question(
    "--decimal",
    "could have a decimal mark or a thousands mark; pass --decimal point or --decimal comma",
)
DATE_ORDER = Question(
    "--date-order",
    "could have the day or the month first; pass --date-order dmy or --date-order mdy",
)


@dataclass(frozen=True)
class Notation:
    """How one file writes numbers and dates."""

    cells: pd.DataFrame
    stated: Mapping[Question, str | None]  # by the user
    semicolons: bool = False  # as separators, which are the custom where 1.234 means 1234
    stored: frozenset[str] = frozenset()  # a workbook's own numbers, which nobody typed as text
    _shown: dict[Question, set[str]] = field(default_factory=dict, init=False)

    def number(self, text: str) -> Number:
        if text in self.stored:
            return Number({self.stated[DECIMAL] or ".": float(text)})
        return read_number(text)

    def date(self, text: str) -> dict[str, pd.Timestamp]:
        return read_date(text, self.stated[DATE_ORDER])

    def settle(
        self, question: Question, readings: Mapping[str, Mapping[str, _Value]]
    ) -> dict[str, _Value]:
        """One value for each text of a column, given all the ways to read each."""
        answer = self.stated[question] or ""
        if answer:
            for text in (text for text, ways in readings.items() if answer not in ways):
                raise CellError(
                    text, f"contradicts {question.option}; correct that cell or the option"
                )
        elif doubtful := [text for text, ways in readings.items() if len({*ways.values()}) > 1]:
            answers = _proven(readings.values()) or self._shown_by_file(question)
            if not answers and not self.semicolons and all("." in text for text in doubtful):
                answers = {"."} if question is DECIMAL else set()
            if len(answers) != 1:
                raise CellError(doubtful[0], question.doubt)
            (answer,) = answers
        return {
            text: ways[answer] if answer in ways else next(iter(ways.values()))
            for text, ways in readings.items()
        }

    def _shown_by_file(self, question: Question) -> set[str]:
        """The answers proven by the top of every column that the question concerns."""
        if question not in self._shown:
            self._shown[question] = set()
            for _, column in self.cells.head(_SAMPLE_ROWS).select_dtypes("string").items():
                texts = [text for cell in column.dropna() if (text := cell.strip())]
                readings = [
                    self.number(text).readings if question is DECIMAL else self.date(text)
                    for text in texts
                ]
                if 2 * sum(map(bool, readings)) >= len(texts):
                    self._shown[question] |= _proven(readings)
        return self._shown[question]


def _proven(readings: Iterable[Mapping[str, Any]]) -> set[str]:
    """The answers that some cell cannot be read without, as 12,5 proves a decimal comma."""
    return {answer for ways in readings if len(ways) == 1 for answer in ways}
