"""The steps that an iterator keeps in flight."""

import threading
import time
import weakref
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import NamedTuple, Protocol

from raypipe.runtime.envelope import Envelope
from raypipe.runtime.ledger import WAITING, Span
from raypipe.runtime.route import Route
from raypipe.runtime.threads import Threads
from raypipe.runtime.worker import Worker
from raypipe.sampling.schedule import Position

_CALL_SECONDS, _CALL_BYTES, _CALL_STEPS = 0.1, 64 << 20, 64  # small batches share a call up to these
_POLL_SECONDS = 0.25


class Executor(Protocol):
    @property
    def depth(self) -> int:
        """How many calls in flight keep it busy."""

    merges_steps: bool

    @property
    def byte_budget(self) -> int: ...

    @property
    def worker(self) -> Worker: ...

    def submit(self, make: Callable[[], list[Envelope]]) -> Future[list[Envelope]]:
        """Call `make` in the background, and run the whole plan on its envelopes."""

    def check_progress(self) -> None:
        """Raise if a stage in this process has stalled."""


class _Call(NamedTuple):
    positions: list[Position]
    made: Future[list[Envelope]] | None
    done: Future[list[Envelope]]

    def cancel(self) -> None:
        for future in filter(None, (self.made, self.done)):
            future.cancel()


class Window:
    """Work runs ahead in any order, and is taken in order. How far ahead is bounded in bytes."""

    def __init__(self, executor: Executor, route: Route) -> None:
        self._executor, self._route = executor, route
        self._calls: deque[_Call] = deque()
        self._upcoming: Position | None = None
        self._steps_per_call, self._merges = 1, executor.merges_steps
        self._step_bytes = self._step_seconds = 0.0
        self._reads_ahead = all(feed.stream.reads_ahead for feed in route.feeds)
        self._feeder = Threads(1)  # ordered streams need their requests in order
        self.close = weakref.finalize(self, _stop, self._calls, self._feeder)

    def take(self, position: Position) -> Envelope:
        ledger, start = self._executor.worker.ledger, time.time()
        envelope = self._take(position)
        ledger.note(Span(WAITING, threading.get_ident(), start, time.time() - start, *position), len(envelope.rows))
        return envelope

    def _take(self, position: Position) -> Envelope:
        while self._calls and self._calls[0].positions[0].epoch < position.epoch:
            self._calls.popleft().cancel()  # such as guesses past a stream's end
        if not self._calls or self._calls[0].positions[0] != position:
            _cancel(self._calls)
            self._upcoming = position
            self._fill()
        call = self._calls[0]
        while not call.done.done() and not wait([call.done], _POLL_SECONDS).done:
            self._executor.check_progress()
        self._calls.popleft()
        envelope = call.done.result().pop(0)
        assert (envelope.ticket.epoch, envelope.ticket.step) == position, "another step came back than was sent"
        del call.positions[0]
        if call.positions:
            self._calls.appendleft(call)
        if envelope.error:
            _cancel(self._calls)
        elif not envelope.ended:
            self._learn(envelope)
            if self._reads_ahead:
                self._fill()
        return envelope

    def _learn(self, envelope: Envelope) -> None:
        self._merges &= not envelope.bad  # or steps would often be run twice
        self._step_bytes = max(1, envelope.peak_bytes, 0.95 * self._step_bytes)
        self._step_seconds = max(1e-6, envelope.seconds, 0.8 * self._step_seconds)
        call_bytes = min(_CALL_BYTES, self._executor.byte_budget / self._executor.depth)
        fitting = min(_CALL_SECONDS / self._step_seconds, call_bytes / self._step_bytes, _CALL_STEPS)
        has_streams = self._route.feeds or not (self._route.schedule or self._executor.merges_steps)
        if not has_streams:  # they are users' code, and are not read far ahead
            self._steps_per_call = max(1, int(fitting))

    def _fill(self) -> None:
        limit = 2 if self._reads_ahead else 1  # until a step's size is known
        if self._step_bytes and self._reads_ahead:
            affordable = self._executor.byte_budget // (self._step_bytes * self._steps_per_call)
            limit = max(1, min(self._executor.depth, int(affordable)))
        while self._upcoming is not None and len(self._calls) < limit:
            positions: list[Position] = []
            while self._upcoming is not None and len(positions) < self._steps_per_call:
                positions.append(self._upcoming)
                self._upcoming = self._route.after(self._upcoming)
            self._calls.append(self._submit(tuple(positions)))

    def _submit(self, positions: tuple[Position, ...]) -> _Call:
        route, worker = self._route, self._executor.worker  # not `self`: work must not keep an iterator alive

        merges = self._merges and len(positions) > 1

        def make() -> list[Envelope]:
            return route.merged(positions) if merges else [route.envelope(position, worker) for position in positions]

        made = self._feeder.submit(make) if route.feeds else None
        return _Call(list(positions), made, self._executor.submit(made.result if made else make))


def _cancel(calls: deque[_Call]) -> None:
    while calls:
        calls.pop().cancel()


def _stop(calls: deque[_Call], feeder: Threads) -> None:
    _cancel(calls)
    feeder.close()
