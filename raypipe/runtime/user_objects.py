"""The life of users' callables and data sets in one replica."""

import threading
import warnings
from typing import Any

from raypipe.graph.operator import Operator
from raypipe.runtime.envelope import failure

_PATIENCE_SECONDS = 5.0


class UserObjects:
    """An object that several nodes share is set up once, and has one lock."""

    def __init__(self) -> None:
        self._locks: dict[int, threading.Lock] = {}
        self._in_use: dict[int, Any] = {}
        self._set_up: dict[int, Exception | None] = {}

    def lock(self, code: Any) -> threading.Lock:
        return self._locks.setdefault(id(getattr(code, "__self__", code)), threading.Lock())

    def set_up(self, operator: Operator) -> None:
        code = operator.user_code
        if code is None:
            return
        if id(code) not in self._set_up:
            with self.lock(code):
                if id(code) not in self._set_up:
                    self._in_use[id(code)] = code
                    self._set_up[id(code)] = _call_hook(code, "setup")
        if error := self._set_up[id(code)]:
            raise failure(operator, error, f"`setup` raised {type(error).__name__}: {error}")

    def release(self) -> None:
        while self._in_use:
            _, code = self._in_use.popitem()
            if has_release_hook(code):
                # A call that hangs must not keep the object's resources for ever.
                is_locked = self.lock(code).acquire(timeout=_PATIENCE_SECONDS)
                if error := _call_hook(code, "release_resource"):
                    warnings.warn(f"{type(code).__name__}.release_resource raised {error!r}", stacklevel=1)
                if is_locked:
                    self.lock(code).release()


def has_release_hook(code: Any) -> bool:
    return hasattr(code, "release_resource")


def _call_hook(code: Any, name: str) -> Exception | None:
    try:
        getattr(code, name, lambda: None)()
    except Exception as error:
        return error
    return None
