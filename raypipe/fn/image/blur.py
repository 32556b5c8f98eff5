"""`fn.gaussian_blur` and `fn.experimental.filter`."""

from collections.abc import Sequence
from dataclasses import field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from raypipe.batch.column import Column, Ints
from raypipe.fn.checks import check_choice
from raypipe.fn.image.arguments import Numbers
from raypipe.fn.image.layouts import IMAGES_AND_VIDEOS, with_layout
from raypipe.fn.image.pixels import PixelOperator
from raypipe.graph.call import Call
from raypipe.graph.node import DataNode
from raypipe.graph.operator import expose, operator
from raypipe.kernels import correlate
from raypipe.kernels.borders import BORDERS, Border
from raypipe.kernels.twins import in_parts
from raypipe.types import DALIDataType

_WIDEST_WINDOW = 8191


def _spatial_axes(column: Column) -> range:
    """All but leading frames, and leading or trailing channels."""
    inner = column.layout.lstrip("FC")
    axes = range(len(column.layout) - len(inner), column.ndim - inner.endswith("C"))
    if not axes or set(inner.removesuffix("C")) & set("FC"):
        raise ValueError(f"the input has {column.ndim} dimension(s) and layout {column.layout!r}, so no axis to filter")
    return axes


def _jobs(source: Column, target: Column, planes: Ints | int, channels: Ints) -> NDArray[Any]:
    jobs = np.zeros(len(source), correlate.JOB)
    jobs["source"], jobs["target"], jobs["planes"], jobs["channels"] = source.starts, target.starts, planes, channels
    return jobs


@operator("gaussian_blur")
class GaussianBlur(PixelOperator):
    """Blur along every axis but frames and channels. The edges are mirrored, without repeating the last pixel.

    `sigma` and the odd `window_size` have one value, or one for each axis. Zero derives one from the other: the
    window reaches `ceil(3 * sigma)` to each side, and sigma is `0.3 * radius + 0.5`.
    """

    sigma: Numbers | DataNode = 0.0
    window_size: int | Sequence[int] | DataNode = 0
    dtype: DALIDataType | None = None

    def compute(self, call: Call, source: Column, target: Column) -> None:
        axes = _spatial_axes(source)
        windows, weights = self._windows(call, len(axes))

        def blur(rows: Any) -> None:
            column = source.take(rows)
            for number, axis in enumerate(axes):
                last = axis == axes[-1]
                made = target.take(rows) if last else Column.empty(column.shapes, np.float32, on_gpu=column.on_gpu)
                before, after = column.shapes[:, :axis].prod(1), column.shapes[:, axis + 1 :].prod(1)
                # The kernel vectorises along rows, so all but the last axis stand as the height of wide planes.
                jobs, along = _jobs(column, made, 1 if last else before, after), int(last)
                jobs["extent"][:, 1 - along], jobs["extent"][:, along] = before if last else 1, column.shapes[:, axis]
                jobs["size"], jobs["window"] = jobs["extent"], 1
                jobs["window"][:, along], jobs["anchor"][:, along] = windows[rows, number], windows[rows, number] // 2
                jobs["border"], jobs["weights"] = Border.REFLECT_101, np.arange(len(jobs)) * weights.shape[2]
                correlate.CORRELATE.run(
                    call.replica.share, jobs, made.sizes, column.data, made.data, weights[rows, number]
                )
                column = made

        if source.on_gpu:
            blur(slice(None))
        else:  # a few samples at a time, so that the floats between the passes stay in the cache
            in_parts(call.replica.share, source.sizes, blur)

    def _windows(self, call: Call, count: int) -> tuple[Ints, NDArray[np.float32]]:
        """The size and the weights of each sample's window along each axis."""
        sigma, given = call.vectors("sigma", np.float32, count), call.vectors("window_size", np.int64, count)
        size = np.where(given != 0, given, 2 * np.ceil(3 * np.minimum(sigma, _WIDEST_WINDOW)) + 1)
        call.require(
            ((sigma >= 0) & (sigma + given > 0) & (size > 0) & (size % 2 == 1) & (size <= _WIDEST_WINDOW)).all(1),
            lambda row: (
                f"it takes a positive `sigma` or an odd `window_size`, and windows of at most {_WIDEST_WINDOW:,}; "
                f"not {sigma[row].tolist()} and {given[row].tolist()}."
            ),
        )
        size = size.astype(np.int64)
        radius, sigma = size[..., None] // 2, np.where(sigma > 0, sigma, 0.3 * (size // 2) + 0.5)[..., None]
        distance = np.arange(size.max()) - radius
        weights = np.exp(-0.5 * (distance / sigma) ** 2) * (distance <= radius)
        return size, (weights / weights.cumsum(2)[..., -1:]).astype(np.float32)  # `sum` rounds by the widest window


@operator("experimental.filter")
class Filter(PixelOperator):
    """Correlate images with a two-dimensional `filter`, whose `anchor` (by default its middle) lies on the pixel.

    `border` is "reflect_101", "reflect_1001", "clamp", "wrap" or "constant", which takes `fill_value`. With
    `mode="valid"` the result has only the positions at which the whole filter is inside the image.
    """

    filter: DataNode = field(kw_only=False)
    fill_value: DataNode | None = field(default=None, kw_only=False)
    anchor: int | Sequence[int] | DataNode = -1
    border: str = "reflect_101"
    mode: str = "same"
    dtype: DALIDataType | None = None

    def check(self) -> None:
        check_choice(self, "border", BORDERS)
        check_choice(self, "mode", ("same", "valid"))

    def _height_axis(self, column: Column) -> int:
        return with_layout(column, IMAGES_AND_VIDEOS).layout.index("H")

    def output_shapes(self, call: Call, column: Column) -> Ints:
        axis, windows, shapes = self._height_axis(column), call.columns[self.filter.key].shapes, column.shapes.copy()
        if windows.shape[1] != 2:
            raise ValueError(f"the filter must have 2 dimensions, not {windows.shape[1]}")
        if self.mode == "valid":
            shapes[:, axis : axis + 2] -= windows - 1
        call.require(
            (windows > 0).all(1) & (shapes[:, axis : axis + 2] >= (self.mode == "valid")).all(1),
            lambda row: f"a filter of {windows[row].tolist()} does not suit an input of {column.shapes[row].tolist()}.",
        )
        return shapes

    def compute(self, call: Call, source: Column, target: Column) -> None:
        axis, filters = self._height_axis(source), call.host_input(self.filter).packed()
        jobs = _jobs(source, target, source.shapes[:, :axis].prod(1), source.shapes[:, axis + 2 :].prod(1))
        jobs["extent"], jobs["size"] = source.shapes[:, axis : axis + 2], target.shapes[:, axis : axis + 2]
        jobs["window"], jobs["weights"], jobs["border"] = filters.shapes, filters.starts, BORDERS[self.border]
        if self.mode == "same":
            anchor = call.vectors("anchor", np.int64, 2)
            call.require(
                ((anchor >= -1) & (anchor < filters.shapes)).all(1),
                lambda row: f"the anchor {anchor[row].tolist()} is outside a filter of {filters.shapes[row].tolist()}.",
            )
            jobs["anchor"] = np.where(anchor < 0, filters.shapes // 2, anchor)
        if self.fill_value is not None:
            jobs["fill"] = call.scalars("fill_value", np.float32)
        weights = filters.data.astype(np.float32)
        correlate.CORRELATE.run(call.replica.share, jobs, target.sizes, source.data, target.data, weights)


gaussian_blur = expose(GaussianBlur)
