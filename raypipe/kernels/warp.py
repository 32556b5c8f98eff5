"""Sample an image or a volume through an affine map. `warp.cu` is its twin, and blends in the same order."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from raypipe.jit import kernel
from raypipe.kernels.simd import bilinear, put, widen
from raypipe.kernels.twins import Twins, record

JOB = record(
    *("source", "target", "channels", "nearest", "clamps"),
    # Both sizes, and the matrix, are in x, y, z order. An image is a volume of depth one.
    extent=(np.int64, (3,)),
    size=(np.int64, (3,)),
    fill=np.float64,
    matrix=(np.float32, (3, 4)),  # from a target pixel's index to the source's, in which centres are whole numbers
)

_OUTSIDE, _AWKWARD = -1, -2
_PIXELS_AT_ONCE = 512


@kernel
def _locate(job: Any, axis: int, top: int, cells: Any, shares: Any) -> None:
    """Along one axis, for rows of the target: the source pixel before each position, and the next one's share."""
    step, margin, nearest, width = job.matrix[axis, 0], 0 if job.clamps else 1, job.nearest, job.size[0]
    low, high = np.float32(-margin), np.float32(job.extent[axis] - 1 + margin)
    last = np.int32(job.extent[axis] - 1 + margin)  # `high` may have been rounded up
    for row in range(len(cells) // width):
        z, y = divmod(top + row, job.size[1])
        start = job.matrix[axis, 1] * np.float32(y) + job.matrix[axis, 2] * np.float32(z) + job.matrix[axis, 3]
        for x in range(width):
            position, index = step * np.float32(np.int32(x)) + start, np.uint64(row * width + x)
            position = position if position > low else low
            position = position if position < high else high
            cell = np.floor(position + np.float32(0.5) if nearest else position)
            cells[index], shares[index] = min(np.int32(cell), last), np.float32(0) if nearest else position - cell


@kernel
def _plan(job: Any, cells: Any, shares: Any, room: int, places: Any) -> None:
    """Where each pixel's first tap is, and how far off its neighbours are; unless vector loads cannot serve it."""
    width, height, depth, channels, origin = job.extent[0], job.extent[1], job.extent[2], job.channels, job.source
    nearest, any_edge = job.nearest != 0, job.nearest != 0 or job.clamps != 0
    for index in range(cells.shape[1]):  # without branches, so that it vectorises
        x, y, z = np.int64(cells[0, index]), np.int64(cells[1, index]), np.int64(cells[2, index])
        at = origin + ((z * height + y) * width + x) * channels
        across, below = channels if x + 1 < width else 0, width * channels if y + 1 < height else 0
        inside = (x >= 0) & (x < width) & (y >= 0) & (y < height) & (z >= 0) & (z < depth)
        plain = inside & (shares[2, index] == 0) & (any_edge | ((across != 0) & (below != 0)))
        outside = (x >= width) | (y >= height) | (z >= depth) | (nearest & ~inside)
        outside |= ((x < 0) & (shares[0, index] == 0)) | ((y < 0) & (shares[1, index] == 0))
        places[0, index] = at if plain & (at + across + below < room) else _OUTSIDE if outside else _AWKWARD
        places[1, index], places[2, index] = across, below


@kernel
def _sample_plainly(job: Any, source: Any, places: Any, shares: Any, fill: Any, line: Any) -> None:
    """Four channels at a time. Spare lanes spill into the next pixel, which is written later."""
    channels, nearest = job.channels, job.nearest
    for channel in range((channels - 1) // 4 * 4, -1, -4):
        for index in range(places.shape[1]):
            at, to = places[0, index], index * channels + channel
            if at < 0:
                widen(line, to, fill, 0)
            elif nearest:
                widen(line, to, source, at + channel)
            else:
                across, below = places[1, index], places[2, index]
                bilinear(line, to, source, at + channel, across, below, shares[0, index], shares[1, index])


@kernel
def _sample_awkward(
    job: Any, source: Any, cells: Any, shares: Any, places: Any, corners: Any, taps: Any, line: Any
) -> None:
    """The pixels at an edge or between two layers, tap by tap."""
    width, height, depth, channels = job.extent[0], job.extent[1], job.extent[2], job.channels
    for index in range(places.shape[1]):
        if places[0, index] != _AWKWARD:
            continue
        right, down, deeper = shares[0, index], shares[1, index], shares[2, index]
        count = 8 if deeper else 4
        for corner in range(count):
            x, y, z = (
                cells[0, index] + (corner & 1),
                cells[1, index] + (corner >> 1 & 1),
                cells[2, index] + (corner >> 2),
            )
            if job.clamps:
                x, y, z = min(x, width - 1), min(y, height - 1), min(z, depth - 1)
            inside = 0 <= x < width and 0 <= y < height and 0 <= z < depth
            corners[corner] = job.source + ((z * height + y) * width + x) * channels if inside else _OUTSIDE
        for channel in range(channels):
            for corner in range(count):
                at = corners[corner]
                taps[corner] = np.float32(job.fill) if at < 0 else np.float32(source[np.uint64(at + channel)])
            value = taps[0]
            if not job.nearest:
                value = _mix(_mix(taps[0], taps[1], right), _mix(taps[2], taps[3], right), down)
            if deeper:
                value = _mix(value, _mix(_mix(taps[4], taps[5], right), _mix(taps[6], taps[7], right), down), deeper)
            line[index * channels + channel] = value


@kernel
def _mix(first: Any, second: Any, share: Any) -> Any:
    return first + (second - first) * share


@kernel
def warp(jobs: NDArray[Any], source: Any, target: Any) -> None:
    corners, taps = np.empty(8, np.int64), np.empty(8, np.float32)
    cells, shares = np.zeros((3, 0), np.int32), np.zeros((3, 0), np.float32)
    places, line = np.empty((3, 0), np.int64), np.empty(0, np.float32)
    for job in jobs:
        width, rows, axes = job.size[0], job.size[1] * job.size[2], 3 if job.matrix[2].any() else 2
        at_once, fill = max(_PIXELS_AT_ONCE // max(width, 1), 1), np.full(4, job.fill, np.float32)
        for top in range(0, rows if width else 0, at_once):
            count = min(at_once, rows - top) * width
            if count != cells.shape[1] or not top:
                cells, shares = np.zeros((3, count), np.int32), np.zeros((3, count), np.float32)
                places, line = np.empty((3, count), np.int64), np.empty(count * job.channels + 3, np.float32)
            for axis in range(axes):
                _locate(job, axis, top, cells[axis], shares[axis])
            _plan(job, cells, shares, len(source) - job.channels - 2, places)
            _sample_plainly(job, source, places, shares, fill, line)
            _sample_awkward(job, source, cells, shares, places, corners, taps, line)
            out = target[job.target + top * width * job.channels :]
            for index in range(count * job.channels):
                put(out, index, line[index])


WARP = Twins(warp, "warp.cu", JOB)
