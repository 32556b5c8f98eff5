"""`fn.audio_resample`, and what the audio decoder shares with it."""

from collections.abc import Sequence
from dataclasses import field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from raypipe import types
from raypipe.batch.column import Array, Column
from raypipe.fn.cast import convert
from raypipe.fn.checks import check_at_most_one, require_room
from raypipe.graph.call import Call
from raypipe.graph.node import DataNode
from raypipe.graph.operator import Operator, expose, operator
from raypipe.kernels.resample import resample
from raypipe.types import DALIDataType


def check_quality(owner: Operator, quality: float) -> None:
    if not 0 <= quality <= 100:
        owner.fail(f"`quality` is from 0 to 100, not {quality}.")


def _levels(dtype: np.dtype[Any], beside: np.dtype[Any]) -> tuple[float, float]:
    """Silence and full scale. Beside a signed type, an unsigned one is silent half way up."""
    top = 1.0 if dtype.kind in "fb" else float(np.iinfo(dtype).max)
    return (top / 2, top / 2) if dtype.kind == "u" and beside.kind != "u" else (0.0, top)


def in_units_of(values: Array, dtype: np.dtype[Any]) -> Array:
    """As FLOAT, stretched from the range of their own type to that of `dtype`."""
    (silence, scale), (new_silence, new_scale) = _levels(values.dtype, dtype), _levels(dtype, values.dtype)
    floats = convert(values, np.dtype(np.float32))
    if (silence, scale) == (new_silence, new_scale):
        return floats
    floats = floats * (new_scale / scale)
    return floats + (new_silence - silence * new_scale / scale) if silence or new_silence else floats


@operator("audio_resample")
class AudioResample(Operator):
    """Resample along the first axis, from `in_rate` to `out_rate`, by `scale`, or to `out_length`.

    The filter is a windowed sinc with 3 lobes at `quality` 0, 16 at 50 and 64 at 100. As in DALI, it does not remove
    frequencies that the new rate cannot hold. Another `dtype` rescales the values: floats span -1 to 1.
    """

    input: DataNode = field(kw_only=False)
    in_rate: float | DataNode | None = None
    out_rate: float | DataNode | None = None
    scale: float | DataNode | None = None
    out_length: int | DataNode | None = None
    quality: float = 50.0
    dtype: DALIDataType | None = None

    def check(self) -> None:
        check_quality(self, self.quality)
        check_at_most_one(self, "in_rate", "scale", "out_length")
        if (self.in_rate is None) != (self.out_rate is None):
            self.fail("`in_rate` and `out_rate` go together.")
        if self.in_rate is None and self.scale is None and self.out_length is None:
            self.fail("give `in_rate` and `out_rate`, `scale`, or `out_length`.")

    def run(self, call: Call) -> Sequence[Column]:
        signals = call.input(self.input)
        if signals.ndim not in (1, 2):
            raise ValueError(f"a signal has the shape (time,) or (time, channels), not {signals.ndim} dimension(s)")
        dtype = signals.dtype if self.dtype is None else types.to_numpy_type(self.dtype)
        shapes = signals.shapes.astype(float)
        shapes[:, 0], steps = self._counts_and_steps(call, shapes[:, 0])
        require_room(call, shapes, np.float32)
        floats = signals.holding(in_units_of(signals.data, dtype))
        result = resample(call.replica.share, floats, shapes[:, 0].astype(np.int64), steps, self.quality)
        return [result.holding(convert(result.data, dtype))]

    def _counts_and_steps(self, call: Call, lengths: NDArray[np.float64]) -> tuple[Any, Any]:
        if self.out_length is not None:
            counts = call.scalars("out_length", np.int64)
            call.require((lengths > 0) | (counts == 0), lambda row: "an empty signal cannot be made longer.")
            return counts, lengths / np.maximum(counts, 1)
        before = 1.0 if self.in_rate is None else self._rates(call, "in_rate")
        after = self._rates(call, "scale" if self.in_rate is None else "out_rate")
        return np.ceil(lengths * after / before), before / after

    def _rates(self, call: Call, name: str) -> NDArray[np.float64]:
        rates = call.scalars(name, np.float32).astype(float)
        call.require((rates > 0) & (rates < np.inf), lambda row: f"`{name}` must be positive, and is {rates[row]}.")
        return rates


audio_resample = expose(AudioResample)
