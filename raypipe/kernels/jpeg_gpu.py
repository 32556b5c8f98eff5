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
from raypipe.types import DALIImageType

SCRATCH_BYTES = 512 << 20
"""A batch is decoded in groups that need about this much GPU memory."""

_ENTROPY_THREADS, _BLOCK_THREADS, _COLOUR_THREADS = 512, 128, 256
_SCAN_SLACK = 20

_JOB = np.dtype(
    [
        (name, np.int64)
        for name in (
            *(
                "top",
                "left",
                "height",
                "width",
                "upside_down",
                "mirrored",
                "transposed",
            ),  # of the stored image
            *("mcu_top", "mcu_left", "mcu_height", "mcu_width"),  # the MCUs that this region needs
            *("mcu_columns", "scan_blocks", "interval_blocks", "channels", "blue_first"),
            *("scratch", "first_block", "pixels"),  # where its data begin in the group's buffers
        )
    ]
)

# The scan walks a block's diagonals in alternating directions.
_ZIGZAG = sorted(range(64), key=lambda k: (k // 8 + k % 8, k // 8 if (k // 8 + k % 8) % 2 else k % 8))
_DECLARATIONS = (
    c_struct("Header", jpeg.HEADER),
    c_struct("Job", _JOB),
    f"__constant__ u8 ZIGZAG[64] = {{{', '.join(map(str, _ZIGZAG))}}};",
)
ENTROPY = Program(
    "jpeg_entropy.cu",
    (*_DECLARATIONS, f"constexpr int THREADS = {_ENTROPY_THREADS}, SCAN_SLACK = {_SCAN_SLACK};"),
)
PIXELS = Program("jpeg_pixels.cu", (*_DECLARATIONS, f"constexpr int BLOCK_THREADS = {_BLOCK_THREADS};"))


class GpuDecoder:
    """Decodes the selected regions of the files that the GPU can take."""

    def __init__(self, images: EncodedImages) -> None:
        takes = (images.headers["support"] == jpeg.BASELINE) & (images.colours != DALIImageType.YCbCr)
        takes &= (images.high > images.low).all(1)
        self.rows, self.other_rows = np.flatnonzero(takes), np.flatnonzero(~takes)
        self._headers = images.headers[self.rows]
        self._jobs = _make_jobs(images, self.rows)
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


def _make_jobs(images: EncodedImages, rows: Ints) -> NDArray[Any]:
    headers, low, high = images.headers[rows], images.low[rows], images.high[rows]
    sampling = np.stack([headers["down"], headers["across"]], 1)
    mcus = -(-np.stack([headers["height"], headers["width"]], 1) // (8 * sampling))
    reach = sampling - 1  # smooth upsampling reads the next chroma sample
    first, end = (
        np.maximum(low - reach, 0) // (8 * sampling),
        np.minimum(-(-(high + reach) // (8 * sampling)), mcus),
    )
    jobs = np.zeros(len(rows), _JOB)
    (jobs["top"], jobs["left"]), (jobs["height"], jobs["width"]) = low.T, (high - low).T
    (jobs["upside_down"], jobs["mirrored"]), jobs["transposed"] = (
        images.backwards[rows].T,
        images.transposed[rows],
    )
    (jobs["mcu_top"], jobs["mcu_left"]), (jobs["mcu_height"], jobs["mcu_width"]) = first.T, (end - first).T
    jobs["mcu_columns"], jobs["scan_blocks"] = mcus[:, 1], mcus.prod(1) * _blocks_per_mcu(headers)
    interval = headers["restart_interval"] * _blocks_per_mcu(headers)
    jobs["interval_blocks"] = np.where(interval, interval, jobs["scan_blocks"])
    jobs["channels"], jobs["blue_first"] = images.channels[rows], images.colours == DALIImageType.BGR
    return jobs
