"""Simple passes over signals. `waveform.cu` is the twin of `emphasise`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from raypipe.batch.column import Ints
from raypipe.jit import kernel
from raypipe.kernels.twins import Twins, record

JOB = record("source", "target", "count", "border", coefficient=np.float64)
"""`border` is the element that stands before the first, or -1 for silence."""


@kernel
def emphasise(jobs: NDArray[Any], source: Any, target: Any) -> None:
    for job in jobs:
        given, made, coefficient = source[job.source :], target[job.target :], np.float32(job.coefficient)
        if job.count:
            before = np.float32(given[min(job.border, job.count - 1)] if job.border >= 0 else 0)
            made[0] = np.float32(given[0]) - coefficient * before
        for index in range(job.count - 1):
            made[np.uint64(index + 1)] = np.float32(given[np.uint64(index + 1)]) - coefficient * np.float32(
                given[index]
            )


EMPHASISE = Twins(emphasise, "waveform.cu", JOB)


@kernel
def mix_down(channels: NDArray[np.float32]) -> NDArray[np.float32]:
    mixed, weight = np.zeros(len(channels), np.float32), np.float32(1 / channels.shape[1])
    for channel in range(channels.shape[1]):
        for index in range(len(mixed)):
            mixed[index] += weight * channels[index, channel]
    return mixed


@kernel
def find_sound(source: Any, starts: Ints, sizes: Ints, window: int, ratios: Any, references: Any) -> NDArray[np.int32]:
    """The first element and the length of what lies in windows whose mean square reaches a ratio of a reference."""
    regions, energies = np.zeros((2, len(sizes)), np.int32), np.empty(sizes.max(), np.float32)
    ranks = energies.view(np.int32)  # floats from zero up sort as their bits, which vectorise
    for row, size in enumerate(sizes):
        signal, width, energy = source[starts[row] : starts[row] + size], min(window, size), 0.0
        for index in range(width):
            energy += np.float64(signal[index]) ** 2
            energies[index] = energy
        for index in range(size - width):
            energy += np.float64(signal[np.uint64(index + width)]) ** 2 - np.float64(signal[index]) ** 2
            energies[np.uint64(index + width)] = energy
        highest = np.int32(0)
        for index in range(size):
            highest = max(highest, ranks[index])
        threshold = ratios[row] * (references[row] * width if references[row] else np.int32(highest).view(np.float32))
        first, last = 0, size - 1
        while first < size and not energies[first] >= threshold:
            first += 1
        while last > first and not energies[last] >= threshold:
            last -= 1
        if first < size:
            regions[0, row] = max(0, first - width + 1)
            regions[1, row] = last + 1 - regions[0, row]
    return regions
