"""What holds for every image operator, whatever the batch."""

import numpy as np
import pytest
from helpers import assert_same, compute, numbers, photo, samples

from raypipe import Pipeline, fn, types
from raypipe.auto_aug.core import select

SIZES = [(1, 1), (23, 40), (2, 70), (31, 3), (40, 23), (9, 9)]
IMAGES = [photo(*size, seed=seed) for seed, size in enumerate(SIZES)]


def between(low, high):
    return fn.random.uniform(range=[low, high], seed=1)


OPERATORS = {
    "slice": lambda x: fn.slice(x, rel_start=between(-0.5, 0.5), shape=[9, 12], out_of_bounds_policy="reflect_101"),
    "crop": lambda x: fn.crop(x, crop=[12, 9], out_of_bounds_policy="pad", fill_values=[1, 2, 3]),
    "crop_mirror_normalize": lambda x: fn.crop_mirror_normalize(
        x, crop=[12, 9], out_of_bounds_policy="pad", fill_values=[1, 2, 3], pad_output=True
    ),
    "resize": lambda x: fn.resize(x, resize_x=between(2, 30), interp_type=types.INTERP_NN),
    "pad": lambda x: fn.pad(x, axis_names="HW", shape=1, align=8),
    "paste": lambda x: fn.paste(x, ratio=between(1, 2), fill_value=[1, 2, 3]),
    "erase": lambda x: fn.erase(x, anchor=[0.2, 0.2], shape=[0.5, 0.5], normalized=True, fill_value=between(0, 255)),
    "rotate": lambda x: fn.rotate(x, angle=between(-180, 180), fill_value=7),
    "warp_affine": lambda x: fn.warp_affine(x, fn.transforms.rotation(angle=between(0, 40)), inverse_map=False),
    "color_twist": lambda x: fn.color_twist(x, hue=between(0, 360), contrast=1.2),
    "brightness": lambda x: fn.brightness(x, brightness=between(0, 2), dtype=types.FLOAT16),
    "color_space_conversion": lambda x: fn.color_space_conversion(x, image_type=types.RGB, output_type=types.BGR),
    "gaussian_blur": lambda x: fn.gaussian_blur(x, sigma=between(0.1, 4), dtype=types.FLOAT),
    "filter": lambda x: fn.experimental.filter(x, np.ones((3, 4)) / 12, border="wrap"),
    "lookup_table": lambda x: fn.lookup_table(x, keys=range(0, 256, 2), values=range(128)),
    "equalize": fn.equalize,
    "noise": lambda x: fn.noise.gaussian(x, stddev=9, seed=2),
}


@pytest.mark.parametrize("name", OPERATORS)
def test_both_devices_agree_on_any_subset_of_rows(name, device):
    expected = samples(compute(OPERATORS[name], IMAGES, layout="HWC"))

    def in_three_parts(images):
        return select([OPERATORS[name]] * 3, numbers(len(IMAGES)) // 2 * 2 % 3, images)

    result = samples(compute(in_three_parts, IMAGES, layout="HWC", device=device))
    if name == "noise" and device == "gpu":  # its logarithm and sine are the GPU's own
        assert all(abs(ours.astype(int) - theirs).max() <= 1 for ours, theirs in zip(result, expected, strict=True))
    else:
        assert_same(result, expected)


@pytest.mark.parametrize("name", OPERATORS)
def test_the_input_is_left_alone(name, device):
    with Pipeline(len(IMAGES), executor="local") as pipe:
        images = fn.external_source([IMAGES], layout="HWC", device=device)
        pipe.set_outputs(OPERATORS[name](images), images)
    assert_same(samples(pipe.run()[1]), IMAGES)


@pytest.mark.filterwarnings("ignore::raypipe.errors.BadSampleWarning")
@pytest.mark.parametrize("name", OPERATORS)
def test_an_empty_image_does_not_disturb_its_neighbour(name, device):
    images = [np.zeros((0, 5, 3), np.uint8), IMAGES[1]]
    batch = compute(OPERATORS[name], images, layout="HWC", device=device, on_error="skip")
    assert_same(samples(batch)[-1:], samples(compute(OPERATORS[name], IMAGES[:2], layout="HWC", device=device))[1:])


@pytest.mark.parametrize("name", OPERATORS)
def test_launches_do_not_grow_with_the_batch(name, host_gpu, monkeypatch):
    def count(images):
        with Pipeline(len(images), 1, executor="local", seed=0) as pipe:
            source = fn.external_source([images], layout="HWC")
            pipe.set_outputs(OPERATORS[name](source.gpu()))
        calls.clear()
        assert len(list(pipe)) == 1
        return len(calls)

    # Every launch, copy and array operation of the stand-in asks for the stream.
    calls, original = [], host_gpu.get_current_stream
    monkeypatch.setattr(host_gpu, "get_current_stream", lambda *device: calls.append(1) or original(*device))
    assert 0 < count(IMAGES * 5) == count(IMAGES)


def test_large_batches_are_shared_between_threads():
    images = [photo(300, 400 + 9 * seed, seed) for seed in range(7)]

    def graph(x):
        return fn.equalize(fn.gaussian_blur(OPERATORS["paste"](OPERATORS["rotate"](x)), sigma=1))

    whole = samples(compute(graph, images, layout="HWC", num_threads=4))
    assert_same(samples(compute(graph, images[:1], layout="HWC", num_threads=1)), whole[:1])
    assert_same(samples(compute(graph, images, layout="HWC", num_threads=1)), whole)
