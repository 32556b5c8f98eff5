"""The operators on images."""

from raypipe.fn.image import experimental, noise, policy_steps, tones, transforms  # two declare what `auto_aug` uses
from raypipe.fn.image.blur import gaussian_blur
from raypipe.fn.image.colour import (
    brightness,
    brightness_contrast,
    color_space_conversion,
    color_twist,
    contrast,
    hsv,
    hue,
    saturation,
)
from raypipe.fn.image.crop import crop, crop_mirror_normalize, flip
from raypipe.fn.image.erase import erase
from raypipe.fn.image.lookup import equalize, lookup_table
from raypipe.fn.image.pad import pad, paste
from raypipe.fn.image.peek import peek_image_shape
from raypipe.fn.image.resize import random_resized_crop, resize
from raypipe.fn.image.slicing import slice
from raypipe.fn.image.warp import rotate, warp_affine

__all__ = [
    "brightness",
    "brightness_contrast",
    "color_space_conversion",
    "color_twist",
    "contrast",
    "crop",
    "crop_mirror_normalize",
    "equalize",
    "erase",
    "experimental",
    "flip",
    "gaussian_blur",
    "hsv",
    "hue",
    "lookup_table",
    "noise",
    "pad",
    "paste",
    "peek_image_shape",
    "random_resized_crop",
    "resize",
    "rotate",
    "saturation",
    "slice",
    "transforms",
    "warp_affine",
]
