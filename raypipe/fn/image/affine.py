"""Batches of affine maps. A map in `n` dimensions is a matrix of `n` rows, whose last column is the offset."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from raypipe.graph.call import Call
from raypipe.jit import brief_kernel

Matrices = NDArray[np.floating[Any]]


def product(left: Matrices, right: Matrices) -> Matrices:
    """Unlike `@`, it rounds alike whatever the batch's size and the processor."""
    return np.einsum("sij,sjk->sik", left, right)


def affine(linear: Matrices, offset: Any) -> Matrices:
    maps = np.empty((*linear.shape[:2], linear.shape[1] + 1))
    maps[..., :-1], maps[..., -1] = linear, offset
    return maps


def between(linear: Matrices, source: Matrices, target: Matrices) -> Matrices:
    """The map with this linear part that takes the point `source` to `target`."""
    return affine(linear, target - product(linear, source[..., None])[..., 0])


@brief_kernel
def compose(first: Matrices, second: Matrices) -> Matrices:
    """Of maps in equally many dimensions."""
    maps = np.empty(first.shape, np.float32)
    count, ndim, _ = first.shape
    for sample, row, column in np.ndindex(count, ndim, ndim + 1):
        total = np.float64(second[sample, row, ndim] if column == ndim else 0)
        for k in range(ndim):
            total += np.float64(second[sample, row, k]) * first[sample, k, column]
        maps[sample, row, column] = total
    return maps


def invert(call: Call, maps: Matrices) -> Matrices:
    call.require(np.linalg.det(maps[..., :-1]) != 0, lambda row: f"{maps[row].tolist()} has no inverse.")
    return between(np.linalg.inv(maps[..., :-1]), maps[..., -1], np.zeros(maps.shape[:2]))


def rotations(call: Call, radians: NDArray[Any], about_axis: bool) -> Matrices:
    """Linear maps that turn x towards y, or turn about the operator's `axis` by the right-hand rule."""
    cos, sin = np.cos(radians, dtype=np.float64), np.sin(radians, dtype=np.float64)
    if not about_axis:
        return np.array([cos, -sin, sin, cos]).T.copy().reshape(-1, 2, 2)
    axis = call.vectors("axis", np.float32).astype(np.float64)
    if axis.shape[1] != 3:
        raise ValueError(f"`axis` takes 3 values for each sample, not {axis.shape[1]}")
    length = np.linalg.norm(axis, axis=1)
    call.require((length > 0) & (length < np.inf), lambda row: f"{axis[row].tolist()} is not a direction.")
    axis, cos, sin = axis / length[:, None], cos[:, None, None], sin[:, None, None]
    return cos * np.eye(3) + sin * np.cross(np.eye(3), axis[:, None]) + (1 - cos) * axis[:, None] * axis[..., None]
