"""The tone curves of the augmentation policies. Each is a table of 256 bytes, so it takes one pass."""

from collections.abc import Callable, Sequence
from dataclasses import field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from raypipe.batch.column import Column
from raypipe.fn.cast import convert
from raypipe.fn.image.layouts import extents, numbered
from raypipe.fn.image.lookup import ByHistogram, look_up
from raypipe.fn.image.pixels import require_bytes
from raypipe.formats.colour_spaces import LUMA
from raypipe.graph.call import Call
from raypipe.graph.node import DataNode
from raypipe.graph.operator import Operator, operator
from raypipe.kernels.lookup import LEVELS

_BYTE, _LEVELS = np.dtype(np.uint8), np.arange(LEVELS, dtype=np.float32)
_CURVES: dict[str, Callable[[NDArray[np.float32]], NDArray[Any]]] = {
    "invert": lambda _: 255 - _LEVELS[None],
    "posterize": lambda mask: _LEVELS.astype(_BYTE) & mask.astype(_BYTE),
    "solarize": lambda threshold: np.where(threshold > _LEVELS, _LEVELS, 255 - _LEVELS),
    "solarize_add": lambda shift: _LEVELS + shift * (_LEVELS < 128),
}


@operator("_tone_curve")
class ToneCurve(Operator):
    input: DataNode = field(kw_only=False)
    curve: str
    parameter: float | DataNode = 0.0

    @property
    def title(self) -> str:
        return f"auto_aug ({self.curve})"

    def check(self) -> None:
        if self.curve not in _CURVES:
            self.fail("there is no such curve.")

    def run(self, call: Call) -> Sequence[Column]:
        tables = _CURVES[self.curve](call.vectors("parameter", np.float32, 1)).clip(0, 255).astype(_BYTE)
        return [look_up(call, require_bytes(call.input(self.input)), tables)]


@operator("_auto_contrast")
class AutoContrast(ByHistogram):
    """Stretch each channel to the full range."""

    def tables(self, call: Call, histograms: NDArray[np.int32], column: Column) -> NDArray[np.uint8]:
        used = histograms > 0
        low, high = used.argmax(1), LEVELS - 1 - used[:, ::-1].argmax(1)
        low, high = np.where(high > low, [low, high], [[0], [255]]).astype(np.float32)[..., None]
        return convert((_LEVELS - low) * (255 / (high - low)), _BYTE)


@operator("_contrast_about_mean")
class ContrastAboutMean(ByHistogram):
    """Multiply each value's distance from its frame's mean grey."""

    factor: float | DataNode

    def tables(self, call: Call, histograms: NDArray[np.int32], column: Column) -> NDArray[np.uint8]:
        frames, channels = extents(column, "FC").T
        call.require((channels == 1) | (channels == 3), lambda row: f"it takes 1 or 3 channels, not {channels[row]}.")
        rows, _ = numbered(frames)
        frame, channel = numbered(channels[rows])
        means = (histograms * np.arange(LEVELS)).sum(1) / np.maximum(histograms.sum(1), 1)
        greys = np.bincount(frame, means * np.where(channels[rows][frame] == 3, LUMA[channel], 1))
        centre, factor = greys.astype(np.float32)[frame, None], call.vectors("factor", np.float32, 1)[rows][frame]
        return convert(centre + (_LEVELS - centre) * factor, _BYTE)
