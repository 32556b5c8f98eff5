"""The file that a cache lives in, in memory or on disk. The processes of a node find the same one by its name."""

import fcntl
import os
import shutil
import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from raypipe.formats.storage import own_folder

_MEMORY_LIMITS = Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes")


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    """Against threads too, since each opens the file anew. The lock ends with a killed process."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        fcntl.flock(descriptor, fcntl.LOCK_UN)  # or a forked child would keep it
        os.close(descriptor)


class CacheFile:
    def __init__(self, descriptor: int, max_bytes: int, lock: Path | None = None) -> None:
        self.descriptor, self.max_bytes = descriptor, max_bytes
        self._lock = lock or Path(f"/proc/self/fd/{descriptor}")
        weakref.finalize(self, os.close, descriptor).atexit = False  # threads may still be writing

    @property
    def size(self) -> int:
        return os.fstat(self.descriptor).st_size

    def locked(self) -> AbstractContextManager[None]:
        return _locked(self._lock)

    def mapped(self, mode: Literal["r", "r+"], size: int | None = None) -> NDArray[np.uint8]:
        """Through the same descriptor, so that the file counts as open while any sample in it is in use."""
        with open(self.descriptor, "r+b", buffering=0, closefd=False) as file:
            return np.memmap(file, np.uint8, mode, shape=size)

    def room(self, wanted: int) -> int:
        """How many bytes it may still grow by. Call it with the lock."""
        return self.max_bytes - self.size


class MemoryFile(CacheFile):
    """It has no path, so the kernel frees it with its last user, however that ends. Users sign a list."""

    def __init__(self, name: str, max_bytes: int | None) -> None:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()  # nodes may share a home folder
        users = own_folder() / "memory" / f"{boot}-{os.stat('/proc/self/ns/pid').st_ino}"
        users.mkdir(mode=0o700, parents=True, exist_ok=True)
        with _locked(users / "lock"):
            descriptor = _from_another_user(users, name) or os.memfd_create(name)
            (signature := users / f"{os.getpid()}-{descriptor}").touch()
        super().__init__(descriptor, max_bytes or _node_memory() // 4)
        weakref.finalize(self, _sign_off, signature, os.getpid())


def _from_another_user(users: Path, name: str) -> int | None:
    for signature in users.glob("*-*"):
        link = "/proc/{}/fd/{}".format(*signature.name.split("-"))
        if (found := _memory_name(link)) is None:
            signature.unlink(missing_ok=True)
        elif found == name:
            with suppress(FileNotFoundError):
                descriptor = os.open(link, os.O_RDWR)
                if _memory_name(f"/proc/self/fd/{descriptor}") == name:  # its number may just have been reused
                    return descriptor
                os.close(descriptor)
    return None


def _memory_name(link: str) -> str | None:
    with suppress(OSError):
        if (target := os.readlink(link)).startswith("/memfd:"):
            return target.removeprefix("/memfd:").removesuffix(" (deleted)")
    return None


def _sign_off(signature: Path, signer: int) -> None:
    if os.getpid() == signer:
        signature.unlink(missing_ok=True)


def _node_memory() -> int:
    limits = [text for path in _MEMORY_LIMITS if path.exists() and (text := path.read_text().strip()).isdigit()]
    return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *map(int, limits)])


class DiskFile(CacheFile):
    """The budget is the whole folder's. Caches that no process has open make way, the longest unused first."""

    def __init__(self, folder: Path, name: str, max_bytes: int | None, is_spoilt: Callable[[int], bool]) -> None:
        """If `is_spoilt` says so of its descriptor, and nobody else has the file open, it is emptied."""
        folder.mkdir(parents=True, exist_ok=True)
        self._folder, lock = folder, folder / "raypipe.lock"
        with _locked(lock):
            descriptor = os.open(folder / f"{name}.cache", os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
            with suppress(BlockingIOError):
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if is_spoilt(descriptor):
                    os.ftruncate(descriptor, 0)
            fcntl.flock(descriptor, fcntl.LOCK_SH)
            os.utime(descriptor)
            usable = shutil.disk_usage(folder).free + sum(found.st_size for found in self._caches().values())
        super().__init__(descriptor, max_bytes or usable // 2, lock)

    def room(self, wanted: int) -> int:
        caches = self._caches()
        room = self.max_bytes - sum(found.st_size for found in caches.values())
        for path in sorted(caches, key=lambda path: caches[path].st_mtime_ns):
            if room < wanted and _remove_if_unused(path):
                room += caches[path].st_size
        return room

    def _caches(self) -> dict[Path, os.stat_result]:
        return {path: path.lstat() for path in self._folder.glob("raypipe-" + "[0-9a-f]" * 24 + ".cache")}


def _remove_if_unused(path: Path) -> bool:
    with suppress(OSError), path.open("r+b") as file:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        path.unlink()
        return True
    return False
