"""`fn.resize` and `fn.random_resized_crop`."""

import numpy as np

from raypipe import types
from raypipe.batch.column import Column, Ints
from raypipe.fn.checks import check_choice
from raypipe.fn.image.arguments import Numbers, given, side_by_side
from raypipe.fn.image.base import ImageOperator
from raypipe.fn.image.limits import require_size
from raypipe.fn.image.view import LAYOUTS, Floats, View
from raypipe.fn.image.windows import RandomWindow
from raypipe.graph.call import Call
from raypipe.graph.node import DataNode
from raypipe.graph.operator import expose, operator
from raypipe.kernels.twins import ARITHMETIC_TYPES
from raypipe.types import DALIDataType, DALIInterpType

_MODES = ("default", "stretch", "not_larger", "not_smaller")
_LARGEST_REGION = 1 << 20  # a filter's width grows with the region, even outside the image


@operator()
class Resampler(ImageOperator):
    interp_type: DALIInterpType | DataNode = types.INTERP_LINEAR
    min_filter: DALIInterpType | DataNode | None = None
    mag_filter: DALIInterpType | DataNode | None = None
    antialias: bool = True
    dtype: DALIDataType | None = None

    layouts = tuple(dict.fromkeys(["FHWC", *LAYOUTS]))  # four unnamed axes are a video
    no_effect = ("image_type", "minibatch_size", "temp_buffer_hint")

    @property
    def resizes(self) -> bool:
        return True

    def resample(self, view: View, call: Call, size: Ints, low: Floats, high: Floats) -> None:
        dtype = view.dtype if self.dtype is None else types.to_numpy_type(self.dtype)
        if dtype not in ARITHMETIC_TYPES or dtype not in (view.dtype, np.float32):
            raise ValueError(
                f"cannot resize {view.dtype} into {dtype}: `dtype` is FLOAT, or the input's type if that is "
                "an integer of 8 or 16 bits"
            )
        shrinking, growing = (
            call.scalars("interp_type" if getattr(self, name) is None else name, np.int64)[:, None]
            for name in ("min_filter", "mag_filter")
        )
        filters = np.where(size < abs(high - low), shrinking, growing)
        call.require(
            ((filters >= 0) & (filters < len(DALIInterpType))).all(1),
            lambda row: f"{filters[row].tolist()} are not members of DALIInterpType.",
        )
        view.resize(size, low, high, filters, self.antialias, dtype)


@operator("resize")
class Resize(Resampler):
    """Resize images or volumes, with antialiasing when they shrink.

    Give `size=(height, width)`, or `resize_x` and `resize_y`, or one of `resize_shorter` and `resize_longer`.
    A missing or zero extent keeps the aspect ratio, and a negative one flips. `mode` is "default", "stretch",
    "not_larger" or "not_smaller". `roi_start` and `roi_end` choose the part of the image to use. For volumes,
    sizes begin with the depth, which `resize_z` also sets. `save_attrs` adds an output: the input's size.
    """

    size: Numbers | DataNode | None = None
    resize_x: float | DataNode = 0.0
    resize_y: float | DataNode = 0.0
    resize_z: float | DataNode = 0.0
    resize_shorter: float | DataNode = 0.0
    resize_longer: float | DataNode = 0.0
    mode: str = "default"
    max_size: Numbers | None = None
    roi_start: Numbers | DataNode | None = None
    roi_end: Numbers | DataNode | None = None
    roi_relative: bool = False
    subpixel_scale: bool = True
    save_attrs: bool = False

    @property
    def output_count(self) -> int:
        return 2 if self.save_attrs else 1

    def check(self) -> None:
        by_side = given(self.resize_shorter), given(self.resize_longer)
        if sum([given(self.size), any(map(given, (self.resize_x, self.resize_y, self.resize_z))), *by_side]) != 1:
            self.fail("give exactly one of `size`, `resize_x`/`y`/`z`, `resize_shorter` and `resize_longer`.")
        check_choice(self, "mode", _MODES)
        if self.mode != "default" and any(by_side):
            self.fail("`mode` cannot be combined with `resize_shorter` or `resize_longer`.")
        if (self.roi_start is None) != (self.roi_end is None):
            self.fail("give both `roi_start` and `roi_end`, or neither.")

    def change(self, view: View, call: Call) -> None:
        whole = view.size[:, view.spatial].astype(np.float64)
        ndim = whole.shape[1]
        if ndim == 2 and given(self.resize_z):
            raise ValueError(f"`resize_z` is given, but the layout {view.layout!r} has no depth")
        if self.save_attrs:
            view.other_outputs.append(call.place(Column.from_array(whole.astype(np.int32))))
        low, high = np.zeros_like(whole), whole
        if self.roi_start is not None:
            unit = whole if self.roi_relative else np.ones_like(whole)
            low, high = (call.vectors(name, np.float32, ndim) * unit for name in ("roi_start", "roi_end"))
        region = abs(high - low)
        call.require(
            ((whole > 0) & (region > 0) & (abs(low) + region < _LARGEST_REGION + 2 * whole)).all(1),
            lambda row: f"cannot resize from {low[row].tolist()} to {high[row].tolist()} of {whole[row].tolist()}.",
        )
        asked, mode = self._asked_size(call, ndim)
        with np.errstate(all="ignore"):
            exact = self._complete(abs(asked), region, mode, call).astype(np.float32)
        require_size(call, exact)
        size = np.maximum(np.floor(exact + 0.5), 1).astype(np.int64)
        centre, half = (low + high) / 2, (high - low) / 2 * np.where(asked < 0, -1, 1)
        if self.subpixel_scale:  # keep the scale exact, by adjusting the region to the rounded size
            half = half * size / np.maximum(exact, 0.5)
        self.resample(view, call, size, centre - half, centre + half)

    def _asked_size(self, call: Call, ndim: int) -> tuple[Floats, str]:
        for name, mode in (
            ("resize_shorter", "not_smaller"),
            ("resize_longer", "not_larger"),
            ("size", self.mode),
        ):
            if given(getattr(self, name)):
                return call.vectors(name, np.float32, ndim), mode
        return side_by_side(call, ("resize_z", "resize_y", "resize_x")[-ndim:], np.float32), self.mode

    def _complete(self, asked: Floats, region: Floats, mode: str, call: Call) -> Floats:
        """Fill in the extents that are zero, and apply `mode` and `max_size`."""
        limit = np.inf if self.max_size is None else call.vectors("max_size", np.float32, asked.shape[1])
        limit = np.where(limit > 0, limit, np.inf)
        scales = asked / region
        if mode == "stretch":
            return np.minimum(np.where(asked != 0, asked, region), limit)
        known = asked != 0
        typical = np.where(known, scales, 1).prod(1) ** (1 / np.maximum(known.sum(1), 1))  # the geometric mean
        scales = np.where(known, scales, typical[:, None])
        if mode == "default":
            return np.minimum(scales * region, limit)
        scale = scales.min(1) if mode == "not_larger" else scales.max(1)
        return np.minimum(scale, (limit / region).min(1))[:, None] * region


@operator("random_resized_crop")
class RandomResizedCrop(RandomWindow, Resampler):
    """Resize a random window of each image to `size`.

    The window covers a share of the image drawn from `random_area`, with a width-to-height ratio drawn from
    `random_aspect_ratio`. The filter also reads the pixels just outside it.
    """

    size: Numbers

    def check(self) -> None:
        super().check()
        if np.size(self.size) not in (1, 2) or not np.min(self.size) >= 1:
            self.fail(f"`size` is a positive number or (height, width), not {self.size}.")

    def change(self, view: View, call: Call) -> None:
        if "D" in view.layout:
            raise ValueError(f"it takes images and videos, not volumes (layout {view.layout!r})")
        corner, extent = self.random_window(view, call)
        require_size(call, size := call.vectors("size", np.int64, 2))
        self.resample(view, call, size, corner.astype(np.float64), (corner + extent).astype(np.float64))


resize, random_resized_crop = expose(Resize), expose(RandomResizedCrop)
