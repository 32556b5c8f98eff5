"""The part of `Pipeline` that is read directly, as in DALI, through iterators of its own."""

import json
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from raypipe.fn.external import ExternalSource
from raypipe.graph.graph import Graph
from raypipe.graph.node import DataNode
from raypipe.iterator import ShardIterator, Step
from raypipe.runtime.envelope import BadSample


class Stepping(ABC):
    _graph: Graph

    def __init__(self) -> None:
        self._default: ShardIterator | None = None
        self._endless: ShardIterator | None = None
        self._needs_reset = False

    @abstractmethod
    def build(self) -> None: ...

    @abstractmethod
    def iterator(self, *, last_batch_policy: str = "partial") -> ShardIterator: ...

    @property
    def bad_samples(self) -> list[BadSample]:
        """What `on_error` has left out of `run` and of loops over the pipeline. Iterators have their own."""
        return [bad for iterator in self._own_iterators() for bad in iterator.bad_samples]

    def __iter__(self) -> Iterator[Step]:
        """The next epoch of the default iterator."""
        self._default = self._default or self.iterator()
        return iter(self._default)

    def run(self) -> Step:
        """The next full batch, epoch after epoch. Only an external source's end raises `StopIteration`."""
        endless = self._endless_iterator()
        if self._needs_reset:
            raise StopIteration
        try:
            return next(endless)
        except StopIteration:
            if self._graph.readers:
                return next(endless)
            self._needs_reset = not any(getattr(stream, "cycle", "") == "raise" for stream in self._graph.streams)
            raise

    share_outputs = outputs = run

    def schedule_run(self) -> None:
        """Like the two names below, it is there for DALI scripts. Steps run ahead, and batches are the caller's."""
        self.build()

    release_outputs = start_py_workers = schedule_run

    def reset(self) -> None:
        """After an external source has ended, let `run` go on with the next epoch."""
        self._needs_reset = False

    def feed_input(self, data_node: str | DataNode, data: Any, layout: str | None = None, **no_effect: Any) -> None:
        """Queue one batch for an external source that has no `source`. Give its name or its node."""
        self.build()
        serial = data_node.producer.serial if isinstance(data_node, DataNode) and data_node.producer else None
        fed = [op for op in self._graph.streams if isinstance(op, ExternalSource) and op.source is None]
        for source in fed:
            if source.serial == serial or (serial is None and source.name == data_node):
                return source.feed(data, layout)
        raise KeyError(f"No external source waits for data as {data_node!r}. There are {[op.name for op in fed]}.")

    def checkpoint(self, filename: str | os.PathLike[str] | None = None) -> str:
        """Where `run` stands, as JSON for `Pipeline(checkpoint=...)`."""
        text = json.dumps((self._endless or self._default or self._endless_iterator()).state_dict())
        if filename is not None:
            unfinished = Path(f"{os.fspath(filename)}.{os.getpid()}.partial")  # a kill must not damage the last one
            unfinished.write_text(text, "utf-8")
            unfinished.replace(filename)
        return text

    def _endless_iterator(self) -> ShardIterator:
        self._endless = self._endless or self.iterator(last_batch_policy="fill")
        return self._endless

    def _own_iterators(self) -> list[ShardIterator]:
        return [iterator for iterator in (self._default, self._endless) if iterator]
