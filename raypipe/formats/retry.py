"""Which failures may pass, and trying again."""

import errno
import time
from collections.abc import Callable
from typing import Any, TypeVar

Result = TypeVar("Result")

_PASSING = {errno.EIO, errno.EAGAIN, errno.ESTALE, errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.EBUSY}
_PASSING |= {errno.ENOTCONN, errno.ENETDOWN, errno.ENETUNREACH, errno.EHOSTDOWN, errno.EHOSTUNREACH}
_PAUSES = (0.1, 0.5, 2.0)

LASTING = FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError


def is_passing(error: Exception) -> bool:
    """Whether it is the machine's or the network's fault, and so no reason to skip the sample."""
    return isinstance(error, ConnectionError | TimeoutError | MemoryError) or getattr(error, "errno", 0) in _PASSING


def retried(
    error: OSError, attempt: Callable[..., Result], *arguments: Any, may_pass: Callable[[OSError], bool] = is_passing
) -> Result:
    """Try again what has just raised `error`, if that may pass."""
    for pause in _PAUSES:
        if not may_pass(error):
            break
        time.sleep(pause)
        try:
            return attempt(*arguments)
        except OSError as next_error:
            error = next_error
    raise error


def patiently(attempt: Callable[..., Result], *arguments: Any) -> Result:
    """For storage, whose clients report a timeout or a busy server as a bare `OSError`."""
    try:
        return attempt(*arguments)
    except OSError as error:
        return retried(error, attempt, *arguments, may_pass=lambda error: not isinstance(error, LASTING))
