"""Name the intermediate values of an exported formula, each once."""

import math
import re
import unicodedata
from collections.abc import Container, Sequence
from typing import Literal, get_args

from pymars._data.columns import Column
from pymars._model.expressions import (
    ZERO,
    Call,
    ColumnValue,
    Definition,
    Expression,
    Gap,
    Read,
    difference,
)

# A step reads only those of earlier layers. "x" and "offset" read the row.
Layer = Literal["x", "offset", "position", "ramp", "bend", "bounded", "score", "effect"]

_NAME_LENGTH = 40  # well inside the 63 that PostgreSQL and C tell apart


def unique(name: str, taken: Container[str]) -> str:
    """The name, numbered if it is taken."""
    candidate, number = name, 1
    while candidate in taken:
        number += 1
        candidate = f"{name}_{number}"
    return candidate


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

    def input(self, j: int, fill: float | None) -> Definition:
        """The input, clipped, and with `fill` or else the median for a gap."""
        column = self.columns[j]
        value: Expression = Read(j, ColumnValue(column.median if fill is None else fill, j))
        for function, limit in zip(("max", "min"), column.limits, strict=True):
            if math.isfinite(limit):
                value = Call(function, (value, ColumnValue(limit, j)))  # type: ignore[arg-type]
        return self.step("x", value, column.name)

    def beyond(self, j: int, knot: float, direction: int, fill: float | None) -> Expression:
        """`direction * (x - knot)`."""
        x = self.input(j, fill)
        point = ColumnValue(knot, j) if knot or self.columns[j].kind == "date" else ZERO
        return difference(x, point) if direction > 0 else difference(point, x)
