"""Multiply each pixel by a matrix, and add an offset. `colour.cu` is its twin."""

from typing import Any

import numpy as np
from numba import types
from numpy.typing import NDArray

from raypipe.jit import kernel
from raypipe.kernels.lanes import Lanes, Memory, joined, vectorised
from raypipe.kernels.simd import BELOW_HALF, put
from raypipe.kernels.twins import Twins, record

JOB = record("source", "target", "pixels", "inputs", "outputs", "swaps", "is_bytes", matrix=(np.float32, (3, 4)))
"""A pixel has 1 or 3 `inputs` and `outputs`. The matrix's last column is the offset. `swaps`: it only reverses."""


@kernel
def _row(job: Any, row: int) -> Any:
    return job.matrix[row, 0], job.matrix[row, 1], job.matrix[row, 2], job.matrix[row, 3]


@kernel
def _mixed(row: Any, first: Any, second: Any, third: Any) -> Any:
    return row[0] * np.float32(first) + row[1] * np.float32(second) + row[2] * np.float32(third) + row[3]


_RUN, _READ = 16, 52  # pixels at once, and the bytes that are loaded for them


@vectorised
def _bytes_to_grey(given: Memory, made: Memory, x: Lanes, matrix: Memory) -> None:
    """As `_mixed` and `put`. Four pixels are loaded into each half of a register, which one shuffle then widens."""
    if given.type.dtype == made.type.dtype == types.uint8:
        packed = joined([given.load(x * 3 + 12 * part, 16) for part in range(_RUN // 4)])
        weights = [matrix.load(column, 1).picked([0] * _RUN) for column in range(4)]
        first, second, third = (
            packed.widened(k // 4 * 16 + k % 4 * 3 + channel for k in range(_RUN)).as_floats() * weight
            for channel, weight in enumerate(weights[:3])
        )
        made.store(x, (first + second + third + weights[3] + float(BELOW_HALF)).resized(32).clamped(0, 255))


@kernel
def mix_channels(jobs: NDArray[Any], source: Any, target: Any) -> None:
    for job in jobs:  # a loop for each case, as constant strides let the compiler vectorise
        given, made, pixels = source[job.source :], target[job.target :], job.pixels
        top, middle, bottom = _row(job, 0), _row(job, 1), _row(job, 2)
        if job.swaps:
            for x in range(pixels):
                made[3 * x], made[3 * x + 1], made[3 * x + 2] = given[3 * x + 2], given[3 * x + 1], given[3 * x]
        elif job.inputs == 1 and job.outputs == 1:
            for x in range(pixels):
                put(made, x, top[0] * np.float32(given[x]) + top[3])
        elif job.inputs == 1:
            for x in range(pixels):
                grey = np.float32(given[x])
                put(made, 3 * x, top[0] * grey + top[3])
                put(made, 3 * x + 1, middle[0] * grey + middle[3])
                put(made, 3 * x + 2, bottom[0] * grey + bottom[3])
        elif job.outputs == 1:
            done = max(0, 3 * pixels - _READ + 3 * _RUN) // (3 * _RUN) * _RUN if job.is_bytes else 0
            for x in range(0, done, _RUN):
                _bytes_to_grey(given, made, x, job.matrix[0])
            given, made = given[3 * done :], made[done:]
            for x in range(pixels - done):
                put(made, x, _mixed(top, given[3 * x], given[3 * x + 1], given[3 * x + 2]))
        else:
            for x in range(pixels):
                first, second, third = given[3 * x], given[3 * x + 1], given[3 * x + 2]
                put(made, 3 * x, _mixed(top, first, second, third))
                put(made, 3 * x + 1, _mixed(middle, first, second, third))
                put(made, 3 * x + 2, _mixed(bottom, first, second, third))


MIX = Twins(mix_channels, "colour.cu", JOB)
