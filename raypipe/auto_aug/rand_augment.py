"""RandAugment, by Cubuk, Zoph, Shlens and Le."""

from collections.abc import Collection, Sequence
from typing import Any

from raypipe.auto_aug import augmentations as a
from raypipe.auto_aug.core.magnitudes import Augmentation
from raypipe.auto_aug.core.selection import apply_steps, require_count
from raypipe.auto_aug.suites import Limit, translations, unsigned_suite, warp_arguments, without
from raypipe.graph.node import DataNode
from raypipe.types import DALIInterpType

_USUAL_TRANSLATION = 100, 100 / 224


def rand_augment(
    data: DataNode,
    n: int,
    m: int,
    num_magnitude_bins: int = 31,
    shape: a.Shape | None = None,
    fill_value: int | None = 128,
    interp_type: DALIInterpType | None = None,
    max_translate_abs: Limit = None,
    max_translate_rel: Limit = None,
    seed: int | None = None,
    monotonic_mag: bool = True,
    excluded: Collection[str] | None = None,
) -> DataNode:
    """Apply `n` augmentations to each sample, drawn with replacement, at the magnitude of bin `m`.

    With `shape`, translations are a share of the image, up to `max_translate_rel`; else they are up to
    `max_translate_abs` pixels. Warps fill with `fill_value`, or with `None` repeat the edge. `monotonic_mag=False`
    uses AutoAugment's ranges. `excluded` names augmentations to leave out.
    """
    get_suite = get_rand_augment_suite if monotonic_mag else get_rand_augment_non_monotonic_suite
    suite = without(get_suite(shape is not None, max_translate_abs, max_translate_rel), excluded)
    arguments = warp_arguments(suite, shape, fill_value=fill_value, interp_type=interp_type)
    return apply_rand_augment(suite, data, n, m, num_magnitude_bins, seed, **arguments)


def apply_rand_augment(
    augmentations: Sequence[Augmentation],
    data: DataNode,
    n: int,
    m: int,
    num_magnitude_bins: int = 31,
    seed: int | None = None,
    **kwargs: Any,
) -> DataNode:
    """`rand_augment` with your own augmentations. Each gets those of `kwargs` that it takes."""
    require_count("n", n, 0)
    require_count("num_magnitude_bins", num_magnitude_bins, 1)
    require_count("m", m, 0, num_magnitude_bins - 1)
    options = [[(one, 1.0, m)] * n for one in augmentations]
    return apply_steps(options, data, num_magnitude_bins, seed, draws_once=False, **kwargs) if n else data


def get_rand_augment_suite(
    use_shape: bool = False, max_translate_abs: Limit = None, max_translate_rel: Limit = None
) -> list[Augmentation]:
    """Fourteen augmentations, each of which grows stronger with the bin."""
    return [
        *translations(use_shape, max_translate_abs, max_translate_rel, *_USUAL_TRANSLATION),
        *(a.shear_x, a.shear_y, a.rotate, a.brightness, a.contrast, a.color, a.sharpness),
        *(a.posterize.augmentation((8, 4)), a.solarize, a.equalize, a.auto_contrast, a.identity),
    ]


def get_rand_augment_non_monotonic_suite(
    use_shape: bool = False, max_translate_abs: Limit = None, max_translate_rel: Limit = None
) -> list[Augmentation]:
    """The same fourteen, with AutoAugment's ranges."""
    return translations(use_shape, max_translate_abs, max_translate_rel, *_USUAL_TRANSLATION) + unsigned_suite()
