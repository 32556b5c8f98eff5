"""How running pools should grow and shrink, and which replicas serve which consumer. Plain arithmetic: no Ray.

Every stage sees the same batches, so the threads that each keeps busy are in the ratio of their costs. The policy
keeps that ratio, and makes every pool twice its load, as far as the cluster has room.
"""

import heapq
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from raypipe.executors.ray.sizing import PoolSize, Resources

Replica = TypeVar("Replica")

_HEADROOM = 2.0
_MOST_THREADS_PER_LANE = 64  # a consumer spends three threads of its own on each
_FEWEST_CHOICES = 16


@dataclass(frozen=True)
class Decision:
    replicas: Mapping[str, int]
    """Empty if there is nothing to go by."""
    lacking: Resources
    """The one resource that holds the pipeline back, and how much more of it could be used."""


def decide(pools: Sequence[PoolSize], loads: Mapping[str, float], room: Resources, lanes: int) -> Decision:
    """`loads` are the threads that each stage has kept busy. `room` is what these pools together may use."""
    if not any(loads.values()):  # a pause says nothing about what will be needed
        return Decision({}, {})
    busy = {pool.stage: loads[pool.stage] / pool.threads for pool in pools}  # in replicas
    room = {name: amount - _used([p for p in pools if not p.is_elastic], busy, name) for name, amount in room.items()}
    elastic = [pool for pool in pools if pool.is_elastic]
    wanted = {pool.stage: min(_HEADROOM * busy[pool.stage], _most(pool, lanes)) for pool in elastic}
    resources = {name for pool in elastic for name in _footprint(pool)}
    asked = {name: sum(wanted[pool.stage] * _footprint(pool).get(name, 0) for pool in elastic) for name in resources}
    shares = {name: max(0, room.get(name, 0)) / amount for name, amount in asked.items() if amount}
    replicas = {pool.stage: pool.replicas for pool in pools}
    for pool in elastic:
        share = min([1, *(shares.get(name, 1) for name in _footprint(pool))])
        replicas[pool.stage] = max(1, math.ceil(wanted[pool.stage] * share - 0.05))
    for name in resources:  # rounding up is fine for threads, but not for what Ray reserves
        holders = [pool for pool in elastic if name in pool.need]
        while sum(replicas[pool.stage] * pool.need[name] for pool in holders) > room.get(name, 0) + 1e-6:
            if not (spare := [pool.stage for pool in holders if replicas[pool.stage] > 1]):
                break
            replicas[min(spare, key=lambda stage: busy[stage] / (replicas[stage] - 1))] -= 1
    scarcest = min(shares, key=shares.__getitem__, default=None)
    is_short = scarcest is not None and shares[scarcest] < 1.3 / _HEADROOM  # its pools are three quarters busy
    return Decision(replicas, {scarcest: asked[scarcest] * (1 - shares[scarcest])} if scarcest and is_short else {})


def _footprint(pool: PoolSize) -> Resources:
    """What a replica uses, whether it reserves it or not."""
    return pool.need if "GPU" in pool.need else {"CPU": pool.threads, **pool.need}


def _used(pools: Sequence[PoolSize], busy: Mapping[str, float], name: str) -> float:
    return sum(
        (pool.replicas if name in pool.need else busy[pool.stage]) * _footprint(pool).get(name, 0) for pool in pools
    )


def _most(pool: PoolSize, lanes: int) -> float:
    return lanes if pool.holds_windows else lanes * _MOST_THREADS_PER_LANE / pool.threads


def share_of(replicas: Sequence[Replica], lane: int, lanes: int, holds_windows: bool) -> Sequence[Replica]:
    """The replicas that one lane uses, so that a consumer's connections do not grow with the cluster.

    Neighbouring lanes overlap by half, which evens out their load. Readers' windows must not be read twice.
    """
    count = len(replicas)
    if holds_windows:
        return replicas[lane % min(count, lanes) :: min(count, lanes)]
    width, first = min(count, max(_FEWEST_CHOICES, math.ceil(2 * count / lanes))), lane % lanes * count // lanes
    return [replicas[(first + offset) % count] for offset in range(width)]


def homes(cores: Mapping[str, float], taken: Mapping[str, float], count: int, threads: int) -> list[str]:
    """Nodes for actors that reserve nothing: each goes where most cores are left."""
    left = [
        (taken.get(node, 0) - amount, number, node) for number, (node, amount) in enumerate(cores.items()) if amount
    ]
    heapq.heapify(left)
    chosen = []
    for _ in range(count if left else 0):
        used, number, node = left[0]
        heapq.heapreplace(left, (used + threads, number, node))
        chosen.append(node)
    return chosen
