"""Where a pipeline's time goes: as data, as a table with advice, and as a timeline."""

import io
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from raypipe.plan.explain import step_names
from raypipe.plan.stages import Stage
from raypipe.runtime.ledger import WAITING, Account, Totals

_NOTICEABLE_WAIT, _NEARLY_FULL = 0.1, 0.6


@dataclass(frozen=True)
class StepStats:
    """One operator, or several that are fused."""

    name: str
    samples: int
    samples_per_second: float
    """For one thread that does nothing else."""
    busy_seconds: float
    bytes: int
    """Of its outputs."""
    bad_samples: int


@dataclass(frozen=True)
class StageStats:
    name: str
    replicas: int
    threads: int
    """In all its replicas."""
    uses_gpu: bool
    samples_per_second: float
    busy_seconds: float
    waiting_seconds: float
    """For which its threads had nothing to do."""
    retries: int
    steps: tuple[StepStats, ...]

    @property
    def load(self) -> float:
        return self.busy_seconds / (self.busy_seconds + self.waiting_seconds or 1)


@dataclass(frozen=True)
class Stats:
    """`print` shows a table, and `dataclasses.asdict` gives plain data."""

    stages: tuple[StageStats, ...]
    consumer_waiting: float | None
    """The share of its time that a consumer in this process has waited for batches."""
    advice: str

    def __str__(self) -> str:
        from rich.console import Console
        from rich.filesize import decimal
        from rich.table import Column, Table

        numbers = "samples", "samples/s", "busy", "waiting", "output", "retries", "bad"
        table = Table(Column(overflow="fold"), *(Column(name, justify="right") for name in numbers), box=None)
        for stage in self.stages:
            times = (f"{seconds:,.1f} s" for seconds in (stage.busy_seconds, stage.waiting_seconds))
            title = f"stage {stage.name}: {stage.threads} thread(s) in {stage.replicas} process(es)"
            table.add_row(title, "", f"{stage.samples_per_second:,.0f}", *times, "", str(stage.retries))
            for step in stage.steps:
                cells = f"{step.samples_per_second:,.0f}", f"{step.busy_seconds:,.1f} s", "", decimal(step.bytes), ""
                table.add_row(f"  {step.name}", f"{step.samples:,}", *cells, str(step.bad_samples))
        Console(file=(text := io.StringIO()), width=140, markup=False, emoji=False, color_system=None).print(table)
        return "\n".join([*(line.rstrip() for line in text.getvalue().splitlines()), self.advice])


def summarise(stages: Sequence[Stage], accounts: Sequence[Account]) -> Stats:
    summaries = tuple(_stage_stats(stage, accounts) for stage in stages)
    consumers = [one for one in accounts if WAITING in one.totals and one.seconds]
    waiting = min(1.0, consumers[0].totals[WAITING].seconds / consumers[0].seconds) if consumers else None
    return Stats(summaries, waiting, _advice(summaries, waiting))


def _stage_stats(stage: Stage, accounts: Sequence[Account]) -> StageStats:
    places = step_names([stage])
    own = [account for account in accounts if not account.totals.keys().isdisjoint(places)]
    steps = []
    for place, name in places.items():
        totals = [account.totals.get(place, Totals()) for account in own]
        samples, size, bad, _, seconds, timed = (sum(getattr(one, key) for one in totals) for key in vars(Totals()))
        steps.append(StepStats(name, samples, timed / seconds if seconds else 0.0, seconds, size, bad))
    first = next(iter(places))
    return StageStats(
        stage.name,
        len(own),
        sum(account.threads for account in own),
        stage.uses_gpu,
        sum(one.totals.get(first, Totals()).timed_samples / one.seconds for one in own if one.seconds),
        sum(step.busy_seconds for step in steps),
        sum(map(_idle_seconds, own)),
        sum(account.totals.get((stage.name, -1), Totals()).retries for account in accounts),
        tuple(steps),
    )


def _idle_seconds(account: Account) -> float:
    """Stages in one process share its threads."""
    busy = sum(totals.seconds for place, totals in account.totals.items() if place != WAITING)
    return max(0.0, account.threads * account.seconds - busy)


def _advice(stages: Sequence[StageStats], waiting: float | None) -> str:
    if not any(stage.busy_seconds for stage in stages):
        return "Too few batches have been read to tell."
    if waiting is not None and waiting < _NOTICEABLE_WAIT:
        return f"The consumer is the limit: it waits for batches {waiting:.0%} of the time."
    stage = max(stages, key=lambda one: one.load)
    if stage.load < _NEARLY_FULL and waiting is None:
        return "The consumers are the limit, or the hand-over to them: no stage is busy most of the time."
    if stage.load < _NEARLY_FULL:
        return "No stage is busy most of the time, so hand-overs are the limit: raise `batch_size` or `prefetch_bytes`."
    step = max(stage.steps, key=lambda one: one.busy_seconds)
    more = f"{stage.replicas} more GPU(s)" if stage.uses_gpu else f"{math.ceil(stage.threads * stage.load)} more CPU(s)"
    return f"Stage {stage.name!r} is the limit, mostly in {step.name}: {more} would double it."


def timeline(stages: Sequence[Stage], accounts: Sequence[Account]) -> Mapping[str, Any]:
    """In the JSON trace format that Perfetto and Chrome read."""
    names, events = {**step_names(stages), WAITING: "waiting for a batch"}, []
    zero = min((span.start for account in accounts for span in account.spans), default=0.0)
    for process, account in enumerate(accounts, 1):
        title = f"{', '.join(dict.fromkeys(stage for stage, _ in account.totals))} ({account.process})"
        events.append({"ph": "M", "name": "process_name", "pid": process, "args": {"name": title}})
        threads: dict[int, int] = {}
        for span in account.spans:
            events.append(
                {
                    "ph": "X",
                    "name": names[span.place],
                    "cat": span.place[0],
                    "pid": process,
                    "tid": threads.setdefault(span.thread, len(threads) + 1),
                    "ts": round((span.start - zero) * 1e6, 1),
                    "dur": round(span.seconds * 1e6, 1),
                    "args": {"epoch": span.epoch, "step": span.step},
                }
            )
    return {"traceEvents": events}
