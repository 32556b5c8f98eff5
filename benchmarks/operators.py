"""Time every operator beside DALI on the CPU, on small and on large samples.

Both libraries read the same batch in place, and neither delivers the results. A step applies a quick operator
many times, so that what a step costs either library in itself, feeding included, is a small part of each row.
As after any reader, raypipe runs small steps several at a time. `--steps-apart` keeps it from that, as an external
source or a Python operator in the graph would.
"""

import argparse
import contextlib
import ctypes
import dataclasses
import importlib
import os
import pkgutil
import re
import statistics
import time
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import operator_cases
from nvidia import dali
from operator_cases import BATCH_SIZE, Case, Samples
from rich.console import Console
from rich.table import Table

import raypipe
from raypipe.batch.column import Column
from raypipe.graph.call import Call
from raypipe.graph.node import DataNode
from raypipe.graph.operator import Operator, build, operator
from raypipe.graph.sources import Reader
from raypipe.runtime import window

SIZES = ("small", "large")
STEP_SECONDS, TRIAL_SECONDS, MOST_REPEATS = 0.003, 0.002, 64
MOST_MERGED_BYTES, MOST_MERGED_STEPS = window._CALL_BYTES, window._CALL_STEPS


@operator("_resident")
class Resident(Reader):
    """Gives the same batch at every step without a copy, as DALI's `repeat_last` with `no_copy` does."""

    samples: Samples
    steps_apart: bool

    outside_identity = ("samples",)
    size = 1 << 40

    @property
    def sees_the_batch(self) -> bool:
        return self.steps_apart

    def prepare(self) -> None:
        fitting = MOST_MERGED_BYTES // sum(array.nbytes for array in self.samples.arrays)
        arrays = self.samples.arrays * (1 if self.steps_apart else max(1, min(MOST_MERGED_STEPS, fitting)))
        self._column = Column.from_samples(arrays, self.samples.layout)

    def run(self, call: Call) -> Sequence[Column]:
        column, count = self._column, len(call)
        end = column.starts.item(count - 1) + column.sizes.item(count - 1)
        return [Column(column.data[:end], column.shapes[:count], column.starts[:count], column.layout)]


@operator("_sink")
class Sink(Operator):
    """Makes the copies that an operator may have left to whoever reads its results."""

    inputs: tuple[DataNode, ...] = dataclasses.field(kw_only=False)
    unpacked: set[bool]
    """Told whether there was any to make."""

    outside_identity = ("unpacked",)

    def run(self, call: Call) -> Sequence[Column]:
        self.unpacked.update(not call.input(node).is_packed for node in self.inputs)
        return [call.input(node).packed() for node in self.inputs]


def results(case: Case, library: Any, nodes: Sequence[Any]) -> list[Any]:
    returned = case.graph(library, *nodes)
    return list(returned) if isinstance(returned, list | tuple) else [returned]


def with_raypipe(
    case: Case, inputs: Sequence[Samples], repeats: int, options: argparse.Namespace, unpacked: set[bool] | None
) -> Any:
    with raypipe.Pipeline(BATCH_SIZE, options.threads, seed=0, executor="local", prefetch_queue_depth=1) as pipe:
        nodes = [build(Resident, samples=samples, steps_apart=options.steps_apart, preserve=True) for samples in inputs]
        for _ in range(repeats):
            outputs = results(case, raypipe, nodes)
            for node in outputs:
                node.producer.preserve = True  # or the repeats would be merged
            if unpacked is not None:
                build(Sink, outputs, unpacked=unpacked, preserve=True)
        pipe.set_outputs(0)
    return pipe


def with_dali(case: Case, inputs: Sequence[Samples], repeats: int, threads: int) -> Any:
    with dali.Pipeline(BATCH_SIZE, threads, None, seed=0, prefetch_queue_depth=1) as pipe:
        nodes = [
            dali.fn.external_source(name=f"in{index}", layout=samples.layout, no_copy=True, repeat_last=True)
            for index, samples in enumerate(inputs)
        ]
        for node in nodes + [node for _ in range(repeats) for node in results(case, dali, nodes)]:
            with contextlib.suppress(RuntimeError):  # an operator with several outputs has it already
                node.source.spec.AddArg("preserve", True)
            pipe.add_sink(node)
        pipe.set_outputs(dali.types.Constant(0, device="cpu"))
    pipe.build()
    for index, samples in enumerate(inputs):
        pipe.feed_input(f"in{index}", samples.arrays)
    return pipe


def seconds_per_step(pipe: Any, seconds: float, cpu_time: bool) -> float:
    """It starts and ends with the pipeline idle, so that work done ahead is counted once."""
    wait_until_idle()
    done = steps_computed(pipe)
    steps, began, others, own = 0, time.perf_counter(), other_threads_time(), time.thread_time()
    while time.perf_counter() < began + seconds or not steps:
        pipe.run()
        steps += 1
    own, ended = time.thread_time() - own, wait_until_idle()
    steps = steps if done is None else steps_computed(pipe) - done
    if not steps:  # all that it gave had been computed before
        return seconds_per_step(pipe, seconds, cpu_time)
    return (own + other_threads_time() - others if cpu_time else ended - began) / steps


def steps_computed(pipe: Any) -> int | None:
    """How far raypipe is ahead varies. DALI is always one step ahead."""
    return pipe.stats().stages[0].steps[0].samples // BATCH_SIZE if isinstance(pipe, raypipe.Pipeline) else None


def other_threads_time() -> float:
    return time.process_time() - time.thread_time()


def wait_until_idle() -> float:
    """The time at which this process's other threads stopped working."""
    while True:
        now, others = time.perf_counter(), other_threads_time()
        time.sleep(0.0005)
        if not any_other_thread_runs() and other_threads_time() - others < 5e-5:
            return now


def any_other_thread_runs() -> bool:
    running = 0
    for thread in os.listdir("/proc/self/task"):
        try:
            with open(f"/proc/self/task/{thread}/stat") as status:
                running += status.read().rpartition(")")[2].split()[0] == "R"
        except OSError:  # it has just ended
            pass
    return running > 1


class Row(NamedTuple):
    name: str
    size: str
    ours: float
    theirs: float

    @property
    def ratio(self) -> float:
        return self.theirs / self.ours


def measure(case: Case, size: str, options: argparse.Namespace) -> Row:
    inputs, left_unpacked = [make(size == "large") for make in case.inputs], set()

    def timed(repeats: int, seconds: float, rounds: int, unpacked: set[bool] | None) -> list[float]:
        ours = with_raypipe(case, inputs, repeats, options, unpacked)
        pipes = [ours, with_dali(case, inputs, repeats, options.threads)]
        for pipe in pipes * (3 if seconds > TRIAL_SECONDS else 1):  # until it knows a step's cost
            pipe.run()
        times = [[seconds_per_step(pipe, seconds, options.cpu_time) for pipe in pipes] for _ in range(rounds)]
        ours.close()
        return [statistics.median(own) / repeats for own in zip(*times, strict=True)]

    repeats, trial = 1, timed(1, TRIAL_SECONDS, 1, left_unpacked)
    while repeats < MOST_REPEATS and min(trial) * repeats < STEP_SECONDS:
        repeats *= 4
        trial = timed(repeats, TRIAL_SECONDS, 1, None) if repeats < MOST_REPEATS else trial
    return Row(case.name, size, *timed(repeats, options.seconds, options.rounds, set() if any(left_unpacked) else None))


def keep_freed_memory() -> None:
    """Or DALI, which allocates with glibc, would spend most of some rows on faulting in new pages."""
    trim_threshold, mmap_max, arena_max = -1, -4, -8
    for setting, value in (trim_threshold, 2**31 - 1), (mmap_max, 0), (arena_max, 1):
        ctypes.CDLL(None).mallopt(setting, value)


def all_cases() -> dict[str, Case]:
    families = sorted(module.name for module in pkgutil.iter_modules(operator_cases.__path__))
    return {
        f"{family}: {case.name}": case
        for family in families
        for case in importlib.import_module(f"operator_cases.{family}").CASES
    }


def table(title: str, rows: Sequence[Row]) -> Table:
    result = Table("operator", "samples", "raypipe, µs", "DALI, µs", "raypipe is", title=title)
    for row in rows:
        result.add_row(row.name, row.size, f"{row.ours * 1e6:,.0f}", f"{row.theirs * 1e6:,.0f}", f"{row.ratio:.2f}x")
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="regular expressions, sought in 'family: operator'")
    parser.add_argument("--size", choices=SIZES, help="only these samples")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--cpu-time", action="store_true", help="the process's CPU time, with one thread")
    parser.add_argument("--steps-apart", action="store_true", help="raypipe runs one step at a time")
    parser.add_argument("--seconds", type=float, default=0.06, help="for each library in each round")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if options.cpu_time:
        options.threads = 1
    cases = [case for name, case in all_cases().items() if re.search("|".join(options.only), name)]
    if not cases:
        parser.error(f"no case matches. There are: {', '.join(all_cases())}")
    keep_freed_memory()
    warnings.showwarning = lambda *_: None  # DALI overrides filters, and warns for every use of an old name
    console, rows = Console(width=110, markup=False), []
    with console.status("") as status:
        for case in cases:
            status.update(case.name)
            rows += [measure(case, size, options) for size in SIZES if options.size in (None, size)]
    clock = "CPU time" if options.cpu_time else "Wall time"
    console.print(table(f"{clock} for a batch of {BATCH_SIZE}, {options.threads} thread(s)", rows))
    if len(rows) > 10:
        console.print(table("The worst rows", sorted(rows, key=lambda row: row.ratio)[:10]))
    mean, slow = statistics.geometric_mean(row.ratio for row in rows), sum(row.ratio < 0.8 for row in rows)
    console.print(f"Geometric mean: {mean:.2f}x. Under 0.8x: {slow} of {len(rows)} rows.")


if __name__ == "__main__":
    main()
