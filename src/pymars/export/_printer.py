"""What the textual formats share: infix arithmetic, and a long sum laid out a term a line."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import ClassVar

from pymars._model.expressions import (
    Call,
    Definition,
    Expression,
    Gap,
    Local,
    Member,
    Number,
    Product,
    Quotient,
    Read,
    Sum,
    Winner,
)
from pymars.export._formula import Formula
from pymars.export._limits import refuse_zone

# Parsers nest a + b + c as deep as it is long, and SQLite and DuckDB stop at a depth of 1,000.
_TERMS_IN_A_GROUP = 100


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

    def local(self, local: Local) -> str:
        refuse_zone(local, self.target)

    @abstractmethod
    def read(self, read: Read) -> str: ...

    @abstractmethod
    def gap(self, gap: Gap) -> str: ...

    @abstractmethod
    def member(self, member: Member) -> str: ...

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
