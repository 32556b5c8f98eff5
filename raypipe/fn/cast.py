"""`fn.cast`, and the conversion that other operators share with it."""

from collections.abc import Sequence
from dataclasses import field
from typing import Any

import numpy as np

from raypipe import types
from raypipe.batch.column import Array, Column, allocate, array_module
from raypipe.graph.call import Call
from raypipe.graph.node import DataNode
from raypipe.graph.operator import Operator, expose, operator
from raypipe.jit import read_only
from raypipe.kernels.pointwise import WORTH_COMPILING, in_pieces, round_into
from raypipe.types import DALIDataType


def _below_half(dtype: np.dtype[Any]) -> Any:
    """Adding 0.5 would round 0.49999997 up."""
    return np.nextafter(dtype.type(0.5), dtype.type(0))


def round_half_away(values: Array) -> Array:
    xp = array_module(values)
    return xp.trunc(values + xp.copysign(_below_half(values.dtype), values))


def convert(values: Array, dtype: np.dtype[Any]) -> Array:
    """Change the type as DALI does: to an integer by rounding halves away from zero, and clamping."""
    if values.dtype == dtype:
        return values
    if values.size < WORTH_COMPILING or not isinstance(values, np.ndarray):
        return _converted(values, dtype)
    if values.dtype == np.float32 and dtype.kind in "iu" and dtype.itemsize <= 2:
        result, limits = allocate(values.size, dtype), np.iinfo(dtype)
        bounds = np.float32(limits.min), np.float32(limits.max)
        round_into(result, read_only(values.ravel()), *bounds, _below_half(values.dtype))
    elif np.can_cast(values.dtype, dtype):
        result = allocate(values.size, dtype)
        result[:] = values.ravel()
    else:
        result = in_pieces(lambda piece: _converted(piece, dtype), values.ravel())
    return result.reshape(values.shape)


def _converted(values: Array, dtype: np.dtype[Any]) -> Array:
    if dtype.kind == "b" and values.dtype.kind == "f":
        values = round_half_away(values)
    if dtype.kind not in "iu" or np.can_cast(values.dtype, dtype):
        with np.errstate(over="ignore"):
            return values.astype(dtype, copy=False)
    xp, limits = array_module(values), np.iinfo(dtype)
    if values.dtype.kind != "f":
        own = np.iinfo(values.dtype)
        return xp.clip(values, max(limits.min, own.min), min(limits.max, own.max)).astype(dtype)
    rounded = round_half_away(values.astype(np.promote_types(values.dtype, np.float32), copy=False))
    too_large = rounded >= float(limits.max)  # a float may not hold the limit itself
    safe = xp.where(too_large | xp.isnan(rounded), 0, xp.maximum(rounded, float(limits.min)))
    return xp.where(too_large, dtype.type(limits.max), safe.astype(dtype))


@operator("cast")
class Cast(Operator):
    """Change the element type. Floats become integers by rounding halves away from zero, and clamping."""

    input: DataNode = field(kw_only=False)
    dtype: DALIDataType

    def run(self, call: Call) -> Sequence[Column]:
        column = call.input(self.input).packed()
        return [column.holding(convert(column.data, types.to_numpy_type(self.dtype)))]


@operator("cast_like")
class CastLike(Operator):
    """`cast` the first input to the type of the second."""

    input: DataNode = field(kw_only=False)
    like: DataNode = field(kw_only=False)

    def run(self, call: Call) -> Sequence[Column]:
        column = call.input(self.input).packed()
        return [column.holding(convert(column.data, call.columns[self.like.key].dtype))]


cast, cast_like = expose(Cast), expose(CastLike)
