"""Reduce samples along neighbouring axes, and rescale them by what was found. `reduce.cu` is the twin.

The order of the additions depends on the sample's shape alone.
"""

from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from raypipe.batch.column import Array, Column, Ints, allocate, starts_of
from raypipe.batch.gpu import upload
from raypipe.jit import kernel
from raypipe.kernels.lines import computable, line_jobs, line_record
from raypipe.kernels.twins import THREADS, Share, Twins, grid_for, program

JOB = line_record("statistics", "fold", "lanes", divisor=np.float64, shift=np.float64)
"""The sample's (outer, inner) centres and factors begin at `statistics`. The GPU leaves `lanes` partial results."""

_LANES, _SHORT, _BLOCK = 256, 32, 1024


class Fold(IntEnum):
    SUM = 0
    SQUARES = 1
    """Of the distances from a centre."""
    LEAST = 2
    MOST = 3


@kernel
def _fold(fold: int, totals: Any, to: int, centres: Any, source: Any, at: int, stride: int, count: int) -> None:
    if fold == Fold.SUM:
        for index in range(count):
            totals[np.uint64(to + index)] += source[np.uint64(at + index * stride)]
    elif fold == Fold.SQUARES:
        for index in range(count):
            distance = source[np.uint64(at + index * stride)] - centres[np.uint64(to + index)]
            totals[np.uint64(to + index)] += distance * distance
    elif fold == Fold.LEAST:
        for index in range(count):
            value, total = source[np.uint64(at + index * stride)], totals[np.uint64(to + index)]
            totals[np.uint64(to + index)] = value if value < total else total
    else:
        for index in range(count):
            value, total = source[np.uint64(at + index * stride)], totals[np.uint64(to + index)]
            totals[np.uint64(to + index)] = value if value > total else total


@kernel
def _tile(tiled: Any, count: int, values: Any, at: int, period: int) -> None:
    if period == 1:
        tiled[:count] = values[at]
    else:
        for first in range(0, count, period):
            for index in range(period):
                tiled[np.uint64(first + index)] = values[np.uint64(at + index)]


@kernel
def _add_up_lines(job: Any, source: Any, target: Any, centres: Any) -> None:
    """Lines that are too short to repay `_fold_in_lanes`. Four totals keep the adder busy."""
    length, squares = job.length, job.fold == Fold.SQUARES
    for outer in range(job.outer):
        at, centre = job.source + outer * length, centres[job.target + outer] if squares else 0.0
        one = two = three = four = 0.0
        for index in range(at, at + length - 3, 4):
            one += _term(source[np.uint64(index)], centre, squares)
            two += _term(source[np.uint64(index + 1)], centre, squares)
            three += _term(source[np.uint64(index + 2)], centre, squares)
            four += _term(source[np.uint64(index + 3)], centre, squares)
        for index in range(at + length - length % 4, at + length):
            one += _term(source[np.uint64(index)], centre, squares)
        target[job.target + outer] = (one + two) + (three + four)


@kernel
def _term(value: float, centre: float, squares: bool) -> float:
    return (value - centre) * (value - centre) if squares else value - centre


@kernel
def _fold_in_lanes(job: Any, source: Any, target: Any, centres: Any, initial: Any) -> None:
    """A narrow `inner` would not fill a vector, so several rows are folded side by side and joined afterwards."""
    inner, size, copies = job.inner, job.length * job.inner, 2
    while 2 * copies * inner <= _LANES and 8 * copies <= job.length:
        copies *= 2
    totals, own_centres, lanes = np.empty(_LANES, target.dtype), np.empty(_LANES), copies * inner
    join = job.fold * (job.fold != Fold.SQUARES)  # partial sums of squares are simply added
    for outer in range(job.outer):
        totals[:lanes] = initial[0]
        if job.fold == Fold.SQUARES:
            _tile(own_centres, lanes, centres, job.target + outer * inner, inner)
        for first in range(0, size, lanes):
            _fold(
                job.fold, totals, 0, own_centres, source, job.source + outer * size + first, 1, min(lanes, size - first)
            )
        half = lanes // 2
        while half >= inner:
            _fold(join, totals, 0, own_centres, totals, half, 1, half)
            half //= 2
        for index in range(inner):
            target[job.target + outer * inner + index] = totals[index]


@kernel
def reduce_lines(jobs: NDArray[Any], source: Any, target: Any, centres: Any, initial: Any) -> None:
    for job in jobs:
        length, inner, totals = job.length, job.inner, target[job.target : job.target + job.outer * job.inner]
        totals[:] = initial[0]
        if inner == 1 and length < _SHORT:  # such as over a pixel's channels: vectors run across the lines
            for first in range(0, job.outer, _BLOCK):
                at, count = job.source + first * length, min(_BLOCK, job.outer - first)
                for step in range(length):
                    _fold(job.fold, target, job.target + first, centres, source, at + step, length, count)
        elif inner == 1 and length < _LANES and job.fold <= Fold.SQUARES and isinstance(initial[0], np.float64):
            _add_up_lines(job, source, target, centres)
        elif 0 < inner < _SHORT <= length:
            _fold_in_lanes(job, source, target, centres, initial)
        else:
            for outer in range(job.outer):
                at, to = job.source + outer * length * inner, job.target + outer * inner
                for step in range(length):
                    _fold(job.fold, target, to, centres, source, at + step * inner, 1, inner)
        divisor = job.divisor
        if divisor != 1:
            for index in range(len(totals)):
                totals[index] /= divisor


@kernel
def rescale_lines(jobs: NDArray[Any], source: Any, target: Any, centres: Any, factors: Any) -> None:
    for job in jobs:
        inner, size, shift = job.inner, job.length * job.inner, np.float32(job.shift)
        lanes = max(1, inner * max(1, min(job.length // 4, _BLOCK // max(1, inner))))
        own_centres, own_factors = np.empty(lanes, np.float32), np.empty(lanes, np.float32)
        for outer in range(job.outer if size else 0):
            at, to, own = job.source + outer * size, job.target + outer * size, job.statistics + outer * inner
            if inner == 1:
                centre, factor = np.float32(centres[own]), np.float32(factors[own])
                for index in range(size):
                    target[np.uint64(to + index)] = (
                        np.float32(source[np.uint64(at + index)]) - centre
                    ) * factor + shift
                continue
            _tile(own_centres, lanes, centres, own, inner)
            _tile(own_factors, lanes, factors, own, inner)
            for first in range(0, size, lanes):
                for index in range(min(lanes, size - first)):
                    distance = np.float32(source[np.uint64(at + first + index)]) - own_centres[index]
                    target[np.uint64(to + first + index)] = distance * own_factors[index] + shift


REDUCE, RESCALE = Twins(reduce_lines, "reduce.cu", JOB), Twins(rescale_lines, "reduce.cu", JOB)


class Lines:
    """A column whose axes from `first` up to `end` are to be reduced."""

    def __init__(self, share: Share, column: Column, first: int, end: int) -> None:
        self._share, self._column, self._data = share, column, computable(column.data)
        shapes = column.shapes.copy()
        shapes[:, first:end] = 1
        self.result = Column.empty(shapes, np.uint8, on_gpu=column.on_gpu)
        """Where each sample's results lie in the arrays that `reduce` gives and takes."""
        self._jobs = line_jobs(JOB, column, self.result, first, end)
        self._jobs["statistics"], self._jobs["lanes"] = self.result.starts, 1
        self.lengths: Ints = self._jobs["length"]

    def reduce(self, fold: Fold, divisors: Any = None, centres: Array | None = None) -> Array:
        """Integers are summed in 64 bits, and whatever is divided in FLOAT64. `centres` are FLOAT64 too."""
        data, jobs = self._data, self._jobs
        if fold in (Fold.LEAST, Fold.MOST):
            limits = (np.finfo if data.dtype.kind == "f" else np.iinfo)(data.dtype)
            initial = np.array([limits.max if fold == Fold.LEAST else limits.min], data.dtype)
        elif divisors is None and fold == Fold.SUM and data.dtype.kind != "f":
            initial, data = np.zeros(1, np.int64), data.view(np.int64) if data.itemsize == 8 else data
        else:
            initial = np.zeros(1)
        totals = allocate(self.result.data.size, initial.dtype, self.result.on_gpu)
        if centres is None:
            centres = allocate(totals.size if fold == Fold.SQUARES else 1, np.float64, self.result.on_gpu)
            centres.fill(0)
        jobs["fold"], jobs["divisor"] = fold.value, 1 if divisors is None else divisors
        if self.result.on_gpu:
            _reduce_on_gpu(jobs, self.result.sizes, data, totals, centres, upload(initial))
        else:
            REDUCE.run(self._share, jobs, self._column.sizes, data, totals, centres, initial)
        return totals

    def rescaled(self, centres: Array, factors: Array, shift: float) -> Column:
        """`(sample - centres) * factors + shift`, as FLOAT."""
        result, jobs = self._column.blank(np.float32), self._jobs.copy()
        jobs["target"], jobs["shift"] = result.starts, shift
        if result.on_gpu:
            _launch(RESCALE, jobs, result.sizes, self._data, result.data, centres, factors)
        else:
            RESCALE.run(self._share, jobs, result.sizes, self._data, result.data, centres, factors)
        return result


def _reduce_on_gpu(jobs: NDArray[Any], sizes: Ints, source: Array, totals: Array, *tables: Array) -> None:
    """A line of n elements is shared between the root of n threads, whose results a second launch joins."""
    first, second = jobs.copy(), jobs.copy()
    lanes = np.where(jobs["length"] < _SHORT, 1, np.sqrt(jobs["length"]).astype(np.int64))
    partial = allocate(int((sizes * lanes).sum()), totals.dtype, on_gpu=True)
    first["target"], first["lanes"], first["divisor"] = starts_of(sizes * lanes), lanes, 1
    second["source"], second["length"] = first["target"], lanes
    second["fold"][jobs["fold"] == Fold.SQUARES] = Fold.SUM
    _launch(REDUCE, first, sizes * lanes, source, partial, *tables)
    _launch(REDUCE, second, sizes, partial, totals, *tables)


def _launch(twins: Twins, jobs: NDArray[Any], items: Ints, source: Array, target: Array, *tables: Array) -> None:
    """With tables that are on the GPU already."""
    arguments = upload(jobs), source, target, *tables
    program(twins, source.dtype, target.dtype).launch(twins.on_cpu.__name__, grid_for(items), THREADS, *arguments)
