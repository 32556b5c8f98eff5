"""The hidden folder in which one run prepares files, and its right to publish them."""

import os
import re
import uuid
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field

import pyarrow as pa
from pyarrow import fs

from raypipe.errors import WriteError
from raypipe.formats.retry import patiently
from raypipe.formats.storage import is_local, read_whole

NAME = "_raypipe_work"  # readers of a folder pass over names that begin with an underscore
REQUESTS_AT_ONCE = 16

_LEASE, _DRAFT = re.compile(r"[0-9a-f]{32}\.lease"), re.compile(r"[0-9a-f]{32}-[0-9a-f]{32}\.draft")


@dataclass(frozen=True)
class Workspace:
    """Writers only make drafts. The driver publishes one by moving it, and only while it holds the lease.

    A new run removes the other leases, then the other drafts, and only then looks at what is finished. So a
    draft of an older run, dead or not, has by then been published, or never will be.
    """

    filesystem: fs.FileSystem
    root: str
    """The job's folder. Names are relative to it."""
    run: str = field(default_factory=lambda: uuid.uuid4().hex)

    def path(self, name: str) -> str:
        return f"{self.root}/{name}" if name else self.root

    def info(self, name: str) -> fs.FileInfo:
        return patiently(self._uncached().get_file_info, self.path(name))

    def contents(self, folder: str = "") -> dict[str, fs.FileInfo]:
        selector = fs.FileSelector(self.path(folder), allow_not_found=True)
        return {info.base_name: info for info in patiently(self._uncached().get_file_info, selector)}

    def read(self, name: str) -> bytes | None:
        with suppress(FileNotFoundError):
            return bytes(read_whole(self.filesystem, self.path(name)))
        return None

    def remove(self, names: Iterable[str]) -> None:
        def remove_one(name: str) -> None:
            with suppress(FileNotFoundError):
                patiently(self.filesystem.delete_file, self.path(name))

        with ThreadPoolExecutor(REQUESTS_AT_ONCE) as threads:
            list(threads.map(remove_one, names))

    def take_over(self) -> None:
        patiently(self.filesystem.create_dir, self.path(NAME))
        patiently(lambda: self._create(self._lease).close())
        for kind in _LEASE, _DRAFT:
            others = [name for name in self.contents(NAME) if kind.fullmatch(name) and not name.startswith(self.run)]
            self.remove(f"{NAME}/{name}" for name in others)

    def leave(self) -> None:
        self.remove(f"{NAME}/{name}" for name in self.contents(NAME) if name.startswith(self.run))
        if self.info(NAME).type == fs.FileType.Directory and not self.contents(NAME):
            self.filesystem.delete_dir(self.path(NAME))

    def check_lease(self) -> None:
        if not self.info(self._lease).is_file:
            raise WriteError(
                f"This run's lease on {self.root} cannot be found. Either another run has taken the job over, or "
                "a writer runs on a node that does not share this folder: use object storage, or a path that "
                "every node mounts."
            )

    def new_draft(self) -> tuple[str, pa.NativeFile]:
        self.check_lease()
        name = f"{NAME}/{self.run}-{uuid.uuid4().hex}.draft"
        return name, self._create(name)

    def seal(self, draft: str, stream: pa.NativeFile) -> None:
        stream.close()
        if is_local(self.filesystem):  # or a power cut could leave its name without its bytes
            with open(self.path(draft), "rb") as file:
                os.fsync(file.fileno())

    def publish(self, draft: str, name: str) -> None:
        self.check_lease()
        try:
            patiently(self.filesystem.move, self.path(draft), self.path(name))
        except FileNotFoundError:
            self.check_lease()
            if not self.info(name).is_file:  # else an earlier try worked, and only its answer was lost
                raise

    def put(self, name: str, contents: bytes) -> None:
        def prepare() -> str:
            draft, stream = self.new_draft()
            stream.write(contents)
            self.seal(draft, stream)
            return draft

        self.publish(patiently(prepare), name)

    @property
    def _lease(self) -> str:
        return f"{NAME}/{self.run}.lease"

    def _create(self, name: str) -> pa.NativeFile:
        return self.filesystem.open_output_stream(self.path(name), compression=None)

    def _uncached(self) -> fs.FileSystem:
        """fsspec remembers listings, but other processes write here too."""
        if isinstance(handler := getattr(self.filesystem, "handler", None), fs.FSSpecHandler):
            handler.fs.invalidate_cache()
        return self.filesystem
