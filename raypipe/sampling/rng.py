"""Random numbers that are addressed by a key, so that no worker's history can affect them."""

import hashlib

import numpy as np
from numpy.typing import NDArray

from raypipe.jit import kernel

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def make_key(*parts: int | str) -> np.uint64:
    digest = hashlib.blake2b("/".join(map(str, parts)).encode(), digest_size=8).digest()
    return np.uint64(int.from_bytes(digest, "little"))


@kernel
def random_bits(key: np.uint64, counter: int | np.uint64) -> np.uint64:
    """Output number `counter` of the SplitMix64 generator that starts at `key`."""
    bits = key + (np.uint64(counter) + np.uint64(1)) * _GOLDEN
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@kernel
def uniform(key: np.uint64, samples: NDArray[np.int64], counts: NDArray[np.int64]) -> NDArray[np.float64]:
    """`counts[i]` numbers in [0, 1) from the stream of `samples[i]`, end to end."""
    draws = np.empty(counts.sum())
    filled = 0
    for row in range(len(samples)):
        stream = random_bits(key, samples[row])
        for counter in range(counts[row]):
            draws[filled] = (random_bits(stream, counter) >> np.uint64(11)) * 2.0**-53
            filled += 1
    return draws


def generator(key: np.uint64, sample: int) -> np.random.Generator:
    return np.random.Generator(np.random.PCG64([int(key), sample]))
