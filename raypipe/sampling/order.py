"""An epoch's order: a permutation that can be read at any position without a table."""

from dataclasses import dataclass, field

import numpy as np

from raypipe.sampling.blocks import Blocks, Layout
from raypipe.sampling.permutation import Ints, pass_key, shuffle
from raypipe.sampling.rng import make_key

VERSION = 1
"""Of the order and the random draws together. It is part of each checkpoint's fingerprint."""


@dataclass(frozen=True)
class Order:
    """An epoch is `passes` passes over `size` samples. A sample's key is `pass * size + index`."""

    size: int
    passes: int = 1
    shuffled: bool = False
    blocks: Blocks | None = field(default=None, compare=False, repr=False)
    """Set if the samples can only be read in blocks. They are then shuffled a window at a time."""

    def __len__(self) -> int:
        return self.size * self.passes

    @property
    def lead(self) -> int:
        """How many samples ahead readers want to know what is coming."""
        return self.blocks.lead if self.blocks else 0

    def keys(self, positions: Ints, seed: int, epoch: int) -> Ints:
        if not self.shuffled:
            return positions
        if not self.blocks:
            return shuffle(positions, self.size, make_key("order", seed, epoch))
        keys = np.empty_like(positions)
        for turn, rows in groups(positions // self.size):
            start = turn * self.size
            keys[rows] = start + self.layout(seed, epoch, turn).mixed(positions[rows] - start)
        return keys

    def layout(self, seed: int, epoch: int, turn: int) -> Layout:
        assert self.blocks
        return self.blocks.layout(int(pass_key(make_key("order", seed, epoch), turn)) if self.shuffled else None)


def groups(labels: Ints) -> list[tuple[int, Ints | slice]]:
    """Each label with the rows that have it. Nearly always there is just one."""
    if len(labels) and (labels == labels[0]).all():
        return [(int(labels[0]), slice(None))]
    return [(label, np.flatnonzero(labels == label)) for label in np.unique(labels).tolist()]
