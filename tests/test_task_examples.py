"""The speech, MixUp and SSD examples."""

import importlib
import json
from pathlib import Path

import numpy as np
import pytest
from helpers import MEAN, STD, decoder_device, samples, save


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "examples")
    return importlib.import_module


def test_speech_features_follow_the_pitch_and_leave_out_silence(example, tmp_path, device, capsys):
    soundfile = pytest.importorskip("soundfile")
    for name, rate in {"a.wav": 22050, "b.flac": 16000, "c.ogg": 44100}.items():
        time = np.arange(rate // 2) / rate
        signal = np.concatenate([0 * time, np.sin(2000 * time), np.sin(20000 * time), 0 * time]) / 2
        soundfile.write(tmp_path / name, np.column_stack([signal, signal]), rate)
    speech = example("speech")
    mels, lengths, _ = next(iter(speech.features(tmp_path, device, executor="local")))
    assert mels.is_dense_tensor() and len(mels) == 3
    for features, length in zip(samples(mels), samples(lengths), strict=True):
        assert 100 / 1.15 < length < 100 / 0.85 + 30
        np.testing.assert_allclose(features[:, :length].std(1), 1, atol=1e-3)
        assert not features[:, length:].any()
        early, late = features[:, length // 3], features[:, 2 * length // 3]
        assert early[6:10].mean() > late[6:10].mean() and early[54:62].mean() < late[54:62].mean()
    speech.main(tmp_path, device)
    assert capsys.readouterr().out.startswith("3 files gave")


@pytest.mark.parametrize("mix", ["mixup", "cutmix"])
def test_mixed_labels_say_how_much_of_each_image_there_is(example, mix, tmp_path, device, capsys):
    for channel in range(3):  # each class is one colour
        save(np.full((20, 30, 3), np.eye(3)[channel] * 255, np.uint8), tmp_path / str(channel) / "a.png", "PNG")
    mixup = example("mixup")
    pipe = mixup.train(tmp_path, 3, getattr(mixup, mix), decoder_device(device), batch_size=6, executor="local")
    images, labels = (np.array(samples(batch)) for batch in pipe.run())
    np.testing.assert_allclose((images.mean((2, 3), float) * STD + MEAN) / 255, labels, atol=1e-4)
    assert 0.5 <= labels.max(1).min() < 0.95
    if device == "cpu":
        mixup.main(tmp_path, getattr(mixup, mix), "cpu")
        assert capsys.readouterr().out.startswith("64 images of shape (3, 224, 224)")


def test_ssd_targets_lie_on_the_object(example, tmp_path, device, capsys):
    image = np.zeros((120, 160, 3), np.uint8)
    image[30:80, 20:70] = 255
    for number in range(6):
        save(image, tmp_path / "val2017" / f"{number}.png", "PNG")
    annotations = {
        "images": [{"id": k, "file_name": f"{k}.png", "width": 160, "height": 120} for k in range(6)],
        "annotations": [{"id": k, "image_id": k, "category_id": 7, "bbox": [20, 30, 50, 50]} for k in range(5)],
        "categories": [{"id": 7, "name": "square"}],
    }
    (tmp_path / "instances_val2017.json").write_text(json.dumps(annotations))
    ssd = example("ssd")
    anchors = np.reshape(ssd.anchors(), (8732, 4))
    step = next(iter(ssd.train(tmp_path, decoder_device(device), executor="local")))
    for index, pixels, offsets, classes in zip(step[0].indices, *map(samples, step), strict=True):
        assert classes.any() == (index < 5)
        if classes.any():
            anchor, offset = anchors[classes.argmax()], offsets[classes.argmax()]
            centre = (anchor[:2] + anchor[2:]) / 2 + 0.1 * offset[:2] * (anchor[2:] - anchor[:2])
            extent = np.exp(0.2 * offset[2:]) * (anchor[2:] - anchor[:2])
            rows, columns = np.nonzero(pixels[0] * STD[0] + MEAN[0] > 128)
            seen = np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]) / 300
            np.testing.assert_allclose([*(centre - extent / 2), *(centre + extent / 2)], seen, atol=0.03)
    ssd.main(tmp_path, decoder_device(device))
    assert capsys.readouterr().out.startswith("6 images, with")
