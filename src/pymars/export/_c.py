"""A model as a C source file."""

from collections.abc import Iterable
from typing import Any

from pymars._data.columns import Column
from pymars._data.levels import MILLISECONDS_A_DAY, Level
from pymars._model.expressions import Expression, Gap, Lookup, Member, Read, Winner
from pymars.export._formula import Formula, Offset, formula_of, holds_text
from pymars.export._gradient import Gradient
from pymars.export._printer import (
    DOUBLE_INTEGERS,
    Printer,
    indented,
    require_exact,
    require_no_nul,
    results_of,
)

_LABEL_TYPES = {str: "const char *", bool: "int ", int: "long long ", float: "double "}
_NOTES = {
    "date": ", in days since 1970-01-01 UTC",
    "duration": ", in days",
    "boolean": ", as 0 or 1",
}
# A function that bisects a table's sorted levels.
_LOOKUP = """\
static double {name}({kind}level)
{{
    static const struct {{ {kind}level; double result; }} table[] = {{
{entries}
    }};
    long low = 0, high = {size};
    while (high - low > 1) {{
        const long middle = (low + high) / 2;
        if ({before}) high = middle; else low = middle;
    }}
    return {same} ? table[low].result : 0.0;
}}"""
_BY_TEXT = {
    "kind": "const char *",
    "before": "strcmp(level, table[middle].level) < 0",
    "same": "!strcmp(level, table[low].level)",
}
_BY_NUMBER = {
    "kind": "double ",
    "before": "level < table[middle].level",
    "same": "level == table[low].level",
}


def to_c(
    model: Any, *, offset: Offset = None, exposure: str | None = None, gradient: bool = False
) -> str:
    """Write a C99 source file that needs only the standard library.

    Parameters
    ----------
    model : fitted estimator
    offset : str or list of str, optional
        A name for the offset, or one for each output. Offsets follow the model's columns in `x`.
    exposure : str, optional
        Under a log link, in place of `offset`: the column whose log the offset was.
    gradient : bool, default=False
        Also define `gradient`, which fills `double out[]` with that row of `predict_deriv`. The
        slopes of several outputs along one input lie together.

    Returns
    -------
    str
        Source that defines `double predict(const double x[])`, where `x` is a row in training
        order. Columns of text come in a second array, `const char *const text[]`, at the same
        positions. A classifier's `predict` returns the label. Several responses, and a
        classifier's `predict_proba`, fill a last argument `double out[]`.
    """
    return _C(formula_of(model, offset, exposure)).source(gradient)


class _C(Printer):
    target = "C"

    def __init__(self, formula: Formula) -> None:
        super().__init__(formula)
        self.functions = {
            "max": "fmax({}, {})",
            "min": "fmin({}, {})",
            "exp": "exp({})",
            "square": "{0} * {0}",
            "power": "pow({}, {})",
            "abs": "fabs({})",
            "floor": "floor({})",
            "mod": "({0} - {1} * floor({0} / {1}))",
            "sin": "sin({})",
            "cos": "cos({})",
            "if": "({} ? {} : {})",
        }
        self._tables: dict[Lookup, str] = {}
        self._arrays = {"x": "const double x[]"}
        if any(map(holds_text, self.columns)):
            self._arrays["text"] = "const char *const text[]"

    def source(self, gradient: bool) -> str:
        formula = self.formula
        has_text = "text" in self._arrays
        header = [
            "// A MARS model, exported by PyMARS. Link with -lm, and do not use -ffast-math.",
            "// A missing number is NAN" + (", and missing text is NULL" if has_text else ""),
            "//",
            *(_describe(j, column) for j, column in enumerate(self.columns)),
            "",
            "#include <math.h>",
        ]
        if has_text:
            header.append("#include <string.h>")
        functions = [self._scores(), self._function("predict", formula.predictions)]
        if formula.probabilities:
            functions.append(self._function("predict_proba", formula.probabilities))
        if gradient:
            functions.append(self._gradient())
        tables = [[self._table(name, lookup)] for lookup, name in self._tables.items()]
        return "\n\n".join("\n".join(block) for block in (header, *tables, *functions)) + "\n"

    def read(self, read: Read) -> str:
        cell = f"x[{read.column}]"
        return cell if read.fill is None else f"(isnan({cell}) ? {self(read.fill)} : {cell})"

    def gap(self, gap: Gap) -> str:
        return f"(isnan(x[{gap.column}]) ? {'0 : 1' if gap.negated else '1 : 0'})"

    def member(self, member: Member) -> str:
        j, column = member.column, self.columns[member.column]
        if not holds_text(column):
            require_exact(member.values, DOUBLE_INTEGERS, column.name, "a double")
            tests = [f"{self._level(j)} == {_literal(level)}" for level in member.values]
            return " || ".join([f"isnan(x[{j}])"] * member.gap + tests)
        tests = [f"!strcmp(text[{j}], {_literal(level)})" for level in member.values]
        if member.gap:
            return " || ".join([f"!text[{j}]", *tests])
        return f"text[{j}] && ({' || '.join(tests)})"

    def lookup(self, lookup: Lookup) -> str:
        j, found = lookup.column, "0.0"
        if lookup.values:  # C has no empty arrays
            name = self._tables.setdefault(lookup, f"table_{len(self._tables) + 1}")
            found = f"{name}({self._level(j)})"
        is_gap = f"!text[{j}]" if holds_text(self.columns[j]) else f"isnan(x[{j}])"
        return f"({is_gap} ? {float(lookup.gap)!r} : {found})"

    def winner(self, winner: Winner) -> str:
        cases = (
            f"{self(score)} >= {self(rest)} ? {_literal(label)} : "
            for score, rest, label in winner.contests()
        )
        return "".join(cases) + _literal(winner.labels[-1])

    def _level(self, j: int) -> str:
        if holds_text(self.columns[j]):
            return f"text[{j}]"
        return f"round(x[{j}] * {MILLISECONDS_A_DAY})" if self.columns[j].timed else f"x[{j}]"

    def _table(self, name: str, lookup: Lookup) -> str:
        column = self.columns[lookup.column]
        require_exact(lookup.values, DOUBLE_INTEGERS, column.name, "a double")
        pairs = sorted(results_of(lookup).items())  # code points sort as their UTF-8 does
        entries = (f"        {{{_literal(level)}, {float(result)!r}}}," for level, result in pairs)
        words = _BY_TEXT if holds_text(column) else _BY_NUMBER
        return _LOOKUP.format(name=name, entries="\n".join(entries), size=len(pairs), **words)

    def _scores(self) -> list[str]:
        # Compilers warn of an array that no term happens to read.
        body = [" ".join(f"(void){name};" for name in self._arrays)]
        body += [f"const double {s.name} = {self(s.value)};" for s in self.formula.factors]
        sums = {f"const double {step.name}": step for step in self.formula.bounded}
        sums |= {f"out[{k}]": step for k, step in enumerate(self.formula.scores)}
        for target, step in sums.items():
            *lines, last = self.lines(step.value)
            body += [f"{target} =", *indented([*lines, f"{last};"])]
        return self._definition("static void scores", ["double out[]"], body)

    def _gradient(self) -> list[str]:
        formula, gradient = self.formula, Gradient(self.formula)
        shared = (*formula.factors, *formula.bounded, *formula.scores)
        body = [f"const double {s.name} = {self(s.value)};" for s in (*shared, *gradient.steps)]
        body += [f"(void){name};" for name in (*self._arrays, *(step.name for step in shared))]
        slopes = (slope for by_output in gradient.slopes for slope in by_output)
        body += [f"out[{k}] = {self(slope)};" for k, slope in enumerate(slopes)]
        return self._definition("void gradient", ["double out[]"], body)

    def _function(self, name: str, outputs: dict[str, Expression]) -> list[str]:
        scores, classes = self.formula.scores, self.formula.model.response.classes
        body = [
            f"double s[{len(scores)}];",
            f"scores({', '.join(self._arrays)}, s);",
            *(f"const double {step.name} = s[{k}];" for k, step in enumerate(scores)),
        ]
        if len(outputs) == 1:
            result = _LABEL_TYPES[type(classes[0]) if classes else float]
            body.append(f"return {self(outputs['prediction'])};")
            return self._definition(result + name, [], body)
        for k, (output, value) in enumerate(outputs.items()):
            body.append(f"out[{k}] = {self(value)};  // {_string(output)}")
        return self._definition(f"void {name}", ["double out[]"], body)

    def _definition(self, head: str, more: Iterable[str], body: list[str]) -> list[str]:
        return [f"{head}({', '.join([*self._arrays.values(), *more])})", "{", *indented(body), "}"]


def _describe(j: int, column: Column) -> str:
    cell = f"{'text' if holds_text(column) else 'x'}[{j}]"
    return f"// {cell:<8} {_string(column.name)}{_NOTES.get(column.content, '')}"


def _literal(level: Level) -> str:
    if isinstance(level, str):
        require_no_nul(level, "C")
        return _string(level)
    return repr(int(level) if isinstance(level, bool) else level)


def _string(text: str) -> str:
    """Text as UTF-8, written in ASCII. Two question marks could begin a trigraph."""
    plain = (chr(byte) if 32 <= byte < 127 else byte for byte in text.encode())
    escaped = (f"\\{c:03o}" if isinstance(c, int) else "\\" * (c in '\\"?') + c for c in plain)
    return f'"{"".join(escaped)}"'
