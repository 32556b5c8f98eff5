import json
import re
import shutil
import tarfile
import tempfile
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import assert_same, ids, numbers, run_script, samples
from hypothesis import given, settings
from hypothesis import strategies as st
from writing import FORMATS, MANIFEST, members, noise, records, snapshot, stored_ids, write

from raypipe import debug, fn, pipeline_def
from raypipe.errors import BadSampleWarning, GraphError, OperatorError, WriteError
from raypipe.writers import ranges
from raypipe.writers.manifest import Part
from raypipe.writers.webdataset import member_key

pytestmark = pytest.mark.filterwarnings("ignore::raypipe.errors.BadSampleWarning")
GOLDEN = Path(__file__).parent / "golden" / "manifest-1.json"


@pipeline_def(batch_size=2, seed=0, executor="local")
def table(columns):
    index = numbers(len(next(iter(columns.values()))))
    return {name: fn.python_function(index, function=lambda i, v=values: v[i[0]]) for name, values in columns.items()}


@pytest.mark.parametrize("format", FORMATS)
def test_every_row_is_written_once_in_files_near_the_target(tmp_path, executor, format):
    written = write(records(300, executor=executor, batch_size=64), tmp_path / "out", format, writers=2)
    assert stored_ids(tmp_path / "out") == list(range(300))
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == [MANIFEST, *written.files]
    assert (written.rows, written.complete) == (300, True)
    sizes = sorted((tmp_path / "out" / name).stat().st_size for name in written.files)
    assert 19_000 < sizes[2] <= sizes[-1] < 24_000  # each writer's last file is short


def test_files_reach_the_target_however_well_they_compress(tmp_path):
    written = write(
        records(1500, lambda i: noise(i)[: 50 + i[0] // 3] * 10, batch_size=100), tmp_path, target_file_bytes=100_000
    )
    assert len(written.files) > 3
    assert all(95_000 < part.size < 115_000 for part in written.parts[:-1])


@settings(max_examples=25)
@given(st.lists(st.booleans(), min_size=1, max_size=40), st.integers(1, 9), st.integers(1, 4), st.integers(1, 9000))
def test_any_filter_batch_size_and_writer_count_gives_the_kept_rows(kept, batch_size, writers, target):
    def keep(index):
        return fn.python_function(index, function=lambda i: kept[i[0]])

    with tempfile.TemporaryDirectory() as folder:
        pipe = records(len(kept), keep=keep, batch_size=batch_size)
        written = write(pipe, folder, writers=writers, target_file_bytes=target)
        assert stored_ids(folder) == np.flatnonzero(kept).tolist()
        assert all(pq.read_metadata(Path(folder, name)).num_rows for name in written.files)


@given(st.lists(st.tuples(st.integers(0, 90), st.integers(1, 30))), st.integers(1, 9), st.integers(1, 16))
def test_what_is_finished_and_what_is_shared_out_cover_the_order_once(found, writers, batch_size):
    parts = ranges.without_overlaps(Part(start, start + count, None, 0, 0, ()) for start, count in found)
    shares = ranges.share_out(ranges.gaps(parts, 120), writers, batch_size)
    spans = [*shares, *(range(part.start, part.stop) for part in parts)]
    assert sorted(place for span in spans for place in span) == list(range(120))
    assert all(shares)


def test_rows_are_those_that_an_iterator_gives(tmp_path):
    @pipeline_def(batch_size=7, seed=5, executor="local")
    def graph():
        index = numbers(30, random_shuffle=True, repeat=2)
        totals = fn.python_function(index, function=lambda i: [int(np.sum(i))] * len(i), batch_processing=True)
        return {"id": index[0], "draw": fn.random.uniform(), "of the batch": totals}

    write(graph(), tmp_path, writers=3, target_file_bytes=100)
    steps = list(graph())
    assert pq.read_table(tmp_path).to_pydict() == {
        name: [value for step in steps for value in ids(step[name])] for name in steps[0]
    }


def test_outputs_on_the_gpu_are_written(tmp_path, cupy):
    write(pipeline_def(lambda: {"id": numbers(5).gpu() * 2})(batch_size=2, executor="local"), tmp_path)
    assert pq.read_table(tmp_path)["id"].to_pylist() == [[0], [2], [4], [6], [8]]


# Parquet


def test_a_columns_type_does_not_depend_on_what_a_batch_holds(tmp_path):
    grids = [np.full(shape, 7, np.uint8) for shape in [(2, 2), (2, 2), (1, 3), (2, 0), (0, 0), (0, 0)]]
    columns = {
        "grid": grids,
        "a.b/../c d": [grid.ravel().astype(np.float16) for grid in grids],
        "flags": [grid.ravel() > 0 for grid in grids],
        "text": ["", "", "é", "b", "c", "d"],
        "bytes": [b"", b"", b"\0", b"\xff", b"c", b"d"],
        "half": list(np.arange(6, dtype=np.float16)),
        "flag": [True, False] * 3,
    }
    written = write(table(columns), tmp_path, writers=3)
    schemas = [pq.read_schema(tmp_path / name) for name in written.files]
    assert schemas == [schemas[0]] * 3
    assert schemas[0].types[1:] == [
        *(pa.large_list(pa.float16()), pa.large_list(pa.bool_())),
        *(pa.large_string(), pa.large_binary(), pa.float16(), pa.bool_()),
    ]
    stored = pq.read_table(tmp_path).to_pydict()
    assert stored.pop("grid") == [{"data": grid.ravel().tolist(), "shape": list(grid.shape)} for grid in grids]
    assert stored == {name: [np.asarray(v, object).tolist() for v in columns[name]] for name in stored}


def test_shapes_give_fixed_tensors_and_plain_numbers(tmp_path):
    grids = np.arange(24, dtype=np.float32).reshape(4, 2, 3)
    write(table({"grid": grids, "label": np.arange(4)[:, None]}), tmp_path, shapes={"grid": (2, 3), "label": ()})
    stored = pq.read_table(tmp_path)
    np.testing.assert_array_equal(stored["grid"].combine_chunks().to_numpy_ndarray(), grids, strict=True)
    assert stored["label"].to_pylist() == [0, 1, 2, 3]
    with pytest.raises(WriteError, match=r"sample 3: output 'grid' is \(3, 2\), but `shapes` says \(2, 3\)"):
        write(table({"grid": [*grids[:3], grids[3].T]}), tmp_path / "other", shapes={"grid": (2, 3)})


@pytest.mark.parametrize("writers", [1, 2])
def test_an_output_that_changes_its_type_is_refused(tmp_path, writers):
    with pytest.raises(WriteError, match=r"'value' is (int|float)64 .* but (int|float)64"):
        write(table({"value": [1, 2, 0.5, 1.5]}), tmp_path, writers=writers)
    assert len(list(tmp_path.glob("*.parquet"))) == writers - 1


def test_text_that_parquet_cannot_hold_is_refused(tmp_path):
    with pytest.raises(WriteError, match="sample 1: output 'name' is not UTF-8"):
        write(table({"name": ["good", "caf\udce9"]}), tmp_path)


@pytest.mark.parametrize("shapes", [{}, {"dense": (2, 3)}])
def test_the_parquet_reader_gives_back_what_was_written(tmp_path, shapes):
    columns = {
        "ragged": [np.arange(6 * n, dtype=np.int16).reshape(n, 2, 3) for n in (1, 1, 0, 4, 2)],
        "dense": np.arange(30, dtype=np.float32).reshape(5, 2, 3),
        "row": [np.arange(n) > 1 for n in (3, 3, 0, 1, 2)],
        "half": np.arange(5, dtype=np.float16),
        "large": np.uint64([0, 1, 2, 3, 2**64 - 1]),
        "text": ["", "é", "b", "c", "d"],
        "bytes": [b"", b"\0", b"\xff", b"c", b"d"],
    }
    write(table(columns), tmp_path, writers=2, shapes=shapes)
    read = pipeline_def(lambda: fn.readers.parquet(tmp_path, columns=list(columns)))(batch_size=5, executor="local")
    for again, original in zip(read.run(), table(columns, batch_size=5).run().values(), strict=True):
        assert again.kind == original.kind
        assert_same(samples(again), samples(original))


def test_stored_data_can_be_shuffled_into_another_format(tmp_path, executor):
    write(records(200), tmp_path / "table")

    @pipeline_def(batch_size=16, seed=1, executor=executor)
    def convert():
        index, data = fn.readers.parquet(
            tmp_path / "table", columns=["id", "bin"], random_shuffle=True, window_bytes=70_000
        )
        return {"id": index, "bin": data}

    write(convert(), tmp_path / "shards", "webdataset", writers=2)
    order = stored_ids(tmp_path / "shards")
    assert order == [index for step in convert(executor="local") for index in ids(step["id"])] != sorted(order)
    read = pipeline_def(lambda: fn.readers.webdataset(tmp_path / "shards", ext=["bin"]))(
        batch_size=200, executor="local"
    )
    assert [data.tobytes() for data in read.run()[0]] == list(map(noise, order))


def test_pyarrow_and_ray_data_pass_over_everything_but_the_data(tmp_path, cluster):
    import ray.data

    write(records(40), tmp_path)
    (tmp_path / "_raypipe_work").mkdir()  # as a killed run leaves it
    (tmp_path / "_raypipe_work" / f"{'0' * 32}-{'1' * 32}.draft").write_bytes(b"PAR1")
    expected = [{"id": index, "bin": noise(index)} for index in range(40)]
    assert pq.read_table(tmp_path).to_pylist() == expected
    assert sorted(ray.data.read_parquet(str(tmp_path)).take_all(), key=lambda row: row["id"]) == expected


# WebDataset


def read_shards(folder, decode=False):
    import webdataset

    dataset = webdataset.WebDataset(sorted(map(str, folder.glob("*.tar"))), shardshuffle=False)
    return list(dataset.decode("rgb8") if decode else dataset)


def test_the_webdataset_package_decodes_each_kind_of_output(tmp_path, photos):
    @pipeline_def(batch_size=5, executor="local")
    def graph():
        files, labels = fn.readers.file(file_root=photos)
        images = fn.resize(fn.decoders.image(files), size=[9, 12])
        caption = fn.python_function(labels, function=lambda label: f"é {label[0]}")
        png = fn.encoders.image(images, format="png")
        return {"png": png, "cls": labels, "txt": caption, "pixels.npy": images, "corner.json": images[0, 0]}

    write(graph(), tmp_path, "webdataset")
    found = read_shards(tmp_path, decode=True)
    assert [sample["__key__"] for sample in found] == [f"{index:012}" for index in range(22)]
    assert [sample["cls"] for sample in found] == [0] * 8 + [1] * 7 + [2] * 7
    for sample, pixels in zip(found, [image for step in graph() for image in step["pixels.npy"]], strict=True):
        np.testing.assert_array_equal(sample["png"], pixels)
        np.testing.assert_array_equal(sample["pixels.npy"], pixels, strict=True)
        assert (sample["txt"], sample["corner.json"]) == (f"é {sample['cls']}", pixels[0, 0].tolist())


def test_keys_stay_text(tmp_path):
    plain = ["a", "v1.2/cat", "a b", "é" * 200, "_x"]
    odd = ["../../up", "/root", "a.jpg", "a%2Ejpg", "a//b/", "..", "a\nb\0", "c:\\d", "__meta__/x", "caf\udce9"]
    written = write(table({"__key__": plain + odd, "txt": ["x"] * 15}), tmp_path / "out", "webdataset")
    keys = [sample["__key__"] for sample in read_shards(tmp_path / "out")]
    assert keys[:5] == plain
    assert [unquote(key, errors="surrogateescape") for key in keys] == plain + odd
    with tarfile.open(tmp_path / "out" / written.files[0]) as shard:
        assert all(tarfile.data_filter(member, "/x").name == member.name for member in shard)


@settings(max_examples=300)
@given(st.text("a._/%2E\\\né", min_size=1))
def test_any_key_becomes_a_plain_relative_name(key):
    *folders, base = member_key(key).split("/")
    assert all(part and not part.startswith((".", "__")) and part.isprintable() for part in [*folders, base])
    assert "." not in base
    assert unquote(member_key(key)) == key


def test_what_a_shard_cannot_hold_is_refused(tmp_path):
    for number, (columns, error, words) in enumerate(
        [
            ({"../txt": ["x"]}, GraphError, "cannot be a file's extension"),
            ({"__url__": ["x"]}, GraphError, "cannot be a file's extension"),
            ({"txt": ["x"], "TXT": ["x"]}, GraphError, "more than case"),
            ({"__key__": ["x"]}, GraphError, "besides '__key__'"),
            ({"__key__": ["a", "b", "a"], "txt": "xyz"}, WriteError, "sample 2: .* repeated"),
            ({"__key__": [""], "txt": "x"}, WriteError, "empty"),
            ({"__key__": [0.5], "txt": "x"}, WriteError, "text or one whole number"),
            ({"jpg": [np.zeros((2, 2, 3), np.uint8)]}, WriteError, r"'jpg\.npy' .* fn\.encoders\.image"),
        ]
    ):
        with pytest.raises(error, match=words):
            write(table(columns), tmp_path / str(number), "webdataset")
    assert not list(tmp_path.rglob("*.tar"))


def test_numbers_are_stored_as_text(tmp_path):
    columns = {"__key__": [7], "cls": [np.uint8([200])], "score": [0.5], "ok": [True], "raw": [np.uint8([65, 66])]}
    (name,) = write(table(columns), tmp_path, "webdataset").files
    assert members(tmp_path / name) == {"7.cls": b"200", "7.score": b"0.5", "7.ok": b"1", "7.raw": b"AB"}


# The folder


def test_a_finished_job_is_not_done_again_but_a_missing_file_is(tmp_path):
    first, seen = write(records(), tmp_path), []
    before = snapshot(tmp_path)
    assert write(records(function=seen.append), tmp_path) == first
    assert (snapshot(tmp_path), seen) == (before, [])
    (tmp_path / first.files[1]).unlink()
    kept = snapshot(tmp_path, "part-*")
    assert write(records(batch_size=3), tmp_path).rows == 100
    assert stored_ids(tmp_path) == list(range(100))
    assert kept.items() < snapshot(tmp_path).items()


def test_another_job_is_refused_and_changes_nothing(tmp_path):
    write(records(), tmp_path)
    before = snapshot(tmp_path)
    for pipe, options, words in [
        (records(101), {}, "samples=100, and this one 101"),
        (records(keep=lambda index: index > 0), {}, "an operator or one of its arguments"),
        (records(seed=1), {}, "seed=0"),
        (records(shuffle_seed=1), {}, "shuffle_seed=0"),
        (records(), {"format": "webdataset"}, "file_format='parquet'"),
        (records(), {"shapes": {"id": (1,)}}, "options="),
        (table({"id": [1], "data": [b""]}), {}, "columns="),
    ]:
        with pytest.raises(WriteError, match=f"another job: .*{words}.*overwrite=True"):
            write(pipe, tmp_path, **options)
    assert snapshot(tmp_path) == before


def test_a_pipeline_with_no_seed_goes_on_with_the_first_runs(tmp_path):
    def graph():
        return {"id": numbers(50, random_shuffle=True), "draw": fn.random.uniform()}

    first = write(pipeline_def(graph)(batch_size=4, executor="local"), tmp_path, writers=3)
    whole = pq.read_table(tmp_path)
    (tmp_path / first.files[1]).unlink()
    write(pipeline_def(graph)(batch_size=4, executor="local"), tmp_path)
    assert pq.read_table(tmp_path).equals(whole)


def test_overwriting_removes_only_what_raypipe_wrote(tmp_path):
    for name in "notes.txt", ".hidden", "mine/part-0.parquet", "_raypipe_work/mine.draft":
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("mine")
    mine = snapshot(tmp_path)
    with pytest.raises(WriteError, match=r"holds 3 file.*'notes.txt'.*overwrite=True"):
        write(records(), tmp_path)
    assert snapshot(tmp_path) == mine
    first = write(records(), tmp_path, overwrite=True)
    assert write(records(), tmp_path) == first  # a job that began beside them goes on beside them
    second = write(records(30), tmp_path, "webdataset", overwrite=True)
    assert stored_ids(tmp_path) == list(range(30))
    after = snapshot(tmp_path)
    assert mine.items() < after.items()
    assert {Path(path).name for path in after.keys() - mine.keys()} == {MANIFEST, *second.files}


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize("damage", ["edited file", "no manifest", "cut manifest", "newer manifest", "stray name"])
def test_files_that_cannot_be_vouched_for_are_left_alone(tmp_path, damage, overwrite):
    folder = tmp_path / "out"
    name, manifest = write(records(), folder).files[0], folder / MANIFEST
    shutil.copy(folder / name, tmp_path / name)
    text = manifest.read_text()
    {
        "edited file": lambda: (folder / name).write_text("mine"),
        "no manifest": manifest.unlink,
        "cut manifest": lambda: manifest.write_text(text[:50]),
        "newer manifest": lambda: manifest.write_text(text.replace('"version": 1', '"version": 2')),
        "stray name": lambda: manifest.write_text(text.replace(name, f"../{name}")),
    }[damage]()
    before = snapshot(tmp_path)
    with pytest.raises(WriteError, match=r"did not write|has touched none"):
        write(records(), folder, overwrite=overwrite)
    assert snapshot(tmp_path) == before


def test_a_job_does_not_overwrite_its_own_input(tmp_path):
    write(records(), tmp_path / "out")
    (tmp_path / "link").symlink_to(tmp_path / "out")
    before = snapshot(tmp_path / "out")
    for graph in [
        lambda: {"id": fn.readers.parquet(tmp_path / "out", columns=["id", "bin"])[0]},
        lambda: {"id": fn.readers.parquet(f"{tmp_path}/link/*.parquet", columns=["id", "bin"])[0]},
        lambda: {"id": fn.readers.mix(*(fn.readers.parquet(tmp_path, columns=["id", "bin"]) for _ in "ab"))[0]},
    ]:
        with pytest.raises(WriteError, match="overwrite=True would remove"):
            write(pipeline_def(graph)(batch_size=2, executor="local"), tmp_path / "out", overwrite=True)
    assert snapshot(tmp_path / "out") == before


def golden_job(folder):
    @pipeline_def(batch_size=4, seed=7, executor="local", on_error="skip")
    def graph():
        index = fn.readers.dataset(range(12))
        fn.filter(index < 8)
        return {"cls": fn.python_function(index, function=lambda i: {}["five"] if i == 5 else i)}

    return write(graph(), folder, "webdataset", writers=3)


def test_the_manifest_keeps_its_format(tmp_path):
    written = golden_job(tmp_path)
    assert re.sub(r'\\n  .*"', '"', (tmp_path / MANIFEST).read_text()) == GOLDEN.read_text()  # less this file's line
    shutil.copy(GOLDEN, tmp_path / MANIFEST)
    before = snapshot(tmp_path)
    assert golden_job(tmp_path).files == written.files
    assert snapshot(tmp_path) == before


# Bad samples, progress and misuse


def fussy(index):
    return noise(index) if index[0] % 30 != 29 else 1 / 0


def test_bad_samples_are_counted_over_every_run_of_the_job(tmp_path, executor):
    with pytest.raises(OperatorError, match="ZeroDivisionError"):
        write(records(function=fussy, executor=executor), tmp_path)
    assert stored_ids(tmp_path) == list(range(20))
    with (
        pytest.warns(BadSampleWarning, match="Left out") as caught,
        pytest.raises(OperatorError, match="max_errors=2"),
    ):
        write(records(function=fussy, on_error="skip", max_errors=2), tmp_path)
    assert caught[0].filename == write.__code__.co_filename
    written = write(records(function=fussy, on_error="skip", executor=executor), tmp_path)
    assert [bad.position for bad in written.bad_samples] == [29, 59, 89]
    assert stored_ids(tmp_path) == [index for index in range(100) if index % 30 != 29]
    assert len(json.loads((tmp_path / MANIFEST).read_text())["parts"][1]["bad_samples"]) == 1


def test_progress_and_printed_text_are_shown(tmp_path, capsys):
    def keep(index):
        debug.print_tensor_size_op(index, "index")
        return True

    write(records(function=fussy, keep=keep, on_error="skip"), tmp_path, progress=True)
    printed, bar = capsys.readouterr()
    assert re.search(r"100/100 [\d,]+ samples/s 0:00:00 left, 3 bad", bar)
    assert printed.count("-----index-----") == 13


def test_misuse_is_explained_before_anything_is_written(tmp_path):
    def pipe(graph):
        return pipeline_def(graph)(batch_size=2, executor="local")

    for made, options, words in [
        (pipe(lambda: numbers(4)), {}, "returns a dict"),
        (pipe(lambda: {1: numbers(4)}), {}, "returns a dict"),
        (pipe(lambda: {"a": fn.external_source([[1, 2]])}), {}, r"fn\.readers\.dataset"),
        (pipe(lambda: {"a": numbers(4, num_shards=2)}), {}, "whole data set"),
        (records(on_error="replace"), {}, "twice"),
        (records(debug=True), {}, "debug=True"),
        (records(), {"shapes": {"ids": ()}}, "Did you mean 'id'"),
        (records(), {"shapes": {"id": 3}}, "tuple of whole numbers"),
        (records(), {"compression": "zip"}, "is one of"),
        (records(), {"target_file_bytes": 0}, "from 1"),
    ]:
        with pytest.raises(ValueError, match=words):
            write(made, tmp_path / "out", **options)
    assert not list(tmp_path.iterdir())
    (tmp_path / "out").write_text("mine")
    with pytest.raises(WriteError, match="is a file"):
        write(records(), tmp_path / "out", overwrite=True)


def test_memory_does_not_grow_with_the_data(tmp_path):
    script = """
        import resource, sys
        from raypipe import fn, pipeline_def

        @pipeline_def(batch_size=32, executor="local", prefetch_bytes=8 << 20)
        def graph(count):
            return {"bin": fn.python_function(fn.readers.dataset(range(count)), function=lambda _: bytes(50_000))}

        for count in 1_500, 15_000:
            graph(count).write_parquet(f"{sys.argv[1]}/{count}", progress=False)
            print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10)
    """
    small, large = map(int, run_script(script, tmp_path).split())
    assert large < small + 100  # MiB, of 640 more that passed through
