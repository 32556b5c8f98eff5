"""Debug mode: call the pipeline's function for every step, and run each operator as soon as it is made."""

import itertools
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from raypipe.batch.batch import Batch
from raypipe.errors import OperatorError
from raypipe.graph.graph import Graph
from raypipe.graph.node import DataNode
from raypipe.graph.operator import Operator
from raypipe.graph.sources import Stream
from raypipe.graph.trace import Trace
from raypipe.runtime.envelope import Envelope
from raypipe.runtime.feed import Feed
from raypipe.runtime.route import Route
from raypipe.runtime.worker import Worker
from raypipe.sampling.schedule import Position

Definition = Callable[[Trace], tuple[Sequence[DataNode], tuple[str, ...] | None]]
"""Calls the user's function under a trace, and gives the outputs and their names."""


class _Interrupt(BaseException):
    """Leaves the user's function, past any `except Exception` in it."""


class _Probe(Trace):
    def add(self, operator: Operator) -> None:
        super().add(operator)
        if operator.is_source:
            raise _Interrupt


def first_source(define: Definition) -> Graph:
    """A graph of just the source that decides the tickets. The function runs up to where it is made."""
    probe = _Probe()
    with suppress(_Interrupt):
        define(probe)
    sources = [operator for operator in probe.operators if operator.is_source]
    return Graph.from_trace(Trace(sources), [node for source in sources for node in source.outputs], None)


@dataclass
class EagerWindow:
    """Stands in for `Window`. Sources and users' objects are those of the first step that made them."""

    define: Definition
    graph: Graph
    route: Route
    worker: Worker
    check_device: Callable[[Operator], None]

    def __post_init__(self) -> None:
        self.output_names: tuple[str, ...] | None = None
        self.sources = dict(enumerate(self.graph.operators))
        self.feeds = dict(enumerate(self.route.feeds))

    def take(self, position: Position) -> Envelope:
        envelope = self.route.envelope(position, self.worker)
        for feed in list(self.feeds.values())[len(self.route.feeds) :]:  # the iterator does not know these
            feed.delivered, feed.wanted = Position(position.epoch, position.step - 1), position
        if envelope.error or envelope.ended:
            return envelope
        step = _Step(self, envelope)
        try:
            outputs, self.output_names = self.define(step)
            for node in outputs:
                step.compute(node.producer)
        except _Interrupt:
            return envelope
        except OperatorError as error:
            envelope.fail(error)
            return envelope
        return self.worker.run(envelope, outputs)

    def close(self) -> None:
        pass


class _Step(Trace):
    def __init__(self, window: EagerWindow, envelope: Envelope) -> None:
        super().__init__()
        self._window, self._envelope = window, envelope
        self._done: set[Operator] = set()
        self._draws, self._sources = itertools.count(), itertools.count()

    def add(self, operator: Operator) -> None:
        for node in operator.outputs:
            node.evaluate = self._batch
        if operator.schema != "_merge":  # every variable of a branch is merged, but only some are used
            self.compute(operator)

    def compute(self, operator: Operator | None) -> None:
        if operator is None or operator in self._done:
            return
        for node in operator.edges():
            self.compute(node.producer)
        self._done.add(operator)
        self._window.check_device(operator)
        operator.draw_index = next(self._draws) if operator.takes_draw_index else 0
        if operator.is_source:
            self._read(operator, next(self._sources))
        else:
            self._run(operator)
        if self._envelope.ended:
            raise _Interrupt

    def _run(self, operator: Operator) -> None:
        with self._window.worker.on_device():
            self._window.worker.run_step("", [operator], self._envelope)  # each step has new operators

    def _read(self, operator: Operator, number: int) -> None:
        window, envelope = self._window, self._envelope
        if number not in window.sources:
            window.sources[number] = operator
            operator.prepare()
            Graph((*window.graph.operators, operator), (), None).check_readers()
        source = window.sources[number]
        if not isinstance(source, Stream) or not source.is_ordered:
            self._run(source)
        elif number >= len(window.route.feeds):
            feed = window.feeds.setdefault(number, Feed(source, window.route.batch_size))
            window.route.pull(feed, self._envelope, window.worker)
        if not self._envelope.ended:
            for own, first in zip(operator.outputs, source.outputs, strict=True):
                envelope.columns[own.key] = envelope.columns.pop(first.key)

    def _batch(self, node: DataNode) -> Batch:
        self.compute(node.producer)
        envelope = self._envelope
        with self._window.worker.on_device():
            column = envelope.columns[node.key].copy()
        return Batch(column, envelope.ticket.index(envelope.keys))
