"""Images a second from a folder of JPEGs to Parquet, beside Ray Data and Daft.

Each reads a file, decodes it, resizes it to 224 x 224 with a triangular filter, encodes a JPEG of quality 75 (the
only one that Daft offers), and stores that with a label. The clock runs for the whole job, with the start of any
actors, but after imports, Ray's own start, and a job of one batch that warms the caches.
"""

import argparse
import io
import itertools
import json
import os
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from measure import compare, start_ray

SIDE, QUALITY = 224, 75


def with_raypipe(paths: Sequence[str], output: str, executor: str) -> None:
    from raypipe import fn, pipeline_def, types

    @pipeline_def(batch_size=64, executor=executor)
    def preprocess() -> Any:
        files, labels = fn.readers.file(files=paths)
        images = fn.resize(fn.decoders.image(files), size=[SIDE, SIDE], interp_type=types.INTERP_TRIANGULAR)
        return {"image": fn.encoders.image(images, quality=QUALITY), "label": labels}

    preprocess().write_parquet(output, shapes={"label": ()}, progress=False)


def with_ray_data(paths: Sequence[str], output: str) -> None:
    import ray.data
    from PIL import Image

    def convert(row: dict[str, Any]) -> dict[str, Any]:
        file = io.BytesIO()
        image = Image.open(io.BytesIO(row["bytes"])).convert("RGB").resize((SIDE, SIDE), Image.BILINEAR)
        image.save(file, "JPEG", quality=QUALITY)
        return {"image": file.getvalue(), "label": 0}

    ray.data.DataContext.get_current().enable_progress_bars = False
    ray.data.read_binary_files(list(paths)).map(convert).write_parquet(output)


def with_daft(paths: Sequence[str], output: str) -> None:
    import daft
    from daft import functions

    pixels = functions.decode_image(functions.download(daft.col("path")), mode="RGB")
    image = functions.encode_image(functions.resize(pixels, SIDE, SIDE), "JPEG")
    rows = daft.from_pydict({"path": paths, "label": list(range(len(paths)))})
    rows.select(image.alias("image"), "label").write_parquet(output)


def run(contender: str, paths: Sequence[str]) -> float:
    """The seconds that a job takes, whose output is then checked."""
    from PIL import Image
    from pyarrow import parquet

    with tempfile.TemporaryDirectory() as output:
        began = time.perf_counter()
        if contender in ("local", "ray"):
            with_raypipe(paths, output, contender)
        else:
            {"ray-data": with_ray_data, "daft": with_daft}[contender](paths, output)
        seconds = time.perf_counter() - began
        images = parquet.read_table(output, columns=["image"])["image"]
        if len(images) != len(paths) or Image.open(io.BytesIO(images[-1].as_py())).size != (SIDE, SIDE):
            raise SystemExit(f"{contender} did not write {len(paths)} images of {SIDE} x {SIDE}")
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", help="a folder of JPEGs for each class")
    parser.add_argument("--images", type=int, default=20_000, help="the files are repeated to make so many")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", nargs="+", metavar="CONTENDER")
    parser.add_argument("--contender", help=argparse.SUPPRESS)
    options = parser.parse_args()
    # Daft reports each import and query to its makers unless it is told not to.
    os.environ.update(DO_NOT_TRACK="true", SCARF_NO_ANALYTICS="true", DAFT_ANALYTICS_ENABLED="0", DAFT_PROGRESS_BAR="0")
    if not options.contender:
        contenders = options.only or ["local", "ray", "ray-data", "daft"]
        compare(f"{options.images:,} images to Parquet", contenders, options.rounds)
        return
    if options.contender.startswith("ray"):
        start_ray()
    files = sorted(str(path) for path in Path(options.root).absolute().glob("*/*"))
    paths = list(itertools.islice(itertools.cycle(files), options.images))
    first = run(options.contender, paths[:64])
    print("\nRESULT", json.dumps({"rate": len(paths) / run(options.contender, paths), "first": first}), flush=True)


if __name__ == "__main__":
    main()
