"""Decode regions of baseline JPEGs on the GPU."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from raypipe.batch import gpu
from raypipe.batch.column import Array, Ints, allocate, starts_of
from raypipe.formats import jpeg
from raypipe.formats.images import EncodedImages
from raypipe.kernels.cuda import Program, c_struct
from raypipe.kernels.jpeg_jobs import JOB, ZIGZAG, make_jobs

SCRATCH_BYTES = 512 << 20
"""A batch is decoded in groups that need about this much GPU memory."""

_ENTROPY_THREADS, _BLOCK_THREADS, _COLOUR_THREADS = 512, 128, 256
_SCAN_SLACK = 20

_DECLARATIONS = (
    c_struct("Header", jpeg.HEADER),
    c_struct("Job", JOB),
    f"__constant__ u8 ZIGZAG[64] = {{{', '.join(map(str, ZIGZAG))}}};",
)
ENTROPY = Program(
    "jpeg_entropy.cu",
    (*_DECLARATIONS, f"constexpr int THREADS = {_ENTROPY_THREADS}, SCAN_SLACK = {_SCAN_SLACK};"),
)
PIXELS = Program("jpeg_pixels.cu", (*_DECLARATIONS, f"constexpr int BLOCK_THREADS = {_BLOCK_THREADS};"))


class GpuDecoder:
    """Decodes the selected regions of the files that the GPU can take."""

    def __init__(self, images: EncodedImages) -> None:
        jobs = make_jobs(images)
        self.rows, self.other_rows = np.flatnonzero(jobs["channels"]), np.flatnonzero(jobs["channels"] == 0)
        self._headers, self._jobs = images.headers[self.rows], jobs[self.rows]
        self._files = gpu.upload(images.files.data)
        self._suspect = gpu.cupy().zeros(len(self.rows), np.int32)

    def groups(self) -> Iterator[tuple[Ints, Array, Ints]]:
        """Queue a group at a time. Gives its rows, a buffer of their upright regions, and where each begins."""
        headers, jobs = self._headers, self._jobs
        scratch = (headers["end"] - headers["scan"] + _SCAN_SLACK) // 4 * 4
        blocks = jobs["mcu_height"] * jobs["mcu_width"] * _blocks_per_mcu(headers)
        pixels = jobs["height"] * jobs["width"] * jobs["channels"]
        numbers = starts_of(scratch + 3 * 64 * blocks + pixels) // SCRATCH_BYTES
        for number in np.unique(numbers):
            group = slice(*np.searchsorted(numbers, [number, number + 1]).tolist())
            buffer = self._decode(group, scratch[group], blocks[group], pixels[group])
            yield self.rows[group], buffer, jobs["pixels"][group]

    def suspect_rows(self) -> Ints:
        """Wait for the GPU, and list the rows in which it found something unusual."""
        return self.rows[gpu.download(self._suspect) != 0]

    def _decode(self, group: slice, scratch: Ints, blocks: Ints, pixels: Ints) -> Array:
        jobs, suspect, count = self._jobs[group], self._suspect[group], len(blocks)
        jobs["scratch"], jobs["first_block"], jobs["pixels"] = map(starts_of, (scratch, blocks, pixels))
        tables = gpu.upload(self._headers[group]), gpu.upload(jobs)
        clean, planes, result = (_buffer(size, np.uint8) for size in (scratch, 64 * blocks, pixels))
        coefficients = _buffer(64 * blocks, np.int16)
        coefficients.data.memset_async(0, coefficients.nbytes)
        files = self._files
        ENTROPY.launch("decode_entropy", (count,), _ENTROPY_THREADS, files, *tables, clean, coefficients, suspect)
        grid = count, _share(blocks, 2 * _BLOCK_THREADS)
        PIXELS.launch("decode_blocks", grid, _BLOCK_THREADS, files, *tables, coefficients, planes, suspect)
        grid = count, _share(pixels, 24 * _COLOUR_THREADS)
        PIXELS.launch("decode_colours", grid, _COLOUR_THREADS, *tables, planes, result)
        return result


def _buffer(sizes: Ints, dtype: type[Any]) -> Array:
    """Rounded up to one of a few sizes, or CuPy's pool would keep a new block for every record size."""
    size = int(sizes.sum())
    grain = 1 << max(0, size.bit_length() - 3)
    return allocate(-(-size // grain) * grain, dtype, on_gpu=True)[:size]


def _share(work: Ints, per_block: int) -> int:
    return min(int(work.mean()) // per_block + 1, 1024)


def _blocks_per_mcu(headers: NDArray[Any]) -> Ints:
    return headers["across"] * headers["down"] + headers["components"] - 1
