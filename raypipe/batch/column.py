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
from raypipe.batch.packing import copy_pieces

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
    def _known(cls, fields: dict[str, Any]) -> Self:
        """From every field and any cached property, in a third of the time that `__init__` takes."""
        column = object.__new__(cls)
        object.__setattr__(column, "__dict__", fields)
        return column

    @classmethod
    def end_to_end(cls, data: Array, shapes: Ints, sizes: Ints, layout: str = "") -> Self:
        """Tensors of these `sizes` that fill `data`."""
        fields = {"data": data, "shapes": shapes, "starts": starts_of(sizes), "layout": layout, "kind": "tensor"}
        return cls._known(fields | {"sizes": sizes, "is_packed": True})

    @classmethod
    def packed_in(cls, data: Array, shapes: Ints, layout: str = "", kind: Kind = "tensor") -> Self:
        column = cls.end_to_end(data, shapes, sizes_of(shapes), layout)
        vars(column).update(kind=kind, is_packed=column._end(column.sizes) == data.size)
        return column

    @classmethod
    def empty(cls, shapes: Ints, dtype: DTypeLike, layout: str = "", on_gpu: bool = False) -> Self:
        column = cls.end_to_end(None, shapes, sizes_of(shapes), layout)
        vars(column)["data"] = allocate(column._end(column.sizes), dtype, on_gpu)
        return column

    def _end(self, sizes: Ints) -> int:
        return self.starts.item(-1) + sizes.item(-1) if len(sizes) else 0

    @classmethod
    def from_array(cls, array: Array, layout: str = "") -> Self:
        """One sample for each entry of the first axis."""
        count, shape = len(array), array.shape[1:]
        shapes, size = np.array([shape], np.int64).repeat(count, 0), math.prod(shape)
        starts = np.arange(0, count * size, size) if size else np.zeros(count, np.int64)
        fields = {"data": array.ravel(), "shapes": shapes, "starts": starts, "layout": layout, "kind": "tensor"}
        return cls._known(fields | {"is_dense": True, "is_packed": True})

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
        data = self.data
        return int(self.sizes.sum()) * data.itemsize if type(data) is np.memmap else data.nbytes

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
        return self._known({**vars(self), "data": data})

    def holding(self, data: Array, layout: str | None = None) -> Self:
        """Tensors of the same shapes in the same places of another buffer."""
        layout = self.layout if layout is None else layout
        return self._known({**vars(self), "data": data, "layout": layout, "kind": "tensor"})

    def blank(self, dtype: DTypeLike, layout: str | None = None) -> Self:
        """Room for tensors of the same shapes on the same device, end to end."""
        if self.is_packed:
            return self.holding(allocate(self.data.size, dtype, self.on_gpu), layout)
        return self.empty(self.shapes, dtype, self.layout if layout is None else layout, self.on_gpu)

    def reshaped(self, shapes: Ints, layout: str) -> Self:
        """The same elements as tensors of other shapes, which must have the same sizes."""
        fields = {**vars(self), "shapes": shapes, "layout": layout, "kind": "tensor"}
        fields.pop("is_dense", None)
        return self._known(fields)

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
        if self.is_packed:
            data[:] = self.data
        elif not self.on_gpu:
            copy_pieces(self.data, self.starts, self.sizes, data)
        elif data.size < 256 * len(self):  # small samples: one gather beats a slice for each
            picks = np.repeat(self.starts - starts_of(self.sizes), self.sizes) + np.arange(data.size)
            data[:] = self.data[gpu.cupy().asarray(picks)]
        elif data.size:
            places = zip(self.starts.tolist(), (self.starts + self.sizes).tolist(), strict=True)
            gpu.cupy().concatenate([self.data[start:end] for start, end in places], out=data)

    def to_gpu(self) -> Self:
        return self if self.on_gpu else (host := self.to_host()).with_data(gpu.upload(host.data))

    def to_host(self) -> Self:
        if type(self.data) is np.ndarray:
            return self
        return self.with_data(gpu.download(self.data)) if self.on_gpu else self.copy()
