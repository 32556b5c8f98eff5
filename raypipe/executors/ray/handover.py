"""Batches that pass between two processes on one GPU stay on the card, by CUDA IPC.

The producer copies them into its outbox, and the receiver copies them out. The consumer then asks the producer whether
it has held that memory all along. If it died or used the memory again, the call is run again through the host.
"""

import math
import threading
import time
import uuid
import weakref
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from raypipe.batch import gpu
from raypipe.batch.column import Column, allocate
from raypipe.runtime.envelope import Envelope

OUTBOX_BYTES = 512 << 20
_ALIGNMENT = 256
_LEASE_SECONDS = 60.0  # then room that a vanished consumer never gave back may be used again
_IDLE_SECONDS = 10.0  # an open outbox keeps its memory, even after its process has died


class Unreachable(Exception):
    """CUDA would not open the producer's memory: it has died, or lives in another container."""


class _Place(NamedTuple):
    """Stands for a column's data."""

    offset: int
    size: int
    dtype: Any


class Parcel(NamedTuple):
    envelopes: list[Envelope]
    """With the columns that were on the host."""
    on_card: list[dict[str, Column]]
    outbox: str
    handle: bytes


Sent: TypeAlias = Parcel | list[Envelope]


@dataclass
class _Loan:
    start: int
    end: int
    lapses: float = math.inf
    """Never while it is being written."""


class Outbox:
    def __init__(self, device: int) -> None:
        self._device, self._name = device, uuid.uuid4().hex
        self._loans: dict[str, _Loan] = {}
        self._lock = threading.Lock()
        self._memory: Any = None
        self._handle: bytes | None = None

    def send(self, envelopes: list[Envelope], token: str) -> Sent:
        """Their columns are packed. Without room, they go through the host."""
        on_card = [{key: column for key, column in one.columns.items() if column.on_gpu} for one in envelopes]
        size, loan = sum(_aligned(column.nbytes) for own in on_card for column in own.values()), _Loan(0, 0)
        try:
            with gpu.working_on(self._device):
                loan = self._lend(token, size)
                if loan.start < loan.end:
                    return self._filled(envelopes, on_card, loan.start)
                for envelope in envelopes:
                    envelope.columns = {key: column.to_host() for key, column in envelope.columns.items()}
                return envelopes
        finally:
            loan.lapses = time.monotonic() + _LEASE_SECONDS

    def take_back(self, token: str) -> bool:
        """Whether what was sent with the token has stayed as it was."""
        with self._lock:
            is_held = token in self._loans and self._loans[token].lapses < math.inf
            if is_held:
                del self._loans[token]
            return is_held

    def _filled(self, envelopes: list[Envelope], on_card: list[dict[str, Column]], offset: int) -> Parcel:
        placed: list[dict[str, Column]] = [{} for _ in envelopes]
        for envelope, columns, places in zip(envelopes, on_card, placed, strict=True):
            for key, column in columns.items():
                _copy(gpu.cupy().cuda.MemoryPointer(self._memory, offset), column.data.data, column.nbytes)
                places[key] = envelope.columns.pop(key).with_data(_Place(offset, column.data.size, column.dtype))
                offset += _aligned(column.nbytes)
        assert self._handle
        return Parcel(envelopes, placed, self._name, self._handle)

    def _lend(self, token: str, size: int) -> _Loan:
        """An empty loan if there is no room."""
        with self._lock:
            start = self._first_gap(size) if size and self._is_open() else None
            return self._loans.setdefault(token, _Loan(0, 0) if start is None else _Loan(start, start + size))

    def _first_gap(self, size: int) -> int | None:
        for has_lapsed in -math.inf, time.monotonic():
            self._loans = {token: loan for token, loan in self._loans.items() if loan.lapses > has_lapsed}
            start = 0
            for loan in sorted(self._loans.values(), key=lambda loan: loan.start):
                if loan.start - start >= size:
                    break
                start = max(start, loan.end)
            if start + size <= OUTBOX_BYTES:
                return start
        return None

    def _is_open(self) -> bool:
        """A handle stands for a whole allocation, so the outbox is not from CuPy's pool. It is never freed."""
        if self._handle is None:
            cuda, self._handle = gpu.cupy().cuda, b""
            with suppress(cuda.runtime.CUDARuntimeError):  # no memory to spare, or a system without IPC
                memory = cuda.Memory(OUTBOX_BYTES)
                self._memory, self._handle = memory, cuda.runtime.ipcGetMemHandle(memory.ptr)
        return bool(self._handle)


class Inbox:
    """Opening an outbox takes longer than copying a batch, so each stays open while it is in use."""

    def __init__(self, device: int) -> None:
        self._device = device
        self._open: dict[str, tuple[_Opened, float]] = {}
        self._lock = threading.Lock()

    def receive(self, sent: Sent) -> list[Envelope]:
        if not isinstance(sent, Parcel):
            return sent
        with gpu.working_on(self._device):
            opened = self._opened(sent)
            for envelope, columns in zip(sent.envelopes, sent.on_card, strict=True):
                for key, column in columns.items():
                    data = allocate(column.data.size, column.data.dtype, on_gpu=True)
                    _copy(data.data, gpu.cupy().cuda.MemoryPointer(opened.memory, column.data.offset), data.nbytes)
                    envelope.columns[key] = Column.packed_in(data, column.shapes.copy(), column.layout, column.kind)
        return sent.envelopes

    def _opened(self, parcel: Parcel) -> "_Opened":
        with self._lock:
            now = time.monotonic()
            opened = self._open[parcel.outbox][0] if parcel.outbox in self._open else _Opened(parcel, self._device)
            self._open = {name: own for name, own in self._open.items() if now - own[1] < _IDLE_SECONDS}
            self._open[parcel.outbox] = opened, now
            return opened


class _Opened:
    def __init__(self, parcel: Parcel, device: int) -> None:
        cuda = gpu.cupy().cuda
        try:
            address = cuda.runtime.ipcOpenMemHandle(parcel.handle)
        except cuda.runtime.CUDARuntimeError as error:
            raise Unreachable(str(error)) from None
        self.memory = cuda.UnownedMemory(address, OUTBOX_BYTES, None, device)
        weakref.finalize(self, _close, cuda, address, device).atexit = False


def _close(cuda: Any, address: int, device: int) -> None:
    with suppress(cuda.runtime.CUDARuntimeError), cuda.Device(device):
        cuda.runtime.ipcCloseMemHandle(address)


def _aligned(size: int) -> int:
    return -(-size // _ALIGNMENT) * _ALIGNMENT


def _copy(target: Any, source: Any, size: int) -> None:
    if size:
        target.copy_from_device_async(source, size)
