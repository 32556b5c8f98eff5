"""From a graph's readers and a pipeline's seeds to the schedule that its shards follow."""

from typing import Any

from raypipe.errors import GraphError
from raypipe.graph.graph import Graph
from raypipe.graph.sources import Reader
from raypipe.sampling.schedule import Schedule
from raypipe.sampling.shards import LastBatchPolicy, Split


def check_can_shard(graph: Graph, count: int, together: bool) -> None:
    """`together` says that one process makes all the shards."""
    if count > 1 and (not graph.readers or (together and graph.ordered_streams)):
        problem = "a source of unknown length cannot be split into exact shards. Use fn.readers.dataset."
        raise GraphError(graph.streams[0].message(problem) if graph.streams else problem)
    if together and graph.readers and graph.readers[0].num_shards != 1:
        graph.readers[0].fail("`shards` splits the whole data set, so the reader cannot also have `num_shards`.")


def make_schedule(
    graph: Graph, count: int, batch_size: int, policy: str, seed: int, shuffle_seed: int | None, together: bool
) -> Schedule | None:
    if policy not in list(LastBatchPolicy):
        raise ValueError(f"`last_batch_policy` is 'partial', 'fill' or 'drop', not {policy!r}.")
    if not graph.readers:
        return None
    reader = graph.readers[0]
    split = Split(len(reader.order), count, batch_size, LastBatchPolicy(policy), bool(reader.pad_last_batch))
    if not split.steps:
        reader.fail(
            f"'drop' leaves no batch: {split.size} samples in {count} shard(s) do not fill one batch of "
            f"{batch_size}. Use a smaller batch, or another `last_batch_policy`."
        )
    # Ranks that build their own shards often have seeds of their own, but they must agree on the order.
    default = (reader.seed if reader.seed >= 0 else seed) if together or count == 1 else 0
    chosen = next(one for one in (shuffle_seed, reader.shuffle_after_epoch_seed, default) if one is not None)
    order = next((other.order for other in graph.readers if other.order.lead), reader.order)  # blocks have a say
    return Schedule(order, split, int(chosen))


def reader_meta(reader: Reader) -> dict[str, Any]:
    size, shards = len(reader.order), reader.num_shards
    return {
        "epoch_size": size,
        "epoch_size_padded": -(-size // shards) * shards if reader.pad_last_batch else size,
        "number_of_shards": shards,
        "shard_id": reader.shard_id,
        "pad_last_batch": int(reader.pad_last_batch),
        "stick_to_shard": 1,
        **reader.meta(),
    }
