import contextlib
import itertools
import time

import numpy as np
import pytest
from helpers import epoch_ids, ids, numbers
from hypothesis import given
from hypothesis import strategies as st

from raypipe import fn, pipeline_def, types
from raypipe.errors import GraphError, IteratorError, OperatorError

EPOCH = [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9]]


def external(source=None, executor="local", **arguments):
    return pipeline_def(lambda: fn.external_source(source, **arguments) + 0)(batch_size=4, executor=executor)


def stop_at(count, value):
    if value >= count:
        raise StopIteration
    return value


def ten_samples():
    yield from range(10)


class Resetting:
    def __iter__(self):
        self.step = 0
        return self

    def __next__(self):
        self.step += 1
        return EPOCH[stop_at(3, self.step - 1)]


FORMS = {
    "list": {"source": [np.array(batch) for batch in EPOCH]},
    "iterator class": {"source": Resetting()},
    "generator function": {"source": ten_samples, "batch": False},
    "step": {"source": lambda step: EPOCH[stop_at(3, step)]},
    "BatchInfo": {"source": lambda info: EPOCH[stop_at(3, info.iteration)], "batch_info": True},
    "SampleInfo": {"source": lambda info: stop_at(10, info.idx_in_epoch), "batch": False},
    "parallel samples": {"source": lambda info: stop_at(10, info.iteration * 4 + info.idx_in_batch), "parallel": True},
    "parallel batches": {"source": lambda step: EPOCH[stop_at(3, step)], "parallel": True, "batch": True},
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_ends_its_own_epochs(form, executor):
    iterator = external(executor=executor, **FORMS[form]).iterator(num_epochs=5)
    next(iter(iterator))
    assert [epoch_ids(iterator) for _ in range(2)] == [EPOCH] * 2
    assert epoch_ids(itertools.islice(iterator, 2)) == EPOCH[:2]
    assert [epoch_ids(epoch) for epoch in iterator.epochs()] == [EPOCH] * 2


def test_a_source_is_reset_for_each_epoch_but_the_last():
    starts = []

    def source():
        starts.append(len(starts))
        yield from [[starts[-1]]] * 2

    pipe = external(source)
    assert [epoch_ids(epoch) for epoch in pipe.iterator(num_epochs=3).epochs()] == [[[e], [e]] for e in range(3)]
    pipe.close()
    assert len(starts) == 3


def test_reading_ahead_loses_nothing_of_a_generator():
    iterator = external([step] for step in range(9)).iterator()
    next(iter(iterator))
    assert epoch_ids(itertools.islice(iterator, 3)) == [[0], [1], [2]]
    assert epoch_ids(iterator) == [[step] for step in range(3, 9)]
    with pytest.raises(IteratorError, match="only once"):
        epoch_ids(iterator)


@pytest.mark.parametrize(
    ("cycle", "expected"),
    [("quiet", [0, 1, 0, 1, 0]), ("raise", [0, 1, None, 0, 1]), ("no", [0, 1, None, None, None])],
)
def test_cycle(cycle, expected):
    def attempt():
        try:
            return ids(pipe.run()[0])[0]
        except StopIteration:
            return None

    pipe = external([[0], [1]], cycle=cycle)
    assert [attempt() for _ in range(5)] == expected
    pipe.reset()
    assert cycle != "no" or attempt() == 0


def test_feed_input(executor):
    @pipeline_def(batch_size=4, executor=executor)
    def graph():
        return fn.external_source(name="x") * fn.external_source(name="scale", repeat_last=True)

    pipe, buffer = graph(), np.array([1, 2])
    with pytest.raises(OperatorError, match="call `feed_input`"):
        pipe.run()
    pipe.feed_input("scale", [10, 100])
    for _ in range(2):
        pipe.feed_input("x", buffer)
        buffer += 2
    assert [ids(pipe.run()[0]) for _ in range(2)] == [[10, 200], [30, 400]]
    pipe.feed_input("x", buffer)
    with pytest.raises(KeyError, match="'scale'"):
        pipe.feed_input("y", buffer)
    assert ids(pipe.run()[0]) == [50, 600]


def test_a_batch_that_was_fed_waits_for_its_partner():
    pipe = pipeline_def(lambda: fn.external_source(name="a") + fn.external_source(name="b"))(
        batch_size=1, executor="local"
    )
    pipe.feed_input("a", [1])
    with pytest.raises(OperatorError, match="'b'"):
        pipe.run()
    pipe.feed_input("b", [10])
    assert ids(pipe.run()[0]) == [11]


def test_several_outputs_beside_a_reader(device):
    @pipeline_def(batch_size=2, executor="local")
    def graph():
        source = fn.external_source(
            lambda info: (info.epoch_idx, np.ones((1, 2), np.uint8)), 2, batch=False, layout=["", "HW"], device=device
        )
        return numbers(3), *source

    pipe = graph()
    for epoch in range(2):
        steps = [(ids(labels), ids(epochs), ones.layout(), ones.device) for labels, epochs, ones in pipe]
        assert steps == [([0, 1], [epoch] * 2, "HW", device), ([2], [epoch], "HW", device)]


def test_a_generator_that_raises_is_not_taken_to_have_ended():
    def source():
        yield [0]
        raise KeyError("broken")

    for iterator in external(source).iterator(), external(source()).iterator():
        assert ids(next(iterator)[0]) == [0]
        for _ in range(2):
            with pytest.raises(OperatorError, match=r"(?s)fn.external_source: KeyError.*test_external_source.py"):
                next(iterator)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"source": [range(5)]}, "5 sample.* batch of 4"), ({"source": [[1]], "dtype": types.UINT8}, "INT64")],
)
def test_a_source_that_breaks_its_word(arguments, message):
    with pytest.raises(OperatorError, match=message):
        external(**arguments).run()


def test_an_unknown_length_cannot_be_sharded():
    pipe = external(ten_samples, batch=False)
    for shard in lambda: pipe.shards(2), lambda: pipe.iterator(0, 2):
        with pytest.raises(GraphError, match=r"fn\.readers\.dataset"):
            shard()


@given(st.integers(1, 25), st.lists(st.tuples(st.integers(2, 5), st.booleans()), max_size=6))
def test_breaks_and_pauses_never_lose_or_repeat_a_generators_batches(length, loops):
    iterator, seen = external([step] for step in range(length)).iterator(), []
    with contextlib.suppress(IteratorError):
        for steps, pauses in [*loops, (None, False)]:
            for (batch,) in itertools.islice(iterator, steps):
                seen += ids(batch)
                time.sleep(0.003 * pauses)
    assert seen == list(range(length))


def test_an_endless_source_beside_a_reader_runs_on_across_epochs():
    counter = itertools.count()
    pipe = pipeline_def(lambda: (fn.external_source(lambda: next(counter), batch=False), numbers(3)))
    seen = []
    for epoch in pipe(batch_size=2, executor="local", prefetch_queue_depth=5).iterator(num_epochs=5).epochs():
        for batch, _ in epoch:
            seen += ids(batch)
            time.sleep(0.01)
    assert seen == list(range(15))
