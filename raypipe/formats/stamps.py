"""A number for a file that changes whenever the file does. Zero means that it cannot be told."""

import time

import numpy as np
from pyarrow import fs

from raypipe.batch.column import Ints
from raypipe.formats.retry import LASTING, patiently

STATE_LENGTH = 4
"""A file's state is when it last changed, in nanoseconds, and other numbers. All are zero if it is not there."""

_SECOND, _TICK = 10**9, 20 * 10**6


def remote_state(filesystem: fs.FileSystem, path: str) -> tuple[int, int, int, int]:
    try:
        found = patiently(filesystem.get_file_info, path)
    except LASTING:  # the reader will say what is wrong
        return 0, 0, 0, 0
    if found.is_file and found.mtime_ns is None:
        raise ValueError(f"nothing would tell that {path} has changed, as it has no time. Give `version=`")
    return found.mtime_ns or 0, found.size or 0, 0, 0


def of_states(states: Ints) -> Ints:
    """A file that was written within the clock's resolution could be written again and keep its time."""
    changed = states[:, 0]
    is_settled = abs(time.time_ns() - changed) > np.where(changed % _SECOND, _TICK, 2 * _SECOND)
    return np.where(is_settled & (changed != 0), combined(states), 0)


def combined(rows: Ints) -> Ints:
    return np.array([hash(tuple(row)) | 1 for row in rows.tolist()], np.int64)
