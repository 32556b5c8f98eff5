"""How many actors each stage starts with, and what each reserves. Plain arithmetic: no Ray."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from raypipe.errors import ResourceError
from raypipe.executors.base import Settings, no_gpu_error
from raypipe.graph.sources import Reader, holds_windows
from raypipe.plan.stages import Stage, operators_of

_CORES_PER_SHARD = 16  # to begin with
_MOST_AT_FIRST = 256  # replicas of a stage: every shard carries their handles
_READER_THREADS = 2
_GPU_THREADS = 6  # each keeps a stream in flight

Resources = Mapping[str, float]


@dataclass(frozen=True)
class Supply:
    nodes: Mapping[str, Resources]
    free: Resources
    can_grow: bool = False

    def total(self, resource: str) -> float:
        return sum(node.get(resource, 0) for node in self.nodes.values())

    @property
    def nodes_with_cores(self) -> list[str]:
        return sorted(node for node, resources in self.nodes.items() if resources.get("CPU"))

    def room_for(self, need: Resources) -> int:
        """How many actors with this need an empty cluster would hold."""
        return sum(_fits(need, node) for node in self.nodes.values())

    def describe(self, need: Resources) -> str:
        return ", ".join(f"{self.total(name):g} {name} ({self.free.get(name, 0):g} free)" for name in need)


@dataclass(frozen=True)
class PoolSize:
    stage: str
    replicas: int
    threads: int
    need: Resources
    """What each replica reserves."""
    is_elastic: bool = False
    """No scope has said how many replicas it has."""
    holds_windows: bool = False
    """It reads blocks, so each lane keeps to its own replicas."""

    def __str__(self) -> str:
        each = [f"{self.threads} thread(s)", *(f"{amount:g} {name}" for name, amount in self.need.items())]
        return f"{self.replicas} actor(s), each with {' and '.join(each)}"


@dataclass(frozen=True)
class Layout:
    """Where a plan's stages run. Those without a pool run in the consumer's process."""

    pools: Mapping[str, PoolSize]
    movable: str
    """A last GPU stage that no scope places. A consumer that has a GPU runs it itself, and needs no pool."""
    crowded: bool
    """Trainers hold every CPU, so stages without a scope run in their processes."""
    shards: int
    store_bytes: int
    cores: int
    """What the pools began with. Consumers that reserve cores later do not take these away."""
    is_capped: bool
    """By `num_threads`."""
    share: float
    """Of what is free in the cluster. Other trainers' pools need the rest."""

    def describe(self, stage: Stage) -> str:
        if stage.name not in self.pools:
            crowded = self.crowded and not stage.in_consumer
            return "in the trainer's process, as no CPU is free" if crowded else "in the consumer's process"
        size = self.pools[stage.name]
        place = str(size) + (", at first" if size.is_elastic else "")
        place += ", on the CPU for want of a GPU" if stage.uses_gpu and "GPU" not in size.need else ""
        return f"in the consumer's process if it has a GPU; else {place}" if stage.name == self.movable else place


def lay_out(stages: Sequence[Stage], supply: Supply, shards: int, settings: Settings) -> Layout:
    use_gpus = bool(supply.total("GPU")) or not settings.gpu_fallback
    crowded = settings.trainers > 0 and supply.free.get("CPU", 0) < 1
    pooled = [
        stage
        for stage in stages
        if not stage.in_consumer and not (crowded and not stage.placement and not (stage.uses_gpu and use_gpus))
    ]
    movable = next((last.name for last in stages[-1:] if last in pooled and last.uses_gpu and not last.placement), "")
    fixed = [stage for stage in pooled if stage.name != movable and stage.uses_gpu]
    if fixed and use_gpus and not supply.total("GPU") and not supply.can_grow:
        raise no_gpu_error(operators_of(fixed), "the Ray cluster has none")
    share, given = shards / max(shards, settings.trainers), settings.num_threads and settings.num_threads * shards
    cores = given or min(int(math.ceil(supply.free.get("CPU", 0)) * share), _CORES_PER_SHARD * shards)
    sizes = {size.stage: size for size in _size_pools(pooled, supply, shards, cores, settings.num_threads, use_gpus)}
    return Layout(sizes, movable, crowded, shards, int(supply.total("object_store_memory")), cores, bool(given), share)


def _size_pools(
    stages: Sequence[Stage], supply: Supply, shards: int, cores: int, threads: int | None, use_gpus: bool
) -> list[PoolSize]:
    """Unless a scope asks for CPUs, actors reserve none, so that they never keep a consumer from starting."""
    needs = _needs(stages, use_gpus)
    on_cpu = [stage for stage, need in zip(stages, needs, strict=True) if "GPU" not in need]
    heavy = [stage for stage in on_cpu if not all(operator.is_light for operator in stage.operators)]
    heavy = heavy or [stage for stage in on_cpu if any(isinstance(op, Reader) for op in stage.operators)]
    one_of_each = sum((Counter(need) for need in needs), Counter())
    sizes = []
    for stage, need in zip(stages, needs, strict=True):
        share = max(1, math.ceil(cores / len(heavy)) if stage in heavy else cores // 8)
        wanted = shards if "GPU" in need else share // math.ceil(need.get("CPU", 1))
        has_windows = any(map(holds_windows, stage.operators))
        if has_windows:  # it decompresses, and may be the limit
            wanted, share = min(shards, max(1, wanted)), max(share, _READER_THREADS * min(shards, max(1, wanted)))
        affordable = _fits({name: one_of_each[name] for name in need}, supply.free) if need else wanted
        replicas = stage.placement.replicas or max(1, min(wanted, affordable, _MOST_AT_FIRST))
        threads_each = share // max(replicas, 1 if stage.placement.replicas or has_windows else wanted)
        default_threads = threads or _GPU_THREADS if "GPU" in need else min(threads_each, _CORES_PER_SHARD)
        each = max(1, math.ceil(need.get("CPU", default_threads)))
        sizes.append(PoolSize(stage.name, replicas, each, need, stage.placement.replicas is None, has_windows))
    return sizes


def check_fit(sizes: Sequence[PoolSize], supply: Supply) -> None:
    """Refuse at once what could never start."""
    reserved: dict[str, float] = {}
    for size in sizes:
        if not size.need or supply.can_grow:
            continue
        for name, amount in size.need.items():
            reserved[name] = reserved.get(name, 0) + amount * size.replicas
        too_much = any(reserved[name] > supply.total(name) + 1e-6 for name in size.need)
        if too_much or supply.room_for(size.need) < size.replicas:
            raise ResourceError(shortage(size, supply))


def shortage(size: PoolSize, supply: Supply) -> str:
    advice = ", or pass gpu_fallback=True" if "GPU" in size.need and not supply.total("GPU") else ""
    return (
        f"Stage {size.stage!r} needs {size}, besides what the other stages reserve. The cluster has "
        f"{supply.describe(size.need or {'CPU': 0})} on {len(supply.nodes)} node(s). "
        f"Ask for less in its AttrScope, or add nodes{advice}."
    )


def _needs(stages: Sequence[Stage], use_gpus: bool) -> list[dict[str, float]]:
    sharing = sum(stage.uses_gpu and stage.placement.num_gpus is None for stage in stages)
    needs = []
    for stage in stages:
        placement = stage.placement
        gpus = placement.num_gpus
        if stage.uses_gpu and gpus is None:
            gpus = math.floor(1e4 / sharing) / 1e4  # Ray counts in ten-thousandths
        if stage.uses_gpu and use_gpus and not gpus:
            next(op for op in stage.operators if op.uses_gpu).fail("it runs on a GPU, but its scope has num_gpus=0.")
        need = {"CPU": placement.num_cpus, "GPU": gpus if use_gpus else 0, **(placement.resources or {})}
        needs.append({name: amount for name, amount in need.items() if amount})
    return needs


def _fits(need: Resources, available: Resources) -> int:
    return min(int(available.get(name, 0) / amount + 1e-6) for name, amount in need.items())
