"""The two kinds of operator that samples come from."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pyarrow as pa

from raypipe.batch.column import Column, Ints
from raypipe.graph.operator import Operator, operator
from raypipe.sampling.order import Order

if TYPE_CHECKING:
    from raypipe.graph.call import Call


@operator()
class Reader(Operator):
    """A source of known length, any of whose samples can be read at any time."""

    random_shuffle: bool = False
    shuffle_after_epoch: bool = False
    shuffle_after_epoch_seed: int | None = None
    seed: int = -1
    shard_id: int = 0
    num_shards: int = 1
    pad_last_batch: bool = False
    repeat: int = 1

    devices: ClassVar[tuple[str, ...]] = ("cpu",)
    is_source = True
    outside_identity: ClassVar[Collection[str]] = (
        *Operator.outside_identity,
        *("seed", "shuffle_after_epoch_seed", "shard_id", "num_shards"),
    )
    no_effect: ClassVar[Collection[str]] = (
        *("dont_use_mmap", "initial_fill", "lazy_init", "prefetch_queue_depth", "read_ahead"),
        *("skip_cached_images", "stick_to_shard", "tensor_init_bytes"),
    )

    def check(self) -> None:
        if not 0 <= self.shard_id < self.num_shards:
            self.fail(f"shard_id={self.shard_id} is not one of num_shards={self.num_shards} shards.")
        if self.repeat < 1:
            self.fail(f"`repeat` must be at least 1, not {self.repeat}.")

    @property
    def size(self) -> int:
        """How many samples it has. Known after `prepare`."""
        raise NotImplementedError

    @property
    def takes_draw_index(self) -> bool:
        return False

    def meta(self) -> dict[str, Any]:
        """What `reader_meta` tells besides its size and shards."""
        return {}

    def provenance(self) -> object:
        """Where its data is, and its state when it was listed. `None` if nothing would tell of a change."""
        return None

    def stamps(self, call: "Call", vouched: bool) -> Ints:
        """For each row a number that changes when the sample does, as far as `provenance` does not cover that.

        Zero means that it cannot be told. If the user has `vouched` for the data, costly checks are left out.
        """
        return np.ones(len(call), np.int64)

    def identity(self) -> dict[str, Any]:
        return {**super().identity(), "size": self.size}

    @property
    def order(self) -> Order:
        return Order(self.size, self.repeat, self.is_shuffled)

    @property
    def is_shuffled(self) -> bool:
        return bool(self.random_shuffle or self.shuffle_after_epoch)

    @contextmanager
    def problems_reported(self) -> Iterator[None]:
        """What is wrong with the data becomes an error that shows the user's line."""
        try:
            yield
        except (OSError, ValueError, pa.ArrowException) as error:
            self.fail(f"{str(error).rstrip('.')}.")


def holds_windows(operator: Operator) -> bool:
    return isinstance(operator, Reader) and bool(operator.order.lead)


@operator()
class Stream(Operator):
    """A source of unknown length, which ends its own epochs."""

    is_source = True

    @property
    def sees_the_batch(self) -> bool:
        return True

    @property
    def is_ordered(self) -> bool:
        """Whether it must be read in order, in which case the iterator does that through `open`."""
        raise NotImplementedError

    @property
    def restarts(self) -> bool:
        """Whether `open` begins anew, rather than where the last reading stopped."""
        raise NotImplementedError

    @property
    def reads_ahead(self) -> bool:
        raise NotImplementedError

    def open(self, epoch: int, batch_size: int) -> Callable[[int], list[Column] | None]:
        """A function that gives the next batch, of so many samples if it can choose, or `None` at the end."""
        raise NotImplementedError
