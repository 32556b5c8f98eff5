"""Count the values of an image, and replace them through tables. `lookup.cu` is the twin."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from raypipe.jit import kernel
from raypipe.kernels.twins import Twins, record

LEVELS = 256

JOB = record("source", "target", "pixels", "channels", "table", "entries")
"""Channel `c` has its table at `table + c * entries`. A value that is out of range takes the last entry."""


@kernel
def look_up(jobs: NDArray[Any], source: Any, target: Any, tables: Any) -> None:
    for job in jobs:
        given, made, table = source[job.source :], target[job.target :], tables[job.table :]
        channels, entries = job.channels, job.entries
        whole_range = source.itemsize == 1 and entries >= LEVELS and np.iinfo(source.dtype).min == 0
        if whole_range and channels == 1:
            for pixel in range(job.pixels):
                made[pixel] = table[given[pixel]]
        elif whole_range and channels == 3:
            second, third = table[entries:], table[2 * entries :]
            for pixel in range(job.pixels):
                values = table[given[3 * pixel]], second[given[3 * pixel + 1]], third[given[3 * pixel + 2]]
                made[3 * pixel], made[3 * pixel + 1], made[3 * pixel + 2] = values
        else:
            for pixel in range(job.pixels):
                for channel in range(channels):
                    entry = min(np.uint64(np.int64(given[pixel * channels + channel])), np.uint64(entries - 1))
                    made[pixel * channels + channel] = table[channel * entries + np.int64(entry)]


@kernel
def count_levels(jobs: NDArray[Any], source: Any, counts: Any) -> None:
    """Add each channel's histogram of bytes to its table."""
    for job in jobs:
        given, own, channels = source[job.source :], counts[job.table :], job.channels
        if channels == 3:
            second, third = own[LEVELS:], own[2 * LEVELS :]
            for pixel in range(job.pixels):
                own[given[3 * pixel]] += 1
                second[given[3 * pixel + 1]] += 1
                third[given[3 * pixel + 2]] += 1
        else:
            for channel in range(channels):
                own = counts[job.table + channel * LEVELS :]
                for pixel in range(job.pixels):
                    own[given[np.uint64(pixel * channels + channel)]] += 1


@kernel
def equalising_tables(histograms: NDArray[np.int32]) -> NDArray[np.uint8]:
    """For each histogram, the table that makes it flat. A channel with one value stays as it is."""
    tables = np.zeros(histograms.shape, np.uint8)
    for row, counts in enumerate(histograms):
        darkest = 0
        while darkest < LEVELS - 1 and not counts[darkest]:
            darkest += 1
        others, seen = counts.sum() - counts[darkest], 0
        if not others:
            tables[row, darkest] = darkest
            continue
        scale = np.float32(LEVELS - 1) / np.float32(others)
        for level in range(darkest + 1, LEVELS):
            seen += counts[level]
            tables[row, level] = np.rint(np.float32(seen) * scale)
    return tables


LOOK_UP, COUNT = Twins(look_up, "lookup.cu", JOB), Twins(count_levels, "lookup.cu", JOB)
