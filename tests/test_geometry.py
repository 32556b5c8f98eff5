"""Slices, padding, erasing and warps, beside DALI."""

import numpy as np
import pytest
from dali_oracle import IMAGES, as_type, compare, dali, in_layout, per_sample, with_dali
from helpers import assert_same, compute, encode, samples

import raypipe
from raypipe import fn
from raypipe.errors import GraphError, OperatorError


def ints(*values):
    return per_sample(*values, dtype=np.int32)


SLICES = [
    {"start": [3, 5], "shape": [20, 11]},
    {"start": 3, "end": 30},
    {"start": [3, 5]},
    {"shape": [7], "axes": [0]},
    {"rel_start": [0.15, 0.25], "rel_shape": [0.3, 0.25]},
    {"rel_start": [0.15, 0.25], "rel_end": [0.77, 1.0], "axis_names": "HW"},
    {"rel_start": [0.35, 0.05], "rel_shape": [0.1, 0.9]},
    {"rel_start": [0.15, 0.25], "shape": [9, 10]},
    {
        "start": ints([0, 1], [2, 3], [4, 5], [6, 7]),
        "rel_shape": per_sample([0.5, 0.1], [0.2, 0.3], [0.4, 0.9], [0.1, 0.1]),
    },
    {"start": [2, 9], "end": ints([9, 10], [12, 13], [14, 15], [16, 17]), "axes": ints([0, 1], [1, 0], [0, 1], [1, 0])},
]
ANCHORS = [
    (
        per_sample([0.1, 0.2], [0, 0], [0.55, 0.31], [0.3, 0.5]),
        per_sample([0.5, 0.6], [1, 1], [0.21, 0.33], [0.7, 0.5]),
        {},
    ),
    (ints([1, 2], [0, 0], [5, 31], [3, 5]), ints([5, 6], [1, 1], [21, 33], [7, 5]), {"axis_names": "HW"}),
    (
        per_sample([1.5, 2.4], [0, 0], [5.6, 31], [3, 5]),
        per_sample([5.2, 6.2], [1, 1], [21.8, 3.5], [7, 5]),
        {"normalized_anchor": False, "normalized_shape": False},
    ),
    (per_sample([0.1, 0.2], [0, 0], [0.5, 0.3], [0.3, 0.5]), per_sample(*[[9.5, 8]] * 4), {"normalized_shape": False}),
]
OUTSIDE = {"start": [-30, 20], "shape": [190, 50]}


@pytest.mark.parametrize(
    "arguments",
    [
        *SLICES,
        {"start": [1], "shape": [1], "axis_names": "C"},
        {"start": [1, 2], "end": [3, 2], "axes": [-1, 0]},
        {"start": [3, 5], "dtype": "FLOAT16"},
        *({**OUTSIDE, "out_of_bounds_policy": name} for name in ("pad", "edge", "reflect", "reflect_101", "wrap")),
        {**OUTSIDE, "out_of_bounds_policy": "trim_to_shape"},
        {"start": [100, 0], "shape": [5, 5], "out_of_bounds_policy": "trim_to_shape"},
        {"start": [100, -9], "shape": [5, 5], "out_of_bounds_policy": "pad", "fill_values": 7},
        {**OUTSIDE, "out_of_bounds_policy": "pad", "fill_values": [1.5, -2, 3], "dtype": "FLOAT"},
        {
            "start": [-1, -1],
            "shape": [9, 5],
            "axis_names": "WC",
            "out_of_bounds_policy": "pad",
            "fill_values": [1, 2, 3, 4, 5],
        },
    ],
    ids=str,
)
def test_slice(arguments, device):
    compare("slice", IMAGES, arguments, device)


@pytest.mark.parametrize(("anchor", "shape", "arguments"), ANCHORS)
def test_slice_by_inputs(anchor, shape, arguments, device):
    compare("slice", IMAGES, arguments, device, others=[anchor, shape])


@pytest.mark.parametrize("layout", ["CHW", "FCHW", "DHWC"])
def test_slice_other_layouts(layout, device):
    arguments = {**OUTSIDE, "out_of_bounds_policy": "pad", "fill_values": [1, 2, 3]}
    compare("slice", in_layout(layout), arguments, device, layout)


@pytest.mark.parametrize("dtype", [np.int16, np.float32, np.int64])
def test_slice_other_types_without_a_layout(dtype, device):
    compare("slice", as_type(dtype), SLICES[0], device, "")
    compare("slice", [np.arange(size, dtype=dtype) for size in (5, 900)], {"start": [2], "axes": [0]}, device, "")


def test_decoding_a_slice(device):
    files = [np.frombuffer(encode(image, subsampling=0), np.uint8) for image in IMAGES]
    for arguments in SLICES:
        compare("decoders.image_slice", files, arguments, device, "")
    for anchor, shape, arguments in ANCHORS:
        compare("decoders.image_slice", files, arguments, device, "", others=[anchor, shape])


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"fill_value": -1},
        {"axes": [0], "fill_value": per_sample(1, 2.6, 3, 4)},
        {"axis_names": "WH", "shape": [100, -1], "align": [16, 7]},
        {"axes": [-1], "align": 4},
        {"axes": [0, 1], "shape": 1, "align": 32},
        {"axes": [0, 1], "shape": [0, 0]},
        {"axes": ints([0], [1], [2], [0]), "shape": ints([60], [-1], [5], [1]), "align": ints([7], [8], [2], [1])},
    ],
    ids=str,
)
def test_pad(arguments, device):
    compare("pad", IMAGES, arguments, device)


@pytest.mark.parametrize("dtype", [np.int64, np.float32, np.float16])
def test_pad_lists_of_boxes(dtype, device):
    boxes = [np.arange(4 * count, dtype=dtype).reshape(count, 4) for count in (3, 0, 7)]
    compare("pad", boxes, {"fill_value": -1}, device, "")


def test_pad_scalars(device):
    values = per_sample(1, 2)
    assert_same(samples(compute(fn.pad, values, device=device)), values)


@pytest.mark.parametrize(
    "arguments",
    [
        {"ratio": 1.0, "fill_value": 0},
        {"ratio": 1.7, "fill_value": [1, 2, 3]},
        {"ratio": 1.1, "fill_value": 9, "min_canvas_size": 80.7, "paste_x": 0.0, "paste_y": 1.0},
        {
            "ratio": per_sample(1, 1.3, 2.5, 3.9),
            "fill_value": [124, 117, 104],
            "paste_x": per_sample(0.1, 0.7, 0.99, 0.3),
            "paste_y": per_sample(0.6, 0.2, 0.5, 1),
            "min_canvas_size": per_sample(60, 0, 0, 200),
        },
    ],
    ids=str,
)
def test_paste(arguments, device):
    compare("paste", IMAGES, arguments, device)


def test_paste_one_channel(device):
    compare(
        "paste", [image[..., :1].copy() for image in IMAGES], {"ratio": 2, "fill_value": 5, "n_channels": 1}, device, ""
    )


@pytest.mark.parametrize("layout", ["HWC", "CHW"])
@pytest.mark.parametrize(
    "arguments",
    [
        {"anchor": [3.6, 10], "shape": [20.6, 8]},
        {"anchor": [-5, 30, 20, 20, 200, 0], "shape": [20, 200, 9, 9, 5, 5], "fill_value": [1.7, 2, 3]},
        {"anchor": [10, 20], "shape": [15, 9], "centered_anchor": True, "axis_names": "WH", "fill_value": 9},
        {"anchor": [0.13, 0.5], "shape": [0.31, 0.27], "normalized": True},
        {"anchor": [0.13, 0.5], "shape": [7, 7], "normalized_anchor": True},
        {"anchor": [4, 5], "shape": [0.31, 0.27], "normalized_shape": True},
        {"anchor": [1, 2], "shape": [9, 9], "axes": [2, 1]},
        {"anchor": [1, 5], "shape": [2, 20], "axis_names": "CW", "fill_value": [1, 2, 3]},
        {"anchor": [9, 9], "shape": [-3, 5]},
        {
            "anchor": per_sample([1, 2], [3, 4, 20, 21], [], [9, 9]),
            "shape": per_sample([9, 8], [7, 6, 5, 4], [], [30, 30]),
            "fill_value": per_sample([1, 2, 3], [4, 5, 6], [7, 8, 9], [10, 11, 12]),
        },
    ],
    ids=str,
)
def test_erase(arguments, layout, device):
    compare("erase", in_layout(layout), arguments, device, layout)


def test_erase_in_videos_and_spectrograms(device):
    compare("erase", in_layout("FHWC"), {"anchor": [1, 5, 6], "shape": [1, 9, 8]}, device, "FHWC")
    compare("erase", in_layout("FHWC"), {"anchor": [5, 6], "shape": [9, 8], "axis_names": "HW"}, device, "FHWC")
    spectra = as_type(np.float32, in_layout("HW"))
    compare("erase", spectra, {"anchor": [5], "shape": [9], "axis_names": "t", "fill_value": -0.5}, device, "ft")


MATRIX = [0.9, 0.2, -3.3, -0.15, 1.1, 4.7]
MATRICES = per_sample(*(np.reshape(MATRIX, (2, 3)) * factor for factor in (1, 0.5, -1, 1.4)))


@pytest.mark.parametrize(
    "arguments",
    [
        {"matrix": MATRIX},
        {"matrix": MATRIX, "fill_value": 100},
        {"matrix": MATRIX, "fill_value": 300, "dtype": "FLOAT"},
        {"matrix": MATRIX, "inverse_map": False, "size": [40.5, 90.4]},
        {"matrix": MATRICES, "inverse_map": False, "fill_value": 7},
        {"matrix": MATRICES, "size": per_sample([10, 20], [33, 7], [64, 64], [80, 31])},
    ],
    ids=str,
)
def test_warp_affine(arguments, device):
    compare("warp_affine", IMAGES, arguments, device, most=1, mean=0.05)


@pytest.mark.parametrize("fill", [{}, {"fill_value": 9}], ids=str)
def test_warp_affine_with_nearest_neighbour(fill, device):
    matrix = [0.875, 0.25, -3.3, -0.125, 1.25, 4.7]  # no position falls on the line between two pixels
    compare("warp_affine", IMAGES, {"matrix": matrix, "interp_type": "INTERP_NN", **fill}, device)


def test_warp_affine_takes_the_matrix_as_an_input(device):
    compare("warp_affine", IMAGES, {}, device, others=[MATRICES], most=1, mean=0.05)


@pytest.mark.parametrize(("dtype", "channels"), [(np.uint8, 1), (np.int16, 7), (np.int32, 2), (np.float32, 4)])
def test_warping_other_types_and_channels(dtype, channels, device):
    inputs = [np.dstack([image] * 3)[..., :channels].astype(dtype) for image in IMAGES]
    compare("warp_affine", inputs, {"matrix": MATRIX, "fill_value": -9}, device, "", most=1, mean=0.05)


@pytest.mark.parametrize(
    "arguments",
    [
        *({"angle": angle} for angle in (0, 10, 45, 90, 135, -100, 180, 225, 315, -45, 400)),
        {"angle": per_sample(5, -33, 77, 200), "fill_value": 128},
        {"angle": 30, "keep_size": True, "fill_value": 0, "dtype": "FLOAT"},
        {"angle": 30, "size": [41, 60]},
        {"angle": 90, "interp_type": "INTERP_NN"},
    ],
    ids=str,
)
def test_rotate(arguments, device):
    compare("rotate", IMAGES, arguments, device, most=1, mean=0.05)


def test_warping_videos(device):
    compare("rotate", in_layout("FHWC"), {"angle": per_sample(5, -33, 77, 200)}, device, "FHWC", most=1, mean=0.05)


@pytest.mark.parametrize("layout", ["DHWC", "FDHWC"])
def test_warping_volumes(layout, device):
    inputs = [volume[..., row:13, :16, :].copy() for row, volume in enumerate(in_layout(layout))]
    matrix = [0.9, 0.2, 0.1, -1.3, -0.15, 1.1, 0, 1.7, 0.05, -0.1, 0.8, 0.4]
    turns = {"angle": per_sample(20, -70, 90, 130), "axis": per_sample([1, 2, 3], [0, 1, 0], [1, 0, 0], [-1, 1, 0.5])}
    for name, arguments in [
        ("warp_affine", {"matrix": matrix}),
        ("warp_affine", {"matrix": matrix, "fill_value": 50, "inverse_map": False, "size": [7, 9, 11]}),
        ("rotate", turns),
        ("rotate", {"angle": 25, "axis": [0, 0, 1], "keep_size": True, "fill_value": 0}),
    ]:
        compare(name, inputs, arguments, device, layout, most=1, mean=0.05)


PAIRS = per_sample([1, 2], [-3, 0.5], [0.1, 7], [4, 4])
TRANSFORMS = [
    ("translation", {"offset": [1, -2.5]}),
    ("translation", {"offset": PAIRS}),
    ("scale", {"scale": PAIRS, "center": [3, 4]}),
    ("scale", {"scale": 2.0, "ndim": 2}),
    ("rotation", {"angle": 30}),
    ("rotation", {"angle": per_sample(1, 90, -200, 45), "center": PAIRS}),
    ("shear", {"shear": [0.1, 0.2]}),
    ("shear", {"angles": PAIRS, "center": PAIRS}),
    ("crop", {"from_start": [1, 2], "from_end": [5, -3], "to_end": 7.0}),
    ("crop", {"from_start": PAIRS, "from_end": [5, -3], "to_start": [2, 0.5], "absolute": True}),
]
IN_SPACE = [
    ("translation", {"offset": [1, 2, 3]}),
    ("scale", {"scale": [1, 2, 3], "center": [3, 4, 5]}),
    ("rotation", {"angle": 30, "axis": [1, -2, 3], "center": [3, 4, 5]}),
    ("shear", {"shear": [0.1, 0.2, 0.3, 0.4, 0.5, 0.6]}),
    ("crop", {"from_end": [5, 3, 2]}),
]


@pytest.mark.parametrize(("name", "arguments"), TRANSFORMS + IN_SPACE, ids=str)
def test_transforms(name, arguments):
    varying = {key: value for key, value in arguments.items() if np.ndim(value) and len(value) == 4}

    def graph(library):
        operator = getattr(library.fn.transforms, name)
        return lambda _, *nodes: operator(**arguments | dict(zip(varying, nodes, strict=True)))

    ours = samples(compute(graph(raypipe), PAIRS, *varying.values()))
    np.testing.assert_allclose(ours, with_dali(graph(dali), PAIRS, *varying.values())[0], atol=1e-5, strict=True)


@pytest.mark.parametrize("reverse_order", [False, True])
def test_transforms_of_transforms(reverse_order):
    for name, arguments in [*TRANSFORMS, ("scale", {"scale": 3.0})]:
        compare(f"transforms.{name}", MATRICES, {**arguments, "reverse_order": reverse_order}, "cpu", "", most=1e-4)
    others = [MATRICES[::-1], MATRICES[1:] + MATRICES[:1]]
    compare("transforms.combine", MATRICES, {"reverse_order": reverse_order}, "cpu", "", most=1e-4, others=others)


@pytest.mark.parametrize(
    ("operator", "arguments", "problem"),
    [
        (fn.slice, {}, "give either an anchor"),
        (fn.slice, {"end": 3, "shape": 3}, "only one of `end` and `shape`"),
        (fn.slice, {"start": 1, "axes": [0], "axis_names": "H"}, "either `axes` or `axis_names`"),
        (fn.slice, {"start": 1, "out_of_bounds_policy": "mirror"}, "reflect_101"),
        (fn.slice, {"start": 1, "axis_names": "D"}, "not have the axes 'D'"),
        (fn.slice, {"start": 1, "axes": [0, -3]}, "comes twice"),
        (fn.slice, {"start": 1, "axes": [3]}, "do not have the axes"),
        (fn.slice, {"start": [1, 2, 3]}, "takes 2 value"),
        (fn.slice, {"start": 9, "end": 3}, "cannot go from"),
        (fn.slice, {"rel_start": np.nan}, "cannot go from"),
        (fn.slice, {"start": 30, "shape": 30}, "does not fit"),
        (fn.slice, {"shape": 1 << 30, "out_of_bounds_policy": "pad"}, "over the limit"),
        (fn.slice, {"shape": 99, "out_of_bounds_policy": "pad", "fill_values": [1, 2]}, "2 fill values for 3"),
        (fn.crop_mirror_normalize, {"out_of_bounds_policy": "wrap"}, "trim_to_shape"),
        (fn.resize, {"resize_z": 3}, "has no depth"),
        (fn.pad, {"align": 0}, "cannot pad"),
        (fn.pad, {"shape": 1 << 20}, "over the limit"),
        (fn.paste, {"ratio": 0.5, "fill_value": 0}, "at least 1"),
        (fn.paste, {"ratio": 1e9, "fill_value": 0}, "is not a size"),
        (fn.paste, {"ratio": 2, "fill_value": 0, "paste_x": 2}, "from 0 to 1"),
        (fn.paste, {"ratio": 2, "fill_value": [1, 2]}, "`n_channels` is 3"),
        (fn.erase, {"anchor": [1, 2, 3], "shape": [1, 2, 3]}, "a box takes 2"),
        (fn.erase, {"anchor": [1, np.nan], "shape": [1, 2]}, "not a number"),
        (fn.warp_affine, {}, "give the matrix once"),
        (fn.warp_affine, {"matrix": [1, 0, 0, 1]}, "2 x 3"),
        (fn.warp_affine, {"matrix": [1, 0, np.inf, 0, 1, 0]}, "must be finite"),
        (fn.warp_affine, {"matrix": [1, 2, 0, 2, 4, 0], "inverse_map": False}, "no inverse"),
        (fn.warp_affine, {"matrix": MATRIX, "size": [1e6, 1e6]}, "is not a size"),
        (fn.rotate, {"angle": 3, "interp_type": raypipe.types.INTERP_CUBIC}, "INTERP_NN, INTERP_LINEAR"),
        (fn.rotate, {"angle": np.nan}, "must be finite"),
        (fn.rotate, {"angle": 3, "axis": [0, 0, 1]}, "images take none"),
        (fn.transforms.translation, {"offset": [1, 2]}, "n rows and n . 1 columns"),
    ],
)
def test_bad_arguments(operator, arguments, problem):
    with pytest.raises((GraphError, OperatorError), match=problem):
        compute(lambda x: operator(x, **arguments), IMAGES, layout="HWC")


def test_frames_and_channels_count_towards_the_limit():
    for graph in lambda x: fn.resize(x, size=9000), lambda x: fn.rotate(x, angle=1, size=9000):
        with pytest.raises(OperatorError, match="over the limit of 2 GiB"):
            compute(graph, [np.zeros((9, 2, 2, 3), np.uint8)], layout="FHWC")


def test_a_wild_matrix_reads_only_the_image(device):
    graph = lambda x: fn.warp_affine(x, matrix=[3e38, -3e38, 1e30, -3e38, 3e38, -1e30])  # noqa: E731
    for result, image in zip(samples(compute(graph, IMAGES, device=device)), IMAGES, strict=True):
        assert {*map(bytes, result.reshape(-1, 3))} <= {*map(bytes, image[[0, 0, -1, -1], [0, -1, 0, -1]])}


def test_an_empty_image_has_no_edge(device):
    empty = [np.zeros((0, 4, 3), np.uint8)]
    for graph in (
        lambda x: fn.slice(x, shape=[2, 2], out_of_bounds_policy="wrap"),
        lambda x: fn.rotate(x, angle=1, size=[2, 2]),
    ):
        with pytest.raises(OperatorError, match="no edge"):
            compute(graph, empty, device=device)
    filled = compute(lambda x: fn.rotate(x, angle=1, size=[2, 2], fill_value=5), empty, device=device)
    assert_same(samples(filled), [np.full((2, 2, 3), 5, np.uint8)])
