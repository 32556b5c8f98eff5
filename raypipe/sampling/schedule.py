"""Which samples each step of each shard holds, also after an epoch was resumed with another split."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from raypipe.sampling.order import Order
from raypipe.sampling.shards import Split

_KEYS_AHEAD = 32  # enough to name the main sources of a mix


class Position(NamedTuple):
    epoch: int
    step: int


@dataclass(frozen=True)
class Leftovers:
    """What all shards had left after `steps` steps, numbered end to end."""

    split: Split
    steps: int

    @cached_property
    def _ranges(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        shards = range(self.split.shards)
        tails = [self.split.span(shard)[self.split.taken(shard, self.steps) :] for shard in shards]
        return np.array([tail.stop for tail in tails]), np.cumsum([len(tail) for tail in tails])

    def __len__(self) -> int:
        return int(self._ranges[1][-1])

    def original(self, positions: NDArray[np.int64]) -> NDArray[np.int64]:
        stops, totals = self._ranges
        shards = np.searchsorted(totals, positions, "right")
        return stops[shards] - (totals[shards] - positions)


@dataclass(frozen=True)
class Schedule:
    order: Order
    split: Split
    shuffle_seed: int
    resized_epoch: int = -1
    resizes: tuple[Leftovers, ...] = ()
    """The splits that `resized_epoch` has had before this one, oldest first."""

    def resizes_of(self, epoch: int) -> tuple[Leftovers, ...]:
        return self.resizes if epoch == self.resized_epoch else ()

    def split_of(self, epoch: int) -> Split:
        resizes = self.resizes_of(epoch)
        return replace(self.split, size=len(resizes[-1])) if resizes else self.split

    def batch(self, shard: int, position: Position) -> tuple[NDArray[np.int64], int]:
        """The keys of a step's samples, and how many at the end are padding."""
        places, padding = self.split_of(position.epoch).batch(shard, position.step)
        return self._keys(places, position.epoch), padding

    def batches(self, shard: int, position: Position, count: int) -> tuple[NDArray[np.int64], tuple[int, ...]]:
        """The keys of so many steps without padding, end to end, and the rows between the steps."""
        split = self.split_of(position.epoch)
        taken = [split.taken(shard, step) for step in range(position.step, position.step + count + 1)]
        places = split.span(shard).start + np.arange(taken[0], taken[-1])
        return self._keys(places, position.epoch), tuple(samples - taken[0] for samples in taken)

    def ahead(self, shard: int, position: Position, count: int) -> NDArray[np.int64] | None:
        """Now and then, a few keys from well after these steps, if the readers want them."""
        lead, split = self.order.lead, self.split_of(position.epoch)
        if not lead or -position.step % max(1, lead // (8 * split.batch_size)) >= count:
            return None
        first = split.taken(shard, position.step + count) + lead
        return self._keys(np.array(split.span(shard)[first : first + _KEYS_AHEAD], np.int64), position.epoch)

    def _keys(self, places: NDArray[np.int64], epoch: int) -> NDArray[np.int64]:
        for leftovers in reversed(self.resizes_of(epoch)):
            places = leftovers.original(places)
        return self.order.keys(places, self.shuffle_seed, epoch)

    def history(self, position: Position) -> list[list[int | str]]:
        """Shards, batch size, policy and steps taken, for each split that the epoch has had."""
        parts = [*self.resizes_of(position.epoch), Leftovers(self.split, position.step)]
        return [[part.split.shards, part.split.batch_size, str(part.split.policy), part.steps] for part in parts]

    def resumed(self, epoch: int, history: list[list[int | str]], shuffle_seed: int) -> tuple[Self, int]:
        """The schedule that goes on from `history`, and the step at which it does."""
        resizes: list[Leftovers] = []
        size = len(self.order)
        for shards, batch_size, policy, steps in history:
            split = Split(
                size, int(shards), int(batch_size), type(self.split.policy)(str(policy)), self.split.pad_with_last
            )
            if min(split.shards, split.batch_size) < 1 or not 0 <= int(steps) <= split.steps:
                raise ValueError(f"step {steps} is not in the epoch")
            resizes.append(Leftovers(split, int(steps)))
            size = len(resizes[-1])
        last, step = resizes[-1], 0
        if last.split == replace(self.split, size=last.split.size) or not last.steps:
            step = resizes.pop().steps
        elif last.steps == last.split.steps:  # what "drop" left out stays out
            resizes.append(Leftovers(replace(last.split, size=0), 0))
        return replace(self, shuffle_seed=shuffle_seed, resized_epoch=epoch, resizes=tuple(resizes)), step
