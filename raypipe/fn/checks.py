"""Checks that operators share."""

import operator
from collections.abc import Collection, Sequence
from enum import Enum
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from raypipe.batch.column import Column, Ints
from raypipe.graph.call import Call
from raypipe.graph.node import DataNode
from raypipe.graph.operator import Operator

MOST_BYTES = 1 << 31
"""The largest sample that an operator makes when its arguments decide the size."""

_SHORT = 16


def whole_numbers(owner: Operator, name: str) -> tuple[int, ...]:
    """An argument that is one integer or several."""
    value = getattr(owner, name)
    try:
        return tuple(map(operator.index, value if np.ndim(value) else [value]))
    except (TypeError, ValueError):
        owner.fail(f"`{name}` takes whole numbers, not {value!r}.")


def check_counts(owner: Operator, *names: str, least: int = 1, most: int = MOST_BYTES) -> None:
    """Arguments that are one whole number, if they are given."""
    for name in names:
        value = getattr(owner, name)
        if value is not None and not (isinstance(value, int | np.integer) and least <= value <= most):
            owner.fail(f"`{name}` is a whole number from {least} to {most:,}, not {value!r}.")


def check_choice(owner: Operator, name: str, choices: Collection[Any]) -> None:
    def shown(value: Any) -> str:
        return value.name if isinstance(value, Enum) else repr(value)

    if (given := getattr(owner, name)) not in list(choices):
        owner.fail(f"`{name}` is one of {', '.join(map(shown, choices))}, not {shown(given)}.")


def given_arguments(owner: Operator, names: Sequence[str]) -> list[str]:
    return [name for name in names if getattr(owner, name) is not None]


def check_at_most_one(owner: Operator, *names: str) -> None:
    given = [f"`{name}`" for name in given_arguments(owner, names)]
    if len(given) > 1:
        owner.fail(f"{' and '.join(given)} cannot be given together.")


def all_up_to(values: Any, most: float) -> bool:
    """Whether they are all from zero to `most`. On small arrays `argmin` takes a third of `min`'s time."""
    return not values.size or (values.item(values.argmin()) >= 0 and values.item(values.argmax()) <= most)


def require_room(call: Call, shapes: Any, dtype: DTypeLike) -> None:
    """Reject the samples whose result would be too large. The shapes may be floats, which cannot overflow."""
    most = MOST_BYTES // np.dtype(dtype).itemsize
    if all_up_to(shapes, most ** (1 / max(shapes.shape[1], 1))):
        return
    call.require((shapes >= 0).all(1), lambda row: f"{shapes[row].tolist()} is not a shape.")
    call.require(
        np.maximum(shapes, 1).prod(1, dtype=float) <= most,
        lambda row: f"a result of shape {shapes[row].tolist()} is over the limit of {MOST_BYTES >> 30} GiB a sample.",
    )


def require_equal(call: Call, one: Ints, other: Ints, problem: str) -> None:
    """Reject the rows in which two tables differ. `problem` has a `{}` for each table's row."""
    if one.tobytes() != other.tobytes():
        same = (one == other).reshape(len(one), -1).all(1)
        call.require(same, lambda row: problem.format(one[row].tolist(), other[row].tolist()))


def require_files(column: Column) -> Column:
    if column.dtype != np.uint8 or column.ndim != 1:
        raise ValueError(f"the input must be the bytes of files, not {column.ndim}-dimensional {column.dtype}")
    return column


def argument_column(call: Call, name: str, dtype: DTypeLike) -> Column:
    """An argument whose shape may vary by sample, on the host."""
    value = getattr(call.operator, name)
    if isinstance(value, DataNode):
        column = call.host_input(value)
        return column.holding(column.data.astype(dtype, copy=False))
    constant = np.array([value], dtype)
    if constant.size <= _SHORT:  # copies cost less than packing it later
        return Column.from_array(constant.repeat(len(call), 0))
    return Column.from_array(constant).take(np.zeros(len(call), np.int64))


def checked_layout(layout: str, ndim: int) -> str:
    if layout and len(layout) != ndim:
        raise ValueError(f"the layout {layout!r} does not fit {ndim}-dimensional samples")
    return layout


def numbered_axes(axes: Sequence[int], ndim: int) -> list[int]:
    """Negative axes count from the end."""
    if not all(-ndim <= axis < ndim for axis in axes):
        raise ValueError(f"{ndim} dimension(s) do not have the axes {list(axes)}")
    result = [axis % ndim for axis in axes]
    if len(set(result)) != len(result):
        raise ValueError(f"an axis comes twice in {list(axes)}")
    return result


def named_axes(names: str, layout: str) -> list[int]:
    if not set(names) <= set(layout):
        raise ValueError(f"the layout {layout!r} does not have the axes {names!r}")
    return numbered_axes([layout.index(name) for name in names], len(layout))
