"""Add normal noise, by the Box-Muller transform of each sample's own random stream. `noise.cu` is its twin."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from raypipe.jit import kernel
from raypipe.kernels.simd import put
from raypipe.kernels.twins import Twins, record
from raypipe.sampling.rng import random_bits

JOB = record("source", "target", "count", "sample", key=np.uint64, mean=np.float32, stddev=np.float32)

_PAIRS = 256
_LOG = tuple(np.float32(2 / (2 * k + 1)) for k in range(5))
_SINE = tuple(np.float32((-1) ** k / math.factorial(2 * k + 1)) for k in range(7))
_COSINE = tuple(np.float32((-1) ** k / math.factorial(2 * k)) for k in range(7))
_ROOT_HALF = int(np.float32(0.5**0.5).view(np.int32))


@kernel
def _series(terms: Any, x: Any) -> Any:
    total = np.float32(0)
    for index in range(len(terms) - 1, -1, -1):
        total = total * x + terms[index]
    return total


@kernel
def _normal_pair(bits: Any) -> Any:
    """With series in place of the maths library, which does not vectorise and differs between processors."""
    chance = (np.float32(np.int32(bits >> np.uint64(33))) + np.float32(0.5)) * np.float32(2.0**-31)
    pattern = np.float32(chance).view(np.int32)
    exponent = np.int32(pattern - _ROOT_HALF) >> 23
    mantissa = np.int32(pattern - (exponent << 23)).view(np.float32)
    ratio = (mantissa - np.float32(1)) / (mantissa + np.float32(1))
    log = np.float32(np.int32(exponent)) * np.float32(math.log(2)) + ratio * _series(_LOG, ratio * ratio)
    radius, angle = np.sqrt(np.float32(-2) * log), np.float32(np.int32(bits)) * np.float32(math.pi * 2.0**-32)
    radius = -radius if bits >> np.uint64(32) & np.uint64(1) else radius  # the angle covers half a turn
    return radius * _series(_COSINE, angle * angle), radius * (angle * _series(_SINE, angle * angle))


@kernel
def add_noise(jobs: NDArray[Any], source: Any, target: Any) -> None:
    normals = np.empty(2 * _PAIRS, np.float32)
    for job in jobs:
        stream, mean, stddev = random_bits(job.key, job.sample), job.mean, job.stddev
        for start in range(0, job.count, 2 * _PAIRS):
            count, given, made = (
                min(2 * _PAIRS, job.count - start),
                source[job.source + start :],
                target[job.target + start :],
            )
            for pair in range((count + 1) // 2):
                normals[2 * pair], normals[2 * pair + 1] = _normal_pair(random_bits(stream, start // 2 + pair))
            for index in range(count):
                put(made, index, np.float32(given[index]) + (mean + stddev * normals[index]))


NOISE = Twins(add_noise, "noise.cu", JOB)
