"""A number for a file that changes whenever the file does. Zero means that it cannot be told."""

import os
import time

from pyarrow import fs

from raypipe.formats.retry import LASTING, patiently

_SECOND, _TICK = 10**9, 20 * 10**6


def of_local_file(path: bytes) -> int:
    try:
        found = os.stat(path)
    except OSError:  # the reader will say what is wrong
        return 0
    return _stamp(found.st_ctime_ns, found.st_mtime_ns, found.st_size, found.st_ino)


def of_file(filesystem: fs.FileSystem, path: str) -> int:
    try:
        found = patiently(filesystem.get_file_info, path)
    except LASTING:
        return 0
    if found.is_file and found.mtime_ns is None:
        raise ValueError(f"nothing would tell that {path} has changed, as it has no time. Give `version=`")
    return _stamp(found.mtime_ns, found.size) if found.is_file else 0


def _stamp(changed: int, *others: int) -> int:
    """A file that was written within the clock's resolution could be written again and keep its time."""
    resolution = _TICK if changed % _SECOND else 2 * _SECOND
    return hash((changed, *others)) | 1 if abs(time.time_ns() - changed) > resolution else 0
