"""The model's formula as data, which `page.js` evaluates. No name or level ever becomes code."""

from typing import Any

from pymars._data.columns import Column
from pymars._estimators.fitted import model_of
from pymars._inspection.summary import link_scale
from pymars._model import expressions as ex
from pymars._model.model import Model
from pymars._report.axes import level_names, round_ends, round_middle
from pymars.export._formula import formula_of

Node = Any  # a number, or a list of an operation and its arguments


def calculator_of(estimator: Any) -> dict[str, Any]:
    """The fields of the form, and the steps from those to the outputs and their reasons."""
    model = model_of(estimator)
    formula = formula_of(estimator, *_offset_and_exposure(model), with_effects=True)
    program = _Program(formula.columns)
    n_outputs, offsets = len(formula.scores), () if formula.is_exposed else formula.offsets
    parts = {label: [*map(program, effects)] for label, effects in formula.effects.items()}
    if offsets:
        parts["(offset)"] = [program(one) for one in offsets]
    further = enumerate(formula.columns[len(model.columns) :], len(model.columns))
    return {
        "fields": [
            *(_field(j, model.columns[j]) for j in model.used),
            *(
                {"j": j, "name": c.name, "value": float(formula.is_exposed), "isNeeded": True}
                for j, c in further
            ),
        ],
        "outputs": [[name, program(value)] for name, value in formula.outputs.items()],
        "classes": [*map(str, model.response.classes)],
        "explainsWinner": model.response.link.couples_outputs,
        "scales": [link_scale(model, k) for k in range(n_outputs)],
        "baseline": model.baseline.tolist(),
        "parts": [*parts.items()],
        "steps": program.steps,
    }


def _offset_and_exposure(model: Model) -> tuple[list[str] | None, str | None]:
    """Names for the further fields, which differ from those of the inputs."""
    taken, response = {column.name for column in model.columns}, model.response
    if not response.needs_offset:
        return None, None
    if model.is_a_product and response.takes_exposure:
        return None, ex.unique("exposure", taken)
    names = [f"offset of {name}" for name in model.output_names]
    return [ex.unique(name, taken) for name in (names if len(names) > 1 else ["offset"])], None


def _field(j: int, column: Column) -> dict[str, Any]:
    field: dict[str, Any] = {"j": j, "name": column.name}
    if column.is_categorical:
        return field | {"choices": level_names(column), "value": column.typical}
    if column.kind == "boolean":
        return field | {"choices": ["False", "True"], "hasGap": True, "value": column.median}
    unit = "UTC" if column.zone else "days" if column.timed == "duration" else ""
    return field | {
        "isDate": column.kind == "date",
        "unit": unit,
        "value": round_middle(column),
        "range": None if column.only_repeats else round_ends(column),
        "specials": column.specials,
    }


class _Program:
    """Turns expressions into nodes. A category is read as its code."""

    def __init__(self, columns: tuple[Column, ...]) -> None:
        self.steps: list[Node] = []
        self._columns, self._places = columns, dict[ex.Definition, int]()

    def __call__(self, expression: ex.Expression) -> Node:
        match expression:
            case ex.Number(value):
                return value
            case ex.Definition():
                if expression not in self._places:
                    self.steps.append(self(expression.value))
                    self._places[expression] = len(self.steps) - 1
                return ["step", self._places[expression]]
            case ex.Read(j, fill):
                return ["read", j, *([] if fill is None else [fill.value])]
            case ex.Gap(j, negated):
                return ["gap", j, int(negated)]
            case ex.Member(j, levels, values, gap):
                inside = {*levels, *[None] * gap}
                codes = [code for code, one in enumerate(self._columns[j].levels) if one in inside]
                return ["among", j, *(codes if self._columns[j].is_categorical else values)]
            case ex.Lookup(j, levels, _, results, gap):
                known = dict(zip(levels, results, strict=True)) | {None: gap}
                return ["lookup", j, {"of": [known.get(one, 0) for one in self._columns[j].levels]}]
            case ex.Local(days, zone):
                return ["local", self(days), zone]
            case ex.Sum(parts):
                return ["sum", *(self(p) if s > 0 else ["product", -1, self(p)] for s, p in parts)]
            case ex.Product(factors):
                return ["product", *map(self, factors)]
            case ex.Quotient(numerator, denominator):
                return ["quotient", self(numerator), self(denominator)]
            case ex.Call(function, arguments):
                return [function, *map(self, arguments)]
            case ex.Winner(scores):
                return ["winner", *map(self, scores)]
