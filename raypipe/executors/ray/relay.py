"""Send envelopes through the pools. Each actor fetches its input from the one before it."""

import itertools
import time
import uuid
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from typing import Any

import numpy as np
import ray

from raypipe.errors import OperatorError, ResourceError, StallError
from raypipe.executors.base import STALL_ADVICE
from raypipe.executors.ray import last_words
from raypipe.executors.ray.cluster import Home, this_home
from raypipe.executors.ray.handover import Inbox, Unreachable
from raypipe.executors.ray.pool import POLL_SECONDS, Pool
from raypipe.runtime.envelope import Envelope

_QUICK_ATTEMPTS, _CRASHES_TO_BLAME, _MOST_ATTEMPTS = 2, 3, 40
_CARD_PAUSE_SECONDS = 30.0  # where CUDA IPC does not work, batches go through the host


class Relay:
    def __init__(
        self, pools: Sequence[Pool], device: int | None, check_open: Callable[[], None], stall_timeout: float
    ) -> None:
        self.pools, self.check_open, self.stall_timeout = pools, check_open, stall_timeout
        self._home, self._inbox = this_home(device), Inbox(device or 0)
        self._cards_closed_until = 0.0

    def run(self, envelopes: list[Envelope]) -> list[Envelope]:
        """A ticket always gives the same bytes, so after a lost actor it is simply run again."""
        if not self.pools or all(envelope.error or envelope.ended for envelope in envelopes):
            return envelopes
        for attempt in range(_QUICK_ATTEMPTS):
            try:
                if results := self._run_quickly(envelopes, not attempt and time.monotonic() > self._cards_closed_until):
                    return results
            except Unreachable:
                self._cards_closed_until = time.monotonic() + _CARD_PAUSE_SECONDS
            except (ray.exceptions.RayError, MemoryError):  # on the way through the host, a full GPU is explained
                pass
        for pool in self.pools:
            envelopes = [self._run_carefully(pool, envelope) for envelope in envelopes]
        return envelopes

    def _run_quickly(self, envelopes: list[Envelope], by_card: bool) -> list[Envelope] | None:
        """`None` if a producer cannot vouch for what it left on the card."""
        with ExitStack() as claims:
            involved, homes = self._claim_actors(claims, envelopes[0].ticket.lane)
            result, lent = envelopes, []
            for (pool, actor), home, after in zip(involved, homes, [*homes[1:], self._home], strict=True):
                token = uuid.uuid4().hex if by_card and home.shares_a_card_with(after) else ""
                result = actor.run.remote(pool.recipe, result, token)
                lent += [(actor, token)] if token else []
            try:
                results = self._inbox.receive(self._get(result, involved))
            finally:
                answers = [ray.is_initialized() and actor.take_back.remote(token) for actor, token in lent]
            return results if all(answer and self._get(answer, involved) for answer in answers) else None

    def _claim_actors(self, claims: ExitStack, lane: int) -> tuple[list[tuple[Pool, Any]], list[Home]]:
        """Each near the one before it, or near this process if only that can keep a batch on a card."""
        involved, homes, near = [], [], Home()
        for pool in self.pools:
            if pool is self.pools[-1] and "GPU" in pool.size.need and self._home.card and not near.card:
                near = self._home
            actor, near = claims.enter_context(pool.replica(self.check_open, lane, near))
            involved.append((pool, actor))
            homes.append(near)
        return involved, homes

    def _run_carefully(self, pool: Pool, envelope: Envelope) -> Envelope:
        """Find the sample that kills its worker, if there is one. A crash also fails its neighbours' calls."""
        crashes: Counter[int] = Counter()  # by the ticket's row; -1 stands for all rows together
        first = 0
        for attempt in itertools.count():
            if envelope.error or envelope.ended:
                break
            token = uuid.uuid4().hex
            try:
                with pool.replica(self.check_open, envelope.ticket.lane, Home()) as (actor, _):
                    return self._get(actor.run_carefully.remote(pool.recipe, envelope, first, token), [(pool, actor)])
            except ray.exceptions.RayError as error:
                failure, has_died = str(error), isinstance(error, ray.exceptions.RayActorError)
            row, name = last_words.take(token)
            if row is not None and has_died and row < len(envelope.rows):
                first = row
                crashes[envelope.rows[row]] += 1
                if crashes[envelope.rows[row]] == _CRASHES_TO_BLAME:
                    self._blame(pool, envelope, row, name)
                continue
            crashes[-1] += row is not None  # with no note, the call was only waiting when another's sample crashed
            if crashes[-1] == _CRASHES_TO_BLAME or attempt - crashes.total() >= _MOST_ATTEMPTS:
                raise ResourceError(f"Stage {pool.size.stage!r} keeps failing, on no one sample:\n{failure}")
        return envelope

    def _blame(self, pool: Pool, envelope: Envelope, row: int, name: str) -> None:
        reason = f"it killed a worker of stage {pool.size.stage!r} {_CRASHES_TO_BLAME} times in a row."
        if pool.recipe.on_error == "raise":
            envelope.fail(OperatorError(f"{name}: {reason}"))
        else:
            envelope.note_bad(row, reason, name)
            envelope.keep(np.arange(len(envelope.rows)) != row)

    def _get(self, result: Any, involved: Sequence[tuple[Pool, Any]]) -> Any:
        """Wait for as long as the actors say that they are getting on."""
        asked: dict[Any, tuple[Pool, float]] = {}
        next_check = time.monotonic() + self.stall_timeout
        while True:
            with suppress(ray.exceptions.GetTimeoutError):
                return ray.get(result, timeout=POLL_SECONDS)
            self.check_open()
            now = time.monotonic()
            if now > next_check and not asked:
                asked = {actor.stall.remote(self.stall_timeout): (pool, now) for pool, actor in involved}
                next_check = now + self.stall_timeout / 4
            for answer, (pool, since) in list(asked.items()):
                if ray.wait([answer], timeout=0)[0]:
                    del asked[answer]
                    if stall := ray.get(answer):
                        raise StallError(stall + STALL_ADVICE)
                elif now > since + self.stall_timeout:
                    raise StallError(f"An actor of stage {pool.size.stage!r} does not answer." + STALL_ADVICE)
