"""Reading the image operators' arguments."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from raypipe.graph.call import Call
from raypipe.graph.node import DataNode

Numbers: TypeAlias = float | Sequence[float]


def given(value: Any) -> bool:
    """DALI's size arguments use zero for "not given"."""
    if isinstance(value, int | float | None):
        return bool(value)
    return isinstance(value, DataNode) or np.ndim(value) > 0 or value != 0


def side_by_side(call: Call, names: Sequence[str], dtype: DTypeLike) -> NDArray[Any]:
    """A column for each of several scalar arguments."""
    result = np.empty((len(call), len(names)), dtype)
    for place, name in enumerate(names):
        value = getattr(call.operator, name)
        result[:, place] = value if isinstance(value, int | float) else call.scalars(name, dtype)
    return result
