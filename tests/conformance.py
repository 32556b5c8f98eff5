"""Compare any graph with DALI's, and check that a sample's bytes do not depend on its batch."""

import functools

import numpy as np
from dali_oracle import dali
from helpers import assert_same, numbers, samples

import raypipe


def ragged(*shapes, dtype=np.float32, low=0, high=100):
    rng = np.random.default_rng(len(shapes))
    return [np.array(rng.uniform(low, high, shape), dtype) for shape in shapes]


def use(name, count=1, **arguments):
    """A graph of one operator on `count` inputs, and the further inputs that it needs.

    Arguments that are lists of arrays vary by sample, and strings that name a member of `types` are it.
    """
    varying = {k: v for k, v in arguments.items() if isinstance(v, list) and v and isinstance(v[0], np.ndarray)}

    def graph(library, *nodes):
        fixed = {k: getattr(library.types, v, v) if isinstance(v, str) else v for k, v in arguments.items()}
        operator = functools.reduce(getattr, name.split("."), library.fn)
        return operator(*nodes[:count], **fixed | dict(zip(varying, nodes[len(nodes) - len(varying) :], strict=True)))

    graph.varying = list(varying.values())
    return graph


def _as_tuple(result):
    return tuple(result) if isinstance(result, list | tuple) else (result,)


def theirs(graph, *inputs, layout=""):
    """For each output, its samples and its layout."""
    inputs = [*inputs, *getattr(graph, "varying", ())]

    @dali.pipeline_def(batch_size=len(inputs[0]), num_threads=1, device_id=None, seed=0)
    def pipeline():
        nodes = [dali.fn.external_source([x], layout="" if index else layout) for index, x in enumerate(inputs)]
        return _as_tuple(graph(dali, *nodes))

    return [([np.array(batch.at(i)) for i in range(len(batch))], batch.layout()) for batch in pipeline().run()]


def pipeline_on(graph, *inputs, layout="", device="cpu", keep=None, **settings):
    """The first input has `layout` and is on `device`. Only the rows in `keep` reach the graph."""
    inputs = [*inputs, *getattr(graph, "varying", ())]
    settings = {"batch_size": len(inputs[0]), "executor": "local", "seed": 0, "prefetch_bytes": 1, **settings}
    with raypipe.Pipeline(**settings) as pipe:
        index = numbers(len(inputs[0]))
        first, *others = (
            raypipe.fn.python_function(index, function=lambda i, x=x: x[i[0]], output_layouts="" if k else layout)
            for k, x in enumerate(inputs)
        )
        first = first.gpu() if device == "gpu" else first
        if keep is not None:
            raypipe.fn.filter(raypipe.fn.python_function(index, function=lambda i: int(i[0] in keep)))
        pipe.set_outputs(*_as_tuple(graph(raypipe, first, *others)))
    return pipe


def ours(graph, *inputs, **options):
    pipe = pipeline_on(graph, *inputs, **options)
    try:
        with pipe.iterator(num_epochs=1) as steps:
            return [(samples(batch), batch.layout()) for batch in next(steps)]
    finally:
        pipe.close()


def assert_like_dali(graph, *inputs, layout="", device="cpu", within=0.0, relative=0.0, whole_batch=False):
    """`within` is an absolute error, and `relative` one in units of the sample's largest value."""
    found = ours(graph, *inputs, layout=layout, device=device)
    for (actual, our_layout), (expected, their_layout) in zip(
        found, theirs(graph, *inputs, layout=layout), strict=True
    ):
        assert our_layout == their_layout
        for one, other in zip(actual, expected, strict=True):
            largest = abs(other[np.isfinite(other)].astype(float)).max(initial=0)
            np.testing.assert_allclose(one, other, rtol=0, atol=within + relative * largest, strict=True)
    if not whole_batch and len(inputs[0]) > 1:
        rest = ours(graph, *inputs, layout=layout, device=device, keep=range(1, len(inputs[0]), 2))
        for (whole, _), (part, _) in zip(found, rest, strict=True):
            assert_same(part, whole[1::2])


def assert_same_distribution(actual, expected):
    """By the Kolmogorov-Smirnov distance, for each coordinate."""
    actual, expected = (np.reshape(values, (len(values), -1)).round(5) for values in (actual, expected))
    for one, other in zip(np.sort(actual.T), np.sort(expected.T), strict=True):
        places = np.concatenate([one, other])
        distance = abs(one.searchsorted(places, "right") / len(one) - other.searchsorted(places, "right") / len(other))
        assert distance.max() < 2.2 * np.sqrt(1 / len(one) + 1 / len(other))
