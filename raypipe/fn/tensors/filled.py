"""Tensors that hold one value, or one pattern, throughout."""

from collections.abc import Sequence
from dataclasses import field
from typing import ClassVar

import numpy as np

from raypipe import types
from raypipe.batch.column import Column, Ints
from raypipe.fn.checks import checked_layout, require_room
from raypipe.fn.tensors.broadcasting import filling
from raypipe.graph.call import Call
from raypipe.graph.node import DataNode
from raypipe.graph.operator import Operator, expose, operator
from raypipe.types import DALIDataType


@operator()
class Shaped(Operator):
    shape: int | Sequence[int] | DataNode | None = None
    layout: str = ""

    def shapes(self, call: Call, dtype: np.dtype[np.generic]) -> Ints:
        shapes = np.empty((len(call), 0), np.int64) if self.shape is None else call.vectors("shape", np.int64)
        require_room(call, shapes, dtype)
        checked_layout(self.layout, shapes.shape[1])
        return shapes


def _filled(call: Call, value: int, shapes: Ints, dtype: np.dtype[np.generic], layout: str) -> Column:
    result = Column.empty(shapes, dtype, layout, call.on_gpu)
    result.data.fill(value)
    return result


@operator("zeros")
class Zeros(Shaped):
    """Zeros of the given `shape`."""

    dtype: DALIDataType = types.INT32

    value: ClassVar[int] = 0

    def run(self, call: Call) -> Sequence[Column]:
        dtype = types.to_numpy_type(self.dtype)
        return [_filled(call, self.value, self.shapes(call, dtype), dtype, self.layout)]


@operator("ones")
class Ones(Zeros):
    """Ones of the given `shape`."""

    value = 1


@operator("zeros_like")
class ZerosLike(Operator):
    """Zeros with the input's shape and layout, and with its type unless `dtype` is given."""

    data_like: DataNode = field(kw_only=False)
    dtype: DALIDataType | None = None

    value: ClassVar[int] = 0

    def run(self, call: Call) -> Sequence[Column]:
        like = call.columns[self.data_like.key]
        dtype = like.dtype if self.dtype is None else types.to_numpy_type(self.dtype)
        return [_filled(call, self.value, like.shapes, dtype, like.layout)]


@operator("ones_like")
class OnesLike(ZerosLike):
    """Ones with the input's shape and layout, and with its type unless `dtype` is given."""

    value = 1


@operator("full")
class Full(Shaped):
    """`fill_value`, broadcast to `shape`."""

    fill_value: DataNode = field(kw_only=False)

    def run(self, call: Call) -> Sequence[Column]:
        value = call.input(self.fill_value)
        return [filling(call, "`fill_value`", value, self.shapes(call, value.dtype), self.layout)]


@operator("full_like")
class FullLike(Operator):
    """`fill_value`, broadcast to the first input's shape and with its layout."""

    data_like: DataNode = field(kw_only=False)
    fill_value: DataNode = field(kw_only=False)

    def run(self, call: Call) -> Sequence[Column]:
        like = call.columns[self.data_like.key]
        return [filling(call, "`fill_value`", call.input(self.fill_value), like.shapes, like.layout)]


zeros, ones, full = expose(Zeros), expose(Ones), expose(Full)
zeros_like, ones_like, full_like = expose(ZerosLike), expose(OnesLike), expose(FullLike)
