"""What happens where a window reaches outside its input."""

from collections.abc import Collection
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from raypipe import types
from raypipe.batch.column import Column, Ints
from raypipe.fn.checks import check_choice
from raypipe.fn.image.arguments import Numbers
from raypipe.fn.image.cut import cut, truncated
from raypipe.graph.call import Call
from raypipe.graph.operator import Operator, operator
from raypipe.jit import brief_kernel
from raypipe.kernels.borders import BORDERS, Border
from raypipe.kernels.twins import plain
from raypipe.types import DALIDataType


@brief_kernel
def _trim(corner: Any, size: Any, whole: Any) -> tuple[Ints, Ints, NDArray[np.bool_]]:
    fits = np.ones(len(whole), np.bool_)
    for row, axis in np.ndindex(whole.shape):
        low, high, extent = corner[row, axis], corner[row, axis] + size[row, axis], whole[row, axis]
        fits[row] &= low >= 0 and high <= extent
        corner[row, axis] = min(max(low, 0), extent)
        size[row, axis] = min(max(high, 0), extent) - corner[row, axis]
    return corner, size, fits


def trim(corner: Ints, size: Ints, whole: Ints) -> tuple[Ints, Ints]:
    return _trim(*plain(corner, size, whole))[:2]


def require_inside(call: Call, corner: Ints, size: Ints, whole: Ints) -> None:
    call.require(
        _trim(*plain(corner, size, whole))[2],
        lambda row: (
            f"a window of {size[row].tolist()} does not fit in {whole[row].tolist()} at {corner[row].tolist()}."
        ),
    )


@operator()
class OutOfBounds(Operator):
    out_of_bounds_policy: str = "error"
    fill_values: Numbers = 0.0

    borders: ClassVar[Collection[str]] = tuple(BORDERS)

    def check(self) -> None:
        super().check()
        check_choice(self, "out_of_bounds_policy", ("error", "trim_to_shape", *self.borders))
        if not np.size(self.fill_values):
            self.fail("`fill_values` is empty.")

    @property
    def border(self) -> Border | None:
        return BORDERS.get(self.out_of_bounds_policy)

    def cut_out(self, call: Call, column: Column, corner: Ints, size: Ints, dtype: DALIDataType | None) -> Column:
        wanted = column.dtype if dtype is None else types.to_numpy_type(dtype)
        if self.border is not None:  # the type changes first, as the input's may not hold the fill
            fills = np.reshape(self.fill_values, (1, -1))
            return cut(call, truncated(column, wanted), corner, size, self.border, fills)
        if self.out_of_bounds_policy == "error":
            require_inside(call, corner, size, column.shapes)
        else:
            corner, size = trim(corner, size, column.shapes)
        return truncated(cut(call, column, corner, size), wanted)
