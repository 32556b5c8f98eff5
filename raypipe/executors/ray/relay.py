"""Send envelopes through the pools. Each actor fetches its input from the one before it."""

import itertools
import time
import uuid
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import ray

from raypipe.errors import OperatorError, ResourceError, StallError
from raypipe.executors.base import STALL_ADVICE
from raypipe.executors.ray import last_words
from raypipe.executors.ray.pool import POLL_SECONDS, Pool
from raypipe.runtime.envelope import Envelope

_QUICK_ATTEMPTS, _CRASHES_TO_BLAME, _MOST_ATTEMPTS = 2, 3, 40


@dataclass(frozen=True)
class Relay:
    pools: Sequence[Pool]
    check_open: Callable[[], None]
    stall_timeout: float

    def run(self, envelopes: list[Envelope]) -> list[Envelope]:
        """A ticket always gives the same bytes, so after a lost actor it is simply run again."""
        if not self.pools or all(envelope.error or envelope.ended for envelope in envelopes):
            return envelopes
        for _ in range(_QUICK_ATTEMPTS):
            with suppress(ray.exceptions.RayError), ExitStack() as claims:
                result, involved, node = envelopes, [], ""
                for pool in self.pools:
                    actor, node = claims.enter_context(pool.replica(self.check_open, envelopes[0].ticket.lane, node))
                    involved.append((pool, actor))
                    result = actor.run.remote(pool.recipe, result)
                return self._get(result, involved)
        for pool in self.pools:
            envelopes = [self._run_carefully(pool, envelope) for envelope in envelopes]
        return envelopes

    def _run_carefully(self, pool: Pool, envelope: Envelope) -> Envelope:
        """Find the sample that kills its worker, if there is one. A crash also fails its neighbours' calls."""
        crashes: Counter[int] = Counter()  # by the ticket's row; -1 stands for all rows together
        first = 0
        for attempt in itertools.count():
            if envelope.error or envelope.ended:
                break
            token = uuid.uuid4().hex
            try:
                with pool.replica(self.check_open, envelope.ticket.lane) as (actor, _):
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
