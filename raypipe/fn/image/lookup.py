"""`fn.lookup_table` and `fn.equalize`: operators that replace values through tables."""

from collections.abc import Sequence
from dataclasses import field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from raypipe import types
from raypipe.batch import gpu
from raypipe.batch.column import Column, Ints, array_module, starts_of
from raypipe.fn.cast import convert
from raypipe.fn.image.arguments import Numbers
from raypipe.fn.image.layouts import IMAGES_AND_VIDEOS, extents, split_leading, with_layout
from raypipe.fn.image.pixels import require_bytes
from raypipe.graph.call import Call
from raypipe.graph.node import DataNode
from raypipe.graph.operator import Operator, expose, operator
from raypipe.kernels import lookup
from raypipe.kernels.lookup import LEVELS
from raypipe.kernels.twins import as_bits
from raypipe.types import DALIDataType

_LARGEST_KEY = 65535


def _jobs(column: Column, channels: Ints | int, table: Ints | int, entries: int) -> NDArray[Any]:
    jobs = np.zeros(len(column), lookup.JOB)
    jobs["source"], jobs["target"] = column.starts, starts_of(column.sizes)
    jobs["pixels"], jobs["channels"] = column.sizes // np.maximum(channels, 1), channels
    jobs["table"], jobs["entries"] = table * entries, entries
    return jobs


def _look_up(call: Call, column: Column, jobs: NDArray[Any], tables: NDArray[Any]) -> Column:
    result = column.blank(tables.dtype)
    lookup.LOOK_UP.run(call.replica.share, jobs, jobs["pixels"], column.data, as_bits(result.data), as_bits(tables))
    return result


def look_up(call: Call, column: Column, tables: NDArray[Any]) -> Column:
    """There is one table, or one for each sample. A value that is out of range takes its last entry."""
    table = np.arange(len(column)) if len(tables) > 1 else 0
    return _look_up(call, column, _jobs(column, 1, table, tables.shape[1]), tables)


@operator("lookup_table")
class LookupTable(Operator):
    """Replace integers: each of `keys`, from 0 to 65,535, by its entry in `values`, and others by `default_value`."""

    input: DataNode = field(kw_only=False)
    keys: int | Sequence[int] = ()
    values: Numbers = ()
    default_value: float = 0.0
    dtype: DALIDataType = types.FLOAT

    refused = {"output_dtype": None}  # noqa: RUF012

    def check(self) -> None:
        keys, values = np.ravel(self.keys).astype(np.float64), np.ravel(self.values)
        if len(keys) != len(values):
            self.fail(f"there are {len(keys)} `keys` but {len(values)} `values`.")
        if ((keys < 0) | (keys > _LARGEST_KEY) | (keys % 1 != 0)).any():
            self.fail(f"`keys` are whole numbers from 0 to {_LARGEST_KEY:,}.")
        table = np.full(int(keys.max(initial=LEVELS)) + 2, self.default_value, np.float32)
        table[keys.astype(np.int64)] = values
        self._table = convert(table, types.to_numpy_type(self.dtype))[None]

    def run(self, call: Call) -> Sequence[Column]:
        column = call.input(self.input)
        if column.dtype.kind == "b":
            column = column.with_data(as_bits(column.data))
        if column.dtype.kind not in "iu":
            raise ValueError(f"the input must be integers, not {column.dtype}")
        return [look_up(call, column, self._table)]


@operator()
class ByHistogram(Operator):
    """Each channel of each frame gets a table that is made from its histogram."""

    input: DataNode = field(kw_only=False)

    def tables(self, call: Call, histograms: NDArray[np.int32], column: Column) -> NDArray[np.uint8]:
        raise NotImplementedError

    def run(self, call: Call) -> Sequence[Column]:
        column = with_layout(require_bytes(call.input(self.input)), IMAGES_AND_VIDEOS)
        images, _ = split_leading(column, column.layout.index("H"))
        channels = extents(images, "C")[:, 0]
        jobs = _jobs(images, channels, starts_of(channels), LEVELS)
        counts = array_module(column.data).zeros(int(channels.sum()) * LEVELS, np.int32)
        lookup.COUNT.run(call.replica.share, jobs, jobs["pixels"], column.data, counts)
        histograms = (gpu.download(counts) if column.on_gpu else counts).reshape(-1, LEVELS)
        return [_look_up(call, column, jobs, self.tables(call, histograms, column))]


@operator("equalize")
class Equalize(ByHistogram):
    """Spread the bytes of each channel and frame so that their histogram is as flat as it can be."""

    def tables(self, call: Call, histograms: NDArray[np.int32], column: Column) -> NDArray[np.uint8]:
        return lookup.equalising_tables(histograms)


lookup_table, equalize = expose(LookupTable), expose(Equalize)
