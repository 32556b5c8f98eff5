"""The actor that resizes a pipeline's pools, and tells consumers who is in them. No data passes through it."""

import threading
from collections import Counter, defaultdict, deque
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import ray

from raypipe.executors.ray import cluster, policy
from raypipe.executors.ray.actors import Recipe, Replica, start_actors, stop_actors
from raypipe.executors.ray.demand import Demand
from raypipe.executors.ray.sizing import Layout, Resources, Supply

_SAMPLED_REPLICAS = 32
_ROUNDS_BEFORE_SHRINKING = 12


class News(NamedTuple):
    version: int
    lanes: int
    counts: Mapping[str, int]
    shares: dict[tuple[str, int], Sequence[Replica]]
    """By stage and lane."""


@ray.remote(num_cpus=0, enable_task_events=False)
class Registry:
    def __init__(
        self, layout: Layout, recipes: Mapping[str, Recipe], pools: Mapping[str, list[Replica]], seconds: float
    ) -> None:
        self._layout, self._recipes, self._pools, self._seconds = layout, recipes, dict(pools), seconds
        self._firsts = {replica.key for replicas in pools.values() for replica in replicas}
        self._nodes = {replica.key: replica.node for replicas in pools.values() for replica in replicas}
        self._version, self._lanes = 0, set[int]()
        self._targets: defaultdict[str, deque[int]] = defaultdict(lambda: deque(maxlen=_ROUNDS_BEFORE_SHRINKING))
        self._leaving: dict[Any, Replica] = {}
        self._demand, self._closed, self._lock = Demand(), threading.Event(), threading.Lock()
        threading.Thread(target=self._watch, daemon=True).start()

    def news(self, known_version: int, lanes: Collection[int]) -> News | None:
        with self._lock:
            if not self._lanes.issuperset(lanes):  # as when a job adds writers
                self._lanes, self._version = self._lanes.union(lanes), self._version + 1
            if known_version == self._version:
                return None
            count, shares = self._lane_count(), {}
            for stage, replicas in self._pools.items():
                for lane in lanes:
                    shares[stage, lane] = policy.share_of(
                        replicas, lane, count, self._recipes[stage].size.holds_windows
                    )
            return News(self._version, count, {stage: len(own) for stage, own in self._pools.items()}, shares)

    def pools(self) -> Mapping[str, list[Replica]]:
        return dict(self._pools)

    def pool(self, stage: str) -> list[Replica]:
        """A last GPU stage gets its actors only now, when a consumer has turned out to have no GPU of its own."""
        with self._lock:
            if stage not in self._pools and not self._closed.is_set():
                self._set_pool(stage, start_actors(self._recipes[stage].size, self._taken()))
            return self._pools.get(stage, [])

    def close(self) -> None:
        with self._lock:
            self._closed.set()
            self._demand.withdraw()
            own = [
                replica for replicas in self._pools.values() for replica in replicas if replica.key not in self._firsts
            ]
            stop_actors([*own, *self._leaving.values()])
            self._pools, self._leaving = {}, {}

    def __ray_shutdown__(self) -> None:
        self.close()

    def _lane_count(self) -> int:
        return max(self._layout.shards, len(self._lanes))

    def _watch(self) -> None:
        while not self._closed.wait(self._seconds):
            with suppress(ray.exceptions.RayError):  # the pools work on as they are
                measured = {stage: self._measure(replicas) for stage, replicas in self.pools().items()}
                supply = cluster.supply()
                with self._lock:
                    if not self._closed.is_set():
                        self._dismiss()
                        self._resize(measured, supply)

    def _measure(self, replicas: Sequence[Replica]) -> tuple[float, bool]:
        """The threads that a stage keeps busy, from a sample of its replicas; and whether they all work yet."""
        sample = replicas[:: -(-len(replicas) // _SAMPLED_REPLICAS)]
        asked, loads = {replica.actor.load.remote(): replica for replica in sample}, []
        for answer in ray.wait(list(asked), num_returns=len(asked), timeout=self._seconds / 2)[0]:
            with suppress(ray.exceptions.RayError):
                load, self._nodes[asked[answer].key] = ray.get(answer)
                loads += [] if load is None else [load]
        return sum(loads) * len(replicas) / len(sample), len(loads) == len(sample)

    def _resize(self, measured: Mapping[str, tuple[float, bool]], supply: Supply) -> None:
        sizes = [replace(self._recipes[stage].size, replicas=len(self._pools[stage])) for stage in measured]
        loads, room = {stage: load for stage, (load, _) in measured.items()}, self._room(supply)
        decision, free = policy.decide(sizes, loads, room, self._lane_count()), dict(supply.free)
        for size in sizes if decision.replicas else ():
            (targets := self._targets[size.stage]).append(decision.replicas[size.stage])
            more = min(
                [targets[-1] - size.replicas, *(int(free.get(n, 0) / one + 1e-6) for n, one in size.need.items())]
            )
            if more > 0 and measured[size.stage][1]:
                self._set_pool(
                    size.stage, self._pools[size.stage] + start_actors(replace(size, replicas=more), self._taken())
                )
                free |= {name: free[name] - more * one for name, one in size.need.items()}
            elif max(targets) < size.replicas and len(targets) == targets.maxlen:
                self._shrink(size.stage, max(targets), supply)
        self._demand.ask(decision.lacking if supply.can_grow and not self._layout.is_capped else {}, supply)

    def _room(self, supply: Supply) -> Resources:
        """This pipeline's share of what is free, and what its own actors have reserved."""
        room = defaultdict(float, {name: amount * self._layout.share for name, amount in supply.free.items()})
        for stage, replicas in self._pools.items():
            for name, each in self._recipes[stage].size.need.items():
                room[name] += each * len(replicas)
        room["CPU"] = max(room["CPU"], self._layout.cores)
        capped = {name: min(amount, supply.total(name)) for name, amount in room.items()}
        return {**capped, "CPU": self._layout.cores} if self._layout.is_capped else capped

    def _taken(self) -> Counter[str]:
        taken: Counter[str] = Counter()
        for stage, replicas in self._pools.items():
            for replica in replicas:
                taken[self._nodes.get(replica.key, replica.node)] += self._recipes[stage].size.threads
        return taken

    def _set_pool(self, stage: str, replicas: list[Replica]) -> None:
        """By node, so that a lane's shares of all stages lie on the same few."""
        self._pools[stage], self._version = sorted(replicas, key=lambda replica: replica.node), self._version + 1

    def _shrink(self, stage: str, count: int, supply: Supply) -> None:
        """Those whose node has gone leave first. One of the first actors stays, in case this one dies."""
        ranked = sorted(
            self._pools[stage],
            key=lambda replica: (replica.node not in supply.nodes, replica.key not in self._firsts),
        )
        anchor = next((replica for replica in ranked if replica.key in self._firsts), None)
        ranked.sort(key=lambda replica: replica is not anchor)
        self._set_pool(stage, ranked[:count])
        self._leaving |= {
            replica.actor.wait_until_unused.remote(3 * self._seconds): replica for replica in ranked[count:]
        }

    def _dismiss(self) -> None:
        if self._leaving:
            done = ray.wait(list(self._leaving), num_returns=len(self._leaving), timeout=0)[0]
            stop_actors([self._leaving.pop(answer) for answer in done])
