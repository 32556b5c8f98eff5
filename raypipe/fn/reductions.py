"""`fn.reductions`. Each works over `axes` or `axis_names`, or over all axes, which `keep_dims` leaves with extent 1."""

from collections.abc import Sequence
from dataclasses import field
from typing import ClassVar

import numpy as np

from raypipe import types
from raypipe.batch.column import Array, Column, array_module
from raypipe.fn.cast import convert
from raypipe.fn.checks import check_counts
from raypipe.fn.tensors.axes import OverAxes, lines_along
from raypipe.fn.tensors.broadcasting import filling
from raypipe.graph.call import Call
from raypipe.graph.node import DataNode
from raypipe.graph.operator import expose, operator
from raypipe.kernels.reduce import Fold, Lines
from raypipe.types import DALIDataType

__all__ = ["max", "mean", "mean_square", "min", "rms", "std_dev", "sum", "variance"]


@operator()
class Reduction(OverAxes):
    input: DataNode = field(kw_only=False)
    keep_dims: bool = False

    def reduce(self, call: Call, lines: Lines, column: Column, axes: list[int]) -> Array:
        raise NotImplementedError

    def run(self, call: Call) -> Sequence[Column]:
        column = call.input(self.input)
        axes = self.chosen_axes(column)
        lines, _ = lines_along(call, column, axes)
        result = lines.result.holding(self.reduce(call, lines, column, axes))
        return [result.reshaped(*_reduced(column, axes, self.keep_dims))]


def _reduced(column: Column, axes: list[int], keep_dims: bool) -> tuple[Array, str]:
    """The results' shapes and layout."""
    if keep_dims:
        shapes = column.shapes.copy()
        shapes[:, axes] = 1
        return shapes, column.layout
    kept = [axis for axis in range(column.ndim) if axis not in axes]
    return column.shapes.take(np.array(kept, np.int64), 1), "".join(column.layout[axis : axis + 1] for axis in kept)


@operator("reductions.min")
class Min(Reduction):
    """The least element over the axes, or the type's greatest value if there is none. NaNs are passed over."""

    fold: ClassVar[Fold] = Fold.LEAST

    def reduce(self, call: Call, lines: Lines, column: Column, axes: list[int]) -> Array:
        return convert(lines.reduce(self.fold), column.dtype)


@operator("reductions.max")
class Max(Min):
    """The greatest element over the axes, or the type's least value if there is none. NaNs are passed over."""

    fold = Fold.MOST


@operator("reductions.sum")
class Sum(Reduction):
    """The sum over the axes. Integers give 64 bits, and wrap around in a narrower `dtype`."""

    dtype: DALIDataType | None = None

    def reduce(self, call: Call, lines: Lines, column: Column, axes: list[int]) -> Array:
        usual = {"f": column.dtype, "i": np.dtype(np.int64)}.get(column.dtype.kind, np.dtype(np.uint64))
        dtype = usual if self.dtype is None else types.to_numpy_type(self.dtype)
        totals = lines.reduce(Fold.SUM, 1 if dtype.kind == "f" else None)
        return convert(totals, dtype) if totals.dtype.kind == "f" else totals.astype(dtype, copy=False)


@operator("reductions.mean")
class Mean(Reduction):
    """The mean over the axes."""

    dtype: DALIDataType = types.FLOAT

    def average(self, lines: Lines) -> Array:
        return lines.reduce(Fold.SUM, lines.lengths)

    def reduce(self, call: Call, lines: Lines, column: Column, axes: list[int]) -> Array:
        return convert(self.average(lines), types.to_numpy_type(self.dtype))


@operator("reductions.mean_square")
class MeanSquare(Mean):
    """The mean of the squares over the axes."""

    def average(self, lines: Lines) -> Array:
        return lines.reduce(Fold.SQUARES, lines.lengths)


@operator("reductions.rms")
class RootMeanSquare(MeanSquare):
    """The root of the mean of the squares over the axes."""

    def average(self, lines: Lines) -> Array:
        squares = super().average(lines)
        return array_module(squares).sqrt(squares)


@operator("reductions.variance")
class Variance(Reduction):
    """The squared distances from `mean`, summed over the axes and divided by their count less `ddof`.

    `mean` is one number, or has the shape of the result with or without the reduced axes.
    """

    mean: DataNode = field(kw_only=False)
    ddof: int = 0

    def check(self) -> None:
        super().check()
        check_counts(self, "ddof", least=0)

    def reduce(self, call: Call, lines: Lines, column: Column, axes: list[int]) -> Array:
        mean = call.input(self.mean)
        shapes, _ = _reduced(column, axes, keep_dims=mean.ndim == column.ndim)
        centres = filling(call, "`mean`", mean, shapes).data.astype(np.float64)
        counts = lines.lengths - self.ddof
        return lines.reduce(Fold.SQUARES, np.where(counts > 0, counts, np.nan), centres).astype(np.float32)


@operator("reductions.std_dev")
class StandardDeviation(Variance):
    """The root of `reductions.variance`."""

    def reduce(self, call: Call, lines: Lines, column: Column, axes: list[int]) -> Array:
        return array_module(column.data).sqrt(super().reduce(call, lines, column, axes))


min, max, sum, mean = expose(Min), expose(Max), expose(Sum), expose(Mean)
mean_square, rms = expose(MeanSquare), expose(RootMeanSquare)
variance, std_dev = expose(Variance), expose(StandardDeviation)
