"""A speech recogniser's front end: from sound files to padded batches of normalised log-mel features.

python examples/speech.py FOLDER

FOLDER holds WAV, FLAC or Ogg files, at any depth. The definition is DALI's but for the imports.
"""

import argparse
from pathlib import Path

from raypipe import fn, pipeline_def, types

RATE = 16000


@pipeline_def(batch_size=32, seed=0)
def features(root, device="cpu"):
    paths = sorted(str(path) for path in Path(root).rglob("*") if path.suffix.lower() in (".wav", ".flac", ".ogg"))
    files, indices = fn.readers.file(files=paths, random_shuffle=True)
    speed = fn.random.uniform(range=[0.85, 1.15])
    signals, _ = fn.decoders.audio(files, sample_rate=RATE / speed, downmix=True)
    start, length = fn.nonsilent_region(signals, cutoff_db=-60)
    signals = signals[start : start + length]
    signals = fn.preemphasis_filter(signals.gpu() if device == "gpu" else signals)
    spectra = fn.spectrogram(signals, nfft=512, window_length=RATE // 40, window_step=RATE // 100)
    mels = fn.mel_filter_bank(spectra, sample_rate=RATE, nfilter=80)
    mels = fn.normalize(fn.to_decibels(mels, reference=1.0, cutoff_db=-100), axes=[1])
    return fn.pad(mels), mels.shape(dtype=types.INT32)[1], indices


def main(root, device):
    pipe, files, frames = features(str(root), device), 0, 0
    for mels, lengths, _ in pipe:
        files, frames = files + len(mels), frames + lengths.as_array().sum()
    pipe.close()
    print(f"{files} files gave {frames} frames of {mels.shape()[0][0]} features")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--gpu", action="store_true")
    options = parser.parse_args()
    main(options.folder, "gpu" if options.gpu else "cpu")
