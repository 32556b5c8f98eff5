"""`fn.normalize`."""

from collections.abc import Sequence
from dataclasses import field

import numpy as np

from raypipe import types
from raypipe.batch.column import Array, Column, array_module
from raypipe.fn.cast import convert
from raypipe.fn.checks import argument_column, check_counts
from raypipe.fn.tensors.axes import OverAxes, lines_along
from raypipe.fn.tensors.broadcasting import filling
from raypipe.graph.call import Call
from raypipe.graph.node import DataNode
from raypipe.graph.operator import expose, operator
from raypipe.kernels.reduce import Fold, Lines
from raypipe.kernels.strided import transposed, with_leading_ones
from raypipe.types import DALIDataType


@operator("normalize")
class Normalize(OverAxes):
    """`scale * (input - mean) / sqrt(stddev ** 2 + epsilon) + shift`.

    A `mean` or `stddev` that is not given is measured over `axes` or `axis_names`: by default over all axes, or over
    those along which the other one has extent 1. With `batch` it is measured over the whole batch. The variance's
    divisor is the count less `ddof`. Where the deviation is zero, the result is `shift`.
    """

    input: DataNode = field(kw_only=False)
    mean: float | Sequence[float] | DataNode | None = None
    stddev: float | Sequence[float] | DataNode | None = None
    batch: bool = False
    ddof: int = 0
    epsilon: float = 0.0
    scale: float = 1.0
    shift: float = 0.0
    dtype: DALIDataType = types.FLOAT

    @property
    def sees_the_batch(self) -> bool:
        varies = isinstance(self.mean, DataNode) or isinstance(self.stddev, DataNode)
        return self.batch or (varies and self.axes is None and self.axis_names is None)  # then the batch sets the axes

    def check(self) -> None:
        super().check()
        check_counts(self, "ddof", least=0)
        if not self.epsilon >= 0:
            self.fail(f"`epsilon` cannot be negative, and is {self.epsilon}.")

    def run(self, call: Call) -> Sequence[Column]:
        column = call.input(self.input)
        names = [name for name in ("mean", "stddev") if getattr(self, name) is not None]
        given = {name: argument_column(call, name, np.float64) for name in names}
        axes = self._axes_for(column, list(given.values()))
        lines, order = lines_along(call, column, axes)
        shapes = column.shapes.copy()
        shapes[:, axes] = 1
        known = {name: filling(call, f"`{name}`", call.place(value), shapes).data for name, value in given.items()}
        mean = known["mean"] if "mean" in known else self._average(lines, Fold.SUM, 0)
        if "stddev" in known:
            variance = known["stddev"] * known["stddev"]
        else:
            variance = self._average(lines, Fold.SQUARES, self.ddof, mean)
        xp = array_module(variance)
        deviation = xp.sqrt(variance + self.epsilon)
        result = lines.rescaled(mean, self.scale / xp.where(deviation == 0, np.inf, deviation), self.shift)
        result = result.holding(convert(result.data, types.to_numpy_type(self.dtype)))
        back = sorted(range(len(order)), key=order.__getitem__)
        return [transposed(call.replica.share, result, back, column.layout)]

    def _axes_for(self, column: Column, given: Sequence[Column]) -> list[int]:
        axes = self.chosen_axes(column)
        if self.axes is None and self.axis_names is None:
            for value in given:
                if 0 < value.ndim <= column.ndim:
                    is_single = (with_leading_ones(value.shapes, column.ndim) == 1).all(0)
                    axes = [axis for axis in axes if is_single[axis]]
        return axes

    def _average(self, lines: Lines, fold: Fold, ddof: int, centres: Array | None = None) -> Array:
        counts = (lines.lengths.sum() if self.batch else lines.lengths) - ddof
        averages = lines.reduce(fold, np.where(counts > 0, counts, np.inf), centres)
        if not self.batch:
            return averages
        if not lines.result.is_dense:
            raise ValueError("with `batch`, the samples must agree in every axis that is not normalised over")
        count = len(lines.result)
        return array_module(averages).tile(averages.reshape(count, averages.size // count).sum(0), count)


normalize = expose(Normalize)
