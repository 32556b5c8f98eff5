"""Compile the `.cu` files, with the records that they share with Python."""

from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from raypipe.batch import gpu

OPTIONS = ("-std=c++17", "--fmad=false")  # fused multiply-adds would round differently from the CPU


def c_type(dtype: DTypeLike) -> str:
    return f"{np.dtype(dtype).kind}{8 * np.dtype(dtype).itemsize}"


def c_struct(name: str, dtype: np.dtype[Any]) -> str:
    members = "".join(
        f" {c_type(dtype[member].base)} {member}{''.join(f'[{n}]' for n in dtype[member].shape)};"
        for member in dtype.names or ()
    )
    return f'struct {name} {{{members} }};\nstatic_assert(sizeof({name}) == {dtype.itemsize}, "padded");'


@dataclass(frozen=True)
class Program:
    file: str
    declarations: tuple[str, ...]

    @property
    def source(self) -> str:
        common, own = (files(__package__).joinpath(name).read_text() for name in ("common.cuh", self.file))
        return "\n".join([common, *self.declarations, f'#line 1 "{self.file}"', own])

    def launch(self, kernel: str, grid: tuple[int, ...], threads: int, *arguments: Any) -> None:
        """Queue a kernel on the current stream. Python integers go as `i64`."""
        if all(grid):
            values = tuple(np.int64(value) if isinstance(value, int) else value for value in arguments)
            _function(self, kernel)(grid, (threads,), values)


@cache
def _function(program: Program, kernel: str) -> Any:
    """CuPy compiles it for each device on first use, and keeps the result on disk."""
    return gpu.cupy().RawKernel(program.source, kernel, options=OPTIONS)
