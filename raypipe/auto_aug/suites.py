"""What the three families of policies share."""

from collections.abc import Collection, Sequence
from typing import Any, TypeAlias

import numpy as np

from raypipe.auto_aug import augmentations as a
from raypipe.auto_aug.core.magnitudes import Augmentation, fail
from raypipe.errors import did_you_mean

Limit: TypeAlias = float | Sequence[float] | None
"""One number, or one for the height and one for the width."""


def translations(
    use_shape: bool, most_pixels: Limit, most_share: Limit, usual_pixels: float, usual_share: float
) -> list[Augmentation]:
    """Along x and y: by a share of the image if its shape is known, or else by pixels."""
    if (most_pixels if use_shape else most_share) is not None:
        fail("`max_translate_rel` is for use with `shape`, and `max_translate_abs` for use without.")
    most, usual = (most_share, usual_share) if use_shape else (most_pixels, usual_pixels)
    down, across = np.broadcast_to(usual if most is None else most, 2).tolist()
    x, y = (a.translate_x, a.translate_y) if use_shape else (a.translate_x_no_shape, a.translate_y_no_shape)
    return [x.augmentation((0, across)), y.augmentation((0, down))]


def unsigned_suite() -> list[Augmentation]:
    """AutoAugment's ranges, in which a higher bin is not always the stronger change."""
    return [
        *(a.shear_x, a.shear_y, a.rotate),
        *(one.augmentation((0.1, 1.9), False, None) for one in (a.brightness, a.contrast, a.color)),
        a.sharpness.augmentation((0.1, 1.9), False, a.sharpness_kernel_shifted),
        *(a.posterize, a.solarize.augmentation((0, 256)), a.equalize, a.auto_contrast, a.identity),
    ]


def without(suite: Sequence[Augmentation], excluded: Collection[str] | None) -> list[Augmentation]:
    names = [one.name for one in suite]
    for name in excluded or ():
        if name not in names:
            fail(f"`excluded` has {name!r}, which is not one of {names}.{did_you_mean(name, names)}")
    return [one for one in suite if one.name not in (excluded or ())]


def warp_arguments(suite: Collection[Augmentation], shape: a.Shape | None, **others: Any) -> dict[str, Any]:
    """Those that something in the suite takes, as the warps may all have been excluded."""
    arguments = others if shape is None else {"shape": shape, **others}
    return {name: value for one in suite for name, value in one.taken_from(arguments).items()}
