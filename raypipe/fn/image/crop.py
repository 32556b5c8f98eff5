"""`fn.crop`, `fn.flip` and `fn.crop_mirror_normalize`."""

from collections.abc import Sequence

import numpy as np

from raypipe import types
from raypipe.batch.column import Column
from raypipe.fn.checks import check_choice
from raypipe.fn.image.arguments import Numbers, given, side_by_side
from raypipe.fn.image.base import ImageOperator
from raypipe.fn.image.cut import truncated
from raypipe.fn.image.view import View
from raypipe.fn.image.windows import PaddedWindow
from raypipe.graph.call import Call
from raypipe.graph.node import DataNode
from raypipe.graph.operator import Operator, expose, operator
from raypipe.kernels.borders import Border
from raypipe.types import DALIDataType

_ACROSS = np.array([False, False, True])


@operator("crop")
class Crop(PaddedWindow):
    """Cut a window out of each image.

    Its size is `crop=(height, width)`, or `crop_h` and `crop_w`; zero keeps an extent. `crop_pos_x` and
    `crop_pos_y` slide it from 0 (left, top) to 1. A window that does not fit is an error, unless
    `out_of_bounds_policy` is "trim_to_shape", or says what lies outside: "pad" or "constant" (with `fill_values`),
    "edge" or "clamp", "reflect" or "reflect_1001", "reflect_101", or "wrap".
    """

    dtype: DALIDataType | None = None

    no_effect = ("image_type",)
    refused = {"output_dtype": None}  # noqa: RUF012

    @property
    def ends_chain(self) -> bool:
        return self.border is not None or self.dtype is not None

    @property
    def _fits_in_a_view(self) -> bool:
        return self.border is None or (self.border == Border.CONSTANT and self.dtype is None)

    def extends(self, chain: Sequence[Operator]) -> bool:
        return self._fits_in_a_view and super().extends(chain)

    def run(self, call: Call) -> Sequence[Column]:
        if len(call.chain) > 1:
            (result,) = super().run(call)
            return [result if self.dtype is None else truncated(result, types.to_numpy_type(self.dtype))]
        view = self.open(call)
        column, window = view.source, self.window(view, call)
        assert isinstance(column, Column)
        corner, size = np.zeros(column.shapes.shape, np.int64), column.shapes.copy()
        end = column.layout.index("W") + 1
        axes = slice(end - 2 - ("D" in column.layout), end)
        corner[:, axes], size[:, axes] = window[0][:, view.spatial], window[1][:, view.spatial]
        return [self.cut_out(call, column, corner, size, self.dtype)]


@operator("flip")
class Flip(ImageOperator):
    """Mirror images. As in DALI, `horizontal` stays 1 when only `vertical` is given."""

    horizontal: int | DataNode = 1
    vertical: int | DataNode = 0
    depthwise: int | DataNode = 0

    def change(self, view: View, call: Call) -> None:
        which = side_by_side(call, ("depthwise", "vertical", "horizontal"), bool)
        which[:, 0] &= "D" in view.layout
        view.flip(which)


@operator("crop_mirror_normalize")
class CropMirrorNormalize(PaddedWindow):
    """Crop as `crop` does, mirror, compute `scale * (pixel - mean) / std + shift`, and change the layout.

    `mean` and `std` have one value, or one for each channel. `pad_output` adds channels up to a power of two.
    `out_of_bounds_policy` is "error", "trim_to_shape", or "pad" with `fill_values`.
    """

    mirror: int | DataNode = 0
    mean: Numbers | DataNode = 0.0
    std: Numbers | DataNode = 1.0
    scale: float = 1.0
    shift: float = 0.0
    dtype: DALIDataType = types.FLOAT
    output_layout: str = "CHW"
    pad_output: bool = False

    borders = ("pad", "constant")
    no_effect = ("image_type",)
    refused = {"output_dtype": None}  # noqa: RUF012

    def check(self) -> None:
        super().check()
        check_choice(self, "dtype", (types.FLOAT, types.FLOAT16, types.INT8, types.UINT8))
        if not self.scale:
            self.fail("`scale` cannot be zero.")

    @property
    def ends_chain(self) -> bool:
        return True

    @property
    def only_widens(self) -> bool:
        crops = any(map(given, (self.crop, self.crop_d, self.crop_h, self.crop_w)))
        return self.dtype in (types.FLOAT, types.FLOAT16) and not crops

    def change(self, view: View, call: Call) -> None:
        super().change(view, call)
        if given(self.mirror):
            view.flip(call.vectors("mirror", bool, 1) & _ACROSS)
        layout = self.output_layout or view.layout
        if sorted(layout) != sorted(view.layout):
            raise ValueError(f"output_layout={layout!r} is not a reordering of the input's {view.layout!r}")
        channels = max(view.channels.tolist())
        mean, std = call.vectors("mean", np.float32, channels), call.vectors("std", np.float32, channels)
        if not std.all():
            call.require(std.all(1), lambda row: "`std` is zero.")
        factors = np.empty((len(call), channels, 2), np.float32)
        factors[..., 0], factors[..., 1] = (
            mean - np.float32(self.shift / self.scale) * std,
            np.float32(self.scale) / std,
        )
        view.factors, view.dtype, view.layout = factors, types.to_numpy_type(self.dtype), layout
        if self.pad_output and "C" in layout:
            view.padded_channels = 1 << np.ceil(np.log2(view.channels)).astype(np.int64)


crop, flip, crop_mirror_normalize = expose(Crop), expose(Flip), expose(CropMirrorNormalize)
