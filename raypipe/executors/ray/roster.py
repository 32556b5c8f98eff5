"""One process's view of a pipeline's pools."""

import threading
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import ray

from raypipe.executors.ray import cluster, policy
from raypipe.executors.ray.actors import Recipe, Replica, start_actors, stop_actors
from raypipe.executors.ray.registry import News, Registry
from raypipe.executors.ray.sizing import Layout


class Roster:
    """It asks the registry now and then, and never waits for the answer."""

    seconds = 5.0
    """Between two decisions, and between two questions."""

    def __init__(self, layout: Layout, recipes: Mapping[str, Recipe]) -> None:
        self.layout, self.recipes = layout, recipes
        self.pools: dict[str, list[Replica]] = {}
        """As they were started."""
        self._registry: Any = None
        self._begin()

    def _begin(self) -> None:
        self._news, self._asking = News(0, self.layout.shards, {}, {}), None
        self._lanes: set[int] = set()
        self._ask_at, self._lock = time.monotonic() + self.seconds, threading.RLock()

    def __getstate__(self) -> dict[str, Any]:
        return {name: vars(self)[name] for name in ("layout", "recipes", "pools", "_registry")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._begin()

    @property
    def lanes(self) -> int:
        return self._news.lanes

    def count(self, stage: str) -> int:
        return self._news.counts.get(stage, self.layout.pools[stage].replicas)

    def start(self, stage: str) -> None:
        with self._lock:
            if self._registry:
                self.pools[stage] = ray.get(self._registry.pool.remote(stage))
            else:
                nodes = [replica.node for replicas in self.pools.values() for replica in replicas]
                self.pools[stage] = start_actors(self.layout.pools[stage], Counter(nodes))

    def start_registry(self) -> None:
        """Only the pipeline's owner gets here: before its shards travel, or once it has run for a while."""
        has_work = any(size.is_elastic or stage not in self.pools for stage, size in self.layout.pools.items())
        with self._lock:
            if has_work and not self._registry and self.recipes:
                self._registry = Registry.options(**cluster.on_node(cluster.this_node())).remote(  # type: ignore[attr-defined]
                    self.layout, self.recipes, self.pools, self.seconds
                )

    def share(self, stage: str, lane: int) -> Sequence[Replica]:
        with self._lock:
            if lane not in self._lanes or time.monotonic() > self._ask_at:
                self._refresh(lane)
            shares = self._news.shares
            if (stage, lane) not in shares:
                holds_windows = self.layout.pools[stage].holds_windows
                shares[stage, lane] = policy.share_of(self.pools[stage], lane, self.lanes, holds_windows)
            return shares[stage, lane]

    def find_others(self, stage: str, useless: Sequence[Replica]) -> bool:
        """None of a share is running, so its lanes turn to the whole pool. Returns whether that has any more."""
        with self._lock:
            pool = self._whole_pools().get(stage, [])
            keys = {replica.key for replica in useless}
            if keys.issuperset(replica.key for replica in pool):
                return False
            self._news.shares.update({place: pool for place, share in self._news.shares.items() if share is useless})
            return True

    def everyone(self) -> list[Replica]:
        return [replica for replicas in self._whole_pools().values() for replica in replicas]

    def _whole_pools(self) -> Mapping[str, list[Replica]]:
        with suppress(ray.exceptions.RayError):
            if self._registry:
                return ray.get(self._registry.pools.remote())
        return self.pools

    def _refresh(self, lane: int) -> None:
        if lane not in self._lanes:
            self._lanes.add(lane)
            self._news, self._asking = self._news._replace(version=-1), None
        if time.monotonic() <= self._ask_at:
            return
        self.start_registry()
        if self._asking is None and self._registry:
            self._asking = self._registry.news.remote(self._news.version, self._lanes)
        elif self._asking is not None and ray.wait([self._asking], timeout=0)[0]:
            with suppress(ray.exceptions.RayError):
                self._news = ray.get(self._asking) or self._news
            self._asking = None
        self._ask_at = time.monotonic() + self.seconds / 2

    def stop(self) -> None:
        with self._lock:
            stop_actors([replica for replicas in self.pools.values() for replica in replicas], self._registry)
            self.forget()

    def forget(self) -> None:
        self.pools, self.recipes, self._registry = {}, {}, None
        self._news, self._asking = self._news._replace(shares={}), None
