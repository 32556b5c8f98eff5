"""Samples in a file that many processes read and add to. What is written never moves, so it is read in place.

The file begins with a header and a slot for each sample, all 64-bit integers. A slot points to an entry: a checksum,
the sample's index and stamp, and for each column a position and a shape. The slot is written last, so a process that
is killed leaves nothing half done. On disk a power cut can, which the checksums catch.
"""

import errno
import json
import os
from collections.abc import Sequence
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

import google_crc32c
import numpy as np
from numpy.typing import NDArray

from raypipe.batch.column import Column, Ints, Kind
from raypipe.formats.cache_files import DiskFile, MemoryFile

_STORED, _DROPPED, _FORMS_AT, _FORMS_SIZE, _FORMS_CHECKSUM, _HEADER_WORDS = range(6)
_CHECKSUM, _INDEX, _STAMP, _ENTRY_WORDS = range(4)
_WORD = 8


class _Form(NamedTuple):
    dtype: str
    ndim: int
    layout: str
    kind: Kind


class SampleCache:
    """When it is full it keeps what it has: in shuffled epochs no other choice gives more hits."""

    def __init__(self, name: str, folder: str | None, max_bytes: int | None, samples: int) -> None:
        """Without a `folder` it is in memory."""
        head = (_HEADER_WORDS + samples) * _WORD
        is_spoilt = partial(_is_spoilt, head=head)
        file = DiskFile(Path(folder), name, max_bytes, is_spoilt) if folder else MemoryFile(name, max_bytes)
        self._file, self._forms = file, list[_Form]()
        self._checked = np.zeros(samples, np.int64) if folder else None
        if head > file.max_bytes:
            raise ValueError(f"`max_bytes` is {file.max_bytes:,}, but the index of {samples:,} samples takes {head:,}")
        with file.locked():
            file.room(head - file.size)
            os.posix_fallocate(file.descriptor, 0, head)
        words = np.asarray(file.mapped("r+", head)).view(np.int64)
        self._header, self._slots = words[:_HEADER_WORDS], words[_HEADER_WORDS:]
        self._mapping = file.mapped("r")

    def find(self, indices: Ints, stamps: Ints) -> tuple[Ints, list[Column]]:
        """The rows that it has, and their columns. Images stay in the file."""
        rows, columns = self._entries(indices, stamps)
        return rows, [own if own.dtype == np.uint8 and own.ndim > 1 else own.copy() for own in columns]

    def add(self, indices: Ints, stamps: Ints, columns: Sequence[Column]) -> None:
        """As many of the samples as there is room for."""
        forms = [_Form(column.dtype.str, column.ndim, column.layout, column.kind) for column in columns]
        width = _entry_width(forms)
        sizes = width * _WORD + np.sum([column.sizes * column.dtype.itemsize for column in columns], 0)
        with self._file.locked():
            rows = self._absent(indices, stamps)
            described = b"" if self._known_forms() else json.dumps(forms).encode()
            if not len(rows) or not (described or forms == self._forms):
                return
            extra = len(described) + _WORD * (len(columns) + 2)
            rows = rows[np.cumsum(sizes[rows]) + extra <= self._file.room(int(sizes[rows].sum()) + extra)]
            if not len(rows):
                return
            start = self._file.size
            os.ftruncate(self._file.descriptor, start + int(sizes[rows].sum()) + extra)
            if described and not self._describe(described, start):
                return
        taken = [column.take(rows).packed().to_host() for column in columns]
        self._write_samples(indices[rows], stamps[rows], taken, start + len(described), width)

    def _absent(self, indices: Ints, stamps: Ints) -> Ints:
        """One row for each sample that is not here. Entries that are stale or damaged are forgotten."""
        slots, wanted = self._slots[indices], stamps != 0
        wanted[self._entries(indices, stamps, slots)[0]] = False
        outdated = indices[wanted & (slots != 0)]
        self._slots[outdated] = 0
        self._header[_DROPPED] += len(outdated)
        rows = np.flatnonzero(wanted)
        return np.sort(rows[np.unique(indices[rows], return_index=True)[1]])

    def _describe(self, forms: bytes, at: int) -> bool:
        if written := self._write(np.frombuffer(forms, np.uint8), at):
            self._header[_FORMS_AT:] = at, len(forms), google_crc32c.value(forms)
        return written

    def _write_samples(self, indices: Ints, stamps: Ints, columns: Sequence[Column], start: int, width: int) -> None:
        lengths = (_aligned(column.data.nbytes) for column in columns)
        *places, entries_at = accumulate(lengths, initial=_aligned(start))
        fields = [np.zeros_like(indices), indices, stamps]
        for column, at in zip(columns, places, strict=True):
            fields += [at // column.dtype.itemsize + column.starts, column.shapes]
        entries = np.column_stack(fields)
        slots = entries_at + np.arange(len(indices)) * width * _WORD
        if self._checked is not None:
            entries[:, _CHECKSUM] = [_checksum(entries, columns, row) for row in range(len(indices))]
        arrays = [*(column.data for column in columns), entries.ravel()]
        if all(map(self._write, arrays, [*places, entries_at])):
            self._slots[indices] = slots
            self._header[_STORED] += len(indices)
            if self._checked is not None:
                self._checked[indices] = slots

    def _write(self, array: NDArray[Any], at: int) -> bool:
        """False if the disk is full."""
        rest = array.view(np.uint8)
        try:
            while len(rest):
                done = os.pwrite(self._file.descriptor, rest.data, at)
                rest, at = rest[done:], at + done
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            self._file.max_bytes = 0
            return False
        return True

    def _entries(self, indices: Ints, stamps: Ints, slots: Ints | None = None) -> tuple[Ints, list[Column]]:
        slots = self._slots[indices] if slots is None else slots
        rows = np.flatnonzero(slots > 0)
        if not len(rows) or not (forms := self._known_forms()):
            return rows[:0], []
        width, mapping = _entry_width(forms), self._mapping
        if slots.max() > len(mapping) - width * _WORD:
            self._mapping = mapping = self._file.mapped("r")
        mapping = mapping[: len(mapping) // _WORD * _WORD]
        rows = rows[slots[rows] <= len(mapping) - width * _WORD]
        entries = np.asarray(mapping).view(np.int64)[slots[rows, None] // _WORD + np.arange(width)]
        columns, at = [], _ENTRY_WORDS
        for form in forms:
            shapes = entries[:, at + 1 : at + 1 + form.ndim]
            columns.append(Column(mapping.view(form.dtype), shapes, entries[:, at], form.layout, form.kind))
            at += 1 + form.ndim
        is_good = (entries[:, _INDEX] == indices[rows]) & (entries[:, _STAMP] == stamps[rows])
        if self._checked is not None:  # once in each process
            for row in np.flatnonzero(is_good & (self._checked[indices[rows]] != slots[rows])).tolist():
                is_good[row] = _checksum(entries, columns, row) == entries[row, _CHECKSUM]
            self._checked[indices[rows[is_good]]] = slots[rows[is_good]]
        good = np.flatnonzero(is_good)
        return rows[good], [column.take(good) for column in columns]

    def _known_forms(self) -> list[_Form]:
        self._forms = self._forms or _read_forms(self._file.descriptor, self._header)
        return self._forms


def _read_forms(descriptor: int, header: Ints) -> list[_Form]:
    at, size, checksum = header[_FORMS_AT:].tolist()
    text = os.pread(descriptor, size, at) if 0 < at < at + size <= os.fstat(descriptor).st_size else b""
    return [_Form(*form) for form in json.loads(text)] if text and google_crc32c.value(text) == checksum else []


def _is_spoilt(descriptor: int, head: int) -> bool:
    """Space is never used again, so a file that is damaged, or much of which is stale, begins anew."""
    if os.fstat(descriptor).st_size < head:
        return True
    header = np.frombuffer(os.pread(descriptor, _HEADER_WORDS * _WORD, 0), np.int64)
    return not _read_forms(descriptor, header) or header[_DROPPED] > header[_STORED] // 4


def _entry_width(forms: Sequence[_Form]) -> int:
    return _ENTRY_WORDS + sum(1 + form.ndim for form in forms)


def _aligned(size: int) -> int:
    return size + -size % _WORD


def _checksum(entries: Ints, columns: Sequence[Column], row: int) -> int:
    checksum = google_crc32c.value(entries[row, _INDEX:])
    for column in columns:
        start = column.starts.item(row)
        checksum = google_crc32c.extend(checksum, column.data[start : start + column.sizes.item(row)])
    return checksum
