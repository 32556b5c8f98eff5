"""Feed Ray Train workers."""

from collections.abc import Iterator
from typing import Any

import ray.train

from raypipe.executors.ray.cluster import connect
from raypipe.iterator import ShardIterator
from raypipe.pipeline import Pipeline
from raypipe.plugin.adapter import ShardAdapter

__all__ = ["PipelineDataConfig", "connect", "get_shard"]


def get_shard(pipe: Pipeline, num_epochs: int | None = None, last_batch_policy: str = "partial") -> ShardIterator:
    """Inside a training function: this worker's iterator, with pools of its own and its own GPU."""
    context = ray.train.get_context()
    pipe.share_cluster(context.get_world_size())
    return pipe.iterator(context.get_world_rank(), context.get_world_size(), num_epochs, last_batch_policy)


class TrainShard(ShardAdapter):
    """What `ray.train.get_dataset_shard` returns for a pipeline. Each call of an `iter_` method is one epoch."""

    def __init__(self, iterator: ShardIterator, batch_size: int, plan: str) -> None:
        self._iterator, self._batch_size, self._plan = iterator, batch_size, plan

    @property
    def iterator(self) -> ShardIterator:
        return self._iterator

    def iter_batches(self, *, batch_size: int | None = None, prefetch_batches: int = 0) -> Iterator[Any]:
        self._check(batch_size)
        return iter(self.iterator)

    def iter_torch_batches(
        self, *, batch_size: int | None = None, device: Any = "auto", prefetch_batches: int = 0
    ) -> Iterator[Any]:
        """Tensors on this worker's device. The pipeline's own settings decide how much is prefetched."""
        from ray.train.torch import get_device

        from raypipe.plugin.pytorch import TorchLoader

        self._check(batch_size)
        return iter(TorchLoader(self.iterator, get_device() if device == "auto" else device))

    def explain(self) -> str:
        return self._plan

    def _check(self, batch_size: int | None) -> None:
        if batch_size not in (None, self._batch_size):
            raise ValueError(f"The pipeline makes batches of {self._batch_size}, not {batch_size}. Set it there.")


class PipelineDataConfig(ray.train.DataConfig):  # type: ignore[misc]
    """Lets a trainer's `datasets` hold pipelines, beside Ray Data's data sets. The workers share their pools."""

    def __init__(self, *arguments: Any, last_batch_policy: str = "partial", **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self._policy = last_batch_policy

    def configure(self, datasets: dict[str, Any], world_size: int, *arguments: Any, **keywords: Any) -> list[Any]:
        pipelines = {name: pipe for name, pipe in datasets.items() if isinstance(pipe, Pipeline)}
        others = {name: dataset for name, dataset in datasets.items() if name not in pipelines}
        by_rank = super().configure(others, world_size, *arguments, **keywords)
        for name, pipe in pipelines.items():
            pipe.share_cluster(world_size)
            if self._datasets_to_split == "all" or name in self._datasets_to_split:
                shards = pipe.shards(world_size, last_batch_policy=self._policy)
            else:
                shards = [pipe.iterator(last_batch_policy=self._policy) for _ in range(world_size)]
            for own, shard in zip(by_rank, shards, strict=True):
                own[name] = TrainShard(shard, pipe.batch_size, pipe.explain())
        return by_rank
