"""GPU streams and memory. CuPy is imported on first use, so CPU processes never open a CUDA context."""

import importlib.util
import sys
import threading
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from raypipe.errors import ResourceError

INSTALL_HINT = "install CuPy with `pip install '.[cuda13]'` (or `.[cuda12]`) in a clone of raypipe"

# CuPy caches freed memory by stream, so the fewest streams that suffice are shared between threads.
_idle_streams: defaultdict[int, list[Any]] = defaultdict(list)
_thread = threading.local()
_returned: deque[tuple[list[Any], Any]] = deque()


def cupy() -> Any:
    try:
        import cupy
    except ImportError as error:
        raise ResourceError(f"GPU operators need CuPy: {INSTALL_HINT}.") from error
    return cupy


def count() -> int:
    """How many GPUs this process can use."""
    if importlib.util.find_spec("cupy") is None or not cupy().cuda.is_available():
        return 0
    return cupy().cuda.runtime.getDeviceCount()


@contextmanager
def working_on(device: int) -> Iterator[None]:
    """Give this thread a stream to itself. Everything queued on it has finished when the block ends."""
    cp = cupy()
    with cp.cuda.Device(device):
        try:
            stream = _idle_streams[device].pop()
        except IndexError:
            stream = cp.cuda.Stream(non_blocking=True)
        _thread.uploading = []
        with stream:
            try:
                yield
            finally:
                wait()
                _idle_streams[device].append(stream)


def wait() -> None:
    """Sleep until this thread's stream is idle. `Stream.synchronize` would spin on a core instead."""
    done = cupy().cuda.Event(block=True, disable_timing=True)
    done.record()
    done.synchronize()
    _thread.uploading = []


def pinned(size: int, dtype: DTypeLike = np.uint8) -> NDArray[Any]:
    """Page-locked host memory, which the GPU copies several times faster and without the CPU."""
    memory = cupy().cuda.alloc_pinned_memory(max(1, size * np.dtype(dtype).itemsize))
    return np.frombuffer(memory, dtype, size)


def _is_pinned(array: Any) -> bool:
    while isinstance(array, np.ndarray | memoryview):
        array = array.base if isinstance(array, np.ndarray) else array.obj
    return isinstance(array, cupy().cuda.PinnedMemoryPointer)


def upload(array: NDArray[Any]) -> Any:
    """Queue a flat copy of `array` on this thread's stream. Records arrive as their bytes."""
    flat = array.ravel().view(np.uint8) if array.dtype.names else array.ravel()
    if not _is_pinned(flat):
        staged = pinned(flat.size, flat.dtype)
        staged[:] = flat
        flat = staged
    result = cupy().empty(flat.size, flat.dtype)
    if flat.size:
        result.data.copy_from_host_async(flat.ctypes.data, flat.nbytes)
    _thread.uploading.append(flat)  # the pool must not hand it out again before the copy has run
    return result


def download(array: Any) -> NDArray[Any]:
    """Copy a flat array to pinned memory, and wait for it."""
    result = pinned(array.size, array.dtype)
    if array.size:
        array.data.copy_to_host_async(result.ctypes.data, array.nbytes)
    wait()
    return result


class Loan:
    """GPU memory in a consumer's hands.

    The consumer may drop a batch while work that reads it is still queued on the consumer's streams. So
    the memory goes back to the pool only when those streams have passed the point at which it was dropped.
    """

    def __init__(self, array: Any) -> None:
        self._array, self._cuda = array, cupy().cuda
        self._streams: dict[int, Any] = {0: None}
        self.note_current_streams()
        for _ in range(len(_returned)):
            try:
                events, memory = _returned.popleft()
            except IndexError:  # another consumer thread took it
                break
            if not all(event.done for event in events):
                _returned.append((events, memory))

    def array(self) -> Any:
        """The memory as an array whose views and DLPack exports keep the loan open."""
        cuda, lent = self._cuda, self._array
        memory = cuda.UnownedMemory(lent.data.ptr, lent.nbytes, self, lent.device.id)
        return cupy().ndarray(lent.shape, lent.dtype, cuda.MemoryPointer(memory, 0))

    def note_stream(self, handle: int, stream: Any = None) -> None:
        self._streams[handle] = stream or self._streams.get(handle)  # the object keeps the handle valid

    def note_current_streams(self) -> None:
        device = self._array.device.id
        stream = self._cuda.get_current_stream(device)
        self.note_stream(stream.ptr, stream)
        torch = sys.modules.get("torch")
        if torch and torch.cuda.is_initialized():
            self.note_stream(torch.cuda.current_stream(device).cuda_stream)

    def __del__(self) -> None:
        if sys.is_finalizing():
            return
        cuda = self._cuda
        with cuda.Device(self._array.device.id):
            events = [cuda.Event(disable_timing=True) for _ in self._streams]
            for event, handle in zip(events, self._streams, strict=True):
                cuda.runtime.eventRecord(event.ptr, handle)
        _returned.append((events, self._array))
