"""A model as a Python module."""

from collections.abc import Iterable
from typing import Any

from pymars.export._expressions import Expression, Gap, Member, Read, Winner
from pymars.export._formula import Formula, Offset, formula_of, holds_text
from pymars.export._printer import Printer, indented

_HEADER = '''\
"""A MARS model, exported by PyMARS.

A row is a mapping from column names to values, or a sequence in the order of COLUMNS.
"""'''

# The module gets those that it calls.
_HELPERS = {
    "_missing": """\
def _missing(value):
    try:
        return value is None or bool(value != value)
    except TypeError:  # pandas.NA
        return True""",
    "_number": """\
def _number(value, fill):
    return fill if _missing(value) else float(value)""",
    "_days": """\
def _days(value, fill):
    if _missing(value):
        return fill
    moment = datetime.fromisoformat(str(value))
    return moment.replace(tzinfo=moment.tzinfo or timezone.utc).timestamp() / 86400""",
    "_offset": """\
def _offset(value):
    if _missing(value):
        raise ValueError("The offset is missing.")
    return float(value)""",
    "_text": """\
def _text(value):
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return None if _missing(value) else str(value)""",
    "_code": """\
def _code(value):
    if _missing(value):
        return None
    return float(value) if isinstance(value, str) else value""",
}


def to_python(model: Any, *, offset: Offset = None) -> str:
    """Write a Python module that needs only the standard library.

    Parameters
    ----------
    model : fitted estimator
    offset : str or list of str, optional
        The key of a row that holds the offset, or one for each output.

    Returns
    -------
    str
        Source that defines `predict(row)`, and `predict_proba(row)` for a classifier. A row is a
        mapping by column name, or a sequence in the order of the module's `COLUMNS`.
    """
    return _Python(formula_of(model, offset)).module()


class _Python(Printer):
    def __init__(self, formula: Formula) -> None:
        super().__init__(formula)
        self.functions = {
            "max": "max({}, {})",
            "min": "min({}, {})",
            "exp": "exp({})",
            "square": "{}**2",
        }
        self._helpers: set[str] = set()

    def module(self) -> str:
        formula = self.formula
        functions = [self._function("predict", formula.predictions.values())]
        constants = _list("COLUMNS = ", (repr(column.name) for column in self.columns))
        if formula.probabilities:
            functions.append(self._function("predict_proba", formula.probabilities.values()))
            constants += _list("CLASSES = ", map(repr, formula.model.response.classes))
        functions.append(self._scores())
        functions += [source for name, source in _HELPERS.items() if name in self._helpers]
        imports = ["from datetime import datetime, timezone"] * ("_days" in self._helpers)
        imports += ["from math import exp"] * (formula.model.response.link != "identity")
        top = "\n\n".join("\n".join(block) for block in ([_HEADER], imports, constants) if block)
        return "\n\n\n".join([top, *functions]) + "\n"

    def read(self, read: Read) -> str:
        if read.fill is None:
            return self._call("_offset", read.column)
        helper = "_days" if self.columns[read.column].kind == "date" else "_number"
        return self._call(helper, read.column, self(read.fill))

    def gap(self, gap: Gap) -> str:
        return "not " * gap.negated + self._call("_missing", gap.column)

    def member(self, member: Member) -> str:
        helper = "_text" if holds_text(self.columns[member.column]) else "_code"
        levels = ", ".join(map(repr, member.levels + (None,) * member.gap))
        return f"{self._call(helper, member.column)} in {{{levels}}}"

    def winner(self, winner: Winner) -> str:
        scores = ", ".join(map(self, winner.scores))
        return f"CLASSES[[{scores}].index(max({scores}))]"

    def _call(self, helper: str, j: int, *arguments: str) -> str:
        self._helpers |= {helper, "_missing"}
        return f"{helper}({', '.join([f'row[{self.columns[j].name!r}]', *arguments])})"

    def _score_names(self) -> str:
        return ", ".join(step.name for step in self.formula.scores)

    def _function(self, name: str, outputs: Iterable[Expression]) -> str:
        values = [self(output) for output in outputs]
        result = _list("return ", values) if len(values) > 1 else [f"return {values[0]}"]
        body = [f"{self._score_names()} = _scores(row)", *result]
        return "\n".join([f"def {name}(row):", *indented(body)])

    def _scores(self) -> str:
        body = ['if not hasattr(row, "keys"):', "    row = dict(zip(COLUMNS, row, strict=True))"]
        body += [f"{step.name} = {self(step.value)}" for step in self.formula.factors]
        for step in self.formula.scores:
            body += [f"{step.name} = (", *indented(self.lines(step.value)), ")"]
        return "\n".join(["def _scores(row):", *indented([*body, f"return {self._score_names()}"])])


def _list(start: str, items: Iterable[str]) -> list[str]:
    return [f"{start}[", *indented(f"{item}," for item in items), "]"]
