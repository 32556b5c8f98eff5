import itertools
import json
import shutil

import numpy as np
import pytest
from helpers import counting, epoch_ids, ids, numbers, recipe, run_script, stream_bytes
from hypothesis import given
from hypothesis import strategies as st

from raypipe import fn, pipeline_def
from raypipe.errors import CheckpointError

SHUFFLED = {"random_shuffle": True}


def saved(iterator):
    return json.loads(json.dumps(iterator.state_dict()))


def test_every_step_restores_to_the_uninterrupted_stream(executor, photos):
    pipe = recipe(photos, executor=executor, batch_size=3)
    first, second = pipe.shards(2, num_epochs=2)
    expected = [step for epoch in second.epochs() for step in stream_bytes(epoch)]
    for step in range(len(first) + 1):
        restored = pipe.shards(2, num_epochs=2)[1]
        restored.load_state_dict(saved(first))
        again = pipe.shards(2, num_epochs=2)[1]
        taken = stream_bytes(itertools.islice(restored, 1))
        again.load_state_dict(saved(restored))
        assert taken + [step for epoch in again.epochs() for step in stream_bytes(epoch)] == expected[step:]
        next(first, None)


def test_a_new_process_resumes_with_the_seed_that_was_drawn(photos, tmp_path):
    pipe = recipe(photos, executor="local", seed=None)
    pipe.run()
    assert len(pipe.checkpoint(tmp_path / "state")) < 400
    moved = shutil.copytree(photos, tmp_path / "moved")
    script = """
        import sys, helpers
        pipe = helpers.recipe(sys.argv[1], seed=None, fuse=False, checkpoint=open(sys.argv[2]).read())
        print([float(pipe.run()[0].as_array().sum()) for _ in range(6)])
    """
    assert json.loads(run_script(script, moved, tmp_path / "state")) == [
        pipe.run()[0].as_array().sum() for _ in range(6)
    ]


LAYOUTS = st.tuples(
    st.integers(1, 5), st.integers(1, 7), st.sampled_from(["partial", "fill", "drop"]), st.integers(0, 6)
)


@given(st.integers(35, 90), st.integers(1, 2), st.lists(LAYOUTS, min_size=2, max_size=4))
def test_resizing_delivers_exactly_what_the_epoch_had_left(size, repeat, layouts):
    state, seen = None, []
    for number, (count, batch_size, policy, steps) in enumerate(layouts, 1):
        shards = counting(size, batch_size, {**SHUFFLED, "repeat": repeat}).shards(count, last_batch_policy=policy)
        lengths = set()
        for shard in shards:
            shard.load_state_dict(state or saved(shards[0]) | {"splits": [[1, 1, "partial", 0]]})
            shard.set_epoch(0)
            batches = list(itertools.islice(shard, None if number == len(layouts) else min(steps, len(shard))))
            lengths.add(len(batches))
            seen += [sample for (batch,) in batches for sample in ids(batch)[: len(batch) - batch.padding]]
        assert len(lengths) == 1
        if shards[-1].epoch:
            break
        state = saved(shards[-1])
    counts = np.bincount(seen, minlength=size)
    assert counts.max() <= repeat
    assert counts.min() == repeat or any(policy == "drop" for _, _, policy, _ in layouts)
    if policy != "drop":
        for shard in shards:
            shard.set_epoch(1)
        assert sum(len(batch) - batch.padding for shard in shards for (batch,) in shard) == size * repeat


def test_where_a_restored_iterator_goes_on():
    def restored(steps):
        source, iterator = counting(8, 2).iterator(), counting(8, 2).iterator()
        list(itertools.islice(source, steps))
        iterator.load_state_dict(saved(source))
        return iterator

    iterator = restored(2)
    next(iter(iterator))
    iterator.set_epoch(0)
    assert (epoch_ids(iterator), len(epoch_ids(iterator))) == ([[4, 5], [6, 7]], 4)
    iterator = restored(4)
    assert (len(epoch_ids(iterator)), iterator.epoch) == (4, 2)
    iterator = restored(4)
    iterator.set_epoch(0)
    assert (epoch_ids(iterator), iterator.epoch) == ([], 1)


def test_ranks_with_their_own_seeds_keep_them():
    def rank(number):
        graph = pipeline_def(lambda: (fn.random.uniform(), numbers(12, shard_id=number, num_shards=2, **SHUFFLED)))
        return graph(batch_size=2, seed=12 + number, executor="local").iterator()

    first, restored = rank(0), rank(1)
    next(first)
    restored.load_state_dict(saved(first))
    assert epoch_ids(restored) == epoch_ids(rank(1))[1:]


def test_a_billion_samples_resume_without_replay():
    class Huge:
        reads = 0

        def __len__(self):
            return 10**9

        def __getitem__(self, index):
            Huge.reads += 1
            return index

    pipe = pipeline_def(lambda: fn.readers.dataset(Huge(), **SHUFFLED))(batch_size=10, executor="local")
    iterator = pipe.iterator(3, 5, num_epochs=8)
    iterator.load_state_dict(saved(iterator) | {"epoch": 7, "splits": [[1000, 100, "partial", 9999]]})
    assert len(iterator) == 2000
    assert len(ids(next(iterator)[0])) == 10
    assert Huge.reads < 5000


def test_changed_data_or_graphs_are_refused(tmp_path):
    def iterator(files=("a", "b"), labels=(0, 1), size=4, **attrs):
        @pipeline_def(batch_size=1, executor="local")
        def graph():
            data, _ = fn.readers.file(files=files, labels=labels)
            return fn.resize(fn.decoders.image(data), size=size, attrs=attrs)

        return graph().iterator()

    state = saved(iterator())
    iterator(files=("/moved/a", "/moved/b"), owner="someone", replicas=3).load_state_dict(state)
    for change in {"files": ("a", "c")}, {"files": ("b", "a")}, {"labels": (0, 2)}, {"size": 5}:
        with pytest.raises(CheckpointError, match="another data set or graph"):
            iterator(**change).load_state_dict(state)
    for damaged in {}, state | {"version": 2}, state | {"splits": [[1, 1, "partial", 3]]}, state | {"splits": []}:
        with pytest.raises(CheckpointError):
            iterator().load_state_dict(damaged)


class Counter:
    def __init__(self):
        self.next, self.made = 0, []

    def __iter__(self):
        while self.next < 10:
            self.made.append(self.next)
            self.next += 1
            yield self.next - 1
        self.next = 0

    def state_dict(self):
        return {"next": self.next}

    def load_state_dict(self, state):
        self.next = state["next"]


@pytest.mark.parametrize("make", [Counter, lambda: range(10), lambda: iter(range(10))])
def test_a_stream_resumes_through_its_own_state_or_by_skipping(make):
    def iterator(source):
        return pipeline_def(lambda: fn.external_source(source, batch=False))(batch_size=3, executor="local").iterator()

    first, source = iterator(make()), make()
    next(first), next(first)
    second = iterator(source)
    second.load_state_dict(saved(first))
    assert epoch_ids(second) == [[6, 7, 8], [9]]
    assert getattr(source, "made", [6])[0] == 6


def test_version_1_still_opens():
    state = {
        "format": "raypipe-checkpoint",
        "version": 1,
        "fingerprint": "8cdfefc320c351562c6a70d9",
        "seed": 4,
        "shuffle_seed": 4,
        "epoch": 0,
        "splits": [[2, 2, "partial", 1]],
        "streams": [],
        "errors": 0,
    }
    iterator = pipeline_def(lambda: fn.readers.dataset(range(10), **SHUFFLED) + 1)(
        batch_size=3, executor="local"
    ).iterator()
    iterator.load_state_dict(state)
    assert epoch_ids(iterator) == [[9, 7, 5], [6, 2, 3]]
