"""What every format shares: order, shards, checkpoints, indexes and storage."""

import os
import shutil

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import run_script
from hypothesis import given
from hypothesis import strategies as st
from stored_data import KINDS, all_numbers, node, numbers_in, reading, write

from raypipe import Pipeline, fn
from raypipe.errors import CheckpointError, GraphError, OperatorError
from raypipe.formats import indexes, retry
from raypipe.sampling.blocks import Blocks
from raypipe.sampling.order import Order

every_kind = pytest.mark.parametrize("kind", KINDS)


@given(
    st.lists(st.tuples(st.integers(1, 40), st.integers(0, 300)), min_size=1, max_size=12),
    st.integers(1, 500),
    st.integers(0, 9),
)
def test_a_block_order_is_a_permutation_that_finishes_each_window_in_turn(blocks, window_bytes, seed):
    rows, sizes = np.array(blocks).T
    order = Order(int(rows.sum()), 2, True, Blocks(rows, sizes, window_bytes))
    keys = order.keys(np.arange(len(order)), seed, 3)
    assert sorted(keys) == list(range(len(order)))
    windows = order.layout(seed, 3, 0).window[order.blocks.piece_of(keys[: order.size])]
    assert (np.diff(windows) >= 0).all()


@pytest.mark.parametrize("size", [5, 100, 70_000])
def test_a_window_is_mixed_evenly(size):
    order, bins = Order(size, 1, True, Blocks(np.array([size]), np.array([1]), 9)), 5
    pairs = np.array([order.keys(np.arange(2), 0, epoch) for epoch in range(4000)]) * bins // size
    counts = np.bincount(pairs @ [bins, 1], minlength=bins**2)
    counts = counts[counts > 0]  # with one sample in a bin, it cannot come twice
    assert len(counts) >= 20
    assert ((counts - counts.mean()) ** 2 / counts.mean()).sum() < 60  # chi-squared


@every_kind
@pytest.mark.parametrize("window_bytes", [300, 1 << 20])
def test_each_sample_once_in_equal_steps_and_resumable(kind, window_bytes, tmp_path):
    write(kind, tmp_path, [50, 0, 3, 120, 17], filling=10)

    def pipe(**arguments):
        return reading(lambda: node(kind, tmp_path, window_bytes=window_bytes, **arguments), 16, num_threads=3)

    assert all_numbers(pipe()) == list(range(190))
    shards = pipe(random_shuffle=True).shards(4)
    epochs = [[list(shard) for shard in shards] for _ in range(2)]
    assert {len(steps) for epoch in epochs for steps in epoch} == {3}
    assert all(numbers_in(batch) == batch.indices.tolist() for steps in epochs[0] for (batch,) in steps)
    first, second = ([number for steps in epoch for number in all_numbers(steps)] for epoch in epochs)
    assert first != second
    assert sorted(first) == sorted(second) == list(range(190))
    seen = [number for shard in shards for number in numbers_in(next(shard)[0])]
    for shard in pipe(random_shuffle=True).shards(3):
        shard.load_state_dict(shards[0].state_dict())
        seen += all_numbers(shard)
    assert sorted(seen) == list(range(190))


@every_kind
def test_one_block_or_too_few_samples_for_the_shards(kind, tmp_path):
    for count, padding in (9, [0, 0, 0, 0]), (3, [1, 0, 0, 0]):
        folder = write(kind, tmp_path / str(count), [count])
        steps = [list(shard) for shard in reading(lambda f=folder: node(kind, f), 4).shards(4)]
        assert [batch.padding for ((batch,),) in steps] == padding
        assert sorted(all_numbers(step for (step,) in steps)[sum(padding) :]) == list(range(count))
    with pytest.raises(GraphError, match=f"no samples in {tmp_path}/none"):
        reading(lambda: node(kind, write(kind, tmp_path / "none", [0]))).build()


@every_kind
def test_data_that_is_stored_class_by_class_is_mixed(kind, tmp_path):
    write(kind, tmp_path, [1000 if kind == "parquet" else 200] * 20)
    pipes = [reading(lambda: node(kind, tmp_path, random_shuffle=True), 256, seed=seed).iterator() for seed in (0, 1)]
    pipes[0].set_epoch(1)
    one, other = (np.array(numbers_in(next(iter(pipe))[0])) for pipe in pipes)
    assert len(set(one // (1000 if kind == "parquet" else 200))) >= 18
    assert (one != other).any()


@pytest.mark.parametrize("kind", ["parquet", "tar", "tfrecord.gz"])
def test_actors_give_the_same_stream(kind, tmp_path, cluster):
    write(kind, tmp_path, [30] * 6, filling=20)
    pipes = [
        reading(lambda: node(kind, tmp_path, random_shuffle=True, window_bytes=2000), 7, executor=executor)
        for executor in ("local", "ray")
    ]
    local, remote = ([all_numbers(shard) for shard in pipe.shards(2)] for pipe in pipes)
    assert local == remote


@pytest.mark.parametrize("kind", ["parquet", "csv", "tar.gz"])
def test_padding_and_stand_ins_come_from_other_windows(kind, tmp_path):
    write(kind, tmp_path, [20] * 5, filling=20)

    def graph():
        text = node(kind, tmp_path, random_shuffle=True, window_bytes=500)
        return text, fn.python_function(text, function=lambda text: 1 // (len(text) - 23))

    with pytest.warns(match="ZeroDivision"):
        steps = list(reading(graph, 16, on_error="replace").iterator(last_batch_policy="fill"))
    assert [len(text) for text, _ in steps] == [16] * 7
    assert all(numbers_in(text) == text.indices.tolist() for text, _ in steps)
    assert set(all_numbers(steps)) == set(range(10, 100))


def test_a_block_reader_sets_the_order_for_the_readers_beside_it(tmp_path):
    write("parquet", tmp_path, [10] * 4)

    def graph():
        beside = fn.readers.dataset(range(40), random_shuffle=True)
        return node("parquet", tmp_path, random_shuffle=True, window_bytes=100), beside

    text, beside = reading(graph, 40).run()
    assert numbers_in(text) == beside.as_array().tolist() != list(range(40))
    assert len({number // 10 for number in numbers_in(text)[:10]}) < 4


def test_paths_patterns_and_clutter(tmp_path):
    folder = write("csv", tmp_path / "set [1]", [1] * 12)
    for name in "_SUCCESS.csv", "._000.csv", ".ipynb_checkpoints/000.csv", "README.md":
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text("junk")
    for path, expected in [
        (folder, range(12)),
        (f"{folder}/*.csv", range(12)),
        (f"file://{tmp_path}/**/01?.csv", [10, 11]),
        (f"{folder}/{{008..010}}.csv", [8, 9, 10]),
        (f"{folder}/0{{11,02}}.csv", [11, 2]),
        ([folder / "003.csv", folder / "001.csv"], [3, 1]),
    ]:
        assert all_numbers(reading(lambda path=path: node("csv", path))) == list(expected)
    for path, named in (f"{folder}/{{010..012}}.csv", "012.csv"), (f"{folder}/*.tsv", "tsv"), ([], "no path"):
        with pytest.raises(GraphError, match=named):
            reading(lambda path=path: node("csv", path)).build()


@every_kind
def test_checkpoints_and_graphs_follow_the_data_not_its_place(kind, tmp_path):
    def pipe(name):
        return reading(lambda: node(kind, tmp_path / name, random_shuffle=True), 4)

    write(kind, tmp_path / "a", [5, 6])
    state = pipe("a").iterator().state_dict()
    assert all_numbers(Pipeline.deserialize(pipe("a").serialize(), executor="local")) == all_numbers(pipe("a"))
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    pipe("b").iterator().load_state_dict(state)
    write(kind, tmp_path / "b", [5, 6], filling=2)
    with pytest.raises(CheckpointError, match="another data set"):
        pipe("b").iterator().load_state_dict(state)


def test_an_index_is_kept_outside_the_data_and_checked_against_the_file(tmp_path, monkeypatch):
    monkeypatch.setenv("RAYPIPE_CACHE", str(tmp_path / "cache"))
    folder, built, build = write("tar", tmp_path / "data", [3, 3]), [], indexes._build
    monkeypatch.setattr(indexes, "_build", lambda indexer, file: built.append(file.path) or build(indexer, file))

    def read():
        built.clear()
        return all_numbers(reading(lambda: node("tar", folder))), len(built)

    assert [read(), read()] == [(list(range(6)), 2), (list(range(6)), 0)]
    assert sorted(os.listdir(folder)) == ["000.tar", "001.tar"]
    before = os.stat(folder / "001.tar")
    shutil.copy(write("tar", tmp_path / "other", [3, 4]) / "001.tar", folder)
    os.utime(folder / "001.tar", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert os.path.getsize(folder / "001.tar") == before.st_size
    assert read() == (list(range(7)), 1)
    for path in (tmp_path / "cache").rglob("*.npz"):
        path.write_bytes(path.read_bytes()[:300])
    assert read() == (list(range(7)), 2)


@every_kind
def test_a_file_that_changes_under_a_pipeline_is_an_error(kind, tmp_path):
    pipe = reading(lambda: node(kind, write(kind, tmp_path, [30])), on_error="skip")
    pipe.build()
    write(kind, tmp_path, [60], filling=8)
    with pytest.raises(OperatorError, match="has changed since"):
        pipe.run()


@every_kind
def test_s3_that_is_slow_and_fails(kind, tmp_path, s3, monkeypatch):
    monkeypatch.setattr(retry, "_PAUSES", (0.01,) * 6)
    bucket = s3.upload(write(kind, tmp_path, [6] * 8, filling=50))
    s3.reset(delay=0.05, failures=0.3)
    remote = reading(lambda: node(kind, bucket, filesystem=s3.filesystem, random_shuffle=True), 16)
    assert all_numbers(remote) == all_numbers(reading(lambda: node(kind, tmp_path, random_shuffle=True), 16))
    assert s3.failed
    assert s3.most_at_once > 1


def test_storage_that_stays_down_is_never_a_bad_sample(tmp_path, s3, monkeypatch):
    monkeypatch.setattr(retry, "_PAUSES", (0.01,))
    bucket = s3.upload(write("tar", tmp_path, [4]))
    iterator = reading(lambda: node("tar", s3.uri(f"{bucket}/*.tar")), on_error="skip").iterator(num_epochs=1)
    s3.reset(failures=1)
    with pytest.raises(OperatorError, match="OSError"):
        next(iterator)
    s3.reset()
    assert numbers_in(next(iterator)[0]) == [0, 1, 2, 3]


def test_neighbouring_samples_share_a_request(tmp_path, s3):
    bucket = s3.upload(write("tar", tmp_path, [200], filling=1000))
    iterator = reading(lambda: node("tar", s3.uri(bucket)), 100).iterator(num_epochs=1)
    s3.reset()
    assert all_numbers(iterator) == list(range(200))
    assert s3.downloads == 2


def test_files_on_s3(tmp_path, s3, photos):
    shutil.copytree(photos, tmp_path, dirs_exist_ok=True)
    (tmp_path / "list.txt").write_text("class1/01.jpg 7\ngone.jpg 8\n")
    bucket = s3.upload(tmp_path)

    def read(on_error="raise", **arguments):
        ((files, labels),) = reading(lambda: fn.readers.file(**arguments), on_error=on_error)
        return files.to_arrow().to_pylist(), labels.as_array().ravel().tolist()

    expected, one = read(file_root=photos), (photos / "class1/01.jpg").read_bytes()
    assert read(file_root=s3.uri(bucket)) == read(file_root=bucket, filesystem=s3.filesystem) == expected
    assert read(files=s3.uri(f"{bucket}/*/*.jpg"))[0] == read(files="*/*.jpg", file_root=photos)[0] == expected[0]
    assert read(files=[s3.uri(f"{bucket}/class1/01.jpg")]) == ([one], [0])
    with pytest.warns(match="gone.jpg"):
        assert read("skip", file_list=s3.uri(f"{bucket}/list.txt")) == ([one], [7])


@every_kind
def test_any_fsspec_file_system(kind, tmp_path):
    memory = fsspec.filesystem("memory")
    memory.put(str(write(kind, tmp_path, [5, 5])), f"/{kind}", recursive=True)
    assert all_numbers(reading(lambda: node(kind, f"memory://{kind}"))) == list(range(10))
    assert all_numbers(reading(lambda: node(kind, f"/{kind}/*", filesystem=memory))) == list(range(10))


def test_a_stored_checkpoint_of_a_block_order_keeps_its_meaning():
    order = Order(12, 1, True, Blocks(np.array([2, 7, 3]), np.array([20, 70, 30]), 50))
    assert order.keys(np.arange(12), 5, 2).tolist() == [1, 11, 0, 9, 10, 5, 3, 4, 2, 8, 6, 7]


def test_a_row_group_over_2_gib_is_streamed(tmp_path):
    blobs, path = pa.array([bytes([i]) * (1 << 20) for i in range(20)]), tmp_path / "large.parquet"
    table = pa.concat_tables([pa.table({"spelt": blobs, "repeated": blobs.take([7] * 20)})] * 110)
    pq.write_table(table, path, use_dictionary=["repeated"], write_batch_size=1, dictionary_pagesize_limit=1 << 22)
    assert pq.read_metadata(path).num_row_groups == 1
    printed = run_script(
        """
        import sys
        import pyarrow as pa
        from stored_data import reading
        from raypipe import fn

        pipe, total = reading(lambda: fn.readers.parquet(sys.argv[1], random_shuffle=True, window_bytes=64 << 20), 8), 0
        for step in pipe.iterator(num_epochs=1):
            assert all(blob[-1] == i % 20 for blob, i in zip(step["spelt"], step["spelt"].indices))
            total += sum(len(blob) for blob in step["repeated"] if blob[0] == 7)
        print(total >> 20, pa.default_memory_pool().max_memory() >> 20)
        """,
        path,
    )
    megabytes, peak = map(int, printed.split())
    assert megabytes == 2200
    assert peak < 800, peak


def test_on_ray_the_work_after_a_reader_of_blocks_has_its_own_stage(tmp_path, cluster):
    def stages(kind, executor):
        path = write(kind, tmp_path / kind, [2])
        pipe = reading(lambda: fn.python_function(node(kind, path), function=len), executor=executor)
        return pipe.explain().count("\nstage ")

    assert [stages("csv", "ray"), stages("csv", "local"), stages("tar", "ray")] == [2, 1, 1]
