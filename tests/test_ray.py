import gc
import os

import numpy as np
import psutil
import pytest
from helpers import counting, epoch_ids, eventually, ids, numbers, recipe, run_script, stream_bytes

from raypipe import AttrScope, fn, pipeline_def
from raypipe.errors import GraphError, ResourceError
from raypipe.executors.ray import pool


@pytest.fixture(autouse=True)
def ray(cluster):
    yield cluster
    gc.collect()
    wanted = {name: amount for name, amount in cluster.cluster_resources().items() if name in ("CPU", "GPU")}
    eventually(lambda: all(cluster.available_resources().get(name) == wanted[name] for name in wanted))


def process_id(node):
    return fn.python_function(node, function=lambda _: os.getpid())


@pytest.mark.parametrize("settings", [{}, {"fuse": False}, {"num_threads": 3}], ids=str)
def test_actors_give_the_local_executors_bytes(settings, photos):
    pipe = recipe(photos, **settings)
    assert pipe.explain().startswith("ray executor")
    assert stream_bytes(pipe) == stream_bytes(recipe(photos, executor="local", num_threads=1))


def test_shards_are_consumed_in_other_actors(ray, photos):
    @ray.remote(num_cpus=1)
    class Trainer:
        def read(self, shard):
            return [stream_bytes(epoch) for epoch in shard.epochs()]

    trainers = [Trainer.remote() for _ in range(2)]
    for executor in "ray", "local":
        shards = recipe(photos, executor=executor).shards(2, num_epochs=2)
        results = ray.get([trainer.read.remote(shard) for trainer, shard in zip(trainers, shards, strict=True)])
        local = recipe(photos, executor="local").shards(2, num_epochs=2)
        assert results == [[stream_bytes(epoch) for epoch in shard.epochs()] for shard in local]


def test_scopes_draw_the_stages():
    @pipeline_def(batch_size=1)
    def staged():
        labels = numbers(4000)
        with AttrScope(stage="first", replicas=2, num_cpus=0.5):
            first, beside = process_id(labels), process_id(labels)
        with AttrScope(stage="second", resources={"special": 1}):
            return first, beside, process_id(first)

    pipe = staged()
    assert "stage first: 2 actor(s), each with 1 thread(s) and 0.5 CPU" in pipe.explain()
    first, second = set(), set()
    while len(first) < 2:
        one, beside, other = map(ids, pipe.run())
        assert one == beside
        first.update(one), second.update(other)
    assert len(second) == 1
    assert len(first | second | {os.getpid()}) == 4


def test_without_fusion_each_node_has_its_own_actors():
    pipe = pipeline_def(lambda: (first := process_id(numbers(4)), process_id(first)))(batch_size=4, fuse=False)
    assert len({ids(batch)[0] for batch in pipe.run()}) == 2


def test_data_between_stages_never_reaches_the_driver():
    @pipeline_def(batch_size=1, fuse=False)
    def large_in_the_middle():
        large = fn.python_function(numbers(3), function=lambda _: np.ones(40 << 20, np.uint8))
        return fn.python_function(large, function=len)

    pipe, driver = large_in_the_middle(), psutil.Process()
    pipe.build()
    before = driver.memory_info().rss
    assert epoch_ids(pipe) == [[40 << 20]] * 3
    assert driver.memory_info().rss - before < 30 << 20


@pytest.mark.gpu_actors
def test_each_gpu_actor_sees_only_its_own_gpu(ray):
    cards = int(ray.cluster_resources()["GPU"])

    @pipeline_def(batch_size=1)
    def pinned():
        labels = numbers(100)
        with AttrScope(num_gpus=1, replicas=cards):
            return fn.python_function(labels.gpu(), function=lambda _: os.environ["CUDA_VISIBLE_DEVICES"].encode())

    pipe, seen = pinned(), set()
    while len(seen) < cards:
        seen.add(pipe.run()[0].at(0).tobytes())
    assert all(b"," not in name for name in seen)
    assert "GPU" not in ray.available_resources()


@pytest.mark.gpu_actors
@pytest.mark.parametrize("fuse", [True, False])
def test_gpu_stages_get_actors_when_the_consumer_has_no_gpu(ray, photos, fuse):
    shard = recipe(photos, "mixed", fuse=fuse).shards(1)[0]
    expected = stream_bytes(recipe(photos, executor="local"))
    assert ray.get(ray.remote(stream_bytes).remote(shard)) == expected == stream_bytes(shard)


@pytest.mark.gpu_actors
def test_a_consumer_with_a_gpu_runs_the_last_gpu_stage_itself(ray, photos):
    @ray.remote(num_gpus=1)
    def train(shard):
        steps = list(shard)
        return (
            {images.device for images, _ in steps},
            stream_bytes(steps),
            ray.available_resources().get("GPU", 0),
        )

    expected = {"gpu"}, stream_bytes(recipe(photos, executor="local")), ray.cluster_resources()["GPU"] - 1
    assert ray.get(train.remote(recipe(photos, "mixed").shards(1)[0])) == expected


@pytest.mark.parametrize("scope", [{"num_gpus": 1, "replicas": 99}, {"num_cpus": 3}, {"resources": {"TPU": 1}}])
def test_asking_for_more_than_the_cluster_has(scope):
    with AttrScope(stage="greedy", **scope):
        pipe = counting(4, 2, executor="ray")
    with pytest.raises(ResourceError, match=r"Stage 'greedy' needs \d+ actor.*The cluster has \d"):
        pipe.run()


def test_resources_that_others_hold(ray, monkeypatch):
    monkeypatch.setattr(pool, "_WAIT_FOR_RESOURCES", 1)
    holder = ray.remote(num_cpus=2)(type("Holder", (), {"ready": lambda self: None})).remote()
    ray.get(holder.ready.remote())
    assert epoch_ids(counting(4, 2, executor="ray")) == [[0, 1], [2, 3]]
    with AttrScope(num_cpus=1):
        pipe = counting(4, 2, executor="ray")
    with pytest.raises(ResourceError, match=r"2 CPU \(0 free\)"):
        pipe.run()
    pipe.close()


@pytest.mark.parametrize("end", ["close", "drop"])
def test_actors_end_with_their_pipeline(end):
    pipe = pipeline_def(lambda: process_id(numbers(4)))(batch_size=1)
    (actor,) = ids(pipe.run()[0])
    if end == "close":
        pipe.close()
    else:
        del pipe
    eventually(lambda: not psutil.pid_exists(actor))


def test_code_that_cannot_travel_is_named_at_build():
    class Model:
        def __init__(self):
            self.stream = (index for index in range(3))

        def __call__(self, sample):
            return sample

    pipe = pipeline_def(lambda: fn.python_function(numbers(4), function=Model()))(batch_size=1)
    with pytest.raises(GraphError, match=r"(?s)Model` cannot be sent.*test_ray.py"):
        pipe.build()


def test_local_runs_never_import_ray_and_a_private_ray_stays_private():
    run_script(
        """
        import os, sys
        from helpers import counting, descendants, epoch_ids, numbers
        from raypipe import AttrScope, fn, pipeline_def

        assert epoch_ids(counting(3, 2, executor="auto")) == [[0, 1], [2]]
        assert "ray" not in sys.modules and "cupy" not in sys.modules

        class Offset:
            def __call__(self, value):
                return value + 10

        @pipeline_def(batch_size=3, gpu_fallback=True)
        def placed():
            with AttrScope(num_gpus=1, replicas=1):
                return fn.python_function(numbers(3).gpu(), function=Offset())

        assert epoch_ids(placed()) == [[10, 11, 12]]
        import ray
        assert ray.nodes()[0]["NodeManagerAddress"] == "127.0.0.1"
        (store,) = descendants("gcs/gcs_server")
        assert store.environ()["RAY_AUTH_MODE"] == "token"
        assert not descendants("dashboard.py")
        """,
        CUDA_VISIBLE_DEVICES="",
    )
