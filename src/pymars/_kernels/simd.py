"""The innermost operations of the search, written as explicit vectors.

Numba's auto-vectoriser gives up on a scatter of four numbers. LLVM lowers these vectors to
whatever the processor has. Every array here must be C-contiguous, and no index is checked.
"""

from typing import Any

from llvmlite import ir
from numba import extending, types

LANES = 4

intrinsic: Any = extending.intrinsic  # its declared type keeps the typing context as an argument

_VECTOR = ir.VectorType(ir.DoubleType(), LANES)
_FOUR = types.UniTuple(types.float64, LANES)


class _Vectors:
    """Emits vector instructions inside one intrinsic."""

    def __init__(self, context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        self._context, self._builder = context, builder
        self._types, self._arguments = signature.args, arguments

    def address(self, argument: int, index: Any) -> Any:
        """Of the index-th group of four in an array argument."""
        make_array = self._context.make_array(self._types[argument])
        data = make_array(self._context, self._builder, self._arguments[argument]).data
        return self._builder.gep(self._builder.bitcast(data, _VECTOR.as_pointer()), [index])

    def gather(self, scalars: list[Any]) -> Any:
        vector = ir.Constant(_VECTOR, None)
        for lane, scalar in enumerate(scalars):
            vector = self._builder.insert_element(vector, scalar, ir.IntType(32)(lane))
        return vector

    def unpack(self, four: Any) -> Any:
        return self.gather([self._builder.extract_value(four, lane) for lane in range(LANES)])

    def pack(self, vector: Any) -> Any:
        lanes = [self._builder.extract_element(vector, ir.IntType(32)(k)) for k in range(LANES)]
        return self._context.make_tuple(self._builder, _FOUR, lanes)

    def scale(self, vector: Any, scalar: Any) -> Any:
        return self._builder.fmul(vector, self.gather([scalar] * LANES), flags=["contract"])

    def add_to(self, address: Any, vector: Any) -> None:
        total = self._builder.fadd(self._builder.load(address, align=8), vector, flags=["contract"])
        self._builder.store(total, address, align=8)


@intrinsic
def add_moments(typing: Any, cells: Any, cell: Any, products: Any, row: Any, distance: Any) -> Any:
    """`cells[cell, :4] += products[row]` and `cells[cell, 4:] += products[row] * distance`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        emit = _Vectors(context, builder, signature, arguments)
        values = builder.load(emit.address(2, arguments[3]), align=8)
        first = builder.add(arguments[1], arguments[1])
        emit.add_to(emit.address(0, first), values)
        second = builder.add(first, first.type(1))
        emit.add_to(emit.address(0, second), emit.scale(values, arguments[4]))

    return types.void(cells, types.intp, products, types.intp, types.float64), generate


@intrinsic
def load_four(typing: Any, array: Any, index: Any) -> Any:
    """The index-th four numbers of the flattened array, as a tuple."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        emit = _Vectors(context, builder, signature, arguments)
        return emit.pack(builder.load(emit.address(0, arguments[1]), align=8))

    return _FOUR(array, types.intp), generate


@intrinsic
def store_four(typing: Any, array: Any, index: Any, four: Any) -> Any:
    """Overwrite the index-th four numbers of the flattened array."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        emit = _Vectors(context, builder, signature, arguments)
        builder.store(emit.unpack(arguments[2]), emit.address(0, arguments[1]), align=8)

    return types.void(array, types.intp, _FOUR), generate


@intrinsic
def plus(typing: Any, four: Any, scale: Any, other: Any) -> Any:
    """`four + scale * other`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        emit = _Vectors(context, builder, signature, arguments)
        scaled = emit.scale(emit.unpack(arguments[2]), arguments[1])
        return emit.pack(builder.fadd(emit.unpack(arguments[0]), scaled, flags=["contract"]))

    return _FOUR(_FOUR, types.float64, _FOUR), generate


@intrinsic
def add_four(typing: Any, sums: Any, four: Any) -> Any:
    """`sums[:4] += four`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        emit = _Vectors(context, builder, signature, arguments)
        emit.add_to(emit.address(0, ir.IntType(64)(0)), emit.unpack(arguments[1]))

    return types.void(sums, _FOUR), generate


@intrinsic
def store_scaled(typing: Any, products: Any, row: Any, four: Any, weight: Any) -> Any:
    """`products[row] = weight * four`. Returns whether any of them is not zero."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        emit = _Vectors(context, builder, signature, arguments)
        values = emit.scale(emit.unpack(arguments[2]), arguments[3])
        builder.store(values, emit.address(0, arguments[1]), align=8)
        differs = builder.fcmp_unordered("!=", values, ir.Constant(_VECTOR, None))
        mask = builder.bitcast(differs, ir.IntType(LANES))
        return builder.icmp_unsigned("!=", mask, mask.type(0))

    return types.boolean(products, types.intp, _FOUR, types.float64), generate


@intrinsic
def sign_mask(typing: Any, value: Any) -> Any:
    """An integer whose every bit is the float's sign bit."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        bits = builder.bitcast(arguments[0], ir.IntType(64))
        return builder.ashr(bits, bits.type(63))

    return types.int64(types.float64), generate
