"""NumPy's .npy files. Only numbers are read, so nothing is ever unpickled."""

import functools
import io
import math
import struct
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.lib import format as npy_format
from numpy.typing import NDArray

_PREFIX = 12  # the magic word, the version, and the header's length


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
