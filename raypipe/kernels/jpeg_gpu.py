"""Decode regions of baseline JPEGs on the GPU."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from queue import LifoQueue

import numpy as np

from raypipe.batch import gpu
from raypipe.batch.column import Array, Ints, allocate, starts_of
from raypipe.formats import jpeg
from raypipe.formats.images import EncodedImages
from raypipe.kernels.cuda import Program, c_struct
from raypipe.kernels.jpeg_jobs import JOB, ZIGZAG, make_jobs

SCRATCH_BYTES, SCRATCH_COUNT = 320 << 20, 4
"""A batch is decoded in groups that fit so much GPU memory, unless one image needs more. So many decode at once."""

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


class Scratch:
    """The memory that a worker's threads decode in. From CuPy's pool, each stream would keep as much of its own."""

    def __init__(self) -> None:
        self._idle: LifoQueue[Array] = LifoQueue()
        for _ in range(SCRATCH_COUNT):
            self._idle.put(None)

    @contextmanager
    def lent(self, size: int) -> Iterator[Array]:
        """The thread's stream has finished with it when the block ends."""
        buffer = self._idle.get()
        try:
            if buffer is None or buffer.size < size:
                buffer = None  # so that the pool can use it for the new one
                buffer = allocate(max(size, min(2 * size, SCRATCH_BYTES)), np.uint8, on_gpu=True)
            yield buffer
        finally:
            try:
                gpu.wait()
            finally:
                self._idle.put(buffer)


class GpuDecoder:
    """Decodes the selected regions of the files that the GPU can take."""

    def __init__(self, images: EncodedImages) -> None:
        jobs = make_jobs(images)
        self._rows, self.other_rows = np.flatnonzero(jobs["channels"]), np.flatnonzero(jobs["channels"] == 0)
        # `take` copies whole records, where indexing goes field by field.
        self._headers, self._jobs = images.headers.take(self._rows), jobs.take(self._rows)
        self._files = images.files.data

    def decode(self, scratch: Scratch, use: Callable[[Ints, Array, Ints], None]) -> Ints:
        """`use` gets each group's rows, a buffer of their upright regions, and where each begins.

        Returns the rows in which the GPU found something unusual.
        """
        if not len(self._rows):
            return self._rows
        headers, jobs = self._headers, self._jobs
        scan = (headers["end"] - headers["scan"] + _SCAN_SLACK) // 4 * 4
        blocks = (
            jobs["mcu_height"] * jobs["mcu_width"] * (headers["across"] * headers["down"] + headers["components"] - 1)
        )
        pixels = jobs["height"] * jobs["width"] * jobs["channels"]
        # The planes take the place of the unstuffed scan, and the pixels that of the coefficients.
        front, back = -(-np.maximum(scan, 64 * blocks) // 16) * 16, np.maximum(128 * blocks, pixels)
        groups = list(_groups(front + back))
        files, suspect = gpu.upload(self._files), gpu.cupy().zeros(len(jobs), np.int32)
        with scratch.lent(max(int((front + back)[group].sum()) for group in groups)) as buffer:
            for group in groups:
                own, sizes = jobs[group], (scan[group], blocks[group], pixels[group])
                own["scratch"], own["first_block"], own["pixels"] = map(starts_of, sizes)
                parts = _parts(buffer, int(front[group].sum()), *(int(size.sum()) for size in sizes))
                tables = gpu.upload(headers[group]), gpu.upload(own)
                use(self._rows[group], _launch(files, tables, suspect[group], *sizes[1:], *parts), own["pixels"])
            return self._rows[gpu.download(suspect) != 0]


def _groups(sizes: Ints) -> Iterator[slice]:
    starts, first = np.append(0, sizes.cumsum()), 0
    while first < len(sizes):
        end = max(first + 1, int(starts.searchsorted(starts[first] + SCRATCH_BYTES, "right")) - 1)
        yield slice(first, end)
        first = end


def _parts(buffer: Array, middle: int, scan: int, blocks: int, pixels: int) -> tuple[Array, ...]:
    return (
        buffer[:scan],
        buffer[middle : middle + 128 * blocks],
        buffer[: 64 * blocks],
        buffer[middle : middle + pixels],
    )


def _launch(
    files: Array, tables: tuple[Array, Array], suspect: Array, blocks: Ints, pixels: Ints, *parts: Array
) -> Array:
    clean, coefficients, planes, result = parts
    coefficients.data.memset_async(0, coefficients.nbytes)
    ENTROPY.launch("decode_entropy", (len(blocks),), _ENTROPY_THREADS, files, *tables, clean, coefficients, suspect)
    grid = len(blocks), _share(blocks, 2 * _BLOCK_THREADS)
    PIXELS.launch("decode_blocks", grid, _BLOCK_THREADS, files, *tables, coefficients, planes, suspect)
    grid = len(blocks), _share(pixels, 24 * _COLOUR_THREADS)
    PIXELS.launch("decode_colours", grid, _COLOUR_THREADS, *tables, planes, result)
    return result


def _share(work: Ints, per_block: int) -> int:
    return min(int(work.mean()) // per_block + 1, 1024)
