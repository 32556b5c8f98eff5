"""From the Arrow types that files hold to columns."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from raypipe.batch.column import Column, Ints, allocate

Reject = Callable[[NDArray[np.bool_], str], None]

_NULL = "it is null. Give it a value with `fill`"
_is = pa.types
_TEXT, _BYTES = (pa.string(), pa.large_string(), pa.string_view()), (pa.binary(), pa.large_binary(), pa.binary_view())


def select(table: pa.Table, name: str) -> Any:
    """A column, or with dots in its name a field of a struct. `None` if there is none."""
    if name in table.column_names:
        return table[name]
    root, *path = name.split(".")
    column = table[root] if root in table.column_names else None
    for field in path:
        column = pc.struct_field(column, field) if column is not None and field in _fields(column.type) else None
    return column


def _fields(kind: pa.DataType) -> set[str]:
    return {field.name for field in kind} if _is.is_struct(kind) else set()


def _is_list(kind: pa.DataType) -> bool:
    return _is.is_list(kind) or _is.is_large_list(kind) or _is.is_fixed_size_list(kind)


def _is_number(kind: pa.DataType) -> bool:
    return _is.is_integer(kind) or _is.is_floating(kind) or _is.is_boolean(kind)


def plain_type(kind: pa.DataType) -> pa.DataType:
    """One type for all the ways in which files may store the same samples. A `TypeError` if they make no tensor."""
    if _is.is_dictionary(kind):
        return plain_type(kind.value_type)
    if isinstance(kind, pa.FixedShapeTensorType):
        if kind.permutation not in (None, sorted(kind.permutation or ())):
            raise TypeError("its tensors have permuted axes")
        return pa.fixed_shape_tensor(kind.value_type, kind.shape)
    if isinstance(kind, pa.BaseExtensionType):
        shape, storage = getattr(kind, "shape", None), kind.storage_type  # Ray Data's tensors
        is_tensor = shape and all(shape) and _is_list(storage)
        return pa.fixed_shape_tensor(storage.value_type, shape) if is_tensor else plain_type(storage)
    if kind in _TEXT:
        return pa.large_string()
    if kind in _BYTES or _is.is_fixed_size_binary(kind) or _fields(kind) == {"bytes", "path"}:
        return pa.large_binary()
    if _is_number(kind) or _is.is_null(kind) or _is.is_temporal(kind):
        return kind
    if _is_list(kind) and (_is_list(inner := plain_type(kind.value_type)) or _is_number(inner) or _is.is_null(inner)):
        return pa.large_list(inner)
    if _fields(kind) == {"data", "shape"}:
        return pa.struct({"data": plain_type(kind["data"].type), "shape": pa.large_list(pa.int64())})
    advice = f" Ask for one of its fields, {sorted(_fields(kind))}, after a dot." if _fields(kind) else ""
    raise TypeError(f"{kind} is not a number, text, bytes or a tensor.{advice}")


def with_elements(kind: pa.DataType, element: pa.DataType) -> pa.DataType:
    """The same nesting around another type."""
    if isinstance(kind, pa.FixedShapeTensorType):
        return pa.fixed_shape_tensor(element, kind.shape)
    if _is.is_struct(kind):
        return pa.struct({"data": with_elements(kind["data"].type, element), "shape": kind["shape"].type})
    return pa.large_list(with_elements(kind.value_type, element)) if _is_list(kind) else element


def cast(column: pa.ChunkedArray, kind: pa.DataType, as_dictionary: bool = False) -> pa.Array:
    """To a plain type, or fail if a value would change."""
    array = column.combine_chunks() if column.num_chunks != 1 else column.chunk(0)
    array = array.storage if isinstance(array, pa.ExtensionArray) else array
    if _fields(array.type) == {"bytes", "path"}:
        array = pc.struct_field(array, "bytes")
    if isinstance(kind, pa.FixedShapeTensorType):
        return pa.ExtensionArray.from_storage(kind, array.cast(kind.storage_type))
    if _is.is_struct(kind):
        return pa.StructArray.from_arrays(
            [pc.struct_field(array, f.name).cast(f.type) for f in kind], fields=list(kind)
        )
    if as_dictionary:
        array = array if _is.is_dictionary(array.type) else array.cast(kind).dictionary_encode()
        return array.cast(pa.dictionary(pa.int32(), kind))
    return array.cast(kind)


class Numbers:
    """A table's scalar columns as one column of records, so that a random row costs one trip to memory."""

    def __init__(self, types: Mapping[str, pa.DataType]) -> None:
        scalars = {name: kind for name, kind in types.items() if _is_number(kind) or _is.is_temporal(kind)}
        self.names = list(scalars)
        formats = [_dtype(kind) for kind in scalars.values()]
        # The last field numbers a column that is null in this row, from 1.
        self._record = np.dtype([(str(n), kind) for n, kind in enumerate([*formats, np.min_scalar_type(len(formats))])])

    def pack(self, count: int, columns: Mapping[str, pa.Array], fill: Mapping[str, Any]) -> pa.Array:
        data = allocate(count * self._record.itemsize, np.uint8)
        records = data.view(self._record)
        (nulls := records[str(len(self.names))]).fill(0)
        for number, name in enumerate(self.names):
            array = _fill(columns[name], fill[name]) if fill.get(name) is not None else columns[name]
            records[str(number)] = _numbers(array)
            if array.null_count:
                nulls[np.asarray(array.is_null())] = number + 1
        return pa.Array.from_buffers(pa.binary(self._record.itemsize), count, [None, pa.py_buffer(data)])

    def unpack(self, array: pa.Array, reject: Callable[[str, NDArray[np.bool_], str], None]) -> dict[str, Column]:
        records = np.frombuffer(array.buffers()[1], self._record, len(array), array.offset * self._record.itemsize)
        nulls = records[str(len(self.names))]
        for number in np.unique(nulls[nulls > 0]).tolist() if nulls.any() else ():
            reject(self.names[number - 1], nulls == number, _NULL)
        like = Column.from_array(nulls)
        return {name: like.with_data(records[str(number)].copy()) for number, name in enumerate(self.names)}


def to_column(array: pa.Array, fill: Any, reject: Reject) -> Column:
    """The array's memory must be its own. Rows with a null and no `fill`, or with no one shape, are rejected."""
    if _is.is_dictionary(array.type):
        array = array.dictionary.take(array.indices)
    kind = array.type
    if kind in (pa.large_string(), pa.large_binary()):
        return bytes_column(_filled(array, fill, reject))
    if isinstance(kind, pa.FixedShapeTensorType):
        values = _nested(array.storage, fill, reject).data
        is_whole = values.size == len(array) * math.prod(kind.shape)
        if not is_whole:
            reject(np.asarray(array.is_null()), "it is null")
        return Column.packed_in(values, np.tile(np.array(kind.shape, np.int64), (len(array), 1)))
    if _is.is_struct(kind):
        values, shapes = (_nested(array.field(name), own, reject) for name, own in (("data", fill), ("shape", None)))
        dimensions = np.bincount(shapes.sizes).argmax()
        reject(shapes.sizes != dimensions, "it has another number of dimensions than its neighbours")
        if not shapes.is_dense:
            return values
        reject(
            (shapes.dense().prod(1) != values.sizes) | (shapes.dense() < 0).any(1), "its data does not fit its shape"
        )
        return Column(values.data, shapes.dense(), values.starts)
    return _nested(array, fill, reject) if _is_list(kind) else Column.from_array(_numbers(_filled(array, fill, reject)))


def bytes_column(array: pa.Array) -> Column:
    offsets = np.frombuffer(array.buffers()[1], np.int64, len(array) + 1, 8 * array.offset)
    data = np.frombuffer(array.buffers()[2] or b"", np.uint8)
    return Column(data, np.diff(offsets)[:, None], offsets[:-1], kind="text" if array.type in _TEXT else "bytes")


def _nested(array: pa.Array, fill: Any, reject: Reject) -> Column:
    count = len(array)
    owners: Ints = np.arange(count)  # the row that each item at this depth belongs to
    extents = []

    def reject_items(items: NDArray[np.bool_], problem: str) -> None:
        reject(np.bincount(owners[items], minlength=count).astype(bool), problem)

    while _is_list(array.type):
        lengths = _numbers(_filled(array.value_lengths(), None if fill is None else 0, reject_items)).astype(np.int64)
        extents.append(extent := np.zeros(count, np.int64))
        extent[owners] = lengths
        if (uneven := extent[owners] != lengths).any():
            reject_items(uneven, "its inner lists differ in length")
        array = array.flatten()
        if array.null_count or _is_list(array.type):
            owners = np.repeat(owners, lengths)
    return Column.packed_in(_numbers(_filled(array, fill, reject_items)), np.column_stack(extents))


def _filled(array: pa.Array, fill: Any, reject: Reject) -> pa.Array:
    if not array.null_count:
        return array
    if fill is None:
        reject(np.asarray(array.is_null()), _NULL)
        return array
    return _fill(array, fill)


def _fill(array: pa.Array, value: Any) -> pa.Array:
    return array.fill_null(pa.scalar(value).cast(array.type)) if array.null_count else array


def _dtype(kind: pa.DataType) -> np.dtype[Any]:
    letter = "f" if _is.is_floating(kind) else "u" if _is.is_unsigned_integer(kind) else "i"
    return np.dtype(bool if _is.is_boolean(kind) else f"{letter}{kind.byte_width}")


def _numbers(array: pa.Array) -> NDArray[Any]:
    """Times and dates are whole numbers of their unit. What is null is arbitrary."""
    kind = array.type
    if _is.is_boolean(kind):
        return _numbers(array.cast(pa.uint8())).view(bool)
    if _is.is_null(kind):
        return np.zeros(len(array), np.float32)
    data = array.buffers()[1] if len(array) else b""
    return np.frombuffer(data, _dtype(kind), len(array), array.offset * kind.byte_width if data else 0)
