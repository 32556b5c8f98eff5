"""Pools on real clusters of several nodes."""

import os
import time

import numpy as np
import pytest
from helpers import eventually, ids, numbers, run_script
from stored_data import all_numbers, node, reading, write

from raypipe import AttrScope, fn, pipeline_def
from raypipe.executors.ray.roster import Roster


def test_a_pool_asks_for_nodes_grows_onto_them_and_outlives_them():
    script = """
        import itertools, time, ray
        from ray.cluster_utils import Cluster
        from helpers import ids, numbers
        from raypipe import fn, pipeline_def
        from raypipe.executors.ray.roster import Roster

        Roster.seconds = 1.0
        quick = {"health_check_period_ms": 500, "health_check_initial_delay_ms": 0, "health_check_failure_threshold": 6}
        small = {"object_store_memory": 100 << 20, "labels": {"ray.io/node-group": "cpu"}}
        head = {"num_cpus": 1, "_system_config": quick, "include_dashboard": False, **small}
        cluster = Cluster(initialize_head=True, head_node_args=head)
        ray.init(address=cluster.address)

        def where(label):
            time.sleep(0.02)
            return ray.get_runtime_context().get_node_id()

        pipe = pipeline_def(lambda: (label := numbers(50), fn.python_function(label, function=where)))(batch_size=1)
        steps = enumerate(itertools.chain.from_iterable(pipe.iterator().epochs()))

        def read_until(condition):
            deadline = time.monotonic() + 90
            for number, (label, node) in steps:
                assert ids(label) == [number % 50] and time.monotonic() < deadline
                if condition(node.at(0)):
                    return

        def asked_for():
            return [group for group in ray.util.placement_group_table().values() if group["state"] == "PENDING"]

        read_until(lambda _: asked_for())
        joined = cluster.add_node(num_cpus=1, **small)
        read_until(lambda node: node == joined.node_id)
        cluster.remove_node(joined, allow_graceful=False)
        since = itertools.count()
        read_until(lambda node: next(since) > 200)
        pipe.close()
        assert not asked_for()
        ray.shutdown()
        cluster.shutdown()
    """
    run_script(script, timeout=280)


class Model:
    def __init__(self, folder):
        self.folder = folder

    def setup(self):
        self.mark = self.folder / str(os.getpid())
        self.mark.touch()

    def release_resource(self):
        self.mark.unlink()

    def __call__(self, label):
        time.sleep(0.03 * (self.folder.parent / "slow").exists())
        return label


def test_a_pool_follows_its_measured_cost_and_releases_what_it_no_longer_needs(cluster, tmp_path, monkeypatch):
    monkeypatch.setattr(Roster, "seconds", 0.5)
    (marks := tmp_path / "marks").mkdir(), (tmp_path / "slow").touch()

    @pipeline_def(batch_size=1)
    def graph():
        label = numbers(7)
        with AttrScope(resources={"special": 0.5}, num_cpus=0):
            return fn.python_function(label, function=Model(marks))

    pipe, seen = graph(), []

    def replicas_after_a_step():
        for _ in range(10):
            seen.extend(ids(pipe.run()[0]))
        return len(list(marks.iterdir()))

    eventually(lambda: replicas_after_a_step() == 2, 90)
    (tmp_path / "slow").unlink()
    eventually(lambda: replicas_after_a_step() == 1, 90)
    pipe.close()
    assert seen == (np.arange(len(seen)) % 7).tolist()
    assert not list(marks.iterdir())


@pytest.mark.parametrize("kind", ["parquet", "tar.gz"])
def test_four_shards_on_two_replicas_read_the_data_about_once(kind, cluster, s3, tmp_path):
    write(kind, tmp_path, [50] * 67, filling=6000)
    bucket, stored = s3.upload(tmp_path), sum(path.stat().st_size for path in tmp_path.iterdir())

    def graph():
        with AttrScope(replicas=2):
            return node(kind, s3.uri(bucket), random_shuffle=True, window_bytes=1 << 20)

    shards = reading(graph, 32, executor="ray").shards(4, num_epochs=1)
    s3.reset()
    assert sorted(all_numbers(step for steps in zip(*shards, strict=True) for step in steps)) == list(range(3350))
    assert stored * 0.95 < s3.sent < stored * 1.3
