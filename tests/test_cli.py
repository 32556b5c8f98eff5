import json
import subprocess
import sys

import pyarrow.parquet as pq
import pytest
from PIL import Image

from raypipe.cli.main import main

SCRIPT = """
from raypipe import fn, pipeline_def

def double(label):
    return 2 * label

@pipeline_def(batch_size=8, executor="local")
def small(root, size=16, count: int = 1, flip=False):
    print("defining")
    files, labels = fn.readers.file(file_root=root)
    images = fn.flip(fn.resize(fn.decoders.image(files), size=[size, size // count]), horizontal=int(flip))
    return {"image": images, "label": fn.python_function(labels, function=double)}

if __name__ == "__main__":
    raise SystemExit("this must not run")
"""


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    (tmp_path / "my job.py").write_text(SCRIPT)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(command, *words, target="my job.py:small"):
        status = main([command, target, *map(str, words)])
        return status, *capsys.readouterr()

    return run


def test_explain_preview_and_bench(run, photos):
    status, printed, _ = run("explain", "--root", photos, "--batch-size", 3, "--picture", "plan.png")
    assert (status, "batches of 3" in printed, Image.open("plan.png").format) == (0, True, "PNG")
    assert run("preview", "--count", 2, "--", "--root", photos, "--count", 4, "--flip", target="my job.py")[0] == 0
    assert Image.open("preview.png").width == 2 * 228
    result = json.loads(run("bench", "--root", photos, "--seconds", 0.2, "--json", "--trace", "trace.json")[1])
    assert result["samples_per_second"] > 0
    assert result["stages"][0]["steps"][0]["name"] == "fn.readers.file"


def test_write_sends_the_scripts_functions_to_actors(run, photos, executor):
    status, printed, errors = run("write", "out", "--root", photos, "--size", 4, "--executor", executor, "--json")
    assert (status, json.loads(printed)["rows"], "Writing" in errors) == (0, 22, False)
    row = pq.read_table("out").to_pylist()[-1]
    assert (row["image"]["shape"], row["label"]) == ([4, 4, 3], [4])


@pytest.mark.parametrize(
    ("target", "words", "message"),
    [
        ("none.py:small", [], "There is no script at none.py"),
        ("my job.py:smal", [], "Did you mean 'small'"),
        ("my job.py:small", ["--root", "nowhere"], "No such file"),
        ("my job.py:small", ["--root", ".", "--count", 0], 'by zero\n  File "my'),
    ],
)
def test_a_users_mistake_gives_no_traceback(run, target, words, message):
    status, _, errors = run("bench", *words, target=target)
    assert (status, message in errors, "Traceback" in errors) == (1, True, False)


def test_wrong_usage(run):
    for words in [], ["--root", ".", "--size", "large"], ["--root", ".", "--sise", 3]:
        with pytest.raises(SystemExit, match="2"):
            run("explain", *words)


def test_the_doctor():
    done = subprocess.run([sys.executable, "-m", "raypipe", "doctor", "--json"], capture_output=True, text=True)
    report = json.loads(done.stdout)
    assert done.returncode == (not report["ok"])
    assert {"Ray", "GPUs", "shared memory"} <= {finding["name"] for finding in report["findings"]}
