"""Turn each sample's random stream into numbers of a given distribution."""

import numpy as np
from numpy.typing import NDArray

from raypipe.batch.column import Ints, allocate
from raypipe.jit import kernel
from raypipe.sampling.rng import random_bits

_PIECE = 1 << 15


@kernel
def draw(stream: np.uint64, counter: int) -> float:
    """The number in [0, 1) that `rng.uniform` gives at this place."""
    return float(np.int64(random_bits(stream, counter) >> np.uint64(11))) * 2.0**-53


@kernel
def fill_range(
    target: NDArray[np.floating], key: np.uint64, samples: Ints, counts: Ints, bounds: NDArray[np.floating]
) -> None:
    filled = 0
    for row, count in enumerate(counts):
        stream, low, high, made = random_bits(key, samples[row]), bounds[row, 0], bounds[row, 1], target[filled:]
        last = np.nextafter(high, low)
        for index in range(count):
            value = target.dtype.type(low + draw(stream, index) * (high - low))
            made[index] = value if value < last else last
        filled += count


@kernel
def fill_coins(
    target: NDArray[np.int32], key: np.uint64, samples: Ints, counts: Ints, chances: NDArray[np.float64]
) -> None:
    filled = 0
    for row, count in enumerate(counts):
        stream, chance, made = random_bits(key, samples[row]), chances[row], target[filled:]
        for index in range(count):
            made[index] = draw(stream, index) < chance
        filled += count


@kernel
def _fill_polar(
    chances: NDArray[np.floating], angles: NDArray[np.floating], key: np.uint64, samples: Ints, counts: Ints
) -> None:
    filled = 0
    for row, count in enumerate(counts):
        stream, own_chances, own_angles = random_bits(key, samples[row]), chances[filled:], angles[filled:]
        for index in range(count):
            bits = random_bits(stream, index)
            own_chances[index] = (np.int64(bits >> np.uint64(28)) + 0.5) * 2.0**-36
            own_angles[index] = np.int64(bits & np.uint64(0xFFFFFFF)) * (np.pi * 2.0**-27)
        filled += count


def standard_normal(key: np.uint64, samples: Ints, counts: Ints, dtype: np.dtype[np.floating]) -> NDArray[np.floating]:
    """The Box-Muller transform, with NumPy's vectorised logarithm and cosine."""
    radii, angles = (allocate(int(counts.sum()), dtype) for _ in range(2))
    _fill_polar(radii, angles, key, samples, counts)
    for first in range(0, len(radii), _PIECE):
        radius, angle = radii[first : first + _PIECE], angles[first : first + _PIECE]
        np.log(radius, out=radius)
        radius *= -2
        np.sqrt(radius, out=radius)
        radius *= np.cos(angle, out=angle)
    return radii


@kernel
def stretched(
    values: NDArray[np.floating], counts: Ints, scales: NDArray[np.floating], shifts: NDArray[np.floating]
) -> NDArray[np.floating]:
    """Scale and shift each sample's values in place."""
    filled = 0
    for row, count in enumerate(counts):
        own, scale, shift = values[filled:], scales[row], shifts[row]
        for index in range(count):
            own[index] = own[index] * scale + shift
        filled += count
    return values


@kernel
def _gamma(stream: np.uint64, counter: int, shape: float) -> tuple[float, int]:
    """Marsaglia and Tsang's method, for a shape of at least 1. Also the stream's next unused place."""
    offset = shape - 1 / 3
    while True:
        x, y, chance = 2 * draw(stream, counter) - 1, 2 * draw(stream, counter + 1) - 1, draw(stream, counter + 2)
        square, counter = x * x + y * y, counter + 3
        if not 0 < square < 1:
            continue
        normal = x * np.sqrt(-2 * np.log(square) / square)
        cube = (1 + normal / np.sqrt(9 * offset)) ** 3
        if cube > 0 and (
            chance < 1 - 0.0331 * normal**4 or np.log(chance) < normal**2 / 2 + offset * (1 - cube + np.log(cube))
        ):
            return offset * cube, counter


@kernel
def _log_power(stream: np.uint64, counter: int, shape: float) -> float:
    """The logarithm of a uniform number to the power of 1 / shape, which a small shape would make underflow."""
    return np.log(1 - draw(stream, counter)) / shape


@kernel
def _beta(stream: np.uint64, alpha: float, beta: float) -> float:
    counter = 0
    while alpha <= 1 and beta <= 1:  # Jöhnk's method
        left, right = _log_power(stream, counter, alpha), _log_power(stream, counter + 1, beta)
        ratio, counter = np.exp(-abs(left - right)), counter + 2
        if np.exp(max(left, right)) * (1 + ratio) <= 1:
            return (1 if left > right else ratio) / (1 + ratio)
    left, counter = _gamma(stream, 1, alpha + (alpha < 1))
    right, counter = _gamma(stream, counter, beta + (beta < 1))
    if alpha < 1:
        left *= np.exp(_log_power(stream, 0, alpha))
    elif beta < 1:
        right *= np.exp(_log_power(stream, 0, beta))
    return left / (left + right)


@kernel
def fill_beta(
    target: NDArray[np.floating], key: np.uint64, samples: Ints, counts: Ints, shapes: NDArray[np.float64]
) -> None:
    filled = 0
    for row, count in enumerate(counts):
        stream = random_bits(key, samples[row])
        for index in range(count):
            target[filled + index] = _beta(random_bits(stream, index), shapes[row, 0], shapes[row, 1])
        filled += count


@kernel
def pick_evenly(key: np.uint64, samples: Ints, counts: Ints, options: Ints, firsts: Ints) -> Ints:
    """For each sample, numbers from `firsts` up to `firsts + options`."""
    picks, filled = np.empty(counts.sum(), np.int64), 0
    for row, count in enumerate(counts):
        stream, made, first, width = random_bits(key, samples[row]), picks[filled:], firsts[row], options[row]
        for index in range(count):
            made[index] = first + np.int64(draw(stream, index) * width)
        filled += count
    return picks


@kernel
def pick_by_weight(
    key: np.uint64, samples: Ints, counts: Ints, options: Ints, weights: NDArray[np.float64], starts: Ints
) -> tuple[Ints, NDArray[np.bool_]]:
    """Also whether each sample's weights are probabilities."""
    picks, filled, are_valid = np.zeros(counts.sum(), np.int64), 0, np.empty(len(counts), np.bool_)
    for row, count in enumerate(counts):
        stream, own = random_bits(key, samples[row]), weights[starts[row] : starts[row] + options[row]]
        ends = np.cumsum(own)
        are_valid[row] = abs(ends[-1] - 1) < 1e-4 and own.min() >= 0
        for index in range(count if are_valid[row] else 0):
            place, first, width = draw(stream, index) * ends[-1], 0, len(ends)
            while width > 1:  # a binary search without branches, which random numbers would defeat
                half = width // 2
                first, width = first + half * (ends[first + half - 1] <= place), width - half
            picks[filled + index] = first
        filled += count
    return picks, are_valid
