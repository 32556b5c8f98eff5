"""Decode images on the CPU. The format is chosen from the bytes, never from a name."""

import io
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import simplejpeg
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError

from raypipe.batch.column import Column, Ints, allocate
from raypipe.formats import jpeg
from raypipe.formats.colour_spaces import conversion
from raypipe.jit import read_only
from raypipe.types import DALIImageType

MAX_PIXELS = 178_956_970
"""Larger images are refused before anything is allocated. It is Pillow's limit too."""

_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "PPM", "JPEG2000", "AVIF")
_GREY_MODES = ("1", "L", "LA", "I", "I;16", "I;16B", "I;16L", "F")
_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}

# By EXIF orientation: whether the stored image's rows and columns run backwards, and whether to transpose.
_BACKWARDS = np.array([[0, 0], [0, 0], [0, 1], [1, 1], [1, 0], [0, 0], [1, 0], [1, 1], [0, 1]], bool)
_TRANSPOSED = np.arange(9) >= 5

Pixels = NDArray[np.uint8]


class EncodedImages:
    """A batch of image files whose headers have been read."""

    def __init__(
        self, files: Column, colours: DALIImageType, upright: bool, reject: Callable[[int, str], None]
    ) -> None:
        self.files, self.colours, self._reject = files, colours, reject
        self._space = "BGR" if colours == DALIImageType.BGR else "RGB"
        self.is_deep = np.zeros(len(files), bool)
        """Whether `decode_deep` can give more than eight bits."""
        self.headers = headers = jpeg.read_headers(read_only(files.data), files.starts, files.sizes)
        for row in (headers["support"] == jpeg.OTHER).nonzero()[0].tolist():
            self._read_other_header(row)
        self._stored_sizes = np.array([headers["height"], headers["width"]]).T
        for row in (headers["height"] * headers["width"] > MAX_PIXELS).nonzero()[0].tolist():
            size = f"{headers['width'][row]} x {headers['height'][row]}"
            reject(row, f"its {size} pixels are more than the limit of {MAX_PIXELS:,}.")
        if not upright:
            headers["orientation"] = 1
        self.backwards, self.transposed = _BACKWARDS[headers["orientation"]], _TRANSPOSED[headers["orientation"]]
        self._any_turned = max(headers["orientation"].tolist()) > 1
        self.sizes = self._swapped(self._stored_sizes)
        """The height and width of each upright image."""
        fixed = 1 if colours == DALIImageType.GRAY else 3
        self.channels = (
            headers["components"].copy() if colours == DALIImageType.ANY_DATA else np.full(len(files), fixed)
        )

    def select(self, low: Ints, high: Ints) -> None:
        """Say which region of each upright image is wanted. This sets where it lies in the stored image."""
        self.low, self.high = self._swapped(low), self._swapped(high)
        if self._any_turned:
            opposite = self._stored_sizes - np.array([self.high, self.low])
            self.low, self.high = np.where(self.backwards, opposite, [self.low, self.high])

    def decode(self, row: int, target: Pixels) -> None:
        """Write an image's upright region to the start of a flat array, or reject the row."""
        try:
            pixels = self._decode_other(row) if self.headers["support"][row] == jpeg.OTHER else self._decode_jpeg(row)
        except Exception as error:  # Pillow's decoders raise many kinds
            self._reject(row, f"the image is damaged or cut short ({error}).")
            return
        pixels = self._upright(row, pixels[tuple(map(slice, self.low[row], self.high[row]))])
        if self.colours == DALIImageType.YCbCr:
            matrix, offset = conversion(DALIImageType.RGB, self.colours)
            pixels = np.einsum("yxc,kc->yxk", pixels, matrix) + offset + 0.5
        target[: pixels.size].reshape(pixels.shape)[:] = pixels

    def decode_deep(self, row: int) -> NDArray[Any] | None:
        """A whole upright image at the file's own precision, with white at 1. `None` if rejected."""
        try:
            pixels = self._deep_pixels(row)
        except Exception as error:
            self._reject(row, f"the image is damaged or cut short ({error}).")
            return None
        if self.colours != DALIImageType.ANY_DATA:
            stored = DALIImageType.GRAY if pixels.shape[2] < 3 else DALIImageType.RGB
            matrix, offset = conversion(stored, self.colours)
            pixels = np.einsum("yxc,kc->yxk", pixels[..., : matrix.shape[1]], matrix) + offset / 255
        return self._upright(row, pixels[..., : self.channels[row]].astype(np.float32))

    def _upright(self, row: int, pixels: NDArray[Any]) -> NDArray[Any]:
        down, across = self.backwards[row].tolist()
        pixels = pixels[:: -1 if down else 1, :: -1 if across else 1]
        return pixels.swapaxes(0, 1) if self.transposed[row] else pixels

    def _deep_pixels(self, row: int) -> NDArray[np.float64]:
        image = self._open(row)
        if image.mode in _GREY_MODES:
            pixels = np.atleast_3d(np.asarray(image, np.float64) / (1 if image.mode == "F" else 65535))
        else:  # Pillow keeps only eight bits of colour
            import cv2

            stored = cv2.imdecode(self.files.sample(row), cv2.IMREAD_UNCHANGED)
            if stored is None:
                raise ValueError("its pixels cannot be read")
            pixels = stored[..., [2, 1, 0, 3][: stored.shape[2]]] / 65535
        if pixels.shape[:2] != tuple(self._stored_sizes[row]):
            raise ValueError("its size is not the one in its header")
        if self.colours == DALIImageType.ANY_DATA and pixels.shape[2] < self.channels[row]:
            pixels = np.dstack([pixels, np.ones(pixels.shape[:2])])  # one transparent value is not made an alpha
        return pixels

    def _swapped(self, pairs: Ints) -> Ints:
        return np.where(self.transposed[:, None], pairs[:, ::-1], pairs) if self._any_turned else pairs

    def _decode_jpeg(self, row: int) -> Pixels:
        if not self.headers["has_end_marker"][row]:
            raise ValueError("the JPEG has no end marker")
        shape = *self._stored_sizes[row].tolist(), self.channels.item(row)
        pixels = allocate(math.prod(shape), np.uint8)
        try:
            simplejpeg.decode_jpeg(self.files.sample(row), "GRAY" if shape[2] == 1 else self._space, buffer=pixels)
        except ValueError as error:
            if "extraneous bytes" not in str(error):  # which is only a warning, with every row decoded
                if "Corrupt" in str(error) or "Premature" in str(error):
                    raise
                return self._decode_other(row)  # Pillow is more patient with some quirks
        return pixels.reshape(shape)

    def _open(self, row: int) -> Any:
        return Image.open(io.BytesIO(self.files.sample(row).data), formats=_FORMATS)

    def _read_other_header(self, row: int) -> None:
        header = self.headers[row]
        try:
            image = self._open(row)
            header["width"], header["height"] = image.size
            has_alpha = image.has_transparency_data
            header["components"] = (1 if image.mode in _GREY_MODES else 3) + has_alpha
            header["orientation"], self.is_deep[row] = _orientation(image), _is_deep(image)
        except UnidentifiedImageError:
            known = ", ".join(_FORMATS)
            empty = not self.files.sizes[row]
            self._reject(
                row,
                "the file is empty." if empty else f"it is not a whole image of a known format ({known}).",
            )
        except Exception as error:
            self._reject(row, f"the image's header cannot be used ({error}).")

    def _decode_other(self, row: int) -> Pixels:
        image = self._open(row)
        if image.mode.startswith("I"):  # 16 bits, which Pillow would clip
            wide = np.asarray(image).clip(0, 65535).astype(np.uint32)
            image = Image.fromarray(((wide + 128) // 257).astype(np.uint8))
        elif image.mode == "F":
            image = Image.fromarray((np.asarray(image).clip(0, 1) * 255 + 0.5).astype(np.uint8))
        elif image.mode == "P" and image.has_transparency_data:
            image = image.convert("RGBA")
        pixels = np.atleast_3d(np.asarray(image.convert(_MODES[self.channels[row]])))
        if pixels.shape[:2] != tuple(self._stored_sizes[row]):
            raise ValueError("its size is not the one in its header")
        return pixels[..., ::-1] if self.colours == DALIImageType.BGR else pixels


def _is_deep(image: Any) -> bool:
    if image.mode.startswith("I") or image.mode == "F":
        return True
    is_colour = image.format in ("PNG", "TIFF") and image.mode in ("RGB", "RGBA")
    return is_colour and any(";16" in str(tile.args) for tile in image.tile[:1])


def _orientation(image: Any) -> int:
    # Pillow turns a TIFF upright itself, and would decode a whole PNG to look for EXIF data after it.
    if image.format == "TIFF" or "exif" not in image.info:
        return 1
    value = image.getexif().get(ExifTags.Base.Orientation)
    return value if value in range(1, 9) else 1
