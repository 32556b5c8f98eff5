"""What `fn.cache` records in a graph. `plan/caching.py` turns it into the steps that do the work."""

import uuid
from collections.abc import Sequence
from dataclasses import field

from raypipe.batch.column import Column
from raypipe.formats import storage
from raypipe.formats.storage import PathLike
from raypipe.graph.call import Call
from raypipe.graph.graph import ancestors
from raypipe.graph.node import DataNode
from raypipe.graph.operator import Operator, expose, operator
from raypipe.graph.scope import PLACEMENT_KEYS
from raypipe.graph.sources import Reader, Stream


@operator("cache")
class Cache(Operator):
    """Give the inputs unchanged, and keep them, so that later epochs skip the operators that made them.

    The cache is in memory, or with `path` in that folder on each node's own disk. It takes at most `max_bytes` on a
    node: by default a quarter of the memory, or half of the disk's free space. Nothing above it may be random. On
    disk, below Python code, it needs a `version`, which you change when that code or what it reads changes.
    """

    inputs: tuple[DataNode, ...] = field(kw_only=False)
    path: PathLike | None = None
    max_bytes: int | None = None
    version: str | int | None = None

    is_variadic = is_light = True

    @property
    def output_count(self) -> int:
        return len(self.inputs)

    def check(self) -> None:
        if self.max_bytes is not None and not (isinstance(self.max_bytes, int | float) and 1 <= self.max_bytes < 2**63):
            self.fail(f"`max_bytes` is a positive number of bytes, not {self.max_bytes!r}.")
        if self.guard is not None:
            self.fail("it cannot be inside a branch of an `if`. Cache before the `if`, or after it.")
        if self.path is not None:
            self.path = storage.anchored(self.path)
            if "://" in self.path:
                self.fail(f"`path` is a folder on each node's own disk, not {self.path}.")
        above = sorted(ancestors(node.producer for node in self.inputs), key=lambda earlier: earlier.serial)
        for earlier in above:
            if problem := self._problem_with(earlier):
                self.fail(f"it cannot be below {earlier.title}, {problem}\n  {earlier.origin}")
        if not any(isinstance(earlier, Reader) for earlier in above):
            self.fail("its inputs come from no reader, so there are no samples to keep.")
        # Only what is in its own stage can be skipped, so it goes where its input is made.
        tags = {key: value for key, value in (self.attrs or {}).items() if key not in PLACEMENT_KEYS}
        self.attrs = tags | {key: value for key, value in (above[-1].attrs or {}).items() if key in PLACEMENT_KEYS}
        self.token = uuid.uuid4().hex
        """Names a cache in memory that only this pipeline and its copies may share."""

    def _problem_with(self, earlier: Operator) -> str:
        if isinstance(earlier, Stream):
            return "whose samples may differ in each epoch. Use fn.readers.dataset."
        if earlier.is_random and (earlier.user_code is not None or isinstance(earlier, Reader)):
            return "whose Python code counts as random. If it is not, set its attribute `random = False`."
        if earlier.is_random:
            return "which is random: every epoch would get the first one's draws. Move the cache above it."
        if earlier.sees_the_batch and not isinstance(earlier, Reader):
            return "whose results depend on the other samples in the batch. Move the cache above it."
        if earlier.user_code is not None and self.path is not None and self.version is None:
            return "on disk without a `version=`, since nothing else would tell that the Python code has changed."
        return ""

    def record(self) -> tuple[DataNode, ...]:
        for output, given in zip(super().record(), self.inputs, strict=True):
            output.device = given.device
        return self.outputs

    def run(self, call: Call) -> Sequence[Column]:
        """In debug mode, and wherever there is nothing to skip."""
        return [call.columns[node.key] for node in self.inputs]


cache = expose(Cache)
