"""Call users' code for each sample, safely."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from raypipe.fn.values import snapshot, split_outputs
from raypipe.formats.retry import is_passing, retried
from raypipe.graph.call import Call


def turn_to_call(call: Call) -> AbstractContextManager[Any]:
    code = call.operator.user_code
    return nullcontext() if getattr(code, "thread_safe", False) else call.replica.lock(code)


def run_user_code(
    call: Call, function: Callable[..., Any], arguments: Sequence[Sequence[Any]], count: int, may_end: bool = False
) -> list[Sequence[Any]]:
    """The values of the `count` outputs of `function`, given each row's arguments. A row that raises is rejected.

    With `may_end`, `StopIteration` ends the batch instead. This loop is kept lean: it runs for every sample.
    """
    results: list[Any] = [None] * len(call)
    ends, heartbeat, ndarray = [len(call)], call.replica.heartbeat, np.ndarray

    def take(result: Any) -> Any:
        values = list(map(snapshot, split_outputs(result, count)))
        return values[0] if count == 1 else values

    def attempt(rows: Iterable[int]) -> None:
        for row in rows:
            heartbeat()
            try:
                try:
                    result = function(*arguments[row])
                except OSError as error:
                    result = retried(error, function, *arguments[row])
                results[row] = result.copy() if type(result) is ndarray and count == 1 else take(result)
            except Exception as error:
                if may_end and isinstance(error, StopIteration):
                    ends.append(row)
                    return
                call.reject(row, f"{type(error).__name__}: {error}", error, can_skip=not is_passing(error))
                if call.is_doomed:
                    return

    if getattr(call.operator.user_code, "thread_safe", False) and not call.on_gpu:
        call.replica.share(lambda row: attempt([row]), range(len(call)))
    else:
        with turn_to_call(call):
            attempt(range(len(call)))
    if may_end:
        call.keep_first(min(ends))
        del results[min(ends) :]
    if call.rejections:
        # A good result stands in for the bad ones until they are dropped, so that no sample is computed twice.
        good = next((result for result in results if result is not None), None)
        if call.is_doomed or good is None:
            call.stop_if_rejected()
        results = [good if result is None else result for result in results]
    return [results] if count == 1 else list(zip(*results, strict=True))
