"""Connect to Ray, and find out what it has."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple
from unittest import mock

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from raypipe.batch import gpu
from raypipe.executors.ray.sizing import Supply


class Home(NamedTuple):
    """Where a process is."""

    node: str = ""
    card: str = ""
    """The bus address of the GPU that it works on, if any."""

    def shares_a_card_with(self, other: "Home") -> bool:
        return bool(self.card) and self == other


def connect() -> None:
    """Use the connected cluster, or the one at `RAY_ADDRESS`, or else start a private one."""
    if ray.is_initialized():
        return
    if os.environ.get("RAY_ADDRESS", "local") != "local":
        ray.init()
        return
    with private_start():
        ray.init(address="local", include_dashboard=False, logging_level=logging.WARNING)


@contextmanager
def private_start() -> Iterator[None]:
    """A Ray that is started in this block talks to this machine alone, and only with its token."""
    os.environ.setdefault("RAY_AUTH_MODE", "token")
    private = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    with (
        mock.patch.dict(os.environ, private),
        # Despite its name the second variable means "loopback only", but Ray read it when it was imported.
        mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        # Without a dashboard, this server only gathers usage statistics, and asks the cloud's metadata
        # service about the machine even when they are off. Ray has no switch for it.
        mock.patch("ray._private.services.start_api_server", return_value=(None, None)),
    ):
        yield


def supply() -> Supply:
    nodes = [node for node in ray.nodes() if node["Alive"]]
    return Supply(
        nodes={node["NodeID"]: node["Resources"] for node in nodes},
        free=ray.available_resources(),
        # KubeRay and the cluster launcher label their nodes with the group that they can add more of.
        can_grow=any(node["Labels"].get("ray.io/node-group") for node in nodes),
    )


def on_node(node: str) -> dict[str, Any]:
    """An actor's options for that node while it lives, and then any. With no resource at all, Ray picks at random."""
    return {"scheduling_strategy": NodeAffinitySchedulingStrategy(node, soft=True), "memory": 1}


def this_node() -> str:
    return ray.get_runtime_context().get_node_id()


def this_home(device: int | None) -> Home:
    return Home(this_node(), "" if device is None else gpu.cupy().cuda.Device(device).pci_bus_id)


def is_placed(actor: Any) -> bool:
    """Whether Ray has found room for an actor, which may still be starting."""
    # The public state API needs the dashboard.
    return bool(ray._private.state.actors(actor._actor_id.hex()).get("Pid"))


def is_running(actor: Any) -> bool:
    return ray._private.state.actors(actor._actor_id.hex()).get("State") == "ALIVE"


def own_gpu() -> int | None:
    """The CUDA index of the GPU that Ray gave this process. Ray Train shows a worker its neighbours' too."""
    if ray.get_runtime_context().worker.mode != ray.WORKER_MODE or not (given := ray.get_gpu_ids()):
        return None
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return visible.split(",").index(str(given[0])) if visible else int(given[0])
