"""Crop, resize, flip, normalise and transpose an image in one pass, on the CPU. `render.cu` is its twin.

Both resize vertically, then horizontally, in float32, adding taps in the same order, so they agree exactly.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from raypipe.jit import kernel
from raypipe.kernels.simd import ROWS, add_scaled, put, put_four, store, zeros

PLANE = np.dtype(
    [
        (name, np.int64)
        for name in (
            # Pixel (y, x) of the source begins at `source + y * source_row + x * channels`.
            *("source", "source_row", "channels"),
            # Its result for channel c goes to `target + y * target_row + x * target_pixel + c * target_channel`.
            *("target", "target_row", "target_pixel", "target_channel"),
            *("height", "width", "y_spans", "x_spans", "y_direction", "x_direction", "x_low", "x_high"),
            *("sample", "blends"),
        )
    ]
)
"""One two-dimensional image to render. A video is a plane for each frame."""


@kernel
def _store_row(row: Any, plane: Any, y: int, target: Any, factors: Any) -> None:
    """Write interleaved pixels to the target, as `(value - mean) * scale` if there are factors."""
    width, channels, start = plane.width, plane.channels, plane.target + y * plane.target_row
    if factors is None:
        if plane.target_pixel == channels and (plane.target_channel == 1 or channels == 1):
            out = target[start:]
            for index in range(width * channels):
                put(out, index, row[index])
            return
    else:
        if channels == 1 and plane.target_pixel == 1:  # constant strides let the compiler vectorise the common cases
            (mean0, scale0), out = factors[plane.sample, 0], target[start:]
            for x in range(width):
                put(out, x, (np.float32(row[x]) - mean0) * scale0)
            return
        if channels == 3:
            own = factors[plane.sample]
            (mean0, scale0), (mean1, scale1), (mean2, scale2) = own[0], own[1], own[2]
            out = target[start:]
            if plane.target_pixel == 1:
                out1, out2 = out[plane.target_channel :], out[2 * plane.target_channel :]
                for x in range(width):
                    put(out, x, (np.float32(row[3 * x]) - mean0) * scale0)
                    put(out1, x, (np.float32(row[3 * x + 1]) - mean1) * scale1)
                    put(out2, x, (np.float32(row[3 * x + 2]) - mean2) * scale2)
                return
            if plane.target_pixel == 3 and plane.target_channel == 1:
                for x in range(width):
                    put(out, 3 * x, (np.float32(row[3 * x]) - mean0) * scale0)
                    put(out, 3 * x + 1, (np.float32(row[3 * x + 1]) - mean1) * scale1)
                    put(out, 3 * x + 2, (np.float32(row[3 * x + 2]) - mean2) * scale2)
                return
    for channel in range(channels):
        for x in range(width):
            at = np.uint64(start + channel * plane.target_channel + x * plane.target_pixel)
            value = row[np.uint64(x * channels + channel)]
            if factors is None:
                put(target, at, value)
            else:
                mean, scale = factors[plane.sample, channel, 0], factors[plane.sample, channel, 1]
                put(target, at, (np.float32(value) - mean) * scale)


@kernel
def copy_planes(planes: NDArray[Any], spans: NDArray[Any], source: Any, target: Any, factors: Any) -> None:
    """Render planes that are not resized."""
    for plane in planes:
        width, channels = plane.width, plane.channels
        mirrored = width > 1 and spans[plane.x_spans].first != plane.x_low
        line = np.empty(width * channels, source.dtype)
        for y in range(plane.height if width else 0):
            start = plane.source + spans[plane.y_spans + y].first * plane.source_row + plane.x_low * channels
            row = source[start : start + len(line)]
            if not mirrored:
                for index in range(len(line)):
                    line[index] = row[index]
            elif channels == 1:
                for x in range(width):
                    line[x] = row[np.uint64(width - 1 - x)]
            elif channels == 3:
                for x in range(width):
                    mirror = np.uint64(3 * (width - 1 - x))
                    line[3 * x] = row[mirror]
                    line[3 * x + 1] = row[mirror + np.uint64(1)]
                    line[3 * x + 2] = row[mirror + np.uint64(2)]
            else:
                for channel in range(channels):
                    for x in range(width):
                        line[np.uint64(x * channels + channel)] = row[(width - 1 - x) * channels + channel]
            _store_row(line, plane, y, target, factors)


@kernel
def _blend_rows(plane: Any, span: Any, weights: Any, source: Any, out: Any) -> None:
    stride = plane.y_direction * plane.source_row
    start = plane.source + span.first * plane.source_row + plane.x_low * plane.channels
    out[:] = 0
    for tap in range(0, span.count - 1, 2):
        upper, lower = source[start + tap * stride :], source[start + (tap + 1) * stride :]
        upper_weight, lower_weight = weights[span.weights + tap], weights[span.weights + tap + 1]
        for index in range(len(out)):
            partial = out[index] + upper_weight * np.float32(upper[index])
            out[index] = partial + lower_weight * np.float32(lower[index])
    if span.count % 2:
        row, weight = source[start + (span.count - 1) * stride :], weights[span.weights + span.count - 1]
        for index in range(len(out)):
            out[index] += weight * np.float32(row[index])


@kernel
def _blend_columns(plane: Any, spans: Any, weights: Any, rows: Any, out: Any) -> None:
    """Four channels at a time. Spare lanes spill into the next pixel, which is written later."""
    channels, stride, x_low = plane.channels, plane.x_direction * plane.channels, plane.x_low
    row_length, out_length = len(rows) // ROWS, len(out) // ROWS
    columns = spans[plane.x_spans : plane.x_spans + plane.width]
    for channel in range((channels - 1) // 4 * 4, -1, -4):
        to = channel
        for x in range(len(columns)):
            at, tap = (columns[x].first - x_low) * channels + channel, columns[x].weights
            last = tap + columns[x].count
            sums = add_scaled(zeros(), weights[np.uint64(tap)], rows, at, row_length)
            while (tap := tap + 1) < last:
                at += stride
                sums = add_scaled(sums, weights[np.uint64(tap)], rows, at, row_length)
            store(out, to, out_length, sums)
            to += channels


@kernel
def _pick_pixels(plane: Any, spans: Any, y: int, source: Any, out: Any) -> None:
    """A row in which each pixel has one tap."""
    channels, columns = plane.channels, spans[plane.x_spans : plane.x_spans + plane.width]
    start = plane.source + spans[plane.y_spans + y].first * plane.source_row
    if channels <= 4 and start + plane.x_high * channels + 4 <= len(source):
        for x in range(len(columns)):  # spare elements spill into the next pixel, which is written later
            put_four(out, x * channels, source, start + columns[x].first * channels)
    else:
        for x in range(len(columns)):
            at, to = np.uint64(start + columns[x].first * channels), np.uint64(x * channels)
            for channel in range(np.uint64(channels)):
                put(out, to + channel, source[at + channel])


@kernel
def resize_planes(
    planes: NDArray[Any], spans: NDArray[Any], weights: Any, source: Any, like: Any, target: Any, factors: Any
) -> None:
    """Render resized planes. Pixels pass through the type of `like`, as they would between two operators."""
    for plane in planes:
        needed, made = (plane.x_high - plane.x_low) * plane.channels, plane.width * plane.channels
        line = np.empty(made + 4, like.dtype)
        if not plane.blends:
            for y in range(plane.height if made else 0):
                _pick_pixels(plane, spans, y, source, line)
                _store_row(line, plane, y, target, factors)
            continue
        blended, resized = np.zeros(ROWS * (needed + 4), np.float32), np.empty(ROWS * (made + 4), np.float32)
        for top in range(0, plane.height if made else 0, ROWS):
            count = min(ROWS, plane.height - top)
            for k in range(count):
                _blend_rows(
                    plane, spans[plane.y_spans + top + k], weights, source, blended[k * (needed + 4) :][:needed]
                )
            _blend_columns(plane, spans, weights, blended, resized)
            for k in range(count):
                row = resized[k * (made + 4) :]
                for index in range(made):
                    put(line, index, row[index])
                _store_row(line, plane, top + k, target, factors)
