"""One writer: it consumes a range of the order, and turns it into drafts of files."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from raypipe.batch.column import Column
from raypipe.errors import RaypipeError, WriteError
from raypipe.executors.base import Executor
from raypipe.runtime.envelope import BadSample, Envelope
from raypipe.runtime.route import Route
from raypipe.sampling.schedule import Position, Schedule
from raypipe.sampling.shards import Split
from raypipe.writers.file_format import FileFormat, OpenFile, UnfitSample
from raypipe.writers.manifest import Job, Part
from raypipe.writers.workspace import Workspace

_REPORT_SECONDS = 1.0
_LONGEST_FILE_SECONDS = 900.0  # the most work that a kill can cost, however little a filter keeps


@dataclass(frozen=True)
class Task:
    """What all of a job's writers are given."""

    executor: Executor
    schedule: Schedule
    job: Job
    format: FileFormat
    target_bytes: int
    space: Workspace


@dataclass
class Report:
    """How far a writer has got since it finished its last part."""

    place: int
    bad: list[BadSample] = field(default_factory=list)
    printed: list[str] = field(default_factory=list)
    """Since the last report."""
    part: Part | None = None
    draft: str | None = None
    types: Mapping[str, str] = field(default_factory=dict)
    error: RaypipeError | None = None
    """One that trying again would not cure."""


class _Prefix(Split):
    """Every writer sees the batches of a lone shard, so whole-batch operators do not depend on the writers."""

    def span(self, shard: int) -> range:
        return range(self.size)


class Writer:
    def __init__(self, task: Task, number: int, span: range) -> None:
        self._task, self._batch_size = task, task.schedule.split.batch_size
        end = min(task.job.samples, span.stop + -span.stop % self._batch_size)
        schedule = replace(task.schedule, split=_Prefix(**{**vars(task.schedule.split), "size": end}))
        self._route = Route(schedule, number, self._batch_size, task.job.seed, 1)
        self._window: Any = None
        self._envelope: Envelope | None = None
        self._storing_since: float | None = None
        self._begin_part(span.start)

    def advance(self, stop: int) -> Report:
        """Work for a moment, or up to the end of a part. `stop` may come nearer from one call to the next."""
        report, deadline = self._report, time.monotonic() + _REPORT_SECONDS
        report.printed = []
        try:
            while True:
                self._write_some(stop)
                now = time.monotonic()
                if report.place == stop or (self._file and self._file.is_full) or now > self._part_deadline:
                    return self._finish_part()
                if now > deadline:
                    return report
        except RaypipeError as error:
            return replace(report, error=error)

    def seconds_in_storage(self) -> float:
        """How long the current request to storage has taken. Another thread asks."""
        since = self._storing_since
        return 0.0 if since is None else time.monotonic() - since

    def close(self) -> None:
        if self._window:
            self._window.close()

    def _begin_part(self, start: int) -> None:
        self._start, self._rows, self._report = start, 0, Report(start)
        self._file: OpenFile | None = None
        self._part_deadline = time.monotonic() + _LONGEST_FILE_SECONDS

    def _finish_part(self) -> Report:
        report, name, size = self._report, None, 0
        if self._file:
            assert report.draft
            with self._storing():
                self._file.finish()
                size = self._stream.tell()
                self._task.space.seal(report.draft, self._stream)
            name, report.types = Part.stem(self._start, report.place) + self._task.format.suffix, self._file.types
        report.part = Part(self._start, report.place, name, self._rows, size, tuple(report.bad))
        self._begin_part(report.place)
        return report

    def _write_some(self, stop: int) -> None:
        """Up to the end of a batch. A part may begin and end inside one, which is still computed whole."""
        step, first = divmod(self._report.place, self._batch_size)
        envelope = self._take(step)
        last = min(len(envelope.ticket.keys), stop - step * self._batch_size)
        low, high = envelope.rows.searchsorted([first, last]).tolist()
        if low < high and (end := self._write_rows(envelope, low, high)) < high:
            last = int(envelope.rows[end])
        self._report.bad += [bad for row, bad in self._bad_rows if first <= row < last]
        self._report.place = step * self._batch_size + last

    def _write_rows(self, envelope: Envelope, low: int, high: int) -> int:
        """As many as the file wants. Gives the first that is left."""
        with self._storing():
            if not self._file:
                self._report.draft, self._stream = self._task.space.new_draft()
                self._file = self._task.format.open(self._stream, self._task.target_bytes)
            rows = np.arange(low, low + self._file.rows_wanted(self._row_bytes[low:high]))
            columns = self._columns
            if len(rows) < len(envelope.rows):
                columns = {name: column.take(rows).packed() for name, column in columns.items()}
            try:
                self._file.write(columns, envelope.keys[rows])
            except UnfitSample as unfit:
                raise WriteError(f"Cannot write {envelope.sample_name(low + unfit.row)}: {unfit}") from None
        self._rows += len(rows)
        return low + len(rows)

    def _take(self, step: int) -> Envelope:
        if self._envelope and self._envelope.ticket.step == step:
            return self._envelope
        self._window = self._window or self._task.executor.window(self._route)
        envelope: Envelope = self._window.take(Position(0, step))
        if envelope.error:
            raise envelope.error
        if envelope.ended:
            raise WriteError(f"An external source ended at step {step}, before the reader did.")
        columns = list(map(_on_host, envelope.columns.values()))
        self._envelope, self._bad_rows = envelope, list(_rows_of_bad_samples(envelope))
        self._columns = dict(zip(self._task.job.columns, columns, strict=True))
        self._row_bytes = 1 + np.sum([column.sizes * column.dtype.itemsize for column in columns], axis=0)
        self._report.printed += [text for _, text in sorted(envelope.printed.items())]
        return envelope

    @contextmanager
    def _storing(self) -> Iterator[None]:
        self._storing_since = time.monotonic()
        try:
            yield
        finally:
            self._storing_since = None


def _on_host(column: Column) -> Column:
    return column.with_data(column.data.get()) if column.on_gpu else column


def _rows_of_bad_samples(envelope: Envelope) -> Iterator[tuple[int, BadSample]]:
    if envelope.bad:
        rows = envelope.lost_rows().tolist()
        indices = envelope.ticket.index(envelope.ticket.keys[rows]).tolist()
        for bad in envelope.bad:
            which = indices.index(bad.position)
            indices[which] = None  # with `repeat`, a batch can hold a sample twice
            yield rows[which], bad
