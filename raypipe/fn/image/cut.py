"""Copy and fill boxes of ragged tensors, in one launch for the batch."""

from typing import Any

import numpy as np

from raypipe.batch.column import Column, Ints, array_module
from raypipe.fn.cast import convert
from raypipe.fn.checks import require_room
from raypipe.graph.call import Call
from raypipe.kernels import window
from raypipe.kernels.borders import Border
from raypipe.kernels.twins import as_bits, plain

_NO_FILL = np.zeros((1, 1))


def cut(
    call: Call, column: Column, anchor: Ints, shape: Ints, border: Border = Border.CONSTANT, fills: Any = _NO_FILL
) -> Column:
    """`fills` has one row, or one for each sample; and one column, or one for each channel."""
    require_room(call, shape, column.dtype)
    if border != Border.CONSTANT:
        call.require((column.sizes > 0) | (shape == 0).any(1), lambda row: "it is empty, so it has no edge to repeat.")
    result = Column.empty(shape, column.dtype, column.layout, column.on_gpu)
    _copy_boxes(call, column, anchor, result, np.zeros(shape.shape, np.int64), shape, border, fills)
    return result


def copy_rows(call: Call, source: Column, target: Column) -> None:
    origin = np.zeros(source.shapes.shape, np.int64)
    _copy_boxes(call, source, origin, target, origin, source.shapes, Border.CONSTANT, _NO_FILL)


def fill_boxes(call: Call, target: Column, corner: Ints, shape: Ints, fills: Any) -> None:
    """Write a box inside each sample of `target`, which must be the caller's own."""
    nothing = shape.copy()
    nothing[:, 0] = 0  # from an empty source, all is border
    source, origin = Column(target.data, nothing, target.starts), np.zeros(shape.shape, np.int64)
    _copy_boxes(call, source, origin, target, corner, shape, Border.CONSTANT, fills)


def truncated(column: Column, dtype: np.dtype[Any]) -> Column:
    """Where an operator only moves data, DALI turns floats into integers by dropping the fraction."""
    if column.dtype == dtype:
        return column
    column = column.packed()
    drops = column.dtype.kind == "f" and dtype.kind in "iu"
    return column.with_data(convert(array_module(column.data).trunc(column.data) if drops else column.data, dtype))


def _copy_boxes(
    call: Call, source: Column, anchor: Ints, target: Column, corner: Ints, shape: Ints, border: Border, fills: Any
) -> None:
    if target.ndim > window.MOST_AXES:
        raise ValueError(f"the input has {target.ndim} dimensions, and at most {window.MOST_AXES} are supported")
    count, axis = fills.shape[1], -1
    if count != 1:
        if (axis := target.layout.find("C")) < 0:
            raise ValueError(f"there are {count} fill values, but the layout {target.layout!r} has no channels")
        if (channels := target.shapes[:, axis].max(initial=0)) > count:
            raise ValueError(f"there are {count} fill values for {channels} channels")
    first_fills = np.arange(len(shape)) * count if len(fills) > 1 else np.zeros(len(shape), np.int64)
    reads, writes = plain(source.starts, source.shapes, anchor), plain(target.starts, target.shapes, corner)
    jobs, items = window.make_jobs(reads, writes, shape.copy(), int(border), (first_fills, axis))
    if fills is _NO_FILL:
        values = np.zeros(1, target.dtype)
    else:
        with np.errstate(all="ignore"):  # as in DALI, 2.6 gives the byte 2, and -1 gives 255
            values = (fills.astype(np.int64) if target.dtype.kind in "iu" else fills).astype(target.dtype)
    window.WINDOWS.run(call.replica.share, jobs, items, as_bits(source.data), as_bits(target.data), as_bits(values))
