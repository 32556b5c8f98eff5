import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image
from writing import snapshot

EXAMPLES = Path(__file__).parents[1] / "examples"
MODEL = "resnet18.a1_in1k"


def run_example(name, *arguments):
    return subprocess.check_output([sys.executable, EXAMPLES / name, *arguments], text=True)


def test_photos_become_shards(photos, tmp_path):
    import webdataset

    root, output = shutil.copytree(photos, tmp_path / "photos"), tmp_path / "shards"
    (root / "class0" / "cut.jpg").write_bytes((root / "class0" / "00.jpg").read_bytes()[:900])
    command = "resize_to_webdataset.py", root, output, "--size", "48"
    assert re.fullmatch(r"22 photos in \d+ shard\(s\); 1 could not be read\n", run_example(*command))
    shards = webdataset.WebDataset(sorted(map(str, output.glob("*.tar"))), shardshuffle=False).decode("pil")
    originals = sorted(root.glob("*/*.jpg"))
    for sample in (samples := list(shards)):
        path, image = originals[int(sample["__key__"])], sample["jpg"]
        assert (min(image.size), f"class{sample['cls']}") == (48, path.parent.name)
        assert np.abs(np.asarray(image, int) - Image.open(path).resize(image.size, Image.BILINEAR)).mean() < 15
    assert len({sample["__key__"] for sample in samples}) == 22
    before = snapshot(output)
    run_example(*command)
    assert snapshot(output) == before


@pytest.fixture
def model():
    import huggingface_hub
    import timm

    try:
        return timm.create_model(MODEL, pretrained=True, num_classes=0).eval()
    except huggingface_hub.errors.LocalEntryNotFoundError:
        pytest.skip(f"the model hub cannot be reached, and {MODEL} is not cached")


def test_embeddings_are_those_of_the_models_own_recipe(photos, tmp_path, model):
    import timm
    import torch

    root = shutil.copytree(photos / "class1", tmp_path / "photos")
    printed = run_example("embed_images.py", root, tmp_path / "vectors")
    assert "stage model: 1 actor(s)" in printed
    stored = pq.read_table(tmp_path / "vectors").to_pydict()
    assert stored["name"] == sorted(path.name for path in root.iterdir())
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    with torch.inference_mode():
        expected = model(torch.stack([transform(Image.open(root / name)) for name in stored["name"]]))
    similarity = torch.cosine_similarity(torch.tensor(stored["embedding"])[:, None], expected[None], dim=2)
    assert similarity.argmax(1).tolist() == list(range(7))
    assert similarity.diag().min() > 0.97
