"""`fn.encoders`. Each codec lets go of the GIL while it works."""

import io
from collections.abc import Sequence
from dataclasses import field
from typing import Any

import numpy as np
import simplejpeg
from numpy.typing import NDArray
from PIL import Image as Pillow

from raypipe.batch.column import Column
from raypipe.graph.call import Call
from raypipe.graph.node import DataNode
from raypipe.graph.operator import Operator, expose, operator

__all__ = ["image"]

_LONGEST_SIDES = {"jpeg": 65_500, "png": 1_000_000, "webp": 16_383}
_DEFAULT_QUALITY = 90
_WEBP_EFFORT = 2  # of 6. The usual 4 takes twice as long, for files that are hardly smaller


@operator("encoders.image")
class Image(Operator):
    """Encode each grey or RGB image as a `"jpeg"`, `"png"` or `"webp"` file, and give its bytes.

    `quality` runs from 1 to 100 and defaults to 90. `subsampling` is a JPEG's chroma resolution: `"420"`
    (the default), `"422"` or `"444"`. PNG is lossless, and so is WebP with `lossless=True`. Both keep a last
    channel of alpha, and PNG also takes `UINT16`.
    """

    input: DataNode = field(kw_only=False)
    format: str = "jpeg"
    quality: int | DataNode | None = None
    subsampling: str | None = None
    lossless: bool = False

    devices = ("cpu",)

    def check(self) -> None:
        self.format = str(self.format).lower().replace("jpg", "jpeg")
        if self.format not in _LONGEST_SIDES:
            self.fail(f"`format` is 'jpeg', 'png' or 'webp', not {self.format!r}.")
        if self.subsampling is not None and (self.format != "jpeg" or self.subsampling not in ("420", "422", "444")):
            self.fail("`subsampling` is '420', '422' or '444', and goes with JPEG.")
        if self.lossless and self.format == "jpeg":
            self.fail("a JPEG cannot be lossless. Use format='png' or 'webp'.")
        if self.quality is not None and (self.lossless or self.format == "png"):
            self.fail("a lossless file has no `quality`.")
        if not isinstance(self.quality, DataNode | None) and self.quality not in range(1, 101):
            self.fail(f"`quality` is a whole number from 1 to 100, not {self.quality!r}.")

    def run(self, call: Call) -> Sequence[Column]:
        images = self._interleaved(call.input(self.input))
        given = np.full(len(call), _DEFAULT_QUALITY) if self.quality is None else call.scalars("quality", float)
        call.require((given >= 1) & (given <= 100), lambda row: f"`quality` runs from 1 to 100, not {given[row]:g}.")
        self._require_fit(np.array([pixels.shape for pixels in images]), call)
        encode = {"jpeg": self._jpeg, "png": self._png, "webp": self._webp}[self.format]
        files, qualities = [b""] * len(call), given.round().astype(int).tolist()

        def encode_row(row: int) -> None:
            files[row] = encode(np.ascontiguousarray(images[row]), qualities[row])

        call.replica.share(encode_row, range(len(call)))
        return [Column.from_bytes(files)]

    def _interleaved(self, column: Column) -> list[NDArray[Any]]:
        layout = column.layout or {2: "HW", 3: "HWC"}.get(column.ndim, "")
        if sorted(layout) not in (sorted("HW"), sorted("HWC")):
            raise ValueError(
                f"the input has {column.ndim} dimension(s) and layout {column.layout!r}, but must have H and W, "
                "and may have C. Files must be decoded first."
            )
        if column.dtype != np.uint8 and not (column.dtype == np.uint16 and self.format == "png"):
            raise TypeError(f"{self.format} cannot hold {column.dtype}. Scale the values, and use fn.cast to UINT8.")
        order = [layout.index(letter) for letter in "HWC" if letter in layout]
        return [np.atleast_3d(sample.transpose(order)) for sample in column.samples()]

    def _require_fit(self, shapes: NDArray[Any], call: Call) -> None:
        longest, channels = _LONGEST_SIDES[self.format], (1, 3) if self.format == "jpeg" else (1, 2, 3, 4)
        call.require(
            (shapes[:, :2].min(1) >= 1) & (shapes[:, :2].max(1) <= longest) & np.isin(shapes[:, 2], channels),
            lambda row: (
                f"its height, width and channels are {tuple(shapes[row].tolist())}, but {self.format} takes sides "
                f"from 1 to {longest:,}, and a number of channels in {channels}."
            ),
        )

    def _jpeg(self, pixels: NDArray[Any], quality: int) -> bytes:
        colours = ("GRAY", "Gray") if pixels.shape[2] == 1 else ("RGB", self.subsampling or "420")
        return simplejpeg.encode_jpeg(pixels, quality, *colours)

    def _png(self, pixels: NDArray[Any], _: int) -> bytes:
        import cv2  # slow to import, and several times as fast as Pillow here

        channels = pixels.shape[2]
        if channels == 2 and pixels.dtype == np.uint8:  # OpenCV has no grey with alpha
            return _save_with_pillow(pixels, "PNG")
        if channels == 2:
            pixels = pixels[..., [0, 0, 0, 1]]
        elif channels > 2:
            pixels = cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR if channels == 3 else cv2.COLOR_RGBA2BGRA)
        is_encoded, file = cv2.imencode(".png", pixels)
        if not is_encoded:
            raise ValueError(f"OpenCV could not encode an image of shape {pixels.shape}")
        return file.tobytes()

    def _webp(self, pixels: NDArray[Any], quality: int) -> bytes:
        if self.lossless:  # `quality` then means effort, and `exact` keeps the colours under transparent pixels
            return _save_with_pillow(pixels, "WEBP", lossless=True, exact=True, quality=25, method=_WEBP_EFFORT)
        return _save_with_pillow(pixels, "WEBP", quality=quality, method=_WEBP_EFFORT)


def _save_with_pillow(pixels: NDArray[Any], format: str, **options: Any) -> bytes:
    file = io.BytesIO()
    Pillow.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels).save(file, format, **options)
    return file.getvalue()


image = expose(Image)
