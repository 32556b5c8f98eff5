"""Columns as Arrow arrays and back, sharing their memory.

Arrays are assembled from buffers because `pyarrow.array` imports pandas, which delays an actor's first batch.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from raypipe.batch.column import Column


def _values(array: NDArray[Any]) -> pa.Array:
    data = np.packbits(array, bitorder="little") if array.dtype == bool else np.ascontiguousarray(array)
    return pa.Array.from_buffers(pa.from_numpy_dtype(array.dtype), array.size, [None, pa.py_buffer(data)])


def _lists(values: pa.Array, count: int, length: int) -> pa.Array:
    return pa.Array.from_buffers(pa.list_(values.type, length), count, [None], children=[values])


def _offsets(packed: Column) -> pa.Buffer:
    return pa.py_buffer(np.append(packed.starts, packed.data.size))


def _numpy(values: pa.Array, dtype: np.dtype[Any]) -> NDArray[Any]:
    if not len(values):
        return np.empty(0, dtype)
    if dtype.kind == "b":
        bits = np.frombuffer(values.buffers()[1], np.uint8)
        return np.unpackbits(bits, count=len(values), bitorder="little").view(bool)
    return np.frombuffer(values.buffers()[1], dtype, len(values))


def to_arrow(column: Column) -> pa.Array:
    """A plain array for scalars, text and bytes; fixed-shape tensors if dense; else data and shape."""
    column, count = column.packed(), len(column)
    if column.kind != "tensor":
        kind = pa.large_string() if column.kind == "text" else pa.large_binary()
        return pa.Array.from_buffers(kind, count, [None, _offsets(column), pa.py_buffer(column.data)])
    if column.ndim == 0:
        return _values(column.data)
    if column.is_dense and column.data.size and column.sizes[0] < 1 << 31:
        values = _values(column.data)
        tensor = pa.fixed_shape_tensor(values.type, column.shapes[0].tolist())
        return pa.ExtensionArray.from_storage(tensor, _lists(values, count, int(column.sizes[0])))
    return to_ragged(column)


def to_lists(column: Column) -> pa.Array:
    """Each sample's values as one flat list."""
    column = column.packed()
    values = _values(column.data)
    return pa.Array.from_buffers(pa.large_list(values.type), len(column), [None, _offsets(column)], children=[values])


def to_ragged(column: Column) -> pa.Array:
    """A struct of data and shape, even if the samples have one shape."""
    shapes = _lists(_values(column.shapes.ravel()), len(column), column.ndim)
    return pa.StructArray.from_arrays([to_lists(column), shapes], ["data", "shape"])


def _from_arrow(array: pa.Array, dtype: np.dtype[Any], layout: str) -> Column:
    if array.type in (pa.large_string(), pa.large_binary()):
        _, offsets, data = array.buffers()
        sizes = np.diff(np.frombuffer(offsets or bytes(8), np.int64, len(array) + 1)).astype(np.int64)
        text = array.type == pa.large_string()
        contents = np.frombuffer(data or b"", np.uint8, sizes.sum())
        return Column.packed_in(contents, sizes[:, None], layout, "text" if text else "bytes")
    if isinstance(array.type, pa.FixedShapeTensorType):
        return Column.from_array(_numpy(array.storage.values, dtype).reshape(-1, *array.type.shape), layout)
    if isinstance(array.type, pa.StructType):
        data, shape = array.field("data"), array.field("shape")
        shapes = _numpy(shape.values, np.dtype(np.int64)).reshape(len(array), shape.type.list_size)
        return Column.packed_in(_numpy(data.values, dtype), shapes.copy(), layout)
    return Column.from_array(_numpy(array, dtype), layout)


def to_table(columns: Mapping[str, Column]) -> pa.Table:
    arrays = [to_arrow(column) for column in columns.values()]
    fields = [
        pa.field(name, array.type, metadata={"dtype": column.dtype.str, "layout": column.layout})
        for (name, column), array in zip(columns.items(), arrays, strict=True)
    ]
    return pa.Table.from_arrays(arrays, schema=pa.schema(fields))


def from_table(table: pa.Table) -> dict[str, Column]:
    """The inverse of `to_table`."""
    return {
        field.name: _from_arrow(
            chunks.chunk(0) if chunks.num_chunks else pa.nulls(0, field.type),
            np.dtype(field.metadata[b"dtype"].decode()),
            field.metadata[b"layout"].decode(),
        )
        for field, chunks in zip(table.schema, table.columns, strict=True)
    }
