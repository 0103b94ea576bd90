"""A model as an ONNX graph."""

from functools import reduce
from typing import TYPE_CHECKING, Any

import numpy as np

from pymars._data.levels import MILLISECONDS_A_DAY
from pymars._model.expressions import (
    Call,
    ColumnValue,
    Definition,
    Expression,
    Gap,
    Local,
    Lookup,
    Member,
    Number,
    Product,
    Quotient,
    Read,
    Sum,
    Winner,
    difference,
    unique,
)
from pymars.export._formula import Formula, Offset, formula_of, holds_text
from pymars.export._printer import (
    DOUBLE_INTEGERS,
    blank_is_gap,
    refuse_zone,
    require_exact,
    results_without_blank,
    threshold,
)

if TYPE_CHECKING:
    from onnx import ModelProto

_OPSET, _IR_VERSION = 19, 9  # the first in which Equal compares text
_ML, _ML_OPSET = "ai.onnx.ml", 4  # the first in which LabelEncoder has doubles


def to_onnx(model: Any, *, offset: Offset = None, exposure: str | None = None) -> "ModelProto":
    """Build an ONNX model that computes in double precision.

    Parameters
    ----------
    model : fitted estimator
    offset : str or list of str, optional
        A name for the further input that holds the offset, or one for each output.
    exposure : str, optional
        Under a log link, in place of `offset`: the column whose log the offset was.

    Returns
    -------
    onnx.ModelProto
        Its input is a matrix `X` of doubles. If the model has columns of text, there is instead a
        vector for each column, under the column's name. Its outputs are the vectors `prediction`,
        and `probability_<label>` for each class; several responses give `prediction_<name>`.
    """
    try:
        import onnx
    except ImportError as error:
        raise ImportError("to_onnx needs the package onnx: pip install onnx.") from error
    return _Graph(formula_of(model, offset, exposure), onnx).model()


class _Graph:
    """Emits nodes. Its methods return the name of a tensor."""

    def __init__(self, formula: Formula, onnx: Any) -> None:
        self._formula, self._onnx = formula, onnx
        self._taken = {"", *formula.outputs}
        self._nodes: list[Any] = []
        self._constants: list[Any] = []
        self._inputs: list[Any] = []
        self._emitted: dict[Expression, str] = {}
        self._cells: dict[int, str] = {}
        as_matrix = not any(map(holds_text, formula.columns))
        width = len(formula.model.columns) if as_matrix else 0
        self._matrix = self._input("X", np.float64, width) if as_matrix else ""
        for j, column in enumerate(formula.columns[width:], width):
            self._cells[j] = self._input(column.name, object if holds_text(column) else np.float64)
        self._n_rows = self._node("Shape", self._inputs[0].name, end=1)

    def model(self) -> "ModelProto":
        helper, outputs = self._onnx.helper, []
        for name, value in self._formula.outputs.items():
            # A constant model must still give a value for each row.
            self._nodes.append(
                helper.make_node("Expand", [self._emit(value), self._n_rows], [name])
            )
            dtype = _array(value.labels).dtype if isinstance(value, Winner) else np.float64
            outputs.append(self._describe(name, dtype))
        graph = helper.make_graph(self._nodes, "mars", self._inputs, outputs, self._constants)
        opsets = [helper.make_opsetid("", _OPSET)]
        if any(node.domain == _ML for node in self._nodes):
            opsets.append(helper.make_opsetid(_ML, _ML_OPSET))
        model: ModelProto = helper.make_model(
            graph,
            opset_imports=opsets,
            ir_version=_IR_VERSION,
            producer_name="pymars",
        )
        return model

    def _emit(self, expression: Expression) -> str:
        if expression not in self._emitted:
            self._emitted[expression] = self._translate(expression)
        return self._emitted[expression]

    def _translate(self, expression: Expression) -> str:
        match expression:
            case Number(value):
                return self._number(float(value))
            case Read(j, None):
                return self._cell(j)
            case Read(j, Number() as fill):
                return self._node("Where", self._is_nan(j), self._emit(fill), self._cell(j))
            case Gap(j, negated):
                gap = self._is_nan(j)
                return self._indicator(self._node("Not", gap) if negated else gap)
            case Member():
                return self._member(expression)
            case Lookup():
                return self._lookup(expression)
            case Definition(_, value):
                return self._emit(value)
            case Sum(((sign, first), *rest)):
                total = self._emit(first) if sign > 0 else self._node("Neg", self._emit(first))
                for sign, part in rest:
                    total = self._node("Add" if sign > 0 else "Sub", total, self._emit(part))
                return total
            case Product(factors):
                return self._chain("Mul", [*map(self._emit, factors)])
            case Quotient(numerator, denominator):
                return self._node("Div", self._emit(numerator), self._emit(denominator))
            case Call("square", (base,)):
                return self._emit(Product((base, base)))
            case Call("power", (base, Number(exponent))):
                return self._emit(Product((base,) * int(exponent)))
            case Call("mod", (x, length)):  # the operator Mod keeps the sign of a double
                turns = Call("floor", (Quotient(x, length),))
                return self._emit(difference(x, Product((length, turns))))
            case Call("if_above", (left, right, then, otherwise)):
                if isinstance(left, ColumnValue):
                    left = threshold(left, self._formula.columns[left.column])
                holds = self._node("Greater", self._emit(left), self._emit(right))
                return self._node("Where", holds, self._emit(then), self._emit(otherwise))
            case Local():
                refuse_zone(expression, "ONNX")
            case Call(function, arguments):
                return self._node(function.title(), *map(self._emit, arguments))
        assert isinstance(expression, Winner)
        return self._winner(expression)

    def _number(self, value: float) -> str:
        # ONNX Runtime drops "+ 0" and "* 1", and judges those in single precision. It leaves a
        # vector alone.
        constant = self._constant(value)
        mistakable = 0 < abs(value) < 1e-37 or 0 < abs(value - 1) < 1e-6
        return self._node("Expand", constant, self._n_rows) if mistakable else constant

    def _member(self, member: Member) -> str:
        column = self._formula.columns[member.column]
        cell = self._level(member.column)
        if holds_text(column):
            levels = [*blank_is_gap(member, column, "ONNX"), *[""] * member.gap]
            tests = [self._node("Equal", cell, self._constant(level)) for level in levels]
        else:
            require_exact(member.values, DOUBLE_INTEGERS, column.name, "a double")
            codes = np.array(member.values, dtype=np.float64).tolist()
            tests = [self._node("Equal", cell, self._constant(code)) for code in codes]
            tests += [self._is_nan(member.column)] if member.gap else []
        return self._indicator(self._chain("Or", tests))

    def _lookup(self, lookup: Lookup) -> str:
        j, column = lookup.column, self._formula.columns[lookup.column]
        require_exact(lookup.values, DOUBLE_INTEGERS, column.name, "a double")
        results = results_without_blank(lookup, column, "ONNX")
        tensor = self._onnx.numpy_helper.from_array
        gap, dtype = ("", object) if holds_text(column) else (np.nan, np.float64)
        return self._node(
            "LabelEncoder",
            self._level(j),
            domain=_ML,
            keys_tensor=tensor(np.array([gap, *results], dtype=dtype)),
            values_tensor=tensor(np.array([lookup.gap, *results.values()], dtype=np.float64)),
            default_tensor=tensor(np.zeros(1)),
        )

    def _level(self, j: int) -> str:
        if not self._formula.columns[j].timed:
            return self._cell(j)
        scaled = self._node("Mul", self._cell(j), self._constant(float(MILLISECONDS_A_DAY)))
        return self._node("Round", scaled)

    def _winner(self, winner: Winner) -> str:
        position = self._constant(len(winner.labels) - 1)
        for k, (score, rest, _) in reversed(list(enumerate(winner.contests()))):
            wins = self._node("GreaterOrEqual", self._emit(score), self._emit(rest))
            position = self._node("Where", wins, self._constant(k), position)
        return self._node("Gather", self._constant(winner.labels), position)

    def _cell(self, j: int) -> str:
        if j not in self._cells:
            self._cells[j] = self._node("Gather", self._matrix, self._constant(j), axis=1)
        return self._cells[j]

    def _is_nan(self, j: int) -> str:
        return self._node("IsNaN", self._cell(j))

    def _indicator(self, condition: str) -> str:
        return self._node("Cast", condition, to=self._onnx.TensorProto.DOUBLE)

    def _chain(self, operator: str, operands: list[str]) -> str:
        return reduce(lambda left, right: self._node(operator, left, right), operands)

    def _node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        name = self._name(f"{operator}{len(self._nodes)}")
        self._nodes.append(self._onnx.helper.make_node(operator, inputs, [name], **attributes))
        return name

    def _constant(self, value: Any) -> str:
        name = self._name(f"constant{len(self._constants)}")
        self._constants.append(self._onnx.numpy_helper.from_array(_array(value), name))
        return name

    def _input(self, name: str, dtype: Any, *width: int) -> str:
        name = self._name(name)
        self._inputs.append(self._describe(name, dtype, *width))
        return name

    def _describe(self, name: str, dtype: Any, *width: int) -> Any:
        helper = self._onnx.helper
        element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return helper.make_tensor_value_info(name, element, ["n_rows", *width])

    def _name(self, wanted: str) -> str:
        name = unique(wanted, self._taken)
        self._taken.add(name)
        return name


def _array(value: Any) -> Any:
    array = np.array(value)
    return np.array(value, dtype=object) if array.dtype.kind == "U" else array
