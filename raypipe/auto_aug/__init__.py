"""RandAugment, TrivialAugment and AutoAugment, under DALI's names."""

from raypipe.auto_aug import augmentations, auto_augment, core, rand_augment, trivial_augment

__all__ = ["augmentations", "auto_augment", "core", "rand_augment", "trivial_augment"]
