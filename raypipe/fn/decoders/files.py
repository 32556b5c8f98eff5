"""What decoders of whole files share."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from raypipe.batch.column import Column
from raypipe.fn.checks import require_files
from raypipe.graph.call import Call

Opened = TypeVar("Opened")


def open_each(call: Call, files: Column, parse: Callable[[NDArray[np.uint8]], Opened]) -> list[Opened]:
    """Reject the files for which `parse` raises a `ValueError`."""
    opened, files = [], require_files(files)
    for row, (start, size) in enumerate(zip(files.starts.tolist(), files.sizes.tolist(), strict=True)):
        try:
            opened.append(parse(files.data[start : start + size]))
        except ValueError as error:
            call.reject(row, f"{error}.")
    call.stop_if_rejected()
    return opened
