"""Four doubles as one value in a kernel, with `+`, and `*` by a number.

Numba's auto-vectoriser gives up on a scatter, so the innermost loops of the search name their
vectors. LLVM lowers them to whatever the processor has. Arrays must be C-contiguous, are addressed
in fours as if flat, and have no index checked.
"""

import operator
from typing import Any, TypeAlias

from llvmlite import ir
from numba import extending, types

LANES = 4
Vector: TypeAlias = Any  # exists only in compiled code

intrinsic: Any = extending.intrinsic  # its declared type keeps the typing context as an argument

_VECTOR = ir.VectorType(ir.DoubleType(), LANES)
_FUSABLE = ["contract"]


class _VectorType(types.Type):
    pass


@extending.register_model(_VectorType)
class _VectorModel(extending.models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _VectorType) -> None:
        super().__init__(manager, kind, _VECTOR)


_vector = _VectorType("pymars.vector")


@intrinsic
def vector(typing: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    """The vector of four numbers."""

    def generate(context: Any, builder: Any, signature: Any, numbers: Any) -> Any:
        return _from_numbers(builder, numbers)

    return _vector(*[types.float64] * LANES), generate


@intrinsic
def numbers(typing: Any, value: Any) -> Any:
    """A vector's four numbers, as a tuple."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lanes = [builder.extract_element(arguments[0], ir.IntType(32)(k)) for k in range(LANES)]
        return context.make_tuple(builder, signature.return_type, lanes)

    return types.UniTuple(types.float64, LANES)(_vector), generate


@intrinsic
def load(typing: Any, array: Any, index: Any) -> Any:
    """The index-th vector of an array."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, array, *arguments), align=8)

    return _vector(array, types.intp), generate


@intrinsic
def store(typing: Any, array: Any, index: Any, value: Any) -> Any:
    """Overwrite the index-th vector of an array."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, array, *arguments[:2]), align=8)

    return types.void(array, types.intp, _vector), generate


@intrinsic
def add_to_cell(typing: Any, array: Any, index: Any, first: Any, second: Any) -> Any:
    """Add to the index-th pair of vectors, in one instruction where the processor has it."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        order = ir.Constant(ir.VectorType(ir.IntType(32), 2 * LANES), [*range(2 * LANES)])
        pair = builder.shuffle_vector(*arguments[2:], order)
        address = _address(context, builder, array, arguments[0], arguments[1], pair.type)
        total = builder.fadd(builder.load(address, align=8), pair, flags=_FUSABLE)
        builder.store(total, address, align=8)

    return types.void(array, types.intp, _vector, _vector), generate


@intrinsic
def sign_mask(typing: Any, value: Any) -> Any:
    """An integer whose every bit is the float's sign bit."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        bits = builder.bitcast(arguments[0], ir.IntType(64))
        return builder.ashr(bits, bits.type(63))

    return types.int64(types.float64), generate


@extending.type_callable(operator.add)
@extending.type_callable(operator.iadd)
@extending.type_callable(operator.mul)
def _type_arithmetic(context: Any) -> Any:
    return lambda left, right: _vector if left == _vector else None


@extending.lower_builtin(operator.add, _VectorType, _VectorType)
@extending.lower_builtin(operator.iadd, _VectorType, _VectorType)
def _add(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.fadd(*arguments, flags=_FUSABLE)


@extending.lower_builtin(operator.mul, _VectorType, types.float64)
def _scale(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    factor = _from_numbers(builder, [arguments[1]] * LANES)
    return builder.fmul(arguments[0], factor, flags=_FUSABLE)


def _from_numbers(builder: Any, lanes: Any) -> Any:
    result = ir.Constant(_VECTOR, None)
    for lane, number in enumerate(lanes):
        result = builder.insert_element(result, number, ir.IntType(32)(lane))
    return result


def _address(
    context: Any, builder: Any, kind: Any, array: Any, index: Any, unit: Any = _VECTOR
) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    return builder.gep(builder.bitcast(data, unit.as_pointer()), [index])
