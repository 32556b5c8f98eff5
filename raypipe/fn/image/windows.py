"""The arguments that choose a crop, for every operator that takes them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from raypipe.batch.column import Ints
from raypipe.fn.checks import check_choice
from raypipe.fn.image.arguments import Numbers, given, side_by_side
from raypipe.fn.image.base import ImageOperator
from raypipe.fn.image.bounds import OutOfBounds, require_inside, trim
from raypipe.fn.image.limits import require_size
from raypipe.fn.image.view import Canvas, View
from raypipe.graph.call import Call
from raypipe.graph.node import DataNode
from raypipe.graph.operator import RandomOperator, operator
from raypipe.jit import brief_kernel
from raypipe.kernels.borders import Border
from raypipe.kernels.simd import nearest


@brief_kernel
def _slide(whole: Ints, asked: Any, position: Any, rounds: bool) -> tuple[Ints, Ints, Any]:
    corner, size, valid = np.zeros(whole.shape, np.int64), whole.copy(), np.ones(len(whole), np.bool_)
    for row, axis in np.ndindex(whole.shape):
        if asked[row, axis] >= 1:
            size[row, axis] = asked[row, axis]
        valid[row] &= 0 <= position[row, axis] <= 1
        if valid[row]:
            exact = np.float64(position[row, axis]) * (whole[row, axis] - size[row, axis])
            corner[row, axis] = nearest(exact) if rounds else int(exact)
    return corner, size, valid


@operator()
class FixedWindow(ImageOperator):
    crop: Numbers | DataNode | None = None
    crop_d: float | DataNode = 0.0
    crop_h: float | DataNode = 0.0
    crop_w: float | DataNode = 0.0
    crop_pos_x: float | DataNode = 0.5
    crop_pos_y: float | DataNode = 0.5
    crop_pos_z: float | DataNode = 0.5
    rounding: str = "round"

    def check(self) -> None:
        super().check()
        if self.crop is not None and any(map(given, (self.crop_d, self.crop_h, self.crop_w))):
            self.fail("give either `crop`, or `crop_h` and `crop_w`.")
        if not isinstance(self.crop, DataNode | None) and np.size(self.crop) not in (2, 3):
            self.fail(f"`crop` is (height, width) or (depth, height, width), not {self.crop}.")
        check_choice(self, "rounding", ("round", "truncate"))

    def window(self, view: View, call: Call) -> tuple[Ints, Ints]:
        """Each sample's corner and size, which may reach outside the image."""
        if self.crop is None:
            asked = side_by_side(call, ("crop_d", "crop_h", "crop_w"), np.float32)
        else:
            asked, values = np.zeros((len(call), 3), np.float32), call.vectors("crop", np.float32)
            if values.shape[1] not in (2, 3):
                raise ValueError(f"`crop` takes 2 or 3 values for each sample, not {values.shape[1]}")
            asked[:, -values.shape[1] :] = values
        require_size(call, asked)
        if "D" not in view.layout and any(asked[:, 0].tolist()):
            raise ValueError(f"the crop has a depth, but the layout {view.layout!r} has none")
        position = side_by_side(call, ("crop_pos_z", "crop_pos_y", "crop_pos_x"), np.float32)
        corner, size, valid = _slide(view.size, asked, position, self.rounding == "round")
        call.require(valid, lambda row: f"crop positions are from 0 to 1, not {position[row, view.spatial].tolist()}.")
        return corner, size

    def crop_inside(self, view: View, call: Call) -> None:
        corner, size = self.window(view, call)
        require_inside(call, *(box[:, view.spatial] for box in (corner, size, view.size)))
        view.crop(corner, size)


@operator()
class PaddedWindow(OutOfBounds, FixedWindow):
    def change(self, view: View, call: Call) -> None:
        if self.out_of_bounds_policy == "error":
            self.crop_inside(view, call)
            return
        corner, size = self.window(view, call)
        inside, kept = trim(corner, size, view.size)
        view.crop(inside, kept)
        if self.border == Border.CONSTANT:
            fill = np.asarray(self.fill_values, np.float64).ravel()
            if len(fill) > 1 and (view.channels > len(fill)).any():
                raise ValueError(f"`fill_values` has {len(fill)} values for {view.channels.max()} channels")
            view.canvas = Canvas(inside - corner, size, fill if "C" in view.layout else fill[:1])


@brief_kernel
def _draw_windows(whole: Ints, draws: Any, ranges: Any) -> tuple[Ints, Ints]:
    """A sample's first pair of draws places its window, and each other pair is an attempt at an area and a shape."""
    smallest, largest, narrowest, widest = ranges
    corner, size = np.empty(whole.shape, np.int64), np.empty(whole.shape, np.int64)
    for row in range(len(whole)):
        rows, columns = whole[row, 0], whole[row, 1]
        for attempt in range(1, draws.shape[1]):
            area = (smallest + draws[row, attempt, 0] * (largest - smallest)) * (rows * columns)
            ratio = narrowest * (widest / narrowest) ** draws[row, attempt, 1]
            height, width = max(np.rint(np.sqrt(area / ratio)), 1), max(np.rint(np.sqrt(area * ratio)), 1)
            if height <= rows and np.floor(narrowest * height) <= width <= min(np.ceil(widest * height), columns):
                break
        else:  # the largest window of an allowed shape and area
            height, width = min(rows, columns * (1 / narrowest)), min(columns, rows * widest)
            shrink = min(1, np.sqrt(largest * (rows * columns) / (height * width)))
            height, width = max(height * shrink, 1), max(width * shrink, 1)
        size[row, 0], size[row, 1] = height, width
        for axis in range(2):
            corner[row, axis] = draws[row, 0, axis] * (whole[row, axis] - size[row, axis] + 1)
    return corner, size


@operator()
class RandomWindow(RandomOperator):
    random_area: Numbers = (0.08, 1.0)
    random_aspect_ratio: Numbers = (0.75, 1.333333)
    num_attempts: int = 10

    def check(self) -> None:
        super().check()
        for name in ("random_area", "random_aspect_ratio"):
            bounds: Sequence[float] = np.ravel(getattr(self, name)).tolist()
            if len(bounds) not in (1, 2) or not 0 <= bounds[0] <= bounds[-1] or not bounds[-1]:
                self.fail(f"`{name}` is a range (low, high) of positive numbers, not {getattr(self, name)}.")
        if self.num_attempts < 1:
            self.fail(f"`num_attempts` must be at least 1, not {self.num_attempts}.")
        ratios = np.maximum(np.resize(self.random_aspect_ratio, 2), 1e-9)
        self._ranges = np.array([*np.resize(self.random_area, 2), *ratios], np.float64)

    def random_window(self, view: View, call: Call) -> tuple[Ints, Ints]:
        """The corner and size, as height and width, of the first attempt that fits."""
        whole = view.size[:, 1:].copy()
        call.require((whole > 0).all(1), lambda row: "the image is empty.")
        draws = call.uniform(2 + 2 * self.num_attempts).reshape(len(call), -1, 2)
        return _draw_windows(whole, draws, self._ranges)
