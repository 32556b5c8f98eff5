import numpy as np
import pytest
from helpers import assert_same, encode, epoch_ids, ids, numbers, photo, samples
from hypothesis import given
from hypothesis import strategies as st

from raypipe import AttrScope, Pipeline, debug, fn, pipeline_def
from raypipe.errors import CheckpointError, GraphError, OperatorError

pytestmark = pytest.mark.filterwarnings("ignore::raypipe.errors.BadSampleWarning")
MODES = [{}, {"fuse": False}, {"debug": True}]


@pipeline_def(batch_size=4, seed=0, executor="local")
def multiples(of, count=14):
    index = numbers(count)
    tenfold = index * 10
    fn.filter(index % of == 0)
    return index, tenfold, index + 100


@pytest.mark.parametrize("fuse", [True, False])
def test_samples_leave_every_output_and_no_step_is_lost(executor, fuse):
    steps = list(multiples(6, executor=executor, fuse=fuse))
    assert [[ids(batch) for batch in step] for step in steps] == [
        [[0], [0], [100]],
        [[6], [60], [106]],
        [[], [], []],
        [[12], [120], [112]],
    ]
    assert steps[1][2].indices.tolist() == [6]


@given(st.lists(st.booleans(), min_size=1, max_size=30), st.integers(1, 7), st.integers(1, 3), st.sampled_from(MODES))
def test_each_kept_sample_comes_once_with_its_own_draws(kept, batch_size, count, mode):
    @pipeline_def(batch_size=batch_size, seed=0, executor="local", **mode)
    def graph(filtered):
        index = numbers(len(kept), random_shuffle=True)
        if filtered:
            fn.filter(fn.python_function(index, function=lambda i: kept[i[0]]))
        return index, fn.random.uniform()

    def real_samples(pipe):
        steps = [step for shard in pipe.shards(count, last_batch_policy="fill") for step in shard]
        return [pair for i, draw in steps for pair in list(zip(ids(i), ids(draw), strict=True))[: len(i) - i.padding]]

    assert real_samples(graph(True)) == [pair for pair in real_samples(graph(False)) if kept[pair[0]]]


@pytest.mark.parametrize("mode", MODES)
def test_operators_see_the_dropped_samples_only_if_they_were_made_before_it(mode):
    def batch_size(index):
        return [len(index)] * len(index)

    batch_size.random = False  # so that the planner may merge its two uses

    @pipeline_def(batch_size=6, executor="local", **mode)
    def graph():
        index = numbers(6)
        with AttrScope(replicas=2):
            before = fn.python_function(index, function=batch_size, batch_processing=True) + 0
        with AttrScope(replicas=3):
            fn.filter(index < 2)
        with AttrScope(replicas=2):
            after = fn.python_function(index, function=batch_size, batch_processing=True) + 0
        return before, after, fn.python_function(index, function=batch_size, batch_processing=True)

    assert [ids(batch) for batch in graph().run()] == [[6, 6], [2, 2], [2, 2]]


@pytest.mark.parametrize("mode", MODES)
def test_a_file_is_decoded_unless_it_was_dropped_first(tmp_path, mode):
    for index in range(3):
        (tmp_path / f"{index}.jpg").write_bytes(b"text" if index == 1 else encode(photo(20, 30, index)))

    @pipeline_def(batch_size=3, executor="local", **mode)
    def graph(early):
        files, index = fn.readers.file(file_root=tmp_path, files=["0.jpg", "1.jpg", "2.jpg"])
        if early:
            fn.filter(index != 1)
        images = fn.decoders.image(files)
        fn.filter(index != 1)
        return fn.resize(images, size=[8, 8])

    assert graph(True).run()[0].shape() == [(8, 8, 3)] * 2
    with pytest.raises(OperatorError, match=r"1\.jpg"):
        graph(False).run()


def test_it_drops_samples_on_either_device(device):
    @pipeline_def(batch_size=4, executor="local")
    def graph():
        index = numbers(4).gpu() if device == "gpu" else numbers(4)
        fn.filter(index > 1)
        return index * 2

    assert ids(graph().run()[0]) == [4, 6]


@pytest.mark.parametrize("mode", MODES)
def test_in_a_branch_it_judges_only_that_branch(mode):
    @pipeline_def(batch_size=10, executor="local", enable_conditionals=True, **mode)
    def graph():
        index = numbers(10)
        if index < 5:
            value = index * 10
            fn.filter(index % 2 == 0)
        else:
            value = index + 100
            if index == 7:
                fn.filter(False)
        return value

    assert ids(graph().run()[0]) == [0, 20, 40, 105, 106, 108, 109]


def test_replacing_refills_bad_rows_and_not_filtered_ones(executor):
    @pipeline_def(batch_size=6, seed=0, executor=executor, on_error="replace")
    def graph():
        index = numbers(600)
        fn.filter((index != 0) & (index != 4))
        return fn.python_function(index, function=lambda i: i + 0 // int(i[0] - 3))

    pipe = graph()
    (batch,) = pipe.run()
    one, two, stand_in, five = ids(batch)
    assert (one, two, five, batch.replaced) == (1, 2, 5, (2,))
    assert stand_in not in (0, 3, 4)
    assert [bad.position for bad in pipe.bad_samples] == [3]


@pytest.mark.parametrize("parallel", [False, True])
def test_a_stream_that_is_made_after_it_stays_aligned(parallel):
    @pipeline_def(batch_size=4, executor="local")
    def graph():
        index = numbers(8)
        fn.filter(index % 2)
        return index, fn.external_source(lambda step: np.arange(4) + 4 * step, batch=True, parallel=parallel)

    assert [[ids(batch) for batch in step] for step in graph()] == [[[1, 3], [1, 3]], [[5, 7], [5, 7]]]


def test_it_survives_serialization():
    loaded = Pipeline.deserialize(multiples(3).serialize(), executor="local")
    for one, other in zip(loaded, multiples(3), strict=True):
        assert_same(samples(one[2]), samples(other[2]))
    assert epoch_ids(loaded) == [[0, 3], [6], [9], [12]]


def test_a_checkpoint_refuses_another_filter_although_no_output_reads_it():
    @pipeline_def(batch_size=4, executor="local")
    def graph(below, printed=False):
        index = numbers(8)
        if printed:
            debug.print_tensor_op(index, "index")
        if below:
            fn.filter(index < below)
        return index

    state = graph(5).iterator().state_dict()
    graph(5, printed=True).iterator().load_state_dict(state)
    for other in graph(6), graph(None):
        with pytest.raises(CheckpointError, match="another data set or graph"):
            other.iterator().load_state_dict(state)


def test_misuse_is_explained():
    with pytest.raises(OperatorError, match=r"fn.filter: .* one value for each sample.*\(2,\)"):
        pipeline_def(lambda: fn.filter(numbers(4) + np.zeros(2, np.int32)))(batch_size=2, executor="local").run()

    @pipeline_def(batch_size=2, executor="local")
    def split_stage():
        index = numbers(4)
        with AttrScope(stage="work"):
            doubled = index * 2
        fn.filter(index)
        with AttrScope(stage="work"):
            return doubled + 1

    with pytest.raises(GraphError, match=r"cycle: .*fn\.filter"):
        split_stage().build()
