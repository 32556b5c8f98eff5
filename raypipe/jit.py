"""How raypipe compiles its CPU kernels."""

from collections.abc import Callable
from typing import Any, TypeVar

import numba
import numpy as np
from numpy.typing import NDArray

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile on first use, keep the result on disk, and run outside the GIL.

    Without fast-math, so that every processor rounds alike.
    """
    return numba.njit(nogil=True, cache=True, error_model="numpy")(function)


def read_only(array: NDArray[Any]) -> NDArray[Any]:
    """Numba compiles again for read-only arrays, which Ray hands us; so inputs always go in as such."""
    view = array.view(np.ndarray)
    view.flags.writeable = False
    return view
