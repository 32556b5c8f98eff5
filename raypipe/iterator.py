"""One shard's stream of batches, epoch by epoch."""

from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias

import numpy as np

from raypipe import checkpoint
from raypipe.batch.batch import Batch
from raypipe.checkpoint import Progress
from raypipe.errors import IteratorError
from raypipe.executors.base import Executor
from raypipe.runtime.bad_samples import check_error_count, warn_of
from raypipe.runtime.envelope import BadSample, Envelope
from raypipe.runtime.route import Route
from raypipe.sampling.schedule import Position

Step: TypeAlias = Any
"""A tuple of batches, or a dict of them if the pipeline's function returned a dict."""

_BAD_SAMPLES_KEPT = 10_000


@dataclass(frozen=True)
class Contract:
    """What an iterator knows of its pipeline."""

    output_names: tuple[str, ...] | None
    returns_one_node: bool
    fingerprint: str
    has_own_seed: bool
    max_errors: int


class ShardIterator:
    """Each `for` over it is one epoch. It can be pickled, and needs no contact with the other shards."""

    def __init__(self, executor: Executor, route: Route, contract: Contract) -> None:
        self.contract = contract
        self.bad_samples: deque[BadSample] = deque(maxlen=_BAD_SAMPLES_KEPT)
        """The latest samples that `on_error` has skipped or replaced."""
        self._executor: Executor | None = executor
        self._route = route
        self._progress = self._origin = Progress(Position(0, 0))  # the origin is where a peek goes back to
        self._stays_in_epoch = False  # `set_epoch` named a restored epoch, so it comes next even if it is finished
        self._window: Any = None
        self._loop = 0  # counts the loops begun, so that an abandoned one can be told from the current

    def __len__(self) -> int:
        """The steps in an epoch. Every shard has the same number."""
        steps = self._route.steps(self.epoch)
        if steps is None:
            raise TypeError("This pipeline has no reader, so the length of its epochs is not known.")
        return steps

    def __bool__(self) -> bool:
        return True

    @property
    def shard_id(self) -> int:
        return self._route.shard

    @property
    def num_shards(self) -> int:
        return self._route.schedule.split.shards if self._route.schedule else 1

    @property
    def epoch(self) -> int:
        """The epoch that is under way or, between epochs, the next one."""
        return self._progress.position.epoch

    def set_epoch(self, epoch: int) -> None:
        """Make the next loop this epoch: from its beginning, or from a checkpoint just loaded in it."""
        if epoch < 0:
            raise ValueError(f"An epoch is a number from 0, not {epoch}.")
        if epoch == self._origin.position.epoch and self._is_at_origin():
            self._begin_loop(self._origin)
            self._stays_in_epoch = True
            return
        if self._route.schedule and self._route.schedule.resizes_of(epoch):
            self._reroute(replace(self._route, schedule=replace(self._route.schedule, resizes=())))
        self._begin_loop(self._start_of(int(epoch)))

    def epochs(self) -> Iterator[Iterator[Step]]:
        """One iterator for each remaining epoch."""
        start = self._start_of_next_loop()
        while not self._is_past_the_end(epoch := start.position.epoch):
            self._begin_loop(start)
            yield _Epoch(self, self._loop)
            # Whatever the body took, even nothing, that epoch is over; unless the body chose another.
            start = self._progress if self.epoch != epoch else self._start_of(epoch + 1)
        self._begin_loop(start)

    def __iter__(self) -> Iterator[Step]:
        self._begin_loop(self._start_of_next_loop())
        self._check_usable()
        return _Epoch(self, self._loop)

    def __next__(self) -> Step:
        """The epoch's next step. After `StopIteration` the next epoch begins."""
        executor, position = self._check_usable(), self._progress.position
        if position.step != self._route.steps(position.epoch):
            self._window = self._window or executor.window(self._route)
            for feed in self._route.feeds:
                feed.wanted = position
            envelope = self._window.take(position)
            if envelope.error:
                raise envelope.error  # the position stays, so nothing is lost by trying again
            if not envelope.ended:
                return self._deliver(envelope)
            self._progress = replace(self._progress, stream_states=tuple(envelope.stream_states))
            if position.epoch and not position.step:
                raise IteratorError(
                    f"The source has nothing for epoch {position.epoch}. A generator can be read only once: pass "
                    "the generator function, or a collection."
                )
        self._progress = self._origin = self._start_of(position.epoch + 1)
        raise StopIteration

    def state_dict(self) -> dict[str, Any]:
        """What has been delivered so far, as plain JSON values. It restores any shard to the same step."""
        return checkpoint.save(self._route, self._progress, self.contract.fingerprint)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from a saved state. With other shards or batches, the epoch's remaining samples are split anew."""
        route, progress = checkpoint.load(state, self._route, self.contract.fingerprint, self.contract.has_own_seed)
        self._reroute(route)
        self._begin_loop(progress)

    def close(self) -> None:
        """Drop the prefetched batches. Workers stop when no pipeline or iterator is left to use them."""
        self._reroute(self._route)
        self._executor = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        if self._route.feeds:
            raise TypeError("An external source is read in this process, so its iterator cannot be sent to another.")
        return {**vars(self), "_window": None}

    def _is_at_origin(self) -> bool:
        """One step of several is a peek. If that ended the epoch, a rank that peeked would run ahead of the rest."""
        (epoch, step), origin = self._progress.position, self._origin.position
        return step == origin.step or (step == origin.step + 1 and step != self._route.steps(epoch))

    def _start_of_next_loop(self) -> Progress:
        epoch, step = self._origin.position
        has_more = step != self._route.steps(epoch) or self._stays_in_epoch
        return self._origin if has_more and self._is_at_origin() else self._start_of(epoch + 1)

    def _start_of(self, epoch: int) -> Progress:
        return Progress(Position(epoch, 0), self._progress.stream_states)

    def _begin_loop(self, start: Progress) -> None:
        self._progress = self._origin = start
        self._stays_in_epoch = False
        self._loop += 1

    def _reroute(self, route: Route) -> None:
        if self._window:
            self._window.close()
        self._route, self._window = route, None

    def _is_past_the_end(self, epoch: int) -> bool:
        return self._route.num_epochs is not None and epoch >= self._route.num_epochs

    def _check_usable(self) -> Executor:
        if self._executor is None or self._executor.closed:
            raise IteratorError("This iterator, or its pipeline, is closed.")
        if self._is_past_the_end(self.epoch):
            raise IteratorError(
                f"All {self._route.num_epochs} epoch(s) have been read. Ask for more with `num_epochs`, "
                "or go back with `set_epoch`."
            )
        return self._executor

    def _deliver(self, envelope: Envelope) -> Step:
        ticket, position = envelope.ticket, self._progress.position
        real = len(ticket.keys) - ticket.padding
        errors = self._progress.errors + self._report(envelope.bad)
        self._progress = Progress(Position(position.epoch, position.step + 1), tuple(envelope.stream_states), errors)
        for feed in self._route.feeds:
            feed.delivered = position
        for _, text in sorted(envelope.printed.items()):
            print(text, flush=True)
        indices, padding = ticket.index(envelope.keys), int(np.count_nonzero(envelope.rows >= real))
        replaced = tuple(np.flatnonzero(np.isin(envelope.rows, ticket.replaced)).tolist()) if ticket.replaced else ()
        batches = [Batch(column, indices.copy(), padding, replaced) for column in envelope.columns.values()]
        names = getattr(self._window, "output_names", self.contract.output_names)
        return tuple(batches) if names is None else dict(zip(names, batches, strict=True))

    def _report(self, found: list[BadSample]) -> int:
        check_error_count(self._progress.errors + len(found), self.contract.max_errors, found, "epoch")
        warn_of(found, stacklevel=5)
        self.bad_samples.extend(found)
        return len(found)


class _Epoch:
    """The rest of one epoch. Unlike the shard, iterating over it again does not start anew."""

    def __init__(self, shard: ShardIterator, loop: int) -> None:
        self._shard, self._loop, self._done = shard, loop, False

    def __iter__(self) -> Self:
        return self

    def __len__(self) -> int:
        return len(self._shard)

    def __next__(self) -> Step:
        if self._done:
            raise StopIteration
        if self._loop != self._shard._loop:
            raise IteratorError("Another loop over this iterator has begun, or its epoch was set, since this one.")
        try:
            return next(self._shard)
        except StopIteration:
            self._done = True
            raise
