"""Where the elements that an index picks from each sample lie."""

import numpy as np

from raypipe.batch.column import Ints
from raypipe.jit import kernel

ELEMENT, SLICE, NEW_AXIS = range(3)
OMITTED = np.iinfo(np.int64).min


@kernel
def _clamped(bound: int, default: int, extent: int, step: int) -> int:
    if bound == OMITTED:
        return default
    return min(max(bound + extent if bound < 0 else bound, -(step < 0)), extent - (step < 0))


@kernel
def locate(kinds: Ints, bounds: Ints, shapes: Ints, strides: Ints, starts: Ints) -> tuple[Ints, Ints, Ints, Ints]:
    """The results' shapes, strides and starts, and the part of the index that does not fit each sample, or -1.

    `bounds` has a start, a stop and a step for each sample and each part. The parts cover every axis.
    """
    size = len(shapes), (kinds != ELEMENT).sum()
    new_shapes, new_strides, new_starts = np.ones(size, np.int64), np.zeros(size, np.int64), starts.copy()
    misfits = np.full(len(shapes), -1)
    for row in range(len(shapes)):
        axis = made = 0
        for part, kind in enumerate(kinds):
            if kind == NEW_AXIS:
                made += 1
                continue
            start, stop, step = bounds[row, part, 0], bounds[row, part, 1], bounds[row, part, 2]
            extent, step = shapes[row, axis], 1 if step == OMITTED else step
            if step == 0 or (kind == ELEMENT and not -extent <= start < extent):
                misfits[row] = part
                break
            start = _clamped(start, extent - 1 if step < 0 else 0, extent, step)
            new_starts[row] += start * strides[row, axis]
            if kind == SLICE:
                stop = _clamped(stop, -1 if step < 0 else extent, extent, step)
                new_shapes[row, made], new_strides[row, made] = (
                    max(0, -((start - stop) // step)),
                    step * strides[row, axis],
                )
                made += 1
            axis += 1
    return new_shapes, new_strides, new_starts, misfits
