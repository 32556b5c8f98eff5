"""ImageNet training with RandAugment, and a picture of one batch.

python examples/rand_augment.py FOLDER

FOLDER holds a folder of images for each class. The definition is DALI's but for the imports.
"""

import argparse
from pathlib import Path

from imagenet import MEAN, STD

from raypipe import fn, pipeline_def
from raypipe.auto_aug import rand_augment


@pipeline_def(batch_size=64, seed=0, enable_conditionals=True)  # only DALI needs the last setting
def train(root, device="cpu"):
    jpegs, labels = fn.readers.file(file_root=root, random_shuffle=True)
    images = fn.decoders.image_random_crop(jpegs, device=device)
    images = fn.resize(images, size=[224, 224])
    images = fn.flip(images, horizontal=fn.random.coin_flip())
    images = rand_augment.rand_augment(images, n=2, m=9, shape=(224, 224))
    return fn.crop_mirror_normalize(images, mean=MEAN, std=STD), labels


def main(root, device, picture):
    pipe = train(str(root), device)
    picture.parent.mkdir(parents=True, exist_ok=True)
    pipe.preview(picture)
    pipe.close()
    print(f"One batch is in {picture}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--gpu", action="store_true")
    parser.add_argument("--picture", type=Path, default=Path("demo-output/rand_augment.png"))
    options = parser.parse_args()
    main(options.folder, "mixed" if options.gpu else "cpu", options.picture)
