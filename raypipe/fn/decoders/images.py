"""The image decoders."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from raypipe import types
from raypipe.batch.column import Column, Ints
from raypipe.fn.cast import convert
from raypipe.fn.checks import check_choice
from raypipe.fn.image.base import ImageOperator
from raypipe.fn.image.bounds import require_inside
from raypipe.fn.image.draw import draw
from raypipe.fn.image.lookup import look_up
from raypipe.fn.image.peek import read_headers
from raypipe.fn.image.slicing import SliceWindow
from raypipe.fn.image.view import View
from raypipe.fn.image.windows import FixedWindow, RandomWindow
from raypipe.formats.images import EncodedImages
from raypipe.graph.call import Call
from raypipe.graph.operator import Operator, expose, operator
from raypipe.types import DALIDataType, DALIImageType

__all__ = ["image", "image_crop", "image_random_crop", "image_slice"]

_TYPES = (types.UINT8, types.INT8, types.UINT16, types.INT16, types.UINT32, types.INT32, types.FLOAT)


def _to_full_range(values: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    return values if dtype.kind == "f" else convert(values * np.float32(np.iinfo(dtype).max), dtype)


@operator("decoders.image")
class Image(ImageOperator):
    """Decode JPEG, PNG, WebP, GIF, BMP, TIFF, PNM, JPEG 2000 or AVIF files to upright HWC images.

    With `device="mixed"` the result is on the GPU, which decodes baseline JPEGs itself; other files are
    decoded on the CPU and uploaded. Only what a following crop needs is decoded. White is the largest value of
    an integer `dtype`, or 1 for FLOAT.
    """

    output_type: DALIImageType = types.RGB
    adjust_orientation: bool = True
    dtype: DALIDataType = types.UINT8

    devices = ("cpu", "mixed")
    refused = {"use_fast_idct": False}  # noqa: RUF012
    no_effect = (
        *("affine", "cache_batch_copy", "cache_debug", "cache_size", "cache_threshold", "cache_type"),
        *("device_memory_padding", "device_memory_padding_jpeg2k", "host_memory_padding"),
        *("host_memory_padding_jpeg2k", "hw_decoder_load", "hybrid_huffman_threshold"),
        *("jpeg_fancy_upsampling", "memory_stats", "preallocate_height_hint", "preallocate_width_hint"),
        *("split_stages", "use_chunk_allocator"),
    )

    def check(self) -> None:
        super().check()
        check_choice(self, "output_type", list(DALIImageType))
        check_choice(self, "dtype", _TYPES)

    @property
    def ends_chain(self) -> bool:
        return self.dtype != types.UINT8

    def extends(self, chain: Sequence[Operator]) -> bool:
        return False

    def open(self, call: Call) -> View:
        return View.of_files(read_headers(call, self.input, self.output_type, self.adjust_orientation))

    def change(self, view: View, call: Call) -> None:
        pass

    def run(self, call: Call) -> Sequence[Column]:
        if self.dtype == types.UINT8:
            return super().run(call)
        view, dtype = self.open(call), types.to_numpy_type(self.dtype)
        self.change(view, call)
        images = view.source
        assert isinstance(images, EncodedImages)
        result = look_up(call, draw(view, call), _to_full_range(np.arange(256, dtype=np.float32) / 255, dtype)[None])
        if images.is_deep.any():
            result = result.to_host()

            def refine(row: int) -> None:
                if (pixels := images.decode_deep(row)) is not None:
                    (top, left), (height, width) = view.axes["offset"][row, 1:], view.size[row, 1:]
                    result.sample(row)[:] = _to_full_range(pixels[top : top + height, left : left + width], dtype)

            call.replica.share(refine, np.flatnonzero(images.is_deep).tolist())
        return [call.place(result)]


@operator("decoders.image_crop")
class ImageCrop(FixedWindow, Image):
    """Decode as `image` does, and keep the window that `crop` would."""

    def change(self, view: View, call: Call) -> None:
        self.crop_inside(view, call)


@operator("decoders.image_random_crop")
class ImageRandomCrop(RandomWindow, Image):
    """Decode as `image` does, and keep a window drawn as in `random_resized_crop`."""

    def change(self, view: View, call: Call) -> None:
        _crop(view, *self.random_window(view, call))


@operator("decoders.image_slice")
class ImageSlice(SliceWindow, Image):
    """Decode as `image` does, and keep the window that `slice` would. It must lie inside the image."""

    def change(self, view: View, call: Call) -> None:
        whole = view.size[:, 1:]
        corner, size = self.slice_window(call, whole, "HW")
        require_inside(call, corner, size, whole)
        _crop(view, corner, size)


def _crop(view: View, corner: Ints, size: Ints) -> None:
    boxes = np.zeros((2, len(size), 3), np.int64)
    boxes[0, :, 1:], boxes[1, :, 1:], boxes[1, :, 0] = corner, size, 1
    view.crop(*boxes)


image, image_crop, image_random_crop = expose(Image), expose(ImageCrop), expose(ImageRandomCrop)
image_slice = expose(ImageSlice)
