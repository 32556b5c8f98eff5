"""Mel filter banks and cepstral coefficients. Each is one matrix, applied along an axis."""

from collections.abc import Sequence
from dataclasses import field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from raypipe.batch.column import Column, Ints
from raypipe.fn.checks import check_choice, check_counts, named_axes, numbered_axes, require_room
from raypipe.graph.call import Call
from raypipe.graph.node import DataNode
from raypipe.graph.operator import Operator, expose, operator
from raypipe.kernels.linear import bands_of, map_axis

MOST_WEIGHTS = 1 << 26
_SLANEY_KNEE_HERTZ, _SLANEY_KNEE_MELS, _SLANEY_LOG_STEP = 1000, 15, np.log(6.4) / 27


@operator()
class AxisMap(Operator):
    input: DataNode = field(kw_only=False)

    def check(self) -> None:
        self._latest: tuple[int, NDArray[np.float32], Ints] | None = None

    def axis_of(self, column: Column) -> int:
        raise NotImplementedError

    def rows(self, length: int) -> int:
        raise NotImplementedError

    def matrix(self, length: int) -> NDArray[np.float64]:
        raise NotImplementedError

    def run(self, call: Call) -> Sequence[Column]:
        column = call.input(self.input)
        axis = self.axis_of(column)
        lengths = set(column.shapes[:, axis].tolist())
        if len(lengths) > 1 or min(lengths) < 2:
            raise ValueError(
                f"the samples must share an extent of 2 or more in axis {axis}, but have {sorted(lengths)}"
            )
        length, latest, shapes = lengths.pop(), self._latest, column.shapes.copy()
        shapes[:, axis] = rows = self.rows(length)
        if rows * length > MOST_WEIGHTS:
            raise ValueError(f"a matrix of {rows} x {length} is over the limit of {MOST_WEIGHTS:,} weights")
        require_room(call, shapes, np.float32)
        if latest is None or latest[0] != length:
            matrix = np.pad(self.matrix(length), [(0, 0), (0, 1)]).astype(np.float32)
            self._latest = latest = length, matrix[None], bands_of(matrix)
        return [map_axis(call.replica.share, column, axis, *latest[1:])]


@operator("mel_filter_bank")
class MelFilterBank(AxisMap):
    """Sum a spectrogram's frequencies into `nfilter` triangular bands, evenly spaced in mels.

    They span `freq_low` to `freq_high`, or to half of `sample_rate`. `mel_formula` is "slaney" or "htk". With
    `normalize` each band has area 1, and without it height 1. The axis is the layout's "f", else the last but one.
    """

    nfilter: int = 128
    sample_rate: float = 44100.0
    freq_low: float = 0.0
    freq_high: float = 0.0
    mel_formula: str = "slaney"
    normalize: bool = True

    def check(self) -> None:
        super().check()
        check_counts(self, "nfilter")
        check_choice(self, "mel_formula", ("slaney", "htk"))
        self._span = self.freq_low, self.freq_high if self.freq_high > 0 else self.sample_rate / 2
        if not (self.sample_rate > 0 and 0 <= self._span[0] < self._span[1] < np.inf):
            self.fail(f"{self._span} is not a range of frequencies for a `sample_rate` of {self.sample_rate}.")

    def axis_of(self, column: Column) -> int:
        axes = named_axes("f", column.layout) if column.layout else [max(0, column.ndim - 2)]
        return numbered_axes(axes, column.ndim)[0]

    def rows(self, length: int) -> int:
        return self.nfilter

    def matrix(self, length: int) -> NDArray[np.float64]:
        first, last = self._to_mels(np.array(self._span))
        corners = self._to_hertz(np.linspace(first, last, self.nfilter + 2))[:, None]
        low, peak, high = corners[:-2], corners[1:-1], corners[2:]
        hertz = np.linspace(0, self.sample_rate / 2, length)
        weights = np.maximum(0, np.minimum((hertz - low) / (peak - low), (high - hertz) / (high - peak)))
        return weights * 2 / (high - low) if self.normalize else weights

    def _to_mels(self, hertz: Any) -> Any:
        if self.mel_formula == "htk":
            return 2595 * np.log10(1 + hertz / 700)
        knees = hertz / _SLANEY_KNEE_HERTZ
        return np.minimum(knees, 1) * _SLANEY_KNEE_MELS + np.log(np.maximum(knees, 1)) / _SLANEY_LOG_STEP

    def _to_hertz(self, mels: Any) -> Any:
        if self.mel_formula == "htk":
            return 700 * (10 ** (mels / 2595) - 1)
        growth = np.exp(np.maximum(mels - _SLANEY_KNEE_MELS, 0) * _SLANEY_LOG_STEP)
        return np.minimum(mels / _SLANEY_KNEE_MELS, 1) * _SLANEY_KNEE_HERTZ * growth


@operator("mfcc")
class Cepstrum(AxisMap):
    """The first `n_mfcc` terms of the cosine transform of type `dct_type`, from 1 to 4, along `axis`.

    `normalize` makes it orthonormal. With a `lifter` L, term `i` is multiplied by `1 + L / 2 * sin(pi * (i + 1) / L)`.
    """

    n_mfcc: int = 20
    axis: int = 0
    dct_type: int = 2
    normalize: bool = False
    lifter: float = 0.0

    def check(self) -> None:
        super().check()
        check_counts(self, "n_mfcc")
        check_choice(self, "dct_type", (1, 2, 3, 4))
        if self.normalize and self.dct_type == 1:
            self.fail("`normalize` cannot be used with `dct_type` 1.")

    def axis_of(self, column: Column) -> int:
        return numbered_axes([self.axis], column.ndim)[0]

    def rows(self, length: int) -> int:
        return min(self.n_mfcc, length)

    def matrix(self, length: int) -> NDArray[np.float64]:
        terms, places = np.arange(self.rows(length))[:, None], np.arange(length)
        shifted_terms, shifted_places = terms + 0.5 * (self.dct_type > 2), places + 0.5 * (self.dct_type in (2, 4))
        weights = np.cos(np.pi * shifted_terms * shifted_places / (length - (self.dct_type == 1)))
        if self.dct_type == 1:
            weights[:, [0, -1]] /= 2
        elif self.dct_type == 2 and self.normalize:
            weights[0] /= np.sqrt(2)
        elif self.dct_type == 3:
            weights[:, 0] /= np.sqrt(2) if self.normalize else 2
        if self.normalize:
            weights *= np.sqrt(2 / length)
        return weights * (1 + self.lifter / 2 * np.sin(np.pi * (terms + 1) / self.lifter)) if self.lifter else weights


mel_filter_bank, mfcc = expose(MelFilterBank), expose(Cepstrum)
