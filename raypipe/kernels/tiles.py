"""Transpose a square of elements in vector registers."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

SIDE = 8


@intrinsic
def transpose_tile(typing: Any, target: Any, to: Any, write: Any, source: Any, at: Any, read: Any) -> Any:
    """`target[to + i * write + j] = source[at + j * read + i]` for `i` and `j` below `SIDE`, unchecked."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vector = ir.VectorType(context.get_data_type(signature.args[0].dtype), SIDE)

        def addresses(position: int) -> list[Any]:
            array, first, stride = arguments[position : position + 3]
            data = context.make_array(signature.args[position])(context, builder, array).data
            offsets = (builder.add(first, builder.mul(stride, stride.type(row))) for row in range(SIDE))
            return [builder.bitcast(builder.gep(data, [offset]), vector.as_pointer()) for offset in offsets]

        def interleaved(one: Any, other: Any, first: int) -> Any:
            lanes = [first + lane // 2 + lane % 2 * SIDE for lane in range(SIDE)]
            return builder.shuffle_vector(one, other, ir.Constant(ir.VectorType(ir.IntType(32), SIDE), lanes))

        rows, half = [builder.load(address, align=1) for address in addresses(3)], SIDE // 2
        for _ in range(SIDE.bit_length() - 1):  # each riffle moves one bit of the row's number to the column's
            rows = [interleaved(rows[row], rows[row + half], first) for row in range(half) for first in (0, half)]
        for row, address in zip(rows, addresses(0), strict=True):
            builder.store(row, address, align=1)

    return types.none(target, types.intp, types.intp, source, types.intp, types.intp), emit
