"""The second half of JPEG decoding on the CPU: from coefficients to rows of pixels. `jpeg_pixels.cu` is its twin.

The arithmetic is that of libjpeg-turbo's defaults (accurate integer DCT, smooth chroma), so the bytes are the same.
"""

from collections.abc import Sequence
from functools import reduce
from operator import or_
from typing import Any

from raypipe.kernels.lanes import Lanes, Memory, interleaved, joined, transposed, vectorised

SAFE_RANGE = 1 << 14
"""Past it libjpeg-turbo's 16-bit lanes overflow. Real pictures stay below."""
RUN = 16
"""How many samples the steps along a row take at once."""

_DCT_BITS, _EXTRA_BITS = 13, 2


def _fixed(value: float, bits: int = _DCT_BITS) -> int:
    return round(value * (1 << bits))


def _transform(given: Sequence[Lanes], shift: int, level: int = 0) -> list[Lanes]:
    """The Loeffler-Ligtenberg-Moschytz inverse DCT."""
    first, middle = (given[0] << _DCT_BITS) + (2 * level + 1 << shift - 1), given[4] << _DCT_BITS
    total, difference, rotated = first + middle, first - middle, (given[2] + given[6]) * _fixed(0.541196100)
    outer, inner = rotated + given[2] * _fixed(0.765366865), rotated - given[6] * _fixed(1.847759065)
    even = total + outer, difference + inner, difference - inner, total - outer

    one, three, five, seven = given[1::2]
    shared = (one + five + (three + seven)) * _fixed(1.175875602)
    pair17, pair35 = (one + seven) * _fixed(0.899976223), (three + five) * _fixed(2.562915447)
    pair37, pair15 = shared - (three + seven) * _fixed(1.961570560), shared - (one + five) * _fixed(0.390180644)
    odd = (
        one * _fixed(1.501321110) - pair17 + pair15,
        three * _fixed(3.072711026) - pair35 + pair37,
        five * _fixed(2.053119869) - pair35 + pair15,
        seven * _fixed(0.298631336) - pair17 + pair37,
    )
    return [even[k] + odd[k] >> shift for k in range(4)] + [even[k] - odd[k] >> shift for k in (3, 2, 1, 0)]


@vectorised
def draw_block(
    coefficients: Memory, at: Lanes, steps: Memory, table: Lanes, planes: Memory, to: Lanes, stride: Lanes, seen: Memory
) -> None:
    """It leaves zeros in the block. `seen` gathers bits from 2 * SAFE_RANGE up if a value is out of that range."""
    rows = [coefficients.load(at + 8 * y, 8, 32) * steps.load(table + 8 * y, 8, 32) for y in range(8)]
    coefficients.store(at, joined(rows) * 0)
    halfway = _transform(rows, _DCT_BITS - _EXTRA_BITS)
    seen.store(0, reduce(or_, [row + SAFE_RANGE for row in rows + halfway], seen.load(0, 8)))
    rows = transposed(_transform(transposed(halfway), _DCT_BITS + _EXTRA_BITS + 3, level=128))
    for top in 0, 4:
        pixels = joined(rows[top : top + 4]).clamped(0, 255).resized(8)
        for y in range(4):
            planes.store(to + stride * (top + y), pixels.picked(range(8 * y, 8 * y + 8)))


def _blend(planes: Memory, near: Lanes, far: Lanes) -> Lanes:
    return planes.load(near, RUN, 16) * 3 + planes.load(far, RUN, 16)


@vectorised
def smooth_down(planes: Memory, near: Lanes, far: Lanes, to: Lanes, bias: Lanes) -> None:
    """Three parts of the nearest row of chroma to one of the next."""
    planes.store(to, _blend(planes, near, far) * 4 + bias >> 4)


@vectorised
def smooth_both(planes: Memory, near: Lanes, far: Lanes, to: Lanes, even_bias: Lanes, odd_bias: Lanes) -> None:
    """As `smooth_down`, and then the same across, which makes twice as many samples."""
    before, own, after = (_blend(planes, near + step, far + step) for step in (-1, 0, 1))
    even, odd = own * 3 + before + even_bias >> 4, own * 3 + after + odd_bias >> 4
    planes.store(to, interleaved([even.resized(8), odd.resized(8)]))


def _to_colours(blue_first: bool) -> Any:
    def to_colours(planes: Memory, luma_at: Lanes, blue_at: Lanes, red_at: Lanes, line: Memory, to: Lanes) -> None:
        luma, (blue, red) = planes.load(luma_at, RUN, 16), (planes.load(at, RUN, 32) - 128 for at in (blue_at, red_at))
        green = red * -_fixed(0.71414, 16) - blue * _fixed(0.34414, 16)
        parts = [red * _fixed(1.402, 16), green, blue * _fixed(1.772, 16)][:: -1 if blue_first else 1]
        colours = [(luma + (part + (1 << 15) >> 16).resized(16)).clamped(0, 255).resized(8) for part in parts]
        line.store(to, interleaved(colours))

    return vectorised(to_colours)


to_rgb, to_bgr = _to_colours(False), _to_colours(True)
