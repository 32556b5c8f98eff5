"""Transposing and joining."""

from collections.abc import Sequence
from dataclasses import field

import numpy as np

from raypipe.batch.column import Column
from raypipe.fn.checks import check_at_most_one, checked_layout, named_axes, numbered_axes, require_equal, whole_numbers
from raypipe.fn.tensors.axes import check_one_letter, with_new_names
from raypipe.graph.call import Call
from raypipe.graph.node import DataNode
from raypipe.graph.operator import Operator, expose, operator
from raypipe.kernels import strided


@operator("transpose")
class Transpose(Operator):
    """Axis `i` of the result is axis `perm[i]` of the input. By default the axes are reversed.

    The layout's letters move with their axes, unless `transpose_layout` is off or `output_layout` is given.
    """

    input: DataNode = field(kw_only=False)
    perm: int | Sequence[int] | None = None
    output_layout: str | None = None
    transpose_layout: bool = True

    def check(self) -> None:
        self._order = () if self.perm is None else whole_numbers(self, "perm")
        if sorted(self._order) != list(range(len(self._order))):
            self.fail(f"`perm` must hold each axis once, and {self.perm} does not.")

    def run(self, call: Call) -> Sequence[Column]:
        column = call.input(self.input)
        order, layout = self._order or range(column.ndim)[::-1], column.layout
        if len(order) != column.ndim:
            raise ValueError(f"`perm` has {len(order)} axes, and the samples have {column.ndim}")
        if self.output_layout is not None:
            layout = checked_layout(self.output_layout, column.ndim)
        elif layout and self.transpose_layout:
            layout = "".join(layout[axis] for axis in order)
        return [strided.transposed(call.replica.share, column, order, layout)]


@operator()
class Join(Operator):
    inputs: tuple[DataNode, ...] = field(kw_only=False)
    axis: int | None = None
    axis_name: str | None = None

    is_variadic = True

    def check(self) -> None:
        if not self.inputs:
            self.fail("it needs at least one input.")
        check_one_letter(self, self.axis_name)

    def alike_inputs(self, call: Call) -> list[Column]:
        """The first has the layout that they share."""
        columns = [call.input(node) for node in self.inputs]
        if len({(column.dtype, column.ndim) for column in columns}) > 1:
            found = ", ".join(f"{column.ndim}-D {column.dtype}" for column in columns)
            raise TypeError(f"the inputs must agree in type and dimensions, but they are {found}")
        layouts = {column.layout for column in columns} - {""}
        if len(layouts) > 1:
            raise ValueError(f"the inputs have different layouts: {sorted(layouts)}")
        return [columns[0].holding(columns[0].data, "".join(layouts)), *columns[1:]]


def _joined(call: Call, columns: Sequence[Column], axis: int, layout: str) -> Column:
    shapes, first = columns[0].shapes.copy(), columns[0]
    for column in columns[1:]:
        expected = first.shapes.copy()
        expected[:, axis] = column.shapes[:, axis]
        require_equal(call, column.shapes, expected, "an input has the shape {} where the first needs {}.")
        shapes[:, axis] += column.shapes[:, axis]
    result = Column.empty(shapes, first.dtype, layout, first.on_gpu)
    target = strided.places_of(result)
    for column in columns:
        strided.copy(call.replica.share, column.shapes, strided.places_of(column), target)
        target = target._replace(starts=target.starts + column.shapes[:, axis] * target.strides[:, axis])
    return result


@operator("cat")
class Cat(Join):
    """Join the inputs along `axis` (0 by default), or the one called `axis_name`. Their other extents must agree."""

    def check(self) -> None:
        super().check()
        check_at_most_one(self, "axis", "axis_name")

    def run(self, call: Call) -> Sequence[Column]:
        columns = self.alike_inputs(call)
        layout, ndim = columns[0].layout, columns[0].ndim
        (axis,) = named_axes(self.axis_name, layout) if self.axis_name else numbered_axes([self.axis or 0], ndim)
        return [_joined(call, columns, axis, layout)]


@operator("stack")
class Stack(Join):
    """Join inputs of one shape along a new `axis` (0 by default). Without `axis_name` the result has no layout."""

    def run(self, call: Call) -> Sequence[Column]:
        columns = self.alike_inputs(call)
        first = columns[0]
        for column in columns[1:]:
            require_equal(call, column.shapes, first.shapes, "an input has the shape {}, and the first has {}.")
        (axis,) = numbered_axes([self.axis or 0], first.ndim + 1)
        shapes = np.ones((len(call), first.ndim + 1), np.int64)
        shapes[:, :axis], shapes[:, axis + 1 :] = first.shapes[:, :axis], first.shapes[:, axis:]
        layout = with_new_names(first.layout, first.ndim, [axis], self.axis_name)
        return [_joined(call, [column.reshaped(shapes, "") for column in columns], axis, layout)]


transpose, cat, stack = expose(Transpose), expose(Cat), expose(Stack)
