"""Read an ordered stream for one iterator, so that reading ahead never loses a batch."""

import copy
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

from raypipe.batch.column import Column
from raypipe.graph.sources import Stream
from raypipe.sampling.schedule import Position


class Pulled(NamedTuple):
    columns: list[Column] | None
    """`None` at the end of the stream."""
    state: dict[str, Any]


class Feed:
    """One thread calls `pull`, with positions that run in order but for jumps."""

    def __init__(self, stream: Stream, batch_size: int, saved: tuple[Position, dict[str, Any]] | None = None) -> None:
        self.stream, self._batch_size, self._saved = stream, batch_size, saved
        self.delivered = self.wanted = Position(-1, 0)
        """The consumer's latest step, and the one that it is asking for. Any other request is reading ahead."""
        self._next: Callable[[int], list[Column] | None] | None = None
        self._expected: Position | None = None
        self._issued: dict[Position, Pulled] = {}
        self._replay: deque[Pulled] = deque()
        self._samples = 0
        self._has_ended = False
        self._failure: Exception | None = None

    def pull(self, position: Position, count: int) -> Pulled:
        # The first step of an epoch is kept a little longer, in case it was only a peek.
        done = self.delivered
        self._issued = {at: item for at, item in self._issued.items() if at > done or (at == done and not at.step)}
        if self._failure and position != self.wanted:
            raise self._failure
        if position != self._expected:
            self._seek(position)
        self._expected = None  # until this has worked
        item = self._replay.popleft() if self._replay else self._read(count)
        self._issued[position], self._expected = item, Position(position.epoch, position.step + 1)
        return item

    def _seek(self, position: Position) -> None:
        issued, self._issued = self._issued, {}
        in_one_epoch = all(at.epoch == position.epoch for at in issued)
        if position in issued and (in_one_epoch or not self.stream.restarts):
            self._replay.extendleft(reversed([item for at, item in issued.items() if at >= position]))
        elif (
            self._saved
            and self._saved[0] == position
            and (position.step or not self.stream.restarts or "state" in self._saved[1])
        ):
            self._resume(position.epoch, self._saved[1])
        elif self.stream.restarts:
            self._begin(position.epoch)
            for _ in range(position.step):
                self._read(self._batch_size)
        else:
            if position == self.wanted:  # the consumer has left a loop, and what was read ahead comes next
                unseen = [item for at, item in issued.items() if at > self.delivered]
                self._replay = deque(item for item in (*unseen, *self._replay) if item.columns)
            else:
                self._issued = issued
            if self._next is None or (self._has_ended and not position.step):
                self._next, self._has_ended = self.stream.open(position.epoch, self._batch_size), False
        self._saved = None

    def _begin(self, epoch: int) -> None:
        self._next, self._has_ended, self._samples = self.stream.open(epoch, self._batch_size), False, 0
        self._replay.clear()
        self._failure = None

    def _resume(self, epoch: int, state: dict[str, Any]) -> None:
        if "state" in state:
            self.stream.user_code.load_state_dict(copy.deepcopy(state["state"]))
        self._begin(epoch)
        while "state" not in state and self._samples < state["samples"]:
            if self._read(min(self._batch_size, state["samples"] - self._samples)).columns is None:
                raise ValueError(f"it ended after {self._samples} samples, before the checkpoint's {state['samples']}")

    def _read(self, count: int) -> Pulled:
        assert self._next
        if self._failure:
            raise self._failure
        try:
            columns = None if self._has_ended else self._next(count)
        except Exception as error:
            # A generator that has raised looks as if it had ended. Only `feed_input` can simply be tried again.
            self._failure = error if self.stream.reads_ahead else None
            raise
        self._has_ended = columns is None
        self._samples += len(columns[0]) if columns else 0
        for column in columns or ():
            column.data.flags.writeable = False  # it may be replayed, so the consumer gets a copy
        source = self.stream.user_code
        if hasattr(source, "state_dict") and hasattr(source, "load_state_dict"):
            return Pulled(columns, {"state": copy.deepcopy(source.state_dict())})
        return Pulled(columns, {"samples": self._samples})
