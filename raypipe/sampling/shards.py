"""How an epoch's positions are cut into shards and batches."""

from dataclasses import dataclass
from enum import StrEnum

import numpy as np
from numpy.typing import NDArray


class LastBatchPolicy(StrEnum):
    PARTIAL = "partial"
    FILL = "fill"
    DROP = "drop"


@dataclass(frozen=True)
class Split:
    """`size` positions over `shards` shards, each of which makes the same number of steps."""

    size: int
    shards: int
    batch_size: int
    policy: LastBatchPolicy
    pad_with_last: bool = False

    @property
    def steps(self) -> int:
        if self.policy is LastBatchPolicy.DROP:
            return self.size // self.shards // self.batch_size
        return -(-self.size // (self.shards * self.batch_size))

    def span(self, shard: int) -> range:
        return range(self.size * shard // self.shards, self.size * (shard + 1) // self.shards)

    def taken(self, shard: int, steps: int) -> int:
        """How many of its samples a shard has delivered after `steps` steps."""
        own = len(self.span(shard))
        most = min(steps * self.batch_size, own)
        if self.policy is not LastBatchPolicy.PARTIAL or own < self.steps:
            return most
        return min(most, own - (self.steps - steps))  # one sample is left for each later step

    def batch(self, shard: int, step: int) -> tuple[NDArray[np.int64], int]:
        """The batch's positions, and how many at its end are padding."""
        span = self.span(shard)
        positions = span.start + np.arange(self.taken(shard, step), self.taken(shard, step + 1))
        least = self.batch_size if self.policy is LastBatchPolicy.FILL else 1
        padding = max(0, least - len(positions))
        if not padding:
            return positions, 0
        pool = span or range(self.size)
        filler = np.full(padding, len(pool) - 1) if self.pad_with_last else np.arange(padding) % len(pool)
        return np.concatenate([positions, pool.start + filler]), padding
