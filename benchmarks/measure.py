"""Time contenders fairly: each in a fresh process, taking turns, with the median of several rounds."""

import json
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence

from recipes import CORES
from rich.console import Console
from rich.table import Table

RAY_WARM_UP_SECONDS = 9  # until then processes are still starting, on the same cores


def rate_of(batch_sizes: Iterator[int], seconds: float) -> dict[str, float]:
    """The time to the first batch, and the rate after a warm-up."""
    began = time.perf_counter()
    next(batch_sizes)
    first = time.perf_counter() - began
    uses_ray = "ray" in sys.modules and sys.modules["ray"].is_initialized()
    _count_for(batch_sizes, max(seconds / 2, RAY_WARM_UP_SECONDS * uses_ray))
    return {"rate": _count_for(batch_sizes, seconds), "first": first}


def report(result: dict[str, float]) -> None:
    """In a contender's process."""
    print("\nRESULT", json.dumps(result), flush=True)


def report_rate(batch_sizes: Iterator[int], seconds: float) -> None:
    report(rate_of(batch_sizes, seconds))


def result_of(command: Sequence[str]) -> dict[str, float] | None:
    """What a contender's process reports. If it fails, its errors are printed."""
    done = subprocess.run(command, capture_output=True, text=True)
    for line in done.stdout.splitlines():
        if line.startswith("RESULT"):
            return json.loads(line.removeprefix("RESULT"))
    print(f"{' '.join(command)} failed:\n{done.stderr}", file=sys.stderr)
    return None


def _count_for(batch_sizes: Iterator[int], seconds: float) -> float:
    began, samples = time.perf_counter(), 0
    while time.perf_counter() < began + seconds:
        samples += next(batch_sizes)
    return samples / (time.perf_counter() - began)


def compare(title: str, contenders: Sequence[str], rounds: int) -> None:
    """Run this script again for each contender, with `--contender NAME`, and print a table."""
    results: dict[str, list[dict[str, float]]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name in contenders:
            results[name].append(result_of([sys.executable, *sys.argv, "--contender", name]) or sys.exit(1))
    table = Table("", "samples/s", "range", f"{contenders[0]} is", "first batch", title=f"{title}, {CORES} cores")
    best = statistics.median(run["rate"] for run in results[contenders[0]])
    for name, runs in results.items():
        rates, first = [run["rate"] for run in runs], statistics.median(run["first"] for run in runs)
        rate = statistics.median(rates)
        table.add_row(
            name,
            f"{rate:,.0f}",
            f"{min(rates):,.0f}-{max(rates):,.0f}",
            f"{best / rate:.2f}x",
            f"{first:.1f} s",
        )
    Console(width=110).print(table)


def start_ray() -> None:
    """The private Ray that raypipe would start, for every contender alike."""
    from raypipe.executors.ray.cluster import connect

    connect()
