import contextlib
import errno
import gc
import os
import signal
import subprocess
import sys
import threading
import time
import weakref
from pathlib import Path

import numpy as np
import psutil
import pytest
from helpers import command_lines, counting, encode, epoch_ids, eventually, ids, numbers, photo, run_script

from raypipe import AttrScope, fn, pipeline_def
from raypipe.errors import BadSampleWarning, OperatorError, StallError
from raypipe.runtime.threads import Threads

pytestmark = pytest.mark.filterwarnings("ignore::raypipe.errors.BadSampleWarning")


def mapped(function, count=8, batch_size=4, **settings):
    return pipeline_def(lambda: fn.python_function(numbers(count), function=function))(
        batch_size=batch_size, **settings
    )


@pytest.fixture
def flawed(tmp_path):
    """File i is a picture that is i + 1 wide, unless it is one of 1, 4, 5, 6, 7 and 9."""
    whole = [encode(photo(30, index + 1)) for index in range(10)]
    for index, data in enumerate(whole):
        (tmp_path / f"{index}.jpg").write_bytes({1: b"", 4: b"text", 5: data[:-9], 6: data[:-9]}.get(index, data))
    (tmp_path / "7.jpg").unlink()

    @pipeline_def(batch_size=4, seed=1, gpu_fallback=True)
    def graph(decoder="cpu"):
        files, labels = fn.readers.file(file_root=tmp_path, files=[f"{index}.jpg" for index in range(10)])
        checked = fn.python_function(labels, function=lambda label: label + 0 // int(label[0] - 9))
        return checked, fn.flip(fn.decoders.image(files, device=decoder))

    return graph


def aligned(steps):
    assert all([shape[1] - 1 for shape in images.shape()] == ids(labels) for labels, images in steps)
    return [ids(labels) for labels, _ in steps]


@pytest.mark.parametrize("fuse", [True, False])
def test_skipping_keeps_every_step_and_the_labels_aligned(flawed, executor, fuse):
    iterator = flawed(on_error="skip", executor=executor, fuse=fuse).iterator(last_batch_policy="fill")
    with pytest.warns(BadSampleWarning):
        steps = list(iterator)
    assert aligned(steps) == [[0, 2, 3], [], [8, 0]]
    assert [labels.padding for labels, _ in steps] == [0, 0, 1]
    reasons = {bad.position: f"{os.path.basename(bad.name)} {bad.reason}" for bad in iterator.bad_samples}
    assert sorted(bad.position for bad in iterator.bad_samples) == [1, 4, 5, 6, 7, 9]
    for position, words in (1, "empty"), (5, "cut short"), (7, "No such file"), (9, "ZeroDivisionError"):
        assert reasons[position].startswith(f"{position}.jpg fn.")
        assert words in reasons[position]


def test_skipping_on_the_gpu(flawed, cupy):
    assert aligned(list(flawed("mixed", on_error="skip", executor="local"))) == [[0, 2, 3], [], [8]]


def test_replacing_keeps_batches_full_and_is_repeatable(flawed, executor):
    pipe = flawed(on_error="replace", executor=executor)
    steps = list(pipe)
    assert [labels.replaced for labels, _ in steps] == [(1,), (0, 1, 2, 3), (1,)]
    assert [len(batch) for batch in aligned(steps)] == [4, 4, 2]
    assert aligned(steps) == aligned(list(flawed(on_error="replace", executor="local", fuse=False)))
    assert len(pipe.bad_samples) == 6


def test_too_many_bad_samples_in_one_epoch(flawed):
    pipe = flawed(on_error="skip", executor="local", max_errors=6)
    assert len([*pipe, *pipe]) == 6
    with pytest.raises(OperatorError, match="max_errors=5"):
        list(flawed(on_error="skip", executor="local", max_errors=5))


@pytest.mark.parametrize(("failures", "recovers"), [(2, True), (99, False)])
def test_a_passing_failure_is_retried_and_never_skipped(failures, recovers):
    left = [failures]

    def flaky(value):
        left[0] -= 1
        if left[0] >= 0:
            raise OSError(errno.EIO, "the disk hiccuped")
        return value

    iterator = mapped(flaky, 1, on_error="skip", executor="local").iterator(num_epochs=1)
    if recovers:
        assert epoch_ids(iterator) == [[0]]
    else:
        with pytest.raises(OperatorError, match="hiccuped"):
            next(iterator)


@pytest.mark.parametrize("on_error", ["raise", "skip"])
def test_a_sample_that_kills_its_worker_is_named(cluster, on_error):
    iterator = mapped(lambda x: os._exit(1) if x == 6 else x, on_error=on_error).iterator(num_epochs=1)
    assert ids(next(iterator)[0]) == [0, 1, 2, 3]
    if on_error == "raise":
        with pytest.raises(OperatorError, match=r"helpers.py: it killed a worker"):
            next(iterator)
    else:
        assert ids(next(iterator)[0]) == [4, 5, 7]
        assert [bad.position for bad in iterator.bad_samples] == [6]


def test_killed_actors_and_nodes_change_no_byte(photos):
    script = """
        import itertools, os, signal, sys, ray
        from ray.cluster_utils import Cluster
        from helpers import ids, stream_bytes
        from raypipe import AttrScope, fn, pipeline_def

        quick = {"health_check_period_ms": 500, "health_check_initial_delay_ms": 0, "health_check_failure_threshold": 6}
        small = {"object_store_memory": 100 << 20}
        head = {"num_cpus": 0, "_system_config": quick, "include_dashboard": False, **small}
        cluster = Cluster(initialize_head=True, head_node_args=head)
        nodes = [cluster.add_node(num_cpus=1, **small) for _ in range(2)]
        ray.init(address=cluster.address)

        @pipeline_def(batch_size=4, seed=0)
        def graph():
            files, labels = fn.readers.file(file_root=sys.argv[1], random_shuffle=True)
            with AttrScope(stage="decode", replicas=2):
                images = fn.random_resized_crop(fn.decoders.image(files), size=200)
                return images, fn.python_function(function=os.getpid)

        expected = graph(executor="local").iterator(num_epochs=40)
        expected = [step[0] for epoch in expected.epochs() for step in stream_bytes(epoch)]
        steps = itertools.chain.from_iterable(graph(prefetch_bytes=2 << 20).iterator(num_epochs=40).epochs())
        workers = set()
        for number, (step, wanted) in enumerate(zip(steps, expected, strict=True)):
            assert stream_bytes([step])[0][0] == wanted
            workers.add(ids(step[1])[0])
            if number in (20, 70):
                try:
                    os.kill(ids(step[1])[0], signal.SIGKILL)
                except ProcessLookupError:
                    pass
            if number == 130:
                cluster.remove_node(nodes[0], allow_graceful=False)
        assert len(workers) >= 3
        ray.shutdown()
        cluster.shutdown()
    """
    run_script(script, photos)


def test_a_sleeping_consumer_holds_a_bounded_number_of_bytes(executor, tmp_path):
    def large(label):
        (tmp_path / str(label[0])).touch()
        return np.zeros(1 << 20, np.uint8)

    for budget, most in (4 << 20, 5), (1000, 2):
        pipe = mapped(large, 100, 1, executor=executor, prefetch_bytes=budget, prefetch_queue_depth=50)
        iterator = pipe.iterator()
        next(iterator)
        time.sleep(1)
        assert 2 <= len(os.listdir(tmp_path)) <= most
        assert sum(1 for _ in iterator) == 100
        pipe.close()
        for file in tmp_path.iterdir():
            file.unlink()


def test_kept_labels_pin_no_images(cluster):
    @pipeline_def(batch_size=1)
    def graph():
        return numbers(150), fn.python_function(function=lambda: np.zeros(4 << 20, np.uint8))

    kept = [labels for labels, _ in graph()]  # 600 MB pass through a store of 300
    assert [ids(batch)[0] for batch in kept] == list(range(150))
    session = Path(cluster._private.worker._global_node.get_session_dir_path())
    assert not list(session.glob("ray_spilled_objects*/*"))
    assert all(batch.as_array().flags.owndata or batch.as_array().base.flags.owndata for batch in kept)


def test_a_stall_is_named_and_a_slow_stage_is_not_one(executor):
    def graph(seconds):
        with AttrScope(stage="model", replicas=1):
            return mapped(lambda x: time.sleep(seconds) or x, 8, 8, executor=executor, stall_timeout=2, num_threads=1)

    assert epoch_ids(graph(0.4).iterator(num_epochs=1)) == [list(range(8))]
    with pytest.raises(StallError, match=r"(?s)Stage 'model' has waited 2 s for fn.python_function.*test_faults.py"):
        graph(20).run()


def test_a_frozen_actor_is_a_stall(cluster):
    pipe = mapped(lambda _: os.getpid(), 10_000, 1, num_threads=1, stall_timeout=1)
    (actor,) = ids(pipe.run()[0])
    os.kill(actor, signal.SIGSTOP)
    try:
        with pytest.raises(StallError, match="does not answer"):
            list(pipe)
    finally:
        os.kill(actor, signal.SIGKILL)
        pipe.close()


def test_peeking_and_dropping_leak_nothing(executor):
    def footprint():
        gc.collect()
        return threading.active_count(), psutil.Process().num_fds()

    pipe = counting(100, 2, executor=executor)
    for _ in range(20):
        next(iter(pipe))
    before = footprint()
    for _ in range(200):
        next(iter(pipe)), next(pipe.iterator()), counting(4, 2).run()
    eventually(lambda: all(now <= then + 6 for now, then in zip(footprint(), before, strict=True)))


@pytest.mark.parametrize(
    ("executor", "ending"), [("local", signal.SIGINT), ("ray", signal.SIGINT), ("ray", signal.SIGKILL)]
)
def test_no_worker_outlives_the_driver(executor, ending):
    script = f"""
import signal, time
from test_faults import mapped
signal.signal(signal.SIGINT, signal.default_int_handler)
for _ in mapped(lambda x: time.sleep(60 * int(x[0] > 1)) or x, 99, 1, executor={executor!r}, num_threads=1):
    print("running", flush=True)
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as driver:
        try:
            while b"running" not in (line := driver.stdout.readline()):
                assert line
            children = command_lines(driver.pid)
            agents = [child for child, words in children.items() if "Agent" in "".join(words[:1])]
            driver.send_signal(ending)
            driver.wait(30)
        finally:
            driver.kill()

    for agent in agents:  # Ray's own monitors, which take a minute to notice that a killed Ray is gone
        with contextlib.suppress(psutil.NoSuchProcess):
            agent.kill()

    def is_gone(child):
        try:
            return child.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    eventually(lambda: all(map(is_gone, children)))


def test_closed_threads_let_go_of_their_backlog():
    threads, release = Threads(1), threading.Event()
    threads.submit(release.wait)
    tasks = [lambda: None for _ in range(2)]
    waiting, held = threads.submit(tasks[0]), list(map(weakref.ref, tasks))
    threads.close(patience=0)
    late = threads.submit(tasks[1])
    del tasks
    release.set()
    assert (waiting.cancelled(), late.cancelled(), [task() for task in held]) == (True, True, [None, None])
