"""However a recipe is spelled, it is fused, and gives the bytes of its own unfused graph."""

import numpy as np
import pytest
from helpers import MEAN, STD, assert_same, compute, decoder_device, encode, photo, samples
from hypothesis import given
from hypothesis import strategies as st

from raypipe import fn, pipeline_def, types


def normalise(images, **arguments):
    return fn.crop_mirror_normalize(images, mean=MEAN, std=STD, mirror=fn.random.coin_flip(), **arguments)


def flipped(images):
    return fn.flip(images, horizontal=fn.random.coin_flip(), vertical=fn.random.coin_flip())


SPELLINGS = {
    "crop in the decoder": lambda files, device: normalise(
        fn.resize(fn.decoders.image_random_crop(files, device=device), size=[32, 40])
    ),
    "random_resized_crop": lambda files, device: normalise(
        fn.random_resized_crop(fn.decoders.image(files, device=device), size=33), dtype=types.FLOAT16
    ),
    "flips before and after": lambda files, device: flipped(
        fn.random_resized_crop(flipped(fn.decoders.image(files, device=device)), size=[20, 70])
    ),
    "validation": lambda files, device: normalise(
        fn.resize(fn.decoders.image(files, device=device), resize_shorter=48),
        crop=[40, 40],
        output_layout="HWC",
    ),
    "no resize": lambda files, device: normalise(
        fn.crop(fn.decoders.image_crop(files, device=device, crop=[50, 50]), crop=[9, 30], crop_pos_y=0.1)
    ),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_each_spelling_is_fused_and_exact(spelling, photos, device):
    @pipeline_def(batch_size=22, seed=5, executor="local")
    def recipe(device):
        return SPELLINGS[spelling](fn.readers.file(file_root=photos)[0], decoder_device(device))

    fused, unfused = recipe(device), recipe(device, fuse=False)
    (line,) = [line for line in fused.explain().splitlines() if "fused" in line]
    assert line.count("fn.") == sum(
        fused.explain().count(f"fn.{name}") for name in ("de", "random_", "res", "cr", "fl")
    )
    assert "fused" not in unfused.explain()
    result = samples(fused.run()[0])
    assert_same(result, samples(unfused.run()[0]))
    assert_same(result, samples(recipe("cpu").run()[0]))


def test_a_result_that_is_also_an_output_is_kept_whole(photos):
    @pipeline_def(batch_size=4, executor="local")
    def both():
        images = fn.decoders.image(fn.readers.file(file_root=photos)[0])
        return images, fn.crop(images, crop=[5, 5], crop_pos_x=0, crop_pos_y=0)

    whole, corners = both().run()
    assert_same(samples(corners), [image[:5, :5] for image in whole])


EXTENTS = st.lists(st.integers(1, 60), min_size=2, max_size=2)
STEPS = st.one_of(
    st.just(flipped),
    st.builds(
        lambda size, kind, dtype: lambda images: fn.resize(images, size=size, interp_type=kind, dtype=dtype),
        EXTENTS,
        st.sampled_from(types.DALIInterpType),
        st.sampled_from([None, types.FLOAT]),
    ),
    st.builds(lambda size: lambda images: fn.random_resized_crop(images, size=size), EXTENTS),
    st.builds(
        lambda size, policy: (
            lambda images: fn.crop(
                images, crop=size, out_of_bounds_policy=policy, crop_pos_x=fn.random.uniform(range=[0, 1])
            )
        ),
        EXTENTS,
        st.sampled_from(["pad", "trim_to_shape"]),
    ),
)
FILES = [encode(photo(30 + 11 * seed, 70 - 9 * seed, seed), subsampling=seed % 3) for seed in range(5)]


@given(st.lists(STEPS, min_size=1, max_size=5), st.booleans())
def test_any_chain_is_exact(steps, normalised):
    def graph(files):
        images = fn.decoders.image(files)
        for step in steps:
            images = step(images)
        return normalise(images) if normalised else images

    assert_same(samples(compute(graph, FILES)), samples(compute(graph, FILES, fuse=False)))


@pytest.mark.parametrize("layout", ["DHWC", "CDHW", "FCHW"])
def test_chains_on_volumes_and_planes_are_exact(layout, device):
    arrays = [np.random.default_rng(size).integers(0, 256, (3, 3 + size, 9, 8), np.uint8) for size in range(3)]

    def graph(x):
        x = fn.flip(x, depthwise=1, vertical=1)
        x = fn.resize(x, size=[4, 7, 11] if "D" in layout else [7, 11])
        return fn.crop_mirror_normalize(x, crop=[3, 5, 6] if "D" in layout else [5, 6], mirror=1, output_layout="")

    fused = samples(compute(graph, arrays, layout=layout, device=device))
    assert_same(fused, samples(compute(graph, arrays, layout=layout, fuse=False)))


def test_half_floats_round_as_numpys_do(device):
    bits = np.random.default_rng(0).integers(0, 1 << 32, 30_000, np.uint32)
    halves = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float32)
    values = np.concatenate(
        [bits.view(np.float32), halves, (halves[1:] + halves[:-1]) / 2, [65520, np.inf]], dtype=np.float32
    )
    values = values[~np.isnan(values)].reshape(1, -1, 1)
    batch = compute(lambda x: fn.crop_mirror_normalize(x, dtype=types.FLOAT16), [values], device=device)
    with np.errstate(over="ignore"):
        assert_same([samples(batch)[0].ravel()], [values.ravel().astype(np.float16)])
