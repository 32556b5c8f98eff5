"""Operators that read or change shapes, and move no element."""

from collections.abc import Sequence
from dataclasses import field
from functools import cache, lru_cache
from typing import Any

import numpy as np

from raypipe import types
from raypipe.batch.column import Column, Ints, sizes_of
from raypipe.fn.cast import convert, round_half_away
from raypipe.fn.checks import check_at_most_one, checked_layout, named_axes, numbered_axes, require_equal, whole_numbers
from raypipe.fn.tensors.axes import with_new_names
from raypipe.graph.call import Call
from raypipe.graph.node import DataNode
from raypipe.graph.operator import Operator, expose, operator
from raypipe.jit import brief_kernel
from raypipe.types import DALIDataType


@operator("shapes")
class Shapes(Operator):
    """Each sample's shape. `node.shape()` gives the same, on the CPU wherever the node is."""

    input: DataNode = field(kw_only=False)
    dtype: DALIDataType = types.INT64

    is_light = True
    refused = {"type": None}  # noqa: RUF012

    def run(self, call: Call) -> Sequence[Column]:
        shapes = call.columns[self.input.key].shapes.copy()
        return [call.place(Column.from_array(convert(shapes, types.to_numpy_type(self.dtype))))]


@operator("_shape")
class Shape(Shapes):
    devices = ("cpu",)


@brief_kernel
def _complete(shapes: Ints, sizes: Ints, old_width: int, width: int) -> int:
    """Work out each shape's negative extent and new size, which is -1 if it cannot hold the bytes. Count those."""
    failures = 0
    for row, shape in enumerate(shapes):
        nbytes, known, open_axis, open_count = sizes[row] * old_width, float(width), 0, 0
        for axis, extent in enumerate(shape):
            if extent < 0:
                open_axis, open_count = axis, open_count + 1
            else:
                known *= extent
        rest = int(nbytes / known) if known else 0
        if open_count == 1 and rest * known == nbytes:
            shape[open_axis] = rest
        elif open_count or known != nbytes:
            rest, failures = -1, failures + 1
        sizes[row] = nbytes // width if rest >= 0 else -1
    return failures


@brief_kernel
def _picked(shapes: Ints, sources: Ints) -> Ints:
    """The extents of the axes in `sources`, in which -1 gives 1. It has a row for each sample, or one for all."""
    picked = np.ones((len(shapes), sources.shape[1]), np.int64)
    for row, shape in enumerate(shapes):
        for axis, source in enumerate(sources[row % len(sources)]):
            if source >= 0:
                picked[row, axis] = shape[source]
    return picked


@operator("reshape")
class Reshape(Operator):
    """The same elements in another shape or layout, without a copy.

    `shape`, or the second input, gives the extents, and `rel_shape` gives them as multiples of the input's. One may
    be negative, and takes what is left. `src_dims` says which input axis each new one stands for, with -1 for an
    axis of extent 1. Without `layout`, the old one stays if it still fits.
    """

    data: DataNode = field(kw_only=False)
    shape_input: DataNode | None = field(default=None, kw_only=False)
    shape: int | Sequence[int] | DataNode | None = None
    rel_shape: float | Sequence[float] | DataNode | None = None
    src_dims: int | Sequence[int] | DataNode | None = None
    layout: str | None = None

    is_light = True

    def check(self) -> None:
        check_at_most_one(self, "shape_input", "shape", "rel_shape")
        for name in "shape", "src_dims":
            if not isinstance(getattr(self, name), DataNode | None):
                whole_numbers(self, name)

    def new_type(self, column: Column) -> np.dtype[Any]:
        return column.dtype

    def run(self, call: Call) -> Sequence[Column]:
        column = call.input(self.data)
        dtype, width, sizes = self.new_type(column), column.data.itemsize, column.sizes.copy()
        shapes = self._wanted(call, column, dtype.itemsize != width)
        if _complete(shapes, sizes, width, dtype.itemsize):
            call.require(
                sizes >= 0,
                lambda row: (
                    f"{column.dtype} of shape {column.shapes[row].tolist()} cannot be seen as "
                    f"{dtype} of shape {shapes[row].tolist()}."
                ),
            )
        ndim = shapes.shape[1]
        layout = column.layout * (ndim == column.ndim) if self.layout is None else checked_layout(self.layout, ndim)
        if dtype == column.dtype:
            return [column.reshaped(shapes, layout)]
        data = column.packed().data
        return [Column.end_to_end((data if data.size else data.copy()).view(dtype), shapes, sizes, layout)]

    def _wanted(self, call: Call, column: Column, changes_width: bool) -> Ints:
        if self.shape_input is not None or self.shape is not None:
            return call.vectors("shape" if self.shape_input is None else "shape_input", np.int64)
        shapes = column.shapes.copy()
        if self.src_dims is not None:
            axes = call.vectors("src_dims", np.int64)
            valid = ((axes >= -1) & (axes < column.ndim)).all(1)
            call.require(valid, lambda row: f"{column.ndim} dimension(s) do not have the axes {axes[row].tolist()}.")
            shapes = _picked(shapes, axes)
        if self.rel_shape is not None:
            return self._scaled(shapes, call.vectors("rel_shape", np.float32))
        if changes_width:
            shapes[:, -1:] = -1
        return shapes

    def _scaled(self, shapes: Ints, factors: Any) -> Ints:
        known, wanted = shapes.shape[1], factors.shape[1]
        if wanted != known if self.src_dims is not None else (factors[:, known:] >= 0).any():
            raise ValueError(f"`rel_shape` has {wanted} factor(s) for {known} dimension(s)")
        scaled = factors.astype(float)
        scaled[:, :known] *= shapes[:, :wanted]
        return np.where(factors < 0, -1, round_half_away(scaled)).astype(np.int64)


@operator("reinterpret")
class Reinterpret(Reshape):
    """The same bytes as another `dtype`, and otherwise as `reshape`. Without a shape, the last extent adapts."""

    dtype: DALIDataType | None = None

    def new_type(self, column: Column) -> np.dtype[Any]:
        return column.dtype if self.dtype is None else types.to_numpy_type(self.dtype)


@operator("squeeze")
class Squeeze(Operator):
    """Remove axes of extent 1, by number or by name."""

    data: DataNode = field(kw_only=False)
    axes: int | Sequence[int] | DataNode | None = None
    axis_names: str | None = None

    is_light = True

    def check(self) -> None:
        if (self.axes is None) == (self.axis_names is None):
            self.fail("give either `axes` or `axis_names`.")
        self._axes = () if isinstance(self.axes, DataNode | None) else whole_numbers(self, "axes")

    def run(self, call: Call) -> Sequence[Column]:
        column = call.input(self.data)
        if isinstance(self.axes, DataNode):
            removed = tuple(map(tuple, call.vectors("axes", np.int64).tolist()))
        else:
            removed = (self._axes if self.axis_names is None else tuple(named_axes(self.axis_names, column.layout)),)
        kept, layout = _remaining(removed, column.ndim, column.layout)
        shapes = _picked(column.shapes.copy(), kept)
        require_equal(call, column.sizes, sizes_of(shapes), "without those axes, {} elements would become {}.")
        return [column.reshaped(shapes, layout)]


@lru_cache(64)
def _remaining(removed: tuple[tuple[int, ...], ...], ndim: int, layout: str) -> tuple[Ints, str]:
    kept = [sorted(set(range(ndim)).difference(numbered_axes(axes, ndim))) for axes in removed]
    layouts = {"".join(layout[axis : axis + 1] for axis in axes) for axes in kept}
    return np.array(kept, np.int64), layouts.pop() if len(layouts) == 1 else ""


@operator("expand_dims")
class ExpandDims(Operator):
    """Insert axes of extent 1, so that they are the result's `axes`. Without `new_axis_names` it has no layout."""

    data: DataNode = field(kw_only=False)
    axes: int | Sequence[int]
    new_axis_names: str = ""

    is_light = True

    def check(self) -> None:
        self._axes = whole_numbers(self, "axes")
        if self.new_axis_names and len(self.new_axis_names) != len(self._axes):
            self.fail(f"`new_axis_names` needs a letter for each of the {len(self._axes)} axes.")

    def run(self, call: Call) -> Sequence[Column]:
        column = call.input(self.data)
        sources, layout = _expansion(self._axes, self.new_axis_names, column.ndim, column.layout)
        return [column.reshaped(_picked(column.shapes.copy(), sources), layout)]


@cache
def _expansion(axes: tuple[int, ...], names: str, ndim: int, layout: str) -> tuple[Ints, str]:
    added, old = numbered_axes(axes, ndim + len(axes)), iter(range(ndim))
    sources = [-1 if axis in added else next(old) for axis in range(ndim + len(axes))]
    return np.array([sources], np.int64), with_new_names(layout, ndim, added, names)


shapes, reshape, reinterpret = expose(Shapes), expose(Reshape), expose(Reinterpret)
squeeze, expand_dims = expose(Squeeze), expose(ExpandDims)
