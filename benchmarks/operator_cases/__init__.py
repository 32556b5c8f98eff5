"""What `operators.py` times. Every module here has a list `CASES`."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

BATCH_SIZE = 32


class Samples(NamedTuple):
    arrays: list[NDArray[Any]]
    """One for each of the `BATCH_SIZE` samples."""
    layout: str = ""


Input = Callable[[bool], Samples]
"""Told whether the samples should be large."""


class Case(NamedTuple):
    name: str
    inputs: Sequence[Input]
    graph: Callable[..., Any]
    """Given the library (`raypipe` or `nvidia.dali`) and a node for each input, it returns a node or a list."""


def case(title: str, *inputs: Input, **arguments: Any) -> Case:
    """One use of the operator that is the title's first word.

    An argument may be an input, so that it varies by sample, or the name of a member of `types`.
    """
    varying = {name: value for name, value in arguments.items() if callable(value)}

    def graph(library: Any, *nodes: Any) -> Any:
        operator = functools.reduce(getattr, title.split()[0].split("."), library.fn)
        fixed = {k: getattr(library.types, v, v) if isinstance(v, str) else v for k, v in arguments.items()}
        return operator(*nodes[: len(inputs)], **fixed | dict(zip(varying, nodes[len(inputs) :], strict=True)))

    return Case(title, (*inputs, *varying.values()), graph)


def noise(
    small: Sequence[int], large: Sequence[int], dtype: DTypeLike = np.float32, layout: str = "", ragged: int | None = 0
) -> Input:
    """Floats in [0, 1) or integers in [0, 100). Along the axis `ragged`, samples are up to a quarter shorter."""

    def make(is_large: bool) -> Samples:
        rng, arrays = np.random.default_rng(0), []
        for row in range(BATCH_SIZE):
            shape = list(large if is_large else small)
            if ragged is not None and shape:
                shape[ragged] -= shape[ragged] * (row * 7 % BATCH_SIZE) // (4 * BATCH_SIZE)
            values = rng.random(shape, np.float32)
            arrays.append(np.array(values if np.dtype(dtype).kind == "f" else values * 100, dtype))
        return Samples(arrays, layout)

    return make


def scalars(low: float, high: float, dtype: DTypeLike = np.float32) -> Input:
    return lambda _: Samples([np.array(x, dtype) for x in np.random.default_rng(1).uniform(low, high, BATCH_SIZE)])


IMAGES = noise((32, 32, 3), (375, 500, 3), np.uint8, "HWC")
FLOAT_IMAGES = noise((32, 32, 3), (224, 224, 3), np.float32, "HWC")
