"""How many threads a replica keeps busy."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager


class Meter:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._running, self._busy_seconds, self._has_worked = 0, 0.0, False
        self._changed_at = self._read_at = self._left_at = time.monotonic()

    @contextmanager
    def running(self) -> Iterator[None]:
        self._count(1)
        try:
            yield
        finally:
            self._count(-1)
            if not self._has_worked:  # the first call compiles kernels and loads models
                self.read()
                self._has_worked = True

    def read(self) -> float | None:
        """The mean since the last reading, or `None` during the first call."""
        self._count(0)
        with self._lock:
            mean = self._busy_seconds / max(self._changed_at - self._read_at, 1e-3)
            self._busy_seconds, self._read_at = 0.0, self._changed_at
            return mean if self._has_worked else None if self._running else 0.0

    def seconds_idle(self) -> float:
        return 0.0 if self._running else time.monotonic() - self._left_at

    def _count(self, change: int) -> None:
        with self._lock:
            now = time.monotonic()
            self._busy_seconds += self._running * (now - self._changed_at)
            self._running, self._changed_at = self._running + change, now
            self._left_at = now if change else self._left_at
