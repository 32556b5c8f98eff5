"""Sound files. libsndfile decodes them, but for 16-bit WAV, which need only be copied, and FLAC.

miniaudio decodes FLAC up to four times as fast. It never judges a file: what it cannot finish goes to libsndfile.
"""

import importlib
import io
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from raypipe.batch.column import Array, Column, Ints
from raypipe.errors import ResourceError
from raypipe.formats.integers import integer_at
from raypipe.jit import kernel, read_only

OTHER, PLAIN_WAV, FLAC = range(3)
HEADER = np.dtype([(name, np.int64) for name in ("format", "start", "frames", "channels", "rate", "size", "missing")])
"""`size` bytes from `start` hold the sound, by the header, and the file lacks `missing` of them."""

_RIFF, _WAVE, _FORMAT, _DATA, _OGG, _FLAC = (
    int.from_bytes(name, "little") for name in b"RIFF,WAVE,fmt ,data,OggS,fLaC".split(b",")
)
_STREAM_INFO = 34
_OGG_HEADER = 27
_PCM = 1
_UNKNOWN_SIZE = 0x7FFFF000  # a writer that cannot seek leaves this or more
_FROM_16_BITS: dict[str, Any] = {"f": np.float32(2.0**-15), "i": np.int32(1 << 16), "h": np.int16(1)}
_FLAC_TYPES = {"f": ("f32", "float"), "i": ("s32", "int"), "h": ("s16", "short")}


@kernel
def _parse_wav(data: NDArray[np.uint8], at: int, end: int, header: Any) -> None:
    if end - at < 12 or integer_at(data, at, 4, False) != _RIFF or integer_at(data, at + 8, 4, False) != _WAVE:
        return
    at, is_16_bit = at + 12, False
    while at + 8 <= end:
        name, size, at = integer_at(data, at, 4, False), integer_at(data, at + 4, 4, False), at + 8
        if name == _FORMAT and 16 <= size <= end - at:
            is_16_bit = integer_at(data, at, 2, False) == _PCM and integer_at(data, at + 14, 2, False) == 16
            header.channels, header.rate = integer_at(data, at + 2, 2, False), integer_at(data, at + 4, 4, False)
        elif name == _DATA:
            header.size, header.missing = size, max(0, at + size - end) if size < _UNKNOWN_SIZE else 0
            if is_16_bit and header.channels and header.rate and size:
                header.format, header.start = PLAIN_WAV, at
                header.frames = min(size, end - at) // (2 * header.channels)
            return
        at += size + size % 2


@kernel
def _parse_flac(data: NDArray[np.uint8], at: int, end: int, header: Any) -> None:
    if end - at < 8 + _STREAM_INFO or integer_at(data, at, 4, False) != _FLAC:
        return
    layout, frames = integer_at(data, at + 18, 4, True), integer_at(data, at + 21, 5, True) & (1 << 36) - 1
    rate, channels, bits = layout >> 12, (layout >> 9 & 7) + 1, (layout >> 4 & 31) + 1
    if integer_at(data, at + 4, 4, True) & 0x7FFFFFFF == _STREAM_INFO and frames and rate and bits in (8, 16, 24):
        header.format, header.start, header.size = FLAC, at, end - at
        header.frames, header.channels, header.rate = frames, channels, rate


@kernel
def _read_headers(data: NDArray[np.uint8], starts: Ints, sizes: Ints) -> NDArray[Any]:
    headers: NDArray[Any] = np.zeros(len(starts), HEADER)
    for row, header in enumerate(headers):
        _parse_wav(data, starts[row], starts[row] + sizes[row], header)
        _parse_flac(data, starts[row], starts[row] + sizes[row], header)
    return headers


def read_headers(files: Column) -> NDArray[Any]:
    """They also show any WAV file that is cut short, which libsndfile would pass."""
    return _read_headers(read_only(files.data), files.starts.copy(), files.sizes.copy())


@kernel
def _widen(data: NDArray[np.uint8], headers: NDArray[Any], factor: Any, target: NDArray[Any], starts: Ints) -> None:
    for row, header in enumerate(headers):
        samples = data[header.start : header.start + 2 * header.frames * header.channels].view(np.int16)
        own = target[starts[row] :]
        for index in range(len(samples)):
            own[index] = samples[index] * factor


def read_plain_wavs(files: Column, headers: NDArray[Any], target: Array, starts: Ints) -> None:
    """`target` is FLOAT, INT16 or INT32, and has room for each file's frames from its start."""
    _widen(read_only(files.data), headers, _FROM_16_BITS[target.dtype.char], target, starts)


def read_flacs(
    files: Column, headers: NDArray[Any], target: Array, starts: Ints, reject: Callable[[int, str], None]
) -> None:
    """As `read_plain_wavs`. `reject` is given the number of a header."""
    miniaudio = _library("miniaudio")
    ffi, lib, (suffix, c_type) = miniaudio.ffi, miniaudio.lib, _FLAC_TYPES[target.dtype.char]
    read = getattr(lib, f"ma_dr_flac_read_pcm_frames_{suffix}")
    source, samples = ffi.from_buffer(files.data), ffi.from_buffer(f"{c_type}[]", target)
    for number, (header, to) in enumerate(zip(headers.tolist(), starts.tolist(), strict=True)):
        _, start, frames, channels, _, size, _ = header
        if decoder := lib.ma_dr_flac_open_memory(source + start, size, ffi.NULL):
            found = read(decoder, frames, samples + to)  # it leaves out a block whose checksum is wrong
            lib.ma_dr_flac_close(decoder)
            if found == frames:
                continue
        try:
            with opened(files.data[start : start + size]) as file:
                read_all(file, target[to : to + frames * channels], frames)
        except ValueError as error:
            reject(number, f"{error}.")


@kernel
def _ends_inside_an_ogg_page(data: NDArray[np.uint8]) -> bool:
    at = 0
    while at + 4 <= len(data) and integer_at(data, at, 4, False) == _OGG:
        if (at := at + _OGG_HEADER) > len(data):
            break
        count = integer_at(data, at - 1, 1, False)  # of the bytes that add up to the page's length
        at += count + int(data[at : at + count].astype(np.int64).sum())
    return at > len(data)


class _Memory(io.BytesIO):
    def seek(self, offset: int, whence: int = 0, /) -> int:
        """An error in libsndfile's callback, which a damaged file can cause, would only be printed."""
        return super().seek(offset if whence else max(0, offset), whence)


def _library(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        hint = "install it with `pip install '.[audio]'` in a clone of raypipe"
        raise ResourceError(f"Sound files other than 16-bit WAV need {name}: {hint}.") from error


def opened(data: NDArray[np.uint8]) -> Any:
    """A `soundfile.SoundFile`. A `ValueError` says what is wrong with it."""
    soundfile = _library("soundfile")
    if _ends_inside_an_ogg_page(read_only(data)):  # libsndfile would give what there is
        raise ValueError("it is cut short")
    try:
        file = soundfile.SoundFile(_Memory(data.tobytes()))
    except soundfile.LibsndfileError as error:
        raise ValueError(f"it is not a WAV, FLAC or Ogg file ({error.error_string})") from None
    file.seekable = lambda: False  # or it would seek after reading, which decodes part of a FLAC file again
    return file


def read_all(file: Any, target: NDArray[Any], frames: int) -> None:
    """`target` is FLOAT, or if the file holds integers INT16 or INT32."""
    try:
        found = file.buffer_read_into(target, target.dtype.name) if target.size else 0
    except RuntimeError as error:
        raise ValueError(f"it is damaged ({error})") from None
    if found < frames:
        raise ValueError(f"it is cut short: it has {found:,} of {frames:,} frames")
