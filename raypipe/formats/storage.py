"""Files wherever they are: on this machine, or in any pyarrow or fsspec file system."""

import functools
import io
import os
import posixpath
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import pyarrow as pa
from pyarrow import fs

from raypipe.formats.retry import patiently

PathLike: TypeAlias = str | os.PathLike[str]

MAX_RECORD_BYTES = (1 << 31) - 1
"""A larger file, tar member, record or line is refused before anything is allocated for it."""

_ARROW_SCHEMES = ("s3", "gs", "gcs", "hdfs", "viewfs", "abfs", "abfss")
_URI = re.compile(r"(\w[\w+.-]*)://([^/?]*)(.*?)(\?\w+=.*)?", re.DOTALL)  # a lone ? is a wildcard


def resolve(path: PathLike, filesystem: Any = None) -> tuple[fs.FileSystem, str]:
    """The file system that holds `path`, and the path in it. A local path becomes absolute."""
    uri = _URI.fullmatch(text := os.fspath(path))
    if uri and filesystem is None and uri[1] in _ARROW_SCHEMES:
        filesystem, root = _connect(f"{uri[1]}://{uri[2]}/{uri[4] or ''}")
        return filesystem, (root.rstrip("/") + uri[3]).rstrip("/")
    if uri and filesystem is None and uri[1] != "file":
        import fsspec

        filesystem = fsspec.url_to_fs(text)[0]
    if filesystem is None or isinstance(filesystem, fs.LocalFileSystem):
        return fs.LocalFileSystem(), str(Path(text.removeprefix("file://")).expanduser().absolute())
    if not isinstance(filesystem, fs.FileSystem):
        return fs.PyFileSystem(fs.FSSpecHandler(filesystem)), filesystem._strip_protocol(text)
    return filesystem, (uri[2] + uri[3] if uri else text).rstrip("/")


@functools.lru_cache(16)
def _connect(root: str) -> tuple[fs.FileSystem, str]:
    return fs.FileSystem.from_uri(root)


def anchored(path: PathLike, filesystem: Any = None) -> str:
    """A path that means the same in a worker, which runs in another directory."""
    is_local = filesystem is None or isinstance(filesystem, fs.LocalFileSystem)
    return resolve(path)[1] if is_local and not _URI.fullmatch(os.fspath(path)) else os.fspath(path)


def own_folder() -> Path:
    """Where raypipe keeps what it can make again."""
    caches = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    return Path(os.environ.get("RAYPIPE_CACHE") or caches / "raypipe")


def folder_of(path: str) -> str:
    uri = _URI.fullmatch(path)
    return f"{uri[1]}://{uri[2]}{posixpath.dirname(uri[3])}{uri[4] or ''}" if uri else posixpath.dirname(path)


def is_local(filesystem: fs.FileSystem) -> bool:
    return isinstance(filesystem, fs.LocalFileSystem)


def read_whole(filesystem: fs.FileSystem, path: str) -> Any:
    def read() -> Any:
        with filesystem.open_input_file(path) as file:
            check_record_size(file.size())
            return file.read_buffer()

    return patiently(read)


def check_record_size(size: int, what: str = "it") -> None:
    if size > MAX_RECORD_BYTES:
        raise ValueError(f"{what} has {size:,} bytes, more than the limit of {MAX_RECORD_BYTES:,}")


@dataclass(frozen=True, eq=False)
class StoredFile:
    """A file as it was when it was listed."""

    filesystem: fs.FileSystem
    path: str
    size: int
    modified: int | None

    @property
    def is_local(self) -> bool:
        return is_local(self.filesystem)

    def state(self) -> object:
        """What differs for any other file, and after a change. `None` if the file system keeps no times."""
        if self.modified is None:
            return None
        touched = os.stat(self.path).st_ctime_ns if self.is_local else 0  # a copy can keep the other time, but not this
        return self.filesystem.type_name, self.path, self.size, self.modified, touched

    def open(self) -> pa.NativeFile:
        if _fsspec(self.filesystem):  # its own files read megabytes ahead of every request
            return pa.PythonFile(_Ranges(self), "r")
        file = self.filesystem.open_input_file(self.path)
        if file.size() != self.size:  # its time may differ, as each node can have a copy of its own
            raise self.changed()
        return file

    def stream(self) -> pa.NativeFile:
        """For reading on and on. A failed request is repeated by itself."""
        return self.open() if self.is_local else pa.PythonFile(_Ranges(self), "r")

    def read(self, offset: int, size: int) -> bytes:
        size = min(size, self.size - offset)
        data = patiently(self._read, offset, size) if size > 0 else b""
        if len(data) < size:
            raise self.changed()
        return data

    def changed(self) -> ValueError:
        return ValueError(f"{self.path} has changed since the pipeline was built")

    def _read(self, offset: int, size: int) -> bytes:
        if other := _fsspec(self.filesystem):
            return other.cat_file(self.path, start=offset, end=offset + size)
        return (self.open() if self.is_local else _opened(self)).read_at(size, offset)


_opened = functools.lru_cache(1024)(StoredFile.open)  # opening costs a request; an open object costs nothing


def _fsspec(filesystem: fs.FileSystem) -> Any:
    handler = getattr(filesystem, "handler", None)
    return handler.fs if isinstance(handler, fs.FSSpecHandler) else None


class _Ranges(io.RawIOBase):
    def __init__(self, file: StoredFile) -> None:
        self._file, self._at = file, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._at = offset + (0, self._at, self._file.size)[whence]
        return self._at

    def read(self, size: int = -1) -> bytes:
        data = self._file.read(self._at, self._file.size if size < 0 else size)
        self._at += len(data)
        return data
