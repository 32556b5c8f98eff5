"""Sound at 16 kHz: a quarter of a second, and five seconds."""

import io
from collections.abc import Callable
from typing import Any

import numpy as np
import soundfile

from operator_cases import FLOAT_IMAGES, Input, Samples, case, noise

SIGNALS = noise((4000,), (80000,))
SPECTRA = noise((257, 26), (257, 500), layout="ft", ragged=1)
MELS = noise((80, 26), (80, 500), layout="ft", ragged=1)


def files(source: Input, write: Callable[[io.BytesIO, Any], None]) -> Input:
    def encoded(array: Any) -> Any:
        write(file := io.BytesIO(), array)
        return np.frombuffer(file.getvalue(), np.uint8).copy()

    return lambda is_large: Samples(list(map(encoded, source(is_large).arrays)))


def sounds(format: str) -> Input:
    return files(SIGNALS, lambda file, signal: soundfile.write(file, signal / 20, 16000, format=format))


CASES = [
    case("decoders.audio WAV", sounds("WAV"), downmix=True),
    case("decoders.audio FLAC", sounds("FLAC"), downmix=True),
    case("decoders.audio WAV, resampled", sounds("WAV"), downmix=True, sample_rate=8000.0),
    case("decoders.numpy", files(FLOAT_IMAGES, np.save)),
    case("preemphasis_filter", SIGNALS),
    case("spectrogram", SIGNALS, nfft=512, window_length=400, window_step=160),
    case("mel_filter_bank", SPECTRA, nfilter=80, sample_rate=16000.0),
    case("to_decibels", MELS),
    case("mfcc", MELS),
    case("audio_resample", SIGNALS, scale=0.9),
    case("nonsilent_region", SIGNALS),
]
