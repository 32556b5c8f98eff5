"""One value for each sample of a batch, in one buffer on either device."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, Self, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from raypipe.batch import gpu
from raypipe.batch.memory import host_bytes

Array: TypeAlias = Any  # NumPy's or CuPy's
Ints: TypeAlias = NDArray[np.int64]
Kind: TypeAlias = Literal["tensor", "bytes", "text"]


def allocate(size: int, dtype: DTypeLike, on_gpu: bool = False) -> Array:
    if on_gpu:
        return gpu.cupy().empty(size, dtype)
    nbytes = size * np.dtype(dtype).itemsize
    if nbytes < 1 << 16:
        return np.empty(size, dtype)
    return host_bytes(nbytes).view(dtype)


def starts_of(sizes: Ints) -> Ints:
    """Where each piece begins when pieces of these sizes lie end to end."""
    return np.add.accumulate(sizes) - sizes


def sizes_of(shapes: Ints) -> Ints:
    return np.multiply.reduce(shapes, 1)


def array_module(array: Array) -> Any:
    return np if isinstance(array, np.ndarray | np.generic) else gpu.cupy()


@dataclass(frozen=True, eq=False)
class Column:
    """Sample `i` has shape `shapes[i]` and begins at `data[starts[i]]`. Operators never write to an input."""

    data: Array
    shapes: Ints
    starts: Ints
    layout: str = ""
    kind: Kind = "tensor"

    @classmethod
    def packed_in(cls, data: Array, shapes: Ints, layout: str = "", kind: Kind = "tensor") -> Self:
        sizes = sizes_of(shapes)
        column = cls(data, shapes, starts_of(sizes), layout, kind)
        vars(column).update(sizes=sizes, is_packed=column._end(sizes) == data.size)
        return column

    @classmethod
    def empty(cls, shapes: Ints, dtype: DTypeLike, layout: str = "", on_gpu: bool = False) -> Self:
        sizes = sizes_of(shapes)
        column = cls(None, shapes, starts_of(sizes), layout)
        vars(column).update(data=allocate(column._end(sizes), dtype, on_gpu), sizes=sizes, is_packed=True)
        return column

    def _end(self, sizes: Ints) -> int:
        return self.starts.item(-1) + sizes.item(-1) if len(sizes) else 0

    @classmethod
    def from_array(cls, array: Array, layout: str = "") -> Self:
        """One sample for each entry of the first axis."""
        count, size = len(array), math.prod(array.shape[1:])
        shapes = np.empty((count, array.ndim - 1), np.int64)
        shapes[:] = array.shape[1:]
        column = cls(array.ravel(), shapes, np.arange(count) * size, layout)
        vars(column).update(is_dense=True, is_packed=True)  # known already, and asked for often
        return column

    @classmethod
    def from_samples(cls, samples: Sequence[Array], layout: str = "", kind: Kind = "tensor") -> Self:
        """Copy arrays of one type and one number of dimensions."""
        if not samples:
            return cls.from_array(np.empty(0, np.uint8))
        shapes = np.array([sample.shape for sample in samples], np.int64)
        data = allocate(int(shapes.prod(1).sum()), samples[0].dtype, array_module(samples[0]) is not np)
        array_module(data).concatenate([sample.ravel() for sample in samples], out=data)
        return cls.packed_in(data, shapes, layout, kind)

    @classmethod
    def from_bytes(cls, values: Sequence[bytes], kind: Kind = "bytes") -> Self:
        sizes = np.fromiter(map(len, values), np.int64, len(values))
        return cls.packed_in(np.frombuffer(bytearray().join(values), np.uint8), sizes[:, None], kind=kind)

    @classmethod
    def interleaved(cls, parts: Sequence[tuple[Ints, "Column"]]) -> Self:
        """One column from several of one form, each given with the rows that its samples go to."""
        first, shapes = parts[0][1], np.concatenate([column.shapes for _, column in parts])
        joined, start = cls.empty(shapes, first.dtype, first.layout, first.on_gpu), 0
        for _, column in parts:
            column._pack_into(joined.data[start : (start := start + int(column.sizes.sum()))])
        return replace(joined, kind=first.kind).take(np.concatenate([rows for rows, _ in parts]).argsort())

    def __len__(self) -> int:
        return len(self.starts)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.data.dtype

    @property
    def ndim(self) -> int:
        return self.shapes.shape[1]

    @property
    def on_gpu(self) -> bool:
        return not isinstance(self.data, np.ndarray)

    @property
    def is_mapped(self) -> bool:
        """Its samples lie far apart in a cache. Whatever works on a whole buffer gets a copy from `to_host`."""
        return isinstance(self.data, np.memmap)

    @property
    def nbytes(self) -> int:
        return int(self.sizes.sum()) * self.data.itemsize if self.is_mapped else self.data.nbytes

    @property
    def form(self) -> str:
        return f"{self.ndim}-D {self.dtype} {self.kind} with layout {self.layout!r}"

    @property
    def address(self) -> int:
        return self.data.data.ptr if self.on_gpu else self.data.ctypes.data

    @cached_property
    def sizes(self) -> Ints:
        return sizes_of(self.shapes)

    @cached_property
    def is_dense(self) -> bool:
        return self.shapes[1:].tobytes() == self.shapes[:-1].tobytes()

    @cached_property
    def is_packed(self) -> bool:
        return self._end(self.sizes) == self.data.size and bool((self.starts == starts_of(self.sizes)).all())

    def sample(self, row: int) -> Array:
        start = self.starts[row]
        return self.data[start : start + self.sizes[row]].reshape(self.shapes[row].tolist())

    def value(self, row: int) -> Any:
        """The sample as user code sees it: text as `str`, all else as an array."""
        sample = self.sample(row)
        return sample.tobytes().decode(errors="surrogateescape") if self.kind == "text" else sample

    def samples(self) -> list[Array]:
        if self.ndim and self.is_dense and self.is_packed:
            return list(self.dense())
        places = zip(self.starts.tolist(), self.sizes.tolist(), self.shapes.tolist(), strict=True)
        return [self.data[start : start + size].reshape(shape) for start, size, shape in places]

    def values(self) -> list[Any]:
        return list(map(self.value, range(len(self)))) if self.kind == "text" else self.samples()

    def as_bytes(self) -> list[bytes]:
        data, places = self.data.data, zip(self.starts.tolist(), self.sizes.tolist(), strict=True)
        return [bytes(data[start : start + size]) for start, size in places]

    def dense(self) -> Array:
        if not self.is_dense:
            other = next(shape for shape in self.shapes.tolist() if shape != self.shapes[0].tolist())
            raise ValueError(
                f"the samples differ in shape ({tuple(self.shapes[0].tolist())} and {tuple(other)}), "
                "so they do not form one array"
            )
        shape = self.shapes[0].tolist() if len(self) else [0] * self.ndim
        return self.packed().data.reshape(len(self), *shape)

    def with_data(self, data: Array) -> Self:
        """The same samples in another buffer of the same length. What is known about them carries over."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), data=data)
        return twin

    def holding(self, data: Array, layout: str | None = None) -> Self:
        """Tensors of the same shapes in the same places of another buffer."""
        twin = self.with_data(data)
        vars(twin).update(layout=self.layout if layout is None else layout, kind="tensor")
        return twin

    def blank(self, dtype: DTypeLike, layout: str | None = None) -> Self:
        """Room for tensors of the same shapes on the same device, end to end."""
        if self.is_packed:
            return self.holding(allocate(self.data.size, dtype, self.on_gpu), layout)
        return self.empty(self.shapes, dtype, self.layout if layout is None else layout, self.on_gpu)

    def reshaped(self, shapes: Ints, layout: str) -> Self:
        """The same elements as tensors of other shapes, which must have the same sizes."""
        twin = type(self)(self.data, shapes, self.starts, layout)
        vars(twin).update(sizes=self.sizes, is_packed=self.is_packed)
        return twin

    def take(self, rows: NDArray[Any]) -> Self:
        """Some of the rows, without copying their data."""
        return type(self)(self.data, self.shapes[rows], self.starts[rows], self.layout, self.kind)

    def spread(self, rows: Ints, count: int) -> Self:
        """The inverse of `take`: these samples in `rows` of `count`, with empty or zero samples between."""
        shapes, starts, data = np.zeros((count, self.ndim), np.int64), np.zeros(count, np.int64), self.data
        if not self.ndim:
            xp, starts[:] = array_module(data), data.size
            data = xp.concatenate([data, xp.zeros(1, self.dtype)])
        shapes[rows], starts[rows] = self.shapes, self.starts
        return replace(self, data=data, shapes=shapes, starts=starts)

    def packed(self) -> Self:
        """The same samples end to end, with nothing else in the buffer."""
        return self if self.is_packed else self.copy()

    def copy(self) -> Self:
        size = self.data.size if self.is_packed else int(self.sizes.sum())
        twin = self.with_data(allocate(size, self.dtype, self.on_gpu))
        self._pack_into(twin.data)
        if not self.is_packed:
            vars(twin).update(starts=starts_of(self.sizes), is_packed=True)
        return twin

    def _pack_into(self, data: Array) -> None:
        source = np.asarray(self.data) if self.is_mapped else self.data
        if self.is_packed:
            data[:] = source
        elif data.size < 256 * len(self):  # small samples: one gather beats a slice for each
            picks = np.repeat(self.starts - starts_of(self.sizes), self.sizes) + np.arange(data.size)
            data[:] = source[array_module(data).asarray(picks)]
        elif data.size:
            places = zip(self.starts.tolist(), (self.starts + self.sizes).tolist(), strict=True)
            array_module(data).concatenate([source[start:end] for start, end in places], out=data)

    def to_gpu(self) -> Self:
        return self if self.on_gpu else (host := self.to_host()).with_data(gpu.upload(host.data))

    def to_host(self) -> Self:
        if self.on_gpu:
            return self.with_data(gpu.download(self.data))
        return self.copy() if self.is_mapped else self
