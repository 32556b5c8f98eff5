"""TFRecord files, and the `tf.train.Example` messages in them."""

import struct
from typing import Any

import google_crc32c
import numpy as np
from numpy.typing import NDArray

from raypipe.batch.arrow import to_arrow
from raypipe.batch.column import Column, Ints
from raypipe.formats.contents import Bytes, Contents, compression_of
from raypipe.formats.indexes import Index
from raypipe.formats.storage import StoredFile, check_record_size
from raypipe.jit import kernel, read_only

HEADER, FOOTER = 12, 4
"""The bytes around a record: its length and that length's checksum before it, and its own checksum after."""
NONE, BYTES, FLOATS, INTEGERS = range(4)
"""A feature's kind: the number of the field that holds its list."""

_HEADER = struct.Struct("<QI")
_VARINT, _FIXED64, _SIZED, _FIXED32 = 0, 1, 2, 5


def checksum(data: Any) -> int:
    value = google_crc32c.value(data)
    return ((value >> 15 | value << 17) + 0xA282EAD8) & 0xFFFFFFFF


def _length(header: bytes) -> int | None:
    if len(header) < HEADER:
        return None
    length, expected = _HEADER.unpack_from(header)
    return length if checksum(header[:8]) == expected else None


def index(file: StoredFile) -> Index:
    """Each record's offset and size, with its checksum, and the features that any record has."""
    head = file.read(0, HEADER)
    contents = Contents(file, compression_of(head) if _length(head) is None else "")
    places: list[Ints] = [np.empty((0, 2), np.int64)]
    features: set[tuple[bytes, int]] = set()
    offset, least = 0, HEADER
    while len(data := contents.scan(offset, least)):
        if len(data) < least and (offset or least > HEADER):
            raise ValueError(f"it is cut short in the record at byte {offset:,}")
        spans, used, least = _whole_records(data, offset)
        features |= _features_in(data, spans)
        places.append(spans + np.array([offset, FOOTER]))
        offset += used
    return {
        "compression": np.array(contents.compression),
        "places": np.concatenate(places),
        "names": np.array([name.decode(errors="surrogateescape") for name, _ in sorted(features)]),
        "kinds": np.array([kind for _, kind in sorted(features)], np.int64),
    }


def _whole_records(data: Bytes, offset: int) -> tuple[Ints, int, int]:
    """The offsets and sizes of the records that `data` begins with, where they end, and the next one's bytes."""
    spans: list[tuple[int, int]] = []
    at, needed, view = 0, HEADER, data.data
    while len(spans) < 1 << 14 and (at + HEADER <= len(data) or not offset + at):
        length = _length(bytes(view[at : at + HEADER]))
        if length is None:
            problem = f"it is damaged at byte {offset + at:,}" if offset + at else "it is not a TFRecord file"
            raise ValueError(f"{problem}: the checksum of a record's length is wrong")
        check_record_size(length, f"the record at byte {offset + at:,}")
        if at + HEADER + length + FOOTER > len(data):
            needed = HEADER + length + FOOTER
            break
        spans.append((at + HEADER, length))
        at += HEADER + length + FOOTER
    return np.array(spans, np.int64).reshape(-1, 2), at, needed


def _features_in(data: Bytes, spans: Ints) -> set[tuple[bytes, int]]:
    table = list_features(data, spans[:, 0].copy(), spans[:, 1].copy())[0]
    found = set()
    for kind in NONE, BYTES, FLOATS, INTEGERS:
        own = table[table[:, 3] == kind]
        names = to_arrow(Column(data, own[:, 2:3] - own[:, 1:2], own[:, 1], kind="bytes").copy())
        found |= {(name, kind) for name in names.unique().to_pylist()}
    return found


@kernel
def _varint(data: Bytes, at: int, stop: int) -> tuple[int, int]:
    """The number, and where it ends. That is past `stop` if it is malformed."""
    value = shift = 0
    while at < stop and shift < 70:
        value |= np.int64(data[at] & 127) << shift  # type: ignore[assignment]
        at, shift = at + 1, shift + 7
        if data[at - 1] < 128:
            return value, at
    return 0, stop + 1


@kernel
def _field(data: Bytes, at: int, stop: int) -> tuple[int, int, int, int]:
    """The number, wire type, start and end of the field at `at`. The number is -1 if it is malformed."""
    tag, start = _varint(data, at, stop)
    wire, end = tag & 7, stop + 1
    if wire == _SIZED:
        size, start = _varint(data, start, stop)
        end = start + size if 0 <= size <= stop - start else end
    elif wire == _VARINT:
        end = _varint(data, start, stop)[1]
    elif wire in (_FIXED32, _FIXED64):
        end = start + (4 if wire == _FIXED32 else 8)
    return (tag >> 3, wire, start, end) if end <= stop and tag >= 8 else (-1, 0, stop, stop)


@kernel
def _entry(data: Bytes, at: int, stop: int) -> tuple[int, int, int, int, int]:
    """One feature: the span of its name, its kind or -1, and the span of its list."""
    name = values = (0, 0)
    kind = NONE
    while at < stop:
        number, wire, start, at = _field(data, at, stop)
        if number == 1 and wire == _SIZED:
            name = start, at
        elif number == 2 and wire == _SIZED and start < at:
            kind, wire, first, last = _field(data, start, at)
            values = first, last
            number = number if wire == _SIZED and kind <= INTEGERS and last == at else -1
        if number < 0:
            return 0, 0, -1, 0, 0
    return name[0], name[1], kind, values[0], values[1]


@kernel
def list_features(data: Bytes, starts: Ints, sizes: Ints) -> tuple[Ints, NDArray[np.bool_]]:
    """A row of record number and `_entry` for each feature, and which records are well formed."""
    table, count, sound = np.empty((4 * len(starts), 6), np.int64), 0, np.ones(len(starts), np.bool_)
    for row in range(len(starts)):
        outer, stop = starts[row], starts[row] + sizes[row]
        while outer < stop:
            number, wire, at, outer = _field(data, outer, stop)
            sound[row] &= number > 0
            while number == 1 and wire == _SIZED and at < outer:
                inner, inner_wire, start, at = _field(data, at, outer)
                entry = _entry(data, start, at)
                if inner != 1 or inner_wire != _SIZED or entry[2] < 0:
                    sound[row] = False
                    continue
                if count == len(table):
                    table = np.concatenate((table, table))
                table[count, 0], table[count, 1:] = row, entry
                count += 1
    return table[:count], sound


@kernel
def find_feature(data: Bytes, table: Ints, name: Bytes, count: int) -> Ints:
    """For each record, the feature's kind (-1 if it is absent) and the span of its list."""
    found = np.zeros((count, 3), np.int64)
    found[:, 0] = -1
    for entry in table:
        if entry[2] - entry[1] == len(name) and (data[entry[1] : entry[2]] == name).all():
            found[entry[0]] = entry[3:]
    return found


@kernel
def _read_values(data: Bytes, found: Ints, kind: int, values: Ints) -> Ints:
    """Count each record's values, or give -1. With room in `values`, store integers, or where the others begin."""
    counts, filled = np.zeros(len(found), np.int64), 0
    for row in range(len(found)):
        at, stop, before = found[row, 1], found[row, 2], filled
        while at < stop:
            number, wire, start, at = _field(data, at, stop)
            is_sound = number == 1 and wire in (_SIZED, (_SIZED, _SIZED, _FIXED32, _VARINT)[kind])
            if is_sound and kind == BYTES:
                if len(values):
                    values[filled], values[filled + 1] = start, at
                filled += 2
            while is_sound and kind != BYTES and start < at:
                value, start = (start, start + 4) if kind == FLOATS else _varint(data, start, at)
                is_sound = start <= at
                if is_sound and filled < len(values):
                    values[filled] = value
                filled += 1
            if not is_sound:
                counts[row], filled = -1, before
                break
        else:
            counts[row] = filled - before
    return counts


def count_values(data: Bytes, found: Ints, kind: int) -> Ints:
    """How many values each record's list has, or a negative number if it is malformed."""
    return _read_values(data, found, kind, np.empty(0, np.int64)) // (2 if kind == BYTES else 1)


def read_values(data: Bytes, found: Ints, kind: int, total: int) -> NDArray[Any]:
    """The numbers of well-formed lists end to end; for strings, a start and an end for each."""
    values = np.empty(total * (2 if kind == BYTES else 1), np.int64)
    _read_values(data, found, kind, values)
    if kind == FLOATS:
        return np.ndarray(max(len(data) - 3, 0), "<f4", data, strides=(1,))[values]
    return values.reshape(-1, 2) if kind == BYTES else values


def name_bytes(name: str) -> Bytes:
    return read_only(np.frombuffer(name.encode(errors="surrogateescape"), np.uint8))


def are_intact(data: Bytes, starts: Ints, sizes: Ints) -> NDArray[np.bool_]:
    """Whether each record agrees with the checksum after it."""
    ends = starts + sizes
    found = [checksum(data[start:end]) for start, end in zip(starts.tolist(), ends.tolist(), strict=True)]
    return np.ndarray(len(data) - 3, "<u4", data, strides=(1,))[ends] == found
