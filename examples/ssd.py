"""SSD300's training input on COCO: a crop that keeps boxes, colour jitter, a flip, and targets for 8,732 anchors.

python examples/ssd.py FOLDER

FOLDER holds val2017/, and instances_val2017.json beside it or in annotations/. The definition is DALI's but for the
imports.
"""

import argparse
import itertools
from pathlib import Path

import numpy as np
from imagenet import MEAN, STD

from raypipe import fn, pipeline_def, types

SIZE = 300
LEVELS = [
    (38, 8, 21, 45),
    (19, 16, 45, 99),
    (10, 32, 99, 153),
    (5, 64, 153, 207),
    (3, 100, 207, 261),
    (1, 300, 261, 315),
]
"""Each feature map's cells across, its stride, and its own and the next one's anchor size."""


def anchors():
    """[left, top, right, bottom] for each anchor, end to end."""
    boxes = []
    for cells, stride, size, next_size in LEVELS:
        ratios = (1, 2, 1 / 2, 3, 1 / 3) if 5 <= cells <= 19 else (1, 2, 1 / 2)
        extents = [(size * ratio**0.5, size / ratio**0.5) for ratio in ratios] + [((size * next_size) ** 0.5,) * 2]
        centres = (np.arange(cells) + 0.5) * stride
        for (width, height), y, x in itertools.product(extents, centres, centres):
            boxes += [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
    return (np.array(boxes) / SIZE).tolist()


@pipeline_def(batch_size=32, seed=0)
def train(root, device="cpu", split="val2017"):
    places = [Path(root, folder, f"instances_{split}.json") for folder in ("", "annotations")]
    jpegs, boxes, labels = fn.readers.coco(
        file_root=str(Path(root, split)),
        annotations_file=str(next(filter(Path.exists, places), places[0])),
        ratio=True,
        ltrb=True,
        random_shuffle=True,
    )
    start, extent, boxes, labels = fn.random_bbox_crop(
        boxes, labels, scaling=[0.3, 1], aspect_ratio=[0.5, 2], thresholds=[0, 0.1, 0.3, 0.5, 0.7, 0.9], num_attempts=50
    )
    images = fn.resize(fn.decoders.image_slice(jpegs, start, extent, device=device), size=[SIZE, SIZE])
    images = fn.hsv(images, hue=fn.random.uniform(range=[-18, 18]), saturation=fn.random.uniform(range=[0.5, 1.5]))
    images = fn.brightness_contrast(
        images, brightness=fn.random.uniform(range=[0.875, 1.125]), contrast=fn.random.uniform(range=[0.5, 1.5])
    )
    mirror = fn.random.coin_flip()
    images = fn.crop_mirror_normalize(images, mean=MEAN, std=STD, mirror=mirror, dtype=types.FLOAT)
    boxes = fn.bb_flip(boxes, ltrb=True, horizontal=mirror)
    offsets, classes = fn.box_encoder(boxes, labels, anchors=anchors(), offset=True, stds=[0.1, 0.1, 0.2, 0.2])
    return images, offsets, classes


def main(root, device):
    pipe, count, matched = train(str(root), device), 0, 0
    for images, _, classes in pipe:
        count, matched = count + len(images), matched + np.count_nonzero(classes.as_array())
    pipe.close()
    print(f"{count} images, with {matched / count:.1f} of {classes.shape()[0][0]} anchors matched on average")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--gpu", action="store_true")
    options = parser.parse_args()
    main(options.folder, "mixed" if options.gpu else "cpu")
