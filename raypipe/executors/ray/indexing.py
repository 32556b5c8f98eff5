"""Build indexes on the cluster, so that the driver does not read a whole data set."""

from collections.abc import Iterator, Sequence

import ray

from raypipe.executors.ray import cluster
from raypipe.formats.indexes import Index, Indexer, on_threads
from raypipe.formats.storage import StoredFile

_BYTES_A_TASK = 256 << 20  # less is quicker done than sent


@ray.remote(num_cpus=0, enable_task_events=False)  # trainers may hold every CPU
def _index(indexer: Indexer, files: Sequence[StoredFile]) -> list[Index]:
    return list(on_threads(indexer, files))


def on_cluster(indexer: Indexer, files: Sequence[StoredFile]) -> Iterator[Index]:
    tasks = min(len(files), sum(file.size for file in files) // _BYTES_A_TASK)
    if tasks > 1:
        cluster.connect()
        nodes = cluster.supply().nodes_with_cores
        tasks = min(tasks, len(nodes))
    if tasks < 2:
        yield from on_threads(indexer, files)
        return
    parts = [files[len(files) * task // tasks : len(files) * (task + 1) // tasks] for task in range(tasks)]
    running = [_index.options(**cluster.on_node(nodes[n])).remote(indexer, part) for n, part in enumerate(parts)]
    try:
        for task in running:
            yield from ray.get(task)
    except ray.exceptions.RayTaskError as error:
        raise error.cause from None
    finally:
        for task in running:
            ray.cancel(task)
