"""The first half of JPEG decoding on the CPU: from a baseline scan to the coefficients of the wanted blocks.

The header's parser has checked that each table is a proper prefix code. Nothing here trusts the scan.
"""

from typing import Any

import numpy as np
from numba import types
from numpy.typing import NDArray

from raypipe.batch.column import Ints
from raypipe.jit import copy, kernel
from raypipe.kernels.jpeg_jobs import ZIGZAG
from raypipe.kernels.lanes import big_endian

Bytes = NDArray[np.uint8]

_PLACES = np.array(ZIGZAG + (64,) * 192, np.uint8)  # 64 is the next block's first coefficient, which is written later

# A table has an entry for each pattern of a few bits, or 0 if they do not hold a code and its value's sign. Then come
# the first such pattern of _LONG bits, how many there are, and their entries.
#
# Each half of an entry decodes one coefficient. Its low byte is the bits that are taken up to the value's end, and its
# next byte how far the place in the block advances. The rest, added to those bits, gives the value. The high half goes
# first, and where the pattern holds no second code the low half repeats it without advancing.
_DC_BITS, _AC_BITS, _LONG, _MOST_LONG = 9, 11, 17, 1 << 14
_FIRST_LONG, _LONG_COUNT, _LONG_ENTRIES = range(1 << _AC_BITS, (1 << _AC_BITS) + 3)
TABLE_SIZE = _LONG_ENTRIES + _MOST_LONG + 1
_FLAWED, _END_OF_BLOCK = 64, 128
"""Advances. No sound block ends at a place that has the bit _FLAWED."""
_WORTH_PAIRING = 4096

SLACK = 2048
"""The reader checks its place once for each MCU, which takes fewer bytes than this."""
_NEXT, _UNREAD, _INTERVALS, _LEFT, _AT, _END, _DC = range(7)
"""A reader is at bit _AT of the _END in a restart interval, which has MCUs _LEFT. The _NEXT begins there in the file,
and _UNREAD MCUs lie from there on. Then comes each component's last _DC value."""

_find_byte = types.ExternalFunction("memchr", types.intp(types.intp, types.intc, types.intp))
_RESTART, _END_OF_IMAGE = 0xD0, 0xD9


@kernel
def _alone(half: int) -> int:
    return half << 32 | half & 0xFFFF00FF


@kernel
def _build_table(data: Bytes, counts: int, fast: int, table: Ints, needs: Bytes) -> None:
    """`needs` is told how many bits of each pattern decide its entry."""
    code, symbol, first, used, filled = 0, counts + 16, -1, 0, 0
    for length in range(1, 17):
        for _ in range(data[counts + length - 1]):
            size, zeros = data[symbol] & 15, data[symbol] >> 4
            advance = 0 if fast == _DC_BITS else zeros + 1 if size or zeros == 15 else _END_OF_BLOCK
            if size > 11:  # no picture has such values, and they would not fit the reader's bits
                size, advance = 0, _FLAWED
            if length >= fast and first < 0:
                first = code << _LONG - length
            for sign in range(2):
                offset = (-code << size) - (0 if sign else (1 << size) - 1)
                entry = _alone(offset << 16 | advance << 8 | length + size)
                if length < fast:
                    start, filled = filled, filled + (1 << fast - length - 1)
                    table[start:filled], needs[start:filled] = entry, length + (size > 0)
                else:
                    start, used = used, min(used + (1 << _LONG - length - 1), _MOST_LONG)
                    table[_LONG_ENTRIES + start : _LONG_ENTRIES + used] = entry
            code, symbol = code + 1, symbol + 1
        code *= 2
    table[filled : 1 << fast], needs[filled:] = 0, _LONG
    table[_FIRST_LONG], table[_LONG_COUNT], table[_LONG_ENTRIES + used] = max(first, 0), used, _alone(_FLAWED << 8 | 1)


@kernel
def _pair_codes(table: Ints, needs: Bytes) -> None:
    for pattern in range(1 << _AC_BITS):
        first = table[pattern] >> 32
        taken = first & 63
        rest = np.uint64(pattern << taken & (1 << _AC_BITS) - 1)
        if first and taken + needs[rest] <= _AC_BITS:
            second = table[rest] >> 32
            before = pattern >> _AC_BITS - taken << (second & 63)
            table[pattern] = first << 32 | (second + taken - (before << 16)) & 0xFFFFFFFF


@kernel
def build_tables(data: Bytes, header: Any, tables: Ints) -> Ints:
    """For each block of an MCU: its component, and where its DC and AC tables begin."""
    luma, needs = header.across * header.down, np.empty(1 << _AC_BITS, np.uint8)
    blocks = np.empty((luma + header.components - 1, 3), np.int64)
    for component in range(header.components):
        own = blocks[luma - 1 + component]
        own[0] = component
        for kind, counts in enumerate((header.dc_table, header.ac_table)):
            is_shared = component > 0 and counts[component] == counts[component - 1]
            own[1 + kind] = blocks[luma - 2 + component, 1 + kind] if is_shared else (2 * component + kind) * TABLE_SIZE
            if not is_shared:
                _build_table(data, counts[component], _AC_BITS if kind else _DC_BITS, tables[own[1 + kind] :], needs)
                if kind and header.end - header.scan > _WORTH_PAIRING:
                    _pair_codes(tables[own[2] :], needs)
    for block, column in np.ndindex(luma - 1, 3):
        blocks[block, column] = blocks[luma - 1, column]
    return blocks


@kernel
def _leading(bits: int, count: int) -> Any:
    return np.int64(np.uint64(bits) >> np.uint64(-count & 63))


@kernel
def _bits_from(clean: Bytes, at: int) -> int:
    """At least 57."""
    return big_endian(clean, at >> 3) << (at & 7)


@kernel
def _entry(tables: Ints, table: int, fast: int, bits: int) -> int:
    entry = tables[np.uint64(table + _leading(bits, fast))]
    if entry:
        return entry
    number = np.uint64(_leading(bits, _LONG) - tables[np.uint64(table + _FIRST_LONG)])
    return tables[np.uint64(table + _LONG_ENTRIES) + min(number, np.uint64(tables[np.uint64(table + _LONG_COUNT)]))]


@kernel
def start_reading(header: Any, mcus: int) -> Ints:
    reader = np.zeros(_DC + 3, np.int64)
    reader[_NEXT], reader[_UNREAD] = header.scan, mcus
    return reader


@kernel
def _next_interval(data: Bytes, header: Any, reader: Ints, clean: Bytes) -> bool:
    """Copy the bytes up to the next marker without their stuffing."""
    if reader[_END] - reader[_AT] >= 8:
        return False
    at, size, base = reader[_NEXT], 0, np.intp(data.ctypes.data)
    while True:
        found = _find_byte(base + at, np.intc(0xFF), header.end - 1 - at) if at < header.end else 0
        if not found:
            return False
        count = found - base + 1 - at
        copy(clean, size, data, at, count)
        at, size = at + count + 1, size + count
        if data[at - 1]:
            break
    while data[at - 1] == 0xFF and at < header.end:  # fill bytes
        at += 1
    reader[_LEFT] = min(header.restart_interval or reader[_UNREAD], reader[_UNREAD])
    reader[_UNREAD] -= reader[_LEFT]
    reader[_NEXT], reader[_AT], reader[_END] = at, 0, 8 * (size - 1)
    reader[_DC:] = 0
    reader[_INTERVALS] += 1
    return data[at - 1] == (_RESTART + (reader[_INTERVALS] - 1) % 8 if reader[_UNREAD] else _END_OF_IMAGE)


@kernel
def _read_mcus(clean: Bytes, tables: Ints, blocks: Ints, reader: Ints, mcus: int, out: Any, to: int) -> bool:
    """`blocks` has the component and the two tables of each in an MCU. Without `out` they are only passed over."""
    at, flaws = reader[_AT], 0
    bits = _bits_from(clean, at)
    for _ in range(mcus):
        for block in range(len(blocks)):
            component, table = np.uint64(_DC + blocks[block, 0]), blocks[block, 2]
            entry = _entry(tables, blocks[block, 1], _DC_BITS, bits)
            place, bits = entry >> 40 & 255, _bits_from(clean, at)
            reader[component] += _leading(bits, entry) + (entry >> 16)
            if out is not None:
                out[np.uint64(to)] = reader[component]
            flaws |= place
            while place < 63:
                at += entry & 255
                entry = _entry(tables, table, _AC_BITS, bits << (entry & 63))  # without waiting for the next load
                bits = _bits_from(clean, at)
                place += entry >> 40 & 255
                if out is not None:
                    out[np.uint64(to + _PLACES[np.uint64(place)])] = _leading(bits, entry >> 32) + (entry >> 48)
                if place >= 63:
                    entry >>= 32
                    break
                place += entry >> 8 & 255
                if out is not None:
                    out[np.uint64(to + _PLACES[np.uint64(place)])] = _leading(bits, entry) + (entry >> 16)
            at, bits, flaws, to = at + (entry & 255), bits << (entry & 63), flaws | place, to + 64
        if at > reader[_END]:
            return False
    reader[_AT] = at
    return not flaws & _FLAWED


@kernel
def read_mcus(
    data: Bytes, header: Any, tables: Ints, blocks: Ints, reader: Ints, clean: Bytes, mcus: int, out: Any
) -> bool:
    """False if anything is unusual. `out` must hold zeros."""
    done = 0
    while done < mcus:
        if not reader[_LEFT] and not _next_interval(data, header, reader, clean):
            return False
        count = min(reader[_LEFT], mcus - done)
        if not _read_mcus(clean, tables, blocks, reader, count, out, 64 * len(blocks) * done):
            return False
        reader[_LEFT], done = reader[_LEFT] - count, done + count
    return True
