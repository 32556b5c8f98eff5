"""Whole numbers in a file's header, for the kernels that parse one."""

import numpy as np
from numpy.typing import NDArray

from raypipe.jit import kernel


@kernel
def integer_at(data: NDArray[np.uint8], at: int, size: int, big_endian: bool) -> int:
    value = 0
    for index in range(size):
        value = value << 8 | int(data[at + (index if big_endian else size - 1 - index)])
    return value
