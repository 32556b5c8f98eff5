"""Copy a box out of a tensor, with a border where the box reaches outside. `window.cu` is its twin."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from raypipe.batch.column import Ints
from raypipe.jit import brief_kernel, copy, kernel
from raypipe.kernels.borders import Border, fold
from raypipe.kernels.twins import Twins, record

MOST_AXES = 8
_ENDLESS = 1 << 62
_EACH_AXIS = (np.int64, (MOST_AXES,))

JOB = record(
    *("source", "target", "ndim", "border"),
    # The constant for element `i` of the box is `fills[fill + i // fill_stride % fill_count]`.
    *("fill", "fill_stride", "fill_count"),
    # The box has `shape`, and lies at `anchor` in a source of `extent`. It is written into a tensor of `canvas`.
    **dict.fromkeys(("shape", "anchor", "extent", "canvas"), _EACH_AXIS),
)


@brief_kernel
def make_jobs(
    source: tuple[Ints, Ints, Ints],
    target: tuple[Ints, Ints, Ints],
    shapes: Ints,
    border: int,
    fills: tuple[Ints, int],
) -> tuple[NDArray[Any], Ints]:
    """The jobs, and how many elements each makes.

    `source` and `target` are each starts, shapes, and where the boxes lie in them. `fills` is where each box's
    constants begin, and the axis along which they vary, or -1.
    """
    (source_starts, extents, anchors), (target_starts, canvases, corners), (first_fills, fill_axis) = (
        source,
        target,
        fills,
    )
    jobs: NDArray[Any] = np.empty(len(shapes), JOB)
    counts, ndim = np.ones(len(shapes), np.int64), shapes.shape[1]
    for row, job in enumerate(jobs):
        job.shape[0] = job.extent[0] = job.canvas[0] = 1  # a scalar is one element along one axis
        job.anchor[0] = offset = 0
        job.fill, job.fill_stride, job.fill_count = first_fills[row], _ENDLESS, 1
        for axis in range(ndim):
            job.shape[axis], job.anchor[axis] = shapes[row, axis], anchors[row, axis]
            job.extent[axis], job.canvas[axis] = extents[row, axis], canvases[row, axis]
            offset, counts[row] = offset * canvases[row, axis] + corners[row, axis], counts[row] * shapes[row, axis]
            if axis == fill_axis:
                job.fill, job.fill_stride, job.fill_count = job.fill + corners[row, axis], 1, shapes[row, axis]
            elif 0 <= fill_axis < axis:
                job.fill_stride *= shapes[row, axis]
        job.source, job.target, job.ndim, job.border = (
            source_starts[row],
            target_starts[row] + offset,
            max(ndim, 1),
            border,
        )
    return jobs, counts


@kernel
def _fill(job: Any, fills: Any, element: int, target: Any, to: int, count: int) -> None:
    done, pattern = 0, min(count, job.fill_stride * job.fill_count)
    while done < pattern:
        step, phase = divmod(element + done, job.fill_stride)
        run, value = min(job.fill_stride - phase, pattern - done), fills[job.fill + step % job.fill_count]
        for index in range(run):
            target[np.uint64(to + done + index)] = value
        done += run
    while done < count:
        copy(target, to + done, target, to, min(done, count - done))
        done *= 2


@kernel
def copy_windows(jobs: NDArray[Any], source: Any, target: Any, fills: Any) -> None:
    place = np.zeros(MOST_AXES, np.int64)
    for job in jobs:
        shape, anchor, extent, canvas = job.shape, job.anchor, job.extent, job.canvas
        last, inner, rows = job.ndim - 1, 1, 1
        while last and not anchor[last] and shape[last] == extent[last] == canvas[last]:  # whole axes join the row
            last, inner = last - 1, inner * shape[last]
        for axis in range(last):
            rows, place[axis] = rows * shape[axis], 0
        width, left = shape[last], anchor[last]
        begin = min(max(-left, 0), width)
        end = max(min(extent[last] - left, width), begin)
        for row in range(rows if width * inner else 0):
            at, to, inside = 0, 0, True
            for axis in range(last):
                position = fold(anchor[axis] + place[axis], extent[axis], job.border)
                at, to = (at + position) * extent[axis + 1], (to + place[axis]) * canvas[axis + 1]
                inside &= position >= 0
            at, to, element = job.source + at * inner, job.target + to * inner, row * width * inner
            if inside:
                copy(target, to + begin * inner, source, at + (left + begin) * inner, (end - begin) * inner)
            for low, high in ((0, begin), (end, width)) if inside else ((0, width), (0, 0)):
                if job.border != Border.CONSTANT:
                    for x in range(low, high):
                        copy(
                            target, to + x * inner, source, at + fold(left + x, extent[last], job.border) * inner, inner
                        )
                elif high > low:
                    _fill(job, fills, element + low * inner, target, to + low * inner, (high - low) * inner)
            for axis in range(last - 1, -1, -1):
                place[axis] += 1
                if place[axis] < shape[axis]:
                    break
                place[axis] = 0


WINDOWS = Twins(copy_windows, "window.cu", JOB)
