"""Whether epoch boundaries cost anything: 50 epochs of five batches, beside one epoch of 250."""

import argparse
import statistics
import time
from pathlib import Path

from raypipe import fn, pipeline_def

BATCH = 16


@pipeline_def(batch_size=BATCH, seed=0)
def recipe(files: list[Path], repeat: int):
    images = fn.decoders.image_random_crop(fn.readers.file(files=files, random_shuffle=True, repeat=repeat)[0])
    return fn.crop_mirror_normalize(fn.resize(images, size=224))


def rate(pipe, epochs: int) -> float:
    steps = (step for epoch in pipe.iterator(num_epochs=epochs).epochs() for step in epoch)
    next(steps)
    began = time.perf_counter()
    return sum(len(images) for (images,) in steps) / (time.perf_counter() - began)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path, help="a folder of JPEGs for each class")
    files = sorted(parser.parse_args().root.glob("*/*"))[: 5 * BATCH]
    for executor in "local", "ray":
        short, long = recipe(files, 1, executor=executor), recipe(files, 50, executor=executor)
        ratio = statistics.median(rate(short, 50) / rate(long, 1) for _ in range(3))
        print(f"{executor}: short epochs run at {ratio:.0%} of one long epoch")
        short.close(), long.close()
