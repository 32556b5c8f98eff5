"""The part of CuPy that raypipe uses, on the host, with kernels built by the C++ compiler.

It is strict where a card is: host and device arrays do not mix, new memory holds junk, and copies and
kernels wait in their stream's queue until something synchronises.
"""

import ctypes
import hashlib
import mmap
import operator
import os
import subprocess
import tempfile
import threading
from collections import deque
from pathlib import Path
from types import SimpleNamespace

import numpy as np

_lock = threading.RLock()
_thread = threading.local()
_streams, _allocations, opened = {}, {}, {}


class Stream:
    def __init__(self, non_blocking=False):
        self.ptr, self.queue, self.queued = len(_streams), deque(), 0
        _streams[self.ptr] = self

    def __enter__(self):
        self._outer, _thread.stream = get_current_stream(), self
        return self

    def __exit__(self, *exception):
        _thread.stream = self._outer

    def enqueue(self, work):
        self.queue.append(work)
        self.queued += 1

    def synchronize(self):
        with _lock:
            while self.queue:
                self.queue.popleft()()


Stream.null = Stream()


def get_current_stream(device_id=-1):
    return getattr(_thread, "stream", Stream.null)


class Event:
    def __init__(self, block=False, disable_timing=False):
        self.ptr = self

    def record(self, stream=None):
        self._stream = stream or get_current_stream()
        self._place = self._stream.queued

    def synchronize(self):
        self._stream.synchronize()

    @property
    def done(self):
        return self._stream.queued - len(self._stream.queue) >= self._place


class Device:
    def __init__(self, device=None):
        self.id = device or 0
        assert self.id < _device_count()
        self.pci_bus_id = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[self.id]

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        pass


def _device_count():
    return len([name for name in os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",") if name])


class PinnedMemoryPointer(bytearray):
    def __del__(self):
        self[:] = b"\xa5" * len(self)  # a copy that is still queued would now read junk


class UnownedMemory:
    def __init__(self, ptr, size, owner, device_id=-1):
        self.owner = owner
        self.__array_interface__ = {"data": (ptr, False), "shape": (size,), "typestr": "|u1"}


class CUDARuntimeError(RuntimeError):
    pass


class OutOfMemoryError(MemoryError):
    pass


class Memory:
    """Other processes on the same card can open it, for as long as this one lives."""

    def __init__(self, size):
        self.file = os.memfd_create("card")
        os.ftruncate(self.file, size)
        self._bytes = np.frombuffer(mmap.mmap(self.file, size), np.uint8)
        self.ptr, self.__array_interface__ = self._bytes.ctypes.data, self._bytes.__array_interface__
        _allocations[self.ptr] = self


def _get_handle(ptr):
    return f"{os.getpid()} {_allocations[ptr].file} {Device().pci_bus_id}".encode()


def _open_handle(handle):
    process, number, card = handle.decode().split()
    try:
        if int(process) == os.getpid() or card != Device().pci_bus_id:
            raise OSError("invalid device context")
        with open(f"/proc/{process}/fd/{number}", "r+b") as file:
            mapped = np.frombuffer(mmap.mmap(file.fileno(), 0), np.uint8)
    except OSError as error:
        raise CUDARuntimeError(error) from None
    opened[mapped.ctypes.data] = mapped
    return mapped.ctypes.data


class MemoryPointer:
    def __init__(self, mem, offset):
        self.mem = np.asarray(mem)
        self.ptr, self.room = self.mem.ctypes.data + offset, self.mem.nbytes - offset

    def copy_from_host_async(self, mem, size):
        assert size <= self.mem.nbytes
        get_current_stream().enqueue(lambda: ctypes.memmove(self.ptr, mem, size))

    def copy_from_device_async(self, src, size):
        assert size <= min(self.room, src.room)
        get_current_stream().enqueue(lambda: ctypes.memmove(self.ptr, src.ptr, size))

    def copy_to_host_async(self, mem, size):
        get_current_stream().enqueue(lambda: ctypes.memmove(mem, self.ptr, size))

    def memset_async(self, value, size):
        get_current_stream().enqueue(lambda: ctypes.memset(self.ptr, value, size))


def _wrap(value):
    if isinstance(value, np.ndarray | np.generic):
        result = object.__new__(ndarray)
        result._host = np.asarray(value)
        return result
    return value


def _unwrap(value):
    if isinstance(value, list | tuple):
        return type(value)(map(_unwrap, value))
    if isinstance(value, np.ndarray) and value.ndim:
        raise TypeError("a NumPy array was given to CuPy")
    return value._host if isinstance(value, ndarray) else value


def _on_device(function, reads=True):
    def call(*arguments, **keywords):
        if reads:
            get_current_stream().synchronize()
        return _wrap(function(*_unwrap(arguments), **{k: _unwrap(v) for k, v in keywords.items()}))

    return call


class ndarray:
    __array_ufunc__ = None
    device = SimpleNamespace(id=0)

    def __init__(self, shape, dtype, memptr):
        self._host = memptr.mem.view(dtype).reshape(shape)

    def __array__(self, *arguments, **keywords):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __len__(self):
        return len(self._host)

    def __iter__(self):
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index):
        return _on_device(operator.getitem, reads=not isinstance(index, slice))(self, index)

    @property
    def data(self):
        return MemoryPointer(self._host, 0)

    def get(self):
        get_current_stream().synchronize()
        return self._host.copy()

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, stream=None):
        return self


_OPERATORS = "setitem add radd sub rsub mul rmul truediv rtruediv neg and or xor invert lt le gt ge eq ne"
for _name in ("shape", "dtype", "ndim", "size", "nbytes", "itemsize"):
    setattr(ndarray, _name, property(operator.attrgetter(f"_host.{_name}")))
for _name in ("view", "reshape"):
    setattr(ndarray, _name, _on_device(getattr(np.ndarray, _name), reads=False))
for _name in ("astype", "copy", "fill", "ravel", "transpose", "sum", "any", "all"):
    setattr(ndarray, _name, _on_device(getattr(np.ndarray, _name)))
for _name in _OPERATORS.split():
    setattr(ndarray, f"__{_name}__", _on_device(getattr(np.ndarray, f"__{_name}__")))


def __getattr__(name):
    if name.startswith("_"):
        raise AttributeError(name)
    return _on_device(getattr(np, name))


def empty(size, dtype):
    return _wrap(np.full(size * np.dtype(dtype).itemsize, 0xA5, np.uint8).view(dtype))


def asarray(value, dtype=None):
    return value if isinstance(value, ndarray) else _wrap(np.array(value, dtype))


def from_dlpack(value):
    return value.__dlpack__(stream=get_current_stream().ptr or 1)


class RawKernel:
    def __init__(self, code, name, options=()):
        launcher = f'extern "C" void launch(long long* shape, long long* a) {{ shim::launch({name}, shape, a); }}'
        source = "\n".join([Path(__file__).with_name("shim.h").read_text(), code, launcher])
        flags = ["-std=c++17", "-O1", "-ffp-contract=off", "-fno-strict-aliasing", "-shared", "-fPIC"]
        flags += ["-fno-gnu-unique", "-fvisibility-inlines-hidden", "-fcf-protection=none"]
        flags += os.environ.get("HOST_GPU_FLAGS", "").split()
        folder = Path(__file__).with_name("__pycache__")
        library = folder / f"{hashlib.sha256((source + str(flags)).encode()).hexdigest()}.so"
        if not library.exists():
            folder.mkdir(exist_ok=True)
            with tempfile.TemporaryDirectory(dir=folder) as scratch:
                command = [os.environ.get("CXX", "g++"), *flags, "-x", "c++", "-", "-o", f"{scratch}/built"]
                environment = {key: value for key, value in os.environ.items() if key != "LD_PRELOAD"}
                subprocess.run(command, input=source.encode(), check=True, env=environment)
                os.replace(f"{scratch}/built", library)
        self._launch = ctypes.CDLL(str(library)).launch

    def __call__(self, grid, block, arguments):
        assert all(isinstance(value, ndarray | np.int64) for value in arguments)
        values = np.array([value.data.ptr if isinstance(value, ndarray) else value for value in arguments])
        shape = np.array([*(*grid, 1)[:2], block[0], len(arguments)])
        assert shape[1] < 65536
        get_current_stream().enqueue(lambda alive=arguments: self._launch(shape.ctypes, values.ctypes))


fft = SimpleNamespace(rfft=_on_device(np.fft.rfft))
cuda = SimpleNamespace(
    **{
        item.__name__: item
        for item in (Device, Event, Memory, MemoryPointer, PinnedMemoryPointer, Stream, UnownedMemory)
    },
    alloc_pinned_memory=PinnedMemoryPointer,
    get_current_stream=get_current_stream,
    is_available=lambda: _device_count() > 0,
    runtime=SimpleNamespace(
        CUDARuntimeError=CUDARuntimeError,
        ipcGetMemHandle=_get_handle,
        ipcOpenMemHandle=_open_handle,
        ipcCloseMemHandle=opened.pop,
        getDeviceProperties=lambda device: {"name": b"The host build"},
        memGetInfo=lambda: (0, 0),
        getDeviceCount=_device_count,
        eventRecord=lambda event, stream: event.record(_streams[stream]),
    ),
)
