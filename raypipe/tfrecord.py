"""The feature types of `fn.readers.tfrecord`, under DALI's names."""

from collections.abc import Sequence
from typing import Any, NamedTuple

__all__ = ["Feature", "FixedLenFeature", "VarLenFeature", "float32", "int64", "string"]

int64, string, float32 = 0, 1, 2


class Feature(NamedTuple):
    shape: tuple[int, ...]
    """A first extent of -1 varies by record."""
    dtype: int
    default: Any


def FixedLenFeature(shape: Sequence[int], dtype: int, default: Any = None) -> Feature:
    """Values of one shape, or one string. A record that lacks it gets `default`; without one, it is a bad sample."""
    return Feature(tuple(map(int, shape)), dtype, default)


def VarLenFeature(*arguments: Any) -> Feature:
    """Takes `(dtype, default)` or `(partial_shape, dtype, default)`. A record that lacks it has no values."""
    shape, dtype = (arguments[0], arguments[1]) if isinstance(arguments[0], Sequence) else ((), arguments[0])
    return Feature((-1, *map(int, shape)), dtype, None)
