"""A model as an equation in LaTeX."""

import math
from numbers import Integral
from typing import Any, ClassVar

from pymars._data.levels import Level
from pymars._model.expressions import (
    ONE,
    Call,
    ColumnValue,
    Definition,
    Expression,
    Gap,
    Lookup,
    Member,
    Number,
    Read,
    Sum,
    Winner,
)
from pymars._model.ordinal import Ordinal
from pymars._model.terms import Names
from pymars.export._formula import Formula, Offset, formula_of
from pymars.export._printer import Printer

_BRACKETS_NOTE = r"[\,\cdot\,] \text{ is 1 where it holds, and otherwise makes its term 0.}"
_DATES_NOTE = r"\text{Differences of dates are in days.}"
_MAX_LEVELS = 1000  # of the tables; TeX holds a whole environment in memory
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
            for k, step in enumerate((s for s in layer if not (s.meaning or _is_jump(s.value))), 1)
        }
        self._sums = {step: f"b_{{{k}}}" for k, step in enumerate(formula.bounded, 1)}
        self._notes: set[str] = set()
        self._tables: dict[Lookup, str] = {}

    def equation(self) -> str:
        formula, rows = self.formula, []
        left_sides = map(self._left_side, formula.model.output_names)
        for step, left in (dict(zip(formula.scores, left_sides, strict=True)) | self._sums).items():
            assert isinstance(step.value, Sum)
            first, *rest = self._signed(step.value)
            rows += [f"{left} ={{}}& {first}", *(f"&{part}" for part in rest)]
        rows += filter(None, [formula.model.response.link.latex_note])
        if isinstance(response := formula.model.response, Ordinal):
            for label, cut in zip(response.classes, response.cuts, strict=False):
                rows.append(rf"\theta_{{{_text(label)}}} ={{}}& {self.number(Number(cut))}")
        rows += [f"{symbol} ={{}}& {self(step.value)}" for step, symbol in self._symbols.items()]
        rows += self._table_rows()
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
        if step in self.formula.inputs:
            return self._input(step.value)
        if isinstance(step.value, Call) and _is_jump(step.value):
            knot, x, below, _ = step.value.arguments
            relation = "<" if below is ONE else r"\ge"
            return self._indicator(f"{self(x)} {relation} {self(knot)}")
        return self._symbols.get(step) or self._sums.get(step) or self(step.value)

    def read(self, read: Read) -> str:
        return _text(self.columns[read.column].name)

    def gap(self, gap: Gap) -> str:
        state = "present" if gap.negated else "missing"
        return self._indicator(rf"{_text(self.columns[gap.column].name)} \text{{ is {state}}}")

    def member(self, member: Member) -> str:
        if not member.levels:
            return self.gap(Gap(member.column))
        return self._indicator(self._holds(member))

    def lookup(self, lookup: Lookup) -> str:
        name = self._tables.setdefault(lookup, f"t_{{{len(self._tables) + 1}}}")
        return f"{name}({_text(self.columns[lookup.column].name)})"

    def winner(self, winner: Winner) -> str:
        raise AssertionError("An equation names its link, and picks no label.")

    def _input(self, value: Expression) -> str:
        """An input by its name alone, with notes on its limits and its special values."""
        match value:
            case Call("if_above", (Member() as member, _, fill, read)):
                name, holds = self(read), self._holds(member)
                self._notes.add(
                    rf"\text{{Where }} {holds} \text{{, hinges, curves and steps take }} {name} "
                    rf"\text{{ as }} {self(fill)}."
                )
                return name
            case Call(_, (inner, ColumnValue(column=j))):
                low, high = (
                    self(ColumnValue(end, j))
                    if math.isfinite(end)
                    else (r"-\infty" if end < 0 else r"\infty")
                    for end in self.columns[j].limits
                )
                name = self._input(inner)
                self._notes.add(rf"{name} \text{{ is held to }} [{low}, {high}].")
                return name
        return self(value)

    def _holds(self, member: Member) -> str:
        column = self.columns[member.column]
        spell = _text if column.is_categorical else str
        levels = ", ".join([*map(spell, member.levels), *[r"\textit{missing}"] * member.gap])
        return rf"{_text(column.name)} \in \{{{levels}\}}"

    def _table_rows(self) -> list[str]:
        rows = []
        for lookup, name in self._tables.items():
            results = dict(zip(map(_text, lookup.levels), lookup.results, strict=True))
            results |= {r"\textit{missing}": lookup.gap} if lookup.gap else {}
            results[r"\textit{other}"] = 0.0
            rows += [f"{name}({key}) ={{}}& {self(Number(x))}" for key, x in results.items()]
        if (n_levels := sum(len(lookup.levels) for lookup in self._tables)) > _MAX_LEVELS:
            raise ValueError(
                f"The model's tables have {n_levels:,} levels, and an equation in LaTeX holds "
                f"{_MAX_LEVELS:,}. Use summary for the equation, and segments for the levels."
            )
        return rows

    def _indicator(self, condition: str) -> str:
        self._notes.add(_BRACKETS_NOTE)
        return f"[{condition}]"

    def _left_side(self, output: str) -> str:
        response = self.formula.model.response
        template = (response.link.latex_of_class if response.classes else "") or response.link.latex
        return template.format(response=_text(response.names[0]), output=_text(output))


def _is_jump(value: Expression) -> bool:
    return isinstance(value, Call) and value.function == "if_above"


def _text(level: Level) -> str:
    """A name or a level, with unprintable characters spelt as Python spells them."""
    visible = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(level))
    return rf"\text{{{''.join(_ESCAPES.get(c, c) for c in visible)}}}"
