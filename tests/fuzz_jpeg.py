"""Mutate JPEGs. Whatever the GPU decoder does not flag must be what the CPU decoder gives."""

from collections import Counter

import numpy as np
import simplejpeg
from helpers import encode, photo
from PIL import Image

from raypipe import types
from raypipe.batch import gpu
from raypipe.batch.column import Column
from raypipe.formats.images import EncodedImages
from raypipe.kernels import jpeg_gpu


def originals():
    tags = Image.Exif()
    tags[0x112] = 7
    image = photo(45, 61)
    return [
        encode(image, exif=tags),
        encode(image, subsampling=0, quality=98, optimize=True),
        encode(image, subsampling=1, restart_marker_blocks=2),
        encode(image[..., 0], restart_marker_rows=1),
        simplejpeg.encode_jpeg(image, colorsubsampling="440"),
    ]


def mutate(file, rng):
    data, scan = bytearray(file), file.index(b"\xff\xda")
    for _ in range(rng.integers(1, 3)):
        at = int(rng.integers(scan if rng.random() < 0.4 and scan < len(data) else 0, len(data)))
        at = at % (scan + 14) if rng.random() < 0.4 else at
        match rng.integers(8):
            case 0:
                del data[at + 1 :]
            case 1:
                del data[at + 1 : at + rng.integers(2, 40)]
            case 2:
                data[at:at] = bytes([255, rng.choice([0, 255, 0xD0, 0xD1, 0xD9, 0xC4])])
            case 3:
                data[at] = rng.integers(256)
            case _:
                data[at] ^= 1 << rng.integers(8)
    return bytes(data)


def outcome(file, rng):
    problems = []
    images = EncodedImages(Column.from_bytes([file]), types.RGB, True, lambda _, why: problems.append(why))
    if problems or images.sizes.prod() > 200_000:
        return "not for the GPU"
    low = rng.integers(0, images.sizes)
    high = rng.integers(low, images.sizes) + 1
    (top, left), (height, width) = (box[0] for box in images.select(low, high))
    with gpu.working_on(0):
        decoder = jpeg_gpu.GpuDecoder(images)
        groups = list(decoder.groups())
        if not groups:
            return "not for the GPU"
        if len(decoder.suspect_rows()):
            return "suspect"
        pixels = gpu.download(groups[0][1])
    patch = np.empty((height, width, 3), np.uint8)
    images.decode(0, patch.ravel())
    assert not problems, problems
    (top, left), (bottom, right) = low[0] - (top, left), high[0] - (top, left)
    assert np.array_equal(pixels, patch[top:bottom, left:right].ravel()), file
    return "decoded"


def main(cases, seed):
    jpeg_gpu._buffer = lambda sizes, dtype: gpu.cupy().empty(int(sizes.sum()), dtype)  # no slack to hide in
    rng, files = np.random.default_rng(seed), originals()
    for name, count in Counter(outcome(mutate(files[k % len(files)], rng), rng) for k in range(cases)).items():
        print(name, count)
