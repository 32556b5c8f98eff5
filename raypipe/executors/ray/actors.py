"""The actors that run stages, and how they are started."""

import threading
import time
import uuid
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import ray

from raypipe.batch import gpu
from raypipe.errors import ResourceError
from raypipe.executors.base import unpickled
from raypipe.executors.ray import cluster, last_words, metrics, policy
from raypipe.executors.ray.handover import Inbox, Outbox, Sent
from raypipe.executors.ray.sizing import PoolSize
from raypipe.runtime.envelope import Envelope
from raypipe.runtime.ledger import Account
from raypipe.runtime.meter import Meter
from raypipe.runtime.threads import Threads
from raypipe.runtime.worker import Worker

_CLOSE_SECONDS = 10


class Recipe(NamedTuple):
    """What an actor needs to run a stage. It goes with every call, so that a restarted actor has it too."""

    stage: Any
    """The pickled stage, in the object store."""
    size: PoolSize
    on_error: str


class Replica(NamedTuple):
    key: str
    actor: Any
    node: str
    """Where it was asked to run, if anywhere."""


@ray.remote(
    max_restarts=-1,
    allow_out_of_order_execution=True,  # or a ready call waits behind one whose input is not ready
    enable_task_events=False,
    concurrency_groups={"control": 3},  # answers while every other thread is busy
)
class StageActor:
    """One replica of one stage."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._worker: Worker | None = None
        self._meter = Meter()
        self._loading, self._excluding = threading.Lock(), threading.Lock()

    def __repr__(self) -> str:
        return f"raypipe stage {self._name}"

    def run(self, recipe: Recipe, sent: Sent, token: str = "") -> Sent:
        """With a `token`, the next process is on this card, and results wait for it in the outbox."""
        worker = self._load(recipe)
        with self._slots, self._meter.running():
            envelopes = [worker.run(envelope, stays_on_card=bool(token)) for envelope in self._inbox.receive(sent)]
            return self._outbox.send(envelopes, token) if token else envelopes

    def run_carefully(self, recipe: Recipe, envelope: Envelope, first_row: int, token: str) -> Envelope:
        """With nothing else running, try each row alone and then all together, leaving word before each."""
        worker = self._load(recipe)
        with self._excluding, ExitStack() as slots:
            for _ in range(recipe.size.threads):
                slots.enter_context(self._slots)
            for row in range(first_row, len(envelope.rows)):
                alone = replace(envelope, bad=[], printed={})
                alone.keep(np.array([row]))
                worker.run(alone, before_step=partial(last_words.leave, token, row))
            last_words.leave(token, len(envelope.rows))
            worker.run(envelope)
        last_words.take(token)
        return envelope

    @ray.method(max_task_retries=-1, concurrency_group="control")
    def ping(self, recipe: Recipe) -> cluster.Home:
        """Says where the actor is, once it has started or restarted."""
        return cluster.this_home(self._load(recipe).device)

    @ray.method(concurrency_group="control")
    def take_back(self, token: str) -> bool:
        return self._worker is not None and self._outbox.take_back(token)

    @ray.method(concurrency_group="control")
    def load(self) -> tuple[float | None, str]:
        return self._meter.read(), cluster.this_node()

    @ray.method(concurrency_group="control")
    def account(self, with_spans: bool) -> Account | None:
        return self._worker.ledger.account(self._worker.threads.count, with_spans) if self._worker else None

    @ray.method(concurrency_group="control")
    def wait_until_unused(self, seconds: float) -> None:
        while self._meter.seconds_idle() < seconds:
            time.sleep(seconds / 4)

    @ray.method(concurrency_group="control")
    def stall(self, seconds: float) -> str | None:
        return self._worker.stall(seconds) if self._worker else None

    @ray.method(concurrency_group="control")
    def close(self) -> None:
        if self._worker:
            self._worker.close()

    def __ray_shutdown__(self) -> None:
        self.close()

    def _load(self, recipe: Recipe) -> Worker:
        with self._loading:
            if self._worker is None:
                stages, size = unpickled(ray.get(recipe.stage)), recipe.size
                on_gpu = "GPU" in size.need and stages[0].uses_gpu
                if on_gpu and not gpu.count():
                    raise ResourceError(f"Ray gave this actor a GPU, but it cannot use it: {gpu.INSTALL_HINT}.")
                self._slots = threading.Semaphore(size.threads)
                device = cluster.own_gpu() if on_gpu else None
                self._inbox, self._outbox = Inbox(device or 0), Outbox(device or 0)
                self._worker = Worker(stages, Threads(size.threads), device, recipe.on_error)
                metrics.publish(self._worker, stages)
            return self._worker


def start_actors(size: PoolSize, taken: Mapping[str, float]) -> list[Replica]:
    """`taken` counts the threads that are on each node. Ray would put actors that reserve nothing anywhere."""
    need = dict(size.need)
    options = {"num_cpus": need.pop("CPU", 0), "num_gpus": need.pop("GPU", 0), "resources": need}
    cores = {} if size.need else {node: has.get("CPU", 0) for node, has in cluster.supply().nodes.items()}
    replicas = []
    for node in sorted(policy.homes(cores, taken, size.replicas, size.threads)) or [""] * size.replicas:
        where = cluster.on_node(node) if node else {"scheduling_strategy": "SPREAD"}
        start = StageActor.options(**options, **where, max_concurrency=size.threads)  # type: ignore[attr-defined]
        replicas.append(Replica(uuid.uuid4().hex, start.remote(size.stage), node))
    return replicas


def stop_actors(replicas: Sequence[Replica], registry: Any = None) -> None:
    """Let the running actors release what users' objects hold, then kill them all."""
    if not ray.is_initialized():
        return
    actors = [replica.actor for replica in replicas] + [registry] * (registry is not None)
    if closing := [actor.close.remote() for actor in actors if cluster.is_running(actor)]:
        ray.wait(closing, num_returns=len(closing), timeout=_CLOSE_SECONDS)
    for actor in actors:
        ray.kill(actor)
