"""The whole identity of a batch."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class Ticket:
    """Running a ticket gives the same bytes at any time, on any worker."""

    seed: int
    epoch: int
    step: int
    batch_size: int
    keys: NDArray[np.int64]
    """Each row's sample, as `Order` numbers them."""
    padding: int = 0
    """How many trailing keys are filler."""
    size: int | None = None
    """How many samples the readers have. `None` if a stream decides."""
    replaced: tuple[int, ...] = ()
    """The rows whose sample stands in for a bad one."""
    shuffle_seed: int = 0
    lane: int = 0
    """Tickets of one lane follow each other through the order, so one replica should read them all."""
    ahead: NDArray[np.int64] | None = None
    """Keys that the lane will ask for later, so that their blocks can be fetched in time."""
    bounds: tuple[int, ...] = ()
    """If it stands for several steps in a row: the row at which each begins, and the end."""

    def steps(self) -> list["Ticket"]:
        shared = {"size": self.size, "shuffle_seed": self.shuffle_seed, "lane": self.lane}
        return [
            Ticket(self.seed, self.epoch, step, self.batch_size, self.keys[first:last], **shared)  # type: ignore[arg-type]
            for step, (first, last) in enumerate(pairwise(self.bounds), self.step)
        ]

    def index(self, keys: Any) -> Any:
        """The position in the data set of the samples with these keys."""
        return keys - keys // self.size * self.size if self.size else keys  # NumPy's `%` is many times slower
