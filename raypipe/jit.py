"""How raypipe compiles its CPU kernels."""

from collections.abc import Callable
from typing import Any, TypeVar

import numba
import numpy as np
from numba.core import cgutils
from numba.extending import intrinsic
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
    return _compiled(function, nogil=True)


def brief_kernel(function: Function) -> Function:
    """For a few sums on each sample's sizes. It keeps the GIL, since handing that over would cost more than they do."""
    return _compiled(function, nogil=False)


def _compiled(function: Function, nogil: bool) -> Function:
    compiled = numba.njit(nogil=nogil, cache=True, error_model="numpy", no_cfunc_wrapper=True)(function)
    specialise = compiled.get_call_template  # or it would be compiled again for each constant that a kernel passes it
    compiled.get_call_template = lambda kinds, named: specialise(tuple(map(numba.types.unliteral, kinds)), named)
    compiled._cache._cache_file = _LabelledFiles(compiled._cache._cache_file)
    return compiled


def read_only(array: NDArray[Any]) -> NDArray[Any]:
    """Numba compiles again for read-only arrays, which Ray hands us; so inputs always go in as such."""
    view = array.view(np.ndarray)
    view.flags.writeable = False
    return view


def element_address(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [index])


@intrinsic
def copy(typing: Any, target: Any, to: Any, source: Any, at: Any, count: Any) -> Any:
    """`target[to:][:count] = source[at:][:count]` as one `memcpy`, unchecked."""
    assert target.dtype == source.dtype

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        places = (element_address(context, builder, signature.args[k], *arguments[k : k + 2]) for k in (0, 2))
        cgutils.raw_memcpy(builder, *places, arguments[4], signature.args[0].dtype.bitwidth // 8)

    return numba.none(target, numba.intp, source, numba.intp, numba.intp), emit
