"""What the operators that compute with pixel values share."""

from collections.abc import Sequence
from dataclasses import field
from typing import Any, ClassVar

import numpy as np

from raypipe import types
from raypipe.batch.column import Column, Ints
from raypipe.fn.cast import convert
from raypipe.fn.image.layouts import with_layout
from raypipe.graph.call import Call
from raypipe.graph.node import DataNode
from raypipe.graph.operator import Operator, operator
from raypipe.kernels.twins import ARITHMETIC_TYPES


def require_bytes(column: Column) -> Column:
    if column.dtype != np.uint8:
        raise ValueError(f"the input must be uint8, not {column.dtype}")
    return column


def for_arithmetic(column: Column) -> Column:
    if column.dtype in ARITHMETIC_TYPES:
        return column
    column = column.packed()
    return column.with_data(column.data.astype(np.float32))


@operator()
class PixelOperator(Operator):
    """The arithmetic is in float32. A type that the kernels lack is converted on the way in and out."""

    input: DataNode = field(kw_only=False)

    layouts: ClassVar[Sequence[str]] = ()
    """Those that it takes; if empty, any."""

    def output_shapes(self, call: Call, column: Column) -> Ints:
        return column.shapes

    def compute(self, call: Call, source: Column, target: Column) -> None:
        raise NotImplementedError

    def element_types(self, call: Call) -> tuple[np.dtype[Any], np.dtype[Any]]:
        """Of the input and the output, as the user sees them."""
        given, wanted = call.columns[self.input.key].dtype, getattr(self, "dtype", None)
        return given, given if wanted is None else types.to_numpy_type(wanted)

    def run(self, call: Call) -> Sequence[Column]:
        column, (_, dtype) = call.input(self.input), self.element_types(call)
        if self.layouts:
            column = with_layout(column, self.layouts)
        computed = dtype if dtype in ARITHMETIC_TYPES else np.float32
        if (shapes := self.output_shapes(call, column)) is column.shapes:
            result = column.blank(computed)
        else:
            result = Column.empty(shapes, computed, column.layout, column.on_gpu)
        self.compute(call, for_arithmetic(column), result)
        return [result if computed is dtype else result.with_data(convert(result.data, dtype))]
