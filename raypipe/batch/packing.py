"""Lay samples end to end in host memory."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from raypipe.jit import copy, element_address, kernel, read_only

_LINE, _PAST_THE_CACHE = 64, 8 << 20


@intrinsic
def _stream_line(typing: Any, target: Any, to: Any, source: Any, at: Any) -> Any:
    """Write one aligned line straight to memory, which saves reading it into the cache first."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        line = ir.VectorType(ir.IntType(64), _LINE // 8).as_pointer()
        to, at = (element_address(context, builder, signature.args[k], *arguments[k : k + 2]) for k in (0, 2))
        store = builder.store(builder.load(builder.bitcast(at, line), align=1), builder.bitcast(to, line), align=_LINE)
        store.set_metadata("nontemporal", builder.module.add_metadata([ir.IntType(32)(1)]))

    return types.none(target, types.intp, source, types.intp), emit


@intrinsic
def _finish_streaming(typing: Any) -> Any:
    def emit(context: Any, builder: Any, *_: Any) -> None:
        builder.fence("seq_cst")

    return types.none(), emit


@kernel
def _copy_pieces(source: Any, starts: Any, sizes: Any, itemsize: int, target: Any) -> None:
    to = 0
    for row in range(len(starts)):
        at, size = starts[row] * itemsize, sizes[row] * itemsize
        if size and not (size > 0 and 0 <= at <= len(source) - size and to <= len(target) - size):
            raise IndexError("a sample lies outside its buffer")
        head = done = size
        if len(target) >= _PAST_THE_CACHE and size >= 64 * _LINE:
            head = -(np.intp(target.ctypes.data) + to) % _LINE
            done = size - (size - head) % _LINE
            for offset in range(head, done, _LINE):
                _stream_line(target, to + offset, source, at + offset)
        copy(target, to, source, at, head)
        copy(target, to + done, source, at + done, size - done)
        to += size
    _finish_streaming()


def copy_pieces(source: NDArray[Any], starts: NDArray[Any], sizes: NDArray[Any], target: NDArray[Any]) -> None:
    """Both arrays are flat, and of one type."""
    source_bytes = read_only(np.ascontiguousarray(source).view(np.uint8))
    _copy_pieces(source_bytes, starts.copy(), sizes.copy(), source.itemsize, target.view(np.uint8))
