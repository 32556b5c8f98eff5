import itertools
import operator

import conformance
import numpy as np
import pytest
from conformance import ragged
from dali_oracle import dali, with_dali
from helpers import assert_same, compute, samples

from raypipe import fn, math
from raypipe.errors import OperatorError

TYPES = [np.bool_, np.uint8, np.int8, np.uint32, np.int32, np.uint64, np.int64, np.float32, np.float64]
BINARY = "add sub mul truediv floordiv mod pow and_ or_ xor lshift rshift lt le gt ge eq ne min max fpow atan2"
UNARY = (
    "abs fabs floor ceil sqrt rsqrt cbrt exp log log2 log10 sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh"
)


def assert_like_dali(build, *inputs, device="cpu", layout=""):
    try:
        expected, expected_layout = with_dali(lambda *nodes: build(dali.math, *nodes), *inputs, layout=layout)
    except RuntimeError:
        with pytest.raises(OperatorError):
            compute(lambda *nodes: build(math, *nodes), *inputs)
        return
    batch = compute(lambda *nodes: build(math, *nodes), *inputs, device=device, layout=layout)
    assert batch.layout() == expected_layout
    for ours, theirs in zip(samples(batch), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-5, strict=True)


@pytest.mark.parametrize("name", BINARY.split())
def test_binary_functions_follow_dalis_type_rules(name):
    for left, right in itertools.product(TYPES, repeat=2):
        if name == "mod" and np.float32 in (left, right) and left != right:
            continue  # DALI widens some of these, against its own rules
        values = [-7, 0, 2, 5] if np.dtype(left).kind in "if" else [0, 2, 5, 9]
        inputs = [np.array(values).astype(left)], [np.array([2, 3, 1, 2]).astype(right)]
        assert_like_dali(lambda library, a, b: (getattr(operator, name, None) or getattr(library, name))(a, b), *inputs)


@pytest.mark.parametrize("name", UNARY.split())
def test_unary_functions(name):
    for values in np.array([0.3, -0.6, 1.5], np.float32), np.array([1, 2], np.int64), np.array([0.5]):
        assert_like_dali(lambda library, x: getattr(library, name)(x), [values])


RAGGED = [np.arange(size * 6, dtype=np.uint8).reshape(size, 2, 3) for size in (2, 4, 3)]
SCALARS = [np.array(value, np.int32) for value in (1, 0, -1)]


@pytest.mark.parametrize(
    "expression",
    [
        lambda library, x, k: 255 - x / 2,
        lambda library, x, k: -(x * k) + x,
        lambda library, x, k: (x - np.array([1.0, 2.0, 3.0])) * [2, 3, 4],
        lambda library, x, k: library.clamp(x, 3, 9.5),
        lambda library, x, k: (x > 3) & (k == 1),
        lambda library, x, k: x[1],
        lambda library, x, k: x[::-1, :, 1:],
        lambda library, x, k: x[k, 0, -1],
        lambda library, x, k: x[k:],
    ],
)
def test_broadcasting_and_indexing(expression, device):
    assert_like_dali(expression, RAGGED, SCALARS, device=device, layout="HWC")
    assert_like_dali(expression, RAGGED[:1] * 3, SCALARS, device=device, layout="HWC")


def test_indexing_that_dali_lacks():
    assert_same(samples(compute(lambda x: x[None, ..., 1], RAGGED)), [x[None, ..., 1] for x in RAGGED])
    assert compute(lambda x: x[..., 1], RAGGED, layout="HWC").layout() == "HW"
    with pytest.raises(OperatorError, match=r"(?s)index 3 is out of bounds.*x\[3\]"):
        compute(lambda x: x[3], RAGGED)


LARGE = ragged((9, 5, 3), (1, 2, 3), (90, 31, 3), (300, 310, 3), low=-300, high=300)
FACTORS = ragged((), (), (), (), low=1, high=3)


@pytest.mark.parametrize(
    "expression",
    [
        lambda library, x, k: (x * k, k - x, x / k, k / x, x - x * x),
        lambda library, x, k: (x - np.float32([1, 2, 3]), x[0, 0] / x, x + x[:, :1], x[:, :1] * x[:1, :, 1:2]),
        lambda library, x, k: (library.math.clamp(x, -k, k), library.math.min(x, 0), x > k),
        lambda library, x, k: (library.fn.cast(x, dtype=library.types.INT16), library.fn.cast_like(x, x.shape())),
        lambda library, x, k: (y := library.fn.cast(x, dtype=library.types.UINT8), y / 255, y + y, y > -1),
    ],
)
def test_large_samples_give_what_small_ones_do(expression, device):
    conformance.assert_like_dali(expression, LARGE, FACTORS, device=device)
    whole, small = (conformance.ours(expression, LARGE[:end], FACTORS[:end], device=device) for end in (4, 2))
    for (together, _), (alone, _) in zip(whole, small, strict=True):
        assert_same(alone, together[:2])


@pytest.mark.parametrize("count", [1, 1000])
def test_cast_rounds_and_clamps(count):
    values = np.tile(np.float32([0.49999997, 0.5, -0.5, 2.5, -2.5, 1e9, -np.inf, np.nan]), count)
    found = compute(lambda x: fn.cast(x, dtype=np.int8), [values]).at(0)
    assert found.tolist() == [0, 1, -1, 3, -3, 127, -128, 0] * count


def test_slices_are_numpys():
    bounds = None, -9, -2, 0, 1, 3, 1 << 70
    slices = list(itertools.starmap(slice, itertools.product(bounds, bounds, (None, 2, -1, -3))))
    outputs = conformance.ours(lambda _, x: [x[index] for index in slices], RAGGED)
    for index, (found, _) in zip(slices, outputs, strict=True):
        assert_same(found, [x[index] for x in RAGGED])


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        (lambda x, k: x + x[:3, :, :2], "do not broadcast"),
        (lambda x, k: x[::k], "step cannot be zero"),
        (lambda x, k: x[0, 0, 0, 0], "4 indices for 3"),
        (lambda x, k: fn.zeros(shape=[1 << 16, 1]) + fn.zeros(shape=[1 << 16]), "limit of 2 GiB"),
    ],
)
def test_bad_expressions(expression, message):
    with pytest.raises(OperatorError, match=message):
        compute(expression, RAGGED, SCALARS)


def test_a_ragged_batch_takes_the_same_launches_whatever_its_size(host_gpu, monkeypatch):
    def graph(_, x, k):
        x = fn.normalize(fn.cat(x * k, x[1:] / 2), axes=[0, 1]) - fn.reductions.max(x, axes=0)
        signal = fn.audio_resample(fn.preemphasis_filter(fn.reshape(fn.transpose(x), shape=[-1])), scale=2)
        x = fn.mfcc(fn.to_decibels(fn.mel_filter_bank(fn.spectrogram(signal, window_length=16), nfilter=4)))
        return fn.permute_batch(fn.one_hot(x, num_classes=2, axis=0), indices=fn.batch_permutation())

    queued, enqueue = [], host_gpu.Stream.enqueue
    monkeypatch.setattr(host_gpu.Stream, "enqueue", lambda stream, work: (queued.append(1), enqueue(stream, work)))
    counts = []
    for copies in 1, 10:
        conformance.ours(graph, RAGGED * copies, FACTORS[:3] * copies, device="gpu")
        counts.append(len(queued) - sum(counts))
    assert counts[0] == counts[1] > 0
