"""The expressions in which factors and links describe themselves, and which every export prints.

Only `Read`, `Gap`, `Member` and `Lookup` look at a row, and each gives a number whatever the cell
holds. The arithmetic above them never meets a gap, so it means the same in every language.
"""

import math
import re
import unicodedata
from collections.abc import Container, Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from pymars._data.columns import Column
from pymars._data.levels import Level

# A step reads only those of earlier layers. "x" and "offset" read the row.
Layer = Literal["x", "offset", "position", "ramp", "bend", "bounded", "score", "effect"]

_NAME_LENGTH = 40  # well inside the 63 that PostgreSQL and C tell apart


@dataclass(frozen=True)
class Number:
    value: float


@dataclass(frozen=True)
class ColumnValue(Number):
    """A number on one column's scale, such as a knot."""

    column: int


@dataclass(frozen=True)
class Read:
    """A cell as a number, or `fill` for a gap. An offset has no fill."""

    column: int
    fill: ColumnValue | None


@dataclass(frozen=True)
class Gap:
    """1 where a numeric cell is missing, else 0; the other way round if `negated`."""

    column: int
    negated: bool = False


@dataclass(frozen=True)
class Member:
    """1 where a cell is one of `values`, or is missing and `gap` is set, else 0.

    A date or a duration is compared as its days times `MILLISECONDS_A_DAY`, rounded.
    """

    column: int
    levels: tuple[Level, ...]  # as a reader knows them
    values: tuple[Level, ...]  # every spelling of those
    gap: bool


@dataclass(frozen=True)
class Lookup:
    """The result for a cell's level, `gap` if it is missing, and else 0. It matches as `Member`."""

    column: int
    levels: tuple[Level, ...]  # as a reader knows them, one for each of `values`
    values: tuple[Level, ...]  # every spelling of those
    results: tuple[float, ...]
    gap: float

    @classmethod
    def of(cls, j: int, column: Column, pairs: Sequence[tuple[Level, float]]) -> "Lookup":
        """From each level and its result."""
        results = {level: result for level, result in pairs if level is not None}
        levels, values = tuple(results), column.values_matching(tuple(results))
        if not column.timed:
            levels += tuple(level for _, level in column.spellings if level in results)
        gap = next((result for level, result in pairs if level is None), 0.0)
        return cls(j, levels, values, tuple(results[level] for level in levels), gap)


@dataclass(frozen=True, eq=False)
class Definition:
    """A value with a name, computed once. The name is safe as an identifier in every format."""

    name: str
    value: "Expression"
    meaning: str = ""  # in words, where those read better than the arithmetic


@dataclass(frozen=True)
class Local:
    """A date, in days, by the clock of a zone whose lead over UTC changes."""

    days: "Expression"
    zone: str
    column: str


@dataclass(frozen=True)
class Sum:
    parts: tuple[tuple[int, "Expression"], ...]  # each with its sign, +1 or -1


@dataclass(frozen=True)
class Product:
    factors: tuple["Expression", ...]


@dataclass(frozen=True)
class Quotient:
    numerator: "Expression"
    denominator: "Expression"


@dataclass(frozen=True)
class Call:
    """`mod` is never negative. `if_above` is its third argument if the first exceeds the second,
    and otherwise its fourth.
    """

    function: Literal[
        "max", "min", "exp", "square", "power", "abs", "floor", "mod", "sin", "cos", "if_above"
    ]
    arguments: tuple["Expression", ...]


@dataclass(frozen=True)
class Winner:
    """The label of the first of the highest scores."""

    scores: tuple["Expression", ...]
    labels: tuple[Level, ...]

    def contests(self) -> list[tuple["Expression", "Expression", Level]]:
        """Each label but the last wins if none before it has, and `score >= best of the rest`."""
        return [
            (self.scores[k], maximum(*self.scores[k + 1 :]), label)
            for k, label in enumerate(self.labels[:-1])
        ]


Expression = (
    Number
    | Read
    | Gap
    | Member
    | Lookup
    | Definition
    | Local
    | Sum
    | Product
    | Quotient
    | Call
    | Winner
)

ZERO, ONE = Number(0.0), Number(1.0)
MAX_EXPONENT = 700.0  # exp of this, or of its negative, is still an ordinary double


def maximum(*values: Expression) -> Expression:
    """The greatest, taken in pairs as C needs, and in halves to keep the nesting shallow."""
    half = len(values) // 2
    return Call("max", (maximum(*values[:half]), maximum(*values[half:]))) if half else values[0]


def minimum(*values: Expression) -> Expression:
    half = len(values) // 2
    return Call("min", (minimum(*values[:half]), minimum(*values[half:]))) if half else values[0]


def clip(value: Expression, low: Expression, high: Expression) -> Expression:
    return Call("min", (maximum(value, low), high))


def difference(left: Expression, right: Expression) -> Expression:
    """`left - right`, as a person would write it: without `- 0` or `0 -`."""
    if right is ZERO:
        return left
    return Sum(((-1, right),) if left is ZERO else ((1, left), (-1, right)))


def plus(value: Expression, amount: float) -> Expression:
    return Sum(((1, value), times(amount))) if amount else value


def times(coefficient: float, *factors: Expression) -> tuple[int, Expression]:
    """A part of a `Sum`, with the coefficient's sign moved to the front."""
    size = Number(abs(coefficient))
    return -1 if coefficient < 0 else 1, Product((size, *factors)) if factors else size


def softmax(chosen: Expression, scores: Sequence[Expression]) -> Expression:
    """Softmax as 1 / (1 + the odds of each rival), which needs no further layer of steps."""
    leads = (difference(score, chosen) for score in scores if score is not chosen)
    odds = (Call("exp", (Call("min", (lead, Number(MAX_EXPONENT))),)) for lead in leads)
    return Quotient(ONE, Sum(((1, ONE), *((1, part) for part in odds))))


def unique(name: str, taken: Container[str]) -> str:
    """The name, numbered if it is taken."""
    candidate, number = name, 1
    while candidate in taken:
        number += 1
        candidate = f"{name}_{number}"
    return candidate


def _is_among(j: int, specials: tuple[float, ...]) -> Member:
    """They are compared as doubles, as the column is read, even if they are whole."""
    return Member(j, tuple(f"{x:.15g}" for x in specials), tuple(map(float, specials)), False)


class Scope:
    def __init__(self, columns: Sequence[Column]) -> None:
        self.columns = columns
        self._layers: dict[Layer, dict[object, Definition]] = {
            layer: {} for layer in get_args(Layer)
        }
        self._names: set[str] = set()

    def steps(self, layer: Layer) -> tuple[Definition, ...]:
        return tuple(self._layers[layer].values())

    def step(self, layer: Layer, value: Expression, *words: str, meaning: str = "") -> Definition:
        """The value under a name that starts with its layer's, and so is no keyword."""
        steps = self._layers[layer]
        if (value, words) not in steps:
            text = unicodedata.normalize("NFKD", " ".join([layer, *words]))
            plain = re.findall("[a-z0-9]+", text.encode("ascii", "ignore").decode().lower())
            name = "_".join(plain)[:_NAME_LENGTH].rstrip("_")
            name = unique(f"{name}_column" if name in ("x", "offset") else name, self._names)
            self._names.add(name)
            steps[value, words] = Definition(name, value, meaning)
        return steps[value, words]

    def gap(self, j: int, negated: bool = False) -> Definition:
        state = "present" if negated else "missing"
        return self.step("x", Gap(j, negated), self.columns[j].name, state)

    def special(self, j: int, values: tuple[float, ...]) -> Definition:
        """1 where the input has one of these special values."""
        words = (f"{value:.15g}" for value in values)
        return self.step("x", _is_among(j, values), self.columns[j].name, "is", *words)

    def input(self, j: int, fill: float | None) -> Definition:
        """The input, clipped, and with `fill` or else the median for a gap or a special value."""
        column = self.columns[j]
        stand_in = ColumnValue(column.median if fill is None else fill, j)
        value: Expression = Read(j, stand_in if column.has_gaps else ColumnValue(column.median, j))
        if column.specials:
            value = Call("if_above", (_is_among(j, column.specials), ZERO, stand_in, value))
        for function, limit in zip(("max", "min"), column.limits, strict=True):
            if math.isfinite(limit):
                value = Call(function, (value, ColumnValue(limit, j)))  # type: ignore[arg-type]
        return self.step("x", value, column.name)

    def beyond(self, j: int, knot: float, direction: int, fill: float | None) -> Expression:
        """`direction * (x - knot)`."""
        x = self.input(j, fill)
        point = ColumnValue(knot, j) if knot or self.columns[j].kind == "date" else ZERO
        return difference(x, point) if direction > 0 else difference(point, x)
