"""What a writer needs of a file format."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Protocol

import pyarrow as pa

from raypipe.batch.column import Column, Ints


class UnfitSample(Exception):
    """The format cannot hold one of the rows that it was given."""

    def __init__(self, row: int, problem: str) -> None:
        super().__init__(problem)
        self.row = row


class OpenFile(Protocol):
    types: Mapping[str, str]
    """What every file of the job must agree on."""

    @property
    def is_full(self) -> bool: ...

    def rows_wanted(self, sizes: Ints) -> int:
        """How many of the rows with these bytes to give `write` next. At least one."""

    def write(self, columns: Mapping[str, Column], keys: Ints) -> None: ...

    def finish(self) -> None:
        """Write what is held back, and the file's end. The stream stays open."""


class FileFormat(Protocol):
    name: ClassVar[str]
    suffix: ClassVar[str]

    @property
    def options(self) -> dict[str, Any]:
        """The arguments that change what a reader gets, as JSON values."""

    def check(self, names: Sequence[str]) -> None:
        """Refuse outputs' names that it cannot store."""

    def open(self, stream: pa.NativeFile, target_bytes: int) -> OpenFile: ...


def rows_to_reach(sizes: Ints, room: float) -> int:
    return min(len(sizes), int(sizes.cumsum().searchsorted(room)) + 1)
