"""What stages pass to each other."""

import traceback
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from raypipe.batch import arrow
from raypipe.batch.column import Column, Ints
from raypipe.errors import OperatorError
from raypipe.graph.operator import Operator
from raypipe.sampling.ticket import Ticket

NAMES = "names"
"""The column that says what errors should call each sample."""


class BadSample(NamedTuple):
    """A sample that `on_error` skipped or replaced."""

    epoch: int
    position: int
    """In the data set."""
    name: str
    reason: str


@dataclass
class Envelope:
    """A ticket, what has been computed for it so far, and what its consumer should hear about it."""

    ticket: Ticket
    rows: Ints
    """Which of the ticket's rows the columns hold."""
    columns: dict[str, Column] = field(default_factory=dict)
    error: Exception | None = None
    """Raised when the consumer reaches this step, so that the steps before it still arrive."""
    ended: bool = False
    """A stream had nothing left, so this is no step."""
    bad: list[BadSample] = field(default_factory=list)
    filtered: tuple[int, ...] = ()
    """The ticket's rows that filters dropped."""
    printed: dict[int, str] = field(default_factory=dict)
    """By the order in which the operators were made."""
    stream_states: list[Any] = field(default_factory=list)
    """Where each ordered stream stood after this step."""
    seconds: float = 0.0
    peak_bytes: int = 0

    @classmethod
    def for_ticket(cls, ticket: Ticket) -> Self:
        return cls(ticket, np.arange(len(ticket.keys)))

    @property
    def keys(self) -> Ints:
        return self.ticket.keys if len(self.rows) == len(self.ticket.keys) else self.ticket.keys[self.rows]

    def keep(self, kept: NDArray[Any]) -> None:
        self.rows = self.rows[kept]
        self.columns = {key: column.take(kept) for key, column in self.columns.items()}

    def filter_out(self, dropped: Ints) -> None:
        self.filtered += tuple(self.rows[dropped].tolist())
        self.keep(np.delete(np.arange(len(self.rows)), dropped))

    def lost_rows(self) -> Ints:
        """The ticket's rows that were bad."""
        lost = np.ones(len(self.ticket.keys), bool)
        lost[self.rows] = lost[list(self.filtered)] = False
        return np.flatnonzero(lost)

    def weigh(self) -> None:
        self.peak_bytes = max(self.peak_bytes, sum([column.nbytes for column in self.columns.values()]))

    def forget_all_but(self, live: frozenset[str]) -> None:
        for key in self.columns.keys() - live:
            if key != NAMES:
                del self.columns[key]

    def fail(self, error: Exception) -> None:
        self.error, self.columns = error, {}

    def sample_name(self, row: int) -> str:
        if NAMES in self.columns and self.columns[NAMES].sizes[row]:  # a cached sample may have none
            return self.columns[NAMES].sample(row).tobytes().decode(errors="backslashreplace")
        return f"sample {self.ticket.index(self.keys[row])}"

    def note_bad(self, row: int, reason: str, name: str = "") -> None:
        """Padding only repeats samples that have their own turn, so it is not noted."""
        if self.rows[row] < len(self.ticket.keys) - self.ticket.padding:
            position = self.ticket.index(int(self.keys[row]))
            self.bad.append(BadSample(self.ticket.epoch, position, name or self.sample_name(row), reason))

    # Between processes the columns are one Arrow table, which Ray's object store shares without copying.
    def __getstate__(self) -> dict[str, Any]:
        if self.error and self.error.__cause__:  # pickling drops the cause
            self.error.add_note("\nIn the worker:\n" + "".join(traceback.format_exception(self.error.__cause__)))
        return {**vars(self), "columns": arrow.to_table(self.columns) if self.columns else None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, columns={} if state["columns"] is None else arrow.from_table(state["columns"]))


def described(error: BaseException | None) -> str:
    if isinstance(error, MemoryError) and type(error).__module__.startswith("cupy"):
        return (
            f"the GPU has run out of memory ({error}). Lower `batch_size`, or `num_threads` or `prefetch_bytes` to "
            "keep fewer batches in flight, or leave more of the card free."
        )
    return f"{type(error).__name__}: {error}"


def failure(operator: Operator, cause: BaseException | None, problem: str = "") -> OperatorError:
    error = OperatorError(operator.message(problem or described(cause)))
    error.__cause__ = cause
    return error
