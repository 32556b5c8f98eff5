"""Shrink a folder of photos, and store them as WebDataset shards.

python examples/resize_to_webdataset.py PHOTOS OUTPUT [--size 256]

PHOTOS holds images, or a folder of them for each class. OUTPUT is a folder or a URL such as s3://bucket/shards.
If the job is stopped, the same command carries on. It uses the Ray cluster at RAY_ADDRESS if that is set.
"""

import argparse

from raypipe import fn, pipeline_def
from raypipe.errors import RaypipeError


@pipeline_def(batch_size=64, on_error="skip")
def shrink(root, size):
    # Shuffled, so that every shard holds every class.
    files, labels = fn.readers.file(file_root=root, random_shuffle=True)
    images = fn.resize(fn.decoders.image(files), resize_shorter=size)
    return {"jpg": fn.encoders.image(images, quality=90), "cls": labels}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photos")
    parser.add_argument("output")
    parser.add_argument("--size", type=int, default=256, help="the shorter side, in pixels")
    parser.add_argument("--overwrite", action="store_true", help="start again")
    options = parser.parse_args()
    try:
        written = shrink(options.photos, options.size).write_webdataset(options.output, overwrite=options.overwrite)
    except RaypipeError as error:
        raise SystemExit(error) from None
    print(f"{written.rows:,} photos in {len(written.files)} shard(s); {len(written.bad_samples)} could not be read")
