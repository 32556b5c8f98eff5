"""`fn.readers.file`, and what other readers with a file for each sample share with it."""

import hashlib
import os
import posixpath
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from raypipe.batch import gpu
from raypipe.batch.column import Column, Ints, allocate
from raypipe.formats import file_lists, file_sets, listing, stamps, storage
from raypipe.formats.contents import Bytes
from raypipe.formats.retry import LASTING, retried
from raypipe.formats.storage import MAX_RECORD_BYTES, PathLike
from raypipe.graph.call import Call
from raypipe.graph.operator import expose, operator
from raypipe.graph.sources import Reader
from raypipe.jit import read_only
from raypipe.kernels.files import UNREAD, file_states, full_paths, read_files

_EXTENSIONS = "jpg jpeg png bmp tif tiff pnm ppm pgm pbm jp2 webp flac ogg wav"


@operator()
class FileReader(Reader):
    file_root: PathLike | None = None
    filesystem: Any = None

    is_light = True
    outside_identity = (*Reader.outside_identity, "file_root", "filesystem")

    def list_files(self) -> Bytes:
        """The names, as `joined` gives them."""
        raise NotImplementedError

    def check(self) -> None:
        super().check()
        self.file_root = storage.anchored(self.file_root or ("" if self.filesystem else "."), self.filesystem)

    @property
    def size(self) -> int:
        return len(self._bounds) - 1

    def prepare(self) -> None:
        with self.problems_reported():
            self._storage, self._root = storage.resolve(self.file_root or "", self.filesystem)
            self._text = read_only(self.list_files())
        self._bounds = read_only(np.append(0, np.flatnonzero(self._text == 0) + 1))
        if not self.size:
            self.fail(f"there are no files to read in {self._root}.")
        self._is_local = storage.is_local(self._storage) and b"://" not in self._text.tobytes()
        self._typical_bytes = 1 << 17

    def identity(self) -> dict[str, Any]:
        return {**super().identity(), "names": self.digest(hashlib.sha256())}

    def digest(self, names: Any) -> str:
        """Names count from the folder that holds them all, so that a data set can move."""
        if self._text[0] == ord("/") or not self._is_local:
            text = b"\0" + self._text.tobytes()
            folder = text[1 : self._bounds[1]].rpartition(b"/")[0]
            while folder and text.count(b"\0" + folder + b"/") < self.size:
                folder = folder.rpartition(b"/")[0]
            names.update(text.replace(b"\0" + folder + b"/", b"\0")[1:])
        else:
            names.update(self._text)
        return names.hexdigest()

    def provenance(self) -> object:
        return self._storage.type_name, self._root, hashlib.sha256(self._text.data).hexdigest()

    def stamps(self, call: Call, vouched: bool) -> Ints:
        paths = self._paths(call)
        if self._is_local:
            return stamps.of_states(file_states(paths.data, paths.starts))
        if vouched:
            return super().stamps(call, vouched)
        states = np.empty((len(paths), stamps.STATE_LENGTH), np.int64)

        def ask(row: int) -> None:
            call.replica.heartbeat()
            states[row] = stamps.remote_state(*self.locate(_path_at(paths, row)))

        call.replica.io.share(ask, range(len(paths)))
        return stamps.of_states(states)

    def read_files(self, call: Call) -> Column:
        paths = self._paths(call)
        return self._read_local(paths, call) if self._is_local else self._read_remote(paths, call)

    def _paths(self, call: Call) -> Column:
        """A zero byte follows each. They also become the samples' names."""
        indices, root = call.keys % self.size, np.frombuffer(os.fsencode(posixpath.join(self._root, "")), np.uint8)
        data, starts, lengths = full_paths(self._text, self._bounds[indices], self._bounds[indices + 1], root)
        call.sample_names = Column(data, lengths[:, None], starts, kind="bytes")
        return call.sample_names

    def locate(self, path: str) -> tuple[Any, str]:
        return storage.resolve(path, self.filesystem) if "://" in path else (self._storage, path)

    def _read_remote(self, paths: Column, call: Call) -> Column:
        contents = [b""] * len(paths)

        def fetch(row: int) -> None:
            call.replica.heartbeat()
            contents[row] = _unless_bad(partial(storage.read_whole, *self.locate(_path_at(paths, row))), row, call)

        call.replica.io.share(fetch, range(len(paths)))
        return Column.from_bytes(contents)

    def _read_local(self, paths: Column, call: Call) -> Column:
        def new_buffer(size: int) -> Any:
            return gpu.pinned(size) if call.replica.has_gpu else allocate(size, np.uint8)

        sizes, row = np.zeros(len(paths), np.int64), 0
        buffer = new_buffer(1 << (self._typical_bytes * len(paths) * 5 // 4).bit_length())  # pools reuse equal sizes
        while (row := read_files(paths.data, paths.starts, row, buffer, sizes)) < len(paths):
            contents, path = b"", _path_at(paths, row)
            # What has no size, such as a folder, seems huge. Python's own attempt says what is wrong.
            if unread := sizes[row] == UNREAD or sizes[row] > MAX_RECORD_BYTES or not os.path.isfile(path):
                contents = _unless_bad(partial(_read_slowly, path), row, call)
                sizes[row] = len(contents)
            used = int(sizes[:row].sum())
            if used + sizes[row] > len(buffer):
                larger = new_buffer(max(2 * len(buffer), used + int(sizes[row])))
                larger[:used], buffer = buffer[:used], larger
            buffer[used : used + len(contents)] = np.frombuffer(contents, np.uint8)
            row += unread
        self._typical_bytes = int(sizes.sum()) // len(paths) + 1
        return Column.packed_in(buffer[: sizes.sum()], sizes[:, None], kind="bytes")


def _path_at(paths: Column, row: int) -> str:
    return os.fsdecode(paths.sample(row).tobytes())


def _read_slowly(path: str) -> bytes:
    if os.path.exists(path) and not os.path.isfile(path):
        raise IsADirectoryError(0, "it is not a regular file")
    storage.check_record_size(os.path.getsize(path))
    read = Path(path).read_bytes
    try:
        return read()
    except OSError as error:
        return retried(error, read)


def _unless_bad(read: Callable[[], Any], row: int, call: Call) -> Any:
    try:
        return read()
    except (*LASTING, ValueError) as error:
        call.reject(row, f"the file cannot be read: {getattr(error, 'strerror', None) or error}.")
        return b""


def joined(names: Sequence[str]) -> Bytes:
    """Each with a zero byte after it."""
    text = os.fsencode("\0".join([*names, ""]))
    if text.count(0) != len(names):
        raise ValueError("a file's name holds a zero byte")
    return np.frombuffer(text, np.uint8)


@operator()
class ListedFiles(FileReader):
    """The files come from a folder, a text file, or the user's own list."""

    file_list: PathLike | None = None
    files: PathLike | Sequence[PathLike] | None = None

    outside_identity = (*FileReader.outside_identity, "file_list")
    labelled: ClassVar[bool]

    def scan(self) -> tuple[list[str], Sequence[int]]:
        raise NotImplementedError

    def number(self, count: int) -> Any:
        """The labels for so many `files`."""
        return np.zeros(count)

    def check(self) -> None:
        if self.file_list is not None and self.files is not None:
            self.fail("give either `file_list` or `files`.")
        if self.file_root is None and self.file_list is None and self.files is None:
            self.fail("give `file_root`, `file_list` or `files`.")
        if self.file_list:
            self.file_list = storage.anchored(self.file_list, self.filesystem)
            self.file_root = self.file_root or storage.folder_of(self.file_list)
        super().check()

    def list_files(self) -> Bytes:
        if self.file_list:
            listed = listing.one_file(str(self.file_list), self.filesystem)
            text, labels = file_lists.read_list(listed, self.labelled, self._exists)
            if np.count_nonzero(text) + len(labels) != len(text):
                raise ValueError(f"{listed.path} holds a zero byte, so it is not a list of files")
        else:
            names, numbers = self.scan() if self.files is None else (given := self._named(), self.number(len(given)))
            text, labels = joined(names), np.array(numbers, np.int32)
        if not len(labels):
            source = "`files`" if self.files is not None else self.file_list or f"{self._root} that match the filters"
            raise ValueError(f"there are no files in {source}")
        self._labels, self.files = read_only(labels), None  # the arrays travel faster than lists
        return text

    def _named(self) -> list[str]:
        names = [os.fspath(name) for name in as_list(self.files)]
        if not isinstance(self.files, str) or not listing.is_pattern(self.files) or self._exists(self.files):
            return names
        path = self.files if "://" in self.files else posixpath.join(self._root, self.files)
        self._storage, pattern = self.locate(path)
        self._root = self._root if pattern.startswith(self._root) else ""
        found = listing.find([pattern], self._storage, lambda name: True)
        return [file.path.removeprefix(posixpath.join(self._root, "")) for file in found]

    def _exists(self, name: str) -> bool:
        filesystem, path = self.locate(name if "://" in name else posixpath.join(self._root, name))
        with suppress(OSError, ValueError):
            return filesystem.get_file_info(path).is_file
        return False


@operator("readers.file")
class File(ListedFiles):
    """Read files, giving their bytes and their labels.

    With `file_root` alone, each folder in it is a class, and `file_filters` and `dir_filters` choose what is
    read. `file_list` names a text file of `name label` lines. `files` is a pattern or a list of names, with `labels`
    or else numbered from 0. Names are relative to `file_root`, which for a `file_list` defaults to its folder.
    """

    labels: int | Sequence[int] | None = None
    file_filters: str | Sequence[str] = tuple(f"*.{extension}" for extension in _EXTENSIONS.split())
    dir_filters: str | Sequence[str] = "*"
    case_sensitive_filter: bool = False

    outside_identity = (*ListedFiles.outside_identity, "file_filters", "dir_filters")
    labelled = True

    def check(self) -> None:
        super().check()
        if self.labels is not None and self.files is None:
            self.fail("`labels` goes with `files`.")

    @property
    def output_count(self) -> int:
        return 2

    def scan(self) -> tuple[list[str], Sequence[int]]:
        filters = (as_list(self.file_filters), as_list(self.dir_filters))
        matchers = (file_sets.matcher(patterns, self.case_sensitive_filter) for patterns in filters)
        return file_sets.label_by_folder(file_sets.scan(self._storage, self._root, *matchers), self._root)

    def number(self, count: int) -> Any:
        labels, self.labels = np.arange(count) if self.labels is None else np.ravel(self.labels), None
        if len(labels) != count:
            raise ValueError(f"there are {count} files but {len(labels)} labels.")
        if count and (labels.dtype.kind not in "biuf" or (labels != labels.astype(np.int32)).any()):
            raise ValueError("`labels` must be whole numbers that fit 32 bits.")
        return labels

    def digest(self, names: Any) -> str:
        names.update(self._labels)
        return super().digest(names)

    def run(self, call: Call) -> Sequence[Column]:
        return self.read_files(call), Column.from_array(self._labels[call.keys % self.size, None])


def as_list(value: Any) -> list[Any]:
    return [value] if isinstance(value, str | os.PathLike) else list(value)


file = expose(File)
