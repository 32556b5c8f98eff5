"""Sound files. libsndfile decodes them, but for 16-bit WAV, whose samples need only be copied."""

import io
import struct
from typing import Any

import numpy as np
from numpy.typing import NDArray

from raypipe.errors import ResourceError
from raypipe.jit import kernel

_PCM = 1
_UNKNOWN_SIZE = 0x7FFFF000  # a writer that cannot seek leaves this or more
_FROM_16_BITS: dict[str, Any] = {"f": np.float32(2.0**-15), "i": np.int32(1 << 16), "h": np.int16(1)}


class Sound:
    """A file whose header has been read. A `ValueError` says what is wrong with it."""

    rate: int
    frames: int
    channels: int
    holds_integers: bool

    def read_into(self, target: NDArray[Any]) -> None:
        """`target` is contiguous, and (frames, channels). It is FLOAT, or if the file holds integers INT16 or INT32."""
        raise NotImplementedError


class _PlainWav(Sound):
    holds_integers = True

    def __init__(self, data: NDArray[np.uint8], rate: int, channels: int) -> None:
        self.rate, self.channels, self.frames = rate, channels, len(data) // (2 * channels)
        self._samples = np.frombuffer(data.data.toreadonly(), "<i2", self.frames * channels)

    def read_into(self, target: NDArray[Any]) -> None:
        _widen(self._samples, _FROM_16_BITS[target.dtype.char], target.reshape(-1))


@kernel
def _widen(samples: NDArray[np.int16], factor: Any, target: NDArray[Any]) -> None:
    for index in range(len(samples)):
        target[index] = samples[index] * factor


class _Encoded(Sound):
    def __init__(self, data: NDArray[np.uint8]) -> None:
        try:
            import soundfile
        except ImportError as error:
            hint = "install it with `pip install '.[audio]'` in a clone of raypipe"
            raise ResourceError(f"Sound files other than 16-bit WAV need soundfile: {hint}.") from error
        try:
            self._file = file = soundfile.SoundFile(_Memory(data.tobytes()))
        except soundfile.LibsndfileError as error:
            raise ValueError(f"it is not a WAV, FLAC or Ogg file ({error.error_string})") from None
        file.seekable = lambda: False  # or it would seek after reading, which decodes part of a FLAC file again
        self.rate, self.frames, self.channels = file.samplerate, file.frames, file.channels
        self.holds_integers = file.subtype.startswith("PCM")

    def read_into(self, target: NDArray[Any]) -> None:
        try:
            with self._file as file:
                found = file.buffer_read_into(target, target.dtype.name) if target.size else 0
        except RuntimeError as error:
            raise ValueError(f"it is damaged ({error})") from None
        if found < self.frames:
            raise ValueError(f"it is cut short: it has {found:,} of {self.frames:,} frames")


class _Memory(io.BytesIO):
    def seek(self, offset: int, whence: int = 0, /) -> int:
        """An error in libsndfile's callback, which a damaged file can cause, would only be printed."""
        return super().seek(offset if whence else max(0, offset), whence)


def open_sound(data: NDArray[np.uint8]) -> Sound:
    return _plain_wav(data) or _Encoded(data)


def _plain_wav(data: NDArray[np.uint8]) -> Sound | None:
    """It also refuses any WAV file that is cut short, which libsndfile would pass."""
    view = data.data
    if bytes(view[:4]) != b"RIFF" or bytes(view[8:12]) != b"WAVE":
        return None
    place, encoding, channels, rate, bits = 12, 0, 0, 0, 0
    while place + 8 <= len(view):
        name, size = struct.unpack_from("<4sI", view, place)
        place, left = place + 8, len(view) - place - 8
        if name == b"fmt " and 16 <= size <= left:
            encoding, channels, rate, bits = struct.unpack_from("<HHI6xH", view, place)
        elif name == b"data":
            if left < size < _UNKNOWN_SIZE:
                raise ValueError(f"it is cut short: it has {left:,} of {size:,} bytes of sound")
            is_plain = (encoding, bits) == (_PCM, 16) and channels and rate and size
            return _PlainWav(data[place : place + size], rate, channels) if is_plain else None
        place += size + size % 2
    return None
