import gzip
import io
import json
import random
import struct
import subprocess
import tarfile

import numpy as np
import pytest
from dali_oracle import dali, per_sample
from helpers import assert_same, encode, photo
from hypothesis import given
from hypothesis import strategies as st
from stored_data import example, framed, reading, rows, sized, varint, write_tar

import raypipe
from raypipe import fn, types
from raypipe import tfrecord as tfrec
from raypipe.errors import GraphError, OperatorError
from raypipe.formats import contents, tfrecord


def agree_with_dali(graph, count):
    """`graph` takes the library."""
    pipe = dali.Pipeline(count, 1, None)
    with pipe:
        outputs = graph(dali)
        outputs = list(outputs.values()) if isinstance(outputs, dict) else outputs
        pipe.set_outputs(*(outputs if isinstance(outputs, list) else [outputs]))
    (step,) = reading(lambda: graph(raypipe), count)
    for ours, theirs in zip(step.values() if isinstance(step, dict) else step, pipe.run(), strict=True):
        assert_same(list(ours), [np.array(theirs.at(row)) for row in range(count)])


LONG = "é" * 100
MEMBERS = [("v1.2/a.jpg", b"1"), (f"{LONG}.cls", b"4"), ("v1.2/a.cls", b"2"), (f"{LONG}.jpg", b"3" * 600)]
CLUTTER = [("README", b""), ("._a.jpg", b"x"), ("__MACOSX/a.jpg", b"x"), (".git/a.jpg", b"x")]


@pytest.mark.parametrize("mode", ["w", "w:gz", "w:bz2"])
@pytest.mark.parametrize("form", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
@pytest.mark.parametrize("prefix", ["", "./"])
def test_archives_as_people_pack_them(mode, form, prefix, tmp_path):
    write_tar(tmp_path / "a.tar", [(prefix + name, data) for name, data in CLUTTER + MEMBERS], mode, format=form)
    found = rows(lambda: fn.readers.webdataset(tmp_path, ext=["__key__", "jpg", "cls"]))
    assert found == [["v1.2/a", LONG], [b"1", b"3" * 600], [b"2", b"4"]]


def test_what_the_tar_command_makes(tmp_path):
    folder = tmp_path / "data" / ("d" * 120)
    folder.mkdir(parents=True)
    (folder / "a.seg.png").write_bytes(b"same")
    (folder / "b.seg.png").hardlink_to(folder / "a.seg.png")
    for form in "gnu", "posix":
        subprocess.run(["tar", "-cf", tmp_path / "a.tar", "--sort=name", f"--format={form}", "."], cwd=folder.parent)
        found = rows(lambda: fn.readers.webdataset(tmp_path / "a.tar", ext=["__key__", "seg.png"]))
        assert found == [[f"{folder.name}/a", f"{folder.name}/b"], [b"same"] * 2]
    write_tar(tmp_path / "a.tar", [(f"{folder.name}/a.x", b"1")], format=tarfile.USTAR_FORMAT)
    assert rows(lambda: fn.readers.webdataset(tmp_path / "a.tar", ext=["__key__", "x"]))[0] == [f"{folder.name}/a"]


def test_a_key_that_comes_again_is_another_sample(tmp_path):
    one = write_tar(tmp_path / "0.tar", [("a.x", b"1"), ("a.y", b"2")]).read_bytes()
    (tmp_path / "0.tar").write_bytes(one + one)
    write_tar(tmp_path / "1.tar", [("a.y", b"3")])
    assert rows(lambda: fn.readers.webdataset(tmp_path, ext=["x", "y"])) == [[b"1", b"1", b""], [b"2", b"2", b"3"]]


@given(st.lists(st.binary(max_size=1500), min_size=1, max_size=8), st.randoms(use_true_random=False), st.booleans())
def test_members_in_any_order(tmp_path_factory, blobs, shuffler, compressed):
    members = [(f"{i}.{part}", part.encode() + blob) for i, blob in enumerate(blobs) for part in "xy"]
    shuffler.shuffle(members)
    path = write_tar(tmp_path_factory.mktemp("tar") / "a.tar", members, "w:gz" if compressed else "w")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(contents, "_READ_BYTES", 700)
        found = rows(lambda: fn.readers.webdataset(path, ext=["__key__", "x", "y"], window_bytes=2000), batch_size=3)
    assert sorted(zip(*found, strict=True)) == [(str(i), b"x" + blob, b"y" + blob) for i, blob in enumerate(blobs)]


@pytest.mark.parametrize(
    "arguments",
    [
        {"ext": ["jpg;png", "cls"]},
        {"ext": ["cls"], "dtypes": [types.INT16]},
        {"ext": ["jpg", "cls"], "case_sensitive_extensions": False},
    ],
)
def test_webdataset_agrees_with_dali(arguments, tmp_path):
    members = [("a.jpg", b"1"), ("a.cls", b"1234"), ("b.png", b"2"), ("c.JPG", b"3"), ("c.cls", b"12")]
    path = str(write_tar(tmp_path / "a.tar", members, format=tarfile.GNU_FORMAT))

    def graph(library):
        dtypes = {"dtypes": [library.types.INT16]} if "dtypes" in arguments else {}
        return library.fn.readers.webdataset(paths=[path], **{**arguments, **dtypes})

    agree_with_dali(graph, 3)


def test_missing_components(tmp_path):
    write_tar(tmp_path / "a.tar", [("a.jpg", b"1"), ("b.jpg", b"2"), ("b.cls", b"")])

    def read(ext, behaviour=""):
        return rows(lambda: fn.readers.webdataset(tmp_path, ext=ext, missing_component_behavior=behaviour))

    assert read(["jpg", "cls"], "skip") == [[b"2"], [b""]]
    with pytest.raises(GraphError, match=r"sample b'a' of .*a.tar has no 'cls'"):
        read(["jpg", "cls"], "error")
    with pytest.raises(GraphError, match=r"no sample has the extension 'jpeg'. Did you mean 'jpg'.*\['cls', 'jpg'\]"):
        read(["jpeg"])


def test_damaged_archives(tmp_path):
    whole = write_tar(tmp_path / "a.tar", [("a.x", b"1" * 2000), ("b.x", b"2" * 2000)]).read_bytes()
    huge = tarfile.TarInfo("a.x")
    huge.size = 1 << 40
    for data, message in [
        (whole[:1000], "cut short"),
        (whole[:2600], "cut short"),
        (gzip.compress(whole[:4000]), "cut short"),
        (gzip.compress(whole)[:-20], "[Tt]runcated"),
        (whole[:2560] + b"?" + whole[2561:], "header at byte 2,560 is damaged"),
        (huge.tobuf(tarfile.GNU_FORMAT) + bytes(2048), "cut short"),
        (b"text\n" * 200, "not a tar archive"),
        (b"", "empty"),
    ]:
        (tmp_path / "a.tar").write_bytes(data)
        with pytest.raises(GraphError, match=f"a.tar: .*{message}"):
            rows(lambda: fn.readers.webdataset(tmp_path, ext="x"))


def test_what_passes_the_limit_is_refused_unread(tmp_path):
    huge = tarfile.TarInfo("a.x")
    huge.size = 1 << 31
    with (tmp_path / "a.tar").open("wb") as sparse:
        sparse.write(huge.tobuf())
        sparse.truncate(huge.size + 2048)
    with pytest.raises(GraphError, match="2,147,483,648 bytes, more than the limit"):
        rows(lambda: fn.readers.webdataset(tmp_path, ext="x"))
    with pytest.raises(OperatorError, match="more than the limit"):
        rows(lambda: fn.readers.file(files=[tmp_path / "a.tar"]))
    length = struct.pack("<Q", 1 << 60)
    with pytest.raises(GraphError, match="more than the limit"):
        records(tmp_path, length + struct.pack("<I", tfrecord.checksum(length)))


def test_real_archives(real_data):
    folder = real_data / "webdataset"
    paths = [str(folder / f"image{number}.tar") for number in range(1, 5)]
    count = reading(lambda: fn.readers.webdataset(f"{folder}/image{{1..4}}.tar", ext="jpg", name="r")).epoch_size("r")
    agree_with_dali(lambda library: library.fn.readers.webdataset(paths=paths, ext=["jpg"]), count)
    for name, extension in ("sample.tgz", "png"), ("compressed.tar", "txt.gz"):
        with tarfile.open(folder / name) as archive:
            expected = [archive.extractfile(member).read() for member in archive if member.name.endswith(extension)]
        assert rows(lambda n=name, e=extension: fn.readers.webdataset(folder / n, ext=e)) == [expected]


def records(folder, data, on_error="raise", **features):
    (folder / "records").write_bytes(data)
    features = features or {"x": tfrec.FixedLenFeature([], tfrec.int64)}
    return rows(lambda: fn.readers.tfrecord(folder / "records", features=features), on_error=on_error)


def dali_index(path, folder):
    data, at, entries = path.read_bytes(), 0, []
    while at < len(data):
        size = struct.unpack_from("<Q", data, at)[0] + 16
        entries.append(f"{at} {size}\n")
        at += size
    (folder / "index").write_text("".join(entries))
    return {"path": str(path), "index_path": str(folder / "index")}, len(entries)


def test_tfrecord_agrees_with_dali(tmp_path):
    import nvidia.dali.tfrecord  # noqa: F401

    made = [
        example(s=b"ab" * n, one=-n, grid=np.arange(6) << 40, boxes=np.arange(4.0 * n), ids=range(n)) for n in (1, 3)
    ]
    (tmp_path / "records").write_bytes(b"".join(map(framed, made)))
    files, count = dali_index(tmp_path / "records", tmp_path)

    def graph(library):
        kinds = library.tfrecord
        features = {
            "s": kinds.FixedLenFeature((), kinds.string, ""),
            "one": kinds.FixedLenFeature([], kinds.int64, -1),
            "grid": kinds.FixedLenFeature([2, 3], kinds.int64, 0),
            "boxes": kinds.VarLenFeature([4], kinds.float32, 0.0),
            "ids": kinds.VarLenFeature(kinds.int64, 0),
        }
        return library.fn.readers.tfrecord(**files, features=features)

    agree_with_dali(graph, count)


def test_features_that_a_record_lacks_or_stores_unpacked(tmp_path):
    unpacked = sized(1, sized(1, sized(1, b"x") + sized(2, sized(3, b"\x08" + varint(5) + b"\x08" + varint(-6)))))
    data = framed(unpacked) + framed(example(s=b"text", y=[1.5]))
    features = {
        "x": tfrec.FixedLenFeature([2], tfrec.int64, -1),
        "s": tfrec.FixedLenFeature([], tfrec.string, "none"),
        "y": tfrec.VarLenFeature(tfrec.float32, 0.0),
    }
    assert records(tmp_path, data, **features) == [[[5, -6], [-1, -1]], [b"none", b"text"], [[], [1.5]]]
    with pytest.raises(OperatorError, match=r"row 1: 'x' has 0 value\(s\), but takes 2"):
        records(tmp_path, data, x=tfrec.FixedLenFeature([2], tfrec.int64))


def test_what_is_wrong_with_a_tfrecord_file(tmp_path):
    good = framed(example(x=1))
    for data, message in [
        (b"a line of text, and more\n", "not a TFRecord file"),
        (b"short", "not a TFRecord file"),
        (good + good[:-3], f"cut short in the record at byte {len(good)}"),
        (good + good[:5], "cut short"),
        (good + b"\xff" + good[1:], f"damaged at byte {len(good)}"),
        (framed(example(x=1.0, image=b"")), r"no record has 'x' as int64.*\['image: string', 'x: float32'\]"),
        (framed(b"\xff\xff"), "not tf.train.Example"),
    ]:
        with pytest.raises(GraphError, match=message):
            records(tmp_path, data)
    flipped = good[:-5] + b"\x02" + good[-4:]
    with pytest.warns(Warning) as warned:
        assert records(tmp_path, flipped + framed(b"\xff") + framed(example(x=1.0)) + good, "skip") == [[1]]
    assert [word in str(one.message) for word, one in zip(["checksum", "Example", "float32"], warned, strict=True)] == [
        True
    ] * 3


@pytest.mark.filterwarnings("ignore::raypipe.errors.BadSampleWarning")
def test_mutated_examples_are_read_or_rejected(tmp_path):
    chance, whole, made = random.Random(0), example(x=[1, 300], y=[1.0, 2.0], s=b"abc"), []
    for _ in range(3000):
        mutated = bytearray(whole[: chance.choice([len(whole), chance.randrange(1, len(whole))])])
        mutated[chance.randrange(len(mutated))] = chance.randrange(256)
        made.append(framed(bytes(mutated)))
    (tmp_path / "records").write_bytes(b"".join([*made, framed(whole)]))
    features = {name: tfrec.VarLenFeature(kind, 0) for name, kind in zip("xsy", range(3), strict=True)}
    found = rows(lambda: fn.readers.tfrecord(tmp_path, features=features), on_error="skip", max_errors=3000)
    assert 100 < len(found[0]) < 2500
    assert [column[-1] for column in found] == [[1, 300], b"abc", [1.0, 2.0]]


def test_real_tfrecords(real_data, tmp_path):
    import nvidia.dali.tfrecord  # noqa: F401

    files, count = dali_index(real_data / "tfrecord/cifar10_test.tfrecord", tmp_path)

    def graph(library, files=files, features=(("image", "string", ""), ("label", "int64", 0))):
        kinds = library.tfrecord
        chosen = {name: kinds.FixedLenFeature([], getattr(kinds, kind), default) for name, kind, default in features}
        return library.fn.readers.tfrecord(**files, features=chosen)

    agree_with_dali(graph, count)
    taxi = real_data / "tfrecord/data_tfrecord-00001-of-00002.gz"
    (tmp_path / "plain").write_bytes(gzip.decompress(taxi.read_bytes()))
    files, count = dali_index(tmp_path / "plain", tmp_path)
    features = [("fare", "float32", 0.0), ("payment_type", "string", "")]
    agree_with_dali(lambda own: graph(own, files if own is dali else {"path": taxi}, features), count)


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"roi_start": [1, 2], "roi_shape": [2, 1]},
        {"rel_roi_start": [0.3], "rel_roi_end": [0.9], "roi_axes": [1]},
        {"roi_start": [-1, 2], "roi_end": [9, 9], "out_of_bounds_policy": "pad", "fill_value": 7.0},
        {"roi_start": [-1, 2], "rel_roi_shape": [1.0, 1.0], "out_of_bounds_policy": "trim_to_shape"},
        {"roi_start": per_sample([0, 1], [2, 2], [1, 0], dtype=np.int32)},
    ],
    ids=str,
)
def test_numpy_agrees_with_dali(arguments, tmp_path):
    for number, name in enumerate(["a.npy", "sub/b.npy", "sub/c.npy"]):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        array = np.arange(20 + 5 * number, dtype=np.int16).reshape(-1, 5)
        np.save(tmp_path / name, np.asfortranarray(array) if number else array)

    def graph(library):
        varying = {name: value for name, value in arguments.items() if isinstance(np.ravel(value)[0], np.int32)}
        nodes = {name: library.fn.external_source([value]) for name, value in varying.items()}
        return library.fn.readers.numpy(file_root=str(tmp_path), **{**arguments, **nodes})

    agree_with_dali(graph, 3)


def test_numpy_files_that_cannot_be_used(tmp_path):
    np.save(tmp_path / "a b.npy", np.array([1, 2], ">i4"))
    np.save(tmp_path / "pickled.npy", np.array([{}]))
    (tmp_path / "short.npy").write_bytes((tmp_path / "a b.npy").read_bytes()[:-1])
    (tmp_path / "list.txt").write_text("\ufeffpickled.npy\r\n\r\na b.npy\r\nshort.npy")
    with pytest.warns(Warning) as warned:
        assert rows(lambda: fn.readers.numpy(file_list=tmp_path / "list.txt"), on_error="skip") == [[[1, 2]]]
    assert rows(lambda: fn.readers.numpy(files=[tmp_path / "a b.npy"])) == [[[1, 2]]]
    assert "it holds object" in str(warned[0].message)
    assert "cut short" in str(warned[1].message)


@pytest.fixture
def annotated(tmp_path):
    for name in "abc":
        (tmp_path / f"{name}.jpg").write_bytes(encode(photo(20, 40)))
    outline = [[1, 2, 3, 4, 5, 6], [7, 8, 9, 10, 11, 12, 13, 14]]
    objects = [(90, 7, [30, 1, 10.01, 5]), (5, 3, [1, 2, 3, 4]), (90, 3, [0, 0, 0.01, 5]), (90, 3, [2, 2, 8, 8])]
    document = {
        "images": [
            {"id": i, "file_name": f"{n}.jpg", "width": 40, "height": 20} for i, n in ((90, "a"), (5, "b"), (6, "c"))
        ],
        "categories": [{"id": 7, "name": "cat"}, {"id": 3, "name": "dog"}],
        "annotations": [
            {"id": n, "image_id": image, "category_id": kind, "bbox": box, "segmentation": outline}
            for n, (image, kind, box) in enumerate(objects)
        ],
    }
    (tmp_path / "coco.json").write_text(json.dumps(document))
    return {"file_root": str(tmp_path), "annotations_file": str(tmp_path / "coco.json")}


COCO_ARGUMENTS = [
    {},
    {"ltrb": True, "ratio": True, "image_ids": True, "size_threshold": 3.5},
    {"avoid_class_remapping": True, "skip_empty": True, "include_iscrowd": False},
    {"polygon_masks": True, "ratio": True, "skip_empty": True},
]


@pytest.mark.parametrize("arguments", [*COCO_ARGUMENTS, {"images": ["c.jpg", "a.jpg", "a.jpg"]}], ids=str)
def test_coco_agrees_with_dali(arguments, annotated):
    agree_with_dali(lambda own: own.fn.readers.coco(**annotated, **arguments), 3 - arguments.get("skip_empty", 0))


@pytest.mark.parametrize("arguments", COCO_ARGUMENTS, ids=str)
def test_real_coco(arguments, real_data):
    files = {"file_root": f"{real_data}/coco/val2017", "annotations_file": f"{real_data}/coco/instances_val2017.json"}
    agree_with_dali(lambda own: own.fn.readers.coco(**files, **arguments), 50 - 2 * arguments.get("skip_empty", 0))


def test_coco_tells_its_categories_and_its_faults(annotated):
    pipe = reading(lambda: fn.readers.coco(**annotated, name="coco"), 3)
    assert pipe.reader_meta("coco")["categories"] == {1: {"id": 7, "name": "cat"}, 2: {"id": 3, "name": "dog"}}
    assert pipe.run()[1].shape() == [(1, 4), (0, 4), (2, 4)]
    with open(annotated["annotations_file"], "r+") as file:
        text = file.read().replace('"image_id": 5', '"image_id": 4')
        file.seek(io.SEEK_SET)
        file.write(text)
    with pytest.raises(GraphError, match="annotation 1 has image_id 4"):
        reading(lambda: fn.readers.coco(**annotated)).build()
