"""Images a second on the ImageNet training recipe, beside DALI, PyTorch's DataLoader and Ray Data."""

import argparse
import itertools
from collections.abc import Iterator
from typing import Any

import recipes
from measure import compare, report_rate, start_ray


def by_run(pipe: Any) -> Iterator[int]:
    while True:
        yield len(pipe.run()[0])


def by_epochs(iterator: Any) -> Iterator[int]:
    return (len(images) for epoch in iterator.epochs() for images, _ in epoch)


def batches(name: str, root: str, batch_size: int, gpu: bool) -> Iterator[int]:
    """A generator, so that importing the library counts towards its first batch."""
    if name == "torch":
        yield from recipes.data_loader(root, batch_size, gpu)
    elif name == "ray-data":
        yield from recipes.ray_data(root, batch_size, gpu)
    elif name == "dali":
        from nvidia import dali

        yield from by_run(recipes.pipeline(dali, root, batch_size, gpu))
    else:
        import raypipe

        executor, _, spelling = name.partition("-")
        pipe = recipes.pipeline(raypipe, root, batch_size, gpu, spelling, executor=executor)
        if spelling == "loader":
            from raypipe.plugin.pytorch import TorchLoader

            loader = TorchLoader(pipe)
            yield from (len(images) for _ in itertools.count() for images, _ in loader)
        yield from by_epochs(pipe.shards(1)[0]) if spelling == "shard" else by_run(pipe)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", help="a folder of JPEGs for each class")
    parser.add_argument("--gpu", action="store_true")
    parser.add_argument("--batch", type=int, default=64)
    parser.add_argument("--seconds", type=float, default=6)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", nargs="+", metavar="CONTENDER")
    parser.add_argument("--contender", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not options.contender:
        spellings = ["", "-shard", "-loader", "-crop-later", "-cached"]
        ours = [executor + spelling for executor in ("local", "ray") for spelling in spellings]
        compare(
            f"Batches of {options.batch}",
            options.only or [*ours, "dali", "torch", "ray-data"],
            options.rounds,
        )
        return
    if options.contender.startswith("ray"):
        start_ray()
    report_rate(batches(options.contender, options.root, options.batch, options.gpu), options.seconds)


if __name__ == "__main__":
    main()
