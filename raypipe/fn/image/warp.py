"""`fn.warp_affine` and `fn.rotate`."""

from dataclasses import field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from raypipe import types
from raypipe.batch.column import Column, Ints
from raypipe.fn.cast import convert, round_half_away
from raypipe.fn.checks import check_choice, require_room
from raypipe.fn.image.affine import Matrices, between, invert, product, rotations
from raypipe.fn.image.arguments import Numbers
from raypipe.fn.image.layouts import CHANNELS_LAST, split_leading
from raypipe.fn.image.limits import require_finite, require_size
from raypipe.fn.image.pixels import PixelOperator
from raypipe.graph.call import Call
from raypipe.graph.node import DataNode
from raypipe.graph.operator import expose, operator
from raypipe.kernels import warp
from raypipe.types import DALIDataType, DALIInterpType


def _spatial(column: Column) -> slice:
    return slice(int("F" in column.layout), -1)


def _xyz(column: Column) -> Ints:
    return column.shapes[:, _spatial(column)][:, ::-1]


@operator()
class Warp(PixelOperator):
    size: Numbers | DataNode | None = None
    interp_type: DALIInterpType = types.INTERP_LINEAR
    fill_value: float | None = None
    dtype: DALIDataType | None = None

    layouts = CHANNELS_LAST
    refused = {"output_dtype": None}  # noqa: RUF012

    def check(self) -> None:
        check_choice(self, "interp_type", (types.INTERP_NN, types.INTERP_LINEAR))

    def natural_size(self, call: Call, extent: Ints) -> NDArray[Any]:
        return extent

    def maps(self, call: Call, extent: Ints, size: Ints) -> Matrices:
        """From the output's coordinates to the input's. All are in x, y, z order, with zero at a pixel's corner."""
        raise NotImplementedError

    def output_shapes(self, call: Call, column: Column) -> Ints:
        extent, shapes = _xyz(column), column.shapes.copy()
        if self.size is None:
            size = self.natural_size(call, extent)[:, ::-1]
        else:
            size = round_half_away(call.vectors("size", np.float32, extent.shape[1]))
        require_size(call, size)
        shapes[:, _spatial(column)] = size
        require_room(call, shapes, self.element_types(call)[1])
        if self.fill_value is None:
            call.require(extent.all(1) | ~size.all(1), lambda row: "it is empty, so it has no edge to repeat.")
        return shapes

    def compute(self, call: Call, source: Column, target: Column) -> None:
        extent, size = _xyz(source), _xyz(target)
        maps, ndim = self.maps(call, extent, size), size.shape[1]
        (source, rows), (target, _) = (split_leading(column, int("F" in column.layout)) for column in (source, target))
        jobs = np.zeros(len(rows), warp.JOB)
        jobs["source"], jobs["target"], jobs["channels"] = source.starts, target.starts, source.shapes[:, -1]
        jobs["nearest"], jobs["clamps"] = self.interp_type == types.INTERP_NN, self.fill_value is None
        if self.fill_value is not None:
            jobs["fill"] = convert(np.array([self.fill_value], np.float32), self.element_types(call)[0])
        jobs["extent"] = jobs["size"] = 1
        jobs["extent"][:, :ndim], jobs["size"][:, :ndim] = extent[rows], size[rows]
        linear, offset = maps[rows, :, :-1], maps[rows, :, -1]
        with np.errstate(over="ignore"):  # the kernels count from pixels' centres
            jobs["matrix"][:, :ndim, :ndim], jobs["matrix"][:, :ndim, 3] = linear, offset + (linear.sum(2) - 1) / 2
        warp.WARP.run(call.replica.share, jobs, jobs["size"].prod(1), source.data, target.data)


@operator("warp_affine")
class WarpAffine(Warp):
    """Give each output pixel the value found at `matrix @ (x, y, 1)`, where (0, 0) is the first pixel's corner.

    The matrix may be a second input. With `inverse_map=False` it takes the input to the output instead. Positions
    outside the input read `fill_value`, or without one the nearest edge. `size` is (height, width), and by default
    the input's. Volumes take a 3 x 4 matrix.
    """

    mtx: DataNode | None = field(default=None, kw_only=False)
    matrix: Numbers | DataNode | None = None
    inverse_map: bool = True

    def check(self) -> None:
        super().check()
        if (self.mtx is None) == (self.matrix is None):
            self.fail("give the matrix once: as `matrix`, or as the second input.")

    def maps(self, call: Call, extent: Ints, size: Ints) -> Matrices:
        values, ndim = call.vectors("mtx" if self.matrix is None else "matrix", np.float32), extent.shape[1]
        if values.shape[1] != ndim * (ndim + 1):
            raise ValueError(f"the matrix must have {ndim} x {ndim + 1} values, not {values.shape[1]}")
        require_finite(call, "the matrix", values)
        maps = values.reshape(-1, ndim, ndim + 1).astype(np.float64)
        return maps if self.inverse_map else invert(call, maps)


@operator("rotate")
class Rotate(Warp):
    """Turn images about their centre by `angle` degrees, anticlockwise; or volumes about `axis`.

    The result is just large enough to hold the whole input, unless `keep_size` or `size` is given. Positions outside
    the input read `fill_value`, or without one the nearest edge.
    """

    angle: float | DataNode
    axis: Numbers | DataNode | None = None
    keep_size: bool = False

    def check(self) -> None:
        super().check()
        if self.keep_size and self.size is not None:
            self.fail("give either `keep_size` or `size`.")

    def _backwards(self, call: Call, ndim: int) -> Matrices:
        if (ndim == 3) != (self.axis is not None):
            raise ValueError("volumes need an `axis`, and images take none")
        require_finite(call, "`angle`", angle := call.scalars("angle", np.float32))
        # In float32, as DALI's: at 45 degrees its rounding decides the result's size. In an image, y points down.
        return rotations(call, angle * np.float32(np.pi / 180) * (1 if ndim == 2 else -1), ndim == 3)

    def natural_size(self, call: Call, extent: Ints) -> NDArray[Any]:
        if self.keep_size:
            return extent
        reach = abs(self._backwards(call, extent.shape[1])).transpose(0, 2, 1)
        size = np.ceil(product(reach, extent[..., None].astype(np.float64))[..., 0] - 0.01)
        # Odd or even like the input axis that lies nearest, so that the centre falls alike and blurs the least.
        return size + (size - np.take_along_axis(extent, reach.argmax(2), 1)) % 2

    def maps(self, call: Call, extent: Ints, size: Ints) -> Matrices:
        return between(self._backwards(call, extent.shape[1]), size / 2, extent / 2)


warp_affine, rotate = expose(WarpAffine), expose(Rotate)
