"""WebDataset shards: tar files in which a sample's members are named `key.extension`."""

import io
import json
import re
import tarfile
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from raypipe.batch.column import Column, Ints
from raypipe.errors import GraphError
from raypipe.writers.file_format import UnfitSample, rows_to_reach

KEY = "__key__"

_EXTENSION = re.compile(r"(?!__)\w[\w.+-]*")
_NUMBERS = ("cls", "cls2", "class", "count", "index", "inx", "id", "txt")
_MEANINGFUL = re.compile(
    r"""[%\\\x00-\x1f\x7f\udc80-\udcff]  # the escape itself, control characters, and bytes that are not UTF-8
    | (?<![^/]) (?: [./] | _(?=_) )      # a step up or to the root, a hidden name, or one that readers pass over
    | /\Z
    | \.(?=[^/]*/?\Z)                    # readers end the key at the base name's first dot""",
    re.VERBOSE,
)


def member_key(key: str) -> str:
    """The key, with whatever a reader or `tar -x` would act on escaped as in a URL. `unquote` undoes it."""
    return _MEANINGFUL.sub(lambda found: f"%{found[0].encode(errors='surrogateescape')[0]:02X}", key)


class WebDataset:
    name: ClassVar[str] = "webdataset"
    suffix: ClassVar[str] = ".tar"

    @property
    def options(self) -> dict[str, Any]:
        return {}

    def check(self, names: Sequence[str]) -> None:
        extensions = [name for name in names if name != KEY]
        for name in (name for name in extensions if not _EXTENSION.fullmatch(name)):
            raise GraphError(
                f"Output {name!r} cannot be a file's extension. Use letters, digits, and any of _ . + - between them."
            )
        if not extensions or len({name.lower() for name in extensions}) < len(extensions):
            raise GraphError(f"A shard needs outputs besides {KEY!r} that differ in more than case, not {names}.")

    def open(self, stream: pa.NativeFile, target_bytes: int) -> "_Shard":
        return _Shard(stream, target_bytes)


class _Shard:
    def __init__(self, stream: pa.NativeFile, target_bytes: int) -> None:
        self._stream, self._target = stream, target_bytes
        self.types: Mapping[str, str] = {}
        self._keys: set[str] = set()
        self._added_bytes = 0.0

    @property
    def is_full(self) -> bool:
        return self._stream.tell() >= self._target

    def rows_wanted(self, sizes: Ints) -> int:
        """The first sample shows how much headers and padding add to each."""
        return rows_to_reach(sizes + int(self._added_bytes), self._target - self._stream.tell()) if self._keys else 1

    def write(self, columns: Mapping[str, Column], keys: Ints) -> None:
        members = {name: _contents(name, column) for name, column in columns.items() if name != KEY}
        pieces: list[bytes] = []
        for row, key in enumerate(_given_keys(columns[KEY]) if KEY in columns else map("{:012}".format, keys.tolist())):
            if not key or key in self._keys:
                raise UnfitSample(row, f"its {KEY} {key!r} is empty or repeated, so readers could not tell it apart.")
            self._keys.add(key)
            for extension, contents in members.items():
                header = tarfile.TarInfo(f"{key}.{extension}")
                header.size = len(contents[row])
                pieces += header.tobuf(tarfile.PAX_FORMAT, "utf-8"), contents[row], bytes(-header.size % 512)
        written = self._stream.write(b"".join(pieces))
        self._added_bytes = max(0, written - sum(column.data.nbytes for column in columns.values())) / len(keys)

    def finish(self) -> None:
        self._stream.write(bytes(2 * tarfile.BLOCKSIZE))


def _given_keys(column: Column) -> list[str]:
    if column.kind != "tensor":
        return [member_key(key.decode(errors="surrogateescape")) for key in column.as_bytes()]
    if column.dtype.kind not in "iu" or (column.sizes != 1).any():
        raise UnfitSample(int(np.argmax(column.sizes != 1)), f"{KEY} is text or one whole number.")
    return list(map(str, column.packed().data.tolist()))


def _contents(name: str, column: Column) -> list[bytes]:
    """What the `webdataset` package decodes by this extension."""
    extension = name.rpartition(".")[2].lower()
    if column.kind != "tensor":
        return column.as_bytes()
    if extension == "npy":
        return list(map(_npy, column.samples()))
    if extension == "json":
        return [json.dumps(sample.tolist()).encode() for sample in column.samples()]
    if column.dtype == np.uint8 and column.ndim == 1 and extension not in _NUMBERS:  # as DALI holds a file
        return column.as_bytes()
    if (column.sizes != 1).any():
        raise UnfitSample(
            int(np.argmax(column.sizes != 1)),
            f"output {name!r} is an array. Name it '{name}.npy' or '{name}.json', or encode it with fn.encoders.image.",
        )
    return [str(int(value) if isinstance(value, bool) else value).encode() for value in column.packed().data.tolist()]


def _npy(sample: Any) -> bytes:
    file = io.BytesIO()
    np.save(file, sample)
    return file.getvalue()
