"""The ImageNet training recipe on Ray: two shards, two epochs, and a picture of one batch.

python examples/imagenet.py [FOLDER]

FOLDER holds a folder of images for each class. Without it, sample images are drawn.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from rich.progress import MofNCompleteColumn, Progress, TextColumn

from raypipe import fn, pipeline_def
from raypipe.errors import RaypipeError

MEAN, STD = [123.675, 116.28, 103.53], [58.395, 57.12, 57.375]


@pipeline_def(batch_size=64, seed=0, gpu_fallback=True)
def train(root):
    jpegs, labels = fn.readers.file(file_root=root, random_shuffle=True)
    images = fn.decoders.image_random_crop(jpegs, device="mixed")
    images = fn.resize(images, size=[224, 224])
    images = fn.crop_mirror_normalize(images, mean=MEAN, std=STD, mirror=fn.random.coin_flip())
    return images, labels


def draw_samples(root):
    rng = np.random.default_rng(0)
    for shape in "ellipse", "rectangle":
        (root / shape).mkdir()
        for number in range(500):
            sky = Image.fromarray(rng.integers(120, 256, (2, 2, 3), np.uint8))
            image = sky.resize(tuple(rng.integers(330, 520, 2)), Image.BILINEAR)
            for left, top, width, height in rng.integers([0, 0, 30, 30], [400, 400, 150, 150], (12, 4)):
                colour = tuple(rng.integers(0, 200, 3))
                getattr(ImageDraw.Draw(image), shape)((left, top, left + width, top + height), colour)
            image.save(root / shape / f"{number}.jpg", quality=92)


def main(root, picture):
    pipe = train(root, executor="ray")
    shards = pipe.shards(2, num_epochs=2)  # in training, each goes to its own worker
    print(pipe.explain())
    print("Starting the actors. The first run also compiles kernels.")
    picture.parent.mkdir(parents=True, exist_ok=True)
    pipe.preview(picture)
    for epoch in range(2):
        with Progress(*Progress.get_default_columns(), MofNCompleteColumn(), TextColumn("{task.fields[rate]}")) as bars:
            bar = bars.add_task(f"epoch {epoch}", total=len(shards[0]), rate="")
            began, seen = time.perf_counter(), []
            for shard in shards:
                shard.set_epoch(epoch)
            for steps in zip(*shards, strict=True):
                for images, _ in steps:
                    seen += images.indices[: len(images) - images.padding].tolist()
                bars.update(bar, advance=1, rate=f"{len(seen) / (time.perf_counter() - began):,.0f} images/s")
        print(f"  {len(seen):,} images, {len(set(seen)):,} of them different")
    pipe.close()
    print(f"One batch is in {picture}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("--picture", type=Path, default=Path("demo-output/batch.png"))
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if not options.folder:
            print("Drawing 1,000 sample images. To use your own: make demo DATA=folder")
            draw_samples(Path(scratch))
        try:
            main(options.folder or scratch, options.picture)
        except RaypipeError as error:
            raise SystemExit(error) from None
