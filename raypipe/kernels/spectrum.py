"""Short-time Fourier transforms, by OpenCV on the CPU and by cuFFT, with `spectrum.cu`, on the GPU.

A batch's frames are numbered end to end and transformed in blocks of one size, since a library may choose another
method, which rounds differently, for another count.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from raypipe.batch import gpu
from raypipe.batch.column import Array, Column, Ints, starts_of
from raypipe.jit import kernel, read_only
from raypipe.kernels.borders import Border, fold
from raypipe.kernels.cuda import Program, c_struct
from raypipe.kernels.twins import THREADS, Share, record

FRAME = record("signal", "length", "start")
"""Where the frame's signal lies, and where in it the frame starts, which may be before its beginning."""

PROGRAM = Program("spectrum.cu", (c_struct("Frame", FRAME),))

_CPU_BLOCK, _BLOCKS_PER_TASK, _GPU_BLOCK = 1 << 15, 32, 1 << 22


@kernel
def _cut(frames: NDArray[Any], source: Any, window: Any, border: int, block: Any) -> None:
    for number, frame in enumerate(frames):
        row, first = block[number], frame.signal + frame.start
        if 0 <= frame.start <= frame.length - len(window):
            for index in range(len(window)):
                row[index] = source[np.uint64(first + index)] * window[index]
        else:
            for index in range(len(window)):
                place = frame.start + index
                place = place if 0 <= place < frame.length else fold(place, frame.length, border)
                row[index] = source[frame.signal + place] * window[index] if place >= 0 else 0


@kernel
def _measure(packed: Any, power: int, target: Any) -> None:
    """OpenCV leaves out the imaginary parts of the first bin and, for an even size, the last, which are zero."""
    size = packed.shape[1]
    for number in range(len(target)):
        parts, bins = packed[number], target[number]
        bins[size // 2], bins[0] = parts[size - 1] * parts[size - 1], parts[0] * parts[0]
        for index in range((size - 1) // 2):
            real, imaginary = parts[np.uint64(2 * index + 1)], parts[np.uint64(2 * index + 2)]
            bins[np.uint64(index + 1)] = real * real + imaginary * imaginary
        if power == 1:
            for index in range(len(bins)):
                bins[index] = np.sqrt(bins[index])


def frames_of(signals: Column, counts: Ints, step: int, lead: int) -> NDArray[Any]:
    frames = np.empty(int(counts.sum()), FRAME)
    frames["signal"], frames["length"] = signals.starts.repeat(counts), signals.sizes.repeat(counts)
    frames["start"] = (np.arange(len(frames)) - starts_of(counts).repeat(counts)) * step - lead
    return frames


def transform(
    share: Share,
    frames: NDArray[Any],
    source: Array,
    window: Array,
    border: Border,
    size: int,
    power: int,
    target: Array,
) -> None:
    """Fill `target` with the `size // 2 + 1` magnitudes of each frame, to the `power`."""
    bins = target.reshape(len(frames), size // 2 + 1)
    if not isinstance(source, np.ndarray):
        _transform_on_gpu(frames, source, window, border, size, power, bins)
        return
    import cv2

    rows, source, window = max(2, _CPU_BLOCK // size), read_only(source), read_only(window)

    code = border.value

    def work(begin: int) -> None:
        block, packed = np.zeros((rows, size), np.float32), np.empty((rows, size), np.float32)
        for first in range(begin, min(len(frames), begin + rows * _BLOCKS_PER_TASK), rows):
            _cut(frames[first : first + rows], source, window, code, block)
            _measure(cv2.dft(block, packed, cv2.DFT_ROWS), power, bins[first : first + rows])

    share(work, range(0, len(frames), rows * _BLOCKS_PER_TASK))


def _transform_on_gpu(
    frames: NDArray[Any], source: Array, window: Array, border: Border, size: int, power: int, bins: Array
) -> None:
    cupy, rows, weights = gpu.cupy(), max(1, _GPU_BLOCK // size), gpu.upload(window)
    block = cupy.zeros((rows, size), np.float32)
    for first in range(0, len(frames), rows):
        own = frames[first : first + rows]
        arguments = gpu.upload(own), source, weights, len(window), border.value, block, size
        PROGRAM.launch("cut", (len(own),), THREADS, *arguments)
        spectra = cupy.ascontiguousarray(cupy.fft.rfft(block)).view(np.float32)
        PROGRAM.launch("measure", (len(own),), THREADS, spectra, bins.shape[1], power, bins[first : first + rows])
