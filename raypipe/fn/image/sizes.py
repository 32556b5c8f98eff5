"""The size that `resize` gives each image, and the part of the image that is mapped onto it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from raypipe.batch.column import Ints
from raypipe.fn.image.view import Floats
from raypipe.jit import brief_kernel

MODES = ("default", "stretch", "not_larger", "not_smaller")

_DEFAULT, _STRETCH, _NOT_LARGER, _NOT_SMALLER = range(len(MODES))
_LARGEST_REGION = 1 << 20  # a filter's width grows with the region, even outside the image


@brief_kernel
def exact_sizes(
    whole: Floats, low: Floats, high: Floats, asked: Floats, limits: Floats, mode: int
) -> tuple[Floats, NDArray[np.bool_]]:
    """Fill in the extents that are zero, and apply `mode` and `limits`. Also says which regions can be resized."""
    (count, ndim), exact, valid = whole.shape, np.empty(whole.shape, np.float32), np.ones(len(whole), np.bool_)
    region, limit, scales = np.empty(ndim), np.empty(ndim), np.empty(ndim)
    for row in range(count):
        product, known = 1.0, 0
        for axis in range(ndim):
            extent, region[axis] = whole[row, axis], abs(high[row, axis] - low[row, axis])
            valid[row] &= extent > 0 and region[axis] > 0
            valid[row] &= abs(low[row, axis]) + region[axis] < _LARGEST_REGION + 2 * extent
            limit[axis] = limits[row, axis] if limits[row, axis] > 0 else np.inf
            scales[axis] = abs(asked[row, axis]) / region[axis]
            if asked[row, axis] != 0:
                product, known = product * scales[axis], known + 1
        shared = 0.0 if mode == _NOT_SMALLER else np.inf
        for axis in range(ndim):
            if asked[row, axis] == 0:
                scales[axis] = product ** (1 / max(known, 1))  # the others' geometric mean
            shared = np.maximum(shared, scales[axis]) if mode == _NOT_SMALLER else np.minimum(shared, scales[axis])
        for axis in range(ndim):
            shared = np.minimum(shared, limit[axis] / region[axis])
        for axis in range(ndim):
            if mode == _STRETCH:
                wanted = abs(asked[row, axis]) if asked[row, axis] != 0 else region[axis]
                exact[row, axis] = np.minimum(wanted, limit[axis])
            elif mode == _DEFAULT:
                exact[row, axis] = np.minimum(scales[axis] * region[axis], limit[axis])
            else:
                exact[row, axis] = shared * region[axis]
    return exact, valid


@brief_kernel
def rounded(exact: Any, low: Floats, high: Floats, asked: Floats, keeps_scale: bool) -> tuple[Ints, Floats, Floats]:
    """Whole sizes and their regions. A region runs backwards where a negative size is asked for."""
    size, new_low, new_high = np.empty(exact.shape, np.int64), np.empty(exact.shape), np.empty(exact.shape)
    for at in np.ndindex(exact.shape):
        size[at] = max(int(exact[at] + np.float32(0.5)), 1)
        centre, half = (low[at] + high[at]) / 2, (high[at] - low[at]) / (-2 if asked[at] < 0 else 2)
        if keeps_scale:
            half = half * size[at] / max(exact[at], 0.5)
        new_low[at], new_high[at] = centre - half, centre + half
    return size, new_low, new_high
