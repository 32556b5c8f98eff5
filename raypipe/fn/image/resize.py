"""`fn.resize` and `fn.random_resized_crop`."""

import numpy as np

from raypipe import types
from raypipe.batch.column import Column, Ints
from raypipe.fn.checks import check_choice
from raypipe.fn.image.arguments import Numbers, given, side_by_side
from raypipe.fn.image.base import ImageOperator
from raypipe.fn.image.limits import require_size
from raypipe.fn.image.sizes import MODES, exact_sizes, rounded
from raypipe.fn.image.view import LAYOUTS, Floats, View
from raypipe.fn.image.windows import RandomWindow
from raypipe.graph.call import Call
from raypipe.graph.node import DataNode
from raypipe.graph.operator import expose, operator
from raypipe.kernels.twins import ARITHMETIC_TYPES
from raypipe.types import DALIDataType, DALIInterpType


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
        names = ["interp_type" if getattr(self, name) is None else name for name in ("min_filter", "mag_filter")]
        known = view.resize(size, low, high, side_by_side(call, names, np.int64), bool(self.antialias), dtype)
        call.require(
            known, lambda row: f"{view.axes['filter'][row, view.spatial].tolist()} are not members of DALIInterpType."
        )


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
        check_choice(self, "mode", MODES)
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
        low, high = np.zeros(whole.shape), whole
        if self.roi_start is not None:
            unit = whole if self.roi_relative else np.ones_like(whole)
            low, high = (call.vectors(name, np.float32, ndim) * unit for name in ("roi_start", "roi_end"))
        asked, mode = self._asked_size(call, ndim)
        limits = (
            np.zeros(whole.shape, np.float32) if self.max_size is None else call.vectors("max_size", np.float32, ndim)
        )
        exact, valid = exact_sizes(whole, low, high, asked, limits, MODES.index(mode))
        call.require(
            valid,
            lambda row: f"cannot resize from {low[row].tolist()} to {high[row].tolist()} of {whole[row].tolist()}.",
        )
        require_size(call, exact)
        self.resample(view, call, *rounded(exact, low, high, asked, bool(self.subpixel_scale)))

    def _asked_size(self, call: Call, ndim: int) -> tuple[Floats, str]:
        for name, mode in (
            ("resize_shorter", "not_smaller"),
            ("resize_longer", "not_larger"),
            ("size", self.mode),
        ):
            if given(getattr(self, name)):
                return call.vectors(name, np.float32, ndim), mode
        return side_by_side(call, ("resize_z", "resize_y", "resize_x")[-ndim:], np.float32), self.mode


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
