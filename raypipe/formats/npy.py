"""NumPy's .npy files. Only numbers are read, so nothing is ever unpickled."""

import functools
import io
import math
import re
import struct
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.lib import format as npy_format
from numpy.typing import NDArray

from raypipe.batch.column import Column, Ints
from raypipe.formats.integers import integer_at
from raypipe.jit import kernel, read_only

_PREFIX = 12  # the magic word, the version, and the header's length
_AS_SAVED = re.compile(
    rb"\x93NUMPY\x01\x00..\{'descr': '(\|[biu]1|<[iuf][248])', 'fortran_order': False, 'shape': \(([\d, ]*)\)",
    re.DOTALL,
)
_TEXT_AT, _SHAPE_AT = 10, 61
_COMMA, _SPACE, _ZERO = b", 0"
_TAIL = tuple(b"), }")


@kernel
def _read_shape(data: NDArray[np.uint8], at: int, end: int, shape: Ints) -> bool:
    """Whether the text from `at` to `end` is so many numbers, the header's tail, and blanks."""
    for axis in range(len(shape)):
        first, shape[axis] = at, 0
        while at < min(end, first + 12) and data[at] >= _ZERO and data[at] <= _ZERO + 9:
            shape[axis] = 10 * shape[axis] + data[at] - _ZERO
            at += 1
        is_last = axis + 1 == len(shape)
        if at == first or at + 2 > end or ((not is_last or not axis) and data[at] != _COMMA):
            return False
        if not is_last and data[at + 1] != _SPACE:
            return False
        at += 2 if not is_last else 0 if axis else 1
    for letter in _TAIL:
        if at >= end or data[at] != letter:
            return False
        at += 1
    while at < end - 1 and data[at] == _SPACE:
        at += 1
    return at == end - 1 and data[at] == ord("\n")


@kernel
def _locate(data: NDArray[np.uint8], starts: Ints, sizes: Ints, itemsize: int, shapes: Ints) -> bool:
    """Turn each file's start and size into its elements', if it is whole and differs from the first only in shape."""
    model = starts[0]
    for row, shape in enumerate(shapes):
        at, size = starts[row], sizes[row]
        length = _TEXT_AT + integer_at(data, at + 8, 2, False) if size >= _SHAPE_AT else _SHAPE_AT
        if length > size:
            return False
        differences = 0
        for index in range(_SHAPE_AT):
            differences += data[at + index] != data[model + index] and not 8 <= index < _TEXT_AT
        if differences or not _read_shape(data, at + _SHAPE_AT, at + length, shape):
            return False
        nbytes = bound = float(itemsize)
        for extent in shape:
            nbytes, bound = nbytes * extent, bound * max(extent, 1)
        if nbytes > size - length or bound > 2.0**53:
            return False
        starts[row], sizes[row] = at + length, nbytes
    return True


def parse_alike(files: Column) -> Column | None:
    """A batch of files as `numpy.save` writes them, with one type and number of dimensions. `None` for any other."""
    if not (found := _AS_SAVED.match(files.sample(0)[:1024].tobytes())):
        return None
    dtype, ndim = np.dtype(found[1].decode()), len(found[2].replace(b",", b" ").split())
    starts, sizes, shapes = files.starts.copy(), files.sizes.copy(), np.empty((len(files), ndim), np.int64)
    if not _locate(read_only(files.data), starts, sizes, dtype.itemsize, shapes):
        return None
    elements = Column(files.data, sizes[:, None], starts).copy().data
    return Column.end_to_end(elements.view(dtype), shapes, sizes // dtype.itemsize)


def parse(data: NDArray[np.uint8]) -> NDArray[Any]:
    """The file's array, sharing its memory where that is possible. A `ValueError` says what is wrong with it."""
    prefix = data[:_PREFIX].tobytes()
    if len(prefix) < _PREFIX or not prefix.startswith(npy_format.MAGIC_PREFIX):
        raise ValueError("it is not a .npy file")
    start = (
        10 + struct.unpack_from("<H", prefix, 8)[0] if prefix[6] == 1 else 12 + struct.unpack_from("<I", prefix, 8)[0]
    )
    shape, is_fortran, dtype = _header(data[: min(start, 1 << 16)].tobytes())
    if dtype.kind not in "biuf" or dtype.itemsize > 8:
        raise ValueError(f"it holds {dtype}, not booleans, integers or floats")
    if min(shape, default=0) < 0 or (size := math.prod(shape) * dtype.itemsize) > len(data) - start:
        raise ValueError(f"it is cut short: {len(data) - start:,} bytes cannot hold {dtype} of shape {shape}")
    array = data[start : start + size].view(dtype).reshape(shape, order="F" if is_fortran else "C")
    return array if dtype.isnative else array.astype(dtype.newbyteorder())


@functools.lru_cache(1024)  # NumPy evaluates a header as Python text, which takes longer than reading a small file
def _header(head: bytes) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    read = npy_format.read_array_header_1_0 if head[6] == 1 else npy_format.read_array_header_2_0
    try:
        return read(io.BytesIO(head[8:]))
    except (SyntaxError, TokenError, TypeError) as error:
        raise ValueError(f"its header is damaged ({error})") from None
