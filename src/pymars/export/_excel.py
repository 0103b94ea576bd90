"""A model as a spreadsheet formula."""

import re
from typing import Any, ClassVar

from pymars._data.levels import MILLISECONDS_A_DAY, Level
from pymars._model.expressions import (
    ColumnValue,
    Definition,
    Expression,
    Gap,
    Lookup,
    Member,
    Number,
    Read,
    Winner,
)
from pymars.export._formula import Formula, Offset, formula_of, holds_text
from pymars.export._printer import (
    Printer,
    blank_is_gap,
    require_exact,
    require_no_nul,
    results_without_blank,
)

_DIGITS = 15  # Excel drops the rest of a number that is typed
_MAX_LENGTH = 8192
_MAX_COLUMNS = 16384
# A control character, or as much other text as is sure to fit Excel's 255 UTF-16 units.
_TEXT_PIECE = re.compile(r"[\x00-\x1f]|[^\x00-\x1f]{1,127}")
_EPOCH = "-DATE(1970,1,1)"
_TARGET = "a spreadsheet"


def to_excel(
    model: Any, *, offset: Offset = None, exposure: str | None = None, output: str = "prediction"
) -> str:
    """Write a formula for Excel or LibreOffice Calc.

    The formula reads row 2 of a sheet that has the model's columns, in training order, from
    column A on. Paste it beside them, and fill it down.

    Parameters
    ----------
    model : fitted estimator
    offset : str or list of str, optional
        A name for the offset, or one for each output. Offsets follow the model's columns.
    exposure : str, optional
        Under a log link, in place of `offset`: the column whose log the offset was.
    output : str
        `"prediction"`, a classifier's `"probability_<label>"`, or `"prediction_<name>"` for one of
        several responses.

    Returns
    -------
    str
        A formula. For the `"prediction"` of several responses there is one for each, separated by
        tabs, so that they paste into neighbouring cells.
    """
    formula = formula_of(model, offset, exposure)
    if output == "prediction":
        values = list(formula.predictions.values())
    elif output in formula.outputs:
        values = [formula.outputs[output]]
    else:
        raise ValueError(f"output must be one of {list(formula.outputs)}; got {output!r}.")
    return "\t".join(map(Excel(formula).cell_formula, values))


class Excel(Printer):
    plus: ClassVar = {1: "+", -1: "-"}
    times: ClassVar = "*"
    quotient: ClassVar = "{}/{}"
    above: ClassVar = "{}>{}+0"  # without arithmetic, text and booleans exceed every number
    target = _TARGET
    infix: ClassVar = {"square"}
    row = 2

    def __init__(self, formula: Formula) -> None:
        super().__init__(formula)
        response = formula.model.response
        require_exact(response.classes, 10**_DIGITS, response.names[0], _TARGET)
        self.functions = {
            "max": "MAX({},{})",
            "min": "MIN({},{})",
            "exp": "EXP({})",
            "square": "{}^2",
            "power": "POWER({},{})",
            "abs": "ABS({})",
            "floor": "INT({})",
            "mod": "MOD({},{})",
            "sin": "SIN({})",
            "if": "IF({},{},{})",
        }

    def cell_formula(self, value: Expression) -> str:
        text = "=" + self(value.value if isinstance(value, Definition) else value)
        length = len(text.encode("utf-16-le")) // 2
        if length > _MAX_LENGTH:
            raise ValueError(
                f"The formula has {length:,} characters, and Excel allows {_MAX_LENGTH:,}. Export "
                "a model with fewer terms (see prune and max_terms) or levels, or use to_workbook."
            )
        return text

    def number(self, number: Number) -> str:
        text = f"{number.value:.{_DIGITS}G}"
        if isinstance(number, ColumnValue):
            # A column far from 0 spends its digits on that, so the rest comes as a second number.
            column = self.columns[number.column]
            rest = number.value - float(text)
            if abs(rest) > 1e-13 * (column.high - column.low):
                return f"({text}{rest:+.{_DIGITS}G})"
        return text

    def threshold(self, knot: ColumnValue) -> ColumnValue:
        """A value on the knot must still reach it once either has lost its last digits."""
        value = super().threshold(knot).value
        is_kept = float(f"{value:.{_DIGITS}G}") == knot.value
        return ColumnValue(value - (not is_kept) * abs(value) * 10.0 ** (1 - _DIGITS), knot.column)

    def step(self, step: Definition) -> str:
        return self.operand(step.value)  # LET, which could name it, is only in recent versions

    def read(self, read: Read) -> str:
        column = self.columns[read.column]
        cell = self._cell(read.column)
        # MAX and MIN skip a cell that holds text or a boolean, unless arithmetic comes first.
        conversion = _EPOCH if column.kind == "date" else "+0" if column.clipped else ""
        fill = "NA()" if read.fill is None else self(read.fill)
        return f'IF({cell}="",{fill},{cell}{conversion})'

    def gap(self, gap: Gap) -> str:
        return f'({self._cell(gap.column)}{"<>" if gap.negated else "="}"")'

    def member(self, member: Member) -> str:
        column = self.columns[member.column]
        cell = self._cell(member.column)
        require_exact(member.values, 10**_DIGITS, column.name, _TARGET)
        tests = [f'({cell}="")'] if member.gap else []
        tests += self._matches(member.column, blank_is_gap(member, column, _TARGET))
        return tests[0] if len(tests) == 1 else f"({'+'.join(tests)})"

    def lookup(self, lookup: Lookup) -> str:
        j, column = lookup.column, self.columns[lookup.column]
        require_exact(lookup.values, 10**_DIGITS, column.name, _TARGET)
        found = self._result(j, results_without_blank(lookup, column, _TARGET))
        return f'IF({self._cell(j)}="",{self(Number(lookup.gap))},{found or 0})'

    def winner(self, winner: Winner) -> str:
        cases = [
            f"IF({self(score)}>={self(rest)},{self._literal(label)},"
            for score, rest, label in winner.contests()
        ]
        return "".join(cases) + self._literal(winner.labels[-1]) + ")" * len(cases)

    def _matches(self, j: int, levels: tuple[Level, ...]) -> list[str]:
        """Tests that add up to 1 if column `j` holds one of the levels, and otherwise to 0."""
        column, cell, tests = self.columns[j], self._cell(j), []
        for level in levels:
            test = self._equals(j, self._literal(level))
            if column.timed:
                test = f'IF({cell}="",0,1*{test})'
            elif not level:  # a blank cell equals 0 and FALSE
                test += f'*({cell}<>"")'
            tests.append(test)
        return tests

    def _result(self, j: int, results: dict[Level, float]) -> str:
        """The result for the level in column `j`, which is not blank."""
        return "+".join(
            f"{self(Number(result))}*{self._equals(j, self._literal(level))}"
            for level, result in results.items()
        )

    def _equals(self, j: int, level: str) -> str:
        column, cell = self.columns[j], self._cell(j)
        if holds_text(column):  # = ignores case, and the look-up functions expand wildcards
            return f"EXACT({cell},{level})"
        if column.timed:
            days = cell + _EPOCH if column.timed == "date" else cell
            return f"(ROUND(({days})*{MILLISECONDS_A_DAY},0)={level})"
        return f"({cell}={level})"

    def _literal(self, level: Level) -> str:
        if not isinstance(level, str):
            return self(Number(level)) if isinstance(level, float) else str(level).upper()
        require_no_nul(level, _TARGET)
        pieces = (
            f"CHAR({ord(piece)})" if piece < " " else '"' + piece.replace('"', '""') + '"'
            for piece in _TEXT_PIECE.findall(level)
        )
        return "&".join(pieces) or '""'

    def _cell(self, j: int) -> str:
        return f"{self._letters(j)}{self.row}"

    def _letters(self, j: int) -> str:
        if j >= _MAX_COLUMNS:
            raise ValueError(
                f"The model needs more than a sheet's {_MAX_COLUMNS:,} columns. Refit on fewer "
                "inputs, or use another format."
            )
        from openpyxl.utils import get_column_letter  # slow to import

        return str(get_column_letter(j + 1))
