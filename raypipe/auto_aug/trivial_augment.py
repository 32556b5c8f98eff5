"""TrivialAugment, by Müller and Hutter."""

from collections.abc import Collection, Sequence
from typing import Any

from raypipe.auto_aug import augmentations as a
from raypipe.auto_aug.core.magnitudes import Augmentation
from raypipe.auto_aug.core.selection import apply_steps, require_count
from raypipe.auto_aug.suites import Limit, translations, warp_arguments, without
from raypipe.graph.node import DataNode
from raypipe.types import DALIInterpType


def trivial_augment_wide(
    data: DataNode,
    num_magnitude_bins: int = 31,
    shape: a.Shape | None = None,
    fill_value: int | None = 128,
    interp_type: DALIInterpType | None = None,
    max_translate_abs: Limit = None,
    max_translate_rel: Limit = None,
    seed: int | None = None,
    excluded: Collection[str] | None = None,
) -> DataNode:
    """Apply one random augmentation to each sample, at a random magnitude. The arguments are as in `rand_augment`."""
    suite = without(get_trivial_augment_wide_suite(shape is not None, max_translate_abs, max_translate_rel), excluded)
    arguments = warp_arguments(suite, shape, fill_value=fill_value, interp_type=interp_type)
    return apply_trivial_augment(suite, data, num_magnitude_bins, seed, **arguments)


def apply_trivial_augment(
    augmentations: Sequence[Augmentation],
    data: DataNode,
    num_magnitude_bins: int = 31,
    seed: int | None = None,
    **kwargs: Any,
) -> DataNode:
    """`trivial_augment_wide` with your own augmentations. Each gets those of `kwargs` that it takes."""
    require_count("num_magnitude_bins", num_magnitude_bins, 1)
    options = [[(one, 1.0, bin)] for one in augmentations for bin in range(num_magnitude_bins)]
    return apply_steps(options, data, num_magnitude_bins, seed, draws_once=True, **kwargs)


def get_trivial_augment_wide_suite(
    use_shape: bool = False, max_translate_abs: Limit = None, max_translate_rel: Limit = None
) -> list[Augmentation]:
    """RandAugment's fourteen augmentations, with wider ranges."""
    return [
        *translations(use_shape, max_translate_abs, max_translate_rel, 32, 1.0),
        *(one.augmentation((0, 0.99)) for one in (a.shear_x, a.shear_y)),
        a.rotate.augmentation((0, 135)),
        *(one.augmentation((0.01, 0.99)) for one in (a.brightness, a.contrast, a.color, a.sharpness)),
        *(a.posterize.augmentation((8, 2)), a.solarize, a.equalize, a.auto_contrast, a.identity),
    ]
