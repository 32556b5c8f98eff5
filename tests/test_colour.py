"""Colour, tables, filters and noise, beside DALI."""

import numpy as np
import pytest
from dali_oracle import IMAGES, as_type, compare, dali, in_layout, per_sample, with_dali
from helpers import assert_same, compute, samples

import raypipe
from raypipe import fn, types
from raypipe.errors import GraphError, OperatorError

FACTORS, ANGLES = per_sample(0, 0.6, 1, 1.9), per_sample(-30, 0, 100, 400)
LEVELS = [
    ("brightness", {"brightness": 1.3}),
    ("brightness", {"brightness": FACTORS, "brightness_shift": per_sample(0.5, 0.1, -0.2, 0)}),
    ("contrast", {"contrast": 1.4}),
    ("contrast", {"contrast": FACTORS, "contrast_center": per_sample(0, 50, 100, 200)}),
    ("brightness_contrast", {}),
    ("brightness_contrast", {"brightness": 0.8, "contrast": FACTORS, "brightness_shift": 0.1, "contrast_center": 90}),
]
TWISTS = [
    ("hue", {"hue": 40}),
    ("hue", {"hue": ANGLES, "image_type": "BGR"}),
    ("saturation", {"saturation": 0.3}),
    ("saturation", {"saturation": FACTORS}),
    ("hsv", {"hue": 200, "saturation": 1.2, "value": 0.7}),
    ("hsv", {"hue": ANGLES, "saturation": FACTORS, "value": FACTORS[::-1]}),
    ("color_twist", {}),
    ("color_twist", {"hue": 10, "saturation": 0.8, "contrast": 1.3, "brightness": 0.9}),
    ("color_twist", {"hue": ANGLES, "saturation": FACTORS, "contrast": FACTORS[::-1], "brightness": FACTORS}),
]


@pytest.mark.parametrize(("name", "arguments"), LEVELS + TWISTS, ids=str)
def test_colour(name, arguments, device):
    compare(name, IMAGES, arguments, device, most=1, mean=0.1)
    compare(name, IMAGES, {**arguments, "dtype": "FLOAT"}, device, "", most=1e-3)


@pytest.mark.parametrize(("name", "arguments"), [LEVELS[2], LEVELS[5], TWISTS[4], TWISTS[8]], ids=str)
def test_colour_with_other_types_and_layouts(name, arguments, device):
    compare(name, as_type(np.int16), arguments, device, most=1)
    compare(name, [image / np.float32(255) for image in IMAGES], {**arguments, "dtype": "FLOAT"}, device, most=1e-4)
    compare(name, IMAGES, {**arguments, "dtype": "INT32"}, device, most=32 if "brightness_shift" in arguments else 1)
    for layout in "FHWC", "DHWC":
        compare(name, in_layout(layout), arguments, device, layout, most=1)


SPACES = ["RGB", "BGR", "GRAY", "YCbCr"]


@pytest.mark.parametrize(("source", "target"), [(a, b) for a in SPACES for b in SPACES if a != b])
def test_color_space_conversion(source, target, device):
    inputs = [image[..., :1].copy() for image in IMAGES] if source == "GRAY" else IMAGES
    most = 0 if {source, target} == {"RGB", "BGR"} else 1
    compare("color_space_conversion", inputs, {"image_type": source, "output_type": target}, device, most=most)


def test_color_space_conversion_of_videos(device):
    arguments = {"image_type": "RGB", "output_type": "GRAY"}
    compare("color_space_conversion", in_layout("FHWC"), arguments, device, "FHWC", most=1)


@pytest.mark.parametrize("dtype", ["FLOAT", "UINT8", "INT64", "FLOAT16"])
@pytest.mark.parametrize("source", [np.uint8, np.int8, np.int32, np.uint64])
def test_lookup_table(source, dtype, device):
    inputs = [np.array(values).astype(source) for values in ([[0, 3, 5, 255, -1]], [[300], [70000], [2]], [[]])]
    arguments = {
        "keys": [0, 3, 2, 3, 300, 255],
        "values": [0.2, 9, 2.6, 300, -4, 1],
        "default_value": 7,
        "dtype": dtype,
    }
    compare("lookup_table", inputs, arguments, device, "HW")


@pytest.mark.parametrize("layout", ["HW", "HWC", "CHW", "FHW", "FHWC", "FCHW"])
def test_equalize(layout, device):
    inputs = [array // 3 + 20 for array in in_layout(layout)]
    compare("equalize", [*inputs, np.full_like(inputs[0], 9)], {}, device, layout)


@pytest.mark.parametrize(
    "arguments",
    [
        {"sigma": 1.2},
        {"window_size": 7},
        {"window_size": [1, 3]},
        {"sigma": [0.5, 3], "window_size": [0, 5]},
        {"sigma": 2, "dtype": "FLOAT"},
        {"sigma": 20},
        {"sigma": per_sample(0.1, 1, 2, 3)},
        {"window_size": per_sample([3, 5], [1, 1], [9, 3], [11, 11], dtype=np.int32), "sigma": 1.5},
    ],
    ids=str,
)
def test_gaussian_blur(arguments, device):
    compare("gaussian_blur", IMAGES, arguments, device, most=1, mean=0.01)


@pytest.mark.parametrize("layout", ["HW", "CHW", "FHWC", "FCHW", "DHWC", "FDHWC", "W", ""])
def test_gaussian_blur_other_layouts(layout, device):
    compare("gaussian_blur", in_layout(layout or "HWC"), {"sigma": 0.8}, device, layout, most=1, mean=0.01)


@pytest.mark.parametrize("dtype", [np.int16, np.int32, np.float32])
def test_gaussian_blur_other_types(dtype, device):
    compare("gaussian_blur", as_type(dtype), {"sigma": 0.8}, device, most=1, mean=0.01)


FILTERS = [np.random.default_rng(0).normal(0.1, 0.2, size).astype("f") for size in ((3, 3), (1, 4), (6, 1), (5, 2))]


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"mode": "valid"},
        {"anchor": [0, -1], "dtype": "FLOAT"},
        {"anchor": per_sample([2, 0], [0, 3], [5, 0], [1, 1], dtype=np.int32)},
        *({"border": border} for border in ("reflect_1001", "clamp", "constant")),
    ],
    ids=str,
)
def test_filter(arguments, device):
    for layout in "HWC", "FCHW":
        compare("experimental.filter", in_layout(layout), arguments, device, layout, most=1, others=[FILTERS])


def test_filter_with_a_fill_value(device):
    others = [FILTERS, per_sample(0, 9, 200, 255, dtype=np.uint8)]
    compare("experimental.filter", IMAGES, {"border": "constant"}, device, most=1, others=others)


@pytest.mark.parametrize("dtype", [np.uint8, np.int32, np.float32])
def test_noise_has_dalis_distribution(dtype, device):
    inputs, means, spreads = [np.full((101, 99), 100, dtype)] * 3, per_sample(0, -5, 140), per_sample(1, 20, 20)

    def graph(library):
        return lambda x, mean, stddev: library.fn.noise.gaussian(x, mean=mean, stddev=stddev)

    batch = compute(graph(raypipe), inputs, means, spreads, layout="HW", device=device)
    expected, layout = with_dali(graph(dali), inputs, means, spreads, layout="HW")
    assert batch.layout() == layout
    for ours, theirs, spread in zip(samples(batch), expected, spreads, strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        quantiles = [0.01, 0.1, 0.3, 0.5, 0.7, 0.9, 0.99]
        np.testing.assert_allclose(np.quantile(ours, quantiles), np.quantile(theirs, quantiles), atol=0.2 * spread)
        assert abs(np.corrcoef(ours.ravel()[1:], ours.ravel()[:-1])[0, 1]) < 0.04


def test_noise_belongs_to_the_sample(device):
    inputs = [np.zeros(999, np.float32)] * 3
    noise = samples(compute(fn.noise.gaussian, inputs, device=device))
    assert abs(np.corrcoef(noise)[np.triu_indices(3, 1)]).max() < 0.1
    assert_same(samples(compute(fn.noise.gaussian, inputs[:2], device=device)), noise[:2])
    np.testing.assert_allclose(noise, samples(compute(fn.noise.gaussian, inputs)), atol=1e-5)


@pytest.mark.parametrize(
    ("operator", "arguments", "inputs", "problem"),
    [
        (fn.hue, {}, [IMAGES[0][..., :2]], "2 channel.s., but must have 3"),
        (fn.hue, {}, [IMAGES[0].ravel()], "must be decoded first"),
        (fn.color_space_conversion, {"image_type": types.GRAY, "output_type": types.RGB}, IMAGES, "must have 1"),
        (fn.color_space_conversion, {"image_type": types.RGB, "output_type": types.ANY_DATA}, IMAGES, "GRAY, YCbCr"),
        (fn.color_space_conversion, {"image_type": types.RGB, "output_type": types.BGR}, as_type("f"), "be uint8"),
        (fn.equalize, {}, as_type(np.int16), "be uint8"),
        (fn.lookup_table, {"keys": [1], "values": [1, 2]}, IMAGES, "1 `keys` but 2 `values`"),
        (fn.lookup_table, {"keys": [65536], "values": [1]}, IMAGES, "from 0 to 65,535"),
        (fn.lookup_table, {}, as_type("f"), "must be integers"),
        (fn.gaussian_blur, {}, IMAGES, "positive `sigma`"),
        (fn.gaussian_blur, {"window_size": 4}, IMAGES, "odd `window_size`"),
        (fn.gaussian_blur, {"sigma": 1e9}, IMAGES, "at most 8,191"),
        (fn.gaussian_blur, {"sigma": np.nan}, IMAGES, "positive `sigma`"),
        (fn.gaussian_blur, {"sigma": 1}, per_sample(1), "no axis to filter"),
        (fn.experimental.filter, {"filter": np.ones(3)}, IMAGES, "must have 2 dimensions"),
        (fn.experimental.filter, {"filter": np.ones((3, 3)), "anchor": 3}, IMAGES, "outside a filter"),
        (fn.experimental.filter, {"filter": np.ones((40, 3)), "mode": "valid"}, IMAGES, "does not suit"),
        (fn.noise.gaussian, {"stddev": np.inf}, IMAGES, "must be finite"),
    ],
)
def test_bad_arguments(operator, arguments, inputs, problem):
    with pytest.raises((GraphError, OperatorError), match=problem):
        compute(lambda x: operator(x, **arguments), inputs)
