"""Spectrograms, and their scale in decibels."""

from collections.abc import Sequence
from dataclasses import field

import numpy as np

from raypipe.batch.column import Array, Column, Ints, array_module
from raypipe.fn.audio.waveforms import require_one_channel
from raypipe.fn.cast import convert
from raypipe.fn.checks import check_choice, check_counts, require_room
from raypipe.graph.call import Call
from raypipe.graph.node import DataNode
from raypipe.graph.operator import Operator, expose, operator
from raypipe.kernels import spectrum
from raypipe.kernels.borders import Border
from raypipe.kernels.reduce import Fold, Lines
from raypipe.kernels.strided import transposed

MOST_FFT_SIZE = 1 << 20
_FLOAT = np.dtype(np.float32)
_PIECE = 1 << 16


@operator("spectrogram")
class Spectrogram(Operator):
    """The magnitudes, to the `power` 1 or 2, of the `nfft // 2 + 1` frequencies in each window of a signal.

    `nfft` defaults to `window_length`, and `window_fn` to a Hann window. With `center_windows`, window `i` is centred
    on `i * window_step`, and the signal is mirrored at its ends, or without `reflect_padding` silent beyond them.
    `layout` is "ft" for frequency first or "tf" for time first.
    """

    input: DataNode = field(kw_only=False)
    nfft: int | None = None
    window_length: int = 512
    window_step: int = 256
    window_fn: Sequence[float] | None = None
    power: int = 2
    center_windows: bool = True
    reflect_padding: bool = True
    layout: str = "ft"

    def check(self) -> None:
        check_counts(self, "window_step")
        check_counts(self, "window_length", most=MOST_FFT_SIZE)
        check_counts(self, "nfft", least=self.window_length, most=MOST_FFT_SIZE)
        check_choice(self, "power", (1, 2))
        check_choice(self, "layout", ("ft", "tf"))
        hann = 0.5 - 0.5 * np.cos(2 * np.pi * (np.arange(self.window_length) + 0.5) / self.window_length)
        self._window = np.array(hann if self.window_fn is None else self.window_fn, np.float32).ravel()
        if len(self._window) != self.window_length:
            self.fail(f"`window_fn` has {len(self._window)} value(s), and `window_length` is {self.window_length}.")

    def run(self, call: Call) -> Sequence[Column]:
        signals, size = call.input(self.input), int(self.nfft or self.window_length)
        require_one_channel(call, signals)
        shapes = np.empty((len(call), 2), np.int64)
        shapes[:, 0], shapes[:, 1] = self._frame_counts(call, signals.sizes), size // 2 + 1
        require_room(call, shapes, _FLOAT)
        result = Column.empty(shapes, _FLOAT, "tf", signals.on_gpu)
        lead = self.window_length // 2 if self.center_windows else 0
        frames = spectrum.frames_of(signals, shapes[:, 0], self.window_step, lead)
        border = Border.REFLECT_101 if self.center_windows and self.reflect_padding else Border.CONSTANT
        source, share = convert(signals.data, _FLOAT), call.replica.share
        spectrum.transform(share, frames, source, self._window, border, size, int(self.power), result.data)
        return [result if self.layout == "tf" else transposed(share, result, (1, 0), "ft")]

    def _frame_counts(self, call: Call, lengths: Ints) -> Ints:
        room = lengths if self.center_windows else lengths - self.window_length
        call.require(
            (lengths > 0) & (room > -self.window_step),
            lambda row: f"a signal of {lengths[row]} element(s) is too short for a window.",
        )
        return np.maximum(room, 0) // self.window_step + 1


@operator("to_decibels")
class ToDecibels(Operator):
    """`multiplier * log10(input / reference)`, but at least `cutoff_db`. `reference` defaults to the sample's peak."""

    input: DataNode = field(kw_only=False)
    multiplier: float = 10.0
    reference: float | None = None
    cutoff_db: float = -200.0

    def check(self) -> None:
        if not self.multiplier or self.reference == 0:
            self.fail("neither `multiplier` nor `reference` can be zero.")
        least_ratio = 10 ** min(self.cutoff_db / self.multiplier, 38)
        self._least_ratio = max(np.float32(least_ratio), np.finfo(np.float32).tiny)  # CuPy flushes smaller ones to zero

    def run(self, call: Call) -> Sequence[Column]:
        column = call.input(self.input)
        lines = Lines(call.replica.share, column, 0, column.ndim)
        xp = array_module(column.data)
        if self.reference is None:
            peaks = lines.reduce(Fold.MOST).astype(np.float64)
            factors = 1 / xp.where(peaks > 0, peaks, 1.0)
        else:
            factors = xp.full(len(call), 1 / self.reference, np.float64)
        result = lines.rescaled(xp.zeros(len(call), np.float64), factors, 0)
        piece = max(1, result.data.size) if call.on_gpu else _PIECE  # three passes, while it is in the cache
        for first in range(0, result.data.size, piece):
            self._take_logarithms(result.data[first : first + piece])
        return [result]

    def _take_logarithms(self, ratios: Array) -> None:
        xp = array_module(ratios)
        xp.maximum(ratios, self._least_ratio, out=ratios)
        xp.log(ratios, out=ratios)
        xp.multiply(ratios, np.float32(self.multiplier / np.log(10)), out=ratios)


spectrogram, to_decibels = expose(Spectrogram), expose(ToDecibels)
