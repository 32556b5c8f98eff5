"""What Numba lacks: vectors of floats, and conversion between element types as DALI rounds it."""

from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, overload, register_model

from raypipe.jit import copy, element_address, kernel

ROWS = 8
_VECTOR = ir.VectorType(ir.FloatType(), 4)
_TILE = ir.ArrayType(_VECTOR, ROWS)
BELOW_HALF = np.nextafter(np.float32(0.5), np.float32(0))  # adding 0.5 would round 0.49999997 up

HALF = np.dtype([("bits", np.uint16)])
"""Kernels get float16 arrays as views of this type."""


class _TileType(types.Type):  # type: ignore[misc]
    """Four floats from each of ROWS rows, in vector registers."""


_tile = _TileType("raypipe_tile")


@register_model(_TileType)
class _TileModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _TILE)


def _addresses(context: Any, builder: Any, array_type: Any, array: Any, index: Any, stride: Any) -> Any:
    for row in range(ROWS):
        offset = builder.add(index, builder.mul(stride, stride.type(row)))
        yield row, builder.bitcast(element_address(context, builder, array_type, array, offset), _VECTOR.as_pointer())


def _repeated(builder: Any, value: Any) -> Any:
    vector = ir.Constant(_VECTOR, ir.Undefined)
    for lane in range(4):
        vector = builder.insert_element(vector, value, ir.IntType(32)(lane))
    return vector


@intrinsic
def zeros(typing: Any) -> Any:
    return _tile(), lambda *_: ir.Constant(_TILE, None)


@intrinsic
def add_scaled(typing: Any, tile: Any, weight: Any, array: Any, index: Any, stride: Any) -> Any:
    """`tile[row] + weight * array[index + row * stride :][:4]` for each row, unchecked."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        tile, weight, *where = arguments
        weights = _repeated(builder, weight)
        for row, address in _addresses(context, builder, signature.args[2], *where):
            product = builder.fmul(weights, builder.load(address, align=4))
            tile = builder.insert_value(tile, builder.fadd(builder.extract_value(tile, row), product), row)
        return tile

    return _tile(_tile, types.float32, array, types.intp, types.intp), emit


@intrinsic
def store(typing: Any, array: Any, index: Any, stride: Any, tile: Any) -> Any:
    """`array[index + row * stride :][:4] = tile[row]` for each row, unchecked."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        for row, address in _addresses(context, builder, signature.args[0], *arguments[:3]):
            builder.store(builder.extract_value(arguments[3], row), address, align=4)

    return types.none(array, types.intp, types.intp, _tile), emit


def _load_floats(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    element, address = array_type.dtype, element_address(context, builder, array_type, array, index)
    lanes = ir.VectorType(context.get_data_type(element), 4)
    values = builder.load(builder.bitcast(address, lanes.as_pointer()), align=1)
    if element == types.float32:
        return values
    return (builder.sitofp if element.signed else builder.uitofp)(values, _VECTOR)


def _store_floats(context: Any, builder: Any, array_type: Any, array: Any, index: Any, values: Any) -> None:
    address = element_address(context, builder, array_type, array, index)
    builder.store(values, builder.bitcast(address, _VECTOR.as_pointer()), align=4)


@intrinsic
def widen(typing: Any, out: Any, to: Any, source: Any, at: Any) -> Any:
    """`out[to:][:4] = source[at:][:4]` as floats, unchecked."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        values = _load_floats(context, builder, signature.args[2], *arguments[2:])
        _store_floats(context, builder, signature.args[0], arguments[0], arguments[1], values)

    return types.none(out, types.intp, source, types.intp), emit


@intrinsic
def bilinear(typing: Any, out: Any, to: Any, source: Any, at: Any, across: Any, down: Any, x: Any, y: Any) -> Any:
    """`out[to:][:4]` is the blend of `source[at:][:4]` and its neighbours `across` and `down`, unchecked."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        out, to, source, at, across, down, x, y = arguments
        load = partial(_load_floats, context, builder, signature.args[2], source)

        def mix(first: Any, second: Any, share: Any) -> Any:
            return builder.fadd(first, builder.fmul(builder.fsub(second, first), _repeated(builder, share)))

        upper, lower = (mix(load(row), load(builder.add(row, across)), x) for row in (at, builder.add(at, down)))
        _store_floats(context, builder, signature.args[0], out, to, mix(upper, lower, y))

    return types.none(out, types.intp, source, *[types.intp] * 3, types.float32, types.float32), emit


@intrinsic
def _bits(typing: Any, value: Any) -> Any:
    return types.uint32(types.float32), lambda _, builder, __, args: builder.bitcast(args[0], ir.IntType(32))


@intrinsic
def _clamped(typing: Any, value: Any, low: Any, high: Any) -> Any:
    """NaN gives `low`. Comparisons would take twice the instructions."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        value, kind = arguments[0], ir.FunctionType(ir.FloatType(), [ir.FloatType()] * 2)
        for name, bound in zip(("llvm.maxnum", "llvm.minnum"), arguments[1:], strict=True):
            value = builder.call(builder.module.declare_intrinsic(name, [value.type], kind), [value, bound])
        return value

    return types.float32(*[types.float32] * 3), emit


@kernel
def nearest(value: Any) -> int:
    """Halves round away from zero."""
    whole = int(value)
    return whole + int(2 * (value - whole))


def put(array: Any, index: Any, value: Any) -> None:
    """`array[index] = value`. A float32 that becomes an integer is rounded and clamped."""
    raise NotImplementedError("for kernels only")


@overload(put)
def _put(array: Any, index: Any, value: Any) -> Any:
    def put_as_is(array: Any, index: Any, value: Any) -> None:
        array[index] = value

    def put_half(array: Any, index: Any, value: Any) -> None:
        value = np.float32(value)
        sign, size = _bits(value) >> 16 & 0x8000, _bits(value) & 0x7FFFFFFF
        normal = min((size - 0x38000000 + 0xFFF + (size >> 13 & 1)) >> 13, 0x7C00)  # ties go to even
        tiny = _bits(abs(value) + np.float32(0.5)) - 0x3F000000  # the addition does the rounding
        array[index].bits = sign | (tiny if size < 0x38800000 else 0x7E00 if size > 0x7F800000 else normal)

    if isinstance(array.dtype, types.Record):
        return put_half
    if array.dtype == types.float32 or value != types.float32:
        return put_as_is
    low, high = np.float32(array.dtype.minval), np.float32(array.dtype.maxval)

    def put_integer(array: Any, index: Any, value: Any) -> None:
        value = _clamped(value, low, high)
        array[index] = np.int32(value + (BELOW_HALF if low == 0 or value >= 0 else -BELOW_HALF))

    return put_integer


def put_four(array: Any, to: Any, source: Any, at: Any) -> None:
    """`put` for each of `source[at:][:4]`, unchecked."""
    raise NotImplementedError("for kernels only")


@overload(put_four)
def _put_four(array: Any, to: Any, source: Any, at: Any) -> Any:
    def at_once(array: Any, to: Any, source: Any, at: Any) -> None:
        copy(array, to, source, at, 4)

    def one_by_one(array: Any, to: Any, source: Any, at: Any) -> None:
        for index in range(4):
            put(array, np.uint64(to + index), source[np.uint64(at + index)])

    return at_once if array.dtype == source.dtype else one_by_one
