"""A batch of images, and what has been asked of it but not yet computed."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from raypipe.batch.column import Column, Ints
from raypipe.fn.image.layouts import extents, with_layout
from raypipe.formats.images import EncodedImages
from raypipe.jit import brief_kernel
from raypipe.kernels.planes import AXES
from raypipe.kernels.taps import AXIS
from raypipe.types import DALIInterpType

LAYOUTS = ("HW", "HWC", "DHWC", "FDHWC", "FHWC", "FHW", "DHW", "CHW", "FCHW", "CFHW", "CDHW", "FCDHW", "CFDHW")
Floats = NDArray[np.floating[Any]]

_FILTERS = len(DALIInterpType)
_UNCHANGED = np.zeros(1, AXIS)
_UNCHANGED["step"] = _UNCHANGED["stretch"] = 1


@dataclass
class Canvas:
    """A larger output, in which each image is placed."""

    corner: Ints
    size: Ints
    fill: Floats


@dataclass
class View:
    """Arrays have a row for each sample. Geometry has three columns: depth, height, and width."""

    source: Column | EncodedImages
    source_size: Ints
    """Frames, depth, height, width and channels."""
    layout: str
    dtype: np.dtype[Any]
    resized: np.dtype[Any] | None = None
    """The type that resized pixels are rounded to."""
    factors: Floats | None = None
    """The mean and scale of each sample's channels."""
    canvas: Canvas | None = None
    padded_channels: Ints | None = None
    other_outputs: list[Column] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.axes = _UNCHANGED.repeat(3 * len(self.source_size)).reshape(-1, 3)
        self.axes["extent"] = self.axes["size"] = self.source_size[:, 1:4]
        self._moved = False

    @classmethod
    def of_files(cls, images: EncodedImages) -> Self:
        size = np.ones((len(images.sizes), 5), np.int64)
        size[:, 2:4], size[:, 4] = images.sizes, images.channels
        return cls(images, size, "HWC", np.dtype(np.uint8))

    @classmethod
    def of_column(cls, column: Column, layouts: Sequence[str] = LAYOUTS) -> Self:
        column = with_layout(column, layouts)
        return cls(column, extents(column, AXES), column.layout, column.dtype)

    @property
    def channels(self) -> Ints:
        return self.source_size[:, 4]

    @property
    def spatial(self) -> slice:
        """The columns of geometry that the layout has."""
        return slice(0 if "D" in self.layout else 1, None)

    @property
    def size(self) -> Ints:
        return self.axes["size"].copy()

    @property
    def is_unchanged(self) -> bool:
        return not self._moved and self.resized is None and self.factors is None

    def crop(self, corner: Ints, size: Ints) -> None:
        axes, flips, self._moved = self.axes, not self.is_unchanged, True
        axes["offset"] += np.where(axes["flipped"], axes["size"] - corner - size, corner) if flips else corner
        axes["size"] = size

    def flip(self, which: NDArray[np.bool_]) -> None:
        self.axes["flipped"] ^= which
        self._moved = True
        if self.canvas:
            opposite = self.canvas.size - self.canvas.corner - self.size
            self.canvas.corner = np.where(which, opposite, self.canvas.corner)

    def resize(
        self, size: Ints, low: Floats, high: Floats, filters: Ints, antialias: bool, dtype: Any
    ) -> NDArray[np.bool_]:
        """Map the region from `low` to `high` onto `size`, all for the `spatial` axes. Only once.

        Each row of `filters` has one for shrinking and one for growing. Returns the rows whose chosen filters exist.
        """
        self.resized = self.dtype = dtype
        return _resize_axes(self.axes, size, low, high, filters, antialias)


@brief_kernel
def _resize_axes(axes: Any, size: Ints, low: Floats, high: Floats, filters: Ints, antialias: bool) -> NDArray[np.bool_]:
    known = np.ones(len(size), np.bool_)
    for row, side in np.ndindex(size.shape):
        axis, first, last = axes[row, side - size.shape[1]], low[row, side], high[row, side]
        axis.start, axis.extent, axis.source_flipped = axis.offset, axis.size, axis.flipped
        axis.offset, axis.size, axis.flipped = 0, size[row, side], first > last
        axis.origin, axis.step = min(first, last), abs(last - first) / axis.size
        axis.filter = filters[row, 0 if axis.size < abs(last - first) else 1]
        axis.stretch = max(axis.step, 1) if antialias else 1
        known[row] &= 0 <= axis.filter < _FILTERS
    return known
