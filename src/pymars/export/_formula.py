"""Turn a fitted model into expressions, once, for every format."""

import re
import unicodedata
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from pymars._model.columns import Column
from pymars._model.factors import (
    CubicHinge,
    Factor,
    HingeFunction,
    IsMissing,
    IsPresent,
    LevelSet,
    Linear,
    is_custom,
)
from pymars._model.model import Model
from pymars._model.terms import BasisFunction
from pymars.export._expressions import (
    ONE,
    ZERO,
    Call,
    Expression,
    Gap,
    Member,
    Number,
    Point,
    Product,
    Quotient,
    Read,
    Step,
    Sum,
    Winner,
    clip,
    difference,
    maximum,
    times,
)

Offset = str | Sequence[str] | None

MAX_EXPONENT = 700.0  # exp of this, or of its negative, is still an ordinary double
_NAME_LENGTH = 40  # well inside the 63 that PostgreSQL and C tell apart


@dataclass(frozen=True)
class Formula:
    """A model as layers of steps. A layer reads only the ones before it."""

    model: Model
    columns: tuple[Column, ...]  # the model's, then any offsets that are not among them
    inputs: tuple[Step, ...]  # all that reads the row
    offsets: tuple[Step, ...]  # those of the inputs that are offsets
    ramps: tuple[Step, ...]  # how far through each smooth bend the input is, from 0 to 1
    bends: tuple[Step, ...]
    terms: tuple[Product, ...]
    scores: tuple[Step, ...]  # on the link scale
    predictions: dict[str, Expression]  # by the output's name
    probabilities: dict[str, Expression]

    @property
    def factors(self) -> tuple[Step, ...]:
        """Every step that comes before the scores."""
        return (*self.inputs, *self.ramps, *self.bends)

    @property
    def outputs(self) -> dict[str, Expression]:
        return self.predictions | self.probabilities


def formula_of(estimator: Any, offset: Offset) -> Formula:
    """The formula of a fitted estimator, with its offset read from the columns named."""
    if not hasattr(type(estimator), "_model"):
        raise TypeError(
            f"model must be a fitted PyMARS estimator; got {type(estimator).__name__}. From a "
            "pipeline or a search, pass the estimator inside it; from an Earth, its mars_."
        )
    return _Builder(estimator._model, offset).formula()


def unique(name: str, taken: Container[str]) -> str:
    """The name, numbered if it is taken."""
    candidate, number = name, 1
    while candidate in taken:
        number += 1
        candidate = f"{name}_{number}"
    return candidate


def holds_text(column: Column) -> bool:
    return column.content == "text"


class _Builder:
    def __init__(self, model: Model, offset: Offset) -> None:
        self._model = model
        self._offset_names = _offset_names(model, offset)
        own = {column.name for column in model.columns}
        extra = (Column(name) for name in dict.fromkeys(self._offset_names) if name not in own)
        self._columns = (*model.columns, *extra)
        self._names: set[str] = set()
        self._inputs: dict[Expression, Step] = {}
        self._ramps: dict[Expression, Step] = {}
        self._bends: dict[Expression, Step] = {}

    def formula(self) -> Formula:
        model = self._model
        rows = [
            (coefficients, self._term(term) if any(coefficients) else [ZERO])
            for term, coefficients in zip(model.terms, model.coefficients.tolist(), strict=True)
        ]
        offsets = [self._offset(name) for name in self._offset_names]
        scores = []
        for k, name in enumerate(model.output_names):
            parts = [times(weights[k], *factors) for weights, factors in rows if weights[k]]
            if offsets:
                parts.append((1, offsets[k % len(offsets)]))
            words = ["score", name] if len(model.output_names) > 1 else ["score"]
            scores.append(Step(self._name(words), Sum(tuple(parts or [times(0.0)]))))
        return Formula(
            model,
            self._columns,
            tuple(self._inputs.values()),
            tuple(dict.fromkeys(offsets)),
            tuple(self._ramps.values()),
            tuple(self._bends.values()),
            tuple(Product(tuple(factors)) for _, factors in rows),
            tuple(scores),
            *_outputs(model, scores),
        )

    def _term(self, term: BasisFunction) -> list[Expression]:
        # A gap is filled like any other, so a guard must make the term 0 there.
        factors = term.hinges
        for factor in term.hinges:
            numeric = isinstance(factor, HingeFunction | CubicHinge | Linear)
            guard = IsPresent(factor.variable)
            if numeric and self._columns[factor.variable].has_gaps and guard not in factors:
                factors.append(guard)
        return [self._factor(factor) for factor in factors]

    def _factor(self, factor: Factor) -> Expression:
        j = factor.variable
        name = self._columns[j].name
        match factor:
            case HingeFunction() if not is_custom(factor):
                return maximum(ZERO, self._beyond(j, factor.knot, factor.direction))
            case Linear():
                return self._beyond(j, factor.origin, 1)
            case CubicHinge():
                return self._bend(factor)
            case IsMissing():
                return self._step(self._inputs, Gap(j), "x", name, "missing")
            case IsPresent():
                return self._step(self._inputs, Gap(j, negated=True), "x", name, "present")
            case LevelSet():
                levels = tuple(level for level in factor.levels if level is not None)
                words = ("missing" if level is None else str(level) for level in factor.levels)
                values = self._columns[j].values_matching(levels)
                member = Member(j, levels, values, None in factor.levels)
                return self._step(self._inputs, member, "x", name, "in", *words)
        raise ValueError(
            f"The model has a custom factor, {type(factor).__name__} on {name!r}, which only its "
            "own Python code can evaluate. Refit without it in hinge_types to export."
        )

    def _beyond(self, j: int, knot: float, direction: int) -> Expression:
        """`direction * (x - knot)`."""
        column = self._columns[j]
        value: Expression = Read(j, Point(column.median, j))
        if column.clipped:
            value = clip(value, Point(column.low, j), Point(column.high, j))
        x = self._step(self._inputs, value, "x", column.name)
        point = Point(knot, j) if knot or column.kind == "date" else ZERO
        return difference(x, point) if direction > 0 else difference(point, x)

    def _bend(self, factor: CubicHinge) -> Step:
        """The cubic, which stops rising at the far side knot, plus a hinge from there on."""
        j, direction, name = factor.variable, factor.direction, self._columns[factor.variable].name
        foot, width, square, cube = factor.shape
        head = factor.upper if direction > 0 else factor.lower
        ramp = clip(Quotient(self._beyond(j, foot, direction), Number(width)), ZERO, ONE)
        u = self._step(self._ramps, ramp, "ramp", name)
        cubic = Product((Call("square", (u,)), Sum((times(square), times(cube, u)))))
        line = maximum(ZERO, self._beyond(j, head, direction))
        return self._step(self._bends, Sum(((1, cubic), (1, line))), "bend", name)

    def _offset(self, name: str) -> Step:
        j = [column.name for column in self._columns].index(name)
        if self._columns[j].kind != "number":
            raise ValueError(f"offset must name a column of numbers, and {name!r} is not one.")
        return self._step(self._inputs, Read(j, None), "offset", name)

    def _step(self, layer: dict[Expression, Step], value: Expression, *words: str) -> Step:
        if value not in layer:
            layer[value] = Step(self._name(words), value)
        return layer[value]

    def _name(self, words: Iterable[str]) -> str:
        """The first word is always our own, which keeps the name clear of any keyword."""
        plain = unicodedata.normalize("NFKD", " ".join(words)).encode("ascii", "ignore").decode()
        name = "_".join(re.findall("[a-z0-9]+", plain.lower()))[:_NAME_LENGTH].rstrip("_")
        name = unique(name if name not in ("x", "offset") else f"{name}_column", self._names)
        self._names.add(name)
        return name


def _offset_names(model: Model, offset: Offset) -> tuple[str, ...]:
    if offset is None:
        if model.response.needs_offset:
            raise ValueError(
                "This model was fitted with an offset; pass offset, its column's name."
            )
        return ()
    if not model.response.needs_offset:
        raise ValueError("This model was fitted without an offset, so it takes none.")
    names = tuple(offset) if isinstance(offset, list | tuple) else (offset,)
    if not all(isinstance(name, str) for name in names):
        raise TypeError("offset must be the name of the column that holds it, or a list of names.")
    n_outputs = len(model.output_names)
    if len(names) != n_outputs and (len(names) != 1 or model.response.link == "softmax"):
        raise ValueError(
            f"offset must name {n_outputs} column(s), one for each response or, with three or more "
            f"classes, for each class; got {len(names)}."
        )
    return tuple(map(str, names))


def _outputs(
    model: Model, scores: Sequence[Expression]
) -> tuple[dict[str, Expression], dict[str, Expression]]:
    """The predictions and the probabilities."""
    response = model.response
    if not response.classes:
        names = [f"prediction_{name}" for name in response.names]
        values = [Call("exp", (s,)) if response.link == "log" else s for s in scores]
        return dict(zip(names if len(names) > 1 else ["prediction"], values, strict=True)), {}
    scores = (ZERO, *scores) if response.link == "logit" else tuple(scores)
    return {"prediction": Winner(scores, response.classes)}, {
        f"probability_{label}": _probability(own, scores)
        for label, own in zip(response.classes, scores, strict=True)
    }


def _probability(own: Expression, scores: Sequence[Expression]) -> Expression:
    """Softmax as 1 / (1 + the odds of each rival), which needs no further layer of steps."""
    leads = (difference(score, own) for score in scores if score is not own)
    odds = (Call("exp", (Call("min", (lead, Number(MAX_EXPONENT))),)) for lead in leads)
    return Quotient(ONE, Sum(((1, ONE), *((1, part) for part in odds))))
