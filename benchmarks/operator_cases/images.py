"""Decoding, geometry and colour."""

import io

import numpy as np
from PIL import Image

from operator_cases import BATCH_SIZE, FLOAT_IMAGES, IMAGES, Input, Samples, case, noise, scalars

MEAN, STD = [123.675, 116.28, 103.53], [58.395, 57.12, 57.375]
PLANAR = noise((3, 32, 32), (3, 375, 500), np.uint8, "CHW", ragged=1)
VOLUMES = noise((8, 16, 16, 1), (48, 64, 64, 1), np.uint8, "DHWC")
MATRICES = noise((2, 3), (2, 3), ragged=None)
ANGLES, FACTORS, COINS = scalars(-30, 30), scalars(0.6, 1.4), scalars(0, 2, np.int32)


def jpegs(is_large: bool) -> Samples:
    """Smooth colour with some grain, so that it compresses like a photograph."""
    rng, files = np.random.default_rng(0), []
    for pixels in IMAGES(is_large).arrays:
        smooth = Image.fromarray(pixels[::9, ::9] * 2).resize(pixels.shape[1::-1], Image.BICUBIC)
        grainy, file = np.asarray(smooth) + rng.integers(0, 24, pixels.shape, np.uint8), io.BytesIO()
        Image.fromarray(grainy.clip(0, 255)).save(file, "JPEG", quality=90)
        files.append(np.frombuffer(file.getvalue(), np.uint8))
    return Samples(files)


def sized(small: list[int], large: list[int]) -> Input:
    return lambda is_large: Samples([np.float32(large if is_large else small)] * BATCH_SIZE)


SIZE, BOX = sized([20, 20], [224, 224]), {"rel_start": [0.1, 0.2], "rel_shape": [0.7, 0.7]}

CASES = [
    case("decoders.image", jpegs),
    case("decoders.image to float", jpegs, dtype="FLOAT"),
    case("decoders.image_crop", jpegs, crop=SIZE),
    case("decoders.image_random_crop", jpegs),
    case("decoders.image_slice", jpegs, **BOX),
    case("peek_image_shape", jpegs),
    case("resize", IMAGES, size=SIZE),
    case("resize cubic", IMAGES, size=SIZE, interp_type="INTERP_CUBIC"),
    case("resize nearest", IMAGES, size=SIZE, interp_type="INTERP_NN"),
    case("resize up", IMAGES, size=sized([64, 64], [512, 640])),
    case("resize CHW", PLANAR, size=SIZE),
    case("resize volumes", VOLUMES, size=sized([6, 12, 12], [32, 48, 48])),
    case("random_resized_crop", IMAGES, size=[64, 64]),
    case("crop", IMAGES, crop=SIZE),
    case("crop reflected", IMAGES, crop=sized([40, 40], [512, 512]), out_of_bounds_policy="reflect"),
    case("flip", IMAGES, horizontal=COINS),
    case("crop_mirror_normalize", IMAGES, crop=SIZE, mirror=COINS, mean=MEAN, std=STD),
    case("slice", IMAGES, **BOX),
    case("pad", IMAGES, axis_names="HW", align=16),
    case("paste", IMAGES, ratio=scalars(1, 2), fill_value=[124, 117, 104]),
    case("erase", IMAGES, anchor=[0.2, 0.3], shape=[0.4, 0.3], normalized=True),
    case("rotate", IMAGES, angle=ANGLES, fill_value=0),
    case("rotate nearest", IMAGES, angle=ANGLES, keep_size=True, interp_type="INTERP_NN"),
    case("warp_affine", IMAGES, matrix=[0.9, 0.2, -3, -0.1, 1.1, 4]),
    case("transforms.translation", MATRICES, offset=[1, 2]),
    case("transforms.scale", MATRICES, scale=[1, 2], center=[3, 4]),
    case("transforms.rotation", MATRICES, angle=ANGLES),
    case("transforms.shear", MATRICES, shear=[0.1, 0.2]),
    case("transforms.crop", MATRICES, from_start=[1, 2], from_end=[9, 8]),
    case("transforms.combine", MATRICES, MATRICES),
    case("brightness", IMAGES, brightness=FACTORS),
    case("contrast", IMAGES, contrast=FACTORS),
    case("brightness_contrast", IMAGES, brightness=FACTORS, contrast=FACTORS),
    case("brightness_contrast of floats", FLOAT_IMAGES, brightness=FACTORS, contrast=FACTORS),
    case("hue", IMAGES, hue=ANGLES),
    case("saturation", IMAGES, saturation=FACTORS),
    case("hsv", IMAGES, hue=ANGLES, saturation=FACTORS, value=FACTORS),
    case("color_twist", IMAGES, hue=ANGLES, saturation=FACTORS, brightness=FACTORS, contrast=FACTORS),
    case("color_space_conversion to grey", IMAGES, image_type="RGB", output_type="GRAY"),
    case("color_space_conversion to BGR", IMAGES, image_type="RGB", output_type="BGR"),
    case("color_space_conversion to YCbCr", IMAGES, image_type="RGB", output_type="YCbCr"),
    case("gaussian_blur", IMAGES, sigma=scalars(0.1, 2)),
    case("experimental.filter", IMAGES, noise((3, 3), (3, 3), ragged=None)),
    case("noise.gaussian", IMAGES, stddev=10.0),
    case("lookup_table", IMAGES, keys=list(range(100)), values=[key / 100 for key in range(100)]),
    case("equalize", IMAGES),
]
