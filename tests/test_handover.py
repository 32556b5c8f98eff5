"""Batches between two processes on one card."""

import gc
import os
import signal
import sys
from unittest import mock

import numpy as np
import pytest
from helpers import eventually, ids, numbers, stream_bytes
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from raypipe import AttrScope, fn, pipeline_def
from raypipe.batch import gpu
from raypipe.batch.column import Column
from raypipe.executors.ray import handover
from raypipe.runtime.envelope import Envelope
from raypipe.sampling.ticket import Ticket

pytestmark = pytest.mark.gpu_actors


@pytest.fixture
def ray(cluster):
    yield cluster
    gc.collect()
    eventually(lambda: cluster.available_resources().get("GPU") == cluster.cluster_resources()["GPU"])


@pipeline_def(batch_size=5, seed=3)
def decoded(root, then=lambda images: images):
    files, labels = fn.readers.file(file_root=root, random_shuffle=True)
    with AttrScope(stage="decode", num_gpus=0.25, replicas=1):
        images = fn.decoders.image_random_crop(files, device="mixed")
        process = fn.python_function(labels, function=lambda _: os.getpid())
    return then(images), labels, process


def without_processes(steps):
    return stream_bytes(step[:2] for step in steps)


def expected(root, *arguments):
    with mock.patch.object(gpu, "count", lambda: 0):
        pipe = decoded(root, *arguments, executor="local", gpu_fallback=True)
        return [without_processes(epoch) for epoch in pipe.iterator(num_epochs=4).epochs()]


def consume(shard):
    """The epochs, and how many of the images' buffers came from the host."""
    epochs = []
    with mock.patch.object(gpu, "upload", wraps=gpu.upload) as upload:
        for epoch in shard.epochs():
            epochs.append(list(epoch))
            assert all(images.device == "gpu" for images, _, _ in epochs[-1])
        return list(map(without_processes, epochs)), upload.call_count


def test_a_consumer_on_the_same_card_gets_them_there(ray, photos):
    shard = decoded(photos).shards(1, num_epochs=4)[0]
    ray.get(ray.remote(lambda shard: len(next(iter(shard)))).remote(shard))  # so that the actor has its card
    assert ray.get(ray.remote(num_gpus=0.25)(consume).remote(shard)) == (expected(photos), 0)


def test_where_cuda_refuses_they_go_through_the_host(ray, photos):
    def refused(shard):
        runtime = gpu.cupy().cuda.runtime
        error = handover.Unreachable("invalid device context")
        with mock.patch.object(runtime, "ipcOpenMemHandle", side_effect=error) as opening:
            return *consume(shard), opening.call_count

    epochs, uploads, attempts = ray.get(
        ray.remote(num_gpus=0.25)(refused).remote(decoded(photos).shards(1, num_epochs=4)[0])
    )
    assert (epochs, uploads) == (expected(photos), 20)
    assert 0 < attempts <= 2


def test_a_producer_that_dies_while_it_is_read_costs_a_retry(ray, photos):
    def kill_and_spoil(shard):
        receive, killed = handover.Inbox.receive, []

        def spoil_one(inbox, sent):
            envelopes = receive(inbox, sent)
            if isinstance(sent, handover.Parcel) and envelopes[0].ticket.epoch == 1 and not killed:
                killed.append(True)
                with gpu.working_on(0):
                    for column in envelopes[0].columns.values():
                        if column.on_gpu:
                            column.data.fill(0)
                        elif column.dtype == np.int64:
                            os.kill(column.data.item(0), signal.SIGKILL)
            return envelopes

        with mock.patch.object(handover.Inbox, "receive", spoil_one):
            return consume(shard)[0], killed

    shard = decoded(photos).shards(1, num_epochs=4)[0]
    assert ray.get(ray.remote(num_gpus=0.25)(kill_and_spoil).remote(shard)) == (expected(photos), [True])


def test_from_one_actor_to_the_next(ray, photos):
    def flipped(images):
        with AttrScope(stage="flip", num_gpus=0.25, replicas=1):
            return fn.flip(images).cpu()

    pipe = decoded(photos, flipped)
    assert [without_processes(epoch) for epoch in pipe.iterator(num_epochs=4).epochs()] == expected(photos, flipped)
    (replica,) = pipe._executor._roster.pools["flip"]
    assert ray.get(replica.actor.__ray_call__.remote(lambda actor: len(actor._inbox._open))) == 1
    (replica,) = pipe._executor._roster.pools["decode"]
    assert ray.get(replica.actor.__ray_call__.remote(lambda actor: len(actor._outbox._loans))) == 0


def test_cpu_actors_never_load_cupy(ray):
    @pipeline_def(batch_size=1)
    def graph():
        loaded = fn.python_function(numbers(6), function=lambda _: "cupy" in sys.modules)
        with AttrScope(num_gpus=0.25):
            return (loaded.gpu() * 1).cpu()

    assert [ids(step[0]) for step in graph()] == [[0]] * 6


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.tuples(st.sampled_from(["send", "send", "take back", "lapse"]), st.integers(0, 3000)), max_size=30))
def test_an_outbox_vouches_only_for_what_it_has_not_touched(host_gpu, monkeypatch, actions):
    monkeypatch.setattr(handover, "OUTBOX_BYTES", 4096)
    outbox, sent, lapsed = handover.Outbox(0), {}, set()

    def take_back(token):
        result = sent.pop(token)
        if not outbox.take_back(token):
            assert token in lapsed
        elif isinstance(result, handover.Parcel):
            offset, size, _ = result.on_card[0]["x"].data
            assert (np.asarray(outbox._memory)[offset : offset + size] == int(token)).all()
        else:
            assert (result[0].columns["x"].data == int(token)).all()

    for number, (action, size) in enumerate(actions):
        if action == "send":
            envelope = Envelope.for_ticket(Ticket(0, 0, 0, 1, np.arange(1)))
            envelope.columns["x"] = Column.from_array(host_gpu.full((1, size), number, np.uint8))
            sent[str(number)] = outbox.send([envelope], str(number))
        elif sent and action == "take back":
            take_back(list(sent)[size % len(sent)])
        elif sent and (token := list(sent)[size % len(sent)]) in outbox._loans:
            outbox._loans[token].lapses = 0
            lapsed.add(token)
    for token in list(sent):
        take_back(token)
