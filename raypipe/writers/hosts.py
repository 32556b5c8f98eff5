"""Where writers live: on threads beside the local executor, or in Ray actors."""

from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any, Protocol

from raypipe.executors.base import Executor, default_threads
from raypipe.runtime.threads import Threads

_CORES_PER_WRITER, _MOST_WRITERS = 8, 512


class Host(Protocol):
    """Holds one object, two of whose methods can run at once."""

    def call(self, method: str, *arguments: Any) -> Future[Any]: ...

    def close(self) -> None: ...


class ThreadHost:
    def __init__(self, make: Callable[[], Any]) -> None:
        self._object, self._threads = make(), Threads(2)

    def call(self, method: str, *arguments: Any) -> Future[Any]:
        return self._threads.submit(partial(getattr(self._object, method), *arguments))

    def close(self) -> None:
        self._object.close()
        self._threads.close()


def start_host(executor: Executor, make: Callable[[], Any], number: int) -> Host:
    if executor.kind != "ray":
        return ThreadHost(make)
    from raypipe.executors.ray.host import ActorHost

    return ActorHost(make, number)


def default_writers(executor: Executor) -> int:
    """It follows the cluster as that grows."""
    if executor.kind != "ray":
        cores = executor.settings.num_threads or default_threads()
    else:
        from raypipe.executors.ray.host import cluster_cores

        cores = cluster_cores()
    return max(1, min(-(-cores // _CORES_PER_WRITER), _MOST_WRITERS))
