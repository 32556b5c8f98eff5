"""Resample signals with a windowed sinc filter. `resample.cu` is the twin."""

from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from raypipe.batch.column import Column, Ints
from raypipe.jit import kernel
from raypipe.kernels.twins import Share, Twins, record

JOB = record("source", "target", "length", "count", "channels", "taps", step=np.float64)
"""`count` outputs are `step` inputs apart. The table has `taps` weights for each phase, and then their slopes."""

PHASES = 64
_LANES = 16


@cache
def filter_table(quality: float) -> NDArray[np.float32]:
    """A sinc under a Hann window, from 3 lobes at quality 0 through 16 at 50 to 64 at 100, padded to whole vectors."""
    lobes = round(0.007 * quality**2 - 0.09 * quality + 3)
    taps = -(-2 * lobes // _LANES) * _LANES
    distances = np.arange(1 - taps // 2, 1 + taps // 2) - np.arange(PHASES + 1)[:, None] / PHASES
    envelope = 0.5 + 0.5 * np.cos(np.pi * distances / (lobes + 0.5 / PHASES))
    weights = np.sinc(distances) * envelope * (abs(distances) <= lobes)
    return np.stack([weights[:-1], np.diff(weights, axis=0)], 1).astype(np.float32)


@intrinsic
def _filtered(typing: Any, signal: Any, at: Any, table: Any, row: Any, taps: Any, between: Any) -> Any:
    """`signal[at:][:taps] @ (weights + between * slopes)`, unchecked, and in one order on every processor."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        signal, at, table, row, taps, between = arguments
        vector, lane = ir.VectorType(ir.FloatType(), _LANES), ir.IntType(32)

        def load(position: int, array: Any, index: Any) -> Any:
            data = context.make_array(signature.args[position])(context, builder, array).data
            return builder.load(builder.bitcast(builder.gep(data, [index]), vector.as_pointer()), align=4)

        def shuffled(values: Any, lanes: list[int]) -> Any:
            return builder.shuffle_vector(values, values, ir.Constant(ir.VectorType(lane, len(lanes)), lanes))

        share = shuffled(builder.insert_element(ir.Constant(vector, None), between, lane(0)), [0] * _LANES)
        totals = cgutils.alloca_once_value(builder, ir.Constant(vector, None))
        with cgutils.for_range_slice(builder, taps.type(0), taps, taps.type(_LANES)) as (tap, _):
            first = builder.add(row, tap)
            weights = builder.fadd(load(2, table, first), builder.fmul(share, load(2, table, builder.add(first, taps))))
            product = builder.fmul(weights, load(0, signal, builder.add(at, tap)))
            builder.store(builder.fadd(builder.load(totals), product), totals)
        total = builder.load(totals)
        while (half := total.type.count // 2) > 0:
            total = builder.fadd(shuffled(total, [*range(half)]), shuffled(total, [*range(half, 2 * half)]))
        return builder.extract_element(total, lane(0))

    return types.float32(signal, types.intp, table, types.intp, types.intp, types.float32), emit


@kernel
def resample_signals(jobs: NDArray[Any], source: Any, target: Any, table: Any) -> None:
    for job in jobs:
        taps, channels, length, step = job.taps, job.channels, job.length, job.step * PHASES
        padded, given, made = np.zeros(length + taps, np.float32), source[job.source :], target[job.target :]
        for channel in range(channels):
            for index in range(length):
                padded[np.uint64(index + taps // 2 - 1)] = given[np.uint64(index * channels + channel)]
            for index in range(job.count):
                place = index * step
                whole = np.int64(place)
                at, row = min(whole // PHASES, length), whole % PHASES * 2 * taps
                made[np.uint64(index * channels + channel)] = _filtered(
                    padded, at, table, row, taps, np.float32(place - whole)
                )


RESAMPLE = Twins(resample_signals, "resample.cu", JOB)


def resample(share: Share, signals: Column, counts: Ints, steps: NDArray[np.float64], quality: float) -> Column:
    """FLOAT signals along their first axis, which are taken as silent beyond their ends."""
    shapes, table, jobs = signals.shapes.copy(), filter_table(quality), np.empty(len(signals), JOB)
    shapes[:, 0] = counts
    result = Column.empty(shapes, np.float32, signals.layout, signals.on_gpu)
    jobs["source"], jobs["target"], jobs["length"] = signals.starts, result.starts, signals.shapes[:, 0]
    jobs["count"], jobs["channels"], jobs["taps"], jobs["step"] = counts, shapes[:, 1:].prod(1), table.shape[2], steps
    RESAMPLE.run(share, jobs, result.sizes, signals.data, result.data, table)
    return result
