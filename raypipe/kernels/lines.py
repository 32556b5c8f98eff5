"""Samples seen as (outer, length, inner), for the kernels that work along the middle axis."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from raypipe.batch.column import Array, Column, sizes_of
from raypipe.kernels.twins import record


def line_record(*integers: str, **others: Any) -> np.dtype[Any]:
    return record("source", "target", "outer", "length", "inner", *integers, **others)


def line_jobs(job: np.dtype[Any], source: Column, target: Column, first: int, end: int) -> NDArray[Any]:
    """A job for each sample, whose axes from `first` up to `end` are the middle one. Other fields are zero."""
    jobs, shapes = np.zeros(len(source), job), source.shapes
    jobs["source"], jobs["target"], jobs["length"] = source.starts, target.starts, sizes_of(shapes[:, first:end])
    jobs["outer"] = sizes_of(shapes[:, :first]) if first else 1
    jobs["inner"] = sizes_of(shapes[:, end:]) if end < source.ndim else 1
    return jobs


def computable(data: Array) -> Array:
    """Kernels take every type but booleans and half floats, which this widens."""
    return (
        data.view(np.uint8) if data.dtype.char == "?" else data.astype(np.float32) if data.dtype.char == "e" else data
    )
