"""A Numba kernel and a CUDA kernel that do the same list of jobs, so that an operator describes its work once."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from raypipe.batch.column import Array, Ints, starts_of
from raypipe.batch.gpu import upload
from raypipe.jit import read_only
from raypipe.kernels.cuda import Program, c_struct, c_type

Share: TypeAlias = Callable[[Callable[[int], None], Iterable[int]], None]

ARITHMETIC_TYPES = tuple(map(np.dtype, ("uint8", "int8", "uint16", "int16", "float32")))
"""What the kernels compute with. Other types can be moved, or are converted to float32 first."""

THREADS = 256
_ITEMS_PER_THREAD, _MOST_BLOCKS = 4, 1024
_ITEMS_PER_TASK = 1 << 20


def record(*integers: str, **others: Any) -> np.dtype[Any]:
    """A job's type. Integers go first, so that C adds no padding."""
    return np.dtype([*((name, np.int64) for name in integers), *others.items()])


def as_bits(data: Array) -> Array:
    """A kernel that only moves elements is compiled once for each width, not for each type."""
    return data if data.dtype.kind == "u" else data.view(f"u{data.itemsize}")


def plain(*arrays: Ints) -> tuple[Any, ...]:
    """Small arrays as writable copies in C order, or Numba would compile a kernel again for each mix of kinds."""
    return tuple([array.copy() for array in arrays])


def grid_for(items: Ints) -> tuple[int, int]:
    """x is the job, and the blocks along y share its items."""
    return len(items), min(-(-int(items.max(initial=0)) // (THREADS * _ITEMS_PER_THREAD)), _MOST_BLOCKS)


def in_parts(share: Share, items: Ints, work: Callable[[slice], None], per_task: int = _ITEMS_PER_TASK) -> None:
    """Call `work` for runs of jobs that are long enough to be worth handing to an idle thread."""
    if len(items) < 2 or sum(items.tolist()) <= per_task:
        work(slice(0, len(items)))
        return
    # A job that is long enough stands alone.
    cuts = np.flatnonzero(np.diff(starts_of(items) // per_task) | (items[1:] >= per_task)) + 1
    parts = [slice(*bounds) for bounds in pairwise([0, *cuts.tolist(), len(items)])]
    share(lambda part: work(parts[part]), range(len(parts)))


@dataclass(frozen=True)
class Twins:
    """Both kernels have one name, and take the jobs, the source, the target and any tables."""

    on_cpu: Callable[..., None]
    file: str
    job: np.dtype[Any]

    def run(self, share: Share, jobs: NDArray[Any], items: Ints, source: Array, target: Array, *tables: Any) -> None:
        """`items` is how many things each job makes, one for each GPU thread. Tables are on the host."""
        if isinstance(target, np.ndarray):
            source, flat = read_only(source), [table.flatten() for table in tables]
            in_parts(share, items, lambda part: self.on_cpu(jobs[part], source, target, *flat))
        else:
            arguments = upload(jobs), source, target, *map(upload, tables)
            program(self, source.dtype, target.dtype).launch(self.on_cpu.__name__, grid_for(items), THREADS, *arguments)


@cache
def program(twins: Twins, source: np.dtype[Any], target: np.dtype[Any]) -> Program:
    types = f"typedef {c_type(source)} Source;", f"typedef {c_type(target)} Target;"
    return Program(twins.file, (c_struct("Job", twins.job), *types))
