"""The contract of epochs and shards, under both executors."""

import itertools
import pickle

import numpy as np
import pytest
from helpers import counting, epoch_ids, ids, numbers, recipe, stream_bytes

from raypipe import fn, pipeline_def
from raypipe.errors import GraphError, IteratorError

SHUFFLED = {"random_shuffle": True}


def flat(batches):
    return list(itertools.chain.from_iterable(batches))


def test_every_epoch_has_the_same_steps(executor):
    iterator = counting(42, 16, SHUFFLED, executor).iterator(num_epochs=5)
    epochs = [epoch_ids(epoch) for epoch in iterator.epochs()]
    assert len(iterator) == 3
    assert [[len(batch) for batch in epoch] for epoch in epochs] == [[16, 16, 10]] * 5
    assert all(sorted(flat(epoch)) == list(range(42)) for epoch in epochs)
    assert len({tuple(flat(epoch)) for epoch in epochs}) == 5
    with pytest.raises(IteratorError, match="All 5 epoch"):
        iter(iterator)


def test_shards_and_policies(executor):
    for batch_size in 4, 5:
        pipe = counting(11, batch_size, SHUFFLED, executor)
        for policy in "partial", "fill", "drop":
            shards = pipe.shards(2, num_epochs=3, last_batch_policy=policy)
            for _ in range(3):
                epochs = [[batch for (batch,) in shard] for shard in shards]
                assert len(epochs[0]) == len(epochs[1]) == len(shards[0]) == len(shards[1])
                assert all(len(batch) for batch in flat(epochs))
                real = flat(ids(batch)[: len(batch) - batch.padding] for batch in flat(epochs))
                assert len(real) == len(set(real)) == (2 * batch_size if policy == "drop" else 11)


def test_padding_comes_from_the_shards_first_or_last_samples():
    def padded(**reader):
        return epoch_ids(counting(10, 4, reader).iterator(1, 2, last_batch_policy="fill"))

    assert padded() == [[5, 6, 7, 8], [9, 5, 6, 7]]
    assert padded(pad_last_batch=True) == [[5, 6, 7, 8], [9, 9, 9, 9]]


def test_fewer_samples_than_shards(executor):
    steps = [list(shard) for shard in counting(2, 4, executor=executor).shards(4)]
    assert [(len(batch), batch.padding) for ((batch,),) in steps] == [(1, 1), (1, 0), (1, 1), (1, 0)]


def test_dropping_everything_is_an_error():
    with pytest.raises(GraphError, match="'drop' leaves no batch"):
        counting(7, 4).shards(2, last_batch_policy="drop")


def test_a_shard_needs_no_other(executor):
    first, second = counting(20, 3, executor=executor).shards(2, num_epochs=4)
    next(second)
    second.close()
    assert [flat(epoch_ids(epoch)) for epoch in first.epochs()] == [list(range(10))] * 4


def test_a_new_loop_is_a_whole_epoch(executor):
    pipe = counting(12, 3, SHUFFLED, executor)
    expected = [epoch_ids(epoch) for epoch in pipe.iterator(num_epochs=5).epochs()]
    iterator = pipe.iterator()
    next(iter(iterator))  # a peek leaves the epoch where it was
    assert epoch_ids(iterator) == expected[0]
    assert epoch_ids(itertools.islice(iterator, 2)) == expected[1][:2]
    assert epoch_ids(iterator) == expected[2]
    assert [ids(next(iterator)[0]) for _ in range(len(iterator))] == expected[3]
    assert epoch_ids(iterator) == expected[4]
    iterator.set_epoch(1)
    assert (iterator.epoch, epoch_ids(iterator), iterator.epoch) == (1, expected[1], 2)


def test_an_epoch_can_be_read_in_pieces():
    epoch = iter(counting(6, 1).iterator())
    assert [epoch_ids(itertools.islice(epoch, 4)) for _ in range(3)] == [[[0], [1], [2], [3]], [[4], [5]], []]


def test_epochs_ends_however_little_is_read():
    iterator = counting(9, 2).iterator(num_epochs=3)
    assert [(iterator.epoch, ids(next(epoch)[0])) for epoch in iterator.epochs()] == [(e, [0, 1]) for e in range(3)]


def test_a_loop_inside_a_loop_is_an_error_and_not_a_short_epoch():
    iterator = counting(9, 2).iterator()
    with pytest.raises(IteratorError, match="Another loop"):
        for _ in iterator:
            next(iter(iterator))


@pytest.mark.parametrize("seed", [lambda rank: 12 + rank, lambda rank: None])
def test_ranks_with_their_own_seeds_do_not_overlap(seed):
    pipes = [counting(30, 4, {**SHUFFLED, "shard_id": r, "num_shards": 3}, seed=seed(r)) for r in range(3)]
    next(iter(pipes[1]))
    for _ in range(2):
        assert sorted(flat(flat(epoch_ids(pipe)) for pipe in pipes)) == list(range(30))


def test_seeds_choose_the_order():
    def order(**seeds):
        return epoch_ids(counting(30, 30, SHUFFLED, **seeds))

    assert order(seed=1) == order(seed=1) == order(seed=2, shuffle_seed=1) != order(seed=2)
    assert order() != order()


def test_data_stored_by_class_is_mixed_from_the_first_batch():
    (batch,) = counting(20_000, 256, SHUFFLED, seed=0).run()
    assert len({sample // 1000 for sample in ids(batch)}) >= 18


def test_run_gives_full_batches_for_ever(executor):
    pipe = counting(5, 3, executor=executor)
    steps = [pipe.run()[0] for _ in range(4)]
    assert [(ids(batch), batch.padding) for batch in steps] == [([0, 1, 2], 0), ([3, 4, 0], 1)] * 2


def test_a_pickled_shard_gives_the_same_stream(executor, photos):
    pipe = recipe(photos, executor=executor, seed=None)
    shard = pipe.shards(2)[1]
    assert stream_bytes(pickle.loads(pickle.dumps(shard))) == stream_bytes(shard)


def test_a_samples_augmentation_ignores_batch_size_and_shards(photos):
    def by_sample(batch_size, shards):
        steps = flat(recipe(photos, executor="local", batch_size=batch_size).shards(shards))
        return {
            int(index): image.tobytes()
            for images, _ in steps
            for index, image in zip(images.indices, images, strict=True)
        }

    assert by_sample(22, 1) == by_sample(3, 4)


def test_draws_are_keyed_by_operator_and_epoch(executor):
    @pipeline_def(batch_size=8, seed=1, executor=executor)
    def draws():
        return *(fn.random.uniform(seed=seed) for seed in (-1, -1, 5, 5)), numbers(8)

    pipe = draws()
    first, second, third, fourth, _ = map(ids, pipe.run())
    assert first != second != third == fourth
    assert len(set(first)) == 8
    assert ids(pipe.run()[0]) != first
    other = draws(seed=2, executor="local").run()
    assert ids(other[0]) != first
    assert ids(other[2]) == third


def test_kept_batches_never_change(executor, photos):
    pipe = recipe(photos, executor=executor)
    expected, kept = stream_bytes(pipe.iterator()), list(pipe.iterator())
    for images, labels in pipe.iterator():
        images.as_array()[:] = 0
        labels.as_array()[:] = -1
    assert stream_bytes(kept) == expected == stream_bytes(pipe.iterator())


def test_writing_to_an_input_or_an_output_changes_nothing_else(executor):
    def scribble(values):
        values += 100
        return values

    @pipeline_def(batch_size=1, executor=executor)
    def branches():
        labels = numbers(3)
        same = fn.cast(labels, dtype=np.int32)
        return fn.python_function(labels, function=scribble), labels, labels, labels, same, np.array([7])

    for index, step in enumerate(branches()):
        for batch, expected in zip(step, [index + 100, *[index] * 4, 7], strict=True):
            assert ids(batch) == [expected]
            batch.as_array()[:] = -1


def test_a_dict_names_the_outputs(executor):
    step = pipeline_def(lambda: {"id": numbers(4), "one": 1})(batch_size=2, executor=executor).run()
    assert {name: ids(batch) for name, batch in step.items()} == {"id": [0, 1], "one": [1, 1]}


def test_closing(executor):
    pipe = counting(9, 2, executor=executor)
    iterator = pipe.iterator()
    (batch,) = next(iterator)
    pipe.close()
    assert ids(batch) == [0, 1]
    for use in pipe.run, lambda: next(iterator):
        with pytest.raises(IteratorError, match="closed"):
            use()
