"""The largest results that the image operators make. They are checked before anything is allocated."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from raypipe.fn.checks import all_up_to, require_room
from raypipe.formats.images import MAX_PIXELS
from raypipe.graph.call import Call


def require_size(call: Call, size: NDArray[Any]) -> None:
    """`size` ends with height and width."""
    if all_up_to(size, MAX_PIXELS ** (1 / size.shape[1])):
        return
    sound = (size >= 0).all(1) & (np.maximum(size[:, -2:], 1).prod(1, dtype=float) <= MAX_PIXELS)
    call.require(sound, lambda row: f"{size[row].tolist()} is not a size from 0 to {MAX_PIXELS:,} pixels.")
    require_room(call, size, np.uint8)


def require_finite(call: Call, name: str, values: NDArray[Any]) -> None:
    if not (finite := np.isfinite(values)).all():
        valid = finite.reshape(len(values), -1).all(1)
        call.require(valid, lambda row: f"{name} must be finite, not {values[row].tolist()}.")
