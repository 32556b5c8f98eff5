"""A cache changes no byte, skips the work above it, and never gives what is out of date."""

import errno
import gc
import os
import shutil
import signal
import subprocess
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import psutil
import pytest
import stored_data
from helpers import MEAN, STD, decoder_device, eventually, numbers, photo, save, stream_bytes
from hypothesis import given
from hypothesis import strategies as st

from raypipe import AttrScope, Pipeline, fn, pipeline_def
from raypipe.errors import GraphError, OperatorError


@pytest.fixture(autouse=True)
def _settled(photos):
    settle()


def settle():
    """Files that have only just been written are not cached."""
    time.sleep(0.03)


def unchanged(*nodes, **_):
    return nodes[0] if len(nodes) == 1 else nodes


@pipeline_def(batch_size=5, seed=3, executor="local", prefetch_queue_depth=1)
def training(root, cache=fn.cache, decoder="cpu", size=40, path=None, max_bytes=None):
    files, labels = fn.readers.file(file_root=root, random_shuffle=True)
    images = fn.resize(fn.decoders.image(files, device=decoder), resize_shorter=size)
    images = fn.random_resized_crop(cache(images, path=path, max_bytes=max_bytes), size=[16, 24])
    return fn.crop_mirror_normalize(images, mean=MEAN, std=STD, mirror=fn.random.coin_flip()), labels


def epochs(pipe, count=3):
    """An iterator for each, so that none reads ahead into the next before this one's samples are kept."""
    streams = []
    for epoch in range(count):
        with pipe.iterator(num_epochs=epoch + 1) as iterator:
            iterator.set_epoch(epoch)
            streams.append(stream_bytes(iterator))
    return streams


def samples_through(pipe, name):
    return sum(step.samples for stage in pipe.stats().stages for step in stage.steps if name in step.name)


def folder_bytes(folder):
    return sum(path.stat().st_size for path in folder.iterdir())


def deterministic(function):
    function.random = False
    return function


@pytest.mark.parametrize("fuse", [True, False])
@pytest.mark.parametrize("on_disk", [False, True])
def test_later_epochs_skip_reading_and_decoding(photos, tmp_path, executor, on_disk, fuse):
    pipe = training(photos, path=tmp_path if on_disk else None, executor=executor, fuse=fuse)
    assert epochs(pipe) == epochs(training(photos, unchanged))
    assert samples_through(pipe, "readers.file") == samples_through(pipe, "decoders.image") == 22
    assert samples_through(pipe, "random_resized_crop") == 66
    assert "fn.readers.file, if not cached" in pipe.explain()
    pipe.close()


@pytest.mark.parametrize("max_bytes", [None, 70_000])
def test_on_either_device(photos, device, max_bytes):
    pipe = training(photos, decoder=decoder_device(device), max_bytes=max_bytes)
    assert epochs(pipe) == epochs(training(photos, unchanged, decoder_device(device)))
    decoded = samples_through(pipe, "decoders.image")
    assert decoded == 22 if max_bytes is None else 22 < decoded < 66
    pipe.close()


@given(st.integers(1, 9), st.integers(300, 250_000), st.booleans(), st.sampled_from(["partial", "fill"]))
def test_any_budget_gives_the_same_stream(photos, tmp_path_factory, batch_size, max_bytes, on_disk, policy):
    folder = tmp_path_factory.mktemp("cache")
    cached = training(photos, path=folder if on_disk else None, max_bytes=max_bytes, batch_size=batch_size)
    pipes = cached, training(photos, unchanged, batch_size=batch_size)
    first, second = ([*map(stream_bytes, pipe.iterator(1, 2, 3, policy).epochs())] for pipe in pipes)
    cached.close()
    assert first == second
    assert folder_bytes(folder) <= max_bytes


def below(images):
    return [
        images,
        images * 0.5,
        images[3:, ::2],
        images.shape(),
        fn.cast(images, dtype=np.float16),
        fn.crop(images, crop=[9, 9]),
        fn.crop(images, crop=[300, 9], out_of_bounds_policy="pad"),
        fn.flip(images),
        fn.rotate(images, angle=10),
        fn.reductions.mean(images),
        fn.reshape(images, shape=[-1]),
        fn.python_function(images, function=lambda image: np.add(image, 1, out=image)),
    ]


def test_any_operator_can_follow_and_none_can_change_the_cache(photos):
    def graph(cache):
        return below(cache(fn.decoders.image(fn.readers.file(file_root=photos)[0])))

    pipe, plain = (pipeline_def(graph)(cache, batch_size=6, executor="local") for cache in (fn.cache, unchanged))
    for _ in range(2):
        for step in pipe:
            step[0].at(0)[:] = 0
    assert epochs(pipe, 1) == epochs(plain, 1)
    pipe.close()


def branches_above(cache, files, labels):
    images = fn.decoders.image(files)
    if labels == 1:
        images = fn.flip(images)
    return cache(images), labels


def branch_shared_with_the_rest(cache, files, labels):
    images = fn.decoders.image(files)
    if labels == 1:
        images, labels = fn.flip(images), labels + 7
    return cache(fn.resize(images, size=[8, 8])), labels


def branches_below(cache, files, labels):
    images = cache(fn.decoders.image(files))
    if fn.random.coin_flip():
        images = fn.flip(images)
    return images


def filter_between(cache, files, labels):
    fn.filter(labels != 1)
    return cache(fn.decoders.image(files)), labels


def several_inputs(cache, files, labels):
    images = fn.decoders.image(files)
    return *cache(fn.resize(images, size=[8, 8]), fn.reductions.mean(images), labels), fn.peek_image_shape(files)


def several_caches(cache, files, labels):
    return cache(fn.flip(cache(fn.decoders.image(files)))), cache(labels * 2.5), labels


def input_also_returned(cache, files, labels):
    images = fn.decoders.image(files)
    return images, cache(images), cache(files)


GRAPHS = [
    *(branches_above, branch_shared_with_the_rest, branches_below),
    *(filter_between, several_inputs, several_caches, input_also_returned),
]


@pytest.mark.parametrize("max_bytes", [None, 200_000])
@pytest.mark.parametrize("graph", GRAPHS)
def test_graphs_of_other_shapes(photos, graph, max_bytes):
    @pipeline_def(batch_size=4, seed=1, executor="local", enable_conditionals=True)
    def define(cache):
        files, labels = fn.readers.file(file_root=photos, random_shuffle=True)
        return graph(lambda *nodes: cache(*nodes, max_bytes=max_bytes), files, labels)

    pipe = define(fn.cache)
    assert epochs(pipe) == epochs(define(unchanged))
    pipe.close()


@pytest.mark.parametrize("kind", ["parquet", "jsonl", "tar", "tfrecord.gz"])
def test_stored_formats_and_their_changes(tmp_path, kind):
    def pipeline(cache):
        def graph():
            text = stored_data.node(kind, tmp_path / "data", random_shuffle=True)
            return cache(text, path=tmp_path / "cache")

        return stored_data.reading(graph, 4)

    for filling in (0, 10):
        stored_data.write(kind, tmp_path / "data", [6, 7], filling)
        pipe = pipeline(fn.cache)
        assert epochs(pipe) == epochs(pipeline(unchanged))
        assert samples_through(pipe, "fn.readers") == 13


def test_a_mix_and_two_readers(photos):
    def graph(cache):
        sources = (fn.readers.file(file_root=photos / name)[0] for name in ("class0", "class1"))
        return cache(fn.decoders.image(fn.readers.mix(*sources, weights=[3, 1], random_shuffle=True)))

    def paired(cache):
        return cache(fn.cat(fn.readers.file(file_root=photos)[1], numbers(22)))

    for define, name, count in (graph, "fn.decoders.image", 15), (paired, "fn.cat", 22):
        pipe, plain = (stored_data.reading(lambda c=cache, d=define: d(c), 1) for cache in (fn.cache, unchanged))
        assert epochs(pipe, 4) == epochs(plain, 4)
        assert count <= samples_through(pipe, name) < 2 * count
        pipe.close()


def test_a_disk_cache_outlives_its_process_but_not_its_graph(photos, tmp_path):
    epochs(training(photos, path=tmp_path), 1)
    again, resized = training(photos, path=tmp_path, batch_size=7), training(photos, size=41, path=tmp_path)
    assert epochs(again, 1) == epochs(training(photos, unchanged, batch_size=7), 1)
    assert epochs(resized, 1) == epochs(training(photos, unchanged, size=41), 1)
    assert [samples_through(pipe, "decoders.image") for pipe in (again, resized)] == [0, 22]


@pytest.mark.parametrize("on_disk", [False, True])
def test_a_rewritten_file_is_read_again(tmp_path, on_disk):
    paths = [save(photo(50, 50, seed), tmp_path / "data" / "class" / f"{seed}.bmp", "BMP") for seed in range(6)]
    settle()
    pipe, before = training(tmp_path / "data", path=tmp_path / "cache" if on_disk else None), paths[2].stat()
    first = epochs(pipe, 1)
    save(photo(50, 50, 99), paths[2], "BMP")
    os.utime(paths[2], ns=(before.st_atime_ns, before.st_mtime_ns))  # the same size and time, as after `rsync -t`
    settle()
    assert first != epochs(pipe, 1) == epochs(training(tmp_path / "data", unchanged), 1)
    assert samples_through(pipe, "decoders.image") == 7
    paths[3].unlink()
    with pytest.raises(OperatorError, match=r"3\.bmp: the file cannot be read"):
        epochs(pipe, 1)
    pipe.close()


def test_a_cache_that_is_mostly_stale_begins_anew(photos, tmp_path):
    root, options = shutil.copytree(photos, tmp_path / "data"), {"path": tmp_path / "cache", "max_bytes": 200_000}
    for _ in range(2):
        for path in root.glob("*/*"):
            path.touch()
        settle()
        epochs(pipe := training(root, **options), 1)
        pipe.close()
    epochs(pipe := training(root, **options), 2)
    assert samples_through(pipe, "decoders.image") == 22


def test_object_storage_is_asked_but_not_read_again(photos, s3):
    root = s3.uri(bucket := s3.upload(photos))
    time.sleep(2.05)  # its times are whole seconds
    pipe = training(root)
    assert epochs(pipe, 2) == epochs(training(photos, unchanged), 2)
    assert s3.downloads == 22
    with s3.filesystem.open_output_stream(f"{bucket}/class0/00.jpg") as file:
        file.write((photos / "class1" / "01.jpg").read_bytes())
    assert epochs(training(photos, unchanged), 1) != epochs(pipe, 1) == epochs(training(root, unchanged), 1)
    pipe.close()


def test_python_code_needs_a_version_on_disk(tmp_path):
    @pipeline_def(batch_size=3, executor="local")
    def scaled(factor, path=None, version=None):
        return fn.cache(
            fn.python_function(numbers(3), function=deterministic(lambda x: x * factor)), path=path, version=version
        )

    def values(pipe):
        return pipe.run()[0].as_array().ravel().tolist()

    with pytest.raises(GraphError, match=r"fn\.python_function.*version="):
        scaled(2, path=tmp_path)
    pipes = [scaled(2), scaled(3), *(scaled(n, path=tmp_path, version=v) for n, v in [(2, 1), (3, 1), (3, 2)])]
    assert [values(pipe)[2] for pipe in pipes] == [4, 6, 4, 4, 6]


class Augmenting(list):
    pass


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (lambda: fn.cache(numbers(4) + fn.random.uniform()), r"below fn\.random\.uniform, which is random"),
        (lambda: fn.cache(fn.decoders.image_random_crop(numbers(4))), r"fn\.decoders\.image_random_crop"),
        (lambda: fn.cache(fn.python_function(numbers(4), function=abs)), r"fn\.python_function.*random = False"),
        (lambda: fn.cache(fn.readers.dataset(Augmenting([1]))), r"fn\.readers\.dataset.*random = False"),
        (lambda: fn.cache(fn.pad(numbers(4))), r"fn\.pad, whose results depend on the other samples"),
        (lambda: fn.cache(fn.external_source([[np.zeros(1)]])), r"fn\.external_source, whose samples may differ"),
        (lambda: fn.cache(3), "no reader"),
        (lambda: fn.cache(numbers(4), max_bytes="1 GB"), "`max_bytes`"),
        (lambda: fn.cache(numbers(4), path="s3://bucket/cache"), "own disk"),
    ],
)
def test_what_cannot_be_cached(graph, message):
    with pytest.raises(GraphError, match=message):
        pipeline_def(graph)(batch_size=1)


def test_not_inside_a_branch():
    @pipeline_def(batch_size=1, enable_conditionals=True)
    def define():
        values = numbers(4)
        if values:
            values = fn.cache(values)
        return values

    with pytest.raises(GraphError, match="inside a branch"):
        define()


def test_a_budget_below_the_index_is_refused(photos):
    with pytest.raises(OperatorError, match="the index of 22 samples takes"):
        training(photos, max_bytes=100, size=11).run()


@pytest.mark.parametrize("on_error", ["skip", "replace"])
def test_bad_samples_are_named_in_every_epoch(photos, tmp_path, on_error):
    root = shutil.copytree(photos, tmp_path / "data")
    (root / "class1" / "04.jpg").write_bytes(b"no image")
    settle()
    shards = [training(root, cache, on_error=on_error).iterator(num_epochs=3) for cache in (fn.cache, unchanged)]
    with warnings.catch_warnings(action="ignore"):
        first, second = ([*map(stream_bytes, shard.epochs())] for shard in shards)
    assert first == second
    assert [(bad.epoch, Path(bad.name).name) for bad in shards[0].bad_samples] == [(n, "04.jpg") for n in range(3)]


def test_checkpoints_graphs_and_debug_mode(photos, tmp_path):
    pipe, plain = training(photos, path=tmp_path), training(photos, unchanged)
    plain.run()
    resumed = Pipeline.deserialize(pipe.serialize(), checkpoint=plain.checkpoint(), executor="local")
    assert stream_bytes([resumed.run()]) == stream_bytes([plain.run()])
    assert epochs(training(photos, debug=True), 1) == epochs(plain, 1)


@given(st.data())
def test_a_damaged_file_only_costs_time(photos, tmp_path_factory, data):
    folder = tmp_path_factory.mktemp("cache")
    expected = epochs(pipe := training(photos, size=6, path=folder, batch_size=22), 1)
    pipe.close()
    (path,) = folder.glob("*.cache")
    contents = bytearray(path.read_bytes())
    start = data.draw(st.one_of(st.integers(0, 300), st.integers(0, len(contents))))
    damage = data.draw(st.one_of(st.none(), st.binary(min_size=1, max_size=9), st.just(bytes(600))))
    contents[start : None if damage is None else start + len(damage)] = damage or b""
    path.write_bytes(contents)
    pipe = training(photos, size=6, path=folder, batch_size=22)
    assert epochs(pipe, 2)[:1] == expected
    assert samples_through(pipe, "decoders.image") <= 22
    pipe.close()


def test_a_full_disk_only_costs_time(photos, tmp_path, monkeypatch):
    pwrite = os.pwrite

    def write_until_full(descriptor, data, at):
        if at >= 50_000:
            raise OSError(errno.ENOSPC, "No space left on device")
        return pwrite(descriptor, data[: 50_000 - at], at)

    monkeypatch.setattr(os, "pwrite", write_until_full)
    assert epochs(training(photos, path=tmp_path)) == epochs(training(photos, unchanged))


def test_unused_caches_make_way_and_nothing_else_does(photos, tmp_path):
    (tmp_path / "notes.cache").write_bytes(b"")
    pipes = [training(photos, size=size, path=tmp_path, max_bytes=200_000) for size in (40, 39, 38)]
    epochs(pipes[0], 1), epochs(pipes[1], 2), epochs(pipes[0], 1)
    assert samples_through(pipes[0], "decoders.image") == 22 < samples_through(pipes[1], "decoders.image")
    pipes[0].close(), pipes[1].close()
    epochs(pipes[2], 2)
    assert samples_through(pipes[2], "decoders.image") == 22
    assert folder_bytes(tmp_path) <= 200_000
    assert (tmp_path / "notes.cache").exists()


def holders():
    def holds(process):
        try:
            return any("memfd:raypipe-" in os.readlink(link) for link in Path(f"/proc/{process.pid}/fd").iterdir())
        except OSError:
            return False

    return {process.pid for process in [psutil.Process(), *psutil.Process().children(True)] if holds(process)}


def test_replicas_share_memory_survive_a_kill_and_free_it(photos, cluster):
    @pipeline_def(batch_size=2, seed=3)
    def define(cache):
        files, _ = fn.readers.file(file_root=photos, random_shuffle=True)
        with AttrScope(stage="decode", replicas=2):
            images = fn.decoders.image(files)
        return cache(images)

    others, pipe, expected = holders(), define(fn.cache, executor="ray"), epochs(define(unchanged, executor="local"))
    eventually(lambda: epochs(pipe) == expected and len(holders() - others) == 2)
    assert samples_through(pipe, "decoders.image") == 22
    os.kill(min(holders() - others), signal.SIGKILL)
    assert epochs(pipe) == expected
    assert samples_through(pipe, "decoders.image") <= 22
    pipe.close()
    eventually(lambda: holders() <= others)


def test_processes_that_build_one_graph_share_memory_until_the_last_is_gone(photos):
    script = f"import test_cache as t; t.epochs(p := t.training({str(photos)!r}, size=33), 1); print(); input()"
    with subprocess.Popen([sys.executable, "-uc", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        epochs(first := training(photos, size=33), 1)
        other.kill()
    epochs(first, 1)
    assert samples_through(first, "decoders.image") == 0
    first.close()
    gc.collect()
    epochs(second := training(photos, size=33), 1)
    assert samples_through(second, "decoders.image") == 22
    second.close()
