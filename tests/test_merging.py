"""Steps that run as one must be the steps that would have run alone."""

import warnings

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from stored_data import reading

from raypipe import fn, pipeline_def
from raypipe.errors import OperatorError
from raypipe.runtime import merging


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    path, ids = tmp_path_factory.mktemp("rows") / "rows.parquet", np.arange(203)
    columns = {"id": ids, "list": [[n] * (n % 3) for n in ids], "flawed": pa.array(ids, mask=ids == 150)}
    pq.write_table(pa.table(columns), path, row_group_size=20)
    return path


def pipeline(path, columns, merges, shuffled=True, **settings):
    def graph():
        nodes = fn.readers.parquet(path, columns=columns, random_shuffle=shuffled, window_bytes=900)
        return *nodes, nodes[0] * fn.random.uniform()

    pipe = reading(graph, **settings)
    pipe.build()
    assert pipe._executor.merges_steps
    pipe._executor.merges_steps = merges
    return pipe


def stream(iterator):
    return [
        [(batch.indices.tolist(), batch.padding, batch.replaced, [one.tolist() for one in batch]) for batch in step]
        for epoch in iterator.epochs()
        for step in epoch
    ]


@given(
    st.integers(1, 30),
    st.integers(1, 4),
    st.sampled_from(["partial", "fill", "drop"]),
    st.sampled_from([("list", "raise"), ("flawed", "skip"), ("flawed", "replace")]),
)
def test_the_same_stream(table, batch_size, shards, policy, case):
    pipes = (pipeline(table, ["id", case[0]], on, batch_size=batch_size, on_error=case[1]) for on in (True, False))
    with warnings.catch_warnings(action="ignore"):
        merged, alone = (stream(pipe.iterator(shards - 1, shards, 2, policy)) for pipe in pipes)
    assert merged == alone


def test_an_error_comes_at_its_own_step(table, executor, monkeypatch):
    cut, split = [], merging._split
    monkeypatch.setattr(merging, "_split", lambda merged: cut.append(merged) or split(merged))
    seen = []
    with pytest.raises(OperatorError, match="row 150"):
        for ids, _, _ in pipeline(table, ["id", "flawed"], True, False, batch_size=1, executor=executor):
            seen += ids.as_array().tolist()
            assert ids.as_array().base.size == 1
    assert cut
    assert seen == list(range(150))


def test_operators_that_see_the_batch_keep_their_steps_apart(table):
    def graph():
        ids = fn.readers.parquet(table, columns="id")
        return fn.pad(fn.readers.parquet(table, columns="list")), fn.normalize(fn.stack(ids), batch=True)

    steps = [(lists.shape(), ids.as_array().tolist()) for lists, ids in reading(graph, 1)]
    assert steps == [([(n % 3,)], [[0]]) for n in range(203)]


def among_neighbours(ids, lists, size, rules):
    partners = fn.batch_permutation(**rules)
    if ids % 3 > 0:
        moved = fn.permute_batch(lists, indices=fn.batch_permutation(**rules))
    else:
        moved = fn.permute_batch(lists, indices=list(range(size))[::-1])
    padded = fn.pad(lists, fill_value=-1) if ids % 7 < 2 else lists
    classes = fn.one_hot(lists, num_classes=4)
    return partners, fn.permute_batch(ids, indices=partners), moved, classes, padded, fn.pad(lists)


@given(
    st.integers(1, 30), st.fixed_dictionaries({"allow_repetitions": st.booleans(), "no_fixed_points": st.booleans()})
)
def test_operators_that_heed_the_bounds_of_steps(table, batch_size, rules):
    def steps(merges):
        @pipeline_def(batch_size=batch_size, seed=0, executor="local", enable_conditionals=True)
        def graph():
            return among_neighbours(*fn.readers.parquet(table, columns=["id", "list"]), batch_size, rules)

        (pipe := graph()).build()
        assert pipe._executor.merges_steps
        pipe._executor.merges_steps = merges
        return stream(pipe.iterator(num_epochs=2))

    assert steps(True) == steps(False)


def test_merged_steps_are_each_padded_to_their_own_longest(table, executor, monkeypatch):
    cut, split = [], merging._split
    monkeypatch.setattr(merging, "_split", lambda merged: cut.append(merged) or split(merged))
    pipe = reading(lambda: fn.pad(fn.readers.parquet(table, columns="list")), 2, executor=executor)
    longest = [max(n % 3 for n in range(first, min(first + 2, 203))) for first in range(0, 203, 2)]
    assert [batch.as_array().shape[1] for (batch,) in pipe] == longest
    assert cut


def test_a_graph_with_no_reader():
    def steps(merges):
        pipe = pipeline_def(lambda: (fn.random.uniform(), fn.batch_permutation()))(
            batch_size=3, seed=0, executor="local"
        )
        pipe.build()
        pipe._executor.merges_steps = merges
        return [[batch.as_array().tolist() for batch in pipe.run()] for _ in range(200)], pipe.checkpoint()

    assert steps(True) == steps(False)
