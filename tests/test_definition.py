import asyncio
import functools
import inspect
import pickle
import threading

import numpy as np
import pytest
from helpers import compute, epoch_ids, ids, numbers

import raypipe
from raypipe import AttrScope, Pipeline, debug, fn, pipeline_def
from raypipe.errors import GraphError, OperatorError

local = functools.partial(pipeline_def, batch_size=2, executor="local")


def test_arguments_go_to_the_function_or_the_pipeline():
    def doubled(function):
        @functools.wraps(function)
        def wrapper(*arguments, **keywords):
            return 2 * function(*arguments, **keywords)

        return wrapper

    @local(seed=1)
    @doubled
    def counted(count, offset=0):
        """Counts."""
        return numbers(count) + offset

    pipe = counted(3, offset=10, batch_size=3)
    assert (pipe.seed, epoch_ids(pipe)) == (1, [[20, 22, 24]])
    assert (counted.__name__, counted.__doc__) == ("counted", "Counts.")
    parameters = inspect.signature(counted).parameters
    assert list(parameters)[:3] == ["count", "offset", "batch_size"]
    assert parameters["seed"].default == 1
    for typo, meant in ("ofset", "offset"), ("batchsize", "batch_size"):
        with pytest.raises(TypeError, match=f"Did you mean '{meant}'"):
            counted(3, **{typo: 1})


def test_a_parameter_that_shadows_the_pipelines_wins():
    with pytest.warns(UserWarning, match="'seed' goes to"):
        pipe = local(lambda seed: (numbers(2), seed), seed=1)(seed=5)
    assert (pipe.seed, ids(pipe.run()[1])) == (1, [5, 5])


def test_open_ended_keywords_are_refused():
    with pytest.raises(TypeError, match="kwargs"):
        pipeline_def(lambda **anything: None)


def test_what_a_function_may_return(executor):
    def step(function):
        return [ids(batch) for batch in local(function)(executor=executor).run()]

    assert step(lambda: numbers(2)) == step(lambda: [numbers(2)]) == [[0, 1]]
    assert step(lambda: (1.5, np.array([1, 2]))) == [[1.5, 1.5], [1, 2, 1, 2]]
    assert step(lambda: None) == []


def test_nodes_from_outside_may_be_passed_in():
    outside = numbers(2) + fn.random.coin_flip(probability=1)
    assert epoch_ids(local(lambda node: node * 2)(outside)) == [[2, 4]]
    with pytest.raises(GraphError, match="side effects"):
        debug.print_tensor_op(outside, "lost")


def test_the_other_two_ways_to_define_a_graph():
    class Subclass(Pipeline):
        def define_graph(self):
            assert Pipeline.current() is self
            return numbers(3, name="Reader", num_shards=2, pad_last_batch=True)

    pipe = Pipeline(2, executor="local")
    with pipe:
        assert Pipeline.current() is pipe
        pipe.set_outputs(numbers(3))
    assert Pipeline.current() is None
    assert epoch_ids(pipe) == [[0, 1], [2]]
    other = Subclass(2, executor="local", exec_async=False)
    assert (epoch_ids(other), other.epoch_size(), other.epoch_size("Reader")) == ([[0]], {"Reader": 4}, 4)
    assert other.reader_meta("Reader")["epoch_size"] == 3


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda x: fn.resize(x, sise=3), TypeError, "Did you mean 'size'"),
        (lambda x: fn.resize(x), GraphError, "(?s)fn.resize: give exactly one.*test_definition.py"),
        (lambda x: fn.resize(x, size=3, resize_z=2), GraphError, "`resize_z` is not implemented"),
        (lambda x: fn.resize(x, size=3, antialias=x), GraphError, "cannot vary by sample"),
        (lambda x: fn.resize(x.gpu(), size=3, device="cpu"), GraphError, "Add `.cpu"),
        (lambda x: fn.resize(x, size=[1e6, 1e6]), OperatorError, "not a size"),
        (lambda x: fn.crop(x, crop=[5, 5]), OperatorError, r"(?s)fn.crop: .*\[5, 5, 3\] does not fit.*test_definition"),
        (lambda x: fn.flip(x[0, 0]), OperatorError, "must have H and W"),
        (lambda x: fn.decoders.image(fn.readers.file(files=["a"])), GraphError, "Unpack them"),
        (lambda x: x + numbers(7), GraphError, "share one order"),
        (lambda x: 1 if x else 2, TypeError, "enable_conditionals=True"),
    ],
)
def test_mistakes_are_explained(mistake, error, message):
    with pytest.raises(error, match=message):
        compute(mistake, [np.zeros((4, 4, 3), np.uint8)])


def test_repeat_makes_passes_with_their_own_order_and_draws(executor):
    pipe = local(lambda: (numbers(20, repeat=3, random_shuffle=True), fn.random.uniform()))(
        batch_size=60, executor=executor
    )
    ((labels, draws),) = pipe.iterator(num_epochs=4)
    passes = np.reshape(ids(labels), (3, 20))
    assert (np.sort(passes) == np.arange(20)).all()
    assert (len({tuple(order) for order in passes}), len(set(ids(draws)))) == (3, 60)
    assert "4 epoch(s) of 3 pass(es) each, 12 in all" in pipe.explain()


def test_nothing_is_computed_past_the_last_epoch():
    seen = []
    pipe = local(lambda: fn.python_function(numbers(3), function=lambda x: seen.append(x) or x))()
    assert sum(1 for epoch in pipe.iterator(num_epochs=2).epochs() for _ in epoch) == 4
    pipe.close()
    assert len(seen) == 6


def test_scopes_nest():
    with AttrScope(stage="outer", replicas=2, owner="a"), AttrScope(stage="inner", replicas=None) as inner:
        assert AttrScope.current() is inner
        assert inner.get({"x": "y"}) == {"stage": "inner", "owner": "a", "x": "y"}
        assert fn.random.uniform(attrs={"owner": "b"}).attrs == {"stage": "inner", "owner": "b"}
    with pytest.raises(KeyError), pickle.loads(pickle.dumps(inner)), inner:
        assert fn.random.uniform().attrs == {"stage": "inner"}
        raise KeyError
    assert AttrScope.current().get() == {}


def test_a_subclass_can_change_the_merged_view():
    class Prefixed(AttrScope):
        def get(self, attrs=None):
            return {key: f"my-{value}" for key, value in super().get(attrs).items()}

    with Prefixed(stage="decode"):
        assert fn.random.uniform().attrs == {"stage": "my-decode"}


def test_threads_and_tasks_do_not_see_each_others_scopes():
    async def tagged(name):
        with AttrScope(owner=name):
            await asyncio.sleep(0)
            return AttrScope.current().get()

    async def together():
        return await asyncio.gather(tagged("a"), tagged("b"))

    assert asyncio.run(together()) == [{"owner": "a"}, {"owner": "b"}]
    seen, entered, looked = [], threading.Event(), threading.Event()

    def hold_a_scope():
        with AttrScope(owner="thread"):
            entered.set(), looked.wait()

    threading.Thread(target=hold_a_scope).start()
    entered.wait(), seen.append(AttrScope.current().get()), looked.set()
    assert seen == [{}]


def test_tags():
    with pytest.raises(ValueError, match="Did you mean 'num_gpus'"):
        AttrScope(num_gpu=1)
    pipe = local(lambda: numbers(2, attrs={"owner": "vision"}))()
    assert "owner='vision'" in pipe.explain()
    assert "vision" in pipe.serialize()


def test_stages_that_conflict_or_form_a_cycle():
    def chain(*scopes):
        node = numbers(2)
        for attrs in scopes:
            node = fn.cast(node, dtype=np.int32, attrs=attrs)
        return node

    with pytest.raises(GraphError, match="'a' is given both replicas=1 and replicas=2"):
        local(chain)({"stage": "a", "replicas": 1}, {"stage": "a", "replicas": 2}).build()
    with pytest.raises(GraphError, match="cycle: 'a' -> 'b' -> 'a'"):
        local(chain)({"stage": "a"}, {"stage": "b"}, {"stage": "a"}).build()


def test_dalis_other_ways_to_step():
    pipe = pipeline_def(lambda: numbers(4)[raypipe.newaxis])(batch_size=2, executor="local", output_ndim=2)
    pipe.start_py_workers(), pipe.schedule_run()
    (first,) = pipe.share_outputs()
    pipe.release_outputs(), pipe.schedule_run()
    assert [first.as_array().tolist(), pipe.outputs()[0].as_array().tolist()] == [[[[0]], [[1]]], [[[2]], [[3]]]]
    assert not pipe.is_restored_from_checkpoint

    class Feeding(Pipeline):
        def iter_setup(self): ...

    with pytest.raises(GraphError, match="iter_setup"):
        Feeding(1).build()
