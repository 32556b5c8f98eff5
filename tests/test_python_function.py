import os
import threading
import time

import numpy as np
import pytest
from helpers import assert_same, compute, epoch_ids, eventually, ids, numbers, run_script, samples

from raypipe import AttrScope, fn, pipeline_def, types
from raypipe.errors import OperatorError


def test_any_number_of_inputs_and_outputs(executor, tmp_path):
    @pipeline_def(batch_size=3, executor=executor)
    def graph():
        labels = numbers(3)
        seven = fn.python_function(function=lambda: 7)
        total, text = fn.python_function(labels, seven, function=lambda a, b: (a + b, f"n{a[0]}"), num_outputs=2)
        assert fn.python_function(text, function=lambda name: (tmp_path / name).touch(), num_outputs=0) is None
        fn.python_function(function=lambda: 1 / 0)
        fn.python_function(function=lambda: (tmp_path / "kept").touch() or 0, preserve=True)
        backwards = fn.python_function(total, function=lambda batch: batch[::-1], batch_processing=True)
        return backwards, text

    backwards, text = graph().run()
    assert (ids(backwards), list(text)) == ([9, 8, 7], ["n0", "n1", "n2"])
    assert sorted(os.listdir(tmp_path)) == ["kept", "n0", "n1", "n2"]


def test_layouts_and_types():
    arguments = {"function": lambda x: x, "output_layouts": "HW", "output_dtypes": types.UINT8}
    batch = compute(lambda x: fn.python_function(x, **arguments), [np.array([[1.6, 300]])])
    assert batch.layout() == "HW"
    assert_same(samples(batch), [np.array([[2, 255]], np.uint8)])
    with pytest.raises(OperatorError, match="must agree in type"):
        compute(lambda x: x, [1, 2.5])


def test_a_reused_buffer_does_not_change_earlier_samples():
    buffer = np.zeros(1)

    def fill(value):
        buffer[:] = value
        return buffer

    assert ids(compute(lambda x: fn.python_function(x, function=fill), [1, 2, 3])) == [1, 2, 3]


def test_each_sample_has_its_own_generator(executor):
    def draws(whole_batch, **settings):
        function = (lambda _, rng: [one.random() for one in rng]) if whole_batch else lambda _, rng: rng.random()
        graph = pipeline_def(lambda: fn.python_function(numbers(6), function=function, batch_processing=whole_batch))
        return np.concatenate(epoch_ids(graph(seed=1, **settings))).tolist()

    assert draws(False, batch_size=4, executor=executor) == draws(True, batch_size=1, executor="local")
    assert len(set(draws(False, batch_size=6, executor="local"))) == 6


@pytest.mark.parametrize(("random", "calls"), [(True, 2), (False, 1)])
def test_only_what_is_not_random_is_merged(random, calls):
    seen = []

    def function(value):
        seen.append(value)
        return value

    function.random = random
    batch = compute(lambda x: fn.python_function(x, function=function) + fn.python_function(x, function=function), [4])
    assert ids(batch) == [8]
    pipe = pipeline_def(lambda: sum(fn.python_function(x, function=function) for x in [numbers(1)] * 2))
    assert pipe(batch_size=1, executor="local").explain().count("python_function") == calls


@pytest.mark.parametrize("error", [StopIteration, IndexError])
def test_an_exception_is_never_the_end_of_an_epoch(error, executor):
    def fragile(value):
        if value == 2:
            raise error("no such thing")
        return value

    epoch = iter(
        pipeline_def(lambda: fn.python_function(numbers(4), function=fragile))(batch_size=2, executor=executor)
    )
    assert ids(next(epoch)[0]) == [0, 1]
    with pytest.raises(OperatorError, match=f"(?s)fn.python_function: .*{error.__name__}: no such.*line") as caught:
        next(epoch)
    assert "in fragile" in str(caught.getrepr(style="native"))


class Model:
    def __init__(self, log):
        self.log = log

    def note(self, event):
        with self.log.open("a") as file:
            print(os.getpid(), event, file=file)

    def setup(self):
        self.weight = 10
        self.note("setup")

    def release_resource(self):
        self.note("release")

    def __call__(self, value):
        return 60 // (5 - int(value.sum()) % 10) * self.weight


@pytest.mark.parametrize("end", ["close", "drop", "error"])
def test_setup_and_release_run_once_in_each_replica(end, executor, tmp_path):
    log = tmp_path / "log"

    @pipeline_def(batch_size=1, executor=executor)
    def graph():
        model = Model(log)
        with AttrScope(replicas=2):
            return fn.python_function(fn.python_function(numbers(5 + (end == "error")), function=model), function=model)

    pipe = graph()
    try:
        assert len(epoch_ids(pipe)) == 5
    except OperatorError:
        assert end == "error"
    if end == "drop":
        del pipe
    else:
        pipe.close()
    eventually(lambda: log.read_text().count("release") == log.read_text().count("setup"))
    lines = log.read_text().splitlines()
    assert len(lines) == len(set(lines)) >= 2


def test_release_runs_when_the_program_ends(tmp_path):
    script = """
        import pathlib, sys
        from helpers import numbers
        from test_python_function import Model
        from raypipe import fn, pipeline_def
        model = Model(pathlib.Path(sys.argv[1]))
        pipe = pipeline_def(lambda: fn.python_function(numbers(3), function=model))(
            batch_size=1, num_threads=1, executor=sys.argv[2]
        )
        pipe.run()
    """
    for executor in "local", "ray":
        run_script(script, tmp_path / executor, executor)
        assert (tmp_path / executor).read_text().split()[1::2] == ["setup", "release"]


@pytest.mark.parametrize("thread_safe", [False, True])
def test_calls_overlap_only_if_the_function_allows_it(thread_safe):
    inside, most = set(), []

    def function(value):
        inside.add(threading.get_ident())
        time.sleep(0.01)
        most.append(len(inside))
        inside.discard(threading.get_ident())
        return value

    function.thread_safe = thread_safe
    compute(lambda x: fn.python_function(x, function=function), list(range(16)), num_threads=4)
    assert (max(most) > 1) == thread_safe


class Squares:
    def __init__(self, item):
        self.item = item

    def __len__(self):
        return 10

    def __getitem__(self, index):
        return self.item(index)


def test_a_data_set_gets_shuffling_and_shards(executor):
    data = Squares(lambda index: (index, np.full(index, index**2)))
    pipe = pipeline_def(lambda: fn.readers.dataset(data, random_shuffle=True))(batch_size=3, executor=executor, seed=0)
    pairs = [pair for shard in pipe.shards(2) for step in shard for pair in zip(*step, strict=True)]
    order = [int(index) for index, _ in pairs]
    assert order != sorted(order) == list(range(10))
    assert all(values.tolist() == [index**2] * int(index) for index, values in pairs)


def test_a_data_set_of_dicts():
    data = Squares(lambda index: {"text": f"row {index}", "tokens": [1] * (index + 1), "unused": object()})
    pipe = pipeline_def(lambda: fn.readers.dataset(data, columns=["text", "tokens"]))(batch_size=2, executor="local")
    step = pipe.run()
    assert (list(step["text"]), step["tokens"].shape()) == (["row 0", "row 1"], [(1,), (2,)])
