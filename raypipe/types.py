"""Element types, filters and colour spaces, under DALI's names."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import partial
from typing import Any, NamedTuple

import numpy as np


class DALIDataType(IntEnum):
    UINT8 = 0
    UINT16 = 1
    UINT32 = 2
    UINT64 = 3
    INT8 = 4
    INT16 = 5
    INT32 = 6
    INT64 = 7
    FLOAT16 = 8
    FLOAT = 9
    FLOAT64 = 10
    BOOL = 11


class DALIInterpType(IntEnum):
    INTERP_NN = 0
    INTERP_LINEAR = 1
    INTERP_CUBIC = 2
    INTERP_LANCZOS3 = 3
    INTERP_TRIANGULAR = 4
    INTERP_GAUSSIAN = 5


class DALIImageType(IntEnum):
    RGB = 0
    BGR = 1
    GRAY = 2
    YCbCr = 3
    ANY_DATA = 4


class SampleInfo(NamedTuple):
    """What a per-sample external source is called with."""

    idx_in_epoch: int
    idx_in_batch: int
    iteration: int
    epoch_idx: int


class BatchInfo(NamedTuple):
    """What an external source with `batch_info=True` is called with."""

    iteration: int
    epoch_idx: int


UINT8, UINT16, UINT32, UINT64, INT8, INT16, INT32, INT64, FLOAT16, FLOAT, FLOAT64, BOOL = DALIDataType
INTERP_NN, INTERP_LINEAR, INTERP_CUBIC, INTERP_LANCZOS3, INTERP_TRIANGULAR, INTERP_GAUSSIAN = DALIInterpType
RGB, BGR, GRAY, YCbCr, ANY_DATA = DALIImageType
NCHW, NHWC, NFCHW, NFHWC, SAME = "CHW", "HWC", "FCHW", "FHWC", ""
CPU_ONLY_DEVICE_ID = -99999

_NUMPY_TYPES = {member: np.dtype("float32" if member is FLOAT else member.name.lower()) for member in DALIDataType}
_DALI_TYPES = {dtype: member for member, dtype in _NUMPY_TYPES.items()}


def to_numpy_type(dtype: DALIDataType) -> np.dtype[Any]:
    return _NUMPY_TYPES[dtype]


def to_dali_type(dtype: Any) -> DALIDataType:
    """The member for a member's number, or for anything that `numpy.dtype` accepts."""
    if isinstance(dtype, int):
        return DALIDataType(dtype)
    if np.dtype(dtype) not in _DALI_TYPES:
        raise TypeError(f"{np.dtype(dtype)} is not a tensor type: use a boolean, integer or float type")
    return _DALI_TYPES[np.dtype(dtype)]


@dataclass(frozen=True)
class ScalarConstant:
    """A number that counts as `dtype` in arithmetic. `.uint8()`, `.float32()` and so on give it another type."""

    value: bool | int | float
    dtype: DALIDataType | None = None

    def __getattr__(self, name: str) -> Callable[[], "ScalarConstant"]:
        for dtype, member in _DALI_TYPES.items():
            if dtype.name == name:
                return partial(ScalarConstant, self.value, member)
        raise AttributeError(name)

    def __bool__(self) -> bool:
        return bool(self.value)

    def __int__(self) -> int:
        return int(self.value)

    def __float__(self) -> float:
        return float(self.value)


constant_operator: Any = None
"""`fn.constant`, which puts itself here because it is in a higher layer."""


def Constant(
    value: Any,
    dtype: DALIDataType | None = None,
    shape: int | Sequence[int] | None = None,
    layout: str | None = None,
    device: str | None = None,
    **common: Any,
) -> Any:
    """A node with the same value for every sample. A lone number with at most a `dtype` is a `ScalarConstant`."""
    if isinstance(value, int | float) and shape is None and not (layout or device or common):
        return ScalarConstant(value, None if dtype is None else to_dali_type(dtype))
    return constant_operator(value=value, dtype=dtype, shape=shape, layout=layout, device=device, **common)
