"""Kills, lost storage and rival runs. Whatever happens, the same call then gives every row once."""

import itertools
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pytest
from helpers import descendants, eventually
from pyarrow import fs
from writing import FORMATS, MANIFEST, Watched, noise, records, snapshot, stored_ids, write

from raypipe.errors import StallError, WriteError
from raypipe.writers import coordinator, writer

EVERY_ROW = list(range(100))


def finish_and_check(folder, format="parquet", count=100, **settings):
    """Whatever was visible was whole, and stays as it is."""
    visible, kept = stored_ids(folder), snapshot(folder, "part-*")
    assert len(set(visible)) == len(visible)
    written = write(records(count, **settings), folder, format)
    assert stored_ids(folder) == list(range(count))
    assert sorted(os.listdir(folder)) == [MANIFEST, *written.files]
    assert kept.items() <= snapshot(folder).items()
    return len(visible)


def is_first(marker):
    try:
        marker.touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


class Cut:
    """Storage that takes so many changes and then none, as if the process had died there."""

    def __init__(self, changes):
        self.left = itertools.count(changes, -1)

    def __call__(self, action, path):
        if action != "write" and next(self.left) <= 0:
            raise PermissionError("the storage is gone")


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_job_may_stop_before_any_change_to_storage(tmp_path, overwrite):
    visible = set()
    for changes in itertools.count():
        folder, storage = tmp_path / str(changes), Cut(changes)
        if overwrite:
            write(records(45), folder, target_file_bytes=25_000)
        try:
            write(records(45), folder, filesystem=Watched(storage), overwrite=overwrite)
        except (OSError, WriteError) as error:
            assert "the storage is gone" in str(error)
        visible.add(finish_and_check(folder, count=45, batch_size=1 + changes % 9))
        if next(storage.left) >= 0:
            break
    assert {0, 20, 45} <= visible


DRIVER = """
import os, signal, sys
from pyarrow import fs
from raypipe.formats.storage import resolve
from helpers import eventually
from writing import noise, records, write

folder, format, executor, driver = *sys.argv[1:], os.getpid()

def finished():
    filesystem, path = resolve(folder)
    return sum(info.base_name.startswith("part-") for info in filesystem.get_file_info(fs.FileSelector(path)))

def fatal(index):
    if index[0] == 160:
        eventually(lambda: finished() >= 2)
        os.kill(driver, signal.SIGKILL)
    return noise(index)

fatal.thread_safe = True
write(records(200, fatal, executor=executor, prefetch_bytes=1), folder, format, target_file_bytes=50_000)
"""


@pytest.mark.parametrize("format", FORMATS)
def test_the_driver_is_killed(tmp_path, executor, format, request):
    environment = dict(os.environ)
    if executor == "ray":
        environment["RAY_ADDRESS"] = request.getfixturevalue("cluster").get_runtime_context().gcs_address
    driver = subprocess.run([sys.executable, "-c", DRIVER, tmp_path, format, executor], env=environment, timeout=200)
    assert driver.returncode == -signal.SIGKILL
    assert 0 < finish_and_check(tmp_path, format, 200, executor=executor) <= 160
    eventually(lambda: not descendants("WriterActor"))


def die_mid_file(folder, driver, action, path):
    is_mid_file = os.getpid() != driver and action == "write" and os.path.getsize(path)
    if is_mid_file and list(folder.glob("out/part-*")) and is_first(folder / "writer"):
        os.kill(os.getpid(), signal.SIGKILL)


def die_once(folder, index):
    if index[0] == 30 and is_first(folder / "stage"):
        os.kill(os.getpid(), signal.SIGKILL)
    if index[0] == 70:  # so that there is still a file to write when one is visible
        eventually(lambda: list(folder.glob("out/part-*")), 120)
    return noise(index)


@pytest.mark.parametrize("format", FORMATS)
def test_a_writer_and_a_stage_are_killed_and_the_job_goes_on(tmp_path, cluster, format):
    pipe = records(function=partial(die_once, tmp_path), executor="ray", prefetch_bytes=1)
    storage = Watched(partial(die_mid_file, tmp_path, os.getpid()))
    written = write(pipe, tmp_path / "out", format, filesystem=storage)
    assert (tmp_path / "writer").exists() and (tmp_path / "stage").exists()
    assert stored_ids(tmp_path / "out") == EVERY_ROW
    assert sorted(os.listdir(tmp_path / "out")) == [MANIFEST, *written.files]


@pytest.mark.parametrize("failures", [3, 4])
def test_a_file_that_storage_fails_is_tried_again_but_not_for_ever(tmp_path, failures):
    left = list(range(failures))

    def flaky(action, path):
        if action == "write" and os.path.getsize(path) and left:
            raise OSError(f"try {left.pop()}")

    if failures == 3:
        write(records(), tmp_path, "webdataset", filesystem=Watched(flaky))
    else:
        with pytest.raises(WriteError, match=r"4 writers in a row .* OSError: try 0"):
            write(records(), tmp_path, "webdataset", filesystem=Watched(flaky))
    assert finish_and_check(tmp_path, "webdataset") == (100 if failures == 3 else 0)


@pytest.mark.parametrize("paused_at", ["write", "move"])
def test_a_run_that_was_taken_over_can_publish_nothing(tmp_path, paused_at):
    paused, go_on = threading.Event(), threading.Event()

    def pause(action, path):
        if action == paused_at and (path.endswith(".parquet") or (action == "write" and os.path.getsize(path))):
            paused.set()
            assert go_on.wait(120)

    with ThreadPoolExecutor(1) as thread:
        zombie = thread.submit(write, records(), tmp_path, filesystem=Watched(pause), target_file_bytes=33_000)
        assert paused.wait(120)
        try:
            write(records(), tmp_path)
            finished = snapshot(tmp_path)
        finally:
            go_on.set()
        with pytest.raises(WriteError, match="another run has taken the job over"):
            zombie.result()
    assert snapshot(tmp_path) == finished
    assert stored_ids(tmp_path) == EVERY_ROW


def test_a_move_that_ends_after_its_run_has_died_leaves_no_duplicate(tmp_path):
    late = {}

    def hold_back(action, path):
        if action == "move" and path.endswith(".parquet"):
            (draft,) = tmp_path.glob("_raypipe_work/*.draft")
            late[Path(path)] = draft.read_bytes()
            raise PermissionError("no answer")

    def arrive(index):
        for path in list(late):
            path.write_bytes(late.pop(path))
        return noise(index)

    with pytest.raises(OSError, match="no answer"):
        write(records(), tmp_path, filesystem=Watched(hold_back), target_file_bytes=1 << 20)
    assert late
    write(records(function=arrive), tmp_path)
    assert not late and stored_ids(tmp_path) == EVERY_ROW


def test_a_move_whose_answer_is_lost_counts_once(tmp_path):
    class Forgetful(Watched):
        def mv(self, source, target, **options):
            super().mv(source, target, **options)
            if target.endswith(".parquet"):
                raise OSError("timed out")

    write(records(), tmp_path, filesystem=Forgetful(lambda *_: None))
    assert stored_ids(tmp_path) == EVERY_ROW


@pytest.mark.parametrize("format", FORMATS)
def test_a_killed_job_goes_on_in_object_storage(tmp_path, s3, executor, format):
    folder = f"{s3.new_bucket()}/a job"
    driver = subprocess.run([sys.executable, "-c", DRIVER, s3.uri(folder), format, "local"], timeout=200)
    assert driver.returncode == -signal.SIGKILL

    def download(name):
        (tmp_path / name).mkdir()
        infos = s3.filesystem.get_file_info(fs.FileSelector(folder))
        for info in filter(lambda info: info.is_file, infos):
            (tmp_path / name / info.base_name).write_bytes(s3.filesystem.open_input_stream(info.path).read())
        return {info.base_name: info.mtime for info in infos}

    finished = {name: time for name, time in download("killed").items() if name.startswith("part-")}
    assert 0 < len(stored_ids(tmp_path / "killed")) <= 160
    written = write(records(200, executor=executor), folder, format, filesystem=s3.filesystem, target_file_bytes=50_000)
    found = download("finished")
    assert stored_ids(tmp_path / "finished") == list(range(200))
    assert sorted(found) == [MANIFEST, *written.files]
    assert finished.items() <= found.items() and len(finished) >= 2


def test_storage_that_hangs_is_an_error(tmp_path):
    over = threading.Event()
    records().run()  # so that compiling kernels cannot be the stall
    storage = Watched(lambda action, path: action == "write" and os.path.getsize(path) and over.wait(120))
    try:
        with pytest.raises(StallError, match="A writer has been stuck"):
            write(records(8, lambda _: 0, stall_timeout=3), tmp_path, filesystem=storage)
    finally:
        over.set()


def test_an_idle_writer_takes_over_half_of_what_another_has_left(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "_REPORT_SECONDS", 0)
    monkeypatch.setattr(coordinator, "_WORTH_SHARING_SECONDS", -1)
    counts = itertools.chain([1], itertools.repeat(3))  # as when nodes join
    monkeypatch.setattr(coordinator, "_RECOUNT_SECONDS", 0)
    monkeypatch.setattr("raypipe.writers.job.default_writers", lambda _: next(counts))
    assert len(write(records(), tmp_path, target_file_bytes=1 << 20).files) >= 3
    assert stored_ids(tmp_path) == EVERY_ROW


def test_slow_work_is_committed_even_if_no_file_fills(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "_LONGEST_FILE_SECONDS", 0)
    written = write(records(keep=lambda index: index % 50 == 0), tmp_path)
    assert (len(written.parts), len(written.files), stored_ids(tmp_path)) == (13, 2, [0, 50])
