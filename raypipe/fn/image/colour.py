"""The operators that multiply each pixel by a matrix: brightness, contrast, hue, saturation and colour spaces."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from raypipe import types
from raypipe.batch.column import Column, Ints
from raypipe.fn.checks import check_choice
from raypipe.fn.image.layouts import CHANNELS_LAST
from raypipe.fn.image.pixels import PixelOperator, require_bytes
from raypipe.formats.colour_spaces import CHANNELS, conversion
from raypipe.graph.call import Call
from raypipe.graph.node import DataNode
from raypipe.graph.operator import expose, operator
from raypipe.kernels import colour
from raypipe.types import DALIDataType, DALIImageType

_TO_YIQ = np.array([[0.299, 0.587, 0.114], [0.596, -0.274, -0.321], [0.211, -0.523, 0.311]])
_FROM_YIQ = np.linalg.inv(_TO_YIQ)
# A turn of the chroma plane, seen in RGB, is a sum of these three.
_LUMA, _CHROMA, _QUARTER_TURN = (
    _FROM_YIQ @ part @ _TO_YIQ
    for part in (np.diag([1, 0, 0]), np.diag([0, 1, 1]), np.array([[0, 0, 0], [0, 0, 1], [0, -1, 0]]))
)


@operator()
class ColourMatrix(PixelOperator):
    layouts = CHANNELS_LAST

    def factor(self, call: Call, name: str, neutral: float) -> Any:
        """The operators of a family differ only in which of its arguments they have."""
        return neutral if getattr(self, name, None) is None else call.scalars(name, np.float32).astype(np.float64)

    def mix(
        self, call: Call, source: Column, target: Column, matrix: NDArray[Any], offset: Any, swaps: bool = False
    ) -> None:
        outputs, inputs = matrix.shape[-2:]
        jobs = np.zeros(len(source), colour.JOB)
        jobs["source"], jobs["target"], jobs["pixels"] = source.starts, target.starts, source.sizes // inputs
        jobs["inputs"], jobs["outputs"], jobs["swaps"] = inputs, outputs, swaps
        jobs["is_bytes"] = source.dtype == target.dtype == np.uint8
        jobs["matrix"][:, :outputs, :inputs], jobs["matrix"][:, :outputs, 3] = matrix, offset
        colour.MIX.run(call.replica.share, jobs, jobs["pixels"], source.data, target.data)


def _require_channels(call: Call, column: Column, count: int) -> None:
    channels = column.shapes[:, -1]
    call.require(channels == count, lambda row: f"the image has {channels[row]} channel(s), but must have {count}.")


@operator()
class Levels(ColourMatrix):
    dtype: DALIDataType | None = None

    layouts = (*CHANNELS_LAST, "HW", "CHW", "FCHW", "CFHW", "CDHW")

    def compute(self, call: Call, source: Column, target: Column) -> None:
        given, made = self.element_types(call)
        middle = (np.iinfo(given).max + 1) / 2 if given.kind in "iu" else 0.5
        shift = self.factor(call, "brightness_shift", 0) * (float(np.iinfo(made).max) if made.kind in "iu" else 1)
        brightness, contrast = self.factor(call, "brightness", 1), self.factor(call, "contrast", 1)
        offset = shift + brightness * (1 - contrast) * self.factor(call, "contrast_center", middle)
        self.mix(call, source, target, np.reshape(brightness * contrast, (-1, 1, 1)), offset[:, None])


@operator("brightness")
class Brightness(Levels):
    """`brightness * pixel + brightness_shift`. A shift of 1 is the largest value of an integer output type."""

    brightness: float | DataNode = 1.0
    brightness_shift: float | DataNode = 0.0


@operator("contrast")
class Contrast(Levels):
    """Multiply each value's distance from `contrast_center` by `contrast`.

    The centre is 0.5 for floats, and the middle of the positive range for integers, unless it is given.
    """

    contrast: float | DataNode = 1.0
    contrast_center: float | DataNode | None = None


@operator("brightness_contrast")
class BrightnessContrast(Brightness, Contrast):
    """`contrast` and then `brightness`, with one rounding."""


@operator()
class Twist(ColourMatrix):
    dtype: DALIDataType | None = None

    no_effect = ("image_type",)

    def compute(self, call: Call, source: Column, target: Column) -> None:
        _require_channels(call, source, 3)
        angle, saturation = np.radians(self.factor(call, "hue", 0)), self.factor(call, "saturation", 1)
        brightness, contrast = self.factor(call, "brightness", 1), self.factor(call, "contrast", 1)
        gain = brightness * contrast * self.factor(call, "value", 1)
        luma, kept, turned = (
            np.reshape(gain * share, (-1, 1, 1))
            for share in (1, saturation * np.cos(angle), saturation * np.sin(angle))
        )
        middle = 0.5 if self.element_types(call)[0].kind == "f" else 128
        offset = np.reshape(middle * (1 - contrast) * brightness, (-1, 1))
        self.mix(call, source, target, luma * _LUMA + kept * _CHROMA + turned * _QUARTER_TURN, offset)


@operator("hue")
class Hue(Twist):
    """Turn the colours of RGB images by `hue` degrees, about the grey axis of YIQ space."""

    hue: float | DataNode = 0.0


@operator("saturation")
class Saturation(Twist):
    """Multiply the colourfulness of RGB images by `saturation`. Zero gives grey."""

    saturation: float | DataNode = 1.0


@operator("hsv")
class Hsv(Hue, Saturation):
    """`hue` and `saturation`, then multiply by `value`. The result is UINT8 unless `dtype` is given."""

    value: float | DataNode = 1.0
    dtype: DALIDataType = types.UINT8


@operator("color_twist")
class ColorTwist(Hue, Saturation):
    """`hue` and `saturation`, then `contrast` about 128 (0.5 for floats), then `brightness`, with one rounding."""

    brightness: float | DataNode = 1.0
    contrast: float | DataNode = 1.0


@operator("color_space_conversion")
class ColorSpaceConversion(ColourMatrix):
    """Convert bytes from `image_type` to `output_type`: RGB, BGR, GRAY, or YCbCr as in BT.601."""

    image_type: DALIImageType
    output_type: DALIImageType

    def check(self) -> None:
        for name in "image_type", "output_type":
            check_choice(self, name, CHANNELS)

    def output_shapes(self, call: Call, column: Column) -> Ints:
        _require_channels(call, require_bytes(column), CHANNELS[self.image_type])
        shapes = column.shapes.copy()
        shapes[:, -1] = CHANNELS[self.output_type]
        return shapes

    def compute(self, call: Call, source: Column, target: Column) -> None:
        swaps = {self.image_type, self.output_type} == {types.RGB, types.BGR}
        self.mix(call, source, target, *conversion(self.image_type, self.output_type), swaps)


brightness, contrast, brightness_contrast = expose(Brightness), expose(Contrast), expose(BrightnessContrast)
hue, saturation, hsv, color_twist = expose(Hue), expose(Saturation), expose(Hsv), expose(ColorTwist)
color_space_conversion = expose(ColorSpaceConversion)
