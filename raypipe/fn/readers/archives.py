"""`fn.readers.webdataset`."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from raypipe import types
from raypipe.batch.column import Column, Ints
from raypipe.errors import did_you_mean
from raypipe.fn.readers.records import RecordReader
from raypipe.fn.readers.stored import Paths, path_first
from raypipe.formats import tar
from raypipe.formats.contents import COMPRESSED_SUFFIXES
from raypipe.formats.indexes import Index
from raypipe.formats.storage import check_record_size
from raypipe.graph.call import Call
from raypipe.graph.operator import operator
from raypipe.jit import read_only
from raypipe.types import DALIDataType

_KEY = "__key__"


@operator("readers.webdataset")
class WebDataset(RecordReader):
    """Read tar archives in which the files of one sample share a name, up to the first dot of the base name.

    `ext` gives a node of bytes for each extension; "jpg;png" takes whichever a sample has, and "__key__" gives
    the name as text. A sample that lacks one gets it empty, unless `missing_component_behavior` is "skip" or
    "error". `dtypes` reads the bytes as numbers. Archives may be compressed, and need no index file.
    """

    paths: Paths
    ext: str | Sequence[str]
    case_sensitive_extensions: bool = True
    missing_component_behavior: str = "empty"
    dtypes: Sequence[DALIDataType] | None = None

    path_argument = "paths"
    suffixes = (".tgz", *(f".tar{more}" for more in COMPRESSED_SUFFIXES))

    def check(self) -> None:
        super().check()
        self.ext = [self.ext] if isinstance(self.ext, str) else list(self.ext)
        self._parts = [choices for choices in self.ext if choices != _KEY]
        self.missing_component_behavior = self.missing_component_behavior.lower() or "empty"
        if self.missing_component_behavior not in ("empty", "skip", "error"):
            self.fail("`missing_component_behavior` is 'empty', 'skip' or 'error'.")
        if self.dtypes is not None:
            dtypes = self.dtypes if isinstance(self.dtypes, list | tuple) else [self.dtypes]
            self.dtypes = list(map(types.to_dali_type, dtypes))
        if not self._parts or (self.dtypes is not None and len(self.dtypes) != len(self.ext)):
            self.fail("`ext` must name an extension, and `dtypes`, if given, one type for each.")

    @property
    def output_count(self) -> int:
        return len(self.ext)

    def load(self) -> Ints:
        indexes = self.indexes(tar.index)
        there = sorted({extension for index in indexes for extension in index["extensions"].tolist()})
        for choices in self._parts:
            if there and not self._matches(choices, there).any():
                hint = did_you_mean(choices, there)
                raise ValueError(f"no sample has the extension {choices!r}.{hint} There are {there[:50]}")
        chosen = [self._choose(index, file.path) for index, file in zip(indexes, self.files, strict=True)]
        keys = [keys.packed() for _, keys in chosen]
        sizes = np.concatenate([own.shapes for own in keys])
        self._keys = Column.packed_in(read_only(np.concatenate([own.data for own in keys])), sizes, kind="text")
        return self.set_places(indexes, [places for places, _ in chosen])

    def _matches(self, choices: str, extensions: Sequence[str]) -> np.ndarray:
        plain = str if self.case_sensitive_extensions else str.lower
        wanted = {plain(choice).lstrip(".") for choice in choices.split(";")}
        return np.array([plain(extension) in wanted for extension in extensions], bool)

    def _choose(self, index: Index, path: str) -> tuple[Ints, Column]:
        """The places and keys of one archive's samples."""
        keys, members = Column.packed_in(index["keys"], index["key_sizes"][:, None]), index["members"]
        places, is_whole = np.zeros((len(keys), len(self._parts), 2), np.int64), np.ones(len(keys), bool)
        for part, choices in enumerate(self._parts):
            own = members[self._matches(choices, index["extensions"].tolist())[members[:, 1]]]
            samples, firsts = np.unique(own[:, 0], return_index=True)
            places[samples, part] = own[firsts, 2:]
            is_whole &= places[:, part, 0] > 0
            if self.missing_component_behavior == "error" and not is_whole.all():
                raise ValueError(f"sample {keys.as_bytes()[is_whole.argmin()]!r} of {path} has no {choices!r}")
        check_record_size(int(places[..., 1].max(initial=0)), f"a member of {path}")
        kept = np.flatnonzero(is_whole | (self.missing_component_behavior != "skip"))
        return places[kept], keys.take(kept)

    def run(self, call: Call) -> Sequence[Column]:
        indices, parts = call.keys % self.size, iter(self.read_parts(call))
        keys, files = self._keys.take(indices).copy(), self.file_of(indices).tolist()
        names = zip(map(self.paths_as_bytes.__getitem__, files), keys.as_bytes(), strict=True)
        call.sample_names = Column.from_bytes(list(map(b": ".join, names)))
        columns = [keys if choices == _KEY else next(parts) for choices in self.ext]
        pairs = zip(columns, self.dtypes or [types.UINT8] * len(columns), strict=True)
        return [column if dtype == types.UINT8 else _as_numbers(column, dtype, call) for column, dtype in pairs]


def _as_numbers(column: Column, dtype: DALIDataType, call: Call) -> Column:
    kind, column = types.to_numpy_type(dtype), column.packed()
    call.require(column.sizes % kind.itemsize == 0, lambda row: f"{column.sizes[row]} bytes are not whole {kind}s.")
    scaled = {name: getattr(column, name) // kind.itemsize for name in ("shapes", "starts")}
    return replace(column, data=column.data.view(kind), kind="tensor", **scaled)


webdataset = path_first(WebDataset)
