"""A model as a Python module."""

from collections.abc import Iterable
from itertools import groupby
from operator import itemgetter
from typing import Any

from pymars._data.cycles import fixed_offset, is_known_zone
from pymars._data.levels import MILLISECONDS_A_DAY
from pymars._model.expressions import Expression, Gap, Local, Lookup, Member, Read, Winner
from pymars.export._formula import Formula, Offset, formula_of, holds_text
from pymars.export._gradient import Gradient
from pymars.export._printer import Printer, indented, results_of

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
    "_zoned_days": """\
def _zoned_days(value, fill, zone):
    if _missing(value):
        return fill
    moment = datetime.fromisoformat(str(value))
    if moment.tzinfo:
        return moment.timestamp() / 86400
    if zone is None:
        raise ValueError(f"{value} needs a time zone, as the training rows had.")
    if isinstance(zone, str):
        zone = ZoneInfo(zone)
    # Where a change of the clocks repeats or skips a time, the later reading counts.
    return max(moment.replace(tzinfo=zone, fold=fold).timestamp() for fold in (0, 1)) / 86400""",
    "_local": """\
def _local(days, zone):
    moment = datetime.fromtimestamp(round(days * 86400, 3), ZoneInfo(zone))
    return days + moment.utcoffset().total_seconds() / 86400""",
    "_duration": """\
def _duration(value, fill):
    if _missing(value):
        return fill
    if isinstance(value, time):
        value = datetime.combine(datetime.min, value, None) - datetime.min
    if hasattr(value, "dtype") and value.dtype.kind == "m":  # NumPy's
        value = value.astype("m8[us]").item()
    return value.total_seconds() / 86400 if isinstance(value, timedelta) else float(value)""",
    "_milliseconds": f"""\
def _milliseconds(days):
    return None if days is None else round(days * {MILLISECONDS_A_DAY})""",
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
    if isinstance(value, str):
        return int(value) if value.lstrip("-").isdecimal() else float(value)
    return int(value) if value % 1 == 0 else float(value)""",
}
_IMPORTS = {  # (module, name)
    "_days": {("datetime", "datetime"), ("datetime", "timezone")},
    "_zoned_days": {("datetime", "datetime"), ("zoneinfo", "ZoneInfo")},
    "_local": {("datetime", "datetime"), ("zoneinfo", "ZoneInfo")},
    "_duration": {("datetime", "datetime"), ("datetime", "time"), ("datetime", "timedelta")},
}


def to_python(
    model: Any, *, offset: Offset = None, exposure: str | None = None, gradient: bool = False
) -> str:
    """Write a Python module that needs only the standard library.

    Parameters
    ----------
    model : fitted estimator
    offset : str or list of str, optional
        The key of a row that holds the offset, or one for each output.
    exposure : str, optional
        Under a log link, in place of `offset`: the column whose log the offset was.
    gradient : bool, default=False
        Also define `gradient(row)`, which gives that row of `predict_deriv` as a list.

    Returns
    -------
    str
        Source that defines `predict(row)`, and `predict_proba(row)` for a classifier. A row is a
        mapping by column name, or a sequence in the order of the module's `COLUMNS`.
    """
    return _Python(formula_of(model, offset, exposure)).module(gradient)


class _Python(Printer):
    def __init__(self, formula: Formula) -> None:
        super().__init__(formula)
        self.functions = {
            "max": "max({}, {})",
            "min": "min({}, {})",
            "exp": "exp({})",
            "square": "{}**2",
            "power": "{}**{}",
            "abs": "abs({})",
            "floor": "floor({})",
            "mod": "({} % {})",
            "sin": "sin({})",
            "cos": "cos({})",
            "if": "({1} if {0} else {2})",
        }
        self._helpers: set[str] = set()
        self._tables: dict[Lookup, str] = {}
        self._imports: set[tuple[str, str]] = set()

    def module(self, gradient: bool) -> str:
        formula = self.formula
        functions = [self._function("predict", formula.predictions.values())]
        constants = _list("COLUMNS = ", (repr(column.name) for column in self.columns))
        if formula.probabilities:
            functions.append(self._function("predict_proba", formula.probabilities.values()))
            constants += _list("CLASSES = ", map(repr, formula.model.response.classes))
        if gradient:
            functions.append(self._gradient())
        functions.append(self._of_row("_scores", [f"return {self._score_names()}"]))
        functions += [source for name, source in _HELPERS.items() if name in self._helpers]
        functions += [_table(name, lookup) for lookup, name in self._tables.items()]
        blocks = ([_HEADER], self._import_lines(), constants)
        top = "\n\n".join("\n".join(block) for block in blocks if block)
        return "\n\n\n".join([top, *functions]) + "\n"

    def read(self, read: Read) -> str:
        if read.fill is None:
            return self._call("_offset", read.column)
        return self._amount(read.column, self(read.fill))

    def local(self, local: Local) -> str:
        self._helpers.add("_local")
        return f"_local({self(local.days)}, {local.zone!r})"

    def gap(self, gap: Gap) -> str:
        return "not " * gap.negated + self._call("_missing", gap.column)

    def member(self, member: Member) -> str:
        listed = ", ".join(map(repr, member.values + (None,) * member.gap))
        return f"{self._level(member.column)} in {{{listed}}}"

    def lookup(self, lookup: Lookup) -> str:
        name = self._tables.setdefault(lookup, f"_TABLE_{len(self._tables) + 1}")
        return f"{name}.get({self._level(lookup.column)}, 0.0)"

    def winner(self, winner: Winner) -> str:
        scores = ", ".join(map(self, winner.scores))
        return f"CLASSES[[{scores}].index(max({scores}))]"

    def _level(self, j: int) -> str:
        column = self.columns[j]
        if not column.is_categorical:
            return self._amount(j, "None")
        if column.timed:
            self._helpers.add("_milliseconds")
            return f"_milliseconds({self._amount(j, 'None')})"
        return self._call("_text" if holds_text(column) else "_code", j)

    def _amount(self, j: int, fill: str) -> str:
        column = self.columns[j]
        if column.content != "date":
            return self._call("_duration" if column.timed else "_number", j, fill)
        if not column.zone:
            return self._call("_days", j, fill)
        return self._call("_zoned_days", j, fill, self._zone(column.zone))

    def _zone(self, zone: str) -> str:
        if not is_known_zone(zone):
            return "None"
        lead = fixed_offset(zone)
        if lead is None:
            return repr(zone)
        self._imports |= {("datetime", "timedelta"), ("datetime", "timezone")}
        return f"timezone(timedelta(minutes={lead * 1440:g}))"

    def _import_lines(self) -> list[str]:
        imports = self._imports.union(*(_IMPORTS.get(helper, ()) for helper in self._helpers))
        imports |= {("math", name) for name in self.called & {"cos", "exp", "floor", "sin"}}
        return [
            f"from {module} import {', '.join(name for _, name in pairs)}"
            for module, pairs in groupby(sorted(imports), key=itemgetter(0))
        ]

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

    def _gradient(self) -> str:
        gradient = Gradient(self.formula)
        is_matrix = self.formula.model.response.is_matrix
        steps = [f"{step.name} = {self(step.value)}" for step in gradient.steps]
        slopes = (", ".join(map(self, row)) for row in gradient.slopes)
        result = _list("return ", (f"[{row}]" if is_matrix else row for row in slopes))
        return self._of_row("gradient", [*steps, *result])

    def _of_row(self, name: str, ending: list[str]) -> str:
        """A function that computes the scores, and goes on."""
        body = ['if not hasattr(row, "keys"):', "    row = dict(zip(COLUMNS, row, strict=True))"]
        body += [f"{step.name} = {self(step.value)}" for step in self.formula.factors]
        for step in (*self.formula.bounded, *self.formula.scores):
            body += [f"{step.name} = (", *indented(self.lines(step.value)), ")"]
        return "\n".join([f"def {name}(row):", *indented([*body, *ending])])


def _table(name: str, lookup: Lookup) -> str:
    results = results_of(lookup) | {None: lookup.gap}
    entries = (f"{level!r}: {float(result)!r}," for level, result in results.items())
    return "\n".join([f"{name} = {{", *indented(entries), "}"])


def _list(start: str, items: Iterable[str]) -> list[str]:
    return [f"{start}[", *indented(f"{item}," for item in items), "]"]
