"""Where stages run is arithmetic, so it is tested without a cluster."""

from dataclasses import replace

import pytest
from helpers import recipe
from hypothesis import given
from hypothesis import strategies as st

from raypipe import AttrScope
from raypipe.errors import ResourceError
from raypipe.executors.ray.policy import decide, homes, share_of
from raypipe.executors.ray.sizing import PoolSize, Supply, check_fit, lay_out


def layout(pipe, supply, shards=1):
    pipe.build()
    return lay_out(pipe._stages, supply, shards, pipe._settings)


def cluster_of(nodes, can_grow=False, **each):
    return Supply(dict.fromkeys(map(str, range(nodes)), each), {k: v * nodes for k, v in each.items()}, can_grow)


def test_pools_grow_with_the_shards_and_stop_at_the_cluster(photos):
    pipe, supply = recipe(photos, "mixed", executor="local"), cluster_of(4, CPU=16, GPU=2)
    replicas = [[size.replicas for size in layout(pipe, supply, shards).pools.values()] for shards in (1, 2, 64)]
    assert replicas == [[16, 1], [32, 2], [64, 8]]


def test_unplaced_gpu_stages_share_a_card(photos):
    pools = layout(recipe(photos, "mixed", executor="local", fuse=False), supply := cluster_of(1, CPU=4, GPU=1)).pools
    assert [size.need.get("GPU") for size in pools.values()] == [None, None, 0.3333, 0.3333, 0.3333]
    check_fit(list(pools.values()), supply)


def test_only_a_cluster_that_can_grow_may_lack_what_a_scope_asks_for(photos):
    with AttrScope(num_gpus=1):
        pipe = recipe(photos, "mixed", executor="local")
    growing = cluster_of(1, can_grow=True, CPU=4)
    (size,) = layout(pipe, growing).pools.values()
    check_fit([size], growing)
    assert (size.replicas, size.need) == (1, {"GPU": 1})
    with pytest.raises(ResourceError, match="the Ray cluster has none"):
        layout(pipe, cluster_of(1, CPU=4))


def pool(stage, need=None, replicas=1, threads=1, **traits):
    return PoolSize(stage, replicas, threads, need or {}, **{"is_elastic": True, **traits})


def simulate(pools, costs, room, lanes, rounds, consumer_rate=1e18):
    """Batches flow at the pace of the slowest stage, or of the cores that all CPU stages share."""
    for _ in range(rounds):
        rate = min(consumer_rate, *(size.replicas * size.threads / costs[size.stage] for size in pools))
        on_cpu = sum(costs[size.stage] for size in pools if "GPU" not in size.need)
        delivered = min(rate, room["CPU"] / on_cpu)
        decision = decide(pools, {stage: rate * cost for stage, cost in costs.items()}, room, lanes)
        pools = [replace(size, replicas=decision.replicas[size.stage]) for size in pools]
    return pools, delivered, decision.lacking


def test_a_thousand_nodes_that_come_and_go():
    costs = {"read": 0.01, "decode": 0.3, "model": 0.02, "encode": 0.09}
    pools = [pool("read", holds_windows=True, threads=2), pool("decode"), pool("model", {"GPU": 1}), pool("encode")]
    for cpu_nodes, gpu_nodes, scarce in (900, 100, "CPU"), (90, 100, "CPU"), (990, 10, "GPU"), (900, 100, "CPU"):
        room = {"CPU": 16 * (cpu_nodes + gpu_nodes), "GPU": 8 * gpu_nodes + 1}
        pools, rate, lacking = simulate(pools, costs, room, lanes=512, rounds=16)
        assert rate >= 0.98 * min(room["CPU"] / 0.4, room["GPU"] / 0.02)
        assert pools[2].replicas <= room["GPU"]
        assert sum(size.replicas * size.threads for size in pools if not size.need) <= room["CPU"] + 4
        assert pools[1].replicas / pools[3].replicas == pytest.approx(0.3 / 0.09, rel=0.02)
        assert list(lacking) == [scarce]
        assert simulate(pools, costs, room, 512, 1)[0] == pools


@given(
    st.lists(st.tuples(st.floats(0.01, 1), st.sampled_from([0, 0.25, 1])), min_size=1, max_size=4),
    st.integers(1, 300),
    st.integers(4, 40),
)
def test_the_policy_settles_and_reserves_no_more_than_there_is(stages, cores, gpus):
    pools = [pool("cpu"), *(pool(str(n), {"GPU": share} if share else {}) for n, (_, share) in enumerate(stages))]
    costs = {"cpu": 0.1, **{str(n): cost for n, (cost, _) in enumerate(stages)}}
    pools, rate, _ = simulate(pools, costs, {"CPU": cores, "GPU": gpus}, 16, 30)
    assert sum(size.replicas * size.need.get("GPU", 0) for size in pools) <= gpus
    assert simulate(pools, costs, {"CPU": cores, "GPU": gpus}, 16, 5)[1] == pytest.approx(rate, rel=0.1)


def test_pools_follow_a_slow_consumer_or_a_fixed_stage_and_outlast_a_pause():
    room, costs = {"CPU": 1000}, {"a": 1.0, "b": 0.5}
    pools, _, lacking = simulate([pool("a", replicas=500), pool("b")], costs, room, 64, 9, consumer_rate=10)
    assert ([size.replicas for size in pools], lacking) == ([20, 10], {})
    assert decide(pools, {"a": 0, "b": 0}, room, 64).replicas == {}
    pools, _, lacking = simulate([pool("a"), pool("b", replicas=2, is_elastic=False)], costs, room, 64, 9)
    assert ([size.replicas for size in pools], lacking) == ([8, 2], {})


@given(st.integers(1, 3000), st.integers(1, 200))
def test_lanes_use_every_replica_but_few_each(count, lanes):
    shares = [share_of(range(count), lane, lanes, False) for lane in range(lanes)]
    assert set().union(*shares) == set(range(count))
    assert max(map(len, shares)) <= max(16, 2 * count / lanes + 1)
    readers = [share_of(range(count), lane, lanes, True) for lane in range(lanes)]
    assert all(readers)
    assert sum(map(len, readers)) == max(count, lanes)


def test_new_actors_go_to_the_emptiest_nodes():
    assert sorted(homes({"head": 0, "old": 4, "new": 4}, {"old": 3}, 5, 1)) == ["new"] * 4 + ["old"]
