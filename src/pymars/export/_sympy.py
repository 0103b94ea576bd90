"""A model's terms as SymPy expressions."""

from collections.abc import Sequence
from typing import Any

from pymars._model.expressions import (
    Call,
    Definition,
    Expression,
    Gap,
    Lookup,
    Member,
    Number,
    Product,
    Quotient,
    Read,
    Sum,
)
from pymars.export._formula import Formula


class Symbolic:
    """Translates the formula of a model whose inputs are all numbers."""

    def __init__(self, formula: Formula, names: Sequence[str]) -> None:
        try:
            import sympy
        except ImportError as error:
            raise ImportError("This export needs the package sympy: pip install sympy.") from error
        self._sympy, self._formula = sympy, formula
        self._symbols = [sympy.Symbol(name) for name in names]

    def weighted_sum(self, weights: Sequence[float]) -> Any:
        pairs = zip(weights, self._formula.terms, strict=True)
        return self._sympy.Add(*(self._number(w) * self(term) for w, term in pairs if w))

    def __call__(self, expression: Expression) -> Any:
        sympy = self._sympy
        match expression:
            case Number(value):
                return self._number(value)
            case Read(j, Number() as fill) if self._formula.columns[j].has_gaps:
                return sympy.Function("NaNProtect")(self._symbols[j]) + self(fill) * self(Gap(j))
            case Read(j):
                return self._symbols[j]
            case Gap(j, negated):
                missing = sympy.Function("Missing")(self._symbols[j])
                return 1 - missing if negated else missing
            case Member(j, _, values, gap):
                return self._by_value(j, values, [1.0] * len(values), gap)
            case Lookup(j, _, values, results, gap):
                return self._by_value(j, values, results, gap)
            case Definition(_, value):
                return self(value)
            case Sum(parts):
                return sympy.Add(*(sign * self(part) for sign, part in parts))
            case Product(factors):
                return sympy.Mul(*map(self, factors))
            case Quotient(numerator, denominator):
                return self(numerator) / self(denominator)
            case Call("if_above", (left, right, then, otherwise)):
                return sympy.Piecewise(
                    (self(then), self(left) > self(right)), (self(otherwise), True)
                )
            case Call("square", (base,)):
                return self(base) ** 2
            case Call("power", (base, Number(exponent))):
                return self(base) ** int(exponent)
            case Call("sin" | "floor" as function, (argument,)):
                return getattr(sympy, function)(self(argument))
        assert isinstance(expression, Call)
        return getattr(sympy, expression.function.title())(*map(self, expression.arguments))

    def _by_value(self, j: int, values: Sequence[Any], results: Sequence[float], gap: float) -> Any:
        sympy, column = self._sympy, self._formula.columns[j]
        if column.content != "number":
            raise ValueError(f"The levels of {column.name!r} are not numbers, as SymPy needs.")
        found = (
            sympy.Piecewise(
                (self._number(result), sympy.Eq(self._symbols[j], self._number(value))), (0, True)
            )
            for value, result in zip(values, results, strict=True)
        )
        return sympy.Add(*found, self._number(gap) * self(Gap(j)))

    def _number(self, value: float) -> Any:
        # Seventeen digits, since SymPy prints no more than it was given, and code is printed.
        return self._sympy.Integer(value) if value in (0, 1) else self._sympy.Float(value, 17)
