"""What the two executors share: stages that run in the consumer's process, on its threads."""

import os
import pickle
import uuid
import weakref
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

from raypipe.batch import gpu
from raypipe.errors import IteratorError, ResourceError, StallError
from raypipe.formats.indexes import Spread, on_threads
from raypipe.graph.node import DataNode
from raypipe.graph.operator import Operator
from raypipe.plan.stages import Stage, operators_of
from raypipe.runtime.envelope import Envelope
from raypipe.runtime.ledger import Account
from raypipe.runtime.merging import with_splitting
from raypipe.runtime.replacement import Job, with_replacement
from raypipe.runtime.route import Route
from raypipe.runtime.window import Window
from raypipe.runtime.worker import Worker

STALL_ADVICE = "\nIf it is only slow, raise the pipeline's `stall_timeout`."
_RUN = uuid.uuid4().hex  # process ids repeat across machines and containers
_MOST_DEFAULT_THREADS = 32  # past this they mostly wait for the GIL


@dataclass(frozen=True)
class Settings:
    """The pipeline's arguments that executors act on."""

    num_threads: int | None
    device_id: int | None
    prefetch_queue_depth: int
    prefetch_bytes: int | None
    gpu_fallback: bool
    on_error: str
    stall_timeout: float
    trainers: int = 0
    """How many Ray Train workers read this pipeline, or copies of it."""


class Pickled(NamedTuple):
    data: bytes
    shared: Sequence[Any]
    """Large read-only arrays, such as indexes. The actors on a node then hold one copy between them."""


def this_process() -> tuple[str, int]:
    return _RUN, os.getpid()


def default_threads() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, _MOST_DEFAULT_THREADS)


def no_gpu_error(operators: Iterable[Operator], found: str) -> ResourceError:
    problem = (
        f"it needs a GPU, but {found}. Pass gpu_fallback=True to run on the CPU where there is none, or "
        f"use device='cpu'. If there is a GPU, {gpu.INSTALL_HINT}."
    )
    culprit = next((operator for operator in operators if operator.uses_gpu), None)
    return ResourceError(culprit.message(problem) if culprit else f"An external source is on the GPU: {problem}")


def pickled(stages: Sequence[Stage]) -> Pickled:
    """With cloudpickle, so that lambdas, closures and classes from `__main__` can travel."""
    shared = []

    def stays_inside(buffer: pickle.PickleBuffer) -> bool:
        if is_shared := buffer.raw().readonly and buffer.raw().nbytes > 1 << 20:
            shared.append(np.frombuffer(buffer.raw(), np.uint8))
        return not is_shared

    try:
        return Pickled(cloudpickle.dumps(stages, 5, stays_inside), shared)
    except Exception:
        for operator in operators_of(stages):
            try:
                cloudpickle.dumps(operator)
            except Exception as error:
                code = operator.user_code
                name = getattr(code, "__qualname__", type(code).__qualname__)
                operator.fail(f"`{name}` cannot be sent to another process ({error}).")
        raise


def unpickled(stages: Pickled) -> Sequence[Stage]:
    return cloudpickle.loads(stages.data, buffers=stages.shared)


class Executor:
    """Starts on first use, in whichever process that is. It closes when its last user drops it."""

    kind: str
    build_indexes: Spread = staticmethod(on_threads)

    def __init__(self, stages: Sequence[Stage], outputs: Sequence[DataNode], settings: Settings) -> None:
        self.own_stages = stages
        """Those that this process may run itself."""
        self.outputs, self.settings = outputs, settings
        self.merges_steps = not any(
            op.keeps_steps_apart or op.uses_gpu or op.user_code is not None for op in operators_of(stages)
        )
        self.closed = False
        self._worker: Worker | None = None
        self._process = self._builder = this_process()

    def places(self) -> list[str]:
        """Where each stage of the plan runs, in words."""
        raise NotImplementedError

    @property
    def depth(self) -> int:
        raise NotImplementedError

    @property
    def byte_budget(self) -> int:
        raise NotImplementedError

    def prepare(self, shards: int = 1) -> None:
        """Start what the driver must own."""

    def _start(self) -> Worker:
        raise NotImplementedError

    def _job(self, worker: Worker) -> Job:
        """What a thread does with envelopes. It must not refer to `self`, or dropping would not close."""
        raise NotImplementedError

    @property
    def worker(self) -> Worker:
        if self.closed:
            raise IteratorError("The pipeline is closed.")
        if self._worker is None or self._process != this_process():  # threads do not survive a fork
            self._worker, self._process = self._start(), this_process()
            self._finish = weakref.finalize(self, self._worker.close)
        return self._worker

    def submit(self, make: Callable[[], list[Envelope]]) -> Future[list[Envelope]]:
        job = self._job(self.worker)
        job = with_splitting(with_replacement(job) if self.settings.on_error == "replace" else job)
        return self.worker.threads.submit(lambda: job(make()))

    def window(self, route: Route) -> Any:
        return Window(self, route)

    def accounts(self, with_spans: bool) -> list[Account]:
        """Of every worker that this process can reach."""
        return [self._worker.ledger.account(self._worker.threads.count, with_spans)] if self._worker else []

    def check_progress(self) -> None:
        if stall := self.worker.stall(self.settings.stall_timeout):
            raise StallError(stall + STALL_ADVICE)

    def close(self) -> None:
        self.closed = True
        if self._worker:
            self._finish()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "own_stages": pickled(self.own_stages), "_worker": None, "_finish": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, own_stages=unpickled(state["own_stages"]))

    @property
    def device_id(self) -> int | None:
        """It counts only in the process that built the pipeline."""
        return self.settings.device_id if self._builder == this_process() else None
