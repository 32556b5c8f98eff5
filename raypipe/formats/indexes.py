"""What has to be known about a file before its samples can be read in any order. It is worked out once."""

import hashlib
import os
import tempfile
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from raypipe.formats.listing import REQUESTS_AT_ONCE
from raypipe.formats.storage import StoredFile, own_folder

Index: TypeAlias = dict[str, NDArray[Any]]
Indexer: TypeAlias = Callable[[StoredFile], Index]
Spread: TypeAlias = Callable[[Indexer, Sequence[StoredFile]], Iterable[Index]]

_VERSION = 1  # of every format's index; others are simply built again
_EDGE_BYTES = 4096


def on_threads(work: Callable[[StoredFile], Any], files: Sequence[StoredFile]) -> Iterable[Any]:
    threads = ThreadPoolExecutor(os.cpu_count() if all(file.is_local for file in files) else REQUESTS_AT_ONCE)
    try:
        yield from threads.map(work, files)
    finally:
        threads.shutdown(cancel_futures=True)


_spread: ContextVar[Spread] = ContextVar("spread", default=on_threads)


@contextmanager
def built_by(spread: Spread) -> Iterator[None]:
    token = _spread.set(spread)
    try:
        yield
    finally:
        _spread.reset(token)


def indexes_of(files: Sequence[StoredFile], indexer: Indexer, settings: object) -> tuple[list[Index], list[str]]:
    """Each file's index, and a digest of its contents. `settings` is all else that an index depends on."""
    digests = list(on_threads(_digest, files))
    paths = [_cache_path(file, digest, settings) for file, digest in zip(files, digests, strict=True)]
    indexes = list(map(_load, paths))
    missing = [number for number, index in enumerate(indexes) if not index]
    if missing:
        built = _spread.get()(partial(_build, indexer), [files[number] for number in missing])
        for number, index in zip(missing, built, strict=True):
            indexes[number] = index
            _save(paths[number], index)
    return indexes, digests


def _build(indexer: Indexer, file: StoredFile) -> Index:
    try:
        return indexer(file)
    except (OSError, ValueError, pa.ArrowException) as error:
        raise ValueError(f"{file.path}: {error}") from error


def _digest(file: StoredFile) -> str:
    edges = file.read(0, _EDGE_BYTES) + file.read(max(_EDGE_BYTES, file.size - _EDGE_BYTES), _EDGE_BYTES)
    return f"{file.size}:{hashlib.blake2b(edges, digest_size=12).hexdigest()}"


def _cache_path(file: StoredFile, digest: str, settings: object) -> Path | None:
    if not (state := file.state()):
        return None
    key = ascii((_VERSION, settings, state, digest))
    return own_folder() / "indexes" / f"{hashlib.blake2b(key.encode(), digest_size=16).hexdigest()}.npz"


def _load(path: Path | None) -> Index:
    if path:
        with suppress(OSError, ValueError, EOFError, zipfile.BadZipFile), path.open("rb") as file:
            return dict(np.load(file))
    return {}


def _save(path: Path | None, index: Index) -> None:
    if path:
        with suppress(OSError):  # without a cache, it is only slower next time
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=path.parent) as folder:
                np.savez(unfinished := Path(folder, path.name), allow_pickle=False, **index)
                unfinished.replace(path)
