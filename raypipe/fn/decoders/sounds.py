"""`fn.decoders.audio`."""

from collections.abc import Sequence
from dataclasses import field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from raypipe import types
from raypipe.batch.column import Column, allocate
from raypipe.fn.audio.resampling import check_quality, in_units_of
from raypipe.fn.cast import convert
from raypipe.fn.checks import check_choice, require_room
from raypipe.fn.decoders.files import open_each
from raypipe.formats.audio import Sound, open_sound
from raypipe.graph.call import Call
from raypipe.graph.node import DataNode
from raypipe.graph.operator import Operator, expose, operator
from raypipe.kernels.resample import resample
from raypipe.kernels.waveform import mix_down
from raypipe.types import DALIDataType

__all__ = ["audio"]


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
        sounds = open_each(call, call.host_input(self.input), open_sound)
        wanted = call.scalars("sample_rate", np.float32)
        call.require((wanted >= 0) & (wanted < np.inf), lambda row: f"{wanted[row]} is not a sample rate.")
        headers = np.array([(sound.frames, sound.channels, sound.rate) for sound in sounds], float)
        shapes, rates = headers[:, :2], np.where(wanted > 0, wanted, headers[:, 2])
        require_room(call, shapes, np.float32)
        shapes[:, 0] = np.ceil(shapes[:, 0] * rates / headers[:, 2])
        shapes = shapes[:, :1] if self.downmix else shapes
        require_room(call, shapes, np.float32)
        result = Column.empty(shapes.astype(np.int64), types.to_numpy_type(self.dtype))
        targets, new_rates = result.samples(), rates.tolist()

        def decode(row: int) -> None:
            try:
                self._decode(call, sounds[row], new_rates[row], targets[row][:, None] if self.downmix else targets[row])
            except ValueError as error:
                call.reject(row, f"{error}.")

        call.replica.share(decode, range(len(call)))
        return [result, Column.from_array(rates.astype(np.float32))]

    def _decode(self, call: Call, sound: Sound, rate: float, target: NDArray[Any]) -> None:
        keeps_channels = sound.channels == target.shape[1]
        if rate == sound.rate and keeps_channels and (sound.holds_integers or self.dtype == types.FLOAT):
            sound.read_into(target)
            return
        signal = allocate(sound.frames * sound.channels, np.float32).reshape(sound.frames, sound.channels)
        sound.read_into(signal)
        signal = signal if keeps_channels else mix_down(signal)[:, None]
        if rate != sound.rate:
            lengths, steps = np.array([len(target)]), np.array([sound.rate / rate])
            signal = resample(call.replica.share, Column.from_array(signal[None]), lengths, steps, self.quality).sample(
                0
            )
        target[:] = convert(in_units_of(signal, target.dtype), target.dtype)


audio = expose(Audio)
