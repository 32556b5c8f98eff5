"""The ImageNet training recipe in each library: shuffle, decode, random resized crop, flip, normalise.

Each gives NCHW batches: float32 on the host, or float16 on the GPU. Each is set up as its own manual advises.
"""

import io
import itertools
import os
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from types import ModuleType
from typing import Any

CORES = len(os.sched_getaffinity(0))
MEAN, STD = [123.675, 116.28, 103.53], [58.395, 57.12, 57.375]
DALI_ENGINE_LOAD = float(os.environ.get("DALI_ENGINE_LOAD", 0.65))
"""The share of the images that DALI gives to the card's JPEG engine. The best value depends on the card."""


def pipeline(library: ModuleType, root: str, batch_size: int, gpu: bool, spelling: str = "", **settings: Any) -> Any:
    """One definition serves raypipe and DALI.

    `spelling` may be "crop-later", "cached", "validation", "webdataset", or "pinned" for a stage with half a GPU.
    """
    fn, types = library.fn, library.types

    @library.pipeline_def(batch_size=batch_size, num_threads=CORES, device_id=0 if gpu else None, seed=1)
    def recipe() -> Any:
        if spelling == "webdataset":
            shards = sorted(map(str, Path(root).glob("*.tar")))
            files, labels = fn.readers.webdataset(paths=shards, ext=["jpg"], random_shuffle=True), 0
        else:
            files, labels = fn.readers.file(file_root=root, random_shuffle=spelling != "validation")
        with library.AttrScope(stage="decode", num_gpus=0.5, replicas=1) if spelling == "pinned" else nullcontext():
            return transformed(files), labels

    def transformed(files: Any) -> Any:
        device, last = "mixed" if gpu else "cpu", {"mirror": fn.random.coin_flip()}
        if spelling in ("crop-later", "cached"):
            images = fn.decoders.image(files, device=device)
            images = fn.random_resized_crop(fn.cache(images) if spelling == "cached" else images, size=[224, 224])
        elif spelling == "validation":
            images, last = fn.resize(fn.decoders.image(files, device=device), resize_shorter=256), {"crop": [224, 224]}
        else:
            images = fn.decoders.image_random_crop(
                files, device=device, **({"hw_decoder_load": DALI_ENGINE_LOAD} if gpu else {})
            )
            images = fn.resize(images, size=[224, 224], interp_type=types.INTERP_TRIANGULAR)
        dtype = types.FLOAT16 if gpu else types.FLOAT
        return fn.crop_mirror_normalize(images, mean=MEAN, std=STD, dtype=dtype, **last)

    return recipe(**settings)


def torchvision_transform() -> Any:
    from torchvision.transforms import v2

    return v2.Compose([v2.RandomResizedCrop(224), v2.RandomHorizontalFlip(), v2.PILToTensor()])


def normalised(images: Any, gpu: bool) -> Any:
    """In the consumer, on whole batches: bytes cross between processes four times faster than floats."""
    images = images.cuda(non_blocking=True).half() if gpu else images.float()
    images -= images.new_tensor(MEAN)[:, None, None]
    images /= images.new_tensor(STD)[:, None, None]
    return images


def data_loader(root: str, batch_size: int, gpu: bool) -> Iterator[int]:
    from torch.utils import data
    from torchvision import datasets

    folder = datasets.ImageFolder(root, torchvision_transform())
    endless = data.RandomSampler(folder, num_samples=10**7)
    loader = data.DataLoader(folder, batch_size, sampler=endless, num_workers=CORES, pin_memory=gpu)
    return (len(normalised(images, gpu)) for images, _ in loader)


def ray_dataset(root: str) -> Any:
    import ray.data
    from PIL import Image

    ray.data.DataContext.get_current().enable_progress_bars = False
    transform = torchvision_transform()
    paths = itertools.cycle(str(path) for path in Path(root).glob("*/*"))
    long_epoch = list(itertools.islice(paths, 10_000 * CORES))  # it pauses between epochs
    return ray.data.read_binary_files(long_epoch, shuffle="files").map(
        lambda row: {"image": transform(Image.open(io.BytesIO(row["bytes"])).convert("RGB")).numpy()}
    )


def ray_data(root: str, batch_size: int, gpu: bool) -> Iterator[int]:
    import torch

    dataset = ray_dataset(root)
    while True:
        for batch in dataset.iter_batches(batch_size=batch_size, prefetch_batches=4):
            yield len(normalised(torch.from_numpy(batch["image"]), gpu))
