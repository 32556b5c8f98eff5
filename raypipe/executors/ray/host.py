"""An object that lives in an actor of its own, and dies with the process that made it."""

from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import ray

from raypipe.executors.ray import cluster


@ray.remote(num_cpus=0, max_concurrency=2, enable_task_events=False)
class WriterActor:
    def __init__(self, make: Callable[[], Any]) -> None:
        self._object = make()

    def call(self, method: str, *arguments: Any) -> Any:
        return getattr(self._object, method)(*arguments)


class ActorHost:
    """The actor is not restarted: its owner knows where a new one should begin."""

    def __init__(self, make: Callable[[], Any], number: int) -> None:
        nodes = cluster.supply().nodes_with_cores
        home = cluster.on_node(nodes[number % len(nodes)]) if nodes else {}
        self._actor = WriterActor.options(**home).remote(make)  # type: ignore[attr-defined]

    def call(self, method: str, *arguments: Any) -> Future[Any]:
        return self._actor.call.remote(method, *arguments).future()

    def close(self) -> None:
        if ray.is_initialized():
            ray.kill(self._actor)


def cluster_cores() -> int:
    cluster.connect()
    return int(ray.cluster_resources().get("CPU", 0))
