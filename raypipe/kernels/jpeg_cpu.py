"""Decode regions of baseline JPEGs on the CPU, a row of MCUs at a time."""

import threading
from typing import Any

import numpy as np
from numpy.typing import NDArray

from raypipe.batch.column import Ints
from raypipe.formats.images import EncodedImages
from raypipe.formats.integers import integer_at
from raypipe.jit import copy, kernel, read_only
from raypipe.kernels.jpeg_entropy import SLACK, TABLE_SIZE, Bytes, build_tables, read_mcus, start_reading
from raypipe.kernels.jpeg_jobs import ZIGZAG, make_jobs
from raypipe.kernels.jpeg_pixels import RUN, SAFE_RANGE, draw_block, smooth_both, smooth_down, to_bgr, to_rgb

# The planes are rows of one buffer: the last _KEPT of each component, then one of each chroma at full size.
_KEPT, _MARGIN = 32, 2 * RUN
_thread = threading.local()


class CpuDecoder:
    """Decodes the selected regions. libjpeg-turbo or Pillow gets every other file, and any with something unusual."""

    def __init__(self, images: EncodedImages) -> None:
        self._images, self._jobs, self._files = images, make_jobs(images), read_only(images.files.data)

    def decode(self, rows: Ints, pixels: Bytes, starts: Ints) -> None:
        """Write each row's upright region to `pixels`, from its entry of `starts`."""
        if not hasattr(_thread, "tables"):
            _thread.tables = np.empty(6 * TABLE_SIZE, np.int64)
        images = self._images
        for number in _decode_all(self._files, images.headers, self._jobs, rows, pixels, starts, _thread.tables):
            images.decode(rows.item(number), pixels[starts[number] :])


@kernel
def _decode_all(data: Bytes, headers: Any, jobs: Any, rows: Ints, pixels: Bytes, starts: Ints, tables: Ints) -> Ints:
    """Gives the places in `rows` of those that are not done."""
    left, count = np.empty(len(rows), np.int64), 0
    for number, row in enumerate(rows):
        header, job = headers[row], jobs[row]
        is_smooth = header.across == 1 or header.width > 4  # libjpeg repeats the chroma of narrower images
        if not (job.channels and is_smooth and _decode(data, header, job, tables, pixels, starts[number])):
            left[count], count = number, count + 1
    return left[:count]


@kernel
def _quantisation_steps(data: Bytes, header: Any) -> NDArray[np.int32]:
    steps = np.empty(64 * header.components, np.int32)
    for component in range(header.components):
        table = header.quantisation[component]
        width = 2 if data[table] >> 4 else 1
        for index in range(64):
            steps[64 * component + ZIGZAG[index]] = integer_at(data, table + 1 + width * index, width, True)
    return steps


@kernel
def _decode(data: Bytes, header: Any, job: Any, tables: Ints, pixels: Bytes, start: int) -> bool:
    blocks, steps = build_tables(data, header, tables), _quantisation_steps(data, header)
    clean = np.empty(header.end - header.scan + SLACK, np.uint8)
    stride = 8 * header.across * job.mcu_width + 2 * _MARGIN
    coefficients, seen = np.zeros(64 * len(blocks) * job.mcu_width + 1, np.int16), np.zeros(8, np.int32)
    planes, line = np.empty((3 * _KEPT + 2) * stride, np.uint8), np.empty(3 * stride, np.uint8)
    planes[3 * _KEPT * stride :] = 128  # the chroma of a grey file
    reader = start_reading(header, job.scan_blocks // len(blocks))
    y, bottom, after = job.top, job.top + job.height, job.mcu_columns - job.mcu_left - job.mcu_width
    for mcu_y in range(job.mcu_top, job.mcu_top + job.mcu_height):
        before = job.mcu_left + (mcu_y == job.mcu_top) * job.mcu_top * job.mcu_columns
        if not (
            read_mcus(data, header, tables, blocks, reader, clean, before, None)
            and read_mcus(data, header, tables, blocks, reader, clean, job.mcu_width, coefficients)
            and read_mcus(data, header, tables, blocks, reader, clean, after, None)
        ):
            return False
        _draw_blocks(header, job.mcu_width, mcu_y, coefficients, steps, planes, stride, seen)
        is_last = mcu_y + 1 == job.mcu_top + job.mcu_height
        while y < (bottom if is_last else min(bottom, 8 * header.down * (mcu_y + 1) - header.down + 1)):
            _draw_row(header, job, y, planes, stride, line)
            _place_row(job, y - job.top, line, pixels, start)
            y += 1
    return seen.view(np.uint32).max() < 2 * SAFE_RANGE


@kernel
def _row_at(component: int, y: int, stride: int) -> int:
    return (component * _KEPT + (y & _KEPT - 1)) * stride + _MARGIN


@kernel
def _draw_blocks(
    header: Any, mcus: int, mcu_y: int, coefficients: Any, steps: Any, planes: Bytes, stride: int, seen: Any
) -> None:
    luma = header.across * header.down
    per_mcu = luma + header.components - 1
    for block in range(per_mcu):
        component = max(block - luma + 1, 0)
        if component:
            to, width = _row_at(component, 8 * mcu_y, stride), 8
        else:
            y, x = divmod(block, header.across)
            to, width = _row_at(0, 8 * (header.down * mcu_y + y), stride) + 8 * x, 8 * header.across
        for mcu in range(mcus):
            at = 64 * (mcu * per_mcu + block)
            draw_block(coefficients, at, steps, 64 * component, planes, to + mcu * width, stride, seen)


@kernel
def _chroma_row(header: Any, job: Any, component: int, y: int, planes: Bytes, stride: int) -> int:
    """Where the row is at full size. Rounding alternates between neighbours, so that it has no bias overall."""
    to = _row_at(3, component - 1, stride)
    if header.components == 1:
        return to
    row = other = y >> header.down - 1
    if header.down == 2:
        other = min(max(row + (1 if y & 1 else -1), 0), header.height - 1 >> 1)
    near, far, count = _row_at(component, row, stride), _row_at(component, other, stride), 8 * job.mcu_width
    if header.across == 2:
        count = min(count, (header.width + 1 >> 1) - 8 * job.mcu_left)
        for at in near, far:  # at the image's edges, a sample is its own neighbour
            planes[at - 1], planes[at + count] = planes[at], planes[at + count - 1]
        even_bias, odd_bias = (8, 7) if header.down == 2 else (4, 8)
        for x in range(0, count, RUN):
            smooth_both(planes, near + x, far + x, to + 2 * x, even_bias, odd_bias)
    elif header.down == 2:
        for x in range(0, count, RUN):
            smooth_down(planes, near + x, far + x, to + x, 4 + 4 * (y & 1))
    else:
        return near
    return to


@kernel
def _draw_row(header: Any, job: Any, y: int, planes: Bytes, stride: int, line: Bytes) -> None:
    first = job.left - 8 * header.across * job.mcu_left
    luma = _row_at(0, y, stride) + first
    if job.channels == 1:
        copy(line, 0, planes, luma, job.width)
        return
    blue = _chroma_row(header, job, 1, y, planes, stride) + first
    red = _chroma_row(header, job, 2, y, planes, stride) + first
    for x in range(0, job.width, RUN):
        if job.blue_first:
            to_bgr(planes, luma + x, blue + x, red + x, line, 3 * x)
        else:
            to_rgb(planes, luma + x, blue + x, red + x, line, 3 * x)


@kernel
def _place_row(job: Any, row: int, line: Bytes, pixels: Bytes, start: int) -> None:
    channels, width, row = job.channels, job.width, job.height - 1 - row if job.upside_down else row
    to, step = (row * channels, job.height * channels) if job.transposed else (row * width * channels, channels)
    if job.mirrored:
        to, step = to + (width - 1) * step, -step
    if step == channels:
        copy(pixels, start + to, line, 0, width * channels)
    elif channels == 3:
        for x in range(width):
            copy(pixels, start + to + x * step, line, 3 * x, 3)
    else:
        for x in range(width):
            pixels[start + to + x * step] = line[x]
