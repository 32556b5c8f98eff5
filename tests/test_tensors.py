import numpy as np
import pytest
from conformance import assert_like_dali, ours, pipeline_on, ragged, use
from dali_oracle import per_sample
from helpers import assert_same, samples

import raypipe
from raypipe import Pipeline, fn, types
from raypipe.errors import BadSampleWarning, GraphError, OperatorError

BYTES = ragged((4, 6, 3), (40, 2, 3), (0, 6, 3), (70, 34, 3), dtype=np.uint8, high=255)
FLOATS = ragged((4, 6, 3), (40, 2, 3), (1, 6, 3), (70, 34, 3), low=-20)
THIN = ragged((1, 5, 1), (1, 2, 1), (1, 1, 1), (1, 0, 1))
SCALARS = per_sample(2, 0, 7, -1, dtype=np.int32)


def integers(*values):
    return per_sample(*values, dtype=np.int32)


def cases(*rows):
    return pytest.mark.parametrize(
        ("name", "inputs", "arguments"), rows, ids=[f"{r[0]}-{','.join(r[2])}" for r in rows]
    )


@cases(
    ("reshape", BYTES, {"shape": [-1, 2, 3]}),
    ("reshape", BYTES, {"shape": [-1, 3], "layout": "NC"}),
    ("reshape", FLOATS, {"shape": integers([8, 9, 1], [-1, 1, 2], [3, 3, 2], [70, -1, 1])}),
    ("reshape", FLOATS, {"rel_shape": [1, 0.5, 2]}),
    ("reshape", FLOATS, {"rel_shape": [1, 0.5, 1, -1], "layout": "ABCD"}),
    ("reshape", FLOATS, {"rel_shape": per_sample(*[[1, 0.5, -1], [1, -1, 0.34]] * 2)}),
    ("reshape", FLOATS, {"src_dims": [2, 0, 1]}),
    ("reshape", FLOATS, {"src_dims": [-1, 1, 0], "rel_shape": [-1, 0.5, 2]}),
    ("reshape", FLOATS, {"layout": "ABC"}),
    ("reshape", FLOATS, {"layout": ""}),
    ("reinterpret", FLOATS, {"dtype": "UINT8"}),
    ("reinterpret", FLOATS, {"dtype": "INT32"}),
    ("reinterpret", FLOATS, {"dtype": "INT16", "src_dims": [1, 0, 2]}),
    ("reinterpret", BYTES, {"dtype": "UINT16", "shape": [-1, 3], "layout": "NC"}),
    ("squeeze", THIN, {"axes": [0, 2]}),
    ("squeeze", THIN, {"axis_names": "C"}),
    ("expand_dims", BYTES, {"axes": [4, 0], "new_axis_names": "AB"}),
    ("expand_dims", BYTES, {"axes": 1}),
    ("transpose", BYTES, {"perm": [2, 0, 1]}),
    ("transpose", BYTES, {"perm": [0, 1, 2]}),
    ("transpose", FLOATS, {}),
    ("transpose", FLOATS, {"perm": [1, 0, 2], "transpose_layout": False}),
    ("transpose", ragged((3, 20, 9), (3, 1, 1), (3, 70, 80)), {"perm": [1, 2, 0], "output_layout": "XYZ"}),
    ("one_hot", ragged((2, 3, 2), (5, 1, 2), dtype=np.int16, low=-2, high=6), {"num_classes": 4, "axis_name": "O"}),
    ("one_hot", ragged((2, 3, 2), (5, 1, 2), high=4), {"num_classes": 4, "axis": 1, "dtype": "UINT8"}),
    ("one_hot", integers([[[2]]], [[[0]]]), {"num_classes": 3, "on_value": 0.9, "off_value": 0.05}),
    ("one_hot", integers([[[2]]], [[[0]]]), {"num_classes": 3, "axis": -1}),
    ("shapes", BYTES, {"dtype": "FLOAT"}),
    ("zeros_like", BYTES, {}),
    ("ones_like", BYTES, {"dtype": "FLOAT"}),
)
def test_operators_that_only_move_data(name, inputs, arguments, device):
    assert_like_dali(use(name, **arguments), inputs, layout="HWC", device=device)


@pytest.mark.parametrize(
    "graph",
    [
        lambda lib, x, k: lib.fn.reshape(x, lib.fn.stack(x.shape()[1], x.shape()[0], x.shape()[2])),
        lambda lib, x, k: lib.fn.cat(x, x[:3], x),
        lambda lib, x, k: lib.fn.cat(x, x[:, 1:], axis_name="W"),
        lambda lib, x, k: lib.fn.cat(x, x[:, :, :1], axis=-1),
        lambda lib, x, k: lib.fn.cat(x),
        lambda lib, x, k: lib.fn.stack(x, x * 2, x),
        lambda lib, x, k: lib.fn.stack(x, x * 2, axis=-1, axis_name="Q"),
        lambda lib, x, k: lib.fn.stack(x, x * 2, axis=1, axis_name="Q"),
        lambda lib, x, k: lib.fn.stack(k, k + 1, axis_name="Q"),
        lambda lib, x, k: lib.fn.one_hot(k, num_classes=5),
        lambda lib, x, k: (x.shape(), k.shape(dtype=lib.types.INT32)),
        lambda lib, x, k: lib.fn.cast_like(x, k),
        lambda lib, x, k: (lib.fn.zeros(shape=[2, 3], layout="AB"), lib.fn.ones(shape=k + 1, dtype=lib.types.UINT8)),
        lambda lib, x, k: (lib.fn.full(k, shape=[2, 3]), lib.fn.full_like(x, np.float32([1, 2, 3]))),
        lambda lib, x, k: lib.fn.cast(x, dtype=lib.types.UINT8) * lib.types.Constant(7, lib.types.UINT8),
        lambda lib, x, k: k * lib.types.Constant(3).float32() + lib.types.Constant(1),
        lambda lib, x, k: lib.types.Constant([1.6, 300], dtype=lib.types.UINT8, shape=[2, 1], layout="AB"),
        lambda lib, x, k: (lib.types.Constant(2.5, shape=[2, 2]), lib.types.Constant(np.arange(3))),
        lambda lib, x, k: (lib.fn.constant(idata=[3]), lib.fn.constant(fdata=[1, 2, 3, 4], shape=[2, 2])),
    ],
)
def test_graphs_of_several_nodes(graph, device):
    assert_like_dali(graph, FLOATS, SCALARS, layout="HWC", device=device)


def test_per_sample_arguments_that_dali_declares_but_does_not_take(device):
    ((reshaped, _),) = ours(use("reshape", src_dims=integers([2, 0, 1], [1, 0, 2])), FLOATS[:2], device=device)
    assert [x.shape for x in reshaped] == [(3, 4, 6), (2, 40, 3)]
    ((squeezed, layout),) = ours(use("squeeze", axes=integers(0, 2, 1, 0)), THIN, layout="HWC", device=device)
    assert ([x.shape for x in squeezed], layout) == ([(5, 1), (1, 2), (1, 1), (0, 1)], "")
    ((shifted, _),) = ours(use("normalize", mean=SCALARS, stddev=1.0), FLOATS, device=device)
    assert_same(shifted, [x - np.float32(k) for x, k in zip(FLOATS, SCALARS, strict=True)])


@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.int64])
def test_transposing_matrices(dtype):
    inputs = ragged((8, 8), (9, 17), (70, 41), (16, 7), (33, 200), dtype=dtype)
    assert_same(ours(use("transpose"), inputs)[0][0], [x.T for x in inputs])


def test_transposing_many_dimensions(device):
    inputs = ragged((2, 3, 4, 5, 2), (3, 1, 2, 18, 1), dtype=np.int64)
    assert_like_dali(use("transpose", perm=[3, 1, 4, 0, 2]), inputs, device=device)


AXES = [{}, {"axes": 0}, {"axes": [-1], "keep_dims": True}, {"axis_names": "HW"}, {"axes": [0, 2]}, {"axes": []}]


@pytest.mark.parametrize("axes", AXES, ids=str)
@pytest.mark.parametrize("inputs", [BYTES, FLOATS], ids=["bytes", "floats"])
def test_reductions(inputs, axes, device):
    def graph(library, x):
        names = "sum", "min", "max", "mean", "mean_square", "rms"
        results = [getattr(library.fn.reductions, name)(x, **axes) for name in names]
        spreads = library.fn.reductions.variance, library.fn.reductions.std_dev
        return *results, *(spread(x, results[3], **axes) for spread in spreads)

    assert_like_dali(graph, inputs, layout="HWC", device=device, relative=1e-5)


@pytest.mark.parametrize(
    "graph",
    [
        lambda lib, x: lib.fn.reductions.sum(x, dtype=lib.types.UINT8),
        lambda lib, x: lib.fn.reductions.sum(x, axes=1, dtype=lib.types.FLOAT),
        lambda lib, x: lib.fn.reductions.std_dev(x, 100.0, ddof=2),
    ],
)
def test_reductions_types_and_degrees_of_freedom(graph):
    assert_like_dali(graph, BYTES[:2], relative=1e-6)


def test_reductions_that_dali_lacks(device):
    huge = [np.array([2**63 + 1, 5], np.uint64), np.array([7], np.uint64)]
    assert_same(ours(use("reductions.sum"), huge, device=device)[0][0], [x.sum() for x in huge])
    for dtype in bool, np.float16:
        inputs = [(x > 90).astype(dtype) for x in FLOATS]
        assert_same(ours(use("reductions.max", axes=2), inputs, device=device)[0][0], [x.max(2) for x in inputs])
    rounded = ours(use("reductions.mean", dtype="UINT8"), [np.uint8([200, 255])], device=device)
    assert rounded[0][0] == [228]


CHANNEL_VALUES = per_sample(*([[[k + 1, 20, 3]]] for k in range(4)))


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"axes": [0, 1]},
        {"axes": [2], "ddof": 1},
        {"axes": [0, 2], "epsilon": 30.0},
        {"axis_names": "H", "scale": 2.0, "shift": -1.0},
        {"axis_names": "W", "ddof": 2},
        {"mean": 10.0},
        {"stddev": 4.0, "epsilon": 9.0, "axes": [1]},
        {"mean": CHANNEL_VALUES},
        {"mean": 1.0, "stddev": CHANNEL_VALUES},
        {"mean": [x[:, :, :1].copy() for x in CHANNEL_VALUES], "stddev": per_sample(*[[[[4]]], [[[2]]]] * 2)},
        {"batch": True},
        {"batch": True, "axes": [0, 1], "ddof": 1},
        {"dtype": "UINT8", "scale": 64.0, "shift": 128.0},
    ],
    ids=",".join,
)
def test_normalize(arguments, device):
    tolerance = {"within": 1} if "dtype" in arguments else {"relative": 1e-4}
    for inputs in FLOATS, [abs(x).astype(np.uint8) for x in FLOATS]:
        graph, whole_batch = use("normalize", **arguments), "batch" in arguments
        assert_like_dali(graph, inputs, layout="HWC", device=device, whole_batch=whole_batch, **tolerance)


def test_normalize_passes_empty_and_constant_samples(device):
    inputs = [np.zeros((0, 4), np.float32), np.full((3, 4), 0.1, np.float32)]
    assert_same(ours(use("normalize", axes=0, shift=2), inputs, device=device)[0][0], [x * 0 + 2 for x in inputs])


def test_large_samples_give_the_same_bytes_on_any_number_of_threads():
    def graph(_, x):
        return fn.normalize(x, axes=[0, 1]), fn.transpose(x), fn.reductions.sum(x, axes=1)

    inputs = ragged((500, 400, 3), (400, 500, 3), (300, 600, 3), (7, 9, 3))
    one, four = (ours(graph, inputs, num_threads=count) for count in (1, 4))
    for (actual, _), (expected, _) in zip(one, four, strict=True):
        assert_same(actual, expected)
    assert_same(four[1][0], [x.T for x in inputs])


@pytest.mark.parametrize("indices", [[2, 0, 0, 3], integers(1, 3, 0, 2)])
def test_permute_batch(indices, device):
    assert_like_dali(use("permute_batch", indices=indices), BYTES, layout="HWC", device=device, whole_batch=True)


def test_a_sample_whose_partner_is_absent_stays_in_place():
    ((found, _),) = ours(use("permute_batch", indices=[1, 3, 3, 0]), SCALARS, keep=[0, 2, 3])
    assert found == [SCALARS[0], SCALARS[3], SCALARS[0]]


@pytest.mark.parametrize("allow_repetitions", [False, True])
@pytest.mark.parametrize("no_fixed_points", [False, True])
def test_batch_permutation(allow_repetitions, no_fixed_points):
    graph = use("batch_permutation", 0, allow_repetitions=allow_repetitions, no_fixed_points=no_fixed_points)
    pipe = pipeline_on(graph, SCALARS + SCALARS[:1], keep=[0, 1, 3, 4])
    draws = np.array([pipe.run()[0].as_array() for _ in range(400)])
    assert draws.dtype == np.int32
    assert (np.sort(draws) == [0, 1, 3, 4]).all() != allow_repetitions
    shares = (draws[:, :, None] == [0, 1, 3, 4]).mean(0)
    np.testing.assert_allclose(shares, (1 - np.eye(4)) / 3 if no_fixed_points else 0.25, atol=0.08)
    assert ours(graph, SCALARS[:1])[0][0] == [0]


@pytest.mark.parametrize(
    ("graph", "error", "message"),
    [
        (
            use("reshape", shape=[5, -1]),
            OperatorError,
            r"shape \[4, 6, 3\] cannot be seen as float32 of shape \[5, -1\]",
        ),
        (use("reshape", shape=[-1, -1]), OperatorError, "cannot be seen"),
        (use("reshape", shape=[1 << 32, 1 << 32, -1]), OperatorError, "cannot be seen"),
        (use("reshape", shape=[2.5]), GraphError, "whole numbers"),
        (use("reshape", shape=[2], rel_shape=[1]), GraphError, "cannot be given together"),
        (use("reshape", rel_shape=[1, 1, 1, 1]), OperatorError, "4 factor"),
        (use("reshape", src_dims=[3]), OperatorError, "do not have the axes"),
        (use("reshape", layout="AB"), OperatorError, "does not fit"),
        (use("reinterpret", dtype="FLOAT64"), OperatorError, "cannot be seen as float64"),
        (use("squeeze", axes=[1]), OperatorError, "72 elements would become 12"),
        (use("expand_dims", axes=[0, 0]), OperatorError, "twice"),
        (use("expand_dims", axes=0, new_axis_names="F"), OperatorError, "only if the input has a layout"),
        (use("transpose", perm=[0, 0, 1]), GraphError, "each axis once"),
        (use("transpose", perm=[1, 0]), OperatorError, "2 axes"),
        (use("reductions.sum", axis_names="Q"), OperatorError, "does not have the axes 'Q'"),
        (use("normalize", mean=[1, 2]), OperatorError, r"`mean` has the shape \[2\]"),
        (use("normalize", batch=True, axes=0), OperatorError, "must agree"),
        (use("one_hot", num_classes=1 << 30), OperatorError, "limit of 2 GiB"),
        (use("zeros", 0, shape=[1 << 40, 1 << 40]), OperatorError, "limit of 2 GiB"),
        (use("ones", 0, shape=[-1]), OperatorError, "not a shape"),
        (use("constant", 0, value=0, shape=[1 << 40]), GraphError, "limit of 2 GiB"),
        (use("permute_batch", indices=[0, 1, 2, 4]), OperatorError, "has no sample 4"),
        (use("permute_batch", indices=[0]), OperatorError, "1 value"),
        (lambda _, x: fn.cat(x, x[:, :1]), OperatorError, r"shape \[4, 1, 3\] where the first needs \[4, 6, 3\]"),
        (lambda _, x: fn.stack(x, x[1:]), OperatorError, "the first has"),
        (lambda _, x: fn.cat(x, x > 0), OperatorError, "agree in type"),
        (lambda _, x: fn.stack(), GraphError, "at least one"),
    ],
)
def test_bad_arguments(graph, error, message):
    with pytest.raises(error, match=message):
        ours(graph, FLOATS)


def test_a_sample_of_the_wrong_size_can_be_skipped():
    with pytest.warns(BadSampleWarning):
        ((found, _),) = ours(use("reshape", shape=[-1, 9]), FLOATS, on_error="skip")
    assert_same(found, [FLOATS[0].reshape(-1, 9), FLOATS[2].reshape(-1, 9)])


def test_views_are_delivered_in_memory_of_their_own():
    pipe = pipeline_on(lambda _, x: (x, fn.reshape(x, shape=[-1]), fn.transpose(x, perm=[0, 1, 2])), FLOATS)
    first, *others = pipe.run()
    first.at(0)[:] = 0
    assert_same([batch.at(0).ravel() for batch in others], [FLOATS[0].ravel()] * 2)


def test_they_survive_serialization():
    @raypipe.pipeline_def(batch_size=3, seed=1, executor="local")
    def graph():
        x = fn.random.normal(shape=[4, 3]) * types.Constant(2, types.FLOAT64)
        x = fn.cat(x, fn.cast_like(types.Constant(1, shape=[1, 3]), x))
        return fn.normalize(fn.transpose(x)[:, 1:], axes=[1])

    assert_same(samples(Pipeline.deserialize(graph().serialize()).run()[0]), samples(graph().run()[0]))
