"""An AutoAugment policy."""

from collections.abc import Sequence

from raypipe.auto_aug.core.magnitudes import Augmentation, fail
from raypipe.auto_aug.core.selection import Step, require_count


class Policy:
    """Each sample takes one of `sub_policies`, which is a list of (augmentation, probability, magnitude bin)."""

    def __init__(self, name: str, num_magnitude_bins: int, sub_policies: Sequence[Sequence[Step]]) -> None:
        require_count("num_magnitude_bins", num_magnitude_bins, 1)
        self.name, self.num_magnitude_bins = name, num_magnitude_bins
        self.sub_policies = tuple(map(tuple, sub_policies))
        for step in (step for steps in self.sub_policies for step in steps):
            if not isinstance(step, tuple | list) or len(step) != 3 or not isinstance(step[0], Augmentation):
                fail(f"a step is (augmentation, probability, magnitude bin), not {step!r}.")
            augmentation, chance, bin = step
            if not 0 <= chance <= 1:
                fail(f"`{augmentation.name}` has {chance}, which is not a probability.")
            if bin is not None:
                require_count(f"{augmentation.name}'s bin", bin, 0, num_magnitude_bins - 1)
            elif augmentation.mag_range is not None:
                fail(f"`{augmentation.name}` needs a magnitude bin.")

    @property
    def augmentations(self) -> dict[str, Augmentation]:
        return {step[0].name: step[0] for steps in self.sub_policies for step in steps}

    def __repr__(self) -> str:
        return f"Policy({self.name!r}, {len(self.sub_policies)} sub-policies, {self.num_magnitude_bins} bins)"
