"""Compute the pixels of a view, on either device."""

import threading
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from raypipe.batch import gpu
from raypipe.batch.column import Array, Column, Ints, allocate, starts_of
from raypipe.fn.checks import require_room
from raypipe.fn.image.cut import fill_boxes
from raypipe.fn.image.layouts import extents
from raypipe.fn.image.pixels import for_arithmetic
from raypipe.fn.image.view import View
from raypipe.formats.images import EncodedImages
from raypipe.graph.call import Call
from raypipe.jit import read_only
from raypipe.kernels import render
from raypipe.kernels.jpeg_cpu import CpuDecoder
from raypipe.kernels.jpeg_gpu import GpuDecoder, Scratch
from raypipe.kernels.planes import AXES, make_planes
from raypipe.kernels.render_gpu import GpuRenderer
from raypipe.kernels.simd import HALF
from raypipe.kernels.taps import make_taps
from raypipe.kernels.twins import as_bits, in_parts

_DECODED_PER_TASK, _SCRATCH_BYTES = 1 << 17, 3 << 20
_thread = threading.local()


def draw(view: View, call: Call) -> Column:
    if view.resized is not None and "D" in view.layout:
        view = _with_depth_resized(view, call)
    if isinstance(view.source, EncodedImages) and not call.on_gpu and view.is_unchanged:
        return _decode_whole(view, view.source, call)
    return _Drawing(view, call).draw()


def _decode_whole(view: View, images: EncodedImages, call: Call) -> Column:
    images.select(np.zeros_like(images.sizes), images.sizes)
    result = Column.empty(np.column_stack([images.sizes, images.channels]), np.uint8, view.layout)
    _decode_into(result, np.arange(len(call)), CpuDecoder(images), call)
    return result


def _decode_into(patches: Column, rows: Ints, decoder: CpuDecoder, call: Call) -> None:
    def decode(part: slice) -> None:
        decoder.decode(rows[part], patches.data, patches.starts[part])

    in_parts(call.replica.share, patches.sizes, decode, _DECODED_PER_TASK)


def _scratch(size: int) -> NDArray[np.uint8]:
    """Each thread decodes into the same memory, which then stays in the processor's cache."""
    if size > _SCRATCH_BYTES:
        return allocate(size, np.uint8)
    if not hasattr(_thread, "scratch"):
        _thread.scratch = np.empty(_SCRATCH_BYTES, np.uint8)
    return _thread.scratch[:size]


def _with_depth_resized(view: View, call: Call) -> View:
    """The kernels resize planes. So depth goes first, as the height of a plane in which each row is a whole layer."""
    column = view.source
    assert isinstance(column, Column)
    axis, shapes = column.layout.index("D"), column.shapes.copy()
    wide = axis + (3 if call.on_gpu else 1)  # a GPU thread takes a pixel, and the CPU's vectors run along channels
    parts = shapes[:, :axis], shapes[:, axis : axis + 1], shapes[:, axis + 1 : wide], shapes[:, wide:]
    layers = View.of_column(replace(column, shapes=np.column_stack([part.prod(1) for part in parts]), layout="FHWC"))
    layers.axes[:, 1], layers.resized = view.axes[:, 0], np.dtype(np.float32)
    layers.dtype, shapes[:, axis] = layers.resized, view.size[:, 0]
    column = Column.packed_in(draw(layers, call).data, shapes, column.layout)
    rest = replace(view, source=column, source_size=extents(column, AXES))
    rest.axes[:, 1:] = view.axes[:, 1:]
    return rest


@cache
def _axis_numbers(layout: str) -> Ints:
    return np.array([AXES.index(letter) for letter in layout])


def _reading(planes: NDArray[Any], starts: Ints, corner: Ints, size: Ints) -> NDArray[Any]:
    """Point planes at patches of their images."""
    planes["source_row"] = size[:, 1] * planes["channels"]
    planes["source"] = starts - (corner[:, 0] * size[:, 1] + corner[:, 1]) * planes["channels"]
    return planes


class _Drawing:
    def __init__(self, view: View, call: Call) -> None:
        self._view, self._call = view, call
        self._result, size = self._lay_out_result()
        reaches, self._spans, self._weights = make_taps(view.axes)
        self._low, self._high = reaches["low"], reaches["high"]
        self._only_moves = view.resized is None and view.factors is None
        self._source = view.source
        if isinstance(self._source, Column):
            self._source = self._source if self._only_moves else for_arithmetic(self._source)
            starts, layout = self._source.starts, self._source.layout
        else:  # where the pixels are is settled as they are decoded
            starts, layout = np.zeros(len(call), np.int64), "HWC"
        source = starts.copy(), view.source_size, _axis_numbers(layout)
        target = self._result.starts, size, _axis_numbers(view.layout)
        corners, planar = view.canvas.corner if view.canvas else np.zeros((len(call), 3), np.int64), "C" in layout[:-1]
        self._planes, self._work = make_planes(view.axes, reaches, source, target, corners, planar)
        self._target = self._as_kernel_type(self._result.data)
        self._factors = view.factors.reshape(-1, 1, 2) if planar and view.factors is not None else view.factors
        if call.on_gpu:
            self._gpu = GpuRenderer(self._spans, self._weights, view.resized, self._factors)

    def draw(self) -> Column:
        if isinstance(self._source, EncodedImages):
            (self._decode_on_gpu if self._call.on_gpu else self._decode_on_cpu)(self._source)
        elif self._call.on_gpu:
            self._gpu.render(self._planes, self._as_kernel_type(self._source.data), self._target)
        else:
            data = self._as_kernel_type(self._source.data)
            in_parts(self._call.replica.share, self._work, lambda part: self._render_on_cpu(self._planes[part], data))
        return self._result

    def _decode_on_cpu(self, images: EncodedImages) -> None:
        images.select(self._low, self._high)
        size, decoder, rows = self._high - self._low, CpuDecoder(images), np.arange(len(self._low))
        lengths = size[:, 0] * size[:, 1] * images.channels
        starts = starts_of(lengths)
        planes, places = _reading(self._planes, starts, self._low, size), [*starts.tolist(), sum(lengths.tolist())]

        def decode_and_render(part: slice) -> None:  # while the pixels are still in the processor's cache
            first = places[part.start]
            pixels = _scratch(places[part.stop] - first)
            decoder.decode(rows[part], pixels, starts[part] - first)
            planes["source"][part] -= first
            self._render_on_cpu(planes[part], pixels)

        in_parts(self._call.replica.share, lengths, decode_and_render, _DECODED_PER_TASK)

    def _decode_on_gpu(self, images: EncodedImages) -> None:
        images.select(self._low, self._high)
        corner, size = self._low, self._high - self._low

        def render(rows: Ints, pixels: Array, starts: Ints) -> None:
            self._gpu.render(_reading(self._planes.take(rows), starts, corner[rows], size[rows]), pixels, self._target)

        def decode_and_upload(rows: Ints) -> None:
            if len(rows):
                shapes = np.column_stack([size, images.channels])[rows]
                regions = Column.packed_in(gpu.pinned(int(shapes.prod(1).sum())), shapes)
                _decode_into(regions, rows, CpuDecoder(images), self._call)
                render(rows, gpu.upload(regions.data), regions.starts)

        decoder = GpuDecoder(images)
        decode_and_upload(decoder.other_rows)  # first, as other batches may be waiting for the scratch memory
        decode_and_upload(decoder.decode(self._call.replica.kept(Scratch, Scratch), render))

    def _render_on_cpu(self, planes: NDArray[Any], source: NDArray[Any]) -> None:
        view, source = self._view, read_only(source)
        if view.resized is None:
            render.copy_planes(planes, self._spans, source, self._target, self._factors)
        else:
            like = np.empty(0, view.resized)
            render.resize_planes(planes, self._spans, self._weights, source, like, self._target, self._factors)

    def _as_kernel_type(self, data: Array) -> Array:
        if self._only_moves:
            return as_bits(data)
        return data.view(HALF) if data.dtype == np.float16 and not self._call.on_gpu else data

    def _lay_out_result(self) -> tuple[Column, Ints]:
        view, size = self._view, self._view.source_size.copy()
        size[:, 1:4] = view.canvas.size if view.canvas else view.axes["size"]
        if view.padded_channels is not None:
            size[:, 4] = view.padded_channels
        shapes = size.take(_axis_numbers(view.layout), 1)
        if view.resized is not None or view.canvas:
            require_room(self._call, shapes, view.dtype)
        result = Column.empty(shapes, view.dtype, view.layout, self._call.on_gpu)
        if view.canvas or view.padded_channels is not None:
            fill = view.canvas.fill if view.canvas else np.zeros(1)
            if len(fill) > 1:
                fill = np.append(fill, np.zeros(size[:, 4].max()))
            fill_boxes(self._call, result, np.zeros_like(shapes), shapes, fill[None])
        return result, size
