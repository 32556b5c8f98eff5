"""`fn.slice`, and the arguments that `decoders.image_slice` shares with it."""

from collections.abc import Sequence
from dataclasses import field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from raypipe.batch.column import Column, Ints
from raypipe.fn.checks import given_arguments
from raypipe.fn.image.arguments import Numbers
from raypipe.fn.image.axes import AlongAxes
from raypipe.fn.image.bounds import OutOfBounds
from raypipe.graph.call import Call
from raypipe.graph.node import DataNode
from raypipe.graph.operator import expose, operator
from raypipe.jit import brief_kernel
from raypipe.kernels.simd import nearest
from raypipe.types import DALIDataType

_STARTS, _ENDS = ("start", "rel_start"), ("end", "rel_end", "shape", "rel_shape")
_FARTHEST = 2.0**53


@brief_kernel
def _boxes(whole: Ints, axes: Ints, starts: Any, ends: Any, forms: tuple[bool, ...]) -> tuple[Ints, Ints, Any]:
    """Shares such as 0.35 of 10 fall on a half, so each product has the precision that it has in DALI."""
    start_is_share, start_is_named, end_is_share, end_is_shape = forms
    corner, size, valid = np.zeros(whole.shape, np.int64), whole.copy(), np.ones(len(whole), np.bool_)
    for row, place in np.ndindex(axes.shape):
        axis, start, end = axes[row, place], starts[row, place], ends[row, place]
        low = start * whole[row, axis] if start_is_share else start
        high = end * whole[row, axis] if end_is_share else end
        if start_is_share and start_is_named:
            low = float(np.float32(low))
        if end_is_shape and end_is_share and start_is_share and end >= 0:
            high = max((start + end) * whole[row, axis], low)
        elif end_is_shape:
            high += low
        elif end_is_share:
            high = float(np.float32(high))
        valid[row] &= -_FARTHEST < low <= high < _FARTHEST
        if valid[row]:
            corner[row, axis], size[row, axis] = nearest(low), nearest(high) - nearest(low)
    return corner, size, valid


@operator()
class SliceWindow(AlongAxes):
    input: DataNode = field(kw_only=False)
    anchor: DataNode | None = field(default=None, kw_only=False)
    shape_input: DataNode | None = field(default=None, kw_only=False)
    normalized_anchor: bool = True
    normalized_shape: bool = True
    start: int | Sequence[int] | DataNode | None = None
    end: int | Sequence[int] | DataNode | None = None
    shape: int | Sequence[int] | DataNode | None = None
    rel_start: Numbers | DataNode | None = None
    rel_end: Numbers | DataNode | None = None
    rel_shape: Numbers | DataNode | None = None

    def check(self) -> None:
        super().check()
        starts, ends = given_arguments(self, _STARTS), given_arguments(self, _ENDS)
        if (self.anchor is None) != (self.shape_input is None) or bool(starts or ends) == (self.anchor is not None):
            self.fail("give either an anchor and a shape as inputs, or arguments such as `start` and `shape`.")
        for names in starts, ends:
            if len(names) > 1:
                self.fail(f"give only one of `{names[0]}` and `{names[1]}`.")

    def slice_window(self, call: Call, whole: Ints, layout: str) -> tuple[Ints, Ints]:
        """Each sample's corner and size on every axis. They may reach outside it."""
        axes = self.chosen_axes(call, layout, whole.shape[1], "WH", (1, 0))
        start, *_ = [*given_arguments(self, ("anchor", *_STARTS)), ""]
        end, *_ = [*given_arguments(self, ("shape_input", *_ENDS)), ""]
        starts, start_is_share = self._read(call, start, axes.shape[1]) if start else (np.zeros(axes.shape), False)
        ends, end_is_share = (
            self._read(call, end, axes.shape[1]) if end else (np.take_along_axis(whole, axes, 1).astype(float), False)
        )
        forms = start_is_share, start != "anchor", end_is_share, "shape" in end
        corner, size, valid = _boxes(whole.copy(), axes, starts, ends, forms)
        call.require(
            valid,
            lambda row: f"a slice cannot go from {starts[row].tolist()} to `{end or 'end'}` {ends[row].tolist()}.",
        )
        return corner, size

    def _read(self, call: Call, name: str, count: int) -> tuple[NDArray[Any], bool]:
        """The values, and whether they are shares of the extent."""
        if name in ("anchor", "shape_input"):
            is_float = call.columns[getattr(self, name).key].dtype.kind == "f"
            is_share = is_float and bool(self.normalized_anchor if name == "anchor" else self.normalized_shape)
        else:
            is_float = is_share = name.startswith("rel_")
        return call.vectors(name, np.float32 if is_float else np.int64, count).astype(np.float64), is_share


@operator("slice")
class Slice(SliceWindow, OutOfBounds):
    """Cut a box out of each tensor. Coordinates are in width, height order unless `axes` or `axis_names` is given.

    The box begins at `start` or `rel_start`, and has an `end`, `rel_end`, `shape` or `rel_shape`. Or its anchor and
    shape are two more inputs, in which floats are shares of the extent unless `normalized_anchor` or
    `normalized_shape` is false. `out_of_bounds_policy` is as in `crop`.
    """

    dtype: DALIDataType | None = None

    no_effect = ("image_type",)
    refused = {"output_dtype": None}  # noqa: RUF012

    def run(self, call: Call) -> Sequence[Column]:
        column = call.input(self.input)
        return [self.cut_out(call, column, *self.slice_window(call, column.shapes, column.layout), self.dtype)]


slice = expose(Slice)
