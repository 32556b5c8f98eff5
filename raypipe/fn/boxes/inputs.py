"""Reading boxes, points and labels."""

from collections.abc import Sequence

import numpy as np

from raypipe.batch.column import Column, Ints
from raypipe.fn.checks import require_equal
from raypipe.graph.call import Call


def width_of(call: Call, column: Column, allowed: Sequence[int] | None = None) -> int:
    """The last extent, which the samples must share."""
    if not column.ndim:
        raise ValueError("the input must have an axis of coordinates, but it holds scalars")
    widths = column.shapes[:, -1].tolist()
    if allowed is not None and not set(widths) <= set(allowed):
        expected = " or ".join(map(str, allowed))
        call.require(np.isin(widths, allowed), lambda row: f"it takes {expected} coordinates, not {widths[row]}.")
    if len(set(widths)) > 1:
        raise ValueError(f"the samples must agree in their number of coordinates, but have {sorted(set(widths))}")
    return widths[0]


def as_floats(column: Column) -> Column:
    if column.dtype.kind != "f":
        raise TypeError(f"relative coordinates are floats, not {column.dtype}")
    return column if column.dtype == np.float32 else column.holding(column.data.astype(np.float32))


def as_boxes(call: Call, column: Column, width: int = 4) -> Column:
    """With the shape (boxes, width). A flat list of coordinates is accepted too."""
    if column.ndim > 1:
        width_of(call, column, [width])
    else:
        call.require(column.sizes % width == 0, lambda row: f"{column.sizes[row]} values are no list of boxes.")
    if column.ndim == 2:
        return as_floats(column)
    return as_floats(column).reshaped(np.column_stack([column.sizes // width, np.full(len(column), width)]), "")


def check_labels(call: Call, labels: Column, counts: Ints) -> None:
    if labels.dtype.kind not in "iu" or not labels.ndim:
        raise TypeError(f"labels are lists of integers, not {labels.ndim}-D {labels.dtype}")
    require_equal(call, labels.sizes, counts, "there are {} label(s) for {} box(es).")
