"""Differentiate a formula, for the exports that can carry a gradient."""

from pymars._model.expressions import (
    ONE,
    ZERO,
    Call,
    ColumnValue,
    Definition,
    Expression,
    Gap,
    Local,
    Number,
    Product,
    Quotient,
    Read,
    Sum,
    unique,
)
from pymars.export._formula import Formula


class Gradient:
    """What `predict_deriv` gives, by the chain rule.

    Attributes
    ----------
    steps : to be computed in order, after the formula's own
    slopes : for each of the model's columns, one for each output
    """

    def __init__(self, formula: Formula) -> None:
        self.steps: list[Definition] = []
        self._names = {step.name for step in (*formula.factors, *formula.bounded, *formula.scores)}
        self._known: dict[tuple[Definition, int], Expression] = {}
        is_classifier = bool(formula.model.response.classes)
        outputs = formula.scores if is_classifier else tuple(formula.predictions.values())
        self.slopes = [
            [self._slope(output, j) for output in outputs]
            for j in range(len(formula.model.columns))
        ]

    def _slope(self, expression: Expression, j: int) -> Expression:
        match expression:
            case Read(column, Number()) if column == j:
                return Gap(j, negated=True)
            case Definition():
                return self._of_step(expression, j)
            case Local(days):
                return self._slope(days, j)
            case Sum(parts):
                return _sum([(sign, self._slope(part, j)) for sign, part in parts])
            case Product(factors):
                others = (factors[:k] + factors[k + 1 :] for k in range(len(factors)))
                pairs = zip(others, factors, strict=True)
                return _sum(
                    [(1, _product(*rest, self._slope(factor, j))) for rest, factor in pairs]
                )
            case Quotient(top, bottom):
                falling = _product(expression, self._slope(bottom, j))
                rise = _sum([(1, self._slope(top, j)), (-1, falling)])
                return ZERO if rise is ZERO else Quotient(rise, bottom)
            case Call("if_above", (left, right, *branches)):  # a jump has no slope of its own
                slopes = [self._slope(branch, j) for branch in branches]
                is_flat = all(slope is ZERO for slope in slopes)
                return ZERO if is_flat else Call("if_above", (left, right, *slopes))
            case Call(_, arguments):
                slopes = [self._slope(argument, j) for argument in arguments]
                return (
                    ZERO if all(slope is ZERO for slope in slopes) else _of_call(expression, slopes)
                )
        return ZERO

    def _of_step(self, step: Definition, j: int) -> Expression:
        if (step, j) not in self._known:
            slope = self._slope(step.value, j)
            if slope is not ZERO:
                self._names.add(name := unique(f"d{j}_{step.name}", self._names))
                self.steps.append(slope := Definition(name, slope))
            self._known[step, j] = slope
        return self._known[step, j]


def _of_call(call: Call, slopes: list[Expression]) -> Expression:
    first, *rest = call.arguments
    match call.function, rest:
        case ("max" | "min", [ColumnValue()]):  # clipping, which holds only beyond its limit
            sides = (rest[0], first) if call.function == "max" else (first, rest[0])
            return Call("if_above", (*sides, ZERO, slopes[0]))
        case ("max" | "min", [second]):  # at a corner, the slope to the right
            ahead, behind = slopes if call.function == "max" else slopes[::-1]
            level = Call("if_above", (second, first, behind, Call(call.function, tuple(slopes))))
            return Call("if_above", (first, second, ahead, level))
        case ("power", [Number(exponent)]):
            lower = Call("power", (first, Number(exponent - 1)))
            return _product(Number(exponent), lower, slopes[0])
        case ("abs", _):
            return _product(Call("if_above", (first, ZERO, ONE, Number(-1))), slopes[0])
    outer: dict[str, list[Expression]] = {
        "exp": [call],
        "square": [Number(2), first],
        "sin": [Call("cos", (first,))],
        "mod": [],
        "floor": [ZERO],
    }
    return _product(*outer[call.function], slopes[0])


def _sum(parts: list[tuple[int, Expression]]) -> Expression:
    kept = tuple(part for part in parts if part[1] is not ZERO)
    return Sum(kept) if kept else ZERO


def _product(*factors: Expression) -> Expression:
    return ZERO if any(factor is ZERO for factor in factors) else Product(factors)
