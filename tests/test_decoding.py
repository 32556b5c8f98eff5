import io
import itertools
import re
import weakref

import numpy as np
import pytest
import simplejpeg
from helpers import assert_same, compute, decoder_device, encode, photo, recipe, samples, stream_bytes
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps

from raypipe import fn, pipeline_def, types
from raypipe.errors import OperatorError
from raypipe.formats.images import EncodedImages
from raypipe.kernels import jpeg_gpu
from raypipe.kernels.jpeg_cpu import CpuDecoder


def decode(files, device, operator=fn.decoders.image, **arguments):
    return samples(compute(lambda file: operator(file, device=decoder_device(device), **arguments), files))


def pillow(file):
    return np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(file))).convert("RGB"))


def exif(orientation):
    tags = Image.Exif()
    tags[0x112] = orientation
    return tags


@pytest.fixture
def left_over(monkeypatch):
    """By device, the rows that its kernels did not decode. Without it, a test could pass by falling back."""
    rows, by_library, on_cpu = {"cpu": [], "gpu": []}, EncodedImages.decode, CpuDecoder.decode
    monkeypatch.setattr(EncodedImages, "decode", lambda *given: rows["cpu"].append(given[1]) or by_library(*given))
    monkeypatch.setattr(CpuDecoder, "decode", lambda *given: rows["gpu"].extend(given[1]) or on_cpu(*given))
    return rows


def with_huffman_tables_for_each_component():
    """Cb is flat, so it uses only the first code of its tables. It gets copies with the other codes reversed."""
    pixels = photo(40, 50)
    pixels[..., 1] = 128
    file, copies = encode(Image.frombytes("YCbCr", (50, 40), pixels.tobytes()), subsampling=0), b""
    for name in b"\x01", b"\x11":
        segment = re.search(b"\xff\xc4(..)" + name + b"(.{16})", file, re.DOTALL)
        symbols = file[segment.end() : segment.end() + sum(segment[2])]
        copies += b"\xff\xc4" + segment[1] + bytes([name[0] + 1]) + segment[2] + symbols[:1] + symbols[:0:-1]
    scan = file.index(b"\xff\xda")
    return file[:scan] + copies + file[scan : scan + 8] + b"\x22" + file[scan + 9 :]


def baseline_jpegs():
    for seed, size in enumerate([(1, 1), (2, 3), (5, 4), (8, 8), (16, 17), (33, 47), (130, 75), (9, 300)]):
        image = photo(*size, seed=seed)
        for sampling in "444", "422", "420", "440", "Gray":
            yield simplejpeg.encode_jpeg(image, 30 + 10 * seed, colorsubsampling=sampling)
    image = photo(200, 260)
    yield encode(image, quality=100, optimize=True)
    yield encode(image, restart_marker_blocks=1)
    yield encode(image, restart_marker_blocks=7, subsampling=0)
    yield encode(image, restart_marker_rows=1).replace(b"\xff\xd3", b"\xff\xff\xff\xd3")
    yield encode(image, qtables=[list(range(250, 314)), [3] * 64, [9] * 64])
    yield encode(image) + b"trailing \xff\xd8 bytes" + encode(image[:20])
    yield with_huffman_tables_for_each_component()
    yield encode(np.zeros((400, 400, 3), np.uint8))
    yield encode(np.random.default_rng(0).integers(0, 2, (300, 300, 3), np.uint8) * 255, quality=100)


def test_baseline_jpegs_give_pillows_bytes(device, left_over):
    files = list(baseline_jpegs())
    assert_same(decode(files, device), [pillow(file) for file in files])
    assert len(set(left_over[device])) == (6 if device == "cpu" else 0)  # subsampled, and at most four pixels wide


@st.composite
def jpegs_and_regions(draw):
    height, width, kind = draw(st.integers(1, 120)), draw(st.integers(5, 120)), draw(st.sampled_from([0, 1, 2, "grey"]))
    grain = np.random.default_rng(height).normal(0, draw(st.sampled_from([0, 20, 200])), (height, width, 3))
    image = (photo(height, width) + grain).clip(0, 255).astype(np.uint8)
    options = {"quality": draw(st.integers(1, 100)), "restart_marker_blocks": draw(st.sampled_from([0, 0, 1, 5]))}
    options |= {"optimize": draw(st.booleans()) and height < 60, "exif": exif(draw(st.integers(1, 8)))}
    file = encode(image[..., 0], **options) if kind == "grey" else encode(image, subsampling=kind, **options)
    corner = [draw(st.integers(0, extent - 1)) for extent in pillow(file).shape[:2]]
    return (
        file,
        corner,
        [draw(st.integers(1, extent - low)) for extent, low in zip(pillow(file).shape, corner, strict=False)],
    )


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(jpegs_and_regions(), st.sampled_from([types.RGB, types.BGR]))
def test_any_region_of_any_baseline_jpeg(device, left_over, case, colours):
    file, (top, left), (height, width) = case
    region = {"start": [top, left], "shape": [height, width], "axes": [0, 1], "output_type": colours}
    expected = pillow(file)[top : top + height, left : left + width, :: 1 if colours == types.RGB else -1]
    assert_same(decode([file], device, fn.decoders.image_slice, **region), [expected])
    assert not left_over[device]


def test_a_48_megapixel_photo(device, left_over):
    file = encode(np.tile(photo(300, 400), (20, 20, 1)), quality=30)
    corner = {"start": [5_700, 7_500], "shape": [300, 500], "axes": [0, 1]}
    assert_same(decode([file], device, fn.decoders.image_slice, **corner), [pillow(file)[5_700:, 7_500:]])
    assert not left_over[device]


def test_a_decoded_crop_is_a_crop_of_the_decoded_image(device, left_over):
    image = photo(40, 36)
    files = [simplejpeg.encode_jpeg(image, colorsubsampling=kind) for kind in ("420", "422", "440")]
    cases = list(itertools.product(files, range(32)))
    slides = [np.float32(step / 31) for _, step in cases]

    def graph(file, slide):
        where = {"crop_pos_y": slide, "crop_pos_x": slide, "device": decoder_device(device)}
        return fn.decoders.image_crop(file, crop=[9, 5], **where)

    crops = samples(compute(graph, [file for file, _ in cases], slides))
    assert_same(crops, [pillow(file)[step : step + 9, step : step + 5] for file, step in cases])
    assert not left_over[device]


def test_real_photos(real_data, device, left_over):
    files = [path.read_bytes() for path in sorted(real_data.glob("photos/*/*"))]
    assert_same(decode(files, device), [pillow(file) for file in files])
    assert not left_over[device]


def test_real_files_of_other_formats(real_data, device):
    paths = sorted(real_data.glob("images/*/*"))
    for path, image in zip(paths, decode([path.read_bytes() for path in paths], device), strict=True):
        original = Image.open(path)
        if original.mode.startswith("I"):
            expected = np.dstack([np.asarray(original) / 257] * 3)
        else:
            expected = np.asarray(ImageOps.exif_transpose(original).convert("RGBA"))[..., :3]
        assert image.shape == expected.shape, path
        assert abs(image.astype(int) - expected).max() <= 0.5, path


def test_other_formats_sit_among_jpegs(device):
    picture = Image.fromarray(photo(30, 41))
    files = [
        encode(picture),
        encode(picture, progressive=True),
        encode(picture, keep_rgb=True),
        encode(picture.convert("CMYK")),
        encode(picture.convert("L")),
        simplejpeg.encode_jpeg(np.asarray(picture), colorsubsampling="411"),
        *(encode(picture.convert(mode), "PNG") for mode in ("1", "L", "LA", "P", "RGB", "RGBA")),
        *(encode(picture, format) for format in ("GIF", "WEBP", "BMP", "TIFF", "PPM", "JPEG2000")),
        encode(picture),
    ]
    assert_same(decode(files, device), [pillow(file) for file in files])
    crops = decode(files, device, fn.decoders.image_crop, crop=[10, 21], crop_pos_y=0.25)
    assert_same(crops, [pillow(file)[5:15, 10:31] for file in files])


def test_sixteen_bits_are_scaled(device):
    (image,) = decode([encode(np.array([[0, 257, 32896, 65535]], np.uint16), "PNG")], device)
    assert image.tolist() == [[[level] * 3 for level in (0, 1, 128, 255)]]


@pytest.mark.parametrize("orientation", [1, 3, 6])
def test_sixteen_bits_are_kept_in_a_wider_type(orientation, device):
    depths = np.random.default_rng(0).integers(0, 1 << 16, (9, 14), np.uint16)
    files = [encode(depths, "PNG", exif=exif(orientation)), encode(photo(20, 30))]
    deep, shallow = decode(files, device, dtype=types.UINT16, output_type=types.GRAY)
    assert_same([deep[..., 0]], [np.rot90(depths, {1: 0, 3: 2, 6: 3}[orientation])])
    assert_same([shallow], [decode(files, device, output_type=types.GRAY)[1] * np.uint16(257)])


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_a_shape_query_and_a_slice_see_the_upright_picture(format, device):
    files = [encode(photo(37, 58), format, exif=exif(orientation)) for orientation in range(1, 9)]
    for upright in True, False:
        images = decode(files, device, adjust_orientation=upright)
        shapes = compute(lambda file, upright=upright: fn.peek_image_shape(file, adjust_orientation=upright), files)
        assert [tuple(shape) for shape in shapes] == [image.shape for image in images]
    arguments = {"start": [3, 18], "end": [20, 35], "device": decoder_device(device)}
    slices = samples(compute(lambda file: fn.decoders.image_slice(file, **arguments), files))
    assert_same(slices, [image[18:35, 3:20] for image in decode(files, device)])


def test_any_data_keeps_each_files_channels(device):
    picture = Image.fromarray(photo(9, 11))
    files = [encode(picture.convert("L")), encode(picture), encode(picture.convert("RGBA"), "PNG")]
    assert [image.shape[2] for image in decode(files, device, output_type=types.ANY_DATA)] == [1, 3, 4]


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_exif_orientations(format, device):
    files = [encode(photo(37, 58), format, exif=exif(orientation)) for orientation in range(1, 9)]
    upright = [pillow(file) for file in files]
    assert [image.shape[0] for image in upright] == [37] * 4 + [58] * 4
    assert_same(decode(files, device), upright)
    crops = decode(files, device, fn.decoders.image_crop, crop=[10, 20], crop_pos_x=0, crop_pos_y=1)
    assert_same(crops, [image[-10:, :20] for image in upright])
    if format != "TIFF":
        assert_same(decode(files, device, adjust_orientation=False), [upright[0]] * 8)


WHOLE = encode(photo(200, 200))
BAD_FILES = {
    "empty": b"",
    "text": b"not a picture at all",
    "header": WHOLE[:300],
    "half": WHOLE[: len(WHOLE) // 2],
    "nearly": WHOLE[:-40],
    "progressive": encode(photo(200, 200), progressive=True)[:-500],
    "png": encode(photo(200, 200), "PNG")[:-500],
    "hole": WHOLE[:700] + WHOLE[-100:],
}


@pytest.mark.parametrize("kind", BAD_FILES)
def test_a_bad_file_is_named_wherever_the_crop_falls(kind, device, tmp_path):
    (tmp_path / "a.jpg").write_bytes(WHOLE)
    (tmp_path / "bad.jpg").write_bytes(BAD_FILES[kind])

    @pipeline_def(batch_size=1, executor="local")
    def corner():
        files, _ = fn.readers.file(file_root=tmp_path)
        images = fn.decoders.image(files, device=decoder_device(device))
        return fn.crop(images, crop=[20, 20], crop_pos_y=0)

    pipe = corner()
    assert pipe.run()[0].shape() == [(20, 20, 3)]
    with pytest.raises(OperatorError) as caught:
        pipe.run()
    for part in "bad.jpg", "fn.decoders.image:", __file__, "images = fn.decoders.image(files":
        assert part in str(caught.value)


def test_a_huge_image_is_refused_from_its_header(device):
    at = WHOLE.index(b"\xff\xc0") + 5
    with pytest.raises(OperatorError, match="60000 x 60000 pixels"):
        decode([WHOLE[:at] + (60000).to_bytes(2) * 2 + WHOLE[at + 4 :]], device)


def test_harmless_quirks_are_accepted(device):
    scan = WHOLE.index(b"\xff\xda") + 11
    files = [
        WHOLE[:-2] + bytes(30) + WHOLE[-2:],
        WHOLE[:20] + b"junk" + WHOLE[20:],
        WHOLE[:scan] + bytes(3) + WHOLE[scan + 3 :],  # some phones write zeros for the spectral range
    ]
    assert_same(decode(files, device), [pillow(WHOLE)] * 3)


def test_a_large_batch_is_decoded_in_groups(cupy, left_over, monkeypatch):
    monkeypatch.setattr(jpeg_gpu, "SCRATCH_BYTES", 100_000)
    files = [encode(photo(50 + 10 * seed, 90, seed)) for seed in range(9)]
    assert_same(decode(files, "gpu"), [pillow(file) for file in files])
    assert not left_over["gpu"]


def test_scratch_memory_is_bounded_whatever_the_threads(host_gpu, photos, monkeypatch):
    monkeypatch.setattr(jpeg_gpu, "SCRATCH_BYTES", 300_000)
    monkeypatch.setattr(jpeg_gpu, "SCRATCH_COUNT", 2)
    live, most, allocate = weakref.WeakValueDictionary(), [], jpeg_gpu.allocate

    def counted(*given, **named):
        buffer = allocate(*given, **named)
        live[id(buffer)] = buffer
        most.append(sum(one.size for one in live.values()))
        return buffer

    monkeypatch.setattr(jpeg_gpu, "allocate", counted)
    pipe = recipe(photos, "mixed", executor="local", num_threads=8, batch_size=11)
    assert [stream_bytes(epoch) for epoch in pipe.iterator(num_epochs=4).epochs()] == [
        stream_bytes(epoch) for epoch in recipe(photos, executor="local", batch_size=11).iterator(num_epochs=4).epochs()
    ]
    assert 300_000 <= max(most) <= 600_000
    pipe.close()
    assert not live
