"""The elementwise work on the CPU at which NumPy is slow: short or ragged broadcasts, rounding, large temporaries."""

from collections.abc import Callable
from typing import Any

import numpy as np

from raypipe.batch.column import Array, Column, Ints, allocate
from raypipe.jit import kernel, read_only

WORTH_COMPILING = 1 << 12
"""Fewer elements are left to NumPy, which gives the same bytes."""

_PIECE_BYTES, _TILE = 1 << 18, 512
_ADD, _SUBTRACT, _SUBTRACT_FROM, _MULTIPLY, _DIVIDE, _DIVIDE_INTO = range(6)
COMBINATIONS = {
    "add": (_ADD, _ADD),
    "subtract": (_SUBTRACT, _SUBTRACT_FROM),
    "multiply": (_MULTIPLY, _MULTIPLY),
    "divide": (_DIVIDE, _DIVIDE_INTO),
}
"""The code for when the pattern is on the right, and for when it is on the left."""


def in_pieces(function: Callable[..., Array], *operands: Array) -> Array:
    """Apply an elementwise function to flat arrays, or single values, so that its temporaries stay in the cache."""
    size = max(operand.size for operand in operands)
    step = _PIECE_BYTES // max(operand.itemsize for operand in operands if operand.size == size)
    if size <= 4 * step or not isinstance(operands[0], np.ndarray):
        return function(*operands)
    result = None
    for first in range(0, size, step):
        piece = function(*(operand if operand.size == 1 else operand[first : first + step] for operand in operands))
        result = allocate(size, piece.dtype) if result is None else result
        result[first : first + step] = piece
    return result


@kernel
def _combine_run(code: int, target: Any, to: int, source: Any, at: int, pattern: Any, start: int, count: int) -> None:
    kind = target.dtype.type
    made, given, other = target[to : to + count], source[at : at + count], pattern[start : start + count]
    if code == _ADD:
        for index in range(count):
            made[index] = kind(given[index]) + kind(other[index])
    elif code == _SUBTRACT:
        for index in range(count):
            made[index] = kind(given[index]) - kind(other[index])
    elif code == _SUBTRACT_FROM:
        for index in range(count):
            made[index] = kind(other[index]) - kind(given[index])
    elif code == _MULTIPLY:
        for index in range(count):
            made[index] = kind(given[index]) * kind(other[index])
    elif code == _DIVIDE:
        for index in range(count):
            made[index] = kind(given[index]) / kind(other[index])
    else:
        for index in range(count):
            made[index] = kind(other[index]) / kind(given[index])


@kernel
def _combine(
    code: int, target: Any, source: Any, starts: Ints, sizes: Ints, pattern: Any, places: Ints, periods: Ints
) -> None:
    tiled, to = np.empty(_TILE, pattern.dtype), 0
    for row, size in enumerate(sizes):
        period, start, repeated = periods[row], places[row], pattern
        if 0 < period < min(size, _TILE // 8):
            length = min(size, _TILE // period * period)
            for offset in range(period):
                tiled[offset:length:period] = pattern[start + offset]
            period, start, repeated = length, 0, tiled
        for first in range(0, size, max(1, period)):
            _combine_run(
                code, target, to + first, source, starts[row] + first, repeated, start, min(period, size - first)
            )
        to += size


def combine(code: int, source: Column, pattern: Column, dtype: np.dtype[Any], layout: str) -> Column:
    """Each sample of `source` with its sample of `pattern`, which is repeated along it. Both become `dtype` first."""
    result = source.blank(dtype, layout)
    ours, theirs = ((read_only(c.data), np.ascontiguousarray(c.starts), c.sizes) for c in (source, pattern))
    _combine(code, result.data, *ours, *theirs)
    return result


@kernel
def round_into(target: Any, source: Any, low: np.float32, high: np.float32, below_half: np.float32) -> None:
    """From FLOAT to integers of at most 16 bits."""
    for index in range(len(source)):
        value = source[index] if source[index] == source[index] else np.float32(0)
        value = value if value > low else low
        value = value if value < high else high
        target[index] = np.int32(value + (below_half if value >= 0 else -below_half))
