import io
import itertools
import sys
from unittest import mock

import numpy as np
import pytest
from conformance import assert_like_dali, ours, ragged, use
from dali_oracle import per_sample
from helpers import assert_same
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes

from raypipe.batch.column import Column
from raypipe.errors import BadSampleWarning, GraphError, OperatorError
from raypipe.formats import npy

soundfile = pytest.importorskip("soundfile")

SIGNALS = ragged((700,), (3001,), (520,), (20000,), low=-0.7, high=0.7)
STEREO = ragged((700, 2), (31, 2), (520, 1), (900, 3), low=-0.7, high=0.7)
SHORTS = [(x * 32767).astype(np.int16) for x in SIGNALS]
SPECTRA = ragged((65, 7), (65, 300), (65, 1), (65, 70))
DRIFT = 5e-3
"""DALI's resampler adds up its positions in 32 bits, and noise shows every error in them."""


def sound_file(signal, rate=16000, format="WAV", subtype=None):
    file = io.BytesIO()
    soundfile.write(file, signal, rate, subtype, format=format)
    return np.frombuffer(file.getvalue(), np.uint8)


def each(*values):
    return pytest.mark.parametrize("arguments", values, ids=",".join)


@pytest.mark.parametrize("kind", ["WAV/PCM_16", "WAV/PCM_24", "WAVEX/PCM_U8", "FLAC/PCM_16", "WAV/FLOAT", "OGG/VORBIS"])
@each(
    {},
    {"downmix": True},
    {"sample_rate": 22050.0},
    {"sample_rate": per_sample(8000, 16000, 11025, 44100), "downmix": True, "quality": 0.0},
    {"dtype": "INT16"},
    {"dtype": "INT32"},
    {"dtype": "INT16", "downmix": True},
    {"dtype": "INT32", "sample_rate": 8000.0, "quality": 100.0},
)
def test_decoding(kind, arguments):
    files = [sound_file(x, 16000, *kind.split("/")) for x in STEREO]
    graph = use("decoders.audio", **arguments)
    if "dtype" in arguments and "PCM" not in kind:  # DALI does not scale these to the integer's range
        floats = ours(use("decoders.audio", **{**arguments, "dtype": "FLOAT"}), files)[0][0]
        for actual, expected in zip(ours(graph, files)[0][0], floats, strict=True):
            np.testing.assert_allclose(actual / np.iinfo(actual.dtype).max, expected.clip(-1, 1), atol=2e-5)
    else:
        is_exact = "PCM" in kind and set(arguments) <= {"dtype"}
        assert_like_dali(graph, files, relative=0 if is_exact else DRIFT if "sample_rate" in arguments else 1e-4)


def test_decoding_recordings(real_data):
    files = [np.fromfile(path, np.uint8) for path in sorted(real_data.glob("audio/*"))]
    assert_like_dali(use("decoders.audio"), files)
    assert_like_dali(use("decoders.audio", sample_rate=16000.0, downmix=True), files, relative=DRIFT)


def test_a_wav_file_that_was_written_to_a_pipe():
    file = sound_file(SIGNALS[0]).copy()
    file[4:8] = file[40:44] = 255
    assert_same(*(ours(use("decoders.audio"), [data])[0][0] for data in (file, sound_file(SIGNALS[0]))))


def test_bad_sound_files_are_named_or_skipped():
    good, flac = sound_file(SIGNALS[3]), sound_file(SIGNALS[3], format="FLAC")
    endless = flac.copy()
    endless[21:26] |= np.uint8([15, 255, 255, 255, 255])  # the count of frames
    bad = {
        "not a WAV": good[:0],
        "not a WAV, FLAC": good[50:],
        "cut short": good[:-9],
        "damaged|cut short": flac[:9000],
    }
    bad["limit of 2 GiB"] = endless
    for message, file in bad.items():
        with pytest.raises(OperatorError, match=message):
            ours(use("decoders.audio"), [good, file])
    with pytest.warns(BadSampleWarning):
        (signals, _), (rates, _) = ours(use("decoders.audio"), [*bad.values(), good], on_error="skip")
    assert (len(signals[0]), rates) == (20000, [16000])


@pytest.mark.parametrize("format", ["WAV", "FLAC", "OGG"])
@pytest.mark.filterwarnings("ignore::raypipe.errors.BadSampleWarning")
def test_damaged_headers_are_decoded_or_skipped(format):
    rng, good = np.random.default_rng(0), sound_file(STEREO[0], format=format)
    files = np.tile(good, (80, 1))
    files[np.arange(1, 80), rng.integers(0, 21 if format == "FLAC" else 44, 79)] = rng.integers(0, 256, 79)
    (signals, _), (rates, _) = ours(use("decoders.audio", downmix=True), list(files), on_error="skip")
    assert 0 < len(signals) == len(rates) < 80
    assert_same(signals[:1], ours(use("decoders.audio", downmix=True), [good])[0][0])


@given(st.sampled_from(["PCM_S8", "PCM_16", "PCM_24"]), st.integers(1, 8), st.integers(1, 9000), st.data())
def test_flac_gives_libsndfiles_values(subtype, channels, frames, data):
    rng, dtype = np.random.default_rng(frames), data.draw(st.sampled_from(["FLOAT", "INT16", "INT32"]))
    tones = np.sin(np.arange(frames)[:, None] * rng.choice([0, 0.01, 0.0101, 2.5], channels))
    signal = (tones + rng.normal(0, data.draw(st.sampled_from([0, 1e-4, 1])), tones.shape)).clip(-1, 1)
    level = data.draw(st.floats(0, 1))
    soundfile.write(file := io.BytesIO(), signal, 44100, subtype, format="FLAC", compression_level=level)
    expected, _ = soundfile.read(
        io.BytesIO(file.getvalue()), dtype=dtype.lower().replace("float", "float32"), always_2d=True
    )
    with mock.patch.dict(sys.modules, soundfile=None):
        assert_same(
            ours(use("decoders.audio", dtype=dtype), [np.frombuffer(file.getvalue(), np.uint8)])[0][0], [expected]
        )


def test_a_flac_file_with_a_damaged_block_is_refused():
    rng, good = np.random.default_rng(0), sound_file(SIGNALS[3], format="FLAC")
    files = np.tile(good, (200, 1))
    files[np.arange(1, 200), rng.integers(100, len(good), 199)] ^= np.uint8(1) << rng.integers(0, 8, 199, np.uint8)
    with pytest.warns(BadSampleWarning):
        (signals, _), _ = ours(use("decoders.audio"), list(files), on_error="skip", max_errors=200)
    assert len(signals) == 1


@pytest.mark.parametrize(("library", "format"), [("soundfile", "OGG"), ("miniaudio", "FLAC")])
def test_without_the_audio_extra(library, format, monkeypatch):
    wav, other = sound_file(SIGNALS[0]), sound_file(SIGNALS[0], format=format)
    monkeypatch.setitem(sys.modules, library, None)
    assert ours(use("decoders.audio"), [wav])[0][0][0].shape == (700, 1)
    with pytest.raises(OperatorError, match=r"pip install '.\[audio\]'"):
        ours(use("decoders.audio"), [other], on_error="skip")


def npy_file(array):
    file = io.BytesIO()
    np.save(file, array)
    return np.frombuffer(file.getvalue(), np.uint8)


@given(st.sampled_from("?BbhHiqefd"), st.integers(0, 4), st.data())
def test_a_batch_of_npy_files_is_read_at_once_as_numpy_reads_each(dtype, ndim, data):
    shapes = data.draw(st.lists(array_shapes(min_dims=ndim, max_dims=ndim, min_side=0, max_side=11), min_size=1))
    arrays = [np.array(np.random.default_rng(0).integers(0, 99, shape), dtype) for shape in shapes]
    files = [npy_file(array).tobytes() for array in arrays]
    assert_same(npy.parse_alike(Column.from_bytes(files)).samples(), arrays)
    at, letter = data.draw(st.integers(0, 90)), data.draw(st.sampled_from([b"", *map(str.encode, "07, )x-")]))
    damaged = Column.from_bytes([*files, files[0][:at] + letter + files[0][at + 1 :]])
    if (found := npy.parse_alike(damaged)) is not None:
        assert_same(found.samples(), list(map(npy.parse, damaged.samples())))


def test_decoding_arrays():
    arrays = [*STEREO[:2], np.asfortranarray(STEREO[3]), STEREO[0][:0]]
    assert_like_dali(use("decoders.numpy"), list(map(npy_file, arrays[:2])))
    assert_same(ours(use("decoders.numpy"), list(map(npy_file, arrays)))[0][0], arrays)
    mixed = [npy_file(SHORTS[0]), npy_file(SIGNALS[3] * 300), npy_file(SIGNALS[1].astype(float))]
    assert_like_dali(use("decoders.numpy", dtype="UINT8"), mixed)
    with pytest.raises(OperatorError, match="must agree in type"):
        ours(use("decoders.numpy"), mixed)
    for message, file in {"holds object": npy_file(np.array([{}])), "cut short": mixed[0][:-1]}.items():
        with pytest.raises(OperatorError, match=message):
            ours(use("decoders.numpy"), [file])


@each({}, {"preemph_coeff": 0.5, "border": "zero"}, {"preemph_coeff": per_sample(0, 1, 0.2, 0.9), "border": "reflect"})
def test_preemphasis_filter(arguments, device):
    assert_like_dali(use("preemphasis_filter", **arguments), STEREO, layout="tc", device=device, relative=1e-6)
    assert_like_dali(use("preemphasis_filter", dtype="INT16", **arguments), SHORTS, device=device, within=1)


@each(
    {},
    {"nfft": 512, "window_length": 400, "window_step": 160},
    {"window_length": 100, "window_step": 33, "power": 1, "layout": "tf"},
    {"window_length": 45, "nfft": 45, "window_step": 350, "reflect_padding": False},
    {"window_length": 64, "center_windows": False},
    {"window_length": 600, "center_windows": False},
    {"window_length": 2048, "window_step": 1000},
    {"window_length": 4, "window_fn": [0.1, 1, 2, 0.5], "nfft": 8},
)
def test_spectrogram(arguments, device):
    assert_like_dali(use("spectrogram", **arguments), SIGNALS, device=device, relative=1e-5)


def test_empty_signals_pass(device):
    def graph(library, x):
        x = library.fn.to_decibels(library.fn.audio_resample(library.fn.preemphasis_filter(x), scale=2))
        return x.shape()[0], *library.fn.nonsilent_region(x)

    assert [values for values, _ in ours(graph, [SIGNALS[0][:0]] * 2, device=device)] == [[0, 0]] * 3


def test_a_spectrogram_takes_one_channel_in_any_shape():
    assert_like_dali(use("spectrogram"), [SIGNALS[0][:, None], SIGNALS[1][None]], relative=1e-5)


@each(
    {},
    {"nfilter": 20, "sample_rate": 16000.0},
    {"nfilter": 10, "freq_low": 300.0, "freq_high": 8000.0},
    {"nfilter": 30, "mel_formula": "htk", "normalize": False},
)
def test_mel_filter_bank(arguments, device):
    graph = use("mel_filter_bank", **arguments)
    assert_like_dali(graph, SPECTRA, device=device, relative=1e-4)
    assert_like_dali(graph, [x.T.copy() for x in SPECTRA], layout="tf", device=device, relative=1e-4)
    assert_like_dali(graph, [np.stack([x, x / 2]) for x in SPECTRA], layout="cft", device=device, relative=1e-4)


@each(
    {},
    {"n_mfcc": 100, "lifter": 22.0},
    {"dct_type": 1},
    *({"dct_type": kind, "normalize": normalize} for kind in (2, 3, 4) for normalize in (False, True)),
)
def test_mfcc(arguments, device):
    assert_like_dali(use("mfcc", **arguments), SPECTRA, layout="ft", device=device, relative=1e-5)
    assert_like_dali(use("mfcc", axis=1, **arguments), [x.T.copy() for x in SPECTRA], device=device, relative=1e-5)


@each({}, {"reference": 3.0}, {"multiplier": 20.0, "cutoff_db": -15.0})
def test_to_decibels(arguments, device):
    inputs = [*SPECTRA, SPECTRA[0] * 0, SPECTRA[0] - 50]
    assert_like_dali(use("to_decibels", **arguments), inputs, layout="ft", device=device, within=1e-4)


@each(
    {"in_rate": 22050.0, "out_rate": 16000.0},
    {"in_rate": per_sample(1, 2, 3, 4), "out_rate": per_sample(4, 3, 2, 1), "quality": 0.0},
    {"scale": 1.1, "quality": 100.0},
    {"scale": per_sample(0.5, 1, 1.5, 0.9), "quality": 75.0},
    {"out_length": 3333},
    {"out_length": per_sample(1, 4000, 520, 16, dtype=np.int64)},
)
def test_audio_resample(arguments, device):
    assert_like_dali(use("audio_resample", **arguments), SIGNALS, layout="t", device=device, within=DRIFT)
    assert_like_dali(use("audio_resample", **arguments), STEREO, device=device, within=DRIFT)


def test_a_resampled_tone_is_the_tone(device):
    tone = np.sin(np.arange(20000) * 0.3).astype(np.float32)
    (((found,), _),) = ours(use("audio_resample", in_rate=22050, out_rate=16000), [tone], device=device)
    np.testing.assert_allclose(found[20:-20], np.sin(np.arange(len(found)) * 0.3 * 22050 / 16000)[20:-20], atol=1e-4)


@pytest.mark.parametrize("before", [np.float32, np.int16, np.uint8])
@pytest.mark.parametrize("after", [None, "FLOAT", "INT8", "UINT16", "INT32"])
def test_resampling_to_another_type(before, after, device):
    inputs = {np.float32: SIGNALS, np.int16: SHORTS, np.uint8: [(x * 127 + 128).astype(np.uint8) for x in SIGNALS]}
    tolerance = {"within": 1} if after == "INT8" or (before, after) == (np.uint8, None) else {"relative": 1e-3}
    assert_like_dali(use("audio_resample", scale=1.5, dtype=after), inputs[before][:2], device=device, **tolerance)


@each(
    {},
    {"window_length": 64, "cutoff_db": -20.0},
    {"window_length": 1, "cutoff_db": -3.0},
    {"window_length": 600, "reference_power": 0.5, "cutoff_db": -15.0, "reset_interval": 1200},
    {"reference_power": 1e12},
)
def test_nonsilent_region(arguments, device):
    swelling = [x * np.hanning(len(x)).astype(np.float32) ** 8 for x in SIGNALS]
    assert_like_dali(use("nonsilent_region", **arguments), [*swelling, SIGNALS[0] * 0, SIGNALS[0]], device=device)
    assert_like_dali(use("nonsilent_region", **arguments), [(x * 3000).astype(np.int16) for x in swelling])


@pytest.mark.parametrize(
    ("graph", "inputs", "error", "message"),
    [
        (use("spectrogram"), STEREO, OperatorError, "one channel"),
        (use("spectrogram"), [SIGNALS[0][:0]], OperatorError, "too short"),
        (use("spectrogram", window_length=2048, center_windows=False), SIGNALS, OperatorError, "700 element"),
        (use("spectrogram", nfft=256), SIGNALS, GraphError, "`nfft` is a whole number from 512"),
        (use("spectrogram", nfft=1 << 20, window_step=1), SIGNALS, OperatorError, "limit of 2 GiB"),
        (use("spectrogram", window_fn=[1, 2]), SIGNALS, GraphError, "`window_fn` has 2"),
        (use("spectrogram", power=3), SIGNALS, GraphError, "`power` is one of"),
        (use("mel_filter_bank"), STEREO, OperatorError, "share an extent"),
        (use("mel_filter_bank", freq_low=30000), SPECTRA, GraphError, "not a range"),
        (use("mel_filter_bank", nfilter=1 << 30), SPECTRA, OperatorError, "over the limit"),
        (use("mfcc", dct_type=1, normalize=True), SPECTRA, GraphError, "`normalize`"),
        (use("mfcc", axis=2), SPECTRA, OperatorError, "do not have the axes"),
        (use("to_decibels", reference=0), SPECTRA, GraphError, "zero"),
        (use("audio_resample"), SIGNALS, GraphError, "give `in_rate`"),
        (use("audio_resample", in_rate=2), SIGNALS, GraphError, "go together"),
        (use("audio_resample", scale=-1), SIGNALS, OperatorError, "must be positive"),
        (use("audio_resample", scale=1e30), SIGNALS, OperatorError, "limit of 2 GiB"),
        (use("audio_resample", out_length=3), [SIGNALS[0][:0]], OperatorError, "empty signal"),
        (use("preemphasis_filter", border="wrap"), SIGNALS, GraphError, "`border` is one of"),
        (use("nonsilent_region"), STEREO, OperatorError, "one channel"),
        (use("decoders.audio", dtype="UINT8"), SIGNALS, GraphError, "`dtype` is one of"),
        (use("decoders.audio"), SIGNALS, OperatorError, "bytes of files"),
    ],
)
def test_bad_arguments(graph, inputs, error, message):
    with pytest.raises(error, match=message):
        ours(graph, inputs)


@pytest.mark.parametrize("arguments", [{"sample_rate": 16000.0, "downmix": True}, {"dtype": "INT16"}])
def test_a_batch_of_unlike_files_gives_what_each_gives_alone(arguments):
    signal, files = np.random.default_rng(0).uniform(-0.5, 0.5, (500, 2)), []
    for format, rate, channels in itertools.product(["WAV", "FLAC"], [8000, 16000], [1, 2]):
        soundfile.write(file := io.BytesIO(), signal[:, :channels], rate, format=format)
        files.insert(len(files) // 2, np.frombuffer(file.getvalue(), np.uint8))
    graph = use("decoders.audio", **arguments)
    for number, (together, _) in enumerate(ours(graph, files)):
        assert_same(together, [ours(graph, [file])[number][0][0] for file in files])


@pytest.mark.parametrize("kept", [10, 20_000, -1])
def test_an_ogg_file_that_is_cut_short_is_refused(kept):
    soundfile.write(file := io.BytesIO(), np.random.default_rng(0).uniform(-0.5, 0.5, 160_000), 16000, format="OGG")
    with pytest.raises(OperatorError, match="cut short"):
        ours(use("decoders.audio"), [np.frombuffer(file.getvalue()[:kept], np.uint8)])
