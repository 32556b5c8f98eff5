"""Split a batch into the two-dimensional planes that the renderers draw."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from raypipe.batch.column import Ints
from raypipe.jit import brief_kernel
from raypipe.kernels.render import PLANE

AXES = "FDHWC"
"""A size has these five columns, and a layout is a list of their numbers."""

_F, _D, _H, _W, _C = range(5)


@brief_kernel
def _set_strides(size: Ints, layout: Ints, strides: Ints) -> None:
    strides[:], stride = 1, 1
    for axis in layout[::-1]:
        strides[axis], stride = stride, stride * size[axis]


@brief_kernel
def make_planes(
    axes: NDArray[Any],
    reaches: NDArray[Any],
    source: tuple[Ints, Ints, Ints],
    target: tuple[Ints, Ints, Ints],
    corners: Ints,
    planar: bool,
) -> tuple[NDArray[Any], Ints]:
    """The planes, and the work in each. `source` and `target` are each starts, sizes and a layout.

    An image is drawn at its entry of `corners`. If the source is `planar`, each channel is a plane.
    """
    (source_starts, sizes, source_layout), (target_starts, target_sizes, target_layout) = source, target
    count = most_channels = 0
    for row in range(len(axes)):
        count += sizes[row, _F] * axes[row, 0].size * (sizes[row, _C] if planar else 1)
        most_channels = max(most_channels, sizes[row, _C])
    planes: NDArray[Any] = np.empty(count, PLANE)
    work, steps, target_steps, count = np.empty(count, np.int64), np.empty(5, np.int64), np.empty(5, np.int64), 0
    for row in range(len(axes)):
        _set_strides(sizes[row], source_layout, steps)
        _set_strides(target_sizes[row], target_layout, target_steps)
        depth, down, across, corner = axes[row, 0], reaches[row, 0], reaches[row, 1], target_starts[row]
        for axis in range(3):
            corner += corners[row, axis] * target_steps[_D + axis]
        for frame, layer, channel in np.ndindex(sizes[row, _F], depth.size, sizes[row, _C] if planar else 1):
            plane, deep = planes[count], depth.offset + (depth.size - 1 - layer if depth.flipped else layer)
            plane.source = source_starts[row] + frame * steps[_F] + deep * steps[_D] + channel * steps[_C]
            plane.target = corner + frame * target_steps[_F] + layer * target_steps[_D] + channel * target_steps[_C]
            plane.source_row, plane.channels = steps[_H], 1 if planar else sizes[row, _C]
            plane.target_row, plane.target_pixel, plane.target_channel = (
                target_steps[_H],
                target_steps[_W],
                target_steps[_C],
            )
            plane.height, plane.width, plane.blends = axes[row, 1].size, axes[row, 2].size, down.blends | across.blends
            plane.y_spans, plane.y_direction = down.spans, down.direction
            plane.x_spans, plane.x_direction = across.spans, across.direction
            plane.x_low, plane.x_high = across.low, across.high
            plane.sample = row * most_channels + channel if planar else row
            work[count] = max(plane.height * plane.width, (down.high - down.low) * (across.high - across.low))
            work[count] *= plane.channels
            count += 1
    return planes, work
