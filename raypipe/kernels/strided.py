"""Copy elements between strided places: every transposition, join, slice and broadcast. `strided.cu` is the twin."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from raypipe import jit
from raypipe.batch.column import Array, Column, Ints
from raypipe.jit import kernel
from raypipe.kernels.tiles import SIDE, transpose_tile
from raypipe.kernels.twins import Share, Twins, as_bits, record

MOST_AXES = 8
_PER_AXIS = np.int64, MOST_AXES
JOB = record("source", "target", "count", "axes", extents=_PER_AXIS, reads=_PER_AXIS, writes=_PER_AXIS)
"""The innermost axis comes first. `reads` and `writes` are the strides."""

_SHORT = 16


class Places(NamedTuple):
    """Element `index` of sample `i` is `data[starts[i] + index @ strides[i]]`."""

    data: Array
    starts: Ints
    strides: Ints


@kernel
def _strides_of(shapes: Ints) -> Ints:
    strides = np.ones_like(shapes)
    for row in range(len(shapes)):
        for axis in range(shapes.shape[1] - 1, 0, -1):
            strides[row, axis - 1] = strides[row, axis] * shapes[row, axis]
    return strides


def strides_of(shapes: Ints) -> Ints:
    return _strides_of(np.ascontiguousarray(shapes))


def places_of(column: Column) -> Places:
    return Places(column.data, column.starts, strides_of(column.shapes))


@kernel
def _plan(jobs: NDArray[Any], shapes: Ints, sources: Ints, reads: Ints, targets: Ints, writes: Ints) -> bool:
    """Fill in the jobs, with neighbouring axes merged where both sides allow it. False if too many remain."""
    for row, job in enumerate(jobs):
        job.source, job.target, job.count, used = sources[row], targets[row], 1, 0
        for axis in range(MOST_AXES):
            job.extents[axis], job.reads[axis], job.writes[axis] = 1, 0, 0
        for axis in range(shapes.shape[1] - 1, -1, -1):
            extent, read, write, last = shapes[row, axis], reads[row, axis], writes[row, axis], used - 1
            job.count *= extent
            if extent == 1:
                continue
            if used and (read, write) == (job.reads[last] * job.extents[last], job.writes[last] * job.extents[last]):
                job.extents[last] *= extent
            elif used == MOST_AXES:
                return False
            else:
                job.extents[used], job.reads[used], job.writes[used] = extent, read, write
                used += 1
        job.axes = max(used, 2)
    return True


@kernel
def _copy_run(target: Any, to: int, write: int, source: Any, at: int, read: int, count: int) -> None:
    if write == 1 and read == 0:
        value = source[at]
        for index in range(count):
            target[np.uint64(to + index)] = value
    elif write == 1 and read == 3:  # a constant stride becomes vector shuffles
        for index in range(count):
            target[np.uint64(to + index)] = source[np.uint64(at + 3 * index)]
    else:
        for index in range(count):
            target[np.uint64(to + index * write)] = source[np.uint64(at + index * read)]


@kernel
def _copy_plane(job: Any, target: Any, to: int, source: Any, at: int) -> None:
    """The two innermost axes."""
    inner = 1 if job.extents[0] < min(_SHORT, job.extents[1]) else 0
    count, read, write = job.extents[inner], job.reads[inner], job.writes[inner]
    rows, row_read, row_write = job.extents[1 - inner], job.reads[1 - inner], job.writes[1 - inner]
    if read == 1 and write == 1:
        for row in range(rows):
            jit.copy(target, to + row * row_write, source, at + row * row_read, count)
    elif (rows, read, write, row_write) == (3, 1, 3, 1):  # planes to pixels, again as shuffles
        for index in range(count):
            for row in range(3):
                target[np.uint64(to + 3 * index + row)] = source[np.uint64(at + row * row_read + index)]
    elif write == row_read == 1 and min(rows, count) >= SIDE:
        for band in range(0, rows, 4 * SIDE):
            for first in range(0, count, SIDE):
                for top in range(band, min(band + 4 * SIDE, rows), SIDE):
                    row, index = min(top, rows - SIDE), min(first, count - SIDE)  # the last tiles overlap the others
                    transpose_tile(
                        target, to + row * row_write + index, row_write, source, at + index * read + row, read
                    )
    else:
        block = 2048 if max(abs(read), write) < _SHORT else 64  # what one row touches is still cached for the next
        for first in range(0, count, block):
            for row in range(rows):
                places = to + row * row_write + first * write, at + row * row_read + first * read
                _copy_run(target, places[0], write, source, places[1], read, min(block, count - first))


@kernel
def copy_strided(jobs: NDArray[Any], source: Any, target: Any) -> None:
    for job in jobs:
        for plane in range(job.count // max(1, job.extents[0] * job.extents[1])):
            at, to, rest = job.source, job.target, plane
            for axis in range(2, job.axes):
                rest, index = divmod(rest, job.extents[axis])
                at, to = at + index * job.reads[axis], to + index * job.writes[axis]
            _copy_plane(job, target, to, source, at)


COPY = Twins(copy_strided, "strided.cu", JOB)


def copy(share: Share, shapes: Ints, source: Places, target: Places) -> None:
    jobs = np.empty(len(shapes), JOB)
    if not _plan(jobs, *map(np.ascontiguousarray, (shapes, *source[1:], *target[1:]))):
        raise ValueError(f"samples can be rearranged in at most {MOST_AXES} dimensions")
    COPY.run(share, jobs, jobs["count"], as_bits(source.data), as_bits(target.data))


def gather(share: Share, shapes: Ints, source: Places, layout: str = "") -> Column:
    result = Column.empty(shapes, source.data.dtype, layout, not isinstance(source.data, np.ndarray))
    copy(share, shapes, source, places_of(result))
    return result


def transposed(share: Share, column: Column, order: Sequence[int], layout: str = "") -> Column:
    if list(order) == sorted(order):
        return column.holding(column.data, layout)
    axes = np.array(order)
    strides = strides_of(column.shapes).take(axes, 1)
    return gather(share, column.shapes.take(axes, 1), Places(column.data, column.starts, strides), layout)


def with_leading_ones(shapes: Ints, ndim: int) -> Ints:
    if shapes.shape[1] == ndim:
        return shapes
    padded = np.ones((len(shapes), ndim), np.int64)
    padded[:, ndim - shapes.shape[1] :] = shapes
    return padded


def broadcast(share: Share, column: Column, shapes: Ints, layout: str = "") -> Column:
    """Each sample repeated to fill its shape, which the caller has checked that it can."""
    own = with_leading_ones(column.shapes, shapes.shape[1])
    if own is shapes or own.tobytes() == shapes.tobytes():
        return column.packed().reshaped(shapes, layout)
    return gather(share, shapes, Places(column.data, column.starts, strides_of(own) * (own != 1)), layout)
