"""The envelopes of one shard, before any stage has seen them."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from raypipe.errors import OperatorError
from raypipe.runtime.envelope import Envelope, failure
from raypipe.runtime.feed import Feed
from raypipe.runtime.worker import Worker
from raypipe.sampling.schedule import Position, Schedule
from raypipe.sampling.ticket import Ticket


@dataclass
class Route:
    schedule: Schedule | None
    """`None` if there is no reader: then an epoch ends when a stream does."""
    shard: int
    batch_size: int
    seed: int
    num_epochs: int | None
    feeds: Sequence[Feed] = ()
    _found_ends: dict[int, int] = field(default_factory=dict, init=False)

    def steps(self, epoch: int) -> int | None:
        return self.schedule.split_of(epoch).steps if self.schedule else None

    def after(self, position: Position) -> Position | None:
        """The next step to work on, or `None` at the end of the last epoch."""
        epoch, step = position
        steps = self._found_ends.get(epoch) or self.steps(epoch)
        if steps is None or step + 1 < steps:
            return Position(epoch, step + 1)
        return None if epoch + 1 == self.num_epochs else Position(epoch + 1, 0)

    def envelope(self, position: Position, worker: Worker) -> Envelope:
        envelope = Envelope.for_ticket(self._ticket(position))
        try:
            for feed in self.feeds:
                self.pull(feed, envelope, worker)
        except OperatorError as error:
            envelope.fail(error)
        return envelope

    def merged(self, positions: Sequence[Position]) -> list[Envelope]:
        """One envelope for each run of steps. An epoch's last step, which may be padded, goes alone."""

        def run_of(position: Position) -> tuple[int, bool]:
            return position.epoch, position.step + 1 == self.steps(position.epoch)

        runs = [list(run) for _, run in itertools.groupby(positions, run_of)]
        return [Envelope.for_ticket(self._ticket(run[0], len(run))) for run in runs]

    def _ticket(self, position: Position, count: int = 1) -> Ticket:
        schedule, start = self.schedule, (self.seed, *position, self.batch_size)
        if not schedule:
            keys = position.step * self.batch_size + np.arange(count * self.batch_size)
            return Ticket(*start, keys, bounds=tuple(range(0, len(keys) + 1, self.batch_size)) * (count > 1))
        if count == 1:
            (keys, padding), bounds = schedule.batch(self.shard, position), tuple[int, ...]()
        else:
            (keys, bounds), padding = schedule.batches(self.shard, position, count), 0
        ahead = schedule.ahead(self.shard, position, count)
        return Ticket(*start, keys, padding, schedule.order.size, (), schedule.shuffle_seed, self.shard, ahead, bounds)

    def pull(self, feed: Feed, envelope: Envelope, worker: Worker) -> None:
        """Put an ordered stream's batch in the envelope. Without a reader, the first one sets its size."""
        worker.run_step("source", [feed.stream], envelope, lambda *_: self._pull(feed, envelope, worker))

    def _pull(self, feed: Feed, envelope: Envelope, worker: Worker) -> None:
        ticket, stream = envelope.ticket, feed.stream
        with worker.lock(stream.user_code):
            try:
                columns, state = feed.pull(Position(ticket.epoch, ticket.step), len(ticket.keys))
            except Exception as error:
                raise failure(stream, error) from error
        count, leads = len(columns[0]) if columns else 0, not self.schedule and not envelope.stream_states
        envelope.stream_states.append(state)
        if envelope.ended or (columns is None and not self.schedule):
            envelope.ended, envelope.columns = True, {}
            if all(feed.stream.restarts for feed in self.feeds):  # then the next epoch can be read ahead
                self._found_ends = {ticket.epoch: self._found_ends.get(ticket.epoch, ticket.step + 1)}
            return
        if count > len(ticket.keys) or (count < len(ticket.keys) and not leads):
            raise failure(stream, None, f"it gave {count} sample(s) for a batch of {len(ticket.keys)}.")
        if leads:
            envelope.ticket, envelope.rows = replace(ticket, keys=ticket.keys[:count]), envelope.rows[:count]
        for node, column in zip(stream.outputs, columns or (), strict=True):
            envelope.columns[node.key] = column if len(envelope.rows) == count else column.take(envelope.rows)
