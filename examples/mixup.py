"""MixUp and CutMix: blend each image, and its label, with another from its batch.

python examples/mixup.py FOLDER [--cutmix]

FOLDER holds a folder of images for each class.
"""

import argparse
from pathlib import Path

import numpy as np
from imagenet import MEAN, STD

from raypipe import fn, math, pipeline_def, types

SIZE = 224


def mixup(images, others):
    """The blend, and the share of it that is the sample's own."""
    share = fn.random.beta(alpha=0.2, beta=0.2)
    return images * share + others * (1 - share), share


def cutmix(images, others):
    """A square of the other image replaces part of this one. The share is measured after it is cut at the edges."""
    reach = math.sqrt(fn.random.beta()) * (SIZE / 2)
    rows, columns = (math.abs(np.arange(SIZE) + 0.5 - fn.random.uniform(range=[0, SIZE])) < reach for _ in range(2))
    patch = rows[:, None] & columns
    return images * ~patch + others * patch, 1 - fn.reductions.mean(fn.cast(patch, dtype=types.UINT8))


@pipeline_def(batch_size=64, seed=0)
def train(root, classes, mix=mixup, device="cpu"):
    jpegs, labels = fn.readers.file(file_root=root, random_shuffle=True)
    images = fn.resize(fn.decoders.image_random_crop(jpegs, device=device), size=[SIZE, SIZE])
    images = fn.crop_mirror_normalize(images, mean=MEAN, std=STD, mirror=fn.random.coin_flip())
    labels = fn.one_hot(labels, num_classes=classes)
    partners = fn.batch_permutation(no_fixed_points=True)
    images, share = mix(images, fn.permute_batch(images, indices=partners))
    return images, labels * share + fn.permute_batch(labels, indices=partners) * (1 - share)


def main(root, mix, device):
    pipe = train(str(root), sum(path.is_dir() for path in root.iterdir()), mix, device)
    images, labels = pipe.run()
    pipe.close()
    print(f"{len(images)} images of shape {images.shape()[0]}. Their largest labels:")
    print(labels.as_array().max(1).round(2))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--cutmix", action="store_true")
    parser.add_argument("--gpu", action="store_true")
    options = parser.parse_args()
    main(options.folder, cutmix if options.cutmix else mixup, "mixed" if options.gpu else "cpu")
