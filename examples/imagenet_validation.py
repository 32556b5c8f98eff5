"""ImageNet's validation recipe: every image once, in order, resized to 256 and cropped to the middle 224.

python examples/imagenet_validation.py FOLDER

FOLDER holds a folder of images for each class. The definition is DALI's but for the import.
"""

import argparse
import time
from pathlib import Path

import numpy as np

from raypipe import fn, pipeline_def, types

MEAN, STD = [123.675, 116.28, 103.53], [58.395, 57.12, 57.375]


@pipeline_def(batch_size=64)
def validation(root, device="cpu"):
    jpegs, labels = fn.readers.file(file_root=root)
    images = fn.decoders.image(jpegs, device=device)
    images = fn.resize(images, resize_shorter=256, interp_type=types.INTERP_LINEAR)
    return fn.crop_mirror_normalize(images, crop=[224, 224], mean=MEAN, std=STD), labels


def main(root, device):
    pipe = validation(str(root), device)
    began, labels = time.perf_counter(), []
    for images, own in pipe:  # the last batch is shorter, so no image is scored twice
        labels += own.as_array().ravel().tolist()
        shape = images.shape()[0]
    seconds = time.perf_counter() - began
    pipe.close()
    print(f"{len(labels):,} images of {len(np.unique(labels)):,} classes, each {tuple(shape)}, in {seconds:.1f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--gpu", action="store_true")
    options = parser.parse_args()
    main(options.folder, "mixed" if options.gpu else "cpu")
