import io
import pickle

import numpy as np
import pytest
from helpers import MEAN, STD, counting, recipe, stream_bytes
from PIL import Image

from raypipe import fn, pipeline_def
from raypipe.errors import GraphError


def test_the_plan_is_text_and_a_picture(photos, tmp_path):
    fused, apart = (recipe(photos, executor="local", fuse=fuse) for fuse in (True, False))
    plan = fused.explain(path=tmp_path / "plan.png")
    assert pickle.loads(pickle.dumps(plan)) == plan
    assert Image.open(io.BytesIO(plan._repr_png_())).tobytes() == Image.open(tmp_path / "plan.png").tobytes()
    assert apart.explain().picture().height > plan.picture().height


@pytest.mark.parametrize(("box", "ltrb"), [([0.25, 0.5, 0.75, 1], None), ([56, 112, 112, 112], False)])
def test_a_preview_undoes_normalising_and_draws_the_boxes(box, ltrb, device):
    pixels = np.full((224, 224, 3), [10, 120, 200], np.uint8)

    @pipeline_def(batch_size=2, executor="local")
    def graph():
        sample = pixels, np.array([box], np.float32), "caption"
        image, boxes, text = fn.readers.dataset([sample] * 2, output_layouts=["HWC"])
        return text, fn.crop_mirror_normalize(image.gpu() if device == "gpu" else image, mean=MEAN, std=STD), boxes

    sheet = np.asarray(graph().preview(ltrb=ltrb))
    assert sheet.shape == (248, 2 * 228, 3)
    assert sheet[50, 50].tolist() == sheet[150, 110].tolist() == [10, 120, 200]
    assert sheet[150, 58].tolist() == sheet[114, 100].tolist() == [255, 59, 48]
    assert sheet[230:].min() < 100


def test_a_preview_moves_nothing_and_needs_an_image(photos):
    pipe = recipe(photos, executor="local")
    assert pipe.preview(count=3).width == 3 * 228
    assert stream_bytes(pipe) == stream_bytes(recipe(photos, executor="local"))
    with pytest.raises(GraphError, match="no decoded image"):
        counting(4, 2).preview()
