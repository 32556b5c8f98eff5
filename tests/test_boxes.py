import numpy as np
import pytest
from conformance import assert_like_dali, assert_same_distribution, ours, ragged, theirs, use
from dali_oracle import per_sample
from helpers import assert_same

from raypipe import fn
from raypipe.errors import GraphError, OperatorError


def random_boxes(*counts, ndim=2):
    corners = ragged(*((count, 2, ndim) for count in counts), high=1)
    return [np.sort(pair, 1).reshape(-1, 2 * ndim) for pair in corners]


BOXES = random_boxes(3, 1, 0, 17)
LABELS = [np.arange(1, len(boxes) + 1, dtype=np.int32) for boxes in BOXES]
FLAGS, FRACTIONS = per_sample(0, 1, 1, 0, dtype=np.int32), per_sample(0.1, 0.9, 0.5, 0.0)
POINTS = {width: ragged((5, width), (1, width), (0, width), (130, width)) for width in (1, 2, 3, 5)}
ANCHORS = random_boxes(300)[0].ravel().tolist()


@pytest.mark.parametrize("ltrb", [False, True])
@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("bb_flip", {}),
        ("bb_flip", {"horizontal": 0, "vertical": 1}),
        ("bb_flip", {"horizontal": FLAGS, "vertical": FLAGS[1:] + FLAGS[:1]}),
        ("bbox_paste", {"ratio": 2.0}),
        ("bbox_paste", {"ratio": 3.0, "paste_x": 0.0, "paste_y": 1.0}),
        ("bbox_paste", {"ratio": per_sample(1, 1.5, 2, 4), "paste_x": FRACTIONS, "paste_y": FRACTIONS[::-1]}),
    ],
)
def test_moving_boxes(name, arguments, ltrb, device):
    assert_like_dali(use(name, ltrb=ltrb, **arguments), BOXES, device=device, within=2e-7)


def test_a_flat_list_of_boxes():
    assert_like_dali(use("bb_flip"), [boxes.ravel() for boxes in BOXES], within=2e-7)


@pytest.mark.parametrize(
    ("name", "width", "arguments"),
    [
        ("coord_flip", 1, {}),
        ("coord_flip", 2, {"flip_x": 0, "flip_y": 1, "center_y": 30.0}),
        ("coord_flip", 2, {"layout": "yx", "center_x": FRACTIONS}),
        ("coord_flip", 3, {"flip_x": FLAGS, "flip_y": FLAGS, "flip_z": FLAGS, "center_y": FRACTIONS}),
        ("coord_flip", 3, {"flip_z": 1, "center_z": FRACTIONS, "layout": "zxy"}),
        ("coord_transform", 2, {}),
        ("coord_transform", 2, {"M": 2.0, "T": 1.0}),
        ("coord_transform", 2, {"T": [3, -4]}),
        ("coord_transform", 2, {"M": [1, 2, 3, 4, 5, 6], "T": [1, 2, 3]}),
        ("coord_transform", 3, {"MT": 3.0}),
        ("coord_transform", 3, {"MT": [0.3, 0.5, 0.2, 9]}),
        ("coord_transform", 3, {"M": ragged(*[(3, 3)] * 4), "T": ragged(*[(3,)] * 4)}),
        ("coord_transform", 5, {"M": FRACTIONS, "T": FRACTIONS}),
        ("coord_transform", 5, {"MT": ragged(*[(2, 6)] * 4)}),
    ],
)
def test_moving_points(name, width, arguments, device):
    assert_like_dali(use(name, **arguments), POINTS[width], device=device, relative=1e-6)


def test_transforming_pixels(device):
    images = ragged((4, 5, 3), (9, 2, 3), dtype=np.uint8, high=255)
    graph = use("coord_transform", M=[0, 0, 2, 0.5, 0.3, 0, 1, 0, 0], T=-20.0, dtype="UINT8")
    assert_like_dali(graph, images, layout="HWC", device=device, within=1)


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"criteria": 0.2},
        {"offset": True},
        {"offset": True, "scale": 300.0, "means": [0.1, 0.2, 0.3, 0.4], "stds": [0.1, 0.1, 0.2, 0.2]},
        {"scale": 300.0, "stds": [0.1, 0.1, 0.2, 0.2]},
    ],
)
def test_box_encoder(arguments, device):
    assert_like_dali(use("box_encoder", 2, anchors=ANCHORS, **arguments), BOXES, LABELS, device=device, relative=1e-4)


def test_box_encoder_breaks_ties_as_dali_does():
    anchors = [0, 0, 0.5, 0.5] * 2 + [0, 0, 0.1, 0.1] * 2
    boxes = per_sample([[0, 0, 0.4, 0.5]] * 2, [[0.8, 0.8, 0.9, 0.9], [0.7, 0.7, 0.7, 0.7]])
    assert_like_dali(use("box_encoder", 2, anchors=anchors), boxes, per_sample([1, 2], [3, 4], dtype=np.int32))


FREE = {"scaling": [0.3, 1.0], "aspect_ratio": [0.5, 2.0], "allow_no_crop": False}
TWO = np.float32([[0.1, 0.2, 0.5, 0.6], [0.4, 0.3, 0.9, 0.8]])
CROPS = [
    (TWO, {"scaling": [0.3, 1.0]}),
    (TWO, {**FREE, "thresholds": [0.0, 0.1, 0.3], "num_attempts": 5, "allow_no_crop": True}),
    (TWO, {**FREE, "thresholds": [0.5], "all_boxes_above_threshold": False}),
    (TWO, {**FREE, "thresholds": [0.6], "threshold_type": "overlap"}),
    (TWO, {**FREE, "bbox_prune_threshold": 0.0}),
    (TWO, {**FREE, "bbox_prune_threshold": 0.7}),
    (TWO, {**FREE, "input_shape": [50, 100], "shape_layout": "HW"}),
    (TWO, {"scaling": [0.3, 1.0], "input_shape": [100, 50]}),
    (TWO, {"scaling": [0.3, 0.6], "thresholds": [0.9], "total_num_attempts": 6, "quiet": True}),
    (TWO, {"crop_shape": [30, 20], "input_shape": [100, 50], "allow_no_crop": False}),
    (
        TWO,
        {
            "crop_shape": per_sample(*[[130, 20]] * 1500, dtype=np.int32),
            "input_shape": [100, 50],
            "allow_no_crop": False,
        },
    ),
    (TWO / 2, {**FREE, "bbox_layout": "xyWH"}),
    (TWO / 2, {**FREE, "ltrb": False}),
    (TWO.take([1, 3, 0, 2], 1), {**FREE, "bbox_layout": "yYxX"}),
    (TWO[:0], {**FREE, "thresholds": [0.5]}),
    (random_boxes(2, ndim=3)[0], FREE),
    (random_boxes(2, ndim=3)[0], {"scaling": [0.5, 0.9], "aspect_ratio": [2, 2, 0.5, 3, 0.5, 1]}),
]


@pytest.mark.parametrize(("boxes", "arguments"), CROPS, ids=[",".join(arguments) for _, arguments in CROPS])
def test_random_bbox_crop_has_dalis_distribution(boxes, arguments):
    def summary(run):
        graph = use("random_bbox_crop", 2, output_bbox_indices=True, **arguments)
        outputs = [values for values, _ in run(graph, [boxes] * 1500, [np.int32([5, 9])[: len(boxes)]] * 1500)]
        forms = [(values[0].dtype, values[0].ndim) for values in outputs]
        return forms, [[*a, *s, *b.sum(0), len(b), k.sum(), i.sum()] for a, s, b, k, i in zip(*outputs, strict=True)]

    (our_forms, actual), (their_forms, expected) = summary(ours), summary(theirs)
    assert our_forms == their_forms
    assert_same_distribution(actual, expected)


def test_cropped_boxes_follow_their_window_whatever_the_batch():
    graph = use("random_bbox_crop", 2, output_bbox_indices=True, **FREE)
    outputs = [values for values, _ in ours(graph, BOXES, LABELS)]
    for before, start, extent, boxes, labels, indices in zip(BOXES, *outputs, strict=True):
        centres = (before[:, :2] + before[:, 2:]) / 2
        assert indices.tolist() == np.flatnonzero(((centres >= start) & (centres < start + extent)).all(1)).tolist()
        np.testing.assert_allclose(
            boxes, ((before[indices] - np.tile(start, 2)) / np.tile(extent, 2)).clip(0, 1), atol=1e-6
        )
        assert labels.tolist() == (indices + 1).tolist()
    for whole, (part, _) in zip(outputs, ours(graph, BOXES, LABELS, keep=[1, 3]), strict=True):
        assert_same(part, whole[1::2])


def test_no_boxes_and_boxes_a_hair_outside_pass_through_every_operator(device):
    def graph(_, boxes, labels):
        _, _, boxes, labels = fn.random_bbox_crop(boxes, labels, thresholds=[0.5], **FREE)
        boxes = fn.bb_flip(fn.bbox_paste(boxes.gpu() if device == "gpu" else boxes, ratio=2, ltrb=True), ltrb=True)
        points = fn.coord_flip(fn.coord_transform(fn.reshape(boxes, shape=[-1, 2]), M=1.0), flip_x=0)
        return fn.reshape(points, shape=[-1, 4]), fn.box_encoder(boxes, labels, anchors=ANCHORS)[1]

    for boxes in np.zeros((0, 4), np.float32), np.float32([[-1e-4, 0.1, 1.0001, 0.9]]):
        (moved, _), (classes, _) = ours(graph, [boxes] * 2, [np.ones(len(boxes), np.int32)] * 2)
        assert (moved[0].shape, classes[0].shape, classes[0].any()) == (boxes.shape, (300,), bool(len(boxes)))


def test_an_impossible_crop_ends():
    impossible = {"scaling": [0.1, 0.1], "thresholds": [0.9], "allow_no_crop": False}
    with pytest.raises(OperatorError, match="none of 1,000,000 windows"):
        ours(use("random_bbox_crop", **impossible), [TWO])
    with pytest.warns(UserWarning, match="best one"):
        assert ours(use("random_bbox_crop", total_num_attempts=3, **impossible), [TWO])[1][0][0] == pytest.approx(0.1)


@pytest.mark.parametrize(
    ("graph", "error", "message"),
    [
        (lambda _, x, k: fn.bb_flip(x[:, :3]), OperatorError, "takes 4 coordinates, not 3"),
        (lambda _, x, k: fn.bb_flip(x > 0), OperatorError, "floats"),
        (lambda _, x, k: fn.bbox_paste(x, ratio=0), OperatorError, "must be positive"),
        (lambda _, x, k: fn.coord_flip(x), OperatorError, "1 or 2 or 3 coordinates"),
        (lambda _, x, k: fn.coord_flip(x, layout="xx"), GraphError, "at most once"),
        (lambda _, x, k: fn.coord_transform(x, M=[1, 2, 3]), OperatorError, "4 columns"),
        (lambda _, x, k: fn.coord_transform(x, M=1, MT=1), GraphError, "together"),
        (lambda _, x, k: fn.box_encoder(x, k, anchors=[1, 2, 3]), GraphError, "four numbers"),
        (lambda _, x, k: fn.box_encoder(x, k[1:], anchors=ANCHORS), OperatorError, r"2 label\(s\) for 3 box"),
        (lambda _, x, k: fn.random_bbox_crop(x, k[1:]), OperatorError, r"2 label\(s\) for 3 box"),
        (lambda _, x, k: fn.random_bbox_crop(x, crop_shape=[3, 3]), GraphError, "needs `input_shape`"),
        (lambda _, x, k: fn.random_bbox_crop(x, scaling=[1, 0.5]), GraphError, "`scaling` is a least and a most"),
        (lambda _, x, k: fn.random_bbox_crop(x, thresholds=[2]), GraphError, "from 0 to 1"),
        (lambda _, x, k: fn.random_bbox_crop(x, bbox_layout="xyXH"), OperatorError, "`bbox_layout` must hold"),
    ],
)
def test_bad_arguments(graph, error, message):
    with pytest.raises(error, match=message):
        ours(graph, BOXES, LABELS)
