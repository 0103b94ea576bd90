"""A model as an equation in LaTeX."""

import math
from numbers import Integral
from typing import Any, ClassVar

from pymars._data.levels import Level
from pymars._model.expressions import (
    Call,
    ColumnValue,
    Definition,
    Gap,
    Member,
    Number,
    Read,
    Sum,
    Winner,
)
from pymars._model.terms import Names
from pymars.export._formula import Formula, Offset, formula_of
from pymars.export._printer import Printer

_BRACKETS_NOTE = r"[\,\cdot\,] \text{ is 1 where it holds, and otherwise makes its term 0.}"
_DATES_NOTE = r"\text{Differences of dates are in days.}"
_ESCAPES = (
    {character: "\\" + character for character in "#$%&_{}"}
    | {character: character + "{}" for character in "-'`,!?"}  # these would form ligatures
    | {
        "\\": r"\textbackslash{}",
        "^": r"\textasciicircum{}",
        "~": r"\textasciitilde{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        '"': r'\texttt{"}',  # the default roman font has only a closing quote
    }
)


def to_latex(model: Any, *, offset: Offset = None, digits: int = 6) -> str:
    """Write the model as an equation, a term to a line.

    Parameters
    ----------
    model : fitted estimator
    offset : str or list of str, optional
        What to call the offset, or one name for each output.
    digits : int
        Significant digits; 17 loses nothing. Knots get more if they need them to stay apart.

    Returns
    -------
    str
        An `align*` environment, which needs the package `amsmath`.
    """
    if isinstance(digits, bool) or not isinstance(digits, Integral) or not 1 <= int(digits) <= 17:
        raise ValueError(f"digits must be a whole number from 1 to 17; got {digits!r}.")
    return _Latex(formula_of(model, offset), digits).equation()


class _Latex(Printer):
    times: ClassVar = r" \cdot "

    def __init__(self, formula: Formula, digits: int) -> None:
        super().__init__(formula)
        self.functions = {
            "max": r"\max({}, {})",
            "min": r"\min({}, {})",
            "square": "{}^2",
            "power": "{}^{{{}}}",
            "abs": "|{}|",
            "mod": r"({} \bmod {})",
            "sin": r"\sin({})",
        }
        self._digits = digits
        self._names = Names(formula.columns, formula.model.terms)
        self._symbols = {
            step: f"{letter}_{{{k}}}"
            for letter, layer in (("s", formula.bends), ("u", formula.ramps))
            for k, step in enumerate((step for step in layer if not step.meaning), 1)
        }
        self._sums = {step: f"b_{{{k}}}" for k, step in enumerate(formula.bounded, 1)}
        self._notes: set[str] = set()

    def equation(self) -> str:
        formula, rows = self.formula, []
        left_sides = map(self._left_side, formula.model.output_names)
        for step, left in (dict(zip(formula.scores, left_sides, strict=True)) | self._sums).items():
            assert isinstance(step.value, Sum)
            first, *rest = self._signed(step.value)
            rows += [f"{left} ={{}}& {first}", *(f"&{part}" for part in rest)]
        rows += filter(None, [formula.model.response.link.latex_note])
        rows += [f"{symbol} ={{}}& {self(step.value)}" for step, symbol in self._symbols.items()]
        rows += [f"& {note}" for note in sorted(self._notes)]
        return "\\begin{align*}\n" + " \\\\\n".join(rows) + "\n\\end{align*}\n"

    def number(self, number: Number) -> str:
        text = repr(number.value) if self._digits == 17 else f"{number.value:.{self._digits}g}"
        if isinstance(number, ColumnValue):
            placed = self._names.value(number.column, number.value)
            if self.columns[number.column].kind == "date":
                self._notes.add(_DATES_NOTE)
                return rf"\text{{{placed}}}"
            text = min(text, placed, key=lambda written: abs(float(written) - number.value))
        mantissa, _, exponent = text.partition("e")
        return mantissa.removesuffix(".0") + (exponent and rf" \times 10^{{{int(exponent)}}}")

    def step(self, step: Definition) -> str:
        if step.meaning:
            return _text(step.meaning)
        read = step.value
        while step in self.formula.inputs and isinstance(read, Call):  # clipping
            read = read.arguments[0]
        if isinstance(read, Read) and read is not step.value:
            low, high = (
                self(ColumnValue(end, read.column))
                if math.isfinite(end)
                else (r"-\infty" if end < 0 else r"\infty")
                for end in self.columns[read.column].limits
            )
            self._notes.add(rf"{self(read)} \text{{ is held to }} [{low}, {high}].")
            return self(read)
        return self._symbols.get(step) or self._sums.get(step) or self(step.value)

    def read(self, read: Read) -> str:
        return _text(self.columns[read.column].name)

    def gap(self, gap: Gap) -> str:
        state = "present" if gap.negated else "missing"
        return self._indicator(rf"{_text(self.columns[gap.column].name)} \text{{ is {state}}}")

    def member(self, member: Member) -> str:
        if not member.levels:
            return self.gap(Gap(member.column))
        levels = ", ".join([*map(_text, member.levels), *[r"\textit{missing}"] * member.gap])
        return self._indicator(rf"{_text(self.columns[member.column].name)} \in \{{{levels}\}}")

    def winner(self, winner: Winner) -> str:
        raise AssertionError("An equation names its link, and picks no label.")

    def _indicator(self, condition: str) -> str:
        self._notes.add(_BRACKETS_NOTE)
        return f"[{condition}]"

    def _left_side(self, output: str) -> str:
        response = self.formula.model.response
        template = (response.link.latex_of_class if response.classes else "") or response.link.latex
        return template.format(response=_text(response.names[0]), output=_text(output))


def _text(level: Level) -> str:
    """A name or a level, with unprintable characters spelt as Python spells them."""
    visible = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(level))
    return rf"\text{{{''.join(_ESCAPES.get(c, c) for c in visible)}}}"
