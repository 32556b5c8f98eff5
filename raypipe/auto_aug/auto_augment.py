"""AutoAugment, by Cubuk, Zoph, Mané, Vasudevan and Le."""

from typing import Any

from raypipe.auto_aug import augmentations as a
from raypipe.auto_aug import learned
from raypipe.auto_aug.core.magnitudes import fail
from raypipe.auto_aug.core.policy import Policy
from raypipe.auto_aug.core.selection import Step, apply_steps
from raypipe.auto_aug.suites import Limit, translations, unsigned_suite, warp_arguments
from raypipe.graph.node import DataNode
from raypipe.types import DALIInterpType


def auto_augment(
    data: DataNode,
    policy_name: str = "image_net",
    shape: a.Shape | None = None,
    fill_value: int | None = 128,
    interp_type: DALIInterpType | None = None,
    max_translate_abs: Limit = None,
    max_translate_rel: Limit = None,
    seed: int | None = None,
) -> DataNode:
    """Apply the policy "image_net", "reduced_image_net", "reduced_cifar10" or "svhn".

    The other arguments are as in `rand_augment`.
    """
    translating = {
        "image_net": get_image_net_policy,
        "reduced_cifar10": get_reduced_cifar10_policy,
        "svhn": get_svhn_policy,
    }
    if policy_name in translating:
        policy = translating[policy_name](shape is not None, max_translate_abs, max_translate_rel)
    elif policy_name != "reduced_image_net":
        fail(f"`policy_name` is one of {[*translating, 'reduced_image_net']}, not {policy_name!r}.")
    elif any(value is not None for value in (shape, max_translate_abs, max_translate_rel)):
        fail("the policy 'reduced_image_net' has no translation, so it takes neither `shape` nor `max_translate_*`.")
    else:
        policy = get_reduced_image_net_policy()
    arguments = warp_arguments(policy.augmentations.values(), shape, fill_value=fill_value, interp_type=interp_type)
    return apply_auto_augment(policy, data, seed, **arguments)


def auto_augment_image_net(
    data: DataNode,
    shape: a.Shape | None = None,
    fill_value: int | None = 128,
    interp_type: DALIInterpType | None = None,
    max_translate_abs: Limit = None,
    max_translate_rel: Limit = None,
    seed: int | None = None,
) -> DataNode:
    """`auto_augment` with the policy "image_net"."""
    return auto_augment(data, "image_net", shape, fill_value, interp_type, max_translate_abs, max_translate_rel, seed)


def apply_auto_augment(policy: Policy, data: DataNode, seed: int | None = None, **kwargs: Any) -> DataNode:
    """`auto_augment` with your own policy. Each augmentation gets those of `kwargs` that it takes."""
    return apply_steps(policy.sub_policies, data, policy.num_magnitude_bins, seed, draws_once=True, **kwargs)


def get_image_net_policy(
    use_shape: bool = False, max_translate_abs: Limit = None, max_translate_rel: Limit = None
) -> Policy:
    return _read("ImageNetPolicy", learned.IMAGE_NET, use_shape, max_translate_abs, max_translate_rel)


def get_reduced_cifar10_policy(
    use_shape: bool = False, max_translate_abs: Limit = None, max_translate_rel: Limit = None
) -> Policy:
    return _read("ReducedCifar10Policy", learned.REDUCED_CIFAR10, use_shape, max_translate_abs, max_translate_rel)


def get_svhn_policy(
    use_shape: bool = False, max_translate_abs: Limit = None, max_translate_rel: Limit = None
) -> Policy:
    return _read("SvhnPolicy", learned.SVHN, use_shape, max_translate_abs, max_translate_rel)


def get_reduced_image_net_policy() -> Policy:
    return _read("ReducedImageNetPolicy", learned.REDUCED_IMAGE_NET, False, None, None)


def _read(name: str, table: str, use_shape: bool, most_pixels: Limit, most_share: Limit) -> Policy:
    suite = [*translations(use_shape, most_pixels, most_share, 250, 1.0), *unsigned_suite(), a.invert, a.solarize_add]
    by_name = {one.name: one for one in suite}

    def step(name: str, chance: str, bin: str | None = None) -> Step:
        return by_name[name], float(chance), None if bin is None else int(bin)

    return Policy(name, 11, [[step(*text.split()) for text in line.split(",")] for line in table.strip().splitlines()])
