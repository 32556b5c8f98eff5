"""The driver's side of a job: it hands out ranges, replaces lost writers, and publishes their files."""

import itertools
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from raypipe.errors import StallError, WriteError
from raypipe.executors.base import STALL_ADVICE
from raypipe.runtime.bad_samples import check_error_count, warn_of
from raypipe.runtime.envelope import BadSample
from raypipe.writers import ranges
from raypipe.writers.folder import Folder
from raypipe.writers.hosts import Host, start_host
from raypipe.writers.progress import ProgressBar
from raypipe.writers.workspace import REQUESTS_AT_ONCE
from raypipe.writers.writer import Report, Task, Writer

_POLL_SECONDS, _RECOUNT_SECONDS = 0.25, 10.0
_WORTH_SHARING_SECONDS = 30.0  # a new writer must start, and its range ends in one more short file
_ATTEMPTS = 4


@dataclass
class _Lane:
    """One writer, and the range that it has left."""

    host: Host
    number: int
    span: range
    """From the start of the file that it is writing."""
    place: int
    failures: int
    bad: Sequence[BadSample] = ()
    heard_at: float = field(default_factory=time.monotonic)
    first_report: tuple[float, int] | None = None

    def seconds_left(self) -> float:
        began, first = self.first_report or (0.0, self.place)
        return (self.heard_at - began) * (self.span.stop - self.place) / max(1, self.place - first)


class Coordinator:
    """It does work for each file and each report, never for each sample."""

    def __init__(self, task: Task, folder: Folder, count_writers: Callable[[], int], max_errors: int) -> None:
        self._task, self._folder, self._count_writers, self._max_errors = task, folder, count_writers, max_errors
        self._batch_size = task.schedule.split.batch_size
        self._wanted, self._recount_at = count_writers(), time.monotonic() + _RECOUNT_SECONDS
        gaps = ranges.gaps(folder.manifest.parts, task.job.samples)
        self._waiting = deque(ranges.share_out(gaps, self._wanted, self._batch_size))
        self._done, self._bad = task.job.samples - sum(map(len, gaps)), len(folder.manifest.bad_samples)
        self._lanes: dict[int, _Lane] = {}
        self._calls: dict[Future[Report], _Lane] = {}
        self._commits: set[Future[None]] = set()
        self._committer = ThreadPoolExecutor(REQUESTS_AT_ONCE)  # in object storage, a move is a copy

    def run(self, shows_progress: bool) -> None:
        with ProgressBar(self._task.job.samples, self._done, shows_progress) as bar, self._committer:
            try:
                if self._waiting:
                    self._task.executor.prepare(min(self._wanted, len(self._waiting)))
                while self._waiting or self._lanes or self._commits:
                    self._take_turn()
                    under_way = sum(lane.place - lane.span.start for lane in self._lanes.values())
                    bar.show(self._done + under_way, self._bad_so_far())
            finally:
                for lane in self._lanes.values():
                    lane.host.close()

    def _take_turn(self) -> None:
        if time.monotonic() > self._recount_at:
            self._wanted, self._recount_at = self._count_writers(), time.monotonic() + _RECOUNT_SECONDS
        while self._waiting and len(self._lanes) < self._wanted:
            self._start(self._waiting.popleft())
        pending: list[Future[Any]] = [*self._calls, *self._commits]
        wait(pending, _POLL_SECONDS, FIRST_COMPLETED)
        for commit in [commit for commit in self._commits if commit.done()]:
            self._commits.remove(commit)
            commit.result()
        for call, lane in list(self._calls.items()):
            if not call.done():
                self._check_progress(lane)
                continue
            del self._calls[call]
            if error := call.exception():
                self._replace(lane, error)
            else:
                self._hear(lane, call.result())

    def _start(self, span: range, failures: int = 0) -> None:
        number = next(number for number in itertools.count() if number not in self._lanes)
        host = start_host(self._task.executor, partial(Writer, self._task, number, span), number)
        self._lanes[number] = lane = _Lane(host, number, span, span.start, failures)
        self._calls[host.call("advance", span.stop)] = lane

    def _stop(self, lane: _Lane) -> None:
        self._lanes.pop(lane.number).host.close()

    def _replace(self, lane: _Lane, error: BaseException) -> None:
        """The lost writer's draft is never published, so the new one can begin that file again."""
        self._stop(lane)
        if lane.failures + 1 == _ATTEMPTS:
            raise WriteError(
                f"{_ATTEMPTS} writers in a row failed on one file in {self._task.space.root}. The finished files "
                f"are kept, so the same call carries on. The last failure: {type(error).__name__}: {error}"
            ) from error
        self._start(lane.span, lane.failures + 1)

    def _hear(self, lane: _Lane, report: Report) -> None:
        for text in report.printed:
            print(text, flush=True)
        if report.error:
            raise report.error
        lane.place, lane.bad, lane.heard_at = report.place, report.bad, time.monotonic()
        lane.first_report = lane.first_report or (lane.heard_at, lane.place)
        if report.bad:
            check_error_count(self._bad_so_far(), self._max_errors, report.bad, "job")
        if report.part:
            warn_of(report.bad, stacklevel=7)
            self._commits.add(self._committer.submit(self._folder.commit, report.part, report.draft, report.types))
            self._done, self._bad = self._done + lane.place - lane.span.start, self._bad + len(report.bad)
            lane.span, lane.bad, lane.failures = range(lane.place, lane.span.stop), (), 0
        if not lane.span:
            self._stop(lane)
            return
        if len(self._lanes) + len(self._waiting) < self._wanted and lane.seconds_left() > _WORTH_SHARING_SECONDS:
            kept, *given = ranges.cut(range(lane.place, lane.span.stop), 2, self._batch_size)
            lane.span = range(lane.span.start, kept.stop)
            self._waiting += given
        self._calls[lane.host.call("advance", lane.span.stop)] = lane

    def _bad_so_far(self) -> int:
        return self._bad + sum(len(lane.bad) for lane in self._lanes.values())

    def _check_progress(self, lane: _Lane) -> None:
        """A writer watches the stages that it waits for. This watches the writer."""
        patience = self._task.executor.settings.stall_timeout
        if time.monotonic() - lane.heard_at > patience:
            answer = lane.host.call("seconds_in_storage")
            if not wait([answer], patience).done or (not answer.exception() and answer.result() > patience):
                raise StallError(
                    f"A writer has been stuck on {self._task.space.root} for {patience:g} s.{STALL_ADVICE}"
                )
            lane.heard_at = time.monotonic()
