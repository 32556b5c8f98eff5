"""`fn.erase`."""

from collections.abc import Sequence
from dataclasses import field
from typing import Any

import numpy as np

from raypipe.batch.column import Column, Ints
from raypipe.fn.checks import argument_column
from raypipe.fn.image.arguments import Numbers
from raypipe.fn.image.axes import AlongAxes
from raypipe.fn.image.cut import copy_rows, fill_boxes
from raypipe.graph.call import Call
from raypipe.graph.node import DataNode
from raypipe.graph.operator import expose, operator
from raypipe.jit import brief_kernel
from raypipe.kernels.twins import plain


@brief_kernel
def _boxes(whole: Any, axes: Any, lists: Any, forms: tuple[bool, ...]) -> tuple[Ints, Ints, Any]:
    (anchors, shapes), (anchor_is_share, shape_is_share, centred) = lists, forms
    corner, size, valid = np.zeros(whole.shape, np.int64), whole.copy(), np.ones(len(whole), np.bool_)
    for index, (box, place) in enumerate(np.ndindex(axes.shape)):
        axis = axes[box, place]
        extent = whole[box, axis]
        low = anchors[index] * np.float32(extent if anchor_is_share else 1)
        length = shapes[index] * np.float32(extent if shape_is_share else 1)
        if centred:
            low -= length / np.float32(2)
        valid[box] &= not np.isnan(low + length)
        if valid[box]:
            corner[box, axis] = min(max(low, 0), extent)
            size[box, axis] = max(int(min(max(low + length, 0), extent)) - corner[box, axis], 0)
    return corner, size, valid


@operator("erase")
class Erase(AlongAxes):
    """Overwrite boxes with `fill_value`, which has one value or one for each channel.

    `anchor` and `shape` list any number of boxes, along `axes` or `axis_names`; by default along all but the channels,
    so height and width for an image. They count elements, or with `normalized` shares of the extent. What lies outside
    the input is passed over.
    """

    input: DataNode = field(kw_only=False)
    anchor: Numbers | DataNode = ()
    shape: Numbers | DataNode = ()
    fill_value: Numbers | DataNode = 0.0
    centered_anchor: bool = False
    normalized: bool = False
    normalized_anchor: bool = False
    normalized_shape: bool = False

    def check(self) -> None:
        super().check()
        if self.normalized and (self.normalized_anchor or self.normalized_shape):
            self.fail("give either `normalized`, or `normalized_anchor` and `normalized_shape`.")

    def run(self, call: Call) -> Sequence[Column]:
        column = call.input(self.input)
        axes = self.chosen_axes(call, column.layout, column.ndim, column.layout.replace("C", ""), (0, 1))
        anchors, shapes = (argument_column(call, name, np.float32).packed() for name in ("anchor", "shape"))
        counts = anchors.sizes
        call.require(
            (counts == shapes.sizes) & (counts % axes.shape[1] == 0),
            lambda row: (
                f"`anchor` has {counts[row]} values and `shape` {shapes.sizes[row]}, "
                f"but a box takes {axes.shape[1]} of each."
            ),
        )
        rows = np.arange(len(call)).repeat(counts // axes.shape[1])
        forms = (
            self.normalized or self.normalized_anchor,
            self.normalized or self.normalized_shape,
            self.centered_anchor,
        )
        if column.is_packed:
            result = column.copy()
        else:  # `copy` would take the samples one by one
            copy_rows(call, column, result := column.blank(column.dtype))
        boxes, fills = result.take(rows), call.vectors("fill_value", np.float64)[rows]
        corner, size, valid = _boxes(
            boxes.shapes, axes[rows], plain(anchors.data, shapes.data), tuple(map(bool, forms))
        )
        for row in rows[~valid].tolist():
            call.reject(row, "a box's `anchor` or `shape` is not a number.")
        call.stop_if_rejected()
        fill_boxes(call, boxes, corner, size, fills)
        return [result]


erase = expose(Erase)
