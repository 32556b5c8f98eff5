"""Launch `render.cu`."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from raypipe.batch.column import Array
from raypipe.batch.gpu import upload
from raypipe.kernels.cuda import Program, c_struct, c_type
from raypipe.kernels.render import PLANE
from raypipe.kernels.taps import SPAN
from raypipe.kernels.twins import THREADS, grid_for


@cache
def program(source: np.dtype[Any], resized: np.dtype[Any] | None, target: np.dtype[Any], scaled: bool) -> Program:
    types = {"Source": source, "Resized": source if resized is None else resized, "Target": target}
    return Program(
        "render.cu",
        (
            c_struct("Plane", PLANE),
            c_struct("Span", SPAN),
            *(f"typedef {c_type(dtype)} {name};" for name, dtype in types.items()),
            f"#define RESIZE {int(resized is not None)}",
            f"#define NORMALISE {int(scaled)}",
        ),
    )


class GpuRenderer:
    """Holds one batch's tables on the GPU."""

    def __init__(
        self, spans: NDArray[Any], weights: Array, resized: np.dtype[Any] | None, factors: Array | None
    ) -> None:
        self._tables = upload(spans), upload(weights)
        self._resized = resized
        self._scaled = factors is not None
        self._factors = (self._tables[1], 0) if factors is None else (upload(factors), factors[0].size)

    def render(self, planes: NDArray[Any], source: Array, target: Array) -> None:
        grid = grid_for(planes["height"] * planes["width"])
        program(source.dtype, self._resized, target.dtype, self._scaled).launch(
            "render", grid, THREADS, upload(planes), *self._tables, source, target, *self._factors
        )
