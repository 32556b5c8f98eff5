"""What the consumer receives."""

import operator
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike, NDArray

from raypipe import types
from raypipe.batch import arrow, gpu
from raypipe.batch.column import Array, Column, Ints


class Batch:
    """One output of one step. Its memory is the consumer's own: raypipe never reads or writes it again."""

    indices: Ints
    """Each sample's position in the data set."""
    padding: int
    """How many trailing samples are filler."""
    replaced: tuple[int, ...]
    """The rows in which `on_error="replace"` put another sample."""

    def __init__(self, column: Column, indices: Ints, padding: int = 0, replaced: tuple[int, ...] = ()) -> None:
        self._loan = gpu.Loan(column.data) if column.on_gpu else None
        self._column = column.with_data(self._loan.array()) if self._loan else column
        self.indices, self.padding, self.replaced = indices, padding, replaced

    def __len__(self) -> int:
        return len(self._column)

    def __repr__(self) -> str:
        shapes = self.shape()
        shape = shapes[0] if shapes and self._column.is_dense else "ragged"
        return f"Batch({len(self)} x {shape}, {self._column.dtype}, {self.device})"

    @property
    def device(self) -> str:
        return "gpu" if self._loan else "cpu"

    @property
    def dtype(self) -> types.DALIDataType:
        return types.to_dali_type(self._column.dtype)

    @property
    def kind(self) -> str:
        """One of "tensor", "text", and "bytes" (such as the contents of files)."""
        return self._column.kind

    def shape(self) -> list[tuple[int, ...]]:
        return [tuple(shape) for shape in self._column.shapes.tolist()]

    def layout(self) -> str:
        return self._column.layout

    def is_dense_tensor(self) -> bool:
        return self._column.is_dense

    def at(self, index: int) -> Any:
        """One sample: a NumPy array on the CPU, a CuPy array on the GPU, a `str` for text."""
        return self._in_use().value(operator.index(index))

    __getitem__ = at

    def __iter__(self) -> Iterator[Any]:
        return map(self.at, range(len(self)))

    def as_array(self) -> Array:
        """All samples as one NumPy or CuPy array, without a copy. They must have one shape."""
        return np.array(list(self), object) if self._column.kind == "text" else self._in_use().dense()

    as_tensor = as_array

    def as_cpu(self) -> "Batch":
        if not self._loan:
            return self
        return Batch(self._column.with_data(self._in_use().data.get()), self.indices, self.padding, self.replaced)

    def to_arrow(self) -> pa.Array:
        """A plain array for scalars, text and bytes; fixed-shape tensors if dense; else data and shape."""
        return arrow.to_arrow(self.as_cpu()._column)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if self._loan:
            raise TypeError("This batch is on the GPU. Call .as_cpu() first, or .as_array() for CuPy.")
        return np.array(self.as_array(), dtype, copy=copy)

    def __dlpack__(self, *, stream: int | None = None, **options: Any) -> Any:
        if self._loan and stream is not None and stream > 0:
            self._loan.note_stream(stream)
        return self.as_array().__dlpack__(stream=stream, **options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._column.data.__dlpack_device__()

    def __reduce__(self) -> tuple[Any, ...]:
        return Batch, (self.as_cpu()._column, self.indices, self.padding, self.replaced)

    def _in_use(self) -> Column:
        if self._loan:
            self._loan.note_current_streams()
        return self._column
