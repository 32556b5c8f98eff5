"""The operators on sound."""

from raypipe.fn.audio.cepstra import mel_filter_bank, mfcc
from raypipe.fn.audio.resampling import audio_resample
from raypipe.fn.audio.spectra import spectrogram, to_decibels
from raypipe.fn.audio.waveforms import nonsilent_region, preemphasis_filter

__all__ = [
    "audio_resample",
    "mel_filter_bank",
    "mfcc",
    "nonsilent_region",
    "preemphasis_filter",
    "spectrogram",
    "to_decibels",
]
