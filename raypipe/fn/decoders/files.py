"""What decoders of whole files share."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from raypipe.batch.column import Column
from raypipe.graph.call import Call

Opened = TypeVar("Opened")


def open_each(call: Call, files: Column, parse: Callable[[NDArray[np.uint8]], Opened]) -> list[Opened]:
    """Reject the files for which `parse` raises a `ValueError`."""
    opened = []
    if files.dtype != np.uint8 or files.ndim != 1:
        raise ValueError(f"the input must be the bytes of files, not {files.ndim}-dimensional {files.dtype}")
    for row, (start, size) in enumerate(zip(files.starts.tolist(), files.sizes.tolist(), strict=True)):
        try:
            opened.append(parse(files.data[start : start + size]))
        except ValueError as error:
            call.reject(row, f"{error}.")
    call.stop_if_rejected()
    return opened
