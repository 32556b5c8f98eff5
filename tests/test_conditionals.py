import numpy as np
import pytest
from helpers import epoch_ids, numbers, stream_bytes

from raypipe import AttrScope, fn, pipeline_def
from raypipe.errors import GraphError, OperatorError


def traced(function, count=12, **settings):
    @pipeline_def(batch_size=5, enable_conditionals=True, executor="local")
    def graph():
        return function(numbers(count)[0])

    return np.concatenate(epoch_ids(graph(**settings))).tolist()


def nested(x):
    y = x
    if x % 2:
        if x > 6:
            y = x * 100
    elif x == 4 or not x:
        y, unused = -1, "only here"  # noqa: F841
    else:
        y += 1000
    return y


def early_returns(x):
    if x < 3:
        return x + 50
    for _ in range(2):
        if x % 3 == 0 and x > 4:
            x = x + 1
    if x > 8:
        return 0
    return x if x % 2 else -x


def containers(x):
    state, pair = {"value": x}, (x, 1)
    if x > 5:
        state["value"], pair = x * 2, (x + 1, 2)
    return state["value"] + pair[0] * pair[1]


class Policy:
    def __init__(self):
        self.__limit = 7

    def __call__(self, x, flag=True):
        for step in range(9):
            if step == 2 or not flag:
                break
            x = self.helper(x)
        return x

    def helper(self, x):
        return x + 3 if x < self.__limit else x


@pytest.mark.parametrize("function", [nested, early_returns, containers, Policy()])
@pytest.mark.parametrize("settings", [{}, {"debug": True}], ids=str)
def test_each_sample_gets_what_python_would_compute(function, settings):
    assert traced(function, **settings) == [function(x) for x in range(12)]


def test_a_branch_runs_only_on_its_own_samples(executor):
    def divided(x):
        with AttrScope(stage="apart", replicas=1):  # so that the branch's rows cross between actors
            return fn.python_function(x, function=lambda value: 6 // (int(value) - 3))

    def safe(x):
        if x != 3 and divided(x) > 1:
            return 1
        return 0

    assert traced(safe, 7, executor=executor, fuse=executor == "ray") == [0, 0, 0, 0, 1, 1, 1]


def test_images_in_branches(photos, device):
    @pipeline_def(batch_size=8, seed=1, enable_conditionals=True, executor="local")
    def graph(branching):
        files, _ = fn.readers.file(file_root=photos)
        coin, images = fn.random.coin_flip(), fn.decoders.image(files, device="mixed" if device == "gpu" else "cpu")
        if not branching:
            images = fn.flip(images, horizontal=coin)
        elif coin:
            images = fn.flip(images)
        return fn.resize(images, size=[9, 9])

    assert stream_bytes(graph(True)) == stream_bytes(graph(False))


def test_a_samples_draws_ignore_which_branch_its_neighbours_took():
    def noisy(x):
        return fn.random.uniform() if x % 3 else 0.0

    assert traced(noisy, seed=1) == traced(noisy, seed=1, batch_size=1)


def one_sided(x):
    if x:
        y = x
    return y + 1


def escaping(x):
    kept = []
    if x:
        kept.append(x + 1)
    return kept[0]


def breaking(x):
    for _ in range(3):
        if x:
            break
    return x


def mixed_types(x):
    return x if x else 0.5


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (one_sided, GraphError, r"(?s)`y` gets a value in only one branch.*return y \+ 1"),
        (escaping, GraphError, "made inside a branch"),
        (breaking, GraphError, "cannot leave a branch"),
        (mixed_types, OperatorError, "(?s)one branch gives 0-D int32.*test_conditionals.py"),
    ],
)
def test_mistakes_are_explained(function, error, message):
    with pytest.raises(error, match=message):
        traced(function)


def test_operators_fuse_inside_a_branch(photos):
    @pipeline_def(batch_size=6, seed=0, executor="local", enable_conditionals=True)
    def define():
        files, labels = fn.readers.file(file_root=photos, random_shuffle=True)
        if labels:
            images = fn.flip(fn.resize(fn.decoders.image(files), size=[9, 9]), horizontal=fn.random.coin_flip())
        else:
            images = fn.crop(fn.decoders.image(files), crop=[9, 9])
        return images

    assert define().explain().count("(fused)") == 2
    assert stream_bytes(define()) == stream_bytes(define(fuse=False))
