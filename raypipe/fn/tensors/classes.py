"""`fn.one_hot`."""

from collections.abc import Sequence
from dataclasses import field

import numpy as np

from raypipe import types
from raypipe.batch.column import Column, array_module
from raypipe.fn.checks import check_counts, numbered_axes, require_room
from raypipe.fn.tensors.axes import check_one_letter, with_new_names
from raypipe.graph.call import Call
from raypipe.graph.node import DataNode
from raypipe.graph.operator import Operator, expose, operator
from raypipe.kernels.strided import transposed
from raypipe.types import DALIDataType


@operator("one_hot")
class OneHot(Operator):
    """Add an `axis` of `num_classes` values: `on_value` at each element's class, and `off_value` at the others.

    A class that is out of range turns none on. Without `axis` the new one is last, and a batch whose samples all
    have one element, such as a reader's labels, counts as scalars.
    """

    input: DataNode = field(kw_only=False)
    num_classes: int = 0
    axis: int | None = None
    axis_name: str | None = None
    on_value: float = 1.0
    off_value: float = 0.0
    dtype: DALIDataType = types.FLOAT

    @property
    def sees_the_batch(self) -> bool:
        return self.axis is None

    @property
    def keeps_steps_apart(self) -> bool:
        return False

    def check(self) -> None:
        check_counts(self, "num_classes", least=0)
        check_one_letter(self, self.axis_name)
        self._off, self._on = np.array([self.off_value, self.on_value]).astype(types.to_numpy_type(self.dtype))

    def run(self, call: Call) -> Sequence[Column]:
        column, classes = call.input(self.input).packed(), self.num_classes
        if self.axis is None and column.data.size == len(call) and column.is_dense:
            column = column.reshaped(column.shapes[:, :0], "")
        elif self.axis is None and call.ticket.bounds:
            _refuse_a_step_of_scalars(call, column)
        ndim = column.ndim
        (axis,) = numbered_axes([-1 if self.axis is None else self.axis], ndim + 1)
        shapes = np.empty((len(call), ndim + 1), np.int64)
        shapes[:, :-1], shapes[:, -1] = column.shapes, classes
        require_room(call, shapes, self._on.dtype)
        result = Column.empty(shapes, self._on.dtype, on_gpu=column.on_gpu)
        if result.data.size:
            xp, chosen = array_module(result.data), column.data.astype(np.int64)
            is_class = chosen.view(np.uint64) < classes
            result.data.fill(self._off)
            places = xp.arange(0, result.data.size, classes) + chosen * is_class
            result.data[places] = xp.where(is_class, self._on, self._off)
        order, layout = (
            [*range(axis), ndim, *range(axis, ndim)],
            with_new_names(column.layout, ndim, [axis], self.axis_name),
        )
        return [transposed(call.replica.share, result, order, layout)]


def _refuse_a_step_of_scalars(call: Call, column: Column) -> None:
    """Its result has fewer dimensions than the other steps'. The error makes them run one by one."""
    steps = call.step_bounds.searchsorted(call.rows, "right")
    if len(set(steps[column.sizes != 1].tolist())) < len(set(steps.tolist())):
        raise ValueError("these steps cannot run as one")


one_hot = expose(OneHot)
