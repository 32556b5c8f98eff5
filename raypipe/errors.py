"""The exceptions that raypipe raises."""

import difflib
from collections.abc import Iterable


class RaypipeError(Exception):
    """The base of every exception below."""


class GraphError(RaypipeError, ValueError):
    """The pipeline cannot be built as it is written."""


class OperatorError(RaypipeError, RuntimeError):
    """An operator failed while the pipeline ran."""


class IteratorError(RaypipeError, RuntimeError):
    """An iterator was used after it, or its last epoch, had ended."""


class ResourceError(RaypipeError, RuntimeError):
    """The machine or the cluster lacks something that the pipeline needs."""


class StallError(RaypipeError, TimeoutError):
    """A stage has shown no sign of life for `stall_timeout` seconds."""


class CheckpointError(RaypipeError, ValueError):
    """A saved state is damaged, or belongs to other data or another graph."""


class WriteError(RaypipeError, RuntimeError):
    """A folder cannot take a job's files, or a file cannot hold a sample."""


class BadSampleWarning(UserWarning):
    """`on_error` has skipped or replaced a sample."""


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence to append to a message about `word`, or nothing if no known name is near."""
    nearest = difflib.get_close_matches(word, list(known), n=1)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""
