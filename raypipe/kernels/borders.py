"""What a position outside an array reads. `common.cuh` holds the twin."""

from enum import IntEnum

from raypipe.jit import kernel


class Border(IntEnum):
    CONSTANT = 0
    CLAMP = 1  # aaa|abcd|ddd
    REFLECT = 2  # cba|abcd|dcb
    REFLECT_101 = 3  # dcb|abcd|cba
    WRAP = 4  # bcd|abcd|abc


BORDERS = {
    **dict.fromkeys(("constant", "pad"), Border.CONSTANT),
    **dict.fromkeys(("clamp", "edge"), Border.CLAMP),
    **dict.fromkeys(("reflect", "reflect_1001"), Border.REFLECT),
    "reflect_101": Border.REFLECT_101,
    "wrap": Border.WRAP,
}


@kernel
def fold(position: int, extent: int, border: int) -> int:
    """The position from 0 to `extent` that stands for `position`, or -1 for the constant."""
    if 0 <= position < extent:
        return position
    if border == Border.CONSTANT:
        return -1
    if border == Border.CLAMP or extent == 1:
        return 0 if position < 0 else extent - 1
    period = extent if border == Border.WRAP else 2 * extent if border == Border.REFLECT else 2 * extent - 2
    position %= period
    return position if position < extent else period - position - (border == Border.REFLECT)
