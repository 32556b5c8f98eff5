"""`fn.decoders.audio`."""

from collections.abc import Sequence
from dataclasses import field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from raypipe import types
from raypipe.batch.column import Column, Ints, allocate
from raypipe.fn.audio.resampling import check_quality, in_units_of
from raypipe.fn.cast import convert
from raypipe.fn.checks import MOST_BYTES, check_choice, require_files, require_room
from raypipe.formats import audio as sound_files
from raypipe.graph.call import Call
from raypipe.graph.node import DataNode
from raypipe.graph.operator import Operator, expose, operator
from raypipe.kernels.resample import resample
from raypipe.kernels.twins import in_parts
from raypipe.kernels.waveform import mix_down
from raypipe.types import DALIDataType

__all__ = ["audio"]

_DECODED_PER_TASK = 1 << 16


@operator("decoders.audio")
class Audio(Operator):
    """Decode WAV, FLAC or Ogg files. It gives (time, channels) signals, and their sample rates as FLOAT.

    `downmix` averages the channels, and drops their axis. A `sample_rate` resamples, as `audio_resample` does with
    that `quality`. `dtype` is FLOAT, which spans -1 to 1, INT16 or INT32.
    """

    input: DataNode = field(kw_only=False)
    sample_rate: float | DataNode = 0.0
    downmix: bool = False
    quality: float = 50.0
    dtype: DALIDataType = types.FLOAT

    devices = ("cpu",)

    @property
    def output_count(self) -> int:
        return 2

    def check(self) -> None:
        check_quality(self, self.quality)
        check_choice(self, "dtype", (types.FLOAT, types.INT16, types.INT32))

    def run(self, call: Call) -> Sequence[Column]:
        files, wanted = require_files(call.host_input(self.input)), call.scalars("sample_rate", np.float32)
        call.require((wanted >= 0) & (wanted < np.inf), lambda row: f"{wanted[row]} is not a sample rate.")
        headers = sound_files.read_headers(files)
        missing, is_known = headers["missing"], headers["format"] != sound_files.OTHER
        call.require(
            missing == 0, lambda row: f"it is cut short by {missing[row]:,} of {headers['size'][row]:,} bytes."
        )
        rates = np.where(wanted > 0, wanted, headers["rate"])
        frames = np.maximum(headers["frames"], np.ceil(headers["frames"] * rates / np.maximum(headers["rate"], 1)))
        require_room(call, np.column_stack([frames, headers["channels"] * is_known]), np.float32)
        # Files of one format that need the same steps are decoded together.
        steps = 2 * (rates != headers["rate"]) + ((headers["channels"] > 1) & bool(self.downmix))
        kinds, parts = 4 * headers["format"] + steps, []
        for kind in set(kinds[is_known].tolist()):
            rows = np.flatnonzero(kinds == kind)
            parts.append((rows, self._from_known(call, files, rows, headers.take(rows), rates[rows], not kind % 4)))
        if len(others := np.flatnonzero(~is_known)):
            signals: dict[int, NDArray[Any]] = {}

            def decode(row: int) -> None:
                try:
                    signals[row], rates[row] = self._from_any(call, files.sample(row), wanted.item(row))
                except ValueError as error:
                    call.reject(row, f"{error}.")

            call.replica.share(decode, others.tolist())
            call.stop_if_rejected()
            parts.append((others, Column.from_samples([signals[row] for row in others.tolist()])))
        result = parts[0][1] if len(parts) == 1 else Column.interleaved(parts)
        result = result.reshaped(result.shapes[:, :1].copy(), "") if self.downmix else result
        return [result, Column.from_array(rates.astype(np.float32))]

    def _from_known(
        self, call: Call, files: Column, rows: Ints, headers: Any, rates: NDArray[Any], as_they_are: bool
    ) -> Column:
        dtype = types.to_numpy_type(self.dtype) if as_they_are else np.dtype(np.float32)
        signals = Column.empty(np.column_stack([headers["frames"], headers["channels"]]), dtype)

        def read_wavs(part: slice) -> None:
            sound_files.read_plain_wavs(files, headers[part], signals.data, signals.starts[part])

        def read_flacs(part: slice) -> None:
            def reject(number: int, problem: str) -> None:
                call.reject(rows[part].item(number), problem)

            sound_files.read_flacs(files, headers[part], signals.data, signals.starts[part], reject)

        if headers["format"][0] == sound_files.FLAC:
            in_parts(call.replica.share, signals.sizes, read_flacs, _DECODED_PER_TASK)
            call.stop_if_rejected()
        else:
            in_parts(call.replica.share, signals.sizes, read_wavs)
        return signals if as_they_are else self._converted(call, signals, headers["rate"], rates)

    def _from_any(self, call: Call, data: NDArray[np.uint8], rate: float) -> tuple[NDArray[Any], float]:
        with sound_files.opened(data) as file:
            own_rate, rate = file.samplerate, rate or file.samplerate
            if 4 * file.frames * file.channels * max(1, rate / own_rate) > MOST_BYTES:
                raise ValueError(f"its {file.frames:,} frames are over the limit of {MOST_BYTES >> 30} GiB a sample")
            is_exact = self.dtype == types.FLOAT or file.subtype.startswith("PCM")
            as_it_is = is_exact and rate == own_rate and not (self.downmix and file.channels > 1)
            signal = allocate(file.frames * file.channels, types.to_numpy_type(self.dtype) if as_it_is else np.float32)
            sound_files.read_all(file, signal := signal.reshape(file.frames, file.channels), file.frames)
        if not as_it_is:
            signal = self._converted(call, Column.from_array(signal[None]), *np.array([[own_rate], [rate]])).sample(0)
        return signal, rate

    def _converted(self, call: Call, signals: Column, own_rates: NDArray[Any], rates: NDArray[Any]) -> Column:
        """FLOAT signals, which all need the same steps."""
        if self.downmix and signals.shapes[0, 1] > 1:
            signals = Column.from_samples([mix_down(signal)[:, None] for signal in signals.samples()])
        if rates[0] != own_rates[0]:
            lengths = np.ceil(signals.shapes[:, 0] * rates / own_rates).astype(np.int64)
            signals = resample(call.replica.share, signals, lengths, own_rates / rates, self.quality)
        dtype = types.to_numpy_type(self.dtype)
        return signals.with_data(convert(in_units_of(signals.data, dtype), dtype))


audio = expose(Audio)
