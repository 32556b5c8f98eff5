"""Slide a window of weights over images. `correlate.cu` is its twin, and adds the taps in the same order."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from raypipe.jit import kernel
from raypipe.kernels.borders import Border, fold
from raypipe.kernels.simd import put
from raypipe.kernels.twins import Twins, record

JOB = record(
    *("source", "target", "planes", "channels", "border", "weights"),
    # All are height and width: of a source plane, a target plane and the window, and the window's anchor.
    **dict.fromkeys(("extent", "size", "window", "anchor"), (np.int64, (2,))),
    fill=np.float64,
)

_ELEMENTS_AT_ONCE = 4096


@kernel
def _add(sums: Any, weight: Any, values: Any, start: int) -> None:
    for index in range(len(sums)):
        sums[index] += weight * np.float32(values[np.uint64(start) + np.uint64(index)])


@kernel
def _pad_rows(job: Any, source: Any, plane: int, top: int, length: int, padded: Any) -> None:
    """Rows of the source from `top`, with their borders, as floats."""
    (height, width), channels, left, fill = job.extent, job.channels, job.anchor[1], np.float32(job.fill)
    for row in range(len(padded) // length):
        y, to = fold(top + row, height, job.border), row * length
        at, inside = np.uint64(job.source + (plane * height + y) * width * channels), np.uint64(to + left * channels)
        for index in range(np.uint64(width * channels if y >= 0 else 0)):
            padded[inside + index] = source[at + index]
        for low, high in (0, left), (left + (width if y >= 0 else 0), length // channels):
            for x in range(low, high):
                folded = fold(x - left, width, job.border) if y >= 0 else -1
                for channel in range(channels):
                    value = fill if folded < 0 else padded[to + (left + folded) * channels + channel]
                    padded[to + x * channels + channel] = value


@kernel
def _store(sums: Any, start: int, count: int, target: Any, to: int) -> None:
    for index in range(np.uint64(count)):
        put(target, np.uint64(to) + index, sums[np.uint64(start) + index])


@kernel
def _correlate_down(job: Any, source: Any, target: Any, weights: Any) -> None:
    """A window of one column needs no padded copy."""
    height, sums = job.extent[0], np.empty(job.size[1] * job.channels, np.float32)
    for row in range(job.planes * job.size[0]):
        plane, y = divmod(row, job.size[0])
        sums[:] = 0
        for tap in range(job.window[0]):
            source_y = fold(y + tap - job.anchor[0], height, job.border)
            _add(sums, weights[job.weights + tap], source, job.source + (plane * height + source_y) * len(sums))
        _store(sums, 0, len(sums), target, job.target + row * len(sums))


@kernel
def _correlate_padded(job: Any, source: Any, target: Any, weights: Any) -> None:
    """Several rows at a time, as one run that takes in the padding between them."""
    (rows, columns), (height, width), channels = job.window, job.size, job.channels
    length = (width + columns - 1) * channels
    at_once = min(max(_ELEMENTS_AT_ONCE // length, 1), height)
    padded, all_sums = np.empty((at_once + rows - 1) * length, np.float32), np.empty(at_once * length, np.float32)
    for plane in range(job.planes):
        for top in range(0, height, at_once):
            count = min(at_once, height - top)
            _pad_rows(job, source, plane, top - job.anchor[0], length, padded[: (count + rows - 1) * length])
            sums = all_sums[: (count - 1) * length + width * channels]
            sums[:] = 0
            for tap in range(rows * columns):
                _add(sums, weights[job.weights + tap], padded, tap // columns * length + tap % columns * channels)
            for row in range(count):
                to = job.target + (plane * height + top + row) * width * channels
                _store(sums, row * length, width * channels, target, to)


@kernel
def correlate(jobs: NDArray[Any], source: Any, target: Any, weights: Any) -> None:
    for job in jobs:
        if not job.size[0] * job.size[1] * job.channels:
            continue
        if job.window[1] == 1 and job.border != Border.CONSTANT:
            _correlate_down(job, source, target, weights)
        else:
            _correlate_padded(job, source, target, weights)


CORRELATE = Twins(correlate, "correlate.cu", JOB)
