"""The same value for every sample."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from raypipe import types
from raypipe.batch.column import Array, Column
from raypipe.fn.cast import convert
from raypipe.fn.checks import MOST_BYTES, check_at_most_one, checked_layout, whole_numbers
from raypipe.fn.values import to_sample
from raypipe.graph.call import Call
from raypipe.graph.operator import Operator, expose, operator
from raypipe.types import DALIDataType


@operator("constant")
class Constant(Operator):
    """The same `value` for every sample. Without a `dtype`, 64-bit numbers become INT32, if they fit, or FLOAT.

    `fdata` or `idata` gives a flat list of floats or integers instead. With `shape`, one number fills it, and
    several are laid out in it.
    """

    value: Any = None
    fdata: float | Sequence[float] | None = None
    idata: int | Sequence[int] | None = None
    shape: int | Sequence[int] | None = None
    dtype: DALIDataType | None = None
    layout: str = ""

    is_light = True

    def check(self) -> None:
        check_at_most_one(self, "value", "fdata", "idata")
        shape = None if self.shape is None else whole_numbers(self, "shape")
        try:
            for listed, dtype in (self.fdata, float), (self.idata, np.int64):
                if listed is not None:
                    self.value = np.array(listed, dtype).ravel()
            array, kind = to_sample(self.value)
            array = self._typed(array) if shape is None else _shaped(self._typed(array), shape)
            checked_layout(self.layout, array.ndim)
        except (TypeError, ValueError, OverflowError) as error:
            self.fail(str(error))
        self._column = Column.from_samples([array], self.layout, kind)
        if kind == "tensor":
            self.value = self._column.sample(0)  # a copy, so that the caller can change theirs
            self.fdata = self.idata = self.shape = None

    def _typed(self, array: Array) -> Array:
        if self.dtype is not None:
            return convert(array, types.to_numpy_type(self.dtype))
        if array.dtype == np.float64:
            return array.astype(np.float32)
        return array.astype(np.int32) if array.dtype == np.int64 and (abs(array) < 1 << 31).all() else array

    def run(self, call: Call) -> Sequence[Column]:
        fresh = self._column.with_data(self._column.data.copy())  # a batch of one is delivered as it is
        return [call.place(fresh).take(np.zeros(len(call), np.int64))]


def _shaped(array: Array, shape: tuple[int, ...]) -> Array:
    if np.prod(shape, dtype=float) * array.itemsize > MOST_BYTES:
        raise ValueError(f"the shape {shape} is over the limit of {MOST_BYTES >> 30} GiB a sample.")
    return np.broadcast_to(array.reshape(()), shape) if array.size == 1 else array.reshape(shape)


constant = types.constant_operator = expose(Constant)
