"""The executor of debug mode: the consumer's own thread, one step at a time."""

from typing import Any

from raypipe.batch import gpu
from raypipe.executors.base import Executor, Settings, no_gpu_error
from raypipe.graph.graph import Graph
from raypipe.graph.operator import Operator
from raypipe.runtime.eager import Definition, EagerWindow
from raypipe.runtime.route import Route
from raypipe.runtime.threads import Threads
from raypipe.runtime.worker import Worker


class DebugExecutor(Executor):
    kind = "debug"

    def __init__(self, define: Definition, graph: Graph, settings: Settings) -> None:
        super().__init__((), (), settings)
        self._define, self._graph = define, graph

    def places(self) -> list[str]:
        return []

    def window(self, route: Route) -> Any:
        return EagerWindow(self._define, self._graph, route, self.worker, self._check_device)

    def _check_device(self, operator: Operator) -> None:
        if operator.uses_gpu and not self.worker.has_gpu and not self.settings.gpu_fallback:
            raise no_gpu_error([operator], "this process has none")

    def _start(self) -> Worker:
        device = gpu.cupy().cuda.Device(self.device_id).id if gpu.count() else None
        return Worker((), Threads(1), device, self.settings.on_error)
