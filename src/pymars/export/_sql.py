"""A model as an SQL query."""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from numbers import Integral
from typing import Any

from pymars._data.cycles import fixed_offset, is_known_zone
from pymars._data.levels import MILLISECONDS_A_DAY, Level
from pymars._inspection.parts import warn_if_unpurified
from pymars._model.expressions import (
    MAX_EXPONENT,
    Call,
    Definition,
    Expression,
    Gap,
    Local,
    Lookup,
    Member,
    Number,
    Read,
    Sum,
    Winner,
    maximum,
    plus,
    times,
    unique,
)
from pymars.export._card import Scale, card_of
from pymars.export._formula import Formula, Offset, formula_of, holds_text
from pymars.export._printer import Printer, indented, require_no_nul

_MAX_REASONS = 20
_LEVELS_IN_TURN = 16  # more of a table's levels are bisected
_FUNCTIONS = {
    "square": "{0} * {0}",
    "power": "POWER({}, {})",
    "abs": "ABS({})",
    "floor": "FLOOR({})",
    "mod": "({0} - {1} * FLOOR({0} / {1}))",
    "sin": "SIN({})",
}
# A cast makes 0 of any word, whereas a comparison converts only text that is wholly a number.
_SQLITE_NUMBER = "CASE WHEN CAST({0} AS NUMERIC) = {0} THEN CAST({0} AS REAL) END"
# JULIANDAY needs +01 and +0100 spelt +01:00. It would also make dates of 2024, 09:30 and 'now'.
_SQLITE_TIME = (
    "CASE WHEN {0} GLOB '????-*:*[-+]??' THEN {0} || ':00' "
    "WHEN {0} GLOB '????-*:*[-+]????' "
    "THEN SUBSTR({0}, 1, LENGTH({0}) - 2) || ':' || SUBSTR({0}, -2) "
    "WHEN {0} GLOB '????-*' THEN {0} END"
)


@dataclass(frozen=True)
class _Dialect:
    """Templates for what the databases spell differently. Cells become doubles, or NULL."""

    number: str
    boolean: str
    date: str
    duration: str  # an interval, a time of day, or a number of days
    has_zone: str  # whether a date has one
    double: str
    text: str  # compared byte by byte, whatever the column's collation
    identity: Callable[[bytes], bytes]  # what it sees of a name
    code: str = "{}"  # a whole number, with all its digits
    padded: str | None = None  # `text`, where that would drop the blanks of a CHAR(n)
    max: str = "GREATEST({}, {})"
    min: str = "LEAST({}, {})"
    exp: str = "EXP({})"
    local: str | None = None  # days since 1970 and a zone's name, as days by that zone's clock
    in_zone: str | None = None  # a date that has no zone and a zone's name, as days since 1970
    blank: str = "{} IS NULL"  # whether a cell is a gap
    is_typed: bool = True  # whether a column holds only values of its type
    once: str = " MATERIALIZED"  # keeps it from computing a step again wherever that is used


_DIALECTS = {
    "duckdb": _Dialect(
        number="NULLIF(CAST({} AS DOUBLE), 'NaN')",
        boolean="CAST(CAST({} AS BOOLEAN) AS DOUBLE)",
        date="EPOCH({}) / 86400",
        duration="CASE WHEN CAST({0} AS TEXT) SIMILAR TO '.*(:|day|mon|year).*' "
        "THEN EPOCH(CAST(CAST({0} AS TEXT) AS INTERVAL)) / 86400 "
        "ELSE NULLIF(CAST(CAST({0} AS TEXT) AS DOUBLE), 'NaN') END",
        has_zone="TYPEOF({}) = 'TIMESTAMP WITH TIME ZONE'",
        text='CAST({} AS TEXT) COLLATE "C"',
        double="CAST({} AS DOUBLE)",
        identity=bytes.lower,
        local="EPOCH(TO_TIMESTAMP(ROUND({} * 86400, 3)) AT TIME ZONE {}) / 86400",
        in_zone="EPOCH(CAST({} AS TIMESTAMP) AT TIME ZONE {}) / 86400",
        once="",
    ),
    "sqlite": _Dialect(
        number=_SQLITE_NUMBER,
        # Having no booleans, it keeps whatever word was imported.
        boolean="CASE WHEN LOWER(TRIM({0})) IN ('true', 't', 'yes', 'y') THEN 1.0 "
        f"WHEN LOWER(TRIM({{0}})) IN ('false', 'f', 'no', 'n') THEN 0.0 ELSE {_SQLITE_NUMBER} END",
        # SQLite counts milliseconds, and rounding to them undoes the Julian day's own rounding.
        date=f"ROUND((JULIANDAY({_SQLITE_TIME}) - 2440587.5) * 86400000) / 86400000",
        duration=f"CASE WHEN {{0}} NOT LIKE '%:%' THEN {_SQLITE_NUMBER} "
        "WHEN {0} NOT GLOB '*:*[-+Zz]*' AND {0} NOT GLOB '????-*' "
        "THEN CAST(SUBSTR({0}, 1, INSTR({0}, ' ')) AS REAL) "
        "+ ROUND((JULIANDAY(LTRIM(SUBSTR({0}, INSTR({0}, ' ') + 1), 'days, +')) - 2451544.5) "
        "* 86400000) / 86400000 END",
        has_zone="{} GLOB '*:*[-+Zz]*'",
        double="CAST({} AS REAL)",
        text="CAST({} AS TEXT) COLLATE BINARY",
        code="CASE WHEN CAST({0} AS NUMERIC) = {0} THEN CAST({0} AS NUMERIC) END",
        identity=bytes.lower,
        max="MAX({}, {})",
        min="MIN({}, {})",
        blank="COALESCE(LOWER(TRIM({})), '') IN ('', 'nan', 'nat')",
        is_typed=False,
    ),
    "postgresql": _Dialect(
        number="NULLIF(CAST({} AS FLOAT8), 'NaN')",
        boolean="CAST(CAST({} AS INTEGER) AS FLOAT8)",
        date="CAST(EXTRACT(EPOCH FROM {}) AS FLOAT8) / 86400",
        duration="CASE WHEN CAST({0} AS TEXT) ~ ':|day|mon|year|P' "
        "THEN CAST(EXTRACT(EPOCH FROM CAST(CAST({0} AS TEXT) AS INTERVAL)) AS FLOAT8) / 86400 "
        "ELSE NULLIF(CAST(CAST({0} AS TEXT) AS FLOAT8), 'NaN') END",
        # The addition turns a domain into its base type.
        has_zone="PG_TYPEOF({} + INTERVAL '0') = CAST('timestamptz' AS REGTYPE)",
        double="CAST({} AS FLOAT8)",
        text='CAST({} AS TEXT) COLLATE "C"',
        padded='CASE WHEN {0} IS NOT NULL THEN CONCAT({0}) END COLLATE "C"',
        identity=lambda name: name[:63],
        exp=f"EXP(GREATEST({{}}, {-MAX_EXPONENT}))",  # underflow is an error there
        local="CAST(EXTRACT(EPOCH FROM TO_TIMESTAMP(ROUND({} * 86400000) / 1000) AT TIME ZONE {}) "
        "AS FLOAT8) / 86400",
        in_zone="CAST(EXTRACT(EPOCH FROM CAST({} AS TIMESTAMP) AT TIME ZONE {}) AS FLOAT8) / 86400",
    ),
}


def to_sql(
    model: Any,
    table: str | Sequence[str],
    dialect: str = "duckdb",
    *,
    offset: Offset = None,
    exposure: str | None = None,
    keep: str | Sequence[str] = (),
    reasons: int = 0,
    scale: tuple[float, float, float] | None = None,
) -> str:
    """Write a query that predicts each row of a table.

    Parameters
    ----------
    model : fitted estimator
    table : str or sequence of str
        A table or view with the model's columns. Dots separate a schema from a table; a sequence
        gives the parts as they are.
    dialect : {"duckdb", "sqlite", "postgresql"}
    offset : str or list of str, optional
        The column that holds the offset, or one for each output.
    exposure : str, optional
        Under a log link, in place of `offset`: the column whose log the offset was.
    keep : str or sequence of str, optional
        Columns of the table to return before the prediction, such as its key.
    reasons : int, default=0
        Also return each row's so many largest parts of `explain`: the label in `reason_1`, the
        amount on the link scale in `effect_1`, and so on. A classifier's are only those that push
        the row towards its predicted class. Where there are too few, the rest are NULL.
    scale : (points, odds, points_to_double), optional
        For a logit link, also return whole `points`, such as on the scale (600, 50, 20). Those of a
        `banded` model are the sum of its rating table's.

    Returns
    -------
    str
        A query with the column `prediction`, and `probability_<label>` for each class. Several
        responses give `prediction_<name>` for each.
    """
    if dialect not in _DIALECTS:
        raise ValueError(f"dialect must be one of {list(_DIALECTS)}; got {dialect!r}.")
    parts = table.split(".") if isinstance(table, str) else list(table)
    if not parts or not all(isinstance(part, str) and part for part in parts):
        raise ValueError(f"table must be the name of a table or a view; got {table!r}.")
    kept = [keep] if isinstance(keep, str) else list(keep)
    if (
        isinstance(reasons, bool)
        or not isinstance(reasons, Integral)
        or not 0 <= reasons <= _MAX_REASONS
    ):
        raise ValueError(f"reasons must be a count from 0 to {_MAX_REASONS}; got {reasons!r}.")
    formula = formula_of(model, offset, exposure, with_effects=reasons > 0 or scale is not None)
    if reasons and len(formula.scores) > 1 and not formula.probabilities:
        raise ValueError("reasons needs a model of one response, or a classifier.")
    if formula.effects:
        warn_if_unpurified(formula.model)
    points = None if scale is None else _points(formula, scale)
    return _Sql(formula, dialect).query(parts, kept, reasons, points)


def _points(formula: Formula, given: Any) -> Expression:
    """The base's points and each table's, rounded as the rating table rounds them."""
    scale = Scale.of(formula.model, given)
    assert scale is not None
    card = card_of(formula.model)

    def rounded(value: Expression, points: float) -> tuple[int, Expression]:
        return 1, Call("floor", (Sum((times(scale.slope, value), times(points + 0.5))),))

    base = plus(formula.offsets[0], card.base) if formula.offsets else Number(card.base)
    effects = ((formula.effects[card.label(table)][0], table.shift) for table in card.tables)
    parts = (rounded(effect, -scale.slope * shift) for effect, shift in effects)
    return Sum((rounded(base, scale.at_evens), *parts))


class _Sql(Printer):
    def __init__(self, formula: Formula, dialect: str) -> None:
        super().__init__(formula)
        self._name, self._dialect = dialect, _DIALECTS[dialect]
        self.target = dialect
        self.functions = _FUNCTIONS | {
            function: getattr(self._dialect, function) for function in ("max", "min", "exp")
        }
        self.functions["if"] = self._dialect.double.format("CASE WHEN {} THEN {} ELSE {} END")
        self._unreadable = self._misreadings()

    def query(
        self, table: list[str], keep: list[str], n_reasons: int, points: Expression | None
    ) -> str:
        formula = self.formula
        ranking, reasons = self._reasons(n_reasons)
        outputs = {name: self(value) for name, value in formula.outputs.items()}
        outputs |= {} if points is None else {"points": f"CAST({self(points)} AS BIGINT)"}
        for name in (names := [*keep, *outputs, *reasons]):
            self._require_distinct(name, names)
        aliases = [f"kept_{k}" for k in range(1, len(keep) + 1)]
        carried = [
            [f"t.{self._identifier(name)} AS {alias}"]
            for name, alias in zip(keep, aliases, strict=True)
        ]
        source = ".".join(map(self._identifier, table)) + " AS t"
        layers = {
            "inputs": formula.inputs,
            "positions": formula.positions,
            "ramps": formula.ramps,
            "bends": formula.bends,
            "bounded": formula.bounded,
            "scores": (*formula.scores, *chain(*formula.effects.values())),
        }
        definitions = {title: [*map(self._definition, steps)] for title, steps in layers.items()}
        if self._unreadable:
            cases = [*(f"WHEN {test} THEN 0" for test in self._unreadable), "ELSE 1"]
            definitions["inputs"].append(["CASE", *indented(cases), "END AS readable"])
        definitions |= {f"ranked_{k}": [[s] for s in steps] for k, steps in enumerate(ranking, 1)}
        lines: list[str] = []
        for title, steps in definitions.items():
            if not steps:
                continue
            name = unique(title, [table[-1].lower()])
            shared = title == "scores" and formula.model.response.link.couples_outputs
            shared |= bool(ranking) and title.startswith(("bounded", "scores", "ranked"))
            hint = self._dialect.once if shared else ""
            lines += [f"{'), ' if lines else 'WITH '}{name} AS{hint} ("]
            lines += indented(_select([*carried, *steps], source))
            carried, source = [["*"]], name
        results = [
            *(f"{a} AS {self._identifier(name)}" for name, a in zip(keep, aliases, strict=True)),
            *(self._result(name, value) for name, value in outputs.items()),
            *(self._result(n, value, bool(formula.probabilities)) for n, value in reasons.items()),
        ]
        return "\n".join([*lines, ")", *_select([[result] for result in results], source), ""])

    def number(self, number: Number) -> str:
        text = super().number(number)
        # DuckDB reads 0.1 as a DECIMAL, whose conversion to a double can round wrongly.
        exact = self._name != "duckdb" or "e" in text or text.endswith(".0")
        return text if exact else f"{text}e0"

    def local(self, local: Local) -> str:
        if self._dialect.local is None:
            return super().local(local)
        return f"({self._dialect.local.format(self(local.days), self._zone(local.zone))})"

    def read(self, read: Read) -> str:
        value = self._cell_as_number(read.column)
        return value if read.fill is None else f"COALESCE({value}, {self(read.fill)})"

    def gap(self, gap: Gap) -> str:
        test = "IS NOT NULL" if gap.negated else "IS NULL"
        return self._indicator(f"{self._cell_as_number(gap.column)} {test}")

    def member(self, member: Member) -> str:
        return self._indicator(self._holds(member))

    def condition(self, left: Expression, right: Expression) -> str:
        return self._holds(left) if isinstance(left, Member) else super().condition(left, right)

    def lookup(self, lookup: Lookup) -> str:
        value, is_gap, levels = self._matching(lookup)
        pairs = sorted(zip(levels, lookup.results, strict=True))
        found = self._from_json(value, pairs) or self._bisection(value, pairs)
        return self.functions["if"].format(is_gap, self(Number(lookup.gap)), found)

    def winner(self, winner: Winner) -> str:
        cases = " ".join(
            f"WHEN {self(score)} >= {self(rest)} THEN {self._literal(label)}"
            for score, rest, label in winner.contests()
        )
        return f"CASE {cases} ELSE {self._literal(winner.labels[-1])} END"

    def _holds(self, member: Member) -> str:
        value, is_gap, levels = self._matching(member)
        tests = [f"{value} IN ({', '.join(map(self._literal, levels))})"] if levels else []
        return " OR ".join(tests + [is_gap] * member.gap)

    def _matching(self, node: Member | Lookup) -> tuple[str, str, tuple[Level, ...]]:
        """The cell as it is compared, the test for a gap, and the levels as they are compared."""
        column, cell = self.columns[node.column], self._cell(node.column)
        dialect, values = self._dialect, node.values
        if holds_text(column):
            is_padded = any(str(level).endswith(" ") for level in column.levels)
            value = ((is_padded and dialect.padded) or dialect.text).format(cell)
            nullable = cell
        else:
            value = nullable = self._cell_as_number(node.column)
            if column.timed:
                value = f"ROUND({value} * {MILLISECONDS_A_DAY})"
            elif column.content == "boolean":
                values = tuple(int(bool(level)) for level in values)
            elif not any(isinstance(level, float) for level in values):
                value = dialect.code.format(cell)
        return value, f"{nullable} IS NULL", values

    def _from_json(self, value: str, pairs: list[tuple[Level, float]]) -> str | None:
        """For PostgreSQL, whose JIT takes most of a minute to compile 10,000 branches."""
        if self._name != "postgresql" or len(pairs) <= _LEVELS_IN_TURN:
            return None
        # A double keeps 15 digits when it is cast to NUMERIC.
        if all(isinstance(level, int) and abs(level) < 10**15 for level, _ in pairs):
            number = f"CAST({value} AS NUMERIC)"
            value = f"CASE WHEN MOD({number}, 1) = 0 THEN CAST(ROUND({number}) AS TEXT) END"
        elif not isinstance(pairs[0][0], str):
            return None
        for level, _ in pairs:
            require_no_nul(str(level), "SQL")
        table = self._literal(json.dumps(dict(pairs), ensure_ascii=False, indent=0))
        return f"COALESCE(CAST(CAST({table} AS JSONB) ->> ({value}) AS FLOAT8), 0.0)"

    def _bisection(self, value: str, pairs: list[tuple[Level, float]]) -> str:
        """The result for the value among sorted levels. A join would reorder the rows.

        Text is split only at levels in ASCII, which sort alike in a server's every encoding.
        """
        if not pairs:
            return "0.0"
        splits = [k for k in range(1, len(pairs)) if str(pairs[k][0]).isascii()]
        k = min(splits, key=lambda k: abs(2 * k - len(pairs)), default=0)
        if len(pairs) <= _LEVELS_IN_TURN or min(k, len(pairs) - k) < len(pairs) / 8:
            cases = ((self._literal(level), self(Number(result))) for level, result in pairs)
            return f"COALESCE({_switch(value, cases)}, 0.0)"
        before, after = (self._bisection(value, half) for half in (pairs[:k], pairs[k:]))
        return f"CASE WHEN {value} < {self._literal(pairs[k][0])}\nTHEN {before}\nELSE {after} END"

    def _definition(self, step: Definition) -> list[str]:
        if step in self.formula.factors:
            return [f"{self(step.value)} AS {step.name}"]
        lines = self.lines(step.value)
        if len(lines) == 1:  # a constant on its own would be a decimal
            return [f"{self._dialect.double.format(lines[0])} AS {step.name}"]
        return [*lines, f"AS {step.name}"]

    def _reasons(self, count: int) -> tuple[list[list[str]], dict[str, str]]:
        """The layers that rank the effects, each reading those before; and the result's columns."""
        labels = [*map(self._literal, self.formula.effects)]
        ranking, amounts, pushes = self._pushes() if count and labels else ([], [], [])
        columns = {}
        for rank in range(1, count + 1):
            if rank > len(labels):
                columns[f"reason_{rank}"] = "CAST(NULL AS TEXT)"
                columns[f"effect_{rank}"] = self._dialect.double.format("NULL")
                continue
            sizes, taken = pushes, ", ".join(f"pick_{k}" for k in range(1, rank))
            if taken:
                sizes = [
                    f"CASE WHEN {k} IN ({taken}) THEN -1 ELSE {a} END" for k, a in enumerate(sizes)
                ]
            # DuckDB copies a CASE's operand into every branch, so the largest is a step of its own.
            largest = self(maximum(*(Definition(size, Number(0)) for size in sizes)))
            pick = _switch(f"largest_{rank}", ((size, k) for k, size in enumerate(sizes)))
            if self.formula.probabilities:
                pick = f"CASE WHEN largest_{rank} > 0 THEN {pick} ELSE -1 END"
            ranking += [[f"{largest} AS largest_{rank}"], [f"{pick} AS pick_{rank}"]]
            columns[f"reason_{rank}"] = _switch(f"pick_{rank}", enumerate(labels))
            columns[f"effect_{rank}"] = _switch(f"pick_{rank}", enumerate(amounts))
        return ranking, columns

    def _pushes(self) -> tuple[list[list[str]], list[str], list[str]]:
        """Any layers that they need; each effect's amount; and the size by which it is ranked.

        A classifier's size is the push towards the predicted class. Ordered classes are pushed
        up or down, from the average row.
        """
        formula, scores = self.formula, self.formula.scores
        amounts = [self(effects[0]) for effects in formula.effects.values()]
        if not formula.probabilities:
            return [], amounts, [f"ABS({amount})" for amount in amounts]
        if len(scores) == 1:
            middle = 0.0 if len(formula.probabilities) == 2 else formula.model.baseline[0]
            side = self(Call("if_above", (scores[0], Number(middle), Number(1), Number(-1))))
            return [[f"{side} AS side"]], amounts, [f"side * {amount}" for amount in amounts]
        winner = self(Winner(scores, tuple(range(len(scores)))))
        names = [f"push_{k}" for k in range(len(amounts))]
        pushes = [
            f"{_switch('winner', enumerate(map(self, effects)))} AS {name}"
            for name, effects in zip(names, formula.effects.values(), strict=True)
        ]
        return [[f"{winner} AS winner"], pushes], names, names

    def _misreadings(self) -> list[str]:
        """Tests for a cell that is no gap and yet gives no value, so that its row gets NULL."""
        dialect, tests = self._dialect, []
        for j in self.formula.model.used:
            column = self.columns[j]
            lacks_clock = column.zone and not is_known_zone(column.zone)
            if lacks_clock or not (dialect.is_typed or holds_text(column)):
                is_blank = dialect.blank.format(self._cell(j))
                tests.append(f"{self._cell_as_number(j)} IS NULL AND NOT ({is_blank})")
        return tests

    def _result(self, name: str, value: str, needs_offset: bool = True) -> str:
        conditions = ["readable = 1"] if self._unreadable else []
        if needs_offset:  # LEAST, GREATEST and ELSE would all hide a NULL
            conditions += [f"{step.name} IS NOT NULL" for step in self.formula.offsets]
        if conditions:
            value = f"CASE WHEN {' AND '.join(conditions)} THEN {value} END"
        return f"{value} AS {self._identifier(name)}"

    def _indicator(self, condition: str) -> str:
        return self._dialect.double.format(f"CASE WHEN {condition} THEN 1 ELSE 0 END")

    def _cell(self, j: int) -> str:
        name = self.columns[j].name
        self._require_distinct(name, [column.name for column in self.columns])
        # Without the table's alias, SQLite reads a column that it cannot find as text.
        return f"t.{self._identifier(name)}"

    def _cell_as_number(self, j: int) -> str:
        column, cell = self.columns[j], self._cell(j)
        template: str = getattr(self._dialect, column.content)
        value = template.format(cell)
        if not column.zone or column.zone == "UTC":
            return value
        has_zone = self._dialect.has_zone.format(cell)
        local = self._in_zone(cell, column.zone)
        return f"CASE WHEN {has_zone} THEN {value} ELSE {local} END"

    def _in_zone(self, cell: str, zone: str) -> str:
        """A date that has no zone, read by the clock of the training zone if that can be done."""
        dialect = self._dialect
        if not is_known_zone(zone):
            return "NULL"
        lead = fixed_offset(zone)
        if lead is not None:
            return f"{dialect.date.format(cell)} - {self(Number(lead))}"
        return dialect.in_zone.format(cell, self._zone(zone)) if dialect.in_zone else "NULL"

    def _zone(self, zone: str) -> str:
        # PostgreSQL takes CET for the abbreviation of winter time. As in the variable TZ, a colon
        # says that this is the name of a zone.
        is_ambiguous = self._name == "postgresql" and "/" not in zone
        return self._literal(f":{zone}" if is_ambiguous else zone)

    def _identifier(self, name: str) -> str:
        require_no_nul(name, "SQL")
        if not name:
            raise ValueError("A column has an empty name, which SQL does not allow; rename it.")
        return '"' + name.replace('"', '""') + '"'

    def _literal(self, level: Level) -> str:
        if not isinstance(level, str):
            return self(Number(level)) if isinstance(level, float) else str(level).upper()
        require_no_nul(level, "SQL")
        text = "'" + level.replace("'", "''") + "'"
        # What a backslash means in PostgreSQL's plain strings depends on a setting.
        escaped = self._name == "postgresql" and "\\" in text
        return "E" + text.replace("\\", "\\\\") if escaped else text

    def _require_distinct(self, name: str, names: Iterable[str]) -> None:
        identity = self._dialect.identity
        alike = [other for other in names if identity(other.encode()) == identity(name.encode())]
        if len(alike) > 1:
            raise ValueError(
                f"The columns {alike[0]!r} and {alike[1]!r} have the same name in {self._name}; "
                "rename one."
            )


def _switch(value: str, cases: Iterable[tuple[object, object]]) -> str:
    return f"CASE {value} {' '.join(f'WHEN {test} THEN {result}' for test, result in cases)} END"


def _select(items: list[list[str]], source: str) -> list[str]:
    """A SELECT of items that each take one or more lines."""
    lines = [line for *head, last in items[:-1] for line in (*head, f"{last},")]
    return ["SELECT", *indented([*lines, *items[-1]]), f"FROM {source}"]
