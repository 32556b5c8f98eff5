"""Read a batch of files into one buffer in one call. Python would take the GIL four times a file."""

import os
from typing import Any

import numpy as np
from numba import types
from numpy.typing import NDArray

from raypipe.batch.column import Ints
from raypipe.jit import copy, kernel

_open = types.ExternalFunction("open", types.intc(types.intp, types.intc))
_seek = types.ExternalFunction("lseek", types.int64(types.intc, types.int64, types.intc))
_read_at = types.ExternalFunction("pread", types.intp(types.intc, types.intp, types.intp, types.int64))
_read_into = types.ExternalFunction("preadv", types.intp(types.intc, types.intp, types.intc, types.int64))
_status = types.ExternalFunction("statx", types.intc(types.intc, types.intp, types.intc, types.uintc, types.intp))
_close = types.ExternalFunction("close", types.intc(types.intc))

_FLAGS = os.O_RDONLY | os.O_CLOEXEC | os.O_NONBLOCK  # without O_NONBLOCK, opening a named pipe would hang
_SEEK_END = os.SEEK_END
_MOST_PARTS, _GAP_BYTES = 256, 4096
UNREAD = -1
_COLON, _SLASH = b":/"
_HERE, _ASK_THE_SERVER, _BASIC_FIELDS = -100, 0x2000, 0x7FF  # AT_FDCWD, AT_STATX_FORCE_SYNC, STATX_BASIC_STATS


@kernel
def _stands_alone(name: NDArray[np.uint8]) -> bool:
    """Whether it is an absolute path or holds "://"."""
    for at in range(len(name) - 2):
        if name[at] == _COLON and name[at + 1] == name[at + 2] == _SLASH:
            return True
    return name[0] == _SLASH


@kernel
def full_paths(text: NDArray[np.uint8], starts: Ints, ends: Ints, root: NDArray[np.uint8]) -> tuple[Any, Ints, Ints]:
    """Put `root` before the relative names. Returns the paths end to end, their starts, and their lengths.

    Names and paths end in a zero byte, which the lengths leave out.
    """
    paths, to = np.empty((ends - starts).sum() + len(starts) * len(root), np.uint8), 0
    path_starts, lengths = np.empty(len(starts), np.int64), np.empty(len(starts), np.int64)
    for row in range(len(starts)):
        name = text[starts[row] : ends[row]]
        prefix = 0 if _stands_alone(name) else len(root)
        copy(paths, to, root, 0, prefix)
        copy(paths, to + prefix, name, 0, len(name))
        path_starts[row], lengths[row], to = to, prefix + len(name) - 1, to + prefix + len(name)
    return paths[:to], path_starts, lengths


@kernel
def _read_statuses(paths: NDArray[np.uint8], path_starts: Ints, statuses: Ints) -> None:
    for row, start in enumerate(path_starts):
        path, status = np.intp(paths.ctypes.data) + start, np.intp(statuses[row].ctypes.data)
        _status(np.intc(_HERE), path, np.intc(_ASK_THE_SERVER), np.uintc(_BASIC_FIELDS), status)


def file_states(paths: NDArray[np.uint8], path_starts: Ints) -> Ints:
    """Each file's times of change and of modification, size and inode; or zeros."""
    words = np.zeros((len(path_starts), 32), np.int64)  # `struct statx` is the same on every processor
    _read_statuses(paths, path_starts, words)
    return np.column_stack([words[:, [12, 14]] * 10**9 + words[:, [13, 15]], words[:, [5, 4]]])


@kernel
def read_files(paths: NDArray[np.uint8], path_starts: Ints, first: int, buffer: NDArray[np.uint8], sizes: Ints) -> int:
    """Append the files from row `first` on to `buffer`; return the first row that is not done.

    `paths` end in zero bytes. If a row is not done, `sizes` has its size if it did not fit, else UNREAD.
    """
    used = sizes[:first].sum()
    for row in range(first, len(sizes)):
        sizes[row] = UNREAD
        file = _open(np.intp(paths.ctypes.data) + path_starts[row], np.intc(_FLAGS))
        if file < 0:
            return row
        size, done = _seek(file, 0, np.intc(_SEEK_END)), 0
        fits = size <= len(buffer) - used
        while fits and done < size:
            count = _read_at(file, np.intp(buffer.ctypes.data) + used + done, size - done, done)
            if count <= 0:
                break
            done += count
        _close(file)
        if done == size or not fits:
            sizes[row] = size
        if done != size:
            return row
        used += size
    return len(sizes)


@kernel
def _read_ranges(paths: NDArray[np.uint8], ranges: Ints, parts: NDArray[np.intp], unwanted: NDArray[np.uint8]) -> int:
    row = 0
    while row < len(ranges):
        path, file_size = ranges[row, :2]
        file = _open(np.intp(paths.ctypes.data) + path, np.intc(_FLAGS))
        if file < 0:
            break
        is_sound = _seek(file, 0, np.intc(_SEEK_END)) == file_size
        while is_sound and row < len(ranges) and ranges[row, 0] == path:
            start = end = ranges[row, 2]
            last, count = row, 0
            while last < len(ranges) and ranges[last, 0] == path and count + 2 <= _MOST_PARTS:
                offset, length, address = ranges[last, 2:]
                if not 0 <= offset - end <= _GAP_BYTES:
                    break
                parts[count] = np.intp(unwanted.ctypes.data), offset - end
                parts[count + 1] = address, length
                last, count, end = last + 1, count + 2, offset + length
            is_sound = _read_into(file, np.intp(parts.ctypes.data), np.intc(count), start) == end - start
            row = last if is_sound else row
        _close(file)
        if not is_sound:
            break
    return row


def read_ranges(paths: NDArray[np.uint8], ranges: Ints) -> int:
    """Rows are a path's start in `paths`, that file's size, an offset, a length and the address to read to.

    Neighbouring ranges share a system call. Returns the first row that is not done.
    """
    # Made out here: Numba would free an array of its own while only its address is still in use.
    return _read_ranges(paths, ranges, np.empty((_MOST_PARTS, 2), np.intp), np.empty(_GAP_BYTES, np.uint8))
