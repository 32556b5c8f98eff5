"""Threads take turns at quick steps.

Such a step gives up the GIL many times for microseconds, and each hand-over to another thread costs more than the
work in between. Two threads would be slower than one.
"""

import threading
from collections import defaultdict

from raypipe.graph.operator import Operator

_QUICK_SECONDS, _PATIENCE_SECONDS = 4e-4, 0.1
_FORGETTING = 1.2


class Turns:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._seconds: defaultdict[Operator, float] = defaultdict(lambda: 1.0)

    def before(self, operator: Operator, has_turn: bool) -> bool:
        """Returns whether this thread has the turn now. It keeps it from one quick step to the next."""
        if self._seconds[operator] < _QUICK_SECONDS:
            return has_turn or self._lock.acquire(timeout=_PATIENCE_SECONDS)
        self.end(has_turn)
        return False

    def after(self, operator: Operator, seconds: float) -> None:
        """Recent minima count, since other threads can only slow a step down. What may wait is never quick."""
        if not operator.is_source and operator.user_code is None:
            self._seconds[operator] = min(seconds, _FORGETTING * self._seconds[operator])

    def end(self, has_turn: bool) -> None:
        if has_turn:
            self._lock.release()
