"""Host memory for batches. Faulting new pages in costs more than filling them, so large blocks are used again."""

import weakref
from collections import deque
from contextlib import suppress

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

_LEAST_BYTES, _SPARE_BYTES, _SPARE_BLOCKS = 1 << 20, 256 << 20, 8

_spare: deque[pa.Buffer] = deque(maxlen=_SPARE_BLOCKS)  # no lock: a finalizer may run anywhere


def host_bytes(size: int) -> NDArray[np.uint8]:
    if not _LEAST_BYTES <= size <= _SPARE_BYTES // 4:  # Arrow's pool keeps its pages for a moment too
        return np.frombuffer(pa.allocate_buffer(size), np.uint8)
    block = _spare_block(size) or pa.allocate_buffer(size + size // 8)
    array = np.frombuffer(block, np.uint8, size)
    weakref.finalize(array, _give_back, block).atexit = False  # every view keeps `array` alive
    return array


def _spare_block(size: int) -> pa.Buffer | None:
    with suppress(IndexError):
        for _ in range(len(_spare)):
            if size <= (block := _spare.pop()).size <= size + size // 2:
                return block
            _spare.appendleft(block)
    return None


def _give_back(block: pa.Buffer) -> None:
    _spare.append(block)
    with suppress(IndexError):
        while sum(one.size for one in _spare.copy()) > _SPARE_BYTES:
            _spare.popleft()
