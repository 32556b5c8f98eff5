"""The order of a weighted mix: each source has an exact share of every epoch, spread evenly through it."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import accumulate

import numpy as np

from raypipe.sampling.order import Order
from raypipe.sampling.permutation import Ints
from raypipe.sampling.rng import make_key


def shares_of(weights: Sequence[float], total: int) -> tuple[int, ...]:
    """Whole numbers that add up to `total`. What rounding down leaves goes to the largest remainders."""
    exact = [Fraction(weight) * total / sum(map(Fraction, weights)) for weight in weights]
    shares = [int(share) for share in exact]
    for source in sorted(range(len(exact)), key=lambda one: shares[one] - exact[one])[: total - sum(shares)]:
        shares[source] += 1
    return tuple(shares)


def source_seed(seed: int, source: int) -> int:
    return int(make_key("mix", seed, source))


@dataclass(frozen=True)
class Mixture(Order):
    """Indices number the sources' samples end to end. Each source goes on where the last epoch left it."""

    sources: tuple[Order, ...] = ()
    shares: tuple[int, ...] = ()

    def __len__(self) -> int:
        return sum(self.shares)

    @property
    def firsts(self) -> list[int]:
        return [0, *accumulate(source.size for source in self.sources[:-1])]

    @property
    def lead(self) -> int:
        pairs = zip(self.sources, self.shares, strict=True)
        return min((source.lead * len(self) // share for source, share in pairs if source.lead and share), default=0)

    def keys(self, positions: Ints, seed: int, epoch: int) -> Ints:
        keys, rows, left = np.empty_like(positions), np.arange(len(positions)), len(self)
        ranks = positions.astype(object) if left >> 31 else positions  # the products below must not overflow
        for number, (source, share, first) in enumerate(zip(self.sources, self.shares, self.firsts, strict=True)):
            if not share:
                continue
            before = ranks * share // left
            is_own = (ranks + 1) * share // left > before
            own = source.keys(epoch * share + before[is_own].astype(np.int64), source_seed(seed, number), 0)
            keys[rows[is_own]] = own // source.size * self.size + first + own % source.size
            rows, ranks, left = rows[~is_own], (ranks - before)[~is_own], left - share
        return keys
