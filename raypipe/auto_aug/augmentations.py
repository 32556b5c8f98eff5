"""The augmentations that the policies draw from. They take bytes, as images or videos with channels last."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from raypipe import fn
from raypipe.auto_aug.core.magnitudes import augmentation, fail
from raypipe.fn.image.tones import AutoContrast, ContrastAboutMean, ToneCurve
from raypipe.graph.node import DataNode
from raypipe.graph.operator import build

Shape: TypeAlias = DataNode | Sequence[int]
"""It begins with the height and the width."""

_SMOOTH = np.array([[1, 1, 1], [1, 5, 1], [1, 1, 1]], np.float32) / 13
_UNCHANGED = np.pad(np.ones((1, 1), np.float32), 1)


def warp_x_param(magnitude: float) -> list[float]:
    return [magnitude, 0]


def warp_y_param(magnitude: float) -> list[float]:
    return [0, magnitude]


def shift_enhance_range(magnitude: float) -> float:
    """Zero becomes the factor that changes nothing."""
    return 1 + magnitude


def sharpness_kernel(magnitude: float) -> NDArray[Any]:
    """From -1, which smooths, through 0, which changes nothing."""
    return _UNCHANGED + magnitude * (_UNCHANGED - _SMOOTH)


def sharpness_kernel_shifted(magnitude: float) -> NDArray[Any]:
    return sharpness_kernel(magnitude - 1)


def poster_mask_uint8(magnitude: float) -> np.uint8:
    """The mask that keeps so many of a byte's high bits, and at least one."""
    return np.uint8(256 - (256 >> min(max(round(magnitude), 1), 8)))


def solarize_add_shift(shift: float) -> np.uint8:
    if not 0 <= shift < 128:
        fail(f"`solarize_add` adds from 0 to 127, not {shift}.")
    return np.uint8(shift)


def _shear(data: DataNode, shear: DataNode, fill_value: float | None = 128, interp_type: Any = None) -> DataNode:
    return _move(data, fn.transforms.shear(shear=shear), fill_value, interp_type)


def _translate(data: DataNode, offset: DataNode, fill_value: float | None = 128, interp_type: Any = None) -> DataNode:
    return _move(data, fn.transforms.translation(offset=offset), fill_value, interp_type)


def _move(data: DataNode, matrix: DataNode, fill_value: float | None, interp_type: Any) -> DataNode:
    return fn.warp_affine(data, matrix, inverse_map=False, fill_value=fill_value, interp_type=interp_type)


shear_x = augmentation(_shear, mag_range=(0, 0.3), randomly_negate=True, mag_to_param=warp_x_param, name="shear_x")
shear_y = shear_x.augmentation(mag_to_param=warp_y_param, name="shear_y")
translate_x_no_shape = augmentation(
    _translate, mag_range=(0, 250), randomly_negate=True, mag_to_param=warp_x_param, name="translate_x"
)
translate_y_no_shape = translate_x_no_shape.augmentation(mag_to_param=warp_y_param, name="translate_y")


@augmentation(mag_range=(0.0, 1.0), randomly_negate=True, mag_to_param=warp_x_param)
def translate_x(
    data: DataNode, rel_offset: DataNode, shape: Shape, fill_value: float | None = 128, interp_type: Any = None
) -> DataNode:
    return _translate(data, rel_offset * shape[1], fill_value, interp_type)


@augmentation(mag_range=(0.0, 1.0), randomly_negate=True, mag_to_param=warp_y_param)
def translate_y(
    data: DataNode, rel_offset: DataNode, shape: Shape, fill_value: float | None = 128, interp_type: Any = None
) -> DataNode:
    return _translate(data, rel_offset * shape[0], fill_value, interp_type)


@augmentation(mag_range=(0, 30), randomly_negate=True)
def rotate(
    data: DataNode,
    angle: DataNode,
    fill_value: float | None = 128,
    interp_type: Any = None,
    rotate_keep_size: bool = True,
) -> DataNode:
    return fn.rotate(data, angle=angle, keep_size=rotate_keep_size, fill_value=fill_value, interp_type=interp_type)


_enhancement = augmentation(mag_range=(0, 0.9), randomly_negate=True, mag_to_param=shift_enhance_range)


@_enhancement
def brightness(data: DataNode, factor: DataNode) -> DataNode:
    return fn.brightness(data, brightness=factor)


@_enhancement
def contrast(data: DataNode, factor: DataNode) -> DataNode:
    return build(ContrastAboutMean, data, factor=factor)


@_enhancement
def color(data: DataNode, factor: DataNode) -> DataNode:
    return fn.saturation(data, saturation=factor)


@augmentation(mag_range=(0, 0.9), randomly_negate=True, mag_to_param=sharpness_kernel)
def sharpness(data: DataNode, kernel: DataNode) -> DataNode:
    return fn.experimental.filter(data, kernel)


@augmentation(mag_range=(0, 4), mag_to_param=poster_mask_uint8)
def posterize(data: DataNode, mask: DataNode) -> DataNode:
    return build(ToneCurve, data, curve="posterize", parameter=mask)


@augmentation(mag_range=(256, 0))
def solarize(data: DataNode, threshold: DataNode) -> DataNode:
    return build(ToneCurve, data, curve="solarize", parameter=threshold)


@augmentation(mag_range=(0, 110), mag_to_param=solarize_add_shift)
def solarize_add(data: DataNode, shift: DataNode) -> DataNode:
    return build(ToneCurve, data, curve="solarize_add", parameter=shift)


@augmentation
def invert(data: DataNode, _: None) -> DataNode:
    return build(ToneCurve, data, curve="invert")


@augmentation
def equalize(data: DataNode, _: None) -> DataNode:
    return fn.equalize(data)


@augmentation
def auto_contrast(data: DataNode, _: None) -> DataNode:
    return build(AutoContrast, data)


@augmentation
def identity(data: DataNode, _: None) -> DataNode:
    return data
