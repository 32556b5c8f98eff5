"""JPEG headers: enough to plan a crop, and for our kernels to decode the scan. Every read is bounded."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from raypipe.batch.column import Ints
from raypipe.formats.integers import integer_at
from raypipe.jit import kernel

OTHER, JPEG, BASELINE = range(3)
"""How far we understand a file.

JPEG: 8 bits, grey or three components. BASELINE, which our kernels decode: such a file with one Huffman scan, grey or
YCbCr at 4:4:4, 4:2:2, 4:4:0 or 4:2:0.
"""

HEADER = np.dtype(
    [
        *[(name, np.int64) for name in ("support", "height", "width", "components", "orientation")],
        *[(name, np.int64) for name in ("across", "down")],  # blocks of luma in a minimum coded unit (MCU)
        ("restart_interval", np.int64),
        # Positions in the buffer that holds the file.
        *[(name, np.int64) for name in ("scan", "end")],
        ("has_end_marker", np.int64),
        *[(name, np.int64, (3,)) for name in ("quantisation", "dc_table", "ac_table")],
    ]
)

_SOF0, _SOF1, _SOF2, _DHT, _SOI, _EOI, _SOS, _DQT, _DRI = 0xC0, 0xC1, 0xC2, 0xC4, 0xD8, 0xD9, 0xDA, 0xDB, 0xDD
_APP1, _APP14, _COM = 0xE1, 0xEE, 0xFE
_EXIF, _ADOBE = (tuple(name) for name in (b"Exif\0", b"Adobe"))
_ORIENTATION_TAG = 0x112
_LONGEST_GPU_SCAN = 1 << 27  # the kernel counts bits in 32-bit integers

Bytes = NDArray[np.uint8]


@kernel
def _starts_with(data: Bytes, at: int, end: int, name: tuple[int, ...]) -> bool:
    matched = 0
    while matched < len(name) and at + matched < end and data[at + matched] == name[matched]:
        matched += 1
    return matched == len(name)


@kernel
def _orientation(data: Bytes, tiff: int, end: int) -> int:
    if tiff + 8 > end:
        return 1
    big_endian = data[tiff] == ord("M")
    directory = tiff + integer_at(data, tiff + 4, 4, big_endian)
    if directory + 2 > end:
        return 1
    last = min(directory + 2 + 12 * integer_at(data, directory, 2, big_endian), end) - 12
    for entry in range(directory + 2, last + 1, 12):
        if integer_at(data, entry, 2, big_endian) == _ORIENTATION_TAG:
            is_long = integer_at(data, entry + 2, 2, big_endian) == 4
            value = integer_at(data, entry + 8, 4 if is_long else 2, big_endian)
            return value if 1 <= value <= 8 else 1
    return 1


@kernel
def _huffman_tables(data: Bytes, at: int, end: int, tables: Ints) -> bool:
    """Note where each table's sixteen counts begin. False if one is not a proper prefix code."""
    while at < end:
        if at + 17 > end or data[at] & 0xEC:
            return False
        symbols = code = 0
        for length in range(1, 17):
            symbols += integer_at(data, at + length, 1, True)
            code = 2 * code + integer_at(data, at + length, 1, True)
            if code >= 1 << length:
                return False
        if symbols > 256 or at + 17 + symbols > end:
            return False
        is_ac = data[at] >> 4
        for index in range(0 if is_ac else symbols):
            if data[at + 17 + index] > 15:
                return False
        tables[4 * is_ac + (data[at] & 3)] = at + 1
        at += 17 + symbols
    return True


@kernel
def _quantisation_tables(data: Bytes, at: int, end: int, tables: Ints) -> bool:
    """Note where each table's first byte is, which says whether its entries have 8 or 16 bits."""
    while at < end:
        if data[at] & 0xEC:
            return False
        tables[data[at] & 3] = at
        at += 129 if data[at] >> 4 else 65
    return at == end


@kernel
def _scan_support(data: Bytes, frame: int, scan: int, huffman: Ints, quantisation: Ints, header: Any) -> int:
    count = header.components
    if header.scan != scan + 4 + 2 * count or data[scan] != count:
        return JPEG
    plain = integer_at(data, header.scan - 3, 3, True) == 63 << 8
    for index in range(count):
        component = integer_at(data, frame + 6 + 3 * index, 3, True)
        name, sampling, table = component >> 16, component >> 8 & 255, component & 255
        selectors = np.int64(data[scan + 2 + 2 * index])
        header.across, header.down = max(header.across, sampling >> 4), max(header.down, sampling & 15)
        plain &= data[scan + 1 + 2 * index] == name and table < 4 and not selectors & 0xCC
        plain &= name == index + (data[frame + 6] != 0) or count == 1  # other names can mean RGB
        plain &= sampling == 0x11 or (index == 0 and sampling in (0x12, 0x21, 0x22))
        header.quantisation[index] = quantisation[table & 3]
        header.dc_table[index] = huffman[selectors >> 4 & 3]
        header.ac_table[index] = huffman[4 + (selectors & 3)]
        plain &= min(header.quantisation[index], header.dc_table[index], header.ac_table[index]) > 0
    if count == 1:
        header.across = header.down = 1  # a lone component is never interleaved
    return BASELINE if plain and header.end - header.scan < _LONGEST_GPU_SCAN else JPEG


@kernel
def _parse(data: Bytes, at: int, end: int, header: Any) -> int:
    if end - at < 4 or data[at] != 0xFF or data[at + 1] != _SOI:
        return OTHER
    huffman, quantisation = np.zeros(8, np.int64), np.zeros(4, np.int64)
    frame, progressive, is_ycbcr, is_tidy, seen_exif = 0, False, True, True, False
    at += 2
    while at + 4 <= end:
        marker = data[at + 1]
        if data[at] != 0xFF:
            return OTHER
        if marker == 0xFF:  # a fill byte
            at += 1
            continue
        body, at = at + 4, at + 2 + integer_at(data, at + 2, 2, True)
        if at < body or at > end:
            return OTHER
        if marker in (_SOF0, _SOF1, _SOF2):
            if frame or at - body < 6 or at - body != 6 + 3 * np.int64(data[body + 5]):
                return OTHER
            frame, progressive = body, marker == _SOF2
            header.height, header.width = integer_at(data, body + 1, 2, True), integer_at(data, body + 3, 2, True)
            header.components = data[body + 5]
        elif marker == _DHT:
            is_tidy &= _huffman_tables(data, body, at, huffman)
        elif marker == _DQT:
            is_tidy &= _quantisation_tables(data, body, at, quantisation)
        elif marker == _DRI and at - body == 2:
            header.restart_interval = integer_at(data, body, 2, True)
        elif marker == _APP1 and not seen_exif and _starts_with(data, body, at, _EXIF):
            header.orientation, seen_exif = _orientation(data, body + 6, at), True
        elif marker == _APP14 and at - body >= 12 and _starts_with(data, body, at, _ADOBE):
            is_ycbcr = data[body + 11] == 1
        elif marker == _SOS:
            if not frame or data[frame] != 8 or header.components not in (1, 3):
                return OTHER
            if not header.height or not header.width:
                return OTHER
            header.scan, header.end = at, end
            support = JPEG if progressive else _scan_support(data, frame, body, huffman, quantisation, header)
            return support if is_tidy and (is_ycbcr or header.components == 1) else JPEG
        elif marker >> 4 != _APP1 >> 4 and marker != _COM:
            return OTHER
    return OTHER


@kernel
def _has_end_marker(data: Bytes, scan: int, end: int) -> bool:
    """Entropy-coded data never holds these two bytes, so a file without them was cut short."""
    at = end - 2
    while at >= scan and (data[at] != 0xFF or data[at + 1] != _EOI):
        at -= 1
    return at >= scan


@kernel
def read_headers(data: Bytes, starts: Ints, sizes: Ints) -> NDArray[Any]:
    headers: NDArray[Any] = np.zeros(len(starts), HEADER)
    for row, header in enumerate(headers):
        header.orientation = 1
        header.support = _parse(data, starts[row], starts[row] + sizes[row], header)
        header.has_end_marker = _has_end_marker(data, header.scan, header.end)
    return headers
