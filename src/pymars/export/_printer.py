"""What the formats share: infix arithmetic, long sums, and refusing what cannot be held."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import ClassVar, NoReturn

from pymars._data.columns import Column
from pymars._data.levels import Level
from pymars._model.expressions import (
    Call,
    ColumnValue,
    Definition,
    Expression,
    Gap,
    Local,
    Lookup,
    Member,
    Number,
    Product,
    Quotient,
    Read,
    Sum,
    Winner,
)
from pymars.export._formula import Formula

# Parsers nest a + b + c as deep as it is long, and SQLite and DuckDB stop at a depth of 1,000.
_TERMS_IN_A_GROUP = 100
DOUBLE_INTEGERS = 2**53
_SHEET_EPOCH = 25_569  # 1970-01-01 as a spreadsheet counts days


def indented(lines: Iterable[str]) -> list[str]:
    # Not `textwrap.indent`, which would also indent after a line break inside a quoted name.
    return [f"    {line}" if line else line for line in lines]


class Printer(ABC):
    """Prints expressions. A format says how it reads a row and spells its functions."""

    functions: Mapping[str, str]  # templates
    target: str  # in an error
    infix: ClassVar = {"square", "mod"}  # their templates put operators next to the arguments
    plus: ClassVar = {1: " + ", -1: " - "}
    times: ClassVar = " * "
    quotient: ClassVar = "{} / {}"
    brackets: ClassVar = "({})"
    above: ClassVar = "{} > {}"

    def __init__(self, formula: Formula) -> None:
        self.formula = formula
        self.columns = formula.columns
        self.called: set[str] = set()

    def __call__(self, expression: Expression) -> str:
        match expression:
            case Number():
                return self.number(expression)
            case Read():
                return self.read(expression)
            case Gap():
                return self.gap(expression)
            case Member():
                return self.member(expression)
            case Lookup():
                return self.lookup(expression)
            case Definition():
                return self.step(expression)
            case Local():
                return self.local(expression)
            case Sum():
                return "".join(self._signed(expression))
            case Product(factors):
                return self.times.join(map(self.operand, factors))
            case Quotient(numerator, denominator):
                return self.quotient.format(self.operand(numerator), self.operand(denominator))
            case Call("if_above", (left, right, then, otherwise)):
                condition = self.condition(left, right)
                return self.functions["if"].format(condition, self(then), self(otherwise))
            case Call(function, arguments):
                self.called.add(function)
                is_infix = function in self.infix
                return self.functions[function].format(
                    *map(self.operand if is_infix else self, arguments)
                )
            case Winner():
                return self.winner(expression)

    def operand(self, expression: Expression) -> str:
        text = self(expression)
        return self.brackets.format(text) if isinstance(expression, Sum) else text

    def lines(self, total: Expression) -> list[str]:
        """A sum with a term on each line."""
        assert isinstance(total, Sum)
        lines = [part.lstrip() for part in self._signed(total)]
        if len(lines) <= _TERMS_IN_A_GROUP:
            return lines
        grouped = lines[:_TERMS_IN_A_GROUP]
        for start in range(_TERMS_IN_A_GROUP, len(lines), _TERMS_IN_A_GROUP):
            grouped += ["+ (", *indented(lines[start : start + _TERMS_IN_A_GROUP]), ")"]
        return grouped

    def number(self, number: Number) -> str:
        return repr(float(number.value))

    def step(self, step: Definition) -> str:
        return step.name

    def condition(self, left: Expression, right: Expression) -> str:
        """Whether the left exceeds the right. A `Member` is only ever compared with 0."""
        if isinstance(left, Member):
            return self.member(left)
        if isinstance(left, ColumnValue):
            left = self.threshold(left)
        return self.above.format(self(left), self(right))

    def threshold(self, knot: ColumnValue) -> ColumnValue:
        return threshold(knot, self.columns[knot.column])

    def local(self, local: Local) -> str:
        refuse_zone(local, self.target)

    @abstractmethod
    def read(self, read: Read) -> str: ...

    @abstractmethod
    def gap(self, gap: Gap) -> str: ...

    @abstractmethod
    def member(self, member: Member) -> str: ...

    @abstractmethod
    def lookup(self, lookup: Lookup) -> str: ...

    @abstractmethod
    def winner(self, winner: Winner) -> str: ...

    def _signed(self, total: Sum) -> list[str]:
        (sign, first), *rest = total.parts
        head = ("-" if sign < 0 else "") + self.operand(first)
        return [head, *(self._added(sign, part) for sign, part in rest)]

    def _added(self, sign: int, part: Expression) -> str:
        text = self.operand(part)
        if isinstance(part, Number) and text.startswith("-"):  # x + 3 reads better than x - -3
            sign, text = -sign, text[1:]
        return self.plus[sign] + text


def threshold(knot: ColumnValue, column: Column) -> ColumnValue:
    """Where a step is taken. A time on the knot must reach it, however its days were rounded."""
    if not column.timed or (knot.value % 1 == 0 and not column.zone):
        return knot
    size = abs(knot.value) + _SHEET_EPOCH * (column.timed == "date")
    return ColumnValue(knot.value - 2 * math.ulp(size), knot.column)


def results_of(lookup: Lookup) -> dict[Level, float]:
    return dict(zip(lookup.values, lookup.results, strict=True))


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
    _require_blank_as_gap(("" in member.values) == member.gap, column, target)
    return tuple(level for level in member.values if level != "")


def results_without_blank(lookup: Lookup, column: Column, target: str) -> dict[Level, float]:
    """As `blank_is_gap`, for a table."""
    results = results_of(lookup)
    _require_blank_as_gap(results.pop("", 0.0) == lookup.gap, column, target)
    return results


def _require_blank_as_gap(are_alike: bool, column: Column, target: str) -> None:
    if "" in column.levels and not are_alike:
        raise ValueError(
            f"The model treats empty text in {column.name!r} differently from a missing value, "
            f"and {target} cannot. Rename that level and refit."
        )


def refuse_zone(local: Local, target: str) -> NoReturn:
    raise ValueError(
        f"The cycles of {local.column!r} follow the time zone {local.zone}, which {target} cannot. "
        "Export to Python, DuckDB or PostgreSQL, or fit on local times with no zone."
    )


def require_no_nul(text: str, target: str) -> None:
    if "\0" in text:
        raise ValueError(f"{text!r} holds a NUL character, which ends text in {target}; rename it.")
