import io
import sys
import threading

import cv2
import numpy as np
import pytest
from helpers import assert_same, compute, photo, samples
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, JpegImagePlugin

from raypipe import fn, types
from raypipe.errors import BadSampleWarning, GraphError, OperatorError
from raypipe.fn import encoders


def encoded(images, layout="", **options):
    batch = compute(lambda x: fn.encoders.image(x, **options), images, layout=layout)
    assert batch.kind == "bytes"
    return [file.tobytes() for file in batch]


def opened(file):
    return Image.open(io.BytesIO(file))


@pytest.mark.parametrize(("format", "name"), [("jpg", "JPEG"), ("JPEG", "JPEG"), ("webp", "WEBP")])
def test_a_higher_quality_gives_a_larger_and_closer_file(format, name):
    image = np.asarray(Image.fromarray(photo(12, 16)).resize((160, 120), Image.BICUBIC))
    files = compute(lambda x, q: fn.encoders.image(x, format=format, quality=q), [image] * 3, [10, 60, 98])
    errors = [np.abs(np.asarray(opened(file)).astype(int) - image).mean() for file in files]
    assert {opened(file).format for file in files} == {name}
    assert len(files[0]) < len(files[1]) < len(files[2])
    assert errors[0] > errors[1] > errors[2]
    assert errors[2] < 2


@pytest.mark.parametrize(("subsampling", "code"), [(None, 2), ("422", 1), ("444", 0)])
def test_a_jpeg_is_as_faithful_as_pillows(subsampling, code):
    image, reference = photo(33, 47), io.BytesIO()
    Image.fromarray(image).save(reference, "JPEG", quality=90, subsampling=code)
    (file,) = encoded([image], subsampling=subsampling)
    assert JpegImagePlugin.get_sampling(opened(file)) == code
    ours, pillows = (np.abs(np.asarray(one, int) - image).mean() for one in (opened(file), Image.open(reference)))
    assert ours < 1.02 * pillows


def test_grey_images_stay_grey():
    grey = photo(20, 30)[..., 0]
    (file,) = encoded([grey], quality=100)
    assert encoded([grey[..., None]], quality=100) == [file]
    np.testing.assert_allclose(np.asarray(opened(file)), grey, atol=2)


@given(st.integers(1, 20), st.integers(1, 20), st.integers(1, 4), st.sampled_from(["png", "webp"]), st.booleans())
def test_lossless_files_hold_every_value(height, width, channels, format, is_planar):
    image = np.random.default_rng(height).integers(0, 256, (height, width, channels), np.uint8)
    image[0, 0, -1] = 0  # a transparent pixel keeps its colour
    given, layout = (image.transpose(2, 0, 1), "CHW") if is_planar else (image, "HWC")
    (file,) = encoded([given], layout, format=format, lossless=True)
    decoded = opened(file).convert(["L", "LA", "RGB", "RGBA"][channels - 1])
    np.testing.assert_array_equal(np.atleast_3d(decoded), image)


@pytest.mark.parametrize(("channels", "order"), [(1, [0]), (2, [0, 0, 0, 1]), (3, [2, 1, 0]), (4, [2, 1, 0, 3])])
def test_a_png_keeps_sixteen_bits(channels, order):
    image = np.random.default_rng(0).integers(0, 1 << 16, (5, 7, channels), np.uint16)
    (file,) = encoded([image], format="png")
    decoded = cv2.imdecode(np.frombuffer(file, np.uint8), cv2.IMREAD_UNCHANGED)
    np.testing.assert_array_equal(np.atleast_3d(decoded), image[..., order], strict=True)


def test_the_decoder_reads_what_it_makes():
    images = [photo(10 + index, 40 - index, index) for index in range(3)]
    again = compute(lambda x: fn.decoders.image(fn.encoders.image(x, format="png"), output_type=types.RGB), images)
    assert_same(samples(again), images)


@pytest.mark.parametrize("format", ["jpeg", "png", "webp"])
def test_other_threads_run_while_it_encodes(format):
    encode, image = getattr(encoders.Image(None, format=format), f"_{format}"), photo(900, 900)
    encode(image[:8], 90)  # imports let go of the GIL too
    turns, interval = list(range(300)), sys.getswitchinterval()

    def keep_encoding():
        while turns and turns.pop():
            encode(image, 90)

    worker = threading.Thread(target=keep_encoding)
    sys.setswitchinterval(100)  # so that this thread goes on only if the other lets it
    try:
        worker.start()
        turns_left = len(turns)
        turns.clear()
    finally:
        sys.setswitchinterval(interval)
    worker.join()
    assert 0 < turns_left < 300


@pytest.mark.parametrize(
    ("format", "shape"), [("jpeg", (4, 4, 4)), ("png", (0, 4, 3)), ("png", (4, 4, 5)), ("webp", (1, 16_384, 3))]
)
def test_an_image_that_the_format_cannot_hold_is_a_bad_sample(format, shape):
    images = [photo(8, 8), np.zeros(shape, np.uint8), photo(9, 9)]
    with pytest.raises(OperatorError, match=rf"{format} takes sides from 1"):
        encoded(images, format=format)
    with pytest.warns(BadSampleWarning):
        batch = compute(lambda x: fn.encoders.image(x, format=format), images, on_error="skip")
    assert [opened(file).size for file in batch] == [(8, 8), (9, 9)]


def test_misuse_is_explained():
    for options, words in [
        ({"format": "gif"}, "'jpeg', 'png' or 'webp'"),
        ({"quality": 0}, "from 1 to 100"),
        ({"format": "png", "quality": 50}, "no `quality`"),
        ({"lossless": True}, "cannot be lossless"),
        ({"format": "webp", "subsampling": "444"}, "goes with JPEG"),
    ]:
        with pytest.raises(GraphError, match=words):
            encoded([photo(8, 8)], **options)
    with pytest.raises(OperatorError, match=r"cannot hold float32.*fn\.cast"):
        encoded([np.zeros((4, 4, 3), np.float32)])
    with pytest.raises(OperatorError, match="decoded first"):
        encoded([b"a file"])
    with pytest.raises(OperatorError, match="not 101"):
        compute(lambda x, q: fn.encoders.image(x, quality=q), [photo(8, 8)], [101])
