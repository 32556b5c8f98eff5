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


def report_rate(batch_sizes: Iterator[int], seconds: float) -> None:
    """In a contender's process: print the time to the first batch, and the rate after a warm-up."""
    began = time.perf_counter()
    next(batch_sizes)
    first = time.perf_counter() - began
    uses_ray = "ray" in sys.modules and sys.modules["ray"].is_initialized()
    _count_for(batch_sizes, max(seconds / 2, RAY_WARM_UP_SECONDS * uses_ray))
    print("\nRESULT", json.dumps({"rate": _count_for(batch_sizes, seconds), "first": first}), flush=True)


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
            done = subprocess.run([sys.executable, *sys.argv, "--contender", name], capture_output=True, text=True)
            lines = [line for line in done.stdout.splitlines() if line.startswith("RESULT")]
            if not lines:
                sys.exit(f"{name} failed:\n{done.stderr}")
            results[name].append(json.loads(lines[0].removeprefix("RESULT")))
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
