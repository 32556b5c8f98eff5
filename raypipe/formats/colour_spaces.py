"""Colour spaces, as affine maps on values from 0 to 255."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from raypipe.types import BGR, GRAY, RGB, DALIImageType, YCbCr

CHANNELS = {RGB: 3, BGR: 3, GRAY: 1, YCbCr: 3}
LUMA = np.array([0.299, 0.587, 0.114])

_BT601 = np.array([[65.481, 128.553, 24.966], [-37.797, -74.203, 112.0], [112.0, -93.786, -18.214]]) / 255
_FROM_RGB = {RGB: np.eye(3), BGR: np.eye(3)[::-1], GRAY: LUMA[None], YCbCr: _BT601}
_BLACK = {space: np.zeros(count) for space, count in CHANNELS.items()} | {YCbCr: np.array([16.0, 128, 128])}


@cache
def conversion(source: DALIImageType, target: DALIImageType) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """A matrix and an offset."""
    matrix = _FROM_RGB[target] @ (np.ones((3, 1)) if source == GRAY else np.linalg.inv(_FROM_RGB[source]))
    return matrix, _BLACK[target] - matrix @ _BLACK[source]
