"""A graph, and the ways to read from it."""

import json
import os
import secrets
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any, Literal

from PIL.Image import Image

from raypipe import debug as _debug  # noqa: F401  (these two declare the operators)
from raypipe import fn as _fn  # noqa: F401
from raypipe.checkpoint import parse as parse_checkpoint
from raypipe.errors import GraphError, IteratorError, did_you_mean
from raypipe.executors.base import Executor, Settings
from raypipe.executors.debug import DebugExecutor
from raypipe.executors.local import LocalExecutor
from raypipe.formats import indexes
from raypipe.formats.storage import PathLike
from raypipe.graph import trace
from raypipe.graph.fingerprint import fingerprint
from raypipe.iterator import Contract, ShardIterator
from raypipe.pictures.batch import contact_sheet
from raypipe.pictures.plan import Explanation
from raypipe.pipeline.graph_builder import GraphBuilder
from raypipe.pipeline.stepping import Stepping
from raypipe.plan.explain import describe_epochs, describe_stages
from raypipe.plan.planner import make_plan
from raypipe.plan.stages import Placement, Stage, Step
from raypipe.runtime.feed import Feed
from raypipe.runtime.route import Route
from raypipe.sampling.schedule import Schedule
from raypipe.sharding import check_can_shard, make_schedule, reader_meta
from raypipe.stats import Stats, summarise, timeline
from raypipe.writers import job
from raypipe.writers.file_format import FileFormat
from raypipe.writers.manifest import Manifest
from raypipe.writers.parquet import Parquet
from raypipe.writers.webdataset import WebDataset

NO_EFFECT = (
    *("bytes_per_sample", "concurrency", "default_cuda_stream_priority", "enable_checkpointing"),
    *("enable_memory_stats", "exec_async", "exec_dynamic", "exec_pipelined", "experimental_exec_dynamic"),
    *("max_streams", "py_callback_pickler", "py_num_workers", "py_start_method", "set_affinity"),
    *("output_dtype", "output_ndim", "stream_policy"),
)
"""Arguments that only tune or inform DALI's engine. They are accepted."""


class Pipeline(GraphBuilder, Stepping):
    """A graph of operators and the settings that it runs with. `docs/pipelines.md` explains each argument."""

    def __init__(
        self,
        batch_size: int,
        num_threads: int | None = None,
        device_id: int | None = None,
        seed: int | None = None,
        *,
        prefetch_queue_depth: int = 2,
        prefetch_bytes: int | None = None,
        shuffle_seed: int | None = None,
        executor: Literal["auto", "local", "ray"] = "auto",
        gpu_fallback: bool = False,
        fuse: bool = True,
        on_error: Literal["raise", "skip", "replace"] = "raise",
        max_errors: int = 100,
        stall_timeout: float = 600.0,
        enable_conditionals: bool = False,
        debug: bool = False,
        checkpoint: str | bytes | None = None,
        **no_effect: Any,
    ) -> None:
        for name in no_effect.keys() - NO_EFFECT:
            raise TypeError(f"Pipeline has no argument {name!r}.{did_you_mean(name, argument_names())}")
        if executor not in ("auto", "local", "ray"):
            raise ValueError(f"`executor` is 'auto', 'local' or 'ray', not {executor!r}.")
        if on_error not in ("raise", "skip", "replace"):
            raise ValueError(f"`on_error` is 'raise', 'skip' or 'replace', not {on_error!r}.")
        if not stall_timeout > 0 or max_errors < 0:
            raise ValueError("`stall_timeout` must be positive, and `max_errors` cannot be negative.")
        GraphBuilder.__init__(self, enable_conditionals, debug)
        Stepping.__init__(self)
        self.batch_size = self.max_batch_size = _count("batch_size", batch_size)
        self.num_threads = None if num_threads is None else _count("num_threads", num_threads)
        self.device_id = None if device_id is None or device_id < 0 else int(device_id)
        self._given_seed = None if seed is None or seed < 0 else int(seed)
        self.seed = secrets.randbits(53) if self._given_seed is None else self._given_seed  # JavaScript holds 53 bits
        self._shuffle_seed, self._executor_name, self._fuse = shuffle_seed, executor, fuse
        self._max_errors, self._checkpoint = max_errors, checkpoint
        self._settings = Settings(
            self.num_threads,
            self.device_id,
            _count("prefetch_queue_depth", prefetch_queue_depth),
            None if prefetch_bytes is None else _count("prefetch_bytes", prefetch_bytes),
            gpu_fallback,
            on_error,
            stall_timeout,
        )
        self._executor: Executor | None = None
        self._num_epochs: int | None = None
        self._closed = False

    @staticmethod
    def current() -> "Pipeline | None":
        """The pipeline whose graph this thread or task is defining."""
        return trace.current_pipeline()

    @property
    def is_restored_from_checkpoint(self) -> bool:
        return self._checkpoint is not None

    def build(self) -> None:
        """List the data and plan the stages. Everything that needs it calls it."""
        if self._closed:
            raise IteratorError("The pipeline is closed.")
        if self._executor:
            return
        if hasattr(self, "iter_setup"):
            raise GraphError("`iter_setup` is not implemented. Give fn.external_source a `source` instead.")
        self._graph = graph = self._graph_to_build()
        executor = LocalExecutor if self._definition else self._executor_class()
        with indexes.built_by(executor.build_indexes):
            graph.prepare()
        if self._settings.on_error == "replace" and not graph.readers:
            raise GraphError("on_error='replace' needs a reader to take other samples from. Use 'skip'.")
        has_own_seed = self._given_seed is not None
        self._contract = Contract(
            graph.output_names, self._returns_one_node, fingerprint(graph), has_own_seed, self._max_errors
        )
        self._stages: tuple[Stage, ...] = ()
        if self._definition:
            self._executor = DebugExecutor(self._definition, graph, self._settings)
        else:
            self._stages = make_plan(graph, self._fuse, remote=executor is not LocalExecutor)
            self._executor = executor(self._stages, graph.outputs, self._settings)

    # Looking at it

    def explain(self, num_epochs: int | None = None, *, path: PathLike | None = None) -> Explanation:
        """The stages, where they run, and what is fused: as text, and as a picture in a notebook or at `path`.

        `num_epochs` defaults to the latest iterator's.
        """
        executor, epochs = self._built(), describe_epochs(self._graph, num_epochs or self._num_epochs)
        places = ["in order, on one thread of the consumer's process"] * bool(self._graph.ordered_streams)
        stages = list(zip(self._all_stages(), places + executor.places(), strict=True))
        heading = f"{executor.kind} executor, batches of {self.batch_size}, {epochs}"
        text = "\n".join([heading, *describe_stages(stages)])
        names = map(str, self._graph.output_names or range(len(self._graph.outputs)))
        explanation = Explanation.of(text, stages, dict(zip(names, self._graph.outputs, strict=True)))
        if path is not None:
            explanation.picture().save(path)
        return explanation

    def preview(self, path: PathLike | None = None, *, count: int = 32, ltrb: bool | None = None) -> Image:
        """A contact sheet of the first batch, un-normalised, with labels and boxes. It moves no other iterator.

        `ltrb` says whether boxes are corners, rather than a corner and a size. By default the graph tells.
        """
        planned = self._num_epochs
        with self.iterator(num_epochs=1) as iterator:
            step, self._num_epochs = next(iterator, ()), planned
        batches = list(step.values() if isinstance(step, dict) else step)
        sheet = contact_sheet(self._graph, batches, _count("count", count), ltrb)
        if path is not None:
            sheet.save(path)
        return sheet

    def stats(self) -> Stats:
        """What each stage and operator has done so far. Print it for a table that ends in advice."""
        return summarise(self._all_stages(), self._built().accounts(with_spans=False))

    def trace(self, path: PathLike) -> None:
        """Write the latest work of every thread to a JSON file that Perfetto opens."""
        events = timeline(self._all_stages(), self._built().accounts(with_spans=True))
        Path(path).write_text(json.dumps(events), "utf-8")

    def reader_meta(self, name: str | None = None) -> Any:
        """A reader's size and sharding, under DALI's keys; without a name, every reader's by its name."""
        self.build()
        readers = {r.name or f"{r.schema}_{index}": reader_meta(r) for index, r in enumerate(self._graph.readers)}
        if name is not None and name not in readers:
            raise KeyError(f"There is no reader named {name!r}. There are {list(readers)}.")
        return readers if name is None else readers[name]

    def epoch_size(self, name: str | None = None) -> Any:
        if name is not None:
            return self.reader_meta(name)["epoch_size_padded"]
        return {reader: meta["epoch_size_padded"] for reader, meta in self.reader_meta().items()}

    # Reading

    def iterator(
        self,
        shard_id: int | None = None,
        num_shards: int | None = None,
        num_epochs: int | None = None,
        last_batch_policy: str = "partial",
    ) -> ShardIterator:
        """One shard's iterator. The reader's own `shard_id` and `num_shards` are the defaults."""
        self.build()
        own_id, own_count = next(((r.shard_id, r.num_shards) for r in self._graph.readers), (0, 1))
        num_shards = own_count if num_shards is None else _count("num_shards", num_shards)
        shard_id = own_id if shard_id is None else shard_id
        if not 0 <= shard_id < num_shards:
            raise ValueError(f"shard_id={shard_id} is not one of num_shards={num_shards} shards.")
        return self._shard(shard_id, num_shards, num_epochs, last_batch_policy, together=False)

    def shards(
        self, count: int, num_epochs: int | None = None, last_batch_policy: str = "partial"
    ) -> list[ShardIterator]:
        """Iterators that share the data between them. Each can be sent to another process."""
        executor, count = self._built(), _count("count", count)
        shards = [self._shard(shard, count, num_epochs, last_batch_policy, together=True) for shard in range(count)]
        executor.prepare(count)
        return shards

    # Writing

    def write_parquet(
        self,
        path: PathLike,
        *,
        target_file_bytes: int = job.TARGET_FILE_BYTES,
        overwrite: bool = False,
        filesystem: Any = None,
        shapes: Mapping[str, Sequence[int]] | None = None,
        compression: str | None = "snappy",
        writers: int | None = None,
        progress: bool = True,
    ) -> Manifest:
        """Write one epoch to a folder, a column for each named output. Run again, it does what is left.

        `shapes` stores outputs as fixed-shape tensors, or with `()` as plain numbers. See `docs/writing.md`.
        """
        format = Parquet(compression or "none", shapes or {})
        return self._write(format, path, filesystem, target_file_bytes, overwrite, writers, progress)

    def write_webdataset(
        self,
        path: PathLike,
        *,
        target_file_bytes: int = job.TARGET_FILE_BYTES,
        overwrite: bool = False,
        filesystem: Any = None,
        writers: int | None = None,
        progress: bool = True,
    ) -> Manifest:
        """Write one epoch to a folder of tar shards. Run again, it does what is left.

        Each output's name is a file's extension, and one named `"__key__"` names the samples.
        """
        return self._write(WebDataset(), path, filesystem, target_file_bytes, overwrite, writers, progress)

    def close(self) -> None:
        """Stop the threads and actors, also those that shards use. Delivered batches stay valid."""
        for iterator in self._own_iterators():
            iterator.close()
        if self._executor:
            self._executor.close()
        self._closed = True

    def share_cluster(self, trainers: int) -> None:
        """Say that Ray Train workers consume this pipeline. `raypipe.plugin.ray_train` calls it."""
        self._settings = replace(self._settings, trainers=trainers)
        if self._executor:
            self._executor.settings = self._settings

    def __getstate__(self) -> dict[str, Any]:
        """A copy has the graph, the settings and the seed, and builds its own workers."""
        unbuilt = {name: value for name, value in vars(self).items() if name not in ("_graph", "_stages")}
        unbuilt |= {"_executor": None, "_default": None, "_endless": None, "_needs_reset": False}
        return unbuilt | {"device_id": None, "_settings": replace(self._settings, device_id=None)}

    @classmethod
    def _blank(cls, **settings: Any) -> "Pipeline":
        return Pipeline(**settings)  # a subclass has arguments of its own

    @property
    def _is_built(self) -> bool:
        return self._executor is not None

    def _saved_settings(self) -> dict[str, Any]:
        return {
            "batch_size": self.batch_size,
            "seed": self._given_seed,
            "shuffle_seed": self._shuffle_seed,
            "max_errors": self._max_errors,
            "on_error": self._settings.on_error,
            "gpu_fallback": self._settings.gpu_fallback,
        }

    def _write(
        self, format: FileFormat, path: PathLike, filesystem: Any, size: int, overwrite: bool, writers: Any, bar: bool
    ) -> Manifest:
        def schedule_for(seed: int) -> Schedule | None:
            return make_schedule(self._graph, 1, self.batch_size, "partial", seed, self._shuffle_seed, together=True)

        size, writers = _count("target_file_bytes", size), None if writers is None else _count("writers", writers)
        executor = self._built()
        source = job.Source(self._graph, executor, self._contract, self.seed, schedule_for)
        return job.write(source, format, path, filesystem, size, overwrite, writers, bar)

    def _all_stages(self) -> list[Stage]:
        self.build()
        pulled = tuple(Step((stream,), frozenset()) for stream in self._graph.ordered_streams)
        return [Stage("source", Placement(), pulled)] * bool(pulled) + list(self._stages)

    def _built(self) -> Executor:
        self.build()
        assert self._executor
        return self._executor

    def _executor_class(self) -> type[Executor]:
        connected = "ray" in sys.modules and sys.modules["ray"].is_initialized()
        placed = any(Placement.of([operator]) for operator in self._graph.operators)
        suggested = connected or placed or os.environ.get("RAY_ADDRESS")
        if self._executor_name == "local" or (self._executor_name == "auto" and not suggested):
            return LocalExecutor
        from raypipe.executors.ray.executor import RayExecutor

        return RayExecutor

    def _shard(self, shard: int, count: int, num_epochs: int | None, policy: str, together: bool) -> ShardIterator:
        check_can_shard(self._graph, count, together)
        seeds = self.seed, self._shuffle_seed
        schedule = make_schedule(self._graph, count, self.batch_size, policy, *seeds, together)
        self._num_epochs = None if num_epochs is None else _count("num_epochs", num_epochs)
        feeds = [Feed(stream, self.batch_size) for stream in self._graph.ordered_streams]
        route = Route(schedule, shard, self.batch_size, self.seed, self._num_epochs, feeds)
        iterator = ShardIterator(self._built(), route, self._contract)
        if self._checkpoint is not None:
            iterator.load_state_dict(parse_checkpoint(self._checkpoint))
        return iterator


def argument_names() -> list[str]:
    code = Pipeline.__init__.__code__
    return [*code.co_varnames[1 : code.co_argcount + code.co_kwonlyargcount], *NO_EFFECT]


def _count(name: str, value: Any) -> int:
    if not isinstance(value, Integral) or int(value) < 1:
        raise ValueError(f"`{name}` is a whole number from 1, not {value!r}.")
    return int(value)
