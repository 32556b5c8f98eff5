"""What the readers of files that each hold many samples share."""

import functools
import hashlib
import inspect
import os
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np

from raypipe.batch.column import Column, Ints, starts_of
from raypipe.formats import listing, storage
from raypipe.formats.indexes import Index, Indexer, indexes_of
from raypipe.formats.storage import PathLike, StoredFile
from raypipe.graph.operator import expose, operator
from raypipe.graph.sources import Reader
from raypipe.sampling.blocks import Blocks
from raypipe.sampling.order import Order

Paths = PathLike | Sequence[PathLike]
_WINDOW_IN_ORDER = 64 << 20  # with nothing to mix, this is enough to read ahead


@operator()
class StoredReader(Reader):
    filesystem: Any = None
    window_bytes: int = 256 << 20

    path_argument: ClassVar[str] = "path"
    suffixes: ClassVar[tuple[str, ...]]
    """Of the files that are read from a folder."""
    outside_identity = (*Reader.outside_identity, "filesystem", "path", "paths")
    no_effect = (*Reader.no_effect, "index_path", "index_paths", "use_o_direct")
    is_light = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self.output_names: Sequence[str] | None = None
        """Set if the reader gives a dict of nodes."""

    def check(self) -> None:
        super().check()
        if self.window_bytes < 1:
            self.fail(f"`window_bytes` must be positive, not {self.window_bytes}.")
        setattr(self, self.path_argument, as_paths(getattr(self, self.path_argument), self.filesystem))

    @classmethod
    def find(cls, paths: Paths, filesystem: Any) -> list[StoredFile]:
        files = listing.find(as_paths(paths, filesystem), filesystem, lambda name: name.lower().endswith(cls.suffixes))
        if not files:
            raise ValueError("no path is given")
        return files

    def load(self) -> Ints:
        """Index the files, and return how many samples each has."""
        raise NotImplementedError

    def prepare(self) -> None:
        self.blocks: Blocks | None = None
        with self.problems_reported():
            self.files = self.find(getattr(self, self.path_argument), self.filesystem)
            self.paths_as_bytes = [os.fsencode(file.path) for file in self.files]
            counts = self.load()
        self._firsts, self._size = starts_of(counts), int(counts.sum())
        if not self._size:
            self.fail(f"there are no samples in {', '.join(file.path for file in self.files[:3])}.")

    def indexes(self, indexer: Indexer, *settings: object) -> list[Index]:
        indexes, digests = indexes_of(self.files, indexer, (self.schema, settings))
        folder = os.path.commonprefix([file.path for file in self.files]).rpartition("/")[0]  # noqa: RUF071
        names = [file.path.removeprefix(folder) for file in self.files]  # so that a data set can move
        self._digest = hashlib.sha256(ascii([names, digests]).encode()).hexdigest()
        return indexes

    def read_in_blocks(self, rows: Ints, sizes: Ints) -> None:
        window = self.window_bytes if self.is_shuffled else min(self.window_bytes, _WINDOW_IN_ORDER)
        self.blocks = Blocks(rows, sizes, window) if len(rows) else None

    @property
    def size(self) -> int:
        return self._size

    @property
    def order(self) -> Order:
        return Order(self.size, self.repeat, self.is_shuffled, self.blocks)

    def identity(self) -> dict[str, Any]:
        return {**super().identity(), "files": self._digest}

    def provenance(self) -> object:
        states = [file.state() for file in self.files]
        return states if all(states) else None

    def file_of(self, indices: Ints) -> Ints:
        return np.searchsorted(self._firsts, indices, "right") - 1

    def sample_names(self, indices: Ints) -> Column:
        numbers = self.file_of(indices)
        places = zip(numbers.tolist(), (indices - self._firsts[numbers]).tolist(), strict=True)
        return Column.from_bytes([b"%s, row %d" % (self.paths_as_bytes[file], row) for file, row in places])


def as_paths(paths: Paths, filesystem: Any) -> list[str]:
    return [storage.anchored(path, filesystem) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]


def path_first(cls: type[StoredReader]) -> Callable[..., Any]:
    """As `expose`, but the path may come first without its name, and named outputs make a dict."""
    by_keyword: Callable[..., Any] = expose(cls)
    name, signature = cls.path_argument, inspect.signature(by_keyword)
    parameters = dict(signature.parameters)
    first = parameters.pop(name).replace(kind=inspect.Parameter.POSITIONAL_OR_KEYWORD)

    @functools.wraps(by_keyword)
    def read(*path: Paths, **arguments: Any) -> Any:
        nodes = by_keyword(*path[1:], **dict(zip([name], path, strict=False)), **arguments)
        reader = (nodes[0] if isinstance(nodes, list) else nodes).producer
        return dict(zip(reader.output_names, reader.outputs, strict=True)) if reader.output_names else nodes

    read.__signature__ = signature.replace(parameters=[first, *parameters.values()])  # type: ignore[attr-defined]
    return read
