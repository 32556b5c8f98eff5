"""Arithmetic on nodes, with DALI's type rules. Samples broadcast against each other as NumPy arrays do."""

import functools
from collections.abc import Sequence
from dataclasses import field
from typing import Any

import numpy as np

from raypipe.batch.column import Array, Column, Ints, array_module
from raypipe.fn.checks import require_room
from raypipe.graph.call import Call
from raypipe.graph.node import DataNode
from raypipe.graph.operator import Operator, operator
from raypipe.kernels.pointwise import COMBINATIONS, WORTH_COMPILING, combine, in_pieces
from raypipe.kernels.strided import broadcast, with_leading_ones

_COMPARISONS = {"less", "less_equal", "greater", "greater_equal", "equal", "not_equal"}
_BITWISE = {"bitwise_and", "bitwise_or", "bitwise_xor", "invert", "left_shift", "right_shift"}
_KEEP_TYPE = {"add", "subtract", "multiply", "quotient", "fmod", "power", "negative", "positive", "absolute"}
_KEEP_TYPE |= {"minimum", "maximum", "clip"}
_TO_FLOAT = {"divide", "float_power", "fabs", "floor", "ceil", "sqrt", "rsqrt", "cbrt", "exp", "log", "log2", "log10"}
_TO_FLOAT |= {f"{arc}{name}{h}" for arc in ("", "arc") for name in ("sin", "cos", "tan") for h in ("", "h")}
_TO_FLOAT |= {"arctan2"}


def promote(one: np.dtype[Any], other: np.dtype[Any]) -> np.dtype[Any]:
    """Unlike in NumPy, an integer never widens a float, and two integers never make one."""
    if (one.kind == "f") != (other.kind == "f"):
        return one if one.kind == "f" else other
    common = np.promote_types(one, other)
    return np.dtype(np.int64) if common.kind == "f" and one.kind != "f" else common


@functools.cache
def common_type(function: str, *types: np.dtype[Any]) -> np.dtype[Any]:
    """What the operands become before the function is applied."""
    dtype = functools.reduce(promote, types)
    if function not in _BITWISE | _COMPARISONS | {"multiply"} and dtype.kind == "b":
        raise TypeError("booleans alone only take `*` and the bitwise operators: cast one of them first")
    if function in _BITWISE and dtype.kind == "f":
        raise TypeError("`&`, `|`, `^`, `~`, `<<` and `>>` take integers and booleans")
    return np.dtype(np.float32) if function in _TO_FLOAT and dtype.kind != "f" else dtype


def compute(function: str, *operands: Array) -> Array:
    xp, dtype = array_module(operands[0]), common_type(function, *(operand.dtype for operand in operands))
    if function in _COMPARISONS and dtype.kind != "f":
        left, right = operands
        is_plain = xp is np and right.shape == (1,) and left.dtype.kind != "b"  # a Python int does not widen `left`
        return getattr(xp, function)(left, right.item() if is_plain else right)
    first, *others = (operand.astype(dtype, copy=False) for operand in operands)
    with np.errstate(all="ignore"):
        if function == "rsqrt":
            return 1 / xp.sqrt(first)
        if function == "quotient":  # as in C: integers round towards zero, and floats not at all
            return first / others[0] if dtype.kind == "f" else (first - xp.fmod(first, *others)) // others[0]
        if function == "power" and dtype.kind == "i":
            return xp.power(first, xp.maximum(others[0], 0)) * (others[0] >= 0)
        result = getattr(xp, "power" if function == "float_power" else function)(first, *others)
        return result.astype(dtype, copy=False) if function in _BITWISE else result  # NumPy shifts booleans as bytes


@operator("_arithmetic")
class Arithmetic(Operator):
    operands: tuple[DataNode, ...] = field(kw_only=False)
    function: str

    @property
    def title(self) -> str:
        return f"arithmetic ({self.function})"

    def check(self) -> None:
        if self.function not in _COMPARISONS | _BITWISE | _KEEP_TYPE | _TO_FLOAT:
            self.fail("there is no such function.")

        self._are_constant = [bool(node.producer and node.producer.schema == "constant") for node in self.operands]

    def run(self, call: Call) -> Sequence[Column]:
        columns = [call.input(node) for node in self.operands]
        widest = max(columns, key=lambda column: column.ndim)
        layout = next((column.layout for column in columns if column.ndim == widest.ndim and column.layout), "")
        if all(_is_end_of(column, widest) for column in columns):
            if self.function in COMBINATIONS and not call.on_gpu and _suits_the_kernel(columns):
                is_reflected = widest is columns[1]
                code, pattern = COMBINATIONS[self.function][is_reflected], columns[not is_reflected]
                dtype = common_type(self.function, *(column.dtype for column in columns))
                return [combine(code, widest, pattern, dtype, layout)]
            shapes = widest.shapes
        else:
            shapes = _common_shapes(call, columns, widest.ndim)
        apply = functools.partial(compute, self.function)
        are_single = [is_constant and not c.ndim for c, is_constant in zip(columns, self._are_constant, strict=True)]
        if all(are_single) or (call.on_gpu and all(column.is_dense for column in columns)):
            return [Column.from_array(apply(*(_with_dimensions(c.dense(), widest.ndim) for c in columns)), layout)]
        flat = [
            column.sample(0).reshape(1) if is_single else broadcast(call.replica.share, column, shapes).data
            for column, is_single in zip(columns, are_single, strict=True)
        ]
        if shapes is widest.shapes and widest.is_packed:
            return [widest.holding(in_pieces(apply, *flat), layout)]
        return [Column.packed_in(in_pieces(apply, *flat), shapes, layout)]


def _is_end_of(column: Column, widest: Column) -> bool:
    """Whether it has the last of the other's extents, so that broadcasting only repeats it."""
    if column is widest or not column.ndim:
        return True
    return column.shapes.tobytes() == widest.shapes[:, -column.ndim :].tobytes()


def _suits_the_kernel(columns: Sequence[Column]) -> bool:
    return max(c.data.size for c in columns) >= WORTH_COMPILING and all(c.dtype.char not in "?e" for c in columns)


def _common_shapes(call: Call, columns: Sequence[Column], ndim: int) -> Ints:
    own = [with_leading_ones(column.shapes, ndim) for column in columns]
    shapes = functools.reduce(lambda one, other: np.where(one == 1, other, one), own)
    call.require(
        np.all([(each == shapes) | (each == 1) for each in own], (0, 2)),
        lambda row: f"the shapes {[column.shapes[row].tolist() for column in columns]} do not broadcast.",
    )
    require_room(call, shapes, max((column.dtype for column in columns), key=lambda dtype: dtype.itemsize))
    return shapes


def _with_dimensions(batch: Array, ndim: int) -> Array:
    return batch.reshape(len(batch), *[1] * (ndim + 1 - batch.ndim), *batch.shape[1:])
