"""Parquet files. A column's type never depends on the shapes that a batch happens to hold."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from raypipe.batch import arrow
from raypipe.batch.column import Column, Ints
from raypipe.errors import GraphError, did_you_mean
from raypipe.writers.file_format import UnfitSample, rows_to_reach

_ROW_GROUP_BYTES = 16 << 20  # before compression; a shuffling reader holds many groups at once
_NEAR_ENOUGH = 0.97
_BATCHES_PER_CHUNK = 256
_CODECS = ("none", "snappy", "zstd", "lz4", "gzip", "brotli")


@dataclass(frozen=True)
class Parquet:
    compression: str
    shapes: Mapping[str, Sequence[int]]

    name: ClassVar[str] = "parquet"
    suffix: ClassVar[str] = ".parquet"

    @property
    def options(self) -> dict[str, Any]:
        return {"shapes": {name: list(map(int, shape)) for name, shape in self.shapes.items()}}

    def check(self, names: Sequence[str]) -> None:
        if self.compression not in _CODECS:
            raise ValueError(f"`compression` is one of {_CODECS}, not {self.compression!r}.")
        for name, shape in self.shapes.items():
            if name not in names:
                raise GraphError(f"`shapes` names {name!r}, but the outputs are {names}.{did_you_mean(name, names)}")
            if np.ndim(shape) != 1 or not all(isinstance(extent, int | np.integer) and extent > 0 for extent in shape):
                raise ValueError(f"The shape of {name!r} is a tuple of whole numbers from 1, not {shape!r}.")

    def open(self, stream: pa.NativeFile, target_bytes: int) -> "_File":
        return _File(self, stream, target_bytes)

    def to_array(self, name: str, column: Column) -> pa.Array:
        if name in self.shapes:
            return arrow.to_arrow(_with_shape(name, column, tuple(self.shapes[name])))
        if column.kind == "tensor" and column.ndim:
            return arrow.to_lists(column) if column.ndim == 1 else arrow.to_ragged(column)
        array = arrow.to_arrow(column)
        if column.kind == "text":
            _check_text(name, column, array)
        return array


class _File:
    def __init__(self, format: Parquet, stream: pa.NativeFile, target_bytes: int) -> None:
        self._format, self._stream, self._target = format, stream, target_bytes
        self.types: Mapping[str, str] = {}
        self._writer: Any = None
        self._chunks: list[pa.RecordBatch] = []
        self._batches: list[pa.RecordBatch] = []
        self._held_bytes, self._shrinks_to = 0, 1.0

    @property
    def is_full(self) -> bool:
        return self._stream.tell() >= _NEAR_ENOUGH * self._target

    def rows_wanted(self, sizes: Ints) -> int:
        return rows_to_reach(sizes, self._room())

    def write(self, columns: Mapping[str, Column], keys: Ints) -> None:
        arrays = {name: self._format.to_array(name, column) for name, column in columns.items()}
        types = {name: _describe(arrays[name], column) for name, column in columns.items()}
        if self._writer is None:
            self._begin(arrays, columns)
            self.types = types
        for name in (name for name in types if types[name] != self.types[name]):
            raise UnfitSample(
                0,
                f"output {name!r} is {types[name]} here, but {self.types[name]} in earlier samples. Give it one "
                "type, with fn.cast or `output_dtypes`.",
            )
        self._batches.append(pa.RecordBatch.from_arrays(list(arrays.values()), schema=self._writer.schema))
        self._held_bytes += sum(column.data.nbytes for column in columns.values()) + len(keys)
        if self._room() <= 0:
            self._flush()
        elif len(self._batches) == _BATCHES_PER_CHUNK:  # a tiny batch weighs far more than its values
            self._chunks.append(pa.concat_batches(self._batches))
            self._batches = []

    def finish(self) -> None:
        self._flush()
        self._writer.close()

    def _room(self) -> float:
        """How many more bytes this row group takes, if they compress as the last one did."""
        return min(_ROW_GROUP_BYTES, (self._target - self._stream.tell()) / self._shrinks_to) - self._held_bytes

    def _flush(self) -> None:
        if batches := [*self._chunks, *self._batches]:
            before = self._stream.tell()
            self._writer.write_table(pa.Table.from_batches(batches))
            self._shrinks_to = (self._stream.tell() - before) / self._held_bytes
            self._chunks, self._batches, self._held_bytes = [], [], 0

    def _begin(self, arrays: Mapping[str, pa.Array], columns: Mapping[str, Column]) -> None:
        from pyarrow import parquet  # so that processes that write nothing start sooner

        layouts = {name: {"layout": column.layout} for name, column in columns.items() if column.layout}
        schema = pa.schema([pa.field(name, array.type, metadata=layouts.get(name)) for name, array in arrays.items()])
        # For files' contents and tensors, dictionaries and statistics cost time and help no one.
        plain = [name for name, array in arrays.items() if pa.types.is_primitive(array.type)]
        plain += [name for name, column in columns.items() if column.kind == "text"]
        self._writer = parquet.ParquetWriter(
            self._stream, schema, compression=self._format.compression, use_dictionary=plain, write_statistics=plain
        )


def _describe(array: pa.Array, column: Column) -> str:
    """In raypipe's words, since the manifest must outlast Arrow's."""
    if column.kind != "tensor":
        return column.kind
    if pa.types.is_primitive(array.type):
        return column.dtype.name
    shape = getattr(array.type, "shape", "?" * column.ndim)
    return f"{column.dtype.name}[{', '.join(map(str, shape))}] {column.layout}".rstrip()


def _with_shape(name: str, column: Column, shape: tuple[int, ...]) -> Column:
    """Only a lone value may change its number of dimensions, as a reader's label does with the shape `()`."""
    if math.prod(shape) == 1:
        fits = column.sizes == 1
    else:
        fits = (column.shapes == shape).all(1) if column.ndim == len(shape) else np.zeros(len(column), bool)
    if column.kind != "tensor" or not fits.all():
        row = int(fits.argmin())
        found = tuple(column.shapes[row].tolist()) if column.kind == "tensor" else column.kind
        raise UnfitSample(row, f"output {name!r} is {found}, but `shapes` says {shape}.")
    return replace(Column.from_array(column.packed().data.reshape(len(column), *shape)), layout=column.layout)


def _check_text(name: str, column: Column, array: pa.Array) -> None:
    try:
        array.validate(full=True)
    except pa.ArrowInvalid:
        row = next(row for row, text in enumerate(column.as_bytes()) if text.decode(errors="ignore").encode() != text)
        raise UnfitSample(row, f"output {name!r} is not UTF-8, as Parquet's text must be. Return bytes.") from None
