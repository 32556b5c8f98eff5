"""What a custom augmentation or policy is made from."""

from raypipe.auto_aug.core.magnitudes import Augmentation, augmentation, signed_bin
from raypipe.auto_aug.core.policy import Policy
from raypipe.auto_aug.core.selection import select

__all__ = ["Augmentation", "Policy", "augmentation", "select", "signed_bin"]
