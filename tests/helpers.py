import contextlib
import io
import os
import subprocess
import sys
import tempfile
import textwrap
import time
from pathlib import Path

import numpy as np
import psutil
from PIL import Image

from raypipe import Pipeline, fn, pipeline_def

HOST_GPU = Path(__file__).parent / "host_gpu"
MEAN, STD = [123.675, 116.28, 103.53], [58.395, 57.12, 57.375]


def photo(height, width, seed=0):
    """Smooth colour with some grain, so that it compresses like a photograph."""
    rng = np.random.default_rng(seed)
    blotches = Image.fromarray(rng.integers(0, 256, (height // 9 + 2, width // 9 + 2, 3), np.uint8))
    smooth = np.asarray(blotches.resize((width, height), Image.BICUBIC))
    return (smooth + rng.normal(0, 6, smooth.shape)).clip(0, 255).astype(np.uint8)


def encode(pixels, format="JPEG", **options):
    buffer = io.BytesIO()
    (Image.fromarray(pixels) if isinstance(pixels, np.ndarray) else pixels).save(buffer, format, **options)
    return buffer.getvalue()


def save(pixels, path, format="JPEG", **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(encode(pixels, format, **options))
    return path


def numbers(count, **options):
    """A reader whose labels are 0 to `count - 1`."""
    return fn.readers.file(files=[__file__] * count, **options)[1]


def counting(count, batch_size, reader=None, executor="local", **options):
    return pipeline_def(lambda: numbers(count, **(reader or {})))(batch_size=batch_size, executor=executor, **options)


def ids(batch):
    return batch.as_cpu().as_array().ravel().tolist()


def epoch_ids(iterator):
    return [ids(step[0]) for step in iterator]


def samples(batch):
    return list(batch.as_cpu())


def compute(graph, *inputs, layout="", device="cpu", **options):
    """Run `graph` on one batch. Each input is a list of samples; the first has `layout` and is on `device`."""
    pipe = Pipeline(len(inputs[0]), **{"executor": "local", "seed": 0, **options})
    with pipe:
        index = numbers(len(inputs[0]))
        nodes = [
            fn.python_function(index, function=lambda i, values=values: values[i[0]], output_layouts=its_layout)
            for values, its_layout in zip(inputs, [layout] + [""] * len(inputs), strict=False)
        ]
        pipe.set_outputs(graph(nodes[0].gpu() if device == "gpu" else nodes[0], *nodes[1:]))
    return pipe.run()[0]


def decoder_device(device):
    return "mixed" if device == "gpu" else "cpu"


def assert_same(actual, expected):
    assert len(actual) == len(expected)
    for index, (one, other) in enumerate(zip(actual, expected, strict=True)):
        np.testing.assert_array_equal(one, other, strict=True, err_msg=f"sample {index}")


def stream_bytes(iterator):
    return [[[np.asarray(sample).tobytes() for sample in samples(batch)] for batch in step] for step in iterator]


@pipeline_def(batch_size=5, seed=3)
def recipe(root, decoder="cpu"):
    files, labels = fn.readers.file(file_root=root, random_shuffle=True)
    images = fn.resize(fn.decoders.image_random_crop(files, device=decoder), size=[32, 40])
    return fn.crop_mirror_normalize(images, mean=MEAN, std=STD, mirror=fn.random.coin_flip()), labels


def run_script(source, *arguments, timeout=200, **environment):
    """Run Python in a new process, from a real file, and return what it printed."""
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "script.py")
        script.write_text(textwrap.dedent(source))
        command = [sys.executable, script, *map(str, arguments)]
        done = subprocess.run(
            command,
            capture_output=True,
            text=True,
            timeout=timeout,
            env={**os.environ, **environment},
            cwd=folder,
        )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def command_lines(pid=None):
    """Of each living process below one. Any may end while they are being listed."""
    found = {}
    for child in psutil.Process(pid).children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            found[child] = child.cmdline()
    return found


def descendants(containing):
    return [child for child, words in command_lines().items() if containing in " ".join(words)]


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.05)
