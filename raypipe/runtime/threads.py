"""A thread pool whose tasks can share their loops with idle threads."""

import itertools
import queue
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from typing import Any, TypeVar

Result = TypeVar("Result")

_STOP, _HELP, _NEW = range(3)  # threads finish the batches in hand before they start others


class Threads:
    """Unlike `ThreadPoolExecutor`, it has priorities, and its backlog cannot delay the process's exit."""

    def __init__(self, count: int) -> None:
        self.count = count
        self._closing = threading.Event()
        self._tasks: queue.PriorityQueue[tuple[int, int, Any, Any]] = queue.PriorityQueue()
        self._serials = itertools.count()
        self._threads: list[threading.Thread] = []
        self._idle = threading.Semaphore(0)
        self._growing = threading.Lock()

    @property
    def closed(self) -> bool:
        return self._closing.is_set()

    def submit(self, task: Callable[[], Result], priority: int = _NEW) -> Future[Result]:
        future: Future[Result] = Future()
        self._tasks.put((priority, next(self._serials), future, task))
        if self.closed:
            self._drop_backlog()
        elif len(self._threads) < self.count and not self._idle.acquire(blocking=False):
            with self._growing:
                if len(self._threads) < self.count:
                    thread = threading.Thread(target=self._serve, name="raypipe", daemon=True)
                    thread.start()
                    self._threads.append(thread)
        return future

    def share(self, work: Callable[[int], None], rows: Iterable[int]) -> float:
        """Call `work` for every row, on this thread and on any that are idle. Returns the others' seconds."""
        rows = list(rows)
        remaining = iter(rows)

        def drain() -> float:
            began = time.perf_counter()
            for row in remaining:
                work(row)
            return time.perf_counter() - began

        helpers = [self.submit(drain, _HELP) for _ in range(min(self.count, len(rows)) - 1)]
        try:
            drain()
        finally:
            helped = sum(helper.result() for helper in helpers if not helper.cancel())
        return helped

    def check_open(self) -> None:
        if self._closing.is_set():
            raise CancelledError

    def wait_until_closed(self, seconds: float) -> bool:
        return self._closing.wait(seconds)

    def close(self, patience: float = 2.0) -> None:
        """Cancel the backlog, and wait a little for running tasks to notice."""
        self._closing.set()
        self._drop_backlog()
        deadline = time.monotonic() + patience
        for thread in self._threads:
            if thread is not threading.current_thread():
                thread.join(max(0, deadline - time.monotonic()))

    def _drop_backlog(self) -> None:
        """A task left in the queue would make a cycle with its worker, and keep actors alive in an idle process."""
        with suppress(queue.Empty):
            while True:
                if future := self._tasks.get_nowait()[2]:
                    future.cancel()
        for _ in range(self.count):
            self._tasks.put((_STOP, next(self._serials), None, None))

    def _serve(self) -> None:
        while self._run_next():
            if len(self._threads) < self.count and self._tasks.empty():
                self._idle.release()

    def _run_next(self) -> bool:
        """Its own function, so that an idle thread holds no task or result."""
        priority, _, future, task = self._tasks.get()
        if priority != _STOP and future.set_running_or_notify_cancel():
            try:
                future.set_result(task())
            except BaseException as error:
                future.set_exception(error)
                del future  # the traceback holds this frame, and a cycle would keep the task's actors alive
        return priority != _STOP
