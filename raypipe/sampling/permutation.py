"""Random permutations that can be read at any position without a table."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from raypipe.jit import kernel
from raypipe.sampling.rng import random_bits

Ints: TypeAlias = NDArray[np.int64]

_ROUNDS, _FOLDS = 8, 4
_MIN_HALF_BITS = 3  # a network on fewer bits favours some permutations

pass_key = random_bits
"""The key of an epoch's n-th pass over the data."""


@kernel
def permute(index: int, size: int, key: np.uint64) -> int:
    """A Feistel network permutes the next even power of two; results past `size` go through it again."""
    half = _MIN_HALF_BITS
    while 1 << 2 * half < size:
        half += 1
    mask = (1 << half) - 1
    while True:
        left, right = index >> half, index & mask
        for round_number in range(_ROUNDS):
            noise = random_bits(key, right * _ROUNDS + round_number) & np.uint64(mask)
            left, right = right, left ^ np.int64(noise)  # type: ignore[assignment]
        index = left << half | right
        if index < size:
            return index


@kernel
def shuffle(positions: Ints, size: int, epoch_key: np.uint64) -> Ints:
    """Each pass of `size` positions is permuted in its own way."""
    keys = np.empty_like(positions)
    for row in range(len(positions)):
        turn, index = divmod(positions[row], size)
        keys[row] = turn * size + permute(index, size, pass_key(epoch_key, turn))
    return keys


@kernel
def part_of(starts: Ints, values: Ints) -> Ints:
    """The last of `starts` that each value has reached. Unlike NumPy's search, it has no branch to mispredict."""
    parts, width = np.zeros(len(values), np.int64), len(starts)
    while width > 1:
        half, width = width // 2, width - width // 2
        for row in range(len(values)):
            parts[row] += half * (starts[parts[row] + half] <= values[row])
    return parts


@kernel
def shuffle_within(positions: Ints, bounds: Ints, key: np.uint64) -> Ints:
    """Each position stays between the two `bounds` around it.

    Rows of tables come by the million, so in place of `permute` it multiplies and folds, which is also one to one.
    """
    places, parts, first = np.empty_like(positions), part_of(bounds, positions), 0
    while first < len(positions):
        last, low, size = first, bounds[parts[first]], bounds[parts[first] + 1] - bounds[parts[first]]
        bits, part_key = 2 * _MIN_HALF_BITS, random_bits(key, parts[first])
        while 1 << bits < size:
            bits += 1
        factors = np.array([random_bits(part_key, number) >> np.uint64(1) for number in range(2 * _FOLDS)], np.int64)
        while last < len(positions) and parts[last] == parts[first]:
            index = positions[last] - low
            while True:
                for fold in range(_FOLDS):
                    index = (index * (factors[2 * fold] | 1) + factors[2 * fold + 1]) & (1 << bits) - 1
                    index ^= index >> bits // 2
                if index < size:
                    break
            places[last], last = low + index, last + 1
        first = last
    return places
