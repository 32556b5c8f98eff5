"""One call of `write_parquet` or `write_webdataset`, from its checks to its manifest."""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from raypipe.errors import GraphError, WriteError
from raypipe.executors.base import Executor
from raypipe.fn.readers.stored import StoredReader
from raypipe.formats.storage import PathLike, is_local, resolve
from raypipe.graph.graph import Graph
from raypipe.graph.sources import Reader
from raypipe.iterator import Contract
from raypipe.sampling.schedule import Schedule
from raypipe.writers.coordinator import Coordinator
from raypipe.writers.file_format import FileFormat
from raypipe.writers.folder import Folder
from raypipe.writers.hosts import default_writers
from raypipe.writers.manifest import Job, Manifest
from raypipe.writers.workspace import Workspace
from raypipe.writers.writer import Task

TARGET_FILE_BYTES = 128 << 20
_LARGEST_S3_TARGET = 4 << 30  # S3 copies at most 5 GB in one request


@dataclass(frozen=True)
class Source:
    """What a job needs of its pipeline."""

    graph: Graph
    executor: Executor
    contract: Contract
    seed: int
    schedule_for: Callable[[int], Schedule | None]
    """The order that follows from a seed."""


def write(
    source: Source,
    format: FileFormat,
    path: PathLike,
    filesystem: Any,
    target_bytes: int,
    overwrite: bool,
    writers: int | None,
    progress: bool,
) -> Manifest:
    columns = _checked_columns(source)
    format.check(columns)

    def job_for(begun: Job | None) -> Job:
        seed = begun.seed if begun and not source.contract.has_own_seed else source.seed
        schedule, fingerprint = source.schedule_for(seed), source.contract.fingerprint
        assert schedule
        return Job(format.name, columns, format.options, len(schedule.order), fingerprint, seed, schedule.shuffle_seed)

    space = Workspace(*resolve(path, filesystem))
    if space.filesystem.type_name == "s3" and target_bytes > _LARGEST_S3_TARGET:
        raise ValueError(f"In S3, `target_file_bytes` can be at most {_LARGEST_S3_TARGET:,}.")
    folder = Folder(space)
    try:
        folder.open(job_for, overwrite, before_removing=partial(_check_are_no_input, source.graph.readers, space))
        if folder.manifest.complete:
            return folder.manifest
        job, executor = folder.manifest.job, source.executor
        schedule = source.schedule_for(job.seed)
        assert schedule
        task = Task(executor, schedule, job, format, target_bytes, space)
        Coordinator(task, folder, lambda: writers or default_writers(executor), source.contract.max_errors).run(
            progress
        )
        folder.finish()
    finally:
        with suppress(OSError):  # the next run tidies up too, and an error here would hide the first
            space.leave()
    return folder.manifest


def _checked_columns(source: Source) -> list[str]:
    graph, names = source.graph, source.contract.output_names
    if source.executor.kind == "debug":
        raise GraphError("With debug=True a pipeline has no fixed graph, so it cannot be written. Turn it off.")
    if not names or not all(isinstance(name, str) and name and name.isprintable() for name in names):
        raise GraphError(f"To be written, a pipeline returns a dict whose keys name its outputs, not {names}.")
    if source.executor.settings.on_error == "replace":
        raise GraphError("on_error='replace' would write some samples twice. Use 'skip'.")
    if not graph.readers or graph.ordered_streams:
        raise GraphError(
            "A job must be able to begin at any sample, so it needs a reader, and no source that can only be "
            "read in order. Use fn.readers.dataset."
        )
    if graph.readers[0].num_shards != 1:
        graph.readers[0].fail("a job writes the whole data set, so the reader cannot have `num_shards`.")
    return list(names)


def _check_are_no_input(readers: Iterable[Reader], space: Workspace, names: set[str]) -> None:
    def canonical(filesystem: Any, path: str) -> str:
        return os.path.realpath(path) if is_local(filesystem) else path

    doomed = {canonical(space.filesystem, space.path(name)) for name in names}
    for reader in readers:
        _check_are_no_input(getattr(reader, "sources", ()), space, names)
        for file in reader.files if isinstance(reader, StoredReader) else ():
            if canonical(file.filesystem, file.path) in doomed:
                raise WriteError(reader.message(f"it reads {file.path}, which overwrite=True would remove first."))
