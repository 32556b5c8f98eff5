"""What an input's axes mean."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from raypipe.batch.column import Column, Ints, starts_of

CHANNELS_LAST: Sequence[str] = ("HWC", "FHWC", "DHWC", "FDHWC")
IMAGES_AND_VIDEOS = ("HW", "HWC", "FHWC", "CHW", "FHW", "FCHW")


def with_layout(column: Column, allowed: Sequence[str]) -> Column:
    """An input that has no layout gets the first allowed one with as many axes."""
    if column.layout in allowed:
        return column
    layout = next((layout for layout in allowed if len(layout) == column.ndim), "")
    if column.layout or not layout:
        hint = ". Files must be decoded first" if column.ndim == 1 else ""
        raise ValueError(
            f"the input has {column.ndim} dimension(s) and layout {column.layout!r}, "
            f"but must be one of {', '.join(allowed)}{hint}"
        )
    return replace(column, layout=layout)


def extents(column: Column, letters: str) -> Ints:
    """Each sample's extent along the named axes. One that the layout lacks counts as 1."""
    padded = np.empty((len(column), column.ndim + 1), np.int64)
    padded[:, :-1], padded[:, -1] = column.shapes, 1
    return padded.take([column.layout.find(letter) for letter in letters], 1)


def split_leading(column: Column, count: int) -> tuple[Column, Ints]:
    """A sample for each entry of the first `count` axes, without a copy; and the row that each came from."""
    if not count:
        return column, np.arange(len(column))
    rows, numbers = numbered(column.shapes[:, :count].prod(1))
    shapes = column.shapes[rows, count:]
    return Column(column.data, shapes, column.starts[rows] + numbers * shapes.prod(1), column.layout[count:]), rows


def numbered(counts: Ints) -> tuple[Ints, Ints]:
    """For rows with so many parts: each part's row, and its number within that row."""
    rows = np.repeat(np.arange(len(counts)), counts)
    return rows, np.arange(len(rows)) - starts_of(counts)[rows]
