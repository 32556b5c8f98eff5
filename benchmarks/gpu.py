"""Every GPU figure in one table, each beside its target for an H100 with 16 cores."""

import argparse
import contextlib
import itertools
import os
import shutil
import sys
import tarfile
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import recipes
from measure import rate_of, report, result_of, start_ray
from PIL import Image
from rich.console import Console
from rich.table import Table


class Row(NamedTuple):
    title: str
    target: int = 0
    """Images a second."""
    data: str = "photos"
    spelling: str = ""
    place: str = "local"
    batch: int = 0
    """If not the usual one."""
    cores: int = 0


ROWS = {
    "training": Row("Training recipe", 160_000),
    "dali": Row("The same in DALI", place="dali"),
    "four-cores": Row("On four cores", 60_000, cores=4),
    "ray": Row("Ray: CPU actors read, the consumer decodes", 80_000, place="ray"),
    "pinned": Row("Ray: a pinned actor decodes, on the consumer's card", 40_000, spelling="pinned", place="ray"),
    "webdataset": Row("From WebDataset shards", 160_000, "shards", "webdataset"),
    "validation": Row("Validation recipe", 100_000, spelling="validation"),
    "mixed": Row("One file in twenty progressive or PNG", 50_000, "mixed"),
    "small-batches": Row("Batches of 16", batch=16),
    "small-batches-dali": Row("The same in DALI", place="dali", batch=16),
    "large": Row("12-megapixel photos, in batches of 16", data="large", batch=16),
    "large-dali": Row("The same in DALI", data="large", place="dali", batch=16),
    "resnet": Row("ResNet-50, which should be within 2.5% of the next row", place="resnet"),
    "resnet-alone": Row("ResNet-50 on a fixed tensor", place="resnet-alone"),
}


def write_data(root: Path, folder: Path, count: int) -> None:
    """Each set has `count` separate files, so that the processor's cache does not hold them all."""
    photos = sorted(path for path in root.glob("*/*") if path.suffix.lower() in (".jpg", ".jpeg"))
    for name in "photos/a", "mixed/a", "large/a", "shards":
        (folder / name).mkdir(parents=True)
    with contextlib.ExitStack() as stack:
        shards = [stack.enter_context(tarfile.open(folder / f"shards/{number}.tar", "w")) for number in range(8)]
        for number, path in zip(range(count), itertools.cycle(photos)):
            copy, other = shutil.copyfile(path, folder / f"photos/a/{number}.jpg"), folder / f"mixed/a/{number}.jpg"
            shards[number % 8].add(copy, f"{number}.jpg")
            if number % 20:
                other.symlink_to(copy)
            else:
                Image.open(path).convert("RGB").save(
                    other, "JPEG" if number % 40 else "PNG", progressive=True, quality=90
                )
            if number < max(2, count // 200):
                Image.open(path).convert("RGB").resize((4000, 3000)).save(folder / f"large/a/{number}.jpg", quality=90)


def training(pipe: Any, is_fed: bool) -> Iterator[int]:
    import torch
    import torchvision

    model = torchvision.models.resnet50().cuda().to(memory_format=torch.channels_last)
    optimiser, step = torch.optim.SGD(model.parameters(), 1e-3), pipe.run()
    if not is_fed:
        pipe.close()
    while True:
        images, labels = pipe.run() if is_fed else step
        with torch.autocast("cuda", torch.bfloat16):
            scores = model(torch.from_dlpack(images))
            loss = torch.nn.functional.cross_entropy(scores, torch.from_dlpack(labels).cuda().long()[:, 0])
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        yield len(images)


def batches(row: Row, options: argparse.Namespace) -> Iterator[int]:
    """A generator, so that importing the library counts towards the first batch."""
    settings: dict[str, Any] = {"executor": "ray" if row.place == "ray" else "local"}
    if row.place == "dali":
        from nvidia import dali as library

        settings = {}
    else:
        import raypipe as library
    root = str(options.folder / row.data)
    pipe = recipes.pipeline(library, root, row.batch or options.batch, True, row.spelling, **settings)
    if row.place.startswith("resnet"):
        yield from training(pipe, row.place == "resnet")
    while True:
        yield len(pipe.run()[0])


def used_bytes() -> int:
    """By every process on the card."""
    import cupy

    free, total = cupy.cuda.runtime.memGetInfo()
    return total - free


def run_row(row: Row, options: argparse.Namespace) -> None:
    if row.place == "ray":
        start_ray()
    result = rate_of(steps := batches(row, options), options.seconds)
    report({**result, "memory": used_bytes()})
    steps.close()


def measured(name: str, folder: str) -> list[str]:
    row, cores = ROWS[name], ",".join(map(str, sorted(os.sched_getaffinity(0))[: ROWS[name].cores or None]))
    command = ["taskset", "-c", cores, sys.executable, *sys.argv, "--row", name, "--folder", folder]
    if (result := result_of(command)) is None:
        return ["failed"]
    verdict = f"{row.target:,}{' (missed)' * (result['rate'] < row.target)}" * bool(row.target)
    return [f"{result['rate']:,.0f}", verdict, f"{result['first']:.1f} s", f"{result['memory'] / 1e9:.1f} GB"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path, help="a folder of JPEGs for each class")
    parser.add_argument("--only", nargs="+", choices=list(ROWS), default=list(ROWS))
    parser.add_argument("--batch", type=int, default=256)
    parser.add_argument("--files", type=int, default=10_000)
    parser.add_argument("--seconds", type=float, default=4)
    parser.add_argument("--row", help=argparse.SUPPRESS)
    parser.add_argument("--folder", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.row:
        run_row(ROWS[options.row], options)
        return
    import cupy

    card = cupy.cuda.runtime.getDeviceProperties(0)["name"].decode()
    table = Table("", "images/s", "target", "first batch", "card's memory", title=f"{card}, {recipes.CORES} cores")
    table.caption = "The training recipe should start within 3 s, once its kernels are cached, and stay under 3 GB."
    with tempfile.TemporaryDirectory() as folder:
        write_data(options.root, Path(folder), options.files)
        measured(options.only[0], folder)  # it compiles the kernels
        results = {name: measured(name, folder) for name in options.only}
    for name, cells in results.items():
        table.add_row(ROWS[name].title, *cells)
    Console(width=120).print(table)
    sys.exit(["failed"] in results.values())


if __name__ == "__main__":
    main()
