"""Operators that move points and boxes. Each is a matrix for every sample."""

from collections.abc import Sequence
from dataclasses import field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from raypipe import types
from raypipe.batch.column import Column
from raypipe.fn.boxes.inputs import as_boxes, as_floats, width_of
from raypipe.fn.cast import convert
from raypipe.fn.checks import check_at_most_one, require_room
from raypipe.graph.call import Call
from raypipe.graph.node import DataNode
from raypipe.graph.operator import Operator, expose, operator
from raypipe.kernels.linear import map_axis
from raypipe.types import DALIDataType


@operator()
class BoxMap(Operator):
    input: DataNode = field(kw_only=False)
    ltrb: bool = False

    def matrices(self, call: Call) -> NDArray[np.float32]:
        raise NotImplementedError

    def run(self, call: Call) -> Sequence[Column]:
        column = call.input(self.input)
        result = map_axis(call.replica.share, as_boxes(call, column), 1, self.matrices(call))
        return [result if column.ndim == 2 else result.reshaped(column.shapes, column.layout)]


def _flip_matrices(ltrb: bool) -> NDArray[np.float32]:
    """For no flip, a horizontal one, a vertical one, and both."""
    matrices = np.tile(np.eye(4, 5, dtype=np.float32), (4, 1, 1))
    for axis, flipped in enumerate(([1, 3], [2, 3])):
        rows = [[0, -1, 1], [-1, 0, 1]] if ltrb else [[-1, -1, 1], [0, 1, 0]]
        matrices[np.ix_(flipped, [axis, axis + 2], [axis, axis + 2, 4])] = rows
    return matrices


@operator("bb_flip")
class BoxFlip(BoxMap):
    """Mirror boxes in relative coordinates: [x, y, width, height], or with `ltrb` [left, top, right, bottom]."""

    horizontal: int | DataNode = 1
    vertical: int | DataNode = 0

    def check(self) -> None:
        self._choices = _flip_matrices(self.ltrb)

    def matrices(self, call: Call) -> NDArray[np.float32]:
        return self._choices[call.scalars("horizontal", bool) + 2 * call.scalars("vertical", bool)]


@operator("bbox_paste")
class BoxPaste(BoxMap):
    """Move boxes as `paste` moves their image onto a canvas `ratio` times as large. `ltrb` is as in `bb_flip`."""

    ratio: float | DataNode
    paste_x: float | DataNode = 0.5
    paste_y: float | DataNode = 0.5

    def matrices(self, call: Call) -> NDArray[np.float32]:
        ratio = call.scalars("ratio", np.float32)
        call.require(ratio > 0, lambda row: f"`ratio` must be positive, and is {ratio[row]}.")
        scale, matrices = 1 / ratio, np.zeros((len(call), 4, 5), np.float32)
        margin = 1 - scale
        for axis, name in enumerate(("paste_x", "paste_y")):
            matrices[:, axis, 4] = call.scalars(name, np.float32) * margin
        if self.ltrb:
            matrices[:, 2:, 4] = matrices[:, :2, 4]
        matrices.reshape(len(call), -1)[:, ::6] = scale[:, None]
        return matrices


@operator("coord_flip")
class PointFlip(Operator):
    """Mirror points about a centre. `layout` gives the order of their coordinates: by default "x", "xy" or "xyz"."""

    input: DataNode = field(kw_only=False)
    flip_x: int | DataNode = 1
    flip_y: int | DataNode = 0
    flip_z: int | DataNode = 0
    center_x: float | DataNode = 0.5
    center_y: float | DataNode = 0.5
    center_z: float | DataNode = 0.5
    layout: str = ""

    def check(self) -> None:
        if not set(self.layout) <= set("xyz") or len(set(self.layout)) < len(self.layout):
            self.fail(f"`layout` holds x, y and z at most once each, and {self.layout!r} does not.")

    def run(self, call: Call) -> Sequence[Column]:
        column = as_floats(call.input(self.input))
        width = width_of(call, column, [len(self.layout)] if self.layout else [1, 2, 3])
        matrices = np.zeros((len(call), width, width + 1), np.float32)
        for axis, letter in enumerate(self.layout or "xyz"[:width]):
            twice = 2 * call.scalars(f"flip_{letter}", bool)
            matrices[:, axis, axis], matrices[:, axis, -1] = (
                1 - twice,
                twice * call.scalars(f"center_{letter}", np.float32),
            )
        return [map_axis(call.replica.share, column, column.ndim - 1, matrices)]


@operator("coord_transform")
class PointTransform(Operator):
    """`M @ point + T` for each point along the last axis. `MT` is `M` with `T` as one more column.

    A matrix may be a flat list of its rows, or one number for its diagonal.
    """

    input: DataNode = field(kw_only=False)
    M: float | Sequence[Any] | DataNode | None = None
    T: float | Sequence[float] | DataNode | None = None
    MT: float | Sequence[Any] | DataNode | None = None
    dtype: DALIDataType = types.FLOAT

    def check(self) -> None:
        check_at_most_one(self, "MT", "M")
        check_at_most_one(self, "MT", "T")

    def run(self, call: Call) -> Sequence[Column]:
        column = call.input(self.input)
        width = width_of(call, column)
        given = (
            self._matrices(call, "M", width, width) if self.MT is None else self._matrices(call, "MT", width, width + 1)
        )
        matrices = np.zeros((len(call), given.shape[1], width + 1), np.float32)
        matrices[:, :, : given.shape[2]] = given
        if self.T is not None:
            matrices[:, :, -1] = call.vectors("T", np.float32, given.shape[1])
        if given.shape[1] > width:
            require_room(call, np.column_stack([column.shapes[:, :-1], np.full(len(call), given.shape[1])]), np.float32)
        result = map_axis(call.replica.share, column, column.ndim - 1, matrices)
        return [result.holding(convert(result.data, types.to_numpy_type(self.dtype)))]

    def _matrices(self, call: Call, name: str, width: int, columns: int) -> NDArray[np.float32]:
        value = getattr(self, name)
        values = np.ones((1, 1), np.float32) if value is None else call.vectors(name, np.float32)
        if values.shape[1] == 1:
            return values[:, :, None] * np.eye(width, dtype=np.float32)
        shape = call.columns[value.key].shapes[0].tolist() if isinstance(value, DataNode) else list(np.shape(value))
        if not columns or values.shape[1] % columns or (len(shape) > 1 and shape[1:] != [columns]):
            raise ValueError(
                f"points of {width} coordinate(s) need `{name}` to have {columns} columns, not the shape {shape}"
            )
        return values.reshape(len(call), -1, columns)


bb_flip, bbox_paste = expose(BoxFlip), expose(BoxPaste)
coord_flip, coord_transform = expose(PointFlip), expose(PointTransform)
