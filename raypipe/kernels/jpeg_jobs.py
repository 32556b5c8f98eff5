"""Which part of each baseline JPEG to decode, for the decoders on both devices."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from raypipe.batch.column import Ints
from raypipe.formats import jpeg
from raypipe.formats.images import EncodedImages
from raypipe.jit import kernel
from raypipe.kernels.twins import record
from raypipe.types import DALIImageType

JOB = record(
    *("top", "left", "height", "width", "upside_down", "mirrored", "transposed"),  # of the stored image
    *("mcu_top", "mcu_left", "mcu_height", "mcu_width"),  # the MCUs that this region needs
    *("mcu_columns", "scan_blocks", "interval_blocks", "channels", "blue_first"),
    *("scratch", "first_block", "pixels"),  # where its data begin in the GPU's buffers
)
"""A file that these decoders do not take has no `channels`."""

ZIGZAG = tuple(sorted(range(64), key=lambda k: (k // 8 + k % 8, k // 8 if (k // 8 + k % 8) % 2 else k % 8)))
"""The scan walks a block's diagonals in alternating directions."""


@kernel
def _mcus_along(low: int, high: int, extent: int, sampling: int) -> tuple[int, int, int]:
    """The first that is needed, how many are, and how many there are."""
    side, reach = 8 * sampling, sampling - 1  # smooth upsampling reads the next chroma sample
    first, count = max(low - reach, 0) // side, -(-extent // side)
    return first, min(-(-(high + reach) // side), count) - first, count


@kernel
def _make_jobs(headers: Any, low: Ints, high: Ints, channels: Ints, backwards: Any, transposed: Any, bgr: bool) -> Any:
    jobs: NDArray[Any] = np.zeros(len(headers), JOB)
    for row, job in enumerate(jobs):
        header, (top, left), (bottom, right) = headers[row], low[row], high[row]
        if header.support == jpeg.BASELINE and header.has_end_marker and bottom > top and right > left:
            job.top, job.left, job.height, job.width = top, left, bottom - top, right - left
            job.upside_down, job.mirrored, job.transposed = backwards[row, 0], backwards[row, 1], transposed[row]
            job.mcu_top, job.mcu_height, mcu_rows = _mcus_along(top, bottom, header.height, header.down)
            job.mcu_left, job.mcu_width, job.mcu_columns = _mcus_along(left, right, header.width, header.across)
            per_mcu = header.across * header.down + header.components - 1
            job.scan_blocks = mcu_rows * job.mcu_columns * per_mcu
            job.interval_blocks = header.restart_interval * per_mcu or job.scan_blocks
            job.channels, job.blue_first = channels[row], bgr
    return jobs


def make_jobs(images: EncodedImages) -> NDArray[Any]:
    """One for the selected region of each file."""
    if images.colours == DALIImageType.YCbCr:
        return np.zeros(len(images.headers), JOB)
    regions, turns = (images.low.copy(), images.high.copy()), (images.backwards, images.transposed)
    return _make_jobs(images.headers, *regions, images.channels, *turns, images.colours == DALIImageType.BGR)
