import numpy as np
import pytest
from conformance import assert_same_distribution, ours, ragged, theirs, use
from dali_oracle import per_sample
from helpers import assert_same

from raypipe import fn
from raypipe.errors import GraphError, OperatorError

MANY = [4000]
ENTRIES = per_sample([3, 5], [1, 2, 9])


@pytest.mark.parametrize(
    ("name", "inputs", "arguments"),
    [
        ("normal", None, {}),
        ("normal", None, {"mean": 3.0, "stddev": 0.2, "dtype": "FLOAT64"}),
        ("normal", None, {"mean": per_sample(0, 250), "stddev": per_sample(2, 9), "dtype": "UINT8"}),
        ("beta", None, {}),
        ("beta", None, {"alpha": 0.2, "beta": 0.2}),
        ("beta", None, {"alpha": per_sample(0.5, 30), "beta": per_sample(3, 0.7), "dtype": "FLOAT64"}),
        ("beta", None, {"alpha": per_sample(2, 0.01), "beta": per_sample(5, 0.03)}),
        ("uniform", None, {"range": per_sample([0, 1], [-9, 3])}),
        ("uniform", None, {"values": ENTRIES, "dtype": "INT16"}),
        ("coin_flip", None, {"probability": per_sample(0.1, 1), "dtype": "BOOL"}),
        ("choice", per_sample(3, 40, dtype=np.int16), {}),
        ("choice", per_sample(3, 3, dtype=np.int32), {"p": [0.2, 0, 0.8]}),
        ("choice", ENTRIES, {}),
        ("choice", ENTRIES, {"p": per_sample([0.9, 0.1], [0.25, 0.5, 0.25])}),
        ("choice", ragged((3, 2), (5, 1)), {}),
    ],
)
def test_the_distributions_are_dalis(name, inputs, arguments):
    graph = use(f"random.{name}", int(bool(inputs)), shape=MANY, **arguments)
    inputs = inputs or ENTRIES
    ((actual, _),), ((expected, _),) = ours(graph, inputs), theirs(graph, inputs)
    for one, other in zip(actual, expected, strict=True):
        assert (one.shape, one.dtype) == (other.shape, other.dtype)
        assert_same_distribution(one.astype(float), other.astype(float))
    assert_same(ours(graph, inputs, keep=[1])[0][0], actual[1:])


def test_shapes_come_from_an_argument_or_an_input(device):
    def graph(_, like, shape):
        shaped = fn.random.normal(like), fn.random.beta(like.cpu()), fn.random.choice(4, like.cpu())
        return *shaped, fn.random.normal(shape=shape, device=device), fn.random.beta(), fn.random.choice([1, 2])

    like = ragged((2, 3), (0, 1))
    outputs = ours(graph, like, [np.array(x.shape) for x in like], device=device)
    assert [[x.shape for x in values] for values, _ in outputs] == [[(2, 3), (0, 1)]] * 4 + [[(), ()]] * 2


def test_neighbouring_normal_numbers_are_unrelated():
    ((values, _),) = ours(lambda *_: fn.random.normal(shape=[20000]), ENTRIES)
    assert abs(np.corrcoef([values[0][1:], values[0][:-1], values[1][1:]]) - np.eye(3)).max() < 0.03
    assert 3.5 < abs(np.array(values)).max() < 6


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: fn.random.normal(stddev=-1), OperatorError, "not a standard deviation"),
        (lambda: fn.random.normal(shape=[1 << 20, 1 << 20]), OperatorError, "limit of 2 GiB"),
        (lambda: fn.random.beta(alpha=0), OperatorError, "must be positive"),
        (lambda: fn.random.beta(beta=np.nan), OperatorError, "must be positive"),
        (lambda: fn.random.beta(dtype=np.int32), GraphError, "FLOAT, FLOAT64"),
        (lambda: fn.random.choice(0), OperatorError, "nothing to choose"),
        (lambda: fn.random.choice(2.5), OperatorError, "must be an integer"),
        (lambda: fn.random.choice(2, p=[1]), OperatorError, r"1 value\(s\) for 2 entries"),
        (lambda: fn.random.choice(2, p=[1, 1]), OperatorError, "add up to 1"),
        (lambda: fn.random.choice(2, p=[2, -1]), OperatorError, "negative"),
    ],
)
def test_bad_arguments(make, error, message):
    with pytest.raises(error, match=message):
        ours(lambda *_: make(), ENTRIES)
