"""What an operator is given to compute one batch."""

import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike, NDArray

from raypipe.batch.column import Column, Ints
from raypipe.graph.node import DataNode
from raypipe.graph.operator import Operator
from raypipe.sampling import rng
from raypipe.sampling.ticket import Ticket


class Replica(Protocol):
    """The worker that a call runs in."""

    @property
    def has_gpu(self) -> bool: ...

    def share(self, work: Callable[[int], None], rows: Iterable[int]) -> None:
        """Call `work` for every row, on this thread and on any that are idle."""

    @property
    def on_error(self) -> str: ...

    def heartbeat(self) -> None:
        """Show that the stage is alive, and abandon the call if the pipeline has been closed."""

    def set_up(self, operator: Operator) -> None:
        """Call the `setup` of the operator's user code, once."""

    def kept(self, owner: object, make: Callable[[], Any]) -> Any:
        """What is kept between calls in this replica, for an operator or for any other `owner`."""

    @property
    def io(self) -> Any:
        """Threads for waiting on storage, with `submit` and `share`."""

    def lock(self, user_code: Any) -> threading.Lock:
        """The lock that keeps calls into one user object from overlapping."""


@dataclass(frozen=True)
class Rejection:
    operator: Operator
    problem: str
    cause: BaseException | None = None
    can_skip: bool = True


class Rejected(Exception):
    """The operator cannot go on with the rows that it has rejected."""


@dataclass(slots=True)
class Call:
    replica: Replica
    ticket: Ticket
    rows: Ints
    """Which of the ticket's rows to compute."""
    columns: Mapping[str, Column]
    chain: Sequence[Operator]
    """The operators that this call does the work of. Usually there is one."""
    operator: Operator
    """The one that errors and random draws now belong to."""
    rejections: dict[int, Rejection] = field(default_factory=dict)
    sample_names: Column | None = None
    """Set by a reader: what errors should call each row."""
    printed: str | None = None
    kept: int | None = None
    """Set by a stream that had fewer samples than rows."""
    filtered: NDArray[np.bool_] | None = None
    """Set by a filter: the rows that leave every column."""
    is_doomed: bool = False
    """A rejection will fail the whole batch, so further work is wasted."""

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def keys(self) -> Ints:
        """The sample in each row."""
        return self.ticket.keys[self.rows]

    @property
    def step_bounds(self) -> Ints:
        """The ticket's row at which each of its steps begins, and the end."""
        return np.array(self.ticket.bounds or (0, len(self.ticket.keys)))

    @property
    def on_gpu(self) -> bool:
        """False for a GPU operator too, when the pipeline has fallen back to the CPU."""
        return self.operator.device != "cpu" and self.replica.has_gpu

    def place(self, column: Column) -> Column:
        """The column on the operator's device."""
        return column.to_gpu() if self.on_gpu else column.to_host()

    def input(self, node: DataNode) -> Column:
        return self.place(self.columns[node.key])

    def host_input(self, node: DataNode) -> Column:
        return self.columns[node.key].to_host()

    def vectors(self, name: str, dtype: DTypeLike, length: int | None = None) -> NDArray[Any]:
        """A per-sample argument with one row for each sample. A lone value is repeated to `length`."""
        value = getattr(self.operator, name)
        if isinstance(value, DataNode):
            values = self.host_input(value).dense().reshape(len(self.rows), -1)
        else:
            values = np.asarray(value).reshape(1, -1)
        if length is not None and values.shape[1] not in (1, length):
            raise ValueError(f"`{name}` takes {length} value(s) for each sample, not {values.shape[1]}")
        result = np.empty((len(self.rows), length or values.shape[1]), dtype)
        result[:] = values
        return result

    def scalars(self, name: str, dtype: DTypeLike) -> NDArray[Any]:
        return self.vectors(name, dtype, 1)[:, 0]

    def truths(self, condition: DataNode) -> NDArray[np.bool_]:
        values = self.host_input(condition)
        if (values.sizes != 1).any():
            shape = tuple(values.shapes[(values.sizes != 1).argmax()].tolist())
            raise ValueError(f"a condition has one value for each sample, but there is one of shape {shape}")
        return values.packed().data != 0

    def random_key(self) -> np.uint64:
        seed = getattr(self.operator, "seed", -1)
        if seed >= 0:
            return rng.make_key("operator", seed, self.ticket.epoch)
        return rng.make_key("pipeline", self.ticket.seed, self.operator.draw_index or 0, self.ticket.epoch)

    def uniform(self, counts: int | Ints) -> NDArray[np.float64]:
        """So many of each sample's own numbers in [0, 1), end to end."""
        return rng.uniform(self.random_key(), self.keys, np.full(len(self), counts, np.int64))

    def reject(self, row: int, problem: str, cause: BaseException | None = None, can_skip: bool = True) -> None:
        """Mark one sample as bad. Whatever the operator returns in that row is never used."""
        self.rejections.setdefault(row, Rejection(self.operator, problem, cause, can_skip))
        self.is_doomed |= self.replica.on_error == "raise" or not can_skip

    def keep_first(self, count: int) -> None:
        """A stream has only so many samples for this step. None at all ends the epoch."""
        if count > len(self) or (count < len(self) and self.ticket.size):
            raise ValueError(f"it gave {count} sample(s) for a batch of {len(self)}")
        self.kept = count

    def require(self, valid: Any, problem: Callable[[int], str]) -> None:
        """Reject the rows that are not `valid`, and stop if any row is bad."""
        if np.count_nonzero(valid) < valid.size:  # quicker than `all`
            for row in np.flatnonzero(~valid).tolist():
                self.reject(row, problem(row))
        self.stop_if_rejected()

    def stop_if_rejected(self) -> None:
        if self.rejections:
            raise Rejected
