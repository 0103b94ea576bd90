"""The innermost operation of the search, written as explicit vectors.

Numba's auto-vectoriser gives up on a scatter of four numbers. LLVM lowers these vectors to
whatever the processor has.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

LANES = 4


@intrinsic
def add_moments(
    typing_context: Any, cells: Any, cell: Any, products: Any, row: Any, distance: Any
) -> Any:
    """`cells[cell, :4] += products[row]` and `cells[cell, 4:] += products[row] * distance`.

    Both arrays are C-contiguous, of shapes (n_cells, 8) and (n_rows, 4).
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vector = ir.VectorType(ir.DoubleType(), LANES)

        def address(argument: int, index: Any) -> Any:
            array = context.make_array(signature.args[argument])(
                context, builder, arguments[argument]
            )
            offset = builder.mul(index, index.type(LANES))
            return builder.bitcast(builder.gep(array.data, [offset]), vector.as_pointer())

        def add_to(pointer: Any, addend: Any) -> None:
            total = builder.fadd(builder.load(pointer, align=8), addend, flags=["contract"])
            builder.store(total, pointer, align=8)

        spread = ir.Constant(vector, None)
        for lane in range(LANES):
            spread = builder.insert_element(spread, arguments[4], ir.IntType(32)(lane))
        values = builder.load(address(2, arguments[3]), align=8)
        first = builder.add(arguments[1], arguments[1])
        add_to(address(0, first), values)
        add_to(
            address(0, builder.add(first, first.type(1))),
            builder.fmul(values, spread, flags=["contract"]),
        )

    return types.void(cells, types.intp, products, types.intp, types.float64), generate
