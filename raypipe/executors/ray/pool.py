"""One consumer's view of one stage's actors."""

import os
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import ray

from raypipe.errors import ResourceError
from raypipe.executors.ray import cluster
from raypipe.executors.ray.actors import Replica
from raypipe.executors.ray.cluster import Home
from raypipe.executors.ray.roster import Roster
from raypipe.executors.ray.sizing import shortage
from raypipe.runtime.ledger import Ledger

POLL_SECONDS = 0.2
_WAIT_FOR_RESOURCES, _WAIT_FOR_NODES = 10.0, 900.0


class Pool:
    def __init__(self, roster: Roster, stage: str, ledger: Ledger) -> None:
        self._ledger = ledger
        self.recipe, self.size, self._roster = roster.recipes[stage], roster.recipes[stage].size, roster
        self._calls: Counter[str] = Counter()
        self._turn = os.getpid()  # so that consumers do not all begin with the same replica
        self._starting: dict[Any, str] = {}
        self._homes: dict[str, Home | None] = {}  # of the replicas that are known; `None` until one has reported
        self._dead: dict[str, str] = {}
        self._lock = threading.Lock()

    @contextmanager
    def replica(self, check_open: Callable[[], None], lane: int, near: Home) -> Iterator[tuple[Any, Home]]:
        """An actor for the lane's next call, and its home. After a failure it must report again."""
        began = time.monotonic()
        check_open()
        while (claimed := self._claim(share := self._roster.share(self.size.stage, lane), near)) is None:
            check_open()
            self._check_can_start(share, time.monotonic() - began)
            if starting := list(self._starting):
                ray.wait(starting, timeout=POLL_SECONDS)
        replica, home = claimed
        try:
            yield replica.actor, home
        except ray.exceptions.RayError:
            self._ledger.note_retry(self.size.stage)
            with self._lock:
                if self._homes[replica.key]:
                    self._ping(replica)
            raise
        finally:
            with self._lock:
                self._calls[replica.key] -= 1

    def _claim(self, share: Sequence[Replica], near: Home) -> tuple[Replica, Home] | None:
        """The running actor with the fewest of this consumer's calls. One that is `near` may have a few more."""
        with self._lock:
            for replica in share:
                if replica.key not in self._homes:
                    self._ping(replica)
            if self._starting:
                self._note_started()
            running = [(replica, home) for replica in share if (home := self._homes[replica.key])]
            if not running:
                return None
            self._turn += 1
            first = self._turn % len(running)
            chosen = min(
                running[first:] + running[:first],
                key=lambda one: (
                    self._calls[one[0].key] - 1.5 * (one[1].node == near.node) - 2 * near.shares_a_card_with(one[1])
                ),
            )
            self._calls[chosen[0].key] += 1
            return chosen

    def _ping(self, replica: Replica) -> None:
        self._homes[replica.key], self._starting[replica.actor.ping.remote(self.recipe)] = None, replica.key

    def _note_started(self) -> None:
        for ping in ray.wait(list(self._starting), num_returns=len(self._starting), timeout=0)[0]:
            try:
                self._homes[self._starting[ping]] = ray.get(ping)
            except ray.exceptions.RayTaskError as error:
                raise ResourceError(f"An actor of stage {self.size.stage!r} could not start.\n{error}") from None
            except ray.exceptions.RayError as error:  # such as one that the pool no longer needs
                self._dead[self._starting[ping]] = str(error)
            del self._starting[ping]

    def _check_can_start(self, share: Sequence[Replica], waited: float) -> None:
        """Ray lets an actor with no room wait for ever, silently."""
        if all(replica.key in self._dead for replica in share) and not self._roster.find_others(self.size.stage, share):
            raise ResourceError(
                f"The actors of stage {self.size.stage!r} could not start, or their pipeline was closed.\n"
                + self._dead[share[0].key]
            )
        if waited < _WAIT_FOR_RESOURCES:
            return
        supply = cluster.supply()
        has_room = all(supply.free.get(name, 0) >= amount for name, amount in self.size.need.items())
        if has_room or any(cluster.is_placed(replica.actor) for replica in share):
            if waited < _WAIT_FOR_NODES:
                return
        elif self._roster.find_others(self.size.stage, share) or (supply.can_grow and waited < _WAIT_FOR_NODES):
            return
        raise ResourceError(f"No actor has started in {waited:.0f} s. {shortage(self.size, supply)}")
