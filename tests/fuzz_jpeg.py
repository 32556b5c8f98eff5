"""Mutate JPEGs. Whatever our decoders do not pass on must be what libjpeg-turbo gives."""

from collections import Counter
from unittest import mock

import numpy as np
import simplejpeg
from helpers import encode, photo
from PIL import Image

from raypipe import types
from raypipe.batch import gpu
from raypipe.batch.column import Column
from raypipe.formats import jpeg
from raypipe.formats.images import EncodedImages
from raypipe.kernels import jpeg_gpu
from raypipe.kernels.jpeg_cpu import CpuDecoder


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
        encode(photo(90, 70), subsampling=0, quality=97),  # long enough for codes to be read in pairs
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


def on_gpu(images, size):
    found = []
    with gpu.working_on(0):
        suspects = jpeg_gpu.GpuDecoder(images).decode(jpeg_gpu.Scratch(), lambda _, pixels, __: found.append(pixels))
        return gpu.download(found[0]) if found and not len(suspects) else None


def on_cpu(images, size):
    pixels, zero = np.empty(size, np.uint8), np.zeros(1, np.int64)
    with mock.patch.object(images, "decode") as passed_on:
        CpuDecoder(images).decode(zero, pixels, zero)
    return None if passed_on.called else pixels


def outcome(file, rng, decode):
    problems = []
    images = EncodedImages(Column.from_bytes([file]), types.RGB, True, lambda _, why: problems.append(why))
    if problems or images.sizes.prod() > 200_000 or images.headers["support"][0] != jpeg.BASELINE:
        return "not baseline"
    low = rng.integers(0, images.sizes)
    high = rng.integers(low, images.sizes) + 1
    images.select(low, high)
    expected = np.empty(3 * (high - low).prod(), np.uint8)
    if (pixels := decode(images, len(expected))) is None:
        return "suspect"
    images.decode(0, expected)
    if problems and decode is on_cpu:  # it stops at the region's end, so the damage must lie beyond
        assert not is_damaged_so_far(file, images), file
        return "damaged further on"
    assert not problems, problems
    assert np.array_equal(pixels, expected), file
    return "decoded"


def is_damaged_so_far(file, images):
    """What libjpeg-turbo says of the file if its frame ends with the region."""
    frame = max(file.rfind(marker, 0, images.headers["scan"][0]) for marker in (b"\xff\xc0", b"\xff\xc1"))
    try:
        simplejpeg.decode_jpeg(file[: frame + 5] + images.high.item(0).to_bytes(2) + file[frame + 7 :])
    except ValueError as error:
        return "premature end of data" in str(error) or "bad Huffman" in str(error)
    return False


def main(cases, seed, decode):
    parts = jpeg_gpu._parts  # each in its own allocation, with no slack to hide in
    jpeg_gpu._parts = lambda *given: [gpu.cupy().empty(part.size, np.uint8) for part in parts(*given)]
    rng, files = np.random.default_rng(seed), originals()
    outcomes = Counter(outcome(mutate(files[k % len(files)], rng), rng, decode) for k in range(cases))
    for name, count in outcomes.items():
        print(decode.__name__, name, count)
