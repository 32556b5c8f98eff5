"""Random graphs that mix operators, branches, filters and caches. No way of running one may change a sample."""

import shutil
import time
import warnings

import pytest
from helpers import MEAN, STD
from hypothesis import given, settings
from hypothesis import strategies as st

from raypipe import AttrScope, fn, pipeline_def, types


def halved(image):
    return image // 2


halved.random = False

FIXED = {
    "resize": lambda x: fn.resize(x, resize_shorter=30),
    "crop": lambda x: fn.crop(x, crop=[24, 40], out_of_bounds_policy="pad"),
    "slice": lambda x: fn.slice(x, rel_start=[0.1, 0.0], rel_shape=[0.9, 1.0]),
    "subscript": lambda x: x[::-1],
    "arithmetic": lambda x: fn.cast(x * 0.9 + fn.reductions.mean(x) / 10, dtype=types.UINT8),
    "transpose": lambda x: fn.transpose(x, perm=[1, 0, 2], transpose_layout=False),
    "cat": lambda x: fn.cat(x, x[:3]),
    "pad": lambda x: fn.pad(x, axes=[0, 1], shape=[1, 1], align=[4, 4]),
    "python": lambda x: fn.python_function(x, function=halved, output_layouts="HWC"),
}
RANDOM = {
    "flip": lambda x: fn.flip(x, horizontal=fn.random.coin_flip()),
    "random crop": lambda x: fn.random_resized_crop(x, size=[20, 28]),
    "colour": lambda x: fn.color_twist(x, hue=fn.random.uniform(range=[-40, 40])),
    "rotate": lambda x: fn.rotate(x, angle=fn.random.uniform(range=[-20, 20]), keep_size=True),
    "noise": lambda x: fn.noise.gaussian(x, stddev=5.0),
}


def programs(operators, others):
    def branch(inner):
        return st.tuples(st.integers(0, 2), inner, inner)

    def lists(item):
        return st.lists(item, max_size=3)

    plain = st.sampled_from([*operators, "filter"])
    return st.lists(plain | st.sampled_from(others) | branch(lists(plain | branch(lists(plain)))), max_size=4)


def traced(program, images, labels, extras, budget):
    for step in program:
        if isinstance(step, tuple):
            if labels == step[0]:
                images = traced(step[1], images, labels, extras, budget)
            else:
                images = traced(step[2], images, labels, extras, budget)
        elif step == "filter":
            fn.filter(images.shape()[0] % 5 != 0)
        elif step == "cache":
            images = fn.cache(images, max_bytes=budget) if budget else images
        elif step == "output":
            extras.append(images)
        elif step == "stage":
            with AttrScope(stage=f"stage {images.key}"):
                images = fn.flip(images)
        else:
            images = (FIXED | RANDOM)[step](images)
    return images


@pytest.fixture(scope="module")
def flawed_photos(photos, tmp_path_factory):
    root = shutil.copytree(photos, tmp_path_factory.mktemp("flawed") / "photos")
    (root / "class2" / "05.jpg").write_bytes(b"no image")
    time.sleep(0.03)  # or they would be too new to cache
    return root


@pipeline_def(seed=1, executor="local", enable_conditionals=True, on_error="skip")
def composed(root, program, budget):
    files, labels = fn.readers.file(file_root=root, random_shuffle=True)
    extras = []
    images = traced(program, fn.decoders.image(files), labels, extras, budget)
    return fn.crop_mirror_normalize(images, mean=MEAN, std=STD), labels, *extras


def samples_of_two_epochs(pipe):
    with warnings.catch_warnings(action="ignore"):
        found = [
            [index, *((batch.at(row).shape, batch.at(row).tobytes()) for batch in step)]
            for epoch in pipe.iterator(num_epochs=2).epochs()
            for step in epoch
            for row, index in enumerate(step[0].indices.tolist())
        ]
    pipe.close()
    return found


@settings(max_examples=80)
@given(
    programs(FIXED, ["cache", "cache", "output", "stage"]),
    programs(FIXED | RANDOM, ["output", "stage"]),
    st.integers(1, 9),
    st.sampled_from([100_000, 10**7]),
    st.booleans(),
)
def test_fusion_caching_and_batching_change_nothing(flawed_photos, above, below, batch_size, budget, fuse):
    reference = composed(flawed_photos, above + below, None, batch_size=22, fuse=False)
    other = composed(flawed_photos, above + below, budget, batch_size=batch_size, fuse=fuse)
    assert samples_of_two_epochs(other) == samples_of_two_epochs(reference)
