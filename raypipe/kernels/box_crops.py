"""Search for a random window that overlaps a sample's boxes well enough."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from raypipe.batch.column import Ints
from raypipe.jit import kernel
from raypipe.kernels.distributions import draw
from raypipe.sampling.rng import random_bits

Floats = NDArray[np.float64]

_DRAWS_PER_ATTEMPT = 8


class Rules(NamedTuple):
    thresholds: Floats
    """One is drawn for each round of attempts. NaN stands for not cropping."""
    least_scale: float
    most_scale: float
    ratios: Floats
    """The least and the most, for x/y, x/z and y/z."""
    by_iou: bool
    needs_all_boxes: bool
    least_inside: float
    """The share of a box that must be in the window for it to stay. If negative, its centre must be."""
    attempts_per_round: int
    attempts: int


@kernel
def _draw_extents(stream: np.uint64, counter: int, rules: Rules, image: Floats, window: Floats) -> bool:
    """False if they break a range of aspect ratios. A ratio that has one value is imposed, by shrinking."""
    ndim, longest, imposed = len(image), 0.0, 0.0
    for axis in range(ndim):
        scale = rules.least_scale + (rules.most_scale - rules.least_scale) * draw(stream, counter + axis)
        window[1, axis] = scale * image[axis]
        longest = max(longest, window[1, axis])
    for one in range(ndim):
        for other in range(one + 1, ndim):
            if rules.ratios[one + other - 1, 0] == rules.ratios[one + other - 1, 1]:
                window[1, other] = window[1, one] / rules.ratios[one + other - 1, 0]
        imposed = max(imposed, window[1, one])
    for one in range(ndim):
        for other in range(one + 1, ndim):
            ratio, pair = window[1, one] / window[1, other], one + other - 1
            if not rules.ratios[pair, 0] * (1 - 1e-6) <= ratio <= rules.ratios[pair, 1] * (1 + 1e-6):
                return False
    for axis in range(ndim):
        window[1, axis] *= longest / imposed / image[axis]
    return True


@kernel
def _assess(boxes: Any, rules: Rules, window: Floats, kept: NDArray[np.bool_]) -> tuple[float, bool]:
    """The overlap that counts, and whether any box stays. `kept` is told which."""
    ndim, least, most, volume, keeps_any = window.shape[1], np.inf, 0.0, 1.0, False
    for axis in range(ndim):
        volume *= window[1, axis]
    for index in range(len(boxes)):
        own, shared, holds_centre = 1.0, 1.0, True
        for axis in range(ndim):
            low, high, start = boxes[index, axis], boxes[index, ndim + axis], window[0, axis]
            end = start + window[1, axis]
            own *= np.float64(high) - low
            shared *= max(0.0, min(high, end) - max(low, start))
            holds_centre &= start <= (low + high) / 2 < end
        overlap = shared / (own + volume - shared if rules.by_iou else own) if shared > 0 else 0.0
        least, most = min(least, overlap), max(most, overlap)
        kept[index] = holds_centre if rules.least_inside < 0 else shared > 0 and shared >= rules.least_inside * own
        keeps_any |= kept[index]
    return least if rules.needs_all_boxes else most, keeps_any


@kernel
def _search(
    stream: np.uint64,
    boxes: Any,
    rules: Rules,
    image: Floats,
    fixed: Floats,
    best: Floats,
    window: Floats,
    kept: NDArray[np.bool_],
) -> tuple[bool, bool]:
    """Leave a start and an extent in `best`. The results are whether it is valid, and whether it crops."""
    best_overlap, attempt = -1.0, 0
    while attempt < rules.attempts:
        threshold = rules.thresholds[int(draw(stream, attempt * _DRAWS_PER_ATTEMPT) * len(rules.thresholds))]
        if np.isnan(threshold):
            return True, False
        for _ in range(rules.attempts_per_round):
            counter, attempt = attempt * _DRAWS_PER_ATTEMPT + 1, attempt + 1
            if not len(fixed) and not _draw_extents(stream, counter + 3, rules, image, window):
                continue
            for axis in range(len(image)):
                place = draw(stream, counter + axis)
                if len(fixed):
                    slack = image[axis] - fixed[axis]
                    start = np.floor(place * (abs(slack) + 1)) + min(0.0, slack)
                    window[0, axis], window[1, axis] = start / image[axis], fixed[axis] / image[axis]
                else:
                    window[0, axis] = place * (1 - window[1, axis])
            overlap, keeps_any = _assess(boxes, rules, window, kept)
            is_valid = not len(boxes) or (overlap >= threshold and keeps_any)
            if is_valid or overlap > best_overlap:
                best_overlap = overlap
                for axis in range(len(image)):
                    best[0, axis], best[1, axis] = window[0, axis], window[1, axis]
            if is_valid:
                return True, True
    return False, best_overlap >= 0


@kernel
def crop_boxes(
    key: np.uint64, samples: Ints, boxes: Any, counts: Ints, rules: Rules, images: Floats, fixed: Floats
) -> tuple[Floats, NDArray[np.bool_], NDArray[np.bool_], Ints]:
    """Move the samples' `boxes`, which are starts then ends, into their windows. `fixed` may have no columns.

    The results are the windows, whether each is valid, which boxes stay, and how many do in each sample.
    """
    ndim, first = images.shape[1], 0
    windows, window = np.empty((len(counts), 2, ndim)), np.empty((2, ndim))
    are_valid, kept, remaining = np.empty(len(counts), np.bool_), np.empty(len(boxes), np.bool_), counts.copy()
    for row, count in enumerate(counts):
        own, own_kept, best, first = (
            boxes[first : first + count],
            kept[first : first + count],
            windows[row],
            first + count,
        )
        stream = random_bits(key, samples[row])
        are_valid[row], crops = _search(stream, own, rules, images[row], fixed[row], best, window, own_kept)
        if not crops:
            best[0], best[1], own_kept[:] = 0, 1, True
            continue
        _assess(own, rules, best, own_kept)
        remaining[row] = own_kept.sum()
        for index in range(count):
            for side in range(2 * ndim):
                own[index, side] = min(max((own[index, side] - best[0, side % ndim]) / best[1, side % ndim], 0.0), 1.0)
    return windows, are_valid, kept, remaining
