"""How raypipe compiles its CPU kernels."""

from collections.abc import Callable
from typing import Any, TypeVar

import numba
import numpy as np
from numpy.typing import NDArray

Function = TypeVar("Function", bound=Callable[..., Any])


class _LabelledFiles:
    """Numba numbers its files without a lock, and lists one before writing it.

    So after two actors compile at once, or one is killed, it would load code for other types or of an older source.
    """

    def __init__(self, files: Any) -> None:
        self._files, self.flush = files, files.flush

    def save(self, key: Any, code: Any) -> None:
        self._files.save(key, ((key, self._files._source_stamp), code))

    def load(self, key: Any) -> Any:
        found = self._files.load(key)
        return found[1] if found and found[0] == (key, self._files._source_stamp) else None


def kernel(function: Function) -> Function:
    """Compile on first use, keep the result on disk, and run outside the GIL.

    Without fast-math, so that every processor rounds alike.
    """
    compiled = numba.njit(nogil=True, cache=True, error_model="numpy")(function)
    compiled._cache._cache_file = _LabelledFiles(compiled._cache._cache_file)
    return compiled


def read_only(array: NDArray[Any]) -> NDArray[Any]:
    """Numba compiles again for read-only arrays, which Ray hands us; so inputs always go in as such."""
    view = array.view(np.ndarray)
    view.flags.writeable = False
    return view
