import math
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from raypipe.sampling import rng
from raypipe.sampling.order import Order
from raypipe.sampling.shards import LastBatchPolicy, Split


def shuffled(size, seed=0, epoch=0):
    return Order(size, shuffled=True).keys(np.arange(size), seed, epoch)


@pytest.mark.parametrize("size", [1, 2, 3, 63, 64, 65, 255, 257, 65_535, 65_536, 65_537])
def test_the_order_is_a_permutation(size):
    assert np.array_equal(np.sort(shuffled(size, seed=size)), np.arange(size))


def test_any_position_of_a_huge_order_can_be_read():
    keys = Order(10**12, shuffled=True).keys(10**12 - 1 - np.arange(1000), 0, 0)
    assert len(set(keys)) == 1000
    assert 0 <= keys.min() < 10**10 < 9 * 10**11 < keys.max() < 10**12


def test_seeds_and_epochs_do_not_stand_in_for_each_other():
    assert len({tuple(shuffled(50, seed, epoch)) for seed in range(5) for epoch in range(5)}) == 25


def test_small_shuffles_are_even():
    counts = Counter(tuple(shuffled(4, epoch=epoch)) for epoch in range(12_000))
    assert len(counts) == 24
    assert sum((count - 500) ** 2 / 500 for count in counts.values()) < 60  # chi-squared, 23 degrees


def test_order_and_draws_do_not_change_between_releases():
    assert shuffled(10).tolist() == [3, 8, 5, 9, 2, 1, 4, 0, 7, 6]
    assert rng.uniform(rng.make_key("a", 1), np.array([7]), np.array([1]))[0] == 0.9163206504095006


@given(st.integers(1, 200), st.integers(1, 12), st.integers(1, 20), st.sampled_from(LastBatchPolicy))
def test_shards_cover_the_epoch_in_equal_steps(size, shards, batch_size, policy):
    split = Split(size, shards, batch_size, policy)
    is_drop = policy == "drop"
    assert split.steps == (
        size // shards // batch_size if is_drop else math.ceil(math.ceil(size / shards) / batch_size)
    )
    seen = []
    for shard in range(shards):
        for step in range(split.steps):
            positions, padding = split.batch(shard, step)
            assert 1 <= len(positions) <= batch_size
            assert policy == "partial" or len(positions) == batch_size
            assert not padding or policy == "fill" or len(split.span(shard)) < split.steps
            assert all(0 <= position < size for position in positions)
            seen += positions[: len(positions) - padding].tolist()
    assert len(seen) == len(set(seen)) == (split.steps * shards * batch_size if is_drop else size)
