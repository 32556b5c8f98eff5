"""Batches as PyTorch tensors."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import torch

from raypipe.batch.batch import Batch
from raypipe.iterator import ShardIterator
from raypipe.pipeline import Pipeline
from raypipe.plugin.adapter import ShardAdapter
from raypipe.plugin.base_iterator import LastBatchPolicy

__all__ = ["DALIClassificationIterator", "DALIGenericIterator", "LastBatchPolicy", "TorchLoader", "to_torch"]


def to_torch(batch: Batch, device: Any = None) -> Any:
    """One tensor that shares the batch's memory; a list if the samples differ in shape, or are text or files."""
    if batch.kind == "text":
        return list(batch)
    parts = [batch] if batch.is_dense_tensor() and batch.kind == "tensor" else list(batch)
    tensors = [torch.from_dlpack(part).to(device) for part in parts]
    return tensors[0] if parts and parts[0] is batch else tensors


class TorchLoader(ShardAdapter):
    """Each `for` over it is one epoch of tensors, in the shape that the pipeline's function returned.

    Given a pipeline, it reads this process's shard of `torch.distributed`, unless the reader names its own.
    Outputs stay where the pipeline made them, unless `device` is given.
    """

    def __init__(
        self,
        source: Pipeline | ShardIterator,
        device: Any = None,
        *,
        last_batch_policy: str = "partial",
        num_epochs: int | None = None,
    ) -> None:
        self.device = device
        self.padding = 0
        """How many trailing samples of the latest step are filler."""
        self.indices: list[int] = []
        """Where the latest step's samples are in the data set."""
        self._source, self._policy, self._num_epochs = source, last_batch_policy, num_epochs
        self._iterator: ShardIterator | None = None
        self._shard: tuple[int, ...] = ()
        self._loaded: Mapping[str, Any] | None = None

    @property
    def iterator(self) -> ShardIterator:
        """Made late, and again if need be: launchers start `torch.distributed` after loaders are built."""
        if isinstance(self._source, ShardIterator):
            return self._source
        shard = self._shard
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            is_sharded = any(meta["number_of_shards"] > 1 for meta in self._source.reader_meta().values())
            shard = () if is_sharded else (torch.distributed.get_rank(), torch.distributed.get_world_size())
        if self._iterator is None or shard != self._shard:
            shard_id, num_shards = shard or (None, None)
            self._iterator = self._source.iterator(shard_id, num_shards, self._num_epochs, self._policy)
            self._shard = shard
            if self._loaded:
                self._iterator.load_state_dict(self._loaded)
        return self._iterator

    @property
    def sampler(self) -> Self:
        """Lightning, and many training loops, call `loader.sampler.set_epoch`."""
        return self

    def __iter__(self) -> Iterator[Any]:
        for step in self.iterator:  # begun at the first `next`: Lightning sets the epoch after calling `iter`
            batches = list(step.values() if isinstance(step, dict) else step)
            self.padding, self.indices = (batches[0].padding, batches[0].indices.tolist()) if batches else (0, [])
            tensors = [to_torch(batch, self.device) for batch in batches]
            if isinstance(step, dict):
                yield dict(zip(step, tensors, strict=True))
            else:
                yield tensors[0] if self.iterator.contract.returns_one_node else tuple(tensors)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self._loaded = state

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_iterator": None}


class DALIGenericIterator:
    """DALI's iterator: each step is a list with one dict of tensors for each pipeline."""

    def __init__(
        self,
        pipelines: Pipeline | Sequence[Pipeline],
        output_map: Sequence[str],
        size: int = -1,
        reader_name: str | None = None,
        auto_reset: str | bool | None = False,
        fill_last_batch: bool | None = None,
        dynamic_shape: bool | None = False,
        last_batch_padded: bool = False,
        last_batch_policy: LastBatchPolicy = LastBatchPolicy.FILL,
        prepare_first_batch: bool = True,
    ) -> None:
        if len(set(output_map)) != len(output_map):
            raise ValueError(f"The names in output_map must differ: {output_map}.")
        if fill_last_batch is not None:
            last_batch_policy = LastBatchPolicy.FILL if fill_last_batch else LastBatchPolicy.PARTIAL
        pipelines = [pipelines] if isinstance(pipelines, Pipeline) else list(pipelines)
        self.output_map, self.batch_size = list(output_map), pipelines[0].batch_size
        self._shards = [pipe.iterator(last_batch_policy=last_batch_policy.name.lower()) for pipe in pipelines]
        self._auto_reset, self._has_ended, self._steps_taken = auto_reset in (True, "yes"), False, 0
        readers = [pipelines[0].reader_meta(reader_name)] if reader_name else pipelines[0].reader_meta().values()
        shard_size = next((meta["epoch_size"] / meta["number_of_shards"] for meta in readers), None)
        self.size = self._size = size if shard_size is None else math.ceil(shard_size)
        self._steps = None
        if size > 0 and shard_size is None:  # an endless source, which `size` cuts into epochs
            whole = size / (self.batch_size * len(pipelines))
            self._steps = math.floor(whole) if last_batch_policy is LastBatchPolicy.DROP else math.ceil(whole)
        elif shard_size is not None and size > 0 and abs(size / len(pipelines) - shard_size) >= 1:
            raise ValueError(f"size={size} is not the {self.size} samples of the reader's shard. Leave it out.")

    def __len__(self) -> int:
        return len(self._shards[0]) if self._steps is None else self._steps

    def __iter__(self) -> Self:
        if self._auto_reset and self._steps_taken:
            self._start_again()
        return self

    def __next__(self) -> list[dict[str, Any]]:
        if self._has_ended:
            raise StopIteration
        steps = [] if self._steps_taken == self._steps else [next(shard, None) for shard in self._shards]
        if not steps or any(step is None for step in steps):
            self._has_ended, self._steps_taken = not self._auto_reset, 0
            raise StopIteration
        self._steps_taken += 1
        outputs: list[Any] = [step.values() if isinstance(step, dict) else step for step in steps]
        return [dict(zip(self.output_map, map(to_torch, batches), strict=True)) for batches in outputs]

    next = __next__

    def reset(self) -> None:
        """Allow the next epoch. As in DALI, it does nothing in the middle of one."""
        if self._has_ended or (self._steps_taken and self._steps_taken == (self._steps or self._known_length())):
            self._start_again()

    def _known_length(self) -> int | None:
        return len(self) if self.size > 0 else None

    def _start_again(self) -> None:
        if self._steps_taken and self._steps is None:
            for shard in self._shards:
                iter(shard)
        self._has_ended, self._steps_taken = False, 0

    def checkpoints(self) -> list[str]:
        """For each pipeline, the text to give `Pipeline(checkpoint=...)`."""
        return [json.dumps(shard.state_dict()) for shard in self._shards]


class DALIClassificationIterator(DALIGenericIterator):
    """`DALIGenericIterator` with the outputs "data" and "label"."""

    def __init__(self, pipelines: Pipeline | Sequence[Pipeline], *arguments: Any, **keywords: Any) -> None:
        super().__init__(pipelines, ["data", "label"], *arguments, **keywords)
