"""What one worker has done: totals for each step, and its latest spans of work."""

import os
import socket
import threading
import time
from collections import defaultdict, deque
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

Place: TypeAlias = tuple[str, int]
"""A stage, and the serial number of a step's last operator."""

WAITING: Place = "consumer", -1
"""The time for which iterators have kept their caller waiting."""
_SPANS_KEPT = 20_000


@dataclass
class Totals:
    samples: int = 0
    bytes: int = 0
    bad: int = 0
    retries: int = 0
    seconds: float = 0.0
    timed_samples: int = 0


class Span(NamedTuple):
    place: Place
    thread: int
    start: float
    """By the wall clock, which nodes roughly share."""
    seconds: float
    epoch: int
    step: int


class Account(NamedTuple):
    process: str
    threads: int
    seconds: float
    """From the end of its first batch to the end of its latest."""
    totals: dict[Place, Totals]
    spans: list[Span]


class Ledger:
    """The first batch is left out of the times, since it compiles kernels and loads models."""

    def __init__(self) -> None:
        self._totals: defaultdict[Place, Totals] = defaultdict(Totals)
        self._spans: deque[tuple[Any, ...]] = deque(maxlen=_SPANS_KEPT)
        self._began = self._ended = 0.0
        self._lock = threading.Lock()

    def finish_batch(self) -> None:
        self._began = self._began or time.time()

    def note(self, span: tuple[Any, ...], samples: int, size: int = 0, bad: int = 0, helped: float = 0.0) -> None:
        """`span` has a `Span`'s fields. `helped` is the time that other threads have spent on it."""
        place, _, start, seconds, _, _ = span
        with self._lock:
            totals = self._totals[place]
            totals.samples += samples
            totals.bytes += size
            totals.bad += bad
            if 0 < self._began <= start:
                totals.seconds += seconds + helped
                totals.timed_samples += samples
                self._ended = start + seconds
            self._spans.append(span)

    def note_retry(self, stage: str) -> None:
        with self._lock:
            self._totals[stage, -1].retries += 1

    def account(self, threads: int, with_spans: bool) -> Account:
        with self._lock:
            totals = {place: replace(own) for place, own in self._totals.items()}
            spans = [Span(*span) for span in self._spans] if with_spans else []
        seconds = max(0.0, self._ended - self._began)
        return Account(f"{socket.gethostname()}:{os.getpid()}", threads, seconds, totals, spans)
