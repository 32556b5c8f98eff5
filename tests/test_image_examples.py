import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import STD
from PIL import Image

ROOT = Path(__file__).parents[1]


def run(example, *arguments):
    return subprocess.check_output([sys.executable, ROOT / "examples" / example, *arguments], text=True)


def test_validation_sees_every_image_once(photos):
    assert run("imagenet_validation.py", photos).startswith("22 images of 3 classes, each (3, 224, 224)")


def test_validation_gives_dalis_tensors_when_only_the_import_changes(photos, monkeypatch):
    pytest.importorskip("nvidia.dali")
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    from example_pipelines import LIBRARIES, pipeline

    pipes = [pipeline("imagenet_validation", library, photos, 1) for library in LIBRARIES]
    (ours, our_labels), (theirs, their_labels) = ([batch.as_array()[:22] for batch in pipe.run()] for pipe in pipes)
    np.testing.assert_array_equal(our_labels, their_labels, strict=True)
    grey_levels = abs(ours - theirs) * np.reshape(STD, (3, 1, 1))
    assert grey_levels.max() < 1.01 and grey_levels.mean() < 0.1


def test_rand_augment_draws_a_picture(photos, tmp_path):
    run("rand_augment.py", photos, "--picture", tmp_path / "batch.png")
    picture = np.asarray(Image.open(tmp_path / "batch.png"))
    assert picture.shape == (3 * 248, 8 * 228, 3)
    assert 0.01 < (picture == 128).all(2).mean() < 0.3  # the warps' fill
