"""Each case is built with both libraries. DALI runs on the CPU, and raypipe on each device."""

import numpy as np
import pytest
from dali_oracle import IMAGES, STACKS, compare, dali, in_layout, per_sample, with_dali
from helpers import MEAN, STD, assert_same, compute, encode, samples

import raypipe

FILES = [np.frombuffer(encode(image, subsampling=i % 3), np.uint8) for i, image in enumerate(IMAGES)]


FILTERS = ["INTERP_LINEAR", "INTERP_TRIANGULAR", "INTERP_CUBIC", "INTERP_LANCZOS3", "INTERP_GAUSSIAN"]


@pytest.mark.parametrize(
    "arguments",
    [
        {"size": [32, 48]},
        {"size": [150, 131]},
        {"size": 40},
        {"size": [30.4, 0]},
        {"size": [-30, 41]},
        {"resize_x": 33},
        {"resize_x": -33, "resize_y": 20},
        {"resize_y": 25, "mode": "stretch"},
        {"resize_y": 60, "max_size": 80},
        {"resize_shorter": 31},
        {"resize_shorter": 31, "subpixel_scale": False},
        {"resize_shorter": 60, "max_size": 90},
        {"resize_longer": 45},
        {"size": [30, 50], "mode": "not_larger"},
        {"size": [30, 50], "mode": "not_smaller"},
        {"size": [30, 0], "mode": "not_larger"},
        {"size": [30, 50], "mode": "not_smaller", "max_size": [40, 70]},
        {"size": [20, 20], "roi_start": [3.5, 4], "roi_end": [30, 40.25]},
        {"size": [17, 20], "roi_start": [0.9, 0.1], "roi_end": [0.2, 0.7], "roi_relative": True},
        {"size": [20, 20], "roi_start": [-5, -5], "roi_end": [100, 130]},
        {"size": [20, 100], "antialias": False},
        {"size": [20, 100], "dtype": "FLOAT"},
        {"size": [20, 150], "min_filter": "INTERP_CUBIC", "mag_filter": "INTERP_LANCZOS3"},
        *({"size": size, "interp_type": kind} for kind in FILTERS for size in ([23, 29], [101, 143])),
        {"size": per_sample([10, 20], [33, 7], [64, 64], [80, 31])},
        {"resize_shorter": per_sample(10, 20.5, 30, 70)},
        {"resize_x": per_sample(10, 20, 30, 70), "resize_y": 24},
        {"size": [9, 9], "roi_start": per_sample([0, 0], [1, 2], [3, 4], [5, 6]), "roi_end": [30, 30]},
    ],
    ids=str,
)
def test_resize(arguments, device):
    compare("resize", IMAGES, arguments, device, most=2, mean=0.1)


def test_resize_with_nearest_neighbour(device):
    compare("resize", IMAGES, {"size": [32, 128], "interp_type": "INTERP_NN"}, device)


CROPS = [
    {"crop": [20, 31]},
    {"crop": [20.9, 0]},
    {"crop_h": 21, "crop_w": 30, "crop_pos_x": 0.3, "crop_pos_y": 1.0},
    {"crop": [21, 30], "rounding": "truncate"},
    {"crop": per_sample([10, 20], [33, 7], [64, 64], [1, 31]), "crop_pos_x": per_sample(0, 0.25, 0.5, 1)},
    {
        "crop_h": per_sample(5, 6, 7, 8),
        "crop_w": per_sample(9, 8, 7, 6),
        "crop_pos_y": per_sample(0, 0.1, 1, 1),
    },
]
OUT_OF_BOUNDS = [
    {"crop": [60, 61], "out_of_bounds_policy": "pad"},
    {"crop": [60, 61], "out_of_bounds_policy": "pad", "fill_values": [1, 2, 3], "crop_pos_x": 0.2},
    {"crop": [60, 61], "out_of_bounds_policy": "trim_to_shape"},
    {"crop": [60, 61], "out_of_bounds_policy": "constant", "fill_values": [2.6, -1, 100]},
]
BORDERS = ["edge", "clamp", "reflect", "reflect_1001", "reflect_101", "wrap"]


@pytest.mark.parametrize("arguments", [*CROPS, *OUT_OF_BOUNDS, {"crop": [9, 9], "dtype": "FLOAT"}], ids=str)
def test_crop(arguments, device):
    compare("crop", IMAGES, arguments, device)


@pytest.mark.parametrize("policy", BORDERS)
def test_crop_with_a_border(policy, device):
    compare("crop", IMAGES, {"crop": [200, 61], "crop_pos_y": 0.8, "out_of_bounds_policy": policy}, device)
    compare("crop", in_layout("CDHW"), {"crop": [8, 40, 61], "out_of_bounds_policy": policy}, device, "CDHW")


def test_crop_changes_the_type_before_it_pads(device):
    compare("crop", IMAGES, {**OUT_OF_BOUNDS[0], "fill_values": -0.5, "dtype": "FLOAT"}, device)
    compare("crop", [image * np.float32(1.3) - 9 for image in IMAGES], {"crop": [9, 9], "dtype": "UINT8"}, device)


MIRROR = per_sample(0, 1, 1, 0, dtype=np.int32)


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        *({**crop, "mirror": MIRROR, "mean": MEAN, "std": STD} for crop in CROPS + OUT_OF_BOUNDS),
        {"mean": MEAN, "std": STD, "output_layout": "HWC", "mirror": 1},
        {"mean": MEAN, "std": STD, "output_layout": "HWC", "pad_output": True},
        {"mean": 100.0, "std": 3.0, "scale": 2.0, "shift": 5.0, "pad_output": True},
        {
            "mean": per_sample([1, 2, 3], [4, 5, 6], [7, 8, 9], [0, 0, 0]),
            "std": per_sample([1], [2], [3], [4]),
        },
        {"output_layout": "WHC"},
        {"output_layout": "CWH", "mean": MEAN},
    ],
    ids=str,
)
def test_crop_mirror_normalize(arguments, device):
    compare("crop_mirror_normalize", IMAGES, arguments, device, most=1e-4)


@pytest.mark.parametrize(("dtype", "most"), [("FLOAT16", 2e-3), ("INT8", 0), ("UINT8", 0)])
def test_crop_mirror_normalize_types(dtype, most, device):
    arguments = {"mean": MEAN, "std": STD} if dtype == "FLOAT16" else {"mean": 99.5, "std": 0.5, "shift": 0.5}
    compare("crop_mirror_normalize", IMAGES, {**arguments, "dtype": dtype}, device, most=most)


@pytest.mark.parametrize(
    "arguments", [{}, {"vertical": 1}, {"horizontal": 0, "vertical": 1}, {"horizontal": MIRROR}], ids=str
)
def test_flip(arguments, device):
    compare("flip", IMAGES, arguments, device)


@pytest.mark.parametrize("layout", ["CHW", "FHWC", "FCHW", "CFHW", "DHWC", "CDHW", "FDHWC", "FCDHW", "CFDHW"])
def test_other_layouts(layout, device):
    inputs, depth = in_layout(layout), [4] * ("D" in layout)
    compare("resize", inputs, {"size": [*depth, 20, 75]}, device, layout, most=1)
    if len(layout) < 5:  # DALI's limit
        compare("crop", inputs, {"crop": [*depth, 20, 31]}, device, layout)
        compare("crop", inputs, {**OUT_OF_BOUNDS[1], "crop": [*depth, 60, 61]}, device, layout)
    if not layout.startswith("CF"):  # DALI neither flips nor normalises these
        compare("flip", inputs, {"vertical": 1}, device, layout)
        for output_layout in "C" + layout.replace("C", ""), layout.replace("C", "") + "C":
            arguments = {"crop": [*depth, 20, 31], "mirror": 1, "mean": MEAN, "output_layout": output_layout}
            compare("crop_mirror_normalize", inputs, arguments, device, layout, most=1e-4)


@pytest.mark.parametrize("name", ["resize", "crop"])
def test_four_unnamed_axes(name, device):
    compare(name, STACKS, {"size": [20, 30]} if name == "resize" else {"crop": [2, 20, 30]}, device, "", most=1)


@pytest.mark.parametrize(
    "arguments",
    [
        {"resize_z": 3},
        {"resize_z": -9, "resize_x": 30},
        {"resize_z": per_sample(2, 3, 8, 5), "mode": "stretch"},
        {"size": [0, 30, 50], "dtype": "FLOAT"},
        {"resize_shorter": 4},
        {"size": [9, 30, 50], "mode": "not_larger", "interp_type": "INTERP_CUBIC"},
        {"size": [4, 20, 20], "roi_start": [1, 3.5, 4], "roi_end": [4, 30, 40.25]},
    ],
    ids=str,
)
def test_resize_volumes(arguments, device):
    compare("resize", in_layout("DHWC"), arguments, device, "DHWC", most=2, mean=0.1)


@pytest.mark.parametrize("layout", ["HWC", "FCHW", "DHWC"])
def test_resize_saves_the_inputs_size(layout, device):
    def graph(library):
        return lambda x: library.fn.resize(x, resize_x=9, save_attrs=True)[1]

    ours = compute(graph(raypipe), in_layout(layout), layout=layout, device=device)
    assert_same(samples(ours), with_dali(graph(dali), in_layout(layout), layout=layout)[0])


def test_volumes(device):
    compare("crop", STACKS, {"crop": [2, 20, 31], "crop_pos_z": 1.0}, device, "DHWC")
    compare("crop", STACKS, {"crop": [6, 20, 31], "out_of_bounds_policy": "pad"}, device, "DHWC")
    compare("flip", STACKS, {"depthwise": MIRROR}, device, "DHWC")


@pytest.mark.parametrize("channels", [1, 2, 4, 7])
@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.uint16, np.float32])
def test_channels_and_types(channels, dtype, device):
    inputs = [np.dstack([image] * 3)[..., :channels].astype(dtype) for image in IMAGES]
    compare("resize", inputs, {"size": [20, 75]}, device, most=1)
    compare("flip", inputs, {}, device)


@pytest.mark.parametrize("target", ["UINT8", "INT8", "INT16", "UINT32", "INT64", "FLOAT16", "FLOAT64", "BOOL"])
@pytest.mark.parametrize("source", [np.float32, np.float64, np.int32, np.int64])
def test_cast(source, target, device):
    values = np.array([0, 0.49, 0.5, 1.5, 2.5, -0.5, -1.5, 127.5, 300, -300, 40000, -40000]).astype(source)
    compare("cast", [values, values[:3]], {"dtype": target}, device, layout="")


@pytest.mark.parametrize("colours", ["RGB", "BGR", "GRAY", "ANY_DATA", "YCbCr"])
def test_decoding(colours, device):
    compare("decoders.image", FILES, {"output_type": colours}, device, layout="", most=colours == "YCbCr")


@pytest.mark.parametrize("arguments", CROPS, ids=str)
def test_decoding_a_crop(arguments, device):
    full_chroma = [np.frombuffer(encode(image, subsampling=0), np.uint8) for image in IMAGES]
    compare("decoders.image_crop", full_chroma, arguments, device, layout="")


@pytest.mark.parametrize("dtype", ["INT8", "UINT16", "INT16", "UINT32", "INT32", "FLOAT"])
def test_decoding_to_other_types(dtype, device):
    import cv2

    deep = np.random.default_rng(0).integers(0, 1 << 16, (20, 30, 3), np.uint16)
    files = [cv2.imencode(kind, pixels)[1] for kind in (".png", ".tiff") for pixels in (deep, deep[..., 0])]
    most = {"FLOAT": 1e-7, "INT32": 256, "UINT32": 512}.get(dtype, dtype.startswith("I"))  # float32's rounding
    compare("decoders.image", FILES[:2] + files, {"dtype": dtype}, device, layout="", most=most)
    arguments = {"dtype": dtype, "crop": [9, 12], "output_type": "BGR"}
    compare("decoders.image_crop", FILES[:1] + files, arguments, device, layout="", most=most)


@pytest.mark.parametrize(
    "arguments", [{}, {"image_type": "GRAY"}, {"image_type": "ANY_DATA"}, {"dtype": "FLOAT"}], ids=str
)
def test_peek_image_shape(arguments):
    others = [IMAGES[0][..., 0], np.dstack([IMAGES[1], IMAGES[1][..., 0]])]
    files = FILES + [np.frombuffer(encode(pixels, "PNG"), np.uint8) for pixels in others]
    compare("peek_image_shape", files, arguments, "cpu", layout="")


@pytest.mark.parametrize(
    ("size", "arguments"),
    [
        ((90, 120), {}),
        ((30, 200), {}),
        ((90, 120), {"random_area": [0.5, 0.6], "random_aspect_ratio": [1.5, 2]}),
    ],
)
def test_random_crops_have_the_same_distribution(size, arguments):
    y, x = np.indices(size, np.uint8)
    files = [np.frombuffer(encode(np.dstack([y, x, x]), "PNG"), np.uint8)] * 2000
    ours = samples(compute(lambda file: raypipe.fn.decoders.image_random_crop(file, **arguments), files))
    theirs, _ = with_dali(lambda file: dali.fn.decoders.image_random_crop(file, **arguments), files)
    ours, theirs = (np.array([[*crop.shape[:2], *crop[0, 0, :2]] for crop in crops]) for crops in (ours, theirs))
    for quantile in 0.1, 0.5, 0.9:
        difference = np.quantile(ours, quantile, axis=0) - np.quantile(theirs, quantile, axis=0)
        assert (abs(difference) <= 0.05 * np.tile(size, 2) + 1).all(), (quantile, difference)


def test_random_resized_crop_of_the_whole_image(device):
    arguments = {"size": [20, 30], "random_area": [1.0, 1.0], "random_aspect_ratio": [1.0, 1.0]}
    compare("random_resized_crop", IMAGES[2:3], arguments, device, most=1)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("coin_flip", {}),
        ("coin_flip", {"probability": 0.2, "shape": [3]}),
        ("uniform", {}),
        ("uniform", {"range": [3, 7], "shape": [2, 2]}),
        ("uniform", {"values": [1, 2, 7]}),
    ],
)
def test_random_numbers(name, arguments, device):
    rows = [np.zeros(1)] * 4000
    ours = samples(compute(lambda _: getattr(raypipe.fn.random, name)(device=device, **arguments), rows))
    theirs, _ = with_dali(lambda _: getattr(dali.fn.random, name)(**arguments), rows)
    assert (ours[0].shape, ours[0].dtype) == (theirs[0].shape, theirs[0].dtype)
    assert np.mean(ours) == pytest.approx(np.mean(theirs), abs=0.08 * float(np.std(theirs)))
    assert np.std(ours) == pytest.approx(np.std(theirs), rel=0.05)


def test_the_reader_gives_the_same_files_and_labels(photos):
    def first_batch(library, **settings):
        graph = library.pipeline_def(lambda: tuple(library.fn.readers.file(file_root=str(photos))))
        return [
            [np.array(batch.at(i)).tolist() for i in range(22)]
            for batch in graph(batch_size=22, num_threads=1, device_id=None, **settings).run()
        ]

    assert first_batch(raypipe, executor="local") == first_batch(dali)
