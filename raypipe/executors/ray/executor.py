"""The Ray executor: a pool of actors for each stage, shared by all of a pipeline's iterators."""

import atexit
import itertools
import math
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any

import ray

from raypipe.batch import gpu
from raypipe.executors.base import Executor, Settings, default_threads, no_gpu_error, pickled, this_process
from raypipe.executors.ray import cluster, metrics
from raypipe.executors.ray.actors import Recipe
from raypipe.executors.ray.indexing import on_cluster
from raypipe.executors.ray.pool import Pool
from raypipe.executors.ray.relay import Relay
from raypipe.executors.ray.roster import Roster
from raypipe.executors.ray.sizing import Layout, check_fit, lay_out
from raypipe.graph.node import DataNode
from raypipe.plan.stages import Stage, operators_of
from raypipe.runtime.envelope import Envelope
from raypipe.runtime.ledger import Account
from raypipe.runtime.replacement import Job
from raypipe.runtime.threads import Threads
from raypipe.runtime.user_objects import has_release_hook
from raypipe.runtime.worker import Worker

_MOST_BYTES_IN_FLIGHT = 4 << 30
_ANSWER_SECONDS = 10

_started: "weakref.WeakSet[RayExecutor]" = weakref.WeakSet()


class RayExecutor(Executor):
    kind = "ray"
    build_indexes = staticmethod(on_cluster)

    def __init__(self, stages: Sequence[Stage], outputs: Sequence[DataNode], settings: Settings) -> None:
        super().__init__(stages, outputs, settings)
        self._pickled_stages = [None if stage.in_consumer else pickled([stage]) for stage in stages]
        self._names = [stage.name for stage in stages]
        self._has_release_hooks = any(has_release_hook(op.user_code) for op in operators_of(stages))
        self._roster: Roster | None = None
        self._stop_when_dropped: Any = None
        self._legs: list[Job] = []

    @property
    def depth(self) -> int:
        """Three calls for each of this shard's share of the replicas, so that none waits for its next."""
        roster, layout = self._prepared(), self._prepared().layout
        widest = max((roster.count(name) * size.threads for name, size in layout.pools.items()), default=0)
        busy = math.ceil(3 * widest / roster.lanes) + len(layout.pools) - 1
        own = self.settings.num_threads or default_threads() // max(1, self.settings.trainers) if layout.crowded else 1
        return max(busy, own, 1) + self.settings.prefetch_queue_depth - 1

    @property
    def byte_budget(self) -> int:
        layout = self._prepared().layout
        return self.settings.prefetch_bytes or min(layout.store_bytes // (2 * layout.shards), _MOST_BYTES_IN_FLIGHT)

    def places(self) -> list[str]:
        layout = self._roster.layout if self._roster else self._lay_out(1)
        return [layout.describe(stage) for stage in self.own_stages]

    def prepare(self, shards: int = 1) -> None:
        if self._roster:
            return
        layout = self._lay_out(shards)
        needed = [size for name, size in layout.pools.items() if name != layout.movable]
        check_fit(needed, cluster.supply())
        stages, on_error = dict(zip(self._names, self._pickled_stages, strict=True)), self.settings.on_error
        roster = Roster(layout, {n: Recipe(ray.put(stages[n]), size, on_error) for n, size in layout.pools.items()})
        for size in needed:
            roster.start(size.stage)
        self._roster, self._pickled_stages = roster, []
        if self._has_release_hooks:
            self._stop_when_dropped = weakref.finalize(self, roster.stop)
        _close_before_ray_does(self)

    def submit(self, make: Callable[[], list[Envelope]]) -> Future[list[Envelope]]:
        threads = self.worker.threads
        threads.count = max(threads.count, self.depth)  # the pools may have grown
        return super().submit(make)

    def accounts(self, with_spans: bool) -> list[Account]:
        accounts, replicas = super().accounts(with_spans), self._roster.everyone() if self._roster else []
        asked = [replica.actor.account.remote(with_spans) for replica in replicas]
        for answer in ray.wait(asked, num_returns=len(asked), timeout=_ANSWER_SECONDS)[0] if asked else ():
            with suppress(ray.exceptions.RayError):
                accounts += filter(None, [ray.get(answer)])
        return accounts

    def close(self) -> None:
        super().close()
        if self._roster:
            self._roster.stop() if self._builder == this_process() else self._roster.forget()
        self._legs = []

    def __getstate__(self) -> dict[str, Any]:
        """The actors are started first, so that the process that built the pipeline owns them."""
        if not self.closed:
            # On another thread: Ray may be pickling on this one, and after a nested call it would take our
            # handles for ones pickled by hand, whose actors it keeps for ever.
            with ThreadPoolExecutor(1) as other_thread:
                other_thread.submit(self._prepare_to_travel).result()
        remote = self._roster.pools.keys() - {self._roster.layout.movable} if self._roster else ()
        return {
            **vars(self),
            "own_stages": pickled([stage for stage in self.own_stages if stage.name not in remote]),
            "_worker": None,
            "_finish": None,
            "_stop_when_dropped": None,
            "_legs": [],
        }

    def _prepared(self) -> Roster:
        self.prepare()
        assert self._roster
        return self._roster

    def _prepare_to_travel(self) -> None:
        self._prepared().start_registry()
        if self._stop_when_dropped:  # from now on others may need the actors when we do not
            self._stop_when_dropped.detach()

    def _lay_out(self, shards: int) -> Layout:
        cluster.connect()
        return lay_out(self.own_stages, cluster.supply(), shards, self.settings)

    def _consumers_gpu(self) -> int | None:
        if not any(stage.uses_gpu for stage in self.own_stages) and all(n.device == "cpu" for n in self.outputs):
            return None
        device = cluster.own_gpu() if self.device_id is None else self.device_id
        return device if device is not None and device < gpu.count() else None

    def _start(self) -> Worker:
        layout, device = self._prepared().layout, self._consumers_gpu()
        remote = [name for name in layout.pools if name != layout.movable or device is None]
        if layout.movable in remote and layout.movable not in self._prepared().pools:
            self._start_movable_stage(layout)
        own = {stage.name: stage for stage in self.own_stages if stage.name not in remote}
        worker = Worker(list(own.values()), Threads(self.depth), device, self.settings.on_error)
        groups = [(is_own, list(names)) for is_own, names in itertools.groupby(self._names, own.__contains__)]
        last = groups.pop()[1] if groups and groups[-1][0] else []
        self._legs = [
            partial(_run_here, worker, [own[name] for name in names], None) if is_own else self._relay(names, worker)
            for is_own, names in groups
        ]
        self._legs.append(partial(_run_here, worker, [own[name] for name in last], self.outputs))
        metrics.publish(worker, list(own.values()))
        _close_before_ray_does(self)
        return worker

    def _relay(self, names: Sequence[str], worker: Worker) -> Job:
        pools = [Pool(self._prepared(), name, worker.ledger) for name in names]
        return Relay(pools, worker.device, partial(_check_open, worker.threads), self.settings.stall_timeout).run

    def _start_movable_stage(self, layout: Layout) -> None:
        size, supply = layout.pools[layout.movable], cluster.supply()
        if "GPU" in size.need and not supply.total("GPU") and not supply.can_grow:
            raise no_gpu_error(operators_of(self.own_stages), "neither this process nor the Ray cluster has one")
        check_fit(list(layout.pools.values()), supply)
        self._prepared().start(size.stage)

    def _job(self, worker: Worker) -> Job:
        return partial(_run_legs, self._legs)


def _run_legs(legs: Sequence[Job], envelopes: list[Envelope]) -> list[Envelope]:
    for leg in legs:
        envelopes = leg(envelopes)
    return envelopes


def _run_here(worker: Worker, stages: Sequence[Stage], outputs: Any, envelopes: list[Envelope]) -> list[Envelope]:
    return [worker.run(envelope, outputs, stages) for envelope in envelopes]


def _check_open(threads: Threads) -> None:
    threads.check_open()
    if not ray.is_initialized():  # a call into Ray would now start a new one
        raise CancelledError("Ray has been shut down.")


def _close_before_ray_does(executor: RayExecutor) -> None:
    _started.add(executor)
    atexit.unregister(_close_all)
    atexit.register(_close_all)  # the latest registration runs first


def _close_all() -> None:
    for executor in list(_started):
        executor.close()
