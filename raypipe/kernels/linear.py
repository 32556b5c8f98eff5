"""Multiply each line of a sample by a matrix: filter banks, cosine transforms and maps of points.

`linear.cu` is the twin. Every sum is taken in order from its first term, so that no path rounds differently.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from raypipe.batch.column import Column, Ints
from raypipe.jit import kernel
from raypipe.kernels.lines import computable, line_jobs, line_record
from raypipe.kernels.twins import Share, Twins

JOB = line_record("rows", "matrix")
"""The matrix has `rows` rows of `length` weights and an offset. Each row's band is where its non-zero weights lie."""

_BLOCK = 1024


@kernel
def _map_points(job: Any, source: Any, target: Any, matrix: Any, axes: Any) -> None:
    """`axes` is a tuple, so that its length is known to the compiler."""
    size, given, made = len(axes), source[job.source :], target[job.target :]
    for point in range(job.outer):
        for row in range(size):
            total = np.float32(0)
            for column in range(size):
                total += matrix[row * (size + 1) + column] * np.float32(given[np.uint64(point * size + column)])
            made[np.uint64(point * size + row)] = total + matrix[row * (size + 1) + size]


@kernel
def _map_block(
    job: Any, source: Any, at: int, target: Any, to: int, pitch: int, count: int, matrix: Any, bands: Ints
) -> None:
    """`count` neighbouring lines, each of whose elements are `pitch` apart."""
    for row in range(job.rows):
        own, weights = to + row * pitch, row * (job.length + 1)
        for index in range(count):
            target[np.uint64(own + index)] = 0
        for column in range(bands[2 * row], bands[2 * row + 1]):
            weight, first = matrix[weights + column], at + column * pitch
            for index in range(count):
                target[np.uint64(own + index)] += weight * np.float32(source[np.uint64(first + index)])
        offset = matrix[weights + job.length]
        for index in range(count):
            target[np.uint64(own + index)] += offset


@kernel
def _map_rows(job: Any, source: Any, target: Any, matrix: Any, bands: Ints) -> None:
    """Lines that lie end to end are set side by side first, so that vectors run across them."""
    length, rows, pitch = job.length, job.rows, min(job.outer, 64)
    given, made = np.empty(length * pitch, np.float32), np.empty(rows * pitch, np.float32)
    for first in range(0, job.outer, 64):
        count, at, to = min(64, job.outer - first), job.source + first * length, job.target + first * rows
        for column in range(length):
            for line in range(count):
                given[np.uint64(column * pitch + line)] = source[np.uint64(at + line * length + column)]
        _map_block(job, given, 0, made, 0, pitch, count, matrix, bands)
        for row in range(rows):
            for line in range(count):
                target[np.uint64(to + line * rows + row)] = made[np.uint64(row * pitch + line)]


@kernel
def map_lines(jobs: NDArray[Any], source: Any, target: Any, matrices: Any, bands: Ints) -> None:
    for job in jobs:
        matrix, inner = matrices[job.matrix :], job.inner
        square = job.length if job.length == job.rows else 0
        if inner != 1:
            for outer in range(job.outer):
                at, to = job.source + outer * job.length * inner, job.target + outer * job.rows * inner
                for first in range(0, inner, _BLOCK):
                    count = min(_BLOCK, inner - first)
                    _map_block(job, source, at + first, target, to + first, inner, count, matrix, bands)
        elif square == 2:
            _map_points(job, source, target, matrix, (0, 1))
        elif square == 3:
            _map_points(job, source, target, matrix, (0, 1, 2))
        elif square == 4:
            _map_points(job, source, target, matrix, (0, 1, 2, 3))
        else:
            _map_rows(job, source, target, matrix, bands)


MAP = Twins(map_lines, "linear.cu", JOB)


def bands_of(matrix: NDArray[np.float32]) -> Ints:
    is_used = matrix[:, :-1] != 0
    first, end = is_used.argmax(1), is_used.shape[1] - is_used[:, ::-1].argmax(1)
    return np.column_stack([first, end * is_used.any(1)])


def map_axis(
    share: Share, column: Column, axis: int, matrices: NDArray[np.float32], bands: Ints | None = None
) -> Column:
    """`matrices` has one matrix for each sample, or one for all. Its last column is added. The result is FLOAT."""
    count, rows, width = matrices.shape
    if rows == width - 1:
        result = column.blank(np.float32)
    else:
        shapes = column.shapes.copy()
        shapes[:, axis] = rows
        result = Column.empty(shapes, np.float32, column.layout, column.on_gpu)
    jobs = line_jobs(JOB, column, result, axis, axis + 1)
    jobs["rows"], jobs["matrix"] = rows, np.arange(count) * (rows * width)
    bands = np.array([0, width - 1] * rows, np.int64) if bands is None else bands
    MAP.run(share, jobs, result.sizes, computable(column.data), result.data, matrices, bands)
    return result
