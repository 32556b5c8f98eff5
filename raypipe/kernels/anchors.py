"""Match boxes with anchors, as SSD does."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from raypipe.batch.column import Ints
from raypipe.jit import kernel

Floats = NDArray[np.float32]


@kernel
def _match(boxes: Floats, sides: Floats, overlaps: Floats, best: Floats, owners: NDArray[np.int32]) -> None:
    """Find each anchor's best box and their IoU. A box's own best anchor is always its. Ties go to the last."""
    lefts, tops, rights, bottoms, areas = sides[0], sides[1], sides[2], sides[3], sides[4]
    ranks, zero = overlaps.view(np.int32), np.float32(0)  # floats from zero up sort as their bits, which vectorise
    best[:] = 0
    for number in range(len(boxes) // 4):
        left, top, right, bottom = boxes[4 * number : 4 * number + 4]
        area, highest, favourite = (right - left) * (bottom - top), np.int32(0), np.int32(0)
        for index in range(len(overlaps)):
            width = max(zero, min(right, rights[index]) - max(left, lefts[index]))
            shared = width * max(zero, min(bottom, bottoms[index]) - max(top, tops[index]))
            overlap = shared / (area + areas[index] - shared)
            overlaps[index] = overlap if overlap > 0 else zero
        for index in range(len(overlaps)):
            highest = max(highest, ranks[index])
        for index in range(len(overlaps)):
            favourite = max(favourite, np.int32(index) if ranks[index] == highest else np.int32(0))
        overlaps[favourite] = 2
        for index in range(len(overlaps)):
            overlap, held, owner = overlaps[index], best[index], owners[index]
            best[index], owners[index] = max(overlap, held), np.int32(number) if overlap >= held else owner


@kernel
def encode(
    boxes: Floats,
    box_starts: Ints,
    labels: Any,
    label_starts: Ints,
    counts: Ints,
    sides: Floats,
    criteria: np.float32,
    offsets: Floats,
    codes: Floats,
    classes: NDArray[np.int32],
) -> None:
    """Write over the `codes` and `classes` of the anchors that are matched.

    `sides` has the anchors' lefts, tops, rights, bottoms and areas. `offsets` is empty, or holds means and deviations.
    """
    count, half = sides.shape[1], np.float32(0.5)
    overlaps, best, owners = np.empty(count, np.float32), np.empty(count, np.float32), np.zeros(count, np.int32)
    for row in range(len(counts)):
        own = boxes[box_starts[row] : box_starts[row] + 4 * counts[row]]
        _match(own, sides, overlaps, best, owners)
        for index in range(count):
            if best[index] <= criteria:
                continue
            classes[row, index] = labels[label_starts[row] + owners[index]]
            for axis in range(2):
                low, high = own[4 * owners[index] + axis], own[4 * owners[index] + axis + 2]
                centre, extent = half * (low + high), high - low
                if len(offsets):
                    low, high = sides[axis, index], sides[axis + 2, index]
                    centre = ((centre - half * (low + high)) / (high - low) - offsets[0, axis]) / offsets[1, axis]
                    extent = (np.log(extent / (high - low)) - offsets[0, axis + 2]) / offsets[1, axis + 2]
                codes[row, index, axis], codes[row, index, axis + 2] = centre, extent
