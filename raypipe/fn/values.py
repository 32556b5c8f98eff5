"""From what user code returns to columns."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from raypipe.batch import gpu
from raypipe.batch.column import Array, Column, Kind, array_module
from raypipe.fn.cast import convert

_IMMUTABLE = (int, float, str, bytes, np.generic)
_form = operator.attrgetter("dtype", "shape")
_CUDA = 2  # DLPack's number for the device type


def to_sample(value: Any) -> tuple[Array, Kind]:
    if isinstance(value, str):
        return np.frombuffer(value.encode(errors="surrogateescape"), np.uint8), "text"
    if isinstance(value, bytes | bytearray):
        return np.frombuffer(value, np.uint8), "bytes"
    if not isinstance(value, np.ndarray):
        on_gpu = hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] == _CUDA
        array = gpu.cupy().from_dlpack(value) if on_gpu else np.asarray(value)
    else:
        array = value
    if array.dtype.kind not in "biuf":
        found = f"an array of {array.dtype}" if array is value else type(value).__name__
        raise TypeError(f"a sample is an array of real numbers, a number, a string or bytes, not {found}")
    return (array if array.dtype.isnative else array.astype(array.dtype.newbyteorder())), "tensor"


def snapshot(value: Any) -> Any:
    """User code may return the same buffer from every call, so its contents are taken at once."""
    if isinstance(value, _IMMUTABLE):
        return value
    return bytes(value) if isinstance(value, bytearray) else to_sample(value)[0].copy()


def to_column(values: Sequence[Any], layout: str = "", dtype: np.dtype[Any] | None = None) -> Column:
    """A copy of the samples. They must agree in type, or their bytes would depend on their neighbours."""
    if _are_alike(values) and not layout:
        array, _ = to_sample(np.array(values))
        return Column.from_array(array if dtype is None else convert(array, dtype))
    samples = [to_sample(value) for value in values]
    if dtype is not None:
        samples = [(convert(array, dtype), "tensor") for array, _ in samples]
    forms = {(kind, array.dtype, array.ndim, array_module(array)) for array, kind in samples}
    if len(forms) > 1:
        found = sorted(kind if kind != "tensor" else f"{ndim}-D {dtype}" for kind, dtype, ndim, _ in forms)
        raise TypeError(f"the samples of a batch must agree in type and dimensions, but there are {found}")
    if layout and samples and len(layout) != samples[0][0].ndim:
        raise ValueError(f"the layout {layout!r} does not fit samples of shape {samples[0][0].shape}")
    return Column.from_samples([array for array, _ in samples], layout, samples[0][1] if samples else "tensor")


def _are_alike(values: Sequence[Any]) -> bool:
    """Whether they are numbers, or small arrays, that NumPy can stack in one call without changing a type."""
    if len(set(map(type, values))) != 1:
        return False
    if type(values[0]) is np.ndarray:
        return values[0].nbytes < 4096 and len(set(map(_form, values))) == 1
    return isinstance(values[0], float | np.number) or (isinstance(values[0], int) and max(map(abs, values)) < 1 << 63)


def split_outputs(result: Any, count: int) -> Sequence[Any]:
    if count == 1:
        return result if isinstance(result, tuple) and len(result) == 1 else (result,)
    if count == 0 and result is None:
        return ()
    if not isinstance(result, tuple | list) or len(result) != count:
        found = f"{len(result)} values" if isinstance(result, tuple | list) else f"one {type(result).__name__}"
        raise ValueError(f"num_outputs is {count}, but it returned {found}")
    return result


def for_each_output(setting: Any, count: int) -> list[Any]:
    """One setting for all outputs, or a list for the first few."""
    return [*setting, *[None] * count][:count] if isinstance(setting, list | tuple) else [setting] * count
