"""For each output row and column of an image, the source rows or columns that make it, and their weights.

Cropping, flipping and resizing all come down to these tables. They are made on the host for both devices.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from raypipe.jit import kernel
from raypipe.types import DALIInterpType

AXIS = np.dtype(
    [
        # The part of the source that the filter may read, and whether it is flipped first.
        *[(name, np.int64) for name in ("start", "extent", "source_flipped")],
        # Pixel `i` of the resized image has its centre at `origin + (i + 0.5) * step` in that part.
        *[(name, np.float64) for name in ("origin", "step", "stretch")],
        ("filter", np.int64),
        # The part of the resized image that is wanted, and whether it is flipped.
        *[(name, np.int64) for name in ("offset", "size", "flipped")],
    ]
)

SPAN = np.dtype([("first", np.int32), ("count", np.int32), ("weights", np.int64)])
"""Tap `k` reads source position `first + k * direction`, with the weight at `weights + k`."""

REACH = np.dtype([(name, np.int64) for name in ("spans", "direction", "low", "high", "blends")])
"""For an image's axis: its first span, the source positions [low, high) that it reads, and whether it blends."""

_NEAREST, _CUBIC = int(DALIInterpType.INTERP_NN), int(DALIInterpType.INTERP_CUBIC)
_LANCZOS, _GAUSSIAN = int(DALIInterpType.INTERP_LANCZOS3), int(DALIInterpType.INTERP_GAUSSIAN)


@kernel
def _radius(axis: Any) -> float:
    if axis.filter == _NEAREST:
        return 0.5
    return axis.stretch * (2 if axis.filter == _CUBIC else 3 if axis.filter == _LANCZOS else 1)


@kernel
def _weight(kind: int, distance: float) -> float:
    if kind == _CUBIC:  # Catmull-Rom
        if distance < 1:
            return (1.5 * distance - 2.5) * distance * distance + 1
        return ((2.5 - 0.5 * distance) * distance - 4) * distance + 2 if distance < 2 else 0.0
    if kind == _LANCZOS:
        angle = max(math.pi * distance, 1e-9)
        return 3 * math.sin(angle) * math.sin(angle / 3) / (angle * angle) if distance < 3 else 0.0
    if kind == _GAUSSIAN:
        return math.exp(-4 * distance * distance)
    return max(0.0, 1 - distance)


@kernel
def make_taps(axes: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any], NDArray[np.float32]]:
    """From each image's depth, height and width: a REACH for the last two, a SPAN for each position, and weights."""
    span_count = weight_count = 0
    for row, side in np.ndindex(len(axes), 2):
        axis = axes[row, 1 + side]
        span_count += axis.size
        weight_count += axis.size * min(math.ceil(2 * _radius(axis)), axis.extent)
    reaches: Any = np.zeros((len(axes), 2), REACH)
    spans, weights = np.empty(span_count, SPAN), np.zeros(weight_count, np.float32)
    span_count = weight_count = 0
    for row, side in np.ndindex(len(axes), 2):
        axis, reach = axes[row, 1 + side], reaches[row, side]
        radius, last, shrink = _radius(axis), axis.extent - 1, 1 / axis.stretch
        low, high = last, 0
        for position in range(axis.size):
            pixel = axis.offset + (axis.size - 1 - position if axis.flipped else position)
            centre = axis.origin + (pixel + 0.5) * axis.step - 0.5
            begin = math.floor(centre + 0.5) if axis.filter == _NEAREST else math.ceil(centre - radius)
            end = begin + math.ceil(2 * radius)
            if end - 1 >= centre + radius and axis.filter != _GAUSSIAN and axis.filter != _NEAREST:
                end -= 1  # its weight would be zero
            first, final = min(max(begin, 0), last), min(max(end - 1, 0), last)
            if first == final:
                weights[weight_count] = 1
            else:
                total = 0.0
                for tap in range(begin, end):  # taps past an edge read the edge
                    weight = _weight(axis.filter, abs(tap - centre) * shrink)
                    weights[weight_count + min(max(tap, 0), last) - first] += weight
                    total += weight
                for index in range(weight_count, weight_count + final - first + 1):
                    weights[index] /= np.float32(total)
            span = spans[span_count + position]
            span.first = axis.start + (last - first if axis.source_flipped else first)
            span.count, span.weights = final - first + 1, weight_count
            weight_count += span.count
            reach.blends |= span.count > 1
            low, high = min(low, first), max(high, final)
        reach.spans, reach.direction = span_count, -1 if axis.source_flipped else 1
        if axis.size:
            reach.low = axis.start + (last - high if axis.source_flipped else low)
            reach.high = reach.low + high - low + 1
        span_count += axis.size
    return reaches, spans, weights[:weight_count]
