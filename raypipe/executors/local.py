"""The local executor: a thread takes a batch through every stage, and idle threads help it."""

from raypipe.batch import gpu
from raypipe.errors import ResourceError
from raypipe.executors.base import Executor, default_threads, no_gpu_error
from raypipe.plan.stages import operators_of
from raypipe.runtime.replacement import Job
from raypipe.runtime.threads import Threads
from raypipe.runtime.worker import Worker

_BYTE_BUDGET, _GPU_BYTE_BUDGET = 512 << 20, 1 << 30  # a GPU takes the batches of many more threads


class LocalExecutor(Executor):
    kind = "local"

    @property
    def depth(self) -> int:
        return self.worker.threads.count + self.settings.prefetch_queue_depth - 1

    @property
    def byte_budget(self) -> int:
        return self.settings.prefetch_bytes or (_GPU_BYTE_BUDGET if self.worker.has_gpu else _BYTE_BUDGET)

    def places(self) -> list[str]:
        where, device = f"{self._thread_count()} thread(s) in this process", self._device()
        with_gpu = f"{where}, " + ("on the CPU for want of a GPU" if device is None else f"GPU {device}")
        return [with_gpu if stage.uses_gpu else where for stage in self.own_stages]

    def _thread_count(self) -> int:
        return self.settings.num_threads or default_threads()

    def _device(self) -> int | None:
        if not any(stage.uses_gpu for stage in self.own_stages) and all(n.device == "cpu" for n in self.outputs):
            return None
        if not gpu.count():
            if self.settings.gpu_fallback:
                return None
            raise no_gpu_error(operators_of(self.own_stages), "this process has none")
        if self.device_id is not None and self.device_id >= gpu.count():
            raise ResourceError(f"device_id is {self.device_id}, but this process has {gpu.count()} GPU(s).")
        return gpu.cupy().cuda.Device(self.device_id).id

    def _start(self) -> Worker:
        return Worker(self.own_stages, Threads(self._thread_count()), self._device(), self.settings.on_error)

    def _job(self, worker: Worker) -> Job:
        outputs = self.outputs
        return lambda envelopes: [worker.run(envelope, outputs) for envelope in envelopes]
