"""Turn a fitted model into expressions, once, for every format."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pymars._data.columns import Column
from pymars._estimators.fitted import model_of
from pymars._inspection.parts import parts_by
from pymars._model.equation import Bound, Equation
from pymars._model.expressions import (
    ZERO,
    Definition,
    Expression,
    Number,
    Product,
    Quotient,
    Read,
    Scope,
    Sum,
    clip,
    difference,
    maximum,
    times,
)
from pymars._model.factors import (
    Curve,
    IsPresent,
)
from pymars._model.links import LOG
from pymars._model.model import Model
from pymars._model.terms import BasisFunction

Offset = str | Sequence[str] | None


@dataclass(frozen=True)
class Formula:
    """A model as layers of steps. A layer reads only the ones before it."""

    model: Model
    columns: tuple[Column, ...]  # the model's, then any offsets that are not among them
    inputs: tuple[Definition, ...]  # all that reads the row
    offsets: tuple[Definition, ...]  # those of the inputs that are offsets, or exposures
    is_exposed: bool  # whether those multiply the predictions, and are no part of the scores
    positions: tuple[Definition, ...]  # in cycles
    ramps: tuple[Definition, ...]  # inputs on the scale of a bend, a peak or a power
    bends: tuple[Definition, ...]
    terms: tuple[Product, ...]
    bounded: tuple[Definition, ...]  # for each output, the sum that the model's bound holds, if any
    scores: tuple[Definition, ...]  # on the link scale
    predictions: dict[str, Expression]  # by the output's name
    probabilities: dict[str, Expression]
    effects: dict[str, tuple[Definition, ...]]  # by label and output, if they were asked for

    @property
    def factors(self) -> tuple[Definition, ...]:
        """Every step that comes before the scores."""
        return (*self.inputs, *self.positions, *self.ramps, *self.bends)

    @property
    def outputs(self) -> dict[str, Expression]:
        return self.predictions | self.probabilities


def formula_of(
    estimator: Any, offset: Offset, exposure: str | None = None, with_effects: bool = False
) -> Formula:
    """The formula of a fitted estimator, with any offset or exposure read from named columns."""
    model = model_of(estimator)
    if exposure is not None and (offset is not None or model.response.link != LOG):
        raise ValueError("exposure takes the place of offset, and needs a model with a log link.")
    offset_names = _offset_names(model, offset if exposure is None else exposure)
    input_names = {column.name for column in model.columns}
    extra = (Column(name) for name in dict.fromkeys(offset_names) if name not in input_names)
    scope = Scope(columns := (*model.columns, *extra))
    rows = [
        (coefficients, _term(term, scope) if any(coefficients) else [ZERO])
        for term, coefficients in zip(model.terms, model.coefficients.tolist(), strict=True)
    ]
    offsets = [_offset(name, scope) for name in offset_names]
    scores = []
    for k, name in enumerate(model.output_names):
        words = [name] if len(model.output_names) > 1 else []
        products = {m: times(c[k], *factors) for m, (c, factors) in enumerate(rows) if c[k]}
        parts = _with_bound(products, model.bound, k, scope, words)
        parts += [(1, offsets[k % len(offsets)])] if offsets and exposure is None else []
        scores.append(scope.step("score", Sum(tuple(parts or [times(0.0)])), *words))
    effects = {
        label: tuple(_effect(model, part, k, scope, label) for k in range(len(scores)))
        for label, part in (parts_by(model, "effect") if with_effects else {}).items()
    }
    predictions, probabilities = model.response.expressions(scores)
    if exposure is not None:
        predictions = {name: Product((offsets[0], rate)) for name, rate in predictions.items()}
    return Formula(
        model,
        columns,
        scope.steps("x") + scope.steps("offset"),
        scope.steps("offset"),
        exposure is not None,
        scope.steps("position"),
        scope.steps("ramp"),
        scope.steps("bend"),
        tuple(Product(tuple(factors)) for _, factors in rows),
        scope.steps("bounded"),
        tuple(scores),
        predictions,
        probabilities,
        effects,
    )


def holds_text(column: Column) -> bool:
    return column.content == "text"


def _with_bound(
    products: dict[int, tuple[int, Expression]],
    bound: Bound | None,
    output: int,
    scope: Scope,
    words: list[str],
) -> list[tuple[int, Expression]]:
    """The parts of a score, given each term times its coefficient."""
    if bound is None:
        return list(products.values())
    members = set(bound.members)
    held = [part for m, part in products.items() if m in members]
    total = scope.step("bounded", Sum(tuple(held or [times(0.0)])), *words)
    limits = Number(float(bound.low[output])), Number(float(bound.high[output]))
    return [*(part for m, part in products.items() if m not in members), (1, clip(total, *limits))]


def _effect(model: Model, part: Equation, output: int, scope: Scope, label: str) -> Definition:
    pairs = zip(part.coefficients[:, output].tolist(), part.terms, strict=True)
    total = Sum(tuple(times(c, *_term(term, scope)) for c, term in pairs))
    if (bound := model.bound) and model.holds(part):
        limits = bound.low[output], model.held_mean[output], bound.high[output]
        kept = _share_kept(scope.steps("bounded")[output], *limits)
        total = Sum(((1, Product((total, *kept))),))
    return scope.step("effect", total, label, *[str(output)] * bool(output))


def _share_kept(total: Definition, low: float, mean: float, high: float) -> list[Expression]:
    """Factors that are 1 inside the bound, and beyond it shrink an effect as `explain` does."""
    sides = (
        (float(high - mean), difference(total, Number(float(mean)))),
        (float(mean - low), difference(Number(float(mean)), total)),
    )
    return [Quotient(Number(room), maximum(Number(room), away)) for room, away in sides if room > 0]


def _term(term: BasisFunction, scope: Scope) -> list[Expression]:
    # Every cell is read as a number, so a curve that is 0 in a gap needs a guard to say so.
    factors = term.hinges
    for factor in term.hinges:
        guard = IsPresent(factor.variable)
        has_gaps = scope.columns[factor.variable].has_gaps
        if (
            isinstance(factor, Curve)
            and factor.gap_fill is None
            and has_gaps
            and guard not in factors
        ):
            factors.append(guard)
    return [factor._expression(scope) for factor in factors]


def _offset(name: str, scope: Scope) -> Definition:
    j = [column.name for column in scope.columns].index(name)
    if scope.columns[j].kind != "number":
        raise ValueError(f"offset must name a column of numbers, and {name!r} is not one.")
    return scope.step("offset", Read(j, None), name)


def _offset_names(model: Model, offset: Offset) -> tuple[str, ...]:
    if offset is None:
        if model.response.needs_offset:
            raise ValueError(
                "This model was fitted with an offset; pass offset, its column's name, or exposure."
            )
        return ()
    if not model.response.needs_offset:
        raise ValueError("This model was fitted without an offset, so it takes none.")
    names = tuple(offset) if isinstance(offset, list | tuple) else (offset,)
    if not all(isinstance(name, str) for name in names):
        raise TypeError("offset must be the name of the column that holds it, or a list of names.")
    n_outputs = len(model.output_names)
    if len(names) != n_outputs and (len(names) != 1 or model.response.link.couples_outputs):
        raise ValueError(
            f"offset must name {n_outputs} column(s), one for each response or, with three or more "
            f"classes, for each class; got {len(names)}."
        )
    return tuple(map(str, names))
