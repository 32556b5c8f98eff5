"""`fn.pad` and `fn.paste`."""

from collections.abc import Sequence
from dataclasses import field

import numpy as np

from raypipe.batch.column import Column, Ints
from raypipe.fn.checks import MOST_BYTES
from raypipe.fn.image.arguments import side_by_side
from raypipe.fn.image.axes import AlongAxes
from raypipe.fn.image.cut import cut
from raypipe.fn.image.layouts import with_layout
from raypipe.fn.image.limits import require_size
from raypipe.graph.call import Call
from raypipe.graph.node import DataNode
from raypipe.graph.operator import Operator, expose, operator


@operator("pad")
class Pad(AlongAxes):
    """Add `fill_value` at the far end of axes: of all, unless `axes` or `axis_names` is given.

    An axis grows to its entry in `shape`, or where that is missing or -1 to the largest extent in the batch. Then it
    grows to a multiple of `align`. It never shrinks.
    """

    input: DataNode = field(kw_only=False)
    shape: int | Sequence[int] | DataNode = -1
    align: int | Sequence[int] | DataNode = 1
    fill_value: float | DataNode = 0.0

    @property
    def sees_the_batch(self) -> bool:
        return isinstance(self.shape, DataNode) or not np.size(self.shape) or bool((np.ravel(self.shape) <= 0).any())

    @property
    def keeps_steps_apart(self) -> bool:
        return False

    def run(self, call: Call) -> Sequence[Column]:
        column = call.input(self.input)
        axes = self.chosen_axes(call, column.layout, column.ndim, "", range(column.ndim))
        chosen, shape = (np.arange(len(call))[:, None], axes), column.shapes.copy()
        if column.ndim:
            least, align = (call.vectors(name, np.int64, axes.shape[1]) for name in ("shape", "align"))
            call.require(
                ((align > 0) & (align <= MOST_BYTES) & (least >= -1) & (least <= MOST_BYTES)).all(1),
                lambda row: f"cannot pad to a `shape` of {least[row].tolist()} with `align` {align[row].tolist()}.",
            )
            extent = np.maximum(shape[chosen], np.where(least > 0, least, _largest_in_step(call, shape)[chosen]))
            shape[chosen] = extent + -extent % align
        return [cut(call, column, np.zeros_like(shape), shape, fills=call.vectors("fill_value", np.float64, 1))]


def _largest_in_step(call: Call, shapes: Ints) -> Ints:
    """For each sample, the largest extents among those of its own step."""
    bounds = np.unique(call.rows.searchsorted(call.step_bounds))  # in a branch, a step may have no rows
    return np.maximum.reduceat(shapes, bounds[:-1]).repeat(bounds[1:] - bounds[:-1], 0)


@operator("paste")
class Paste(Operator):
    """Place each image on a canvas of `fill_value` that is `ratio` times its size, and at least `min_canvas_size`.

    `paste_x` and `paste_y` slide it from 0 (left, top) to 1. `fill_value` has one value, or `n_channels`.
    """

    input: DataNode = field(kw_only=False)
    ratio: float | DataNode
    fill_value: int | Sequence[int]
    paste_x: float | DataNode = 0.5
    paste_y: float | DataNode = 0.5
    min_canvas_size: float | DataNode = 0.0
    n_channels: int = 3

    def check(self) -> None:
        if np.size(self.fill_value) not in (1, self.n_channels):
            self.fail(f"`fill_value` has {np.size(self.fill_value)} values, but `n_channels` is {self.n_channels}.")

    def run(self, call: Call) -> Sequence[Column]:
        column = with_layout(call.input(self.input), ["HWC"])
        ratio, least = (call.vectors(name, np.float32, 1) for name in ("ratio", "min_canvas_size"))
        position = side_by_side(call, ("paste_y", "paste_x"), np.float32)
        call.require(ratio[:, 0] >= 1, lambda row: f"`ratio` is at least 1, not {ratio[row, 0]}.")
        call.require(
            ((position >= 0) & (position <= 1)).all(1),
            lambda row: f"paste positions are from 0 to 1, not {position[row].tolist()}.",
        )
        size = column.shapes[:, :2].astype(np.float32)
        require_size(call, canvas := np.floor(np.maximum(ratio * size, least)))
        anchor, shape = np.zeros_like(column.shapes), column.shapes.copy()
        anchor[:, :2], shape[:, :2] = -position * (canvas - size), canvas
        return [cut(call, column, anchor, shape, fills=np.reshape(self.fill_value, (1, -1)))]


pad, paste = expose(Pad), expose(Paste)
