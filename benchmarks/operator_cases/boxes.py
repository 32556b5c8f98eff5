"""Boxes and points."""

import numpy as np

from operator_cases import Samples, case, noise, scalars

CORNERS = noise((8, 2, 2), (100, 2, 2))
LABELS = noise((8,), (100,), np.int32)
POINTS = noise((17, 2), (20000, 2))


def boxes(is_large: bool) -> Samples:
    return Samples([np.sort(pairs, 1).reshape(-1, 4) for pairs in CORNERS(is_large).arrays])


ANCHORS = np.sort(np.random.default_rng(2).random((8732, 2, 2)), 1).ravel().tolist()  # as many as SSD300 has
SSD_CROP = {"scaling": [0.3, 1.0], "aspect_ratio": [0.5, 2.0], "thresholds": [0, 0.1, 0.3, 0.5, 0.7, 0.9]}

CASES = [
    case("bb_flip", boxes, ltrb=True, horizontal=scalars(0, 2, np.int32)),
    case("bbox_paste", boxes, ltrb=True, ratio=scalars(1, 4)),
    case("random_bbox_crop", boxes, LABELS, num_attempts=50, **SSD_CROP),
    case("box_encoder", boxes, LABELS, anchors=ANCHORS),
    case("coord_flip", POINTS),
    case("coord_transform", POINTS, MT=noise((2, 3), (2, 3), ragged=None)),
]
