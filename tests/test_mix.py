from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from stored_data import all_numbers, node, numbers_in, reading, rows, write

from raypipe import Pipeline, fn
from raypipe.errors import CheckpointError, GraphError, OperatorError
from raypipe.sampling.mixture import Mixture, shares_of
from raypipe.sampling.order import Order


@given(st.lists(st.tuples(st.integers(1, 30), st.floats(0.01, 9)), min_size=1, max_size=4), st.integers(1, 99))
def test_shares_are_exact_and_even_and_no_sample_repeats_early(sources, total):
    sizes, weights = zip(*sources, strict=True)
    shares = shares_of(weights, total)
    assert sum(shares) == total
    assert all(abs(share - total * weight / sum(weights)) < 1 for share, weight in zip(shares, weights, strict=True))
    order = Mixture(sum(sizes), sources=tuple(Order(size, 1, True) for size in sizes), shares=shares)
    keys = np.concatenate([order.keys(np.arange(total), 7, epoch) for epoch in range(3)])
    assert len(set(keys)) == len(keys)
    for first, size, share in zip(order.firsts, sizes, shares, strict=True):
        is_own = (first <= keys % order.size) & (keys % order.size < first + size)
        assert abs(is_own.cumsum() - np.arange(1, len(keys) + 1) * share / total).max() < len(sizes)
        assert (keys[is_own] // order.size).tolist() == [turn // size for turn in range(3 * share)]


def test_an_epoch_of_a_trillion_samples():
    order = Mixture(2 * 10**12, sources=(Order(10**12),) * 2, shares=shares_of([3, 1], 10**12))
    assert (order.keys(10**12 - 8 + np.arange(8), 0, 0) >= 10**12).sum() == 2


@pytest.fixture
def mixed(tmp_path):
    write("parquet", tmp_path / "a", [10] * 6), write("csv", tmp_path / "b", [7])

    def pipe(weights=(3, 1), batch_size=8, **settings):
        def graph():
            sources = node("parquet", tmp_path / "a", window_bytes=200), node("csv", tmp_path / "b")
            text, source = fn.readers.mix(
                *sources, weights=weights, epoch_size=80, source_index=True, random_shuffle=True
            )
            return text, source, fn.random.uniform()

        return reading(graph, batch_size, **settings)

    return pipe


def pairs(iterator):
    return [
        pair for text, source, _ in iterator for pair in zip(source.as_array().tolist(), numbers_in(text), strict=True)
    ]


def test_a_mix_on_shards_and_after_a_resize(mixed, executor):
    whole = pairs(mixed())
    counts = Counter(whole)
    assert [counts[0, number] for number in range(60)] == [1] * 60
    assert sorted(counts[1, number] for number in range(7)) == [2] + [3] * 6
    shards = mixed(executor=executor).shards(2)
    seen = pairs(next(shard) for shard in shards for _ in range(2))
    for shard in mixed(batch_size=5).shards(3):
        shard.load_state_dict(shards[0].state_dict())
        seen += pairs(shard)
    assert Counter(seen) == counts
    with pytest.raises(CheckpointError):
        mixed(weights=(1, 1)).iterator().load_state_dict(shards[0].state_dict())


def test_a_repeated_sample_draws_anew_and_a_stored_mix_is_the_same(mixed):
    assert len({float(draw) for _, _, draws in mixed() for draw in draws}) == 80
    assert all_numbers(Pipeline.deserialize(mixed().serialize(), executor="local")) == all_numbers(mixed())


class Lazy:
    def setup(self):
        self.values = [10, None]

    def __len__(self):
        return 2

    def __getitem__(self, index):
        return {"x": self.values[index] + 1, "y": 0}


def test_dicts_user_code_and_bad_samples():
    def graph():
        plain = fn.readers.dataset([{"y": 5, "x": 1}, {"y": 6, "x": 2}])
        return fn.readers.mix(fn.readers.dataset(Lazy(), columns=["x", "y"]), plain)

    with pytest.warns(match="sample 1.*TypeError"):
        assert sorted(zip(*rows(graph, on_error="skip"), strict=True)) == [(1, 5), (2, 6), (11, 0)]


def test_sources_that_do_not_fit():
    def source(value=1):
        return fn.readers.dataset([value])

    with pytest.raises(GraphError, match="outputs of one reader"):
        reading(lambda: fn.readers.mix(source(), source() + 1))
    with pytest.raises(GraphError, match="2 sources but 1 weights"):
        reading(lambda: fn.readers.mix(source(), source(), weights=[1]))
    with pytest.raises(OperatorError, match=r"\['0-D int64', 'text'\]"):
        rows(lambda: fn.readers.mix(source(), source("a")))
