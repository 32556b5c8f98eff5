import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from helpers import run_script
from PIL import Image

ROOT = Path(__file__).parents[1]
EXAMPLES = {
    page.name: re.findall(r"```python\n(.*?)```", page.read_text(), re.S)
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]
}


@pytest.mark.parametrize("page", sorted(name for name, blocks in EXAMPLES.items() if blocks))
def test_a_pages_code_runs(page, photos):
    source = "\n".join(EXAMPLES[page]).replace('"photos"', repr(str(photos)))
    assert run_script(source + "\nprint('finished')").endswith("finished\n")


def test_the_demo_runs_on_several_nodes(photos, tmp_path):
    demo = [sys.executable, ROOT / "examples/imagenet.py", photos, "--picture", tmp_path / "batch.png"]
    output = subprocess.check_output([sys.executable, ROOT / "cluster/local_nodes.py", "--", *demo], text=True)
    assert output.count("22 images, 22 of them different") == 2
    assert Image.open(tmp_path / "batch.png").size == (8 * 228, 3 * 248)


def test_the_wheel_holds_every_source_file(tmp_path):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    sources = {str(path.relative_to(ROOT)) for path in ROOT.glob("raypipe/**/*.*") if "__pycache__" not in path.parts}
    assert "raypipe/kernels/render.cu" in sources <= set(zipfile.ZipFile(next(tmp_path.glob("*.whl"))).namelist())
