"""A file's contents from front to back, decompressed if need be."""

from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from raypipe.formats.storage import StoredFile
from raypipe.jit import read_only

Bytes: TypeAlias = NDArray[np.uint8]

COMPRESSED_SUFFIXES = ("", ".gz", ".gzip", ".bz2", ".zst", ".lz4")
_MAGIC = {b"\x1f\x8b\x08": "gzip", b"1AY&SY": "bz2", b"\x28\xb5\x2f\xfd": "zstd", b"\x04\x22\x4d\x18": "lz4"}
_READ_BYTES = 4 << 20


def compression_of(head: bytes) -> str:
    """From a file's first bytes. Empty if it has none."""
    start = head[4:] if head.startswith(b"BZh") else head
    return next((name for magic, name in _MAGIC.items() if start.startswith(magic)), "")


class Contents:
    """Going forward is cheap. Going back in a compressed file starts it again."""

    _held: Bytes
    _start: int
    _has_ended: bool

    def __init__(self, file: StoredFile, compression: str) -> None:
        self.file, self.compression = file, compression
        self._rewind()

    def view(self, offset: int, least: int) -> Bytes:
        """The bytes from `offset` on: at least so many, unless the contents end first."""
        if offset < self._start:
            self._rewind()
        end = self._start + len(self._held)
        if offset + least > end and not self._has_ended:
            kept, self._start = self._held[offset - self._start :], offset
            self._skip(offset - end)
            wanted = max(least - len(kept), _READ_BYTES if self.compression else 0)
            fresh = np.frombuffer(self._stream.read_buffer(wanted), np.uint8)
            self._has_ended = len(fresh) < wanted
            self._held = np.concatenate([kept, fresh]) if len(kept) else fresh
        return read_only(self._held[offset - self._start :])

    def scan(self, offset: int, least: int = 0) -> Bytes:
        """Like `view`, for looking at headers here and there: a plain local file is mapped whole."""
        if self.compression or not self.file.is_local or not self.file.size:
            return self.view(offset, max(least, _READ_BYTES))
        with pa.memory_map(self.file.path) as mapped:
            return read_only(np.frombuffer(mapped.read_buffer(), np.uint8)[offset:])

    def reaches(self, offset: int) -> bool:
        """Whether the contents have so many bytes."""
        return not offset or (len(self.view(offset - 1, 1)) > 0 if self.compression else offset <= self.file.size)

    def _rewind(self) -> None:
        self._stream: Any = self.file.stream()
        if self.compression:
            self._stream = pa.input_stream(self._stream, self.compression, _READ_BYTES)
        self._start, self._has_ended = 0, False
        self._held = np.empty(0, np.uint8)

    def _skip(self, count: int) -> None:
        if count > 0 and not self.compression:
            self._stream.seek(min(self._stream.tell() + count, self.file.size))
            return
        while count > 0 and (skipped := self._stream.read_buffer(min(count, _READ_BYTES)).size):
            count -= skipped
