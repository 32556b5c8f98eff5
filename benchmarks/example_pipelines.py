"""Time an example beside DALI, which runs the same file with other imports."""

import argparse
import importlib
import itertools
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from measure import compare, report_rate
from recipes import CORES

EXAMPLES = Path(__file__).parents[1] / "examples"
DEFINITIONS = {"imagenet_validation": "validation", "rand_augment": "train", "speech": "features", "ssd": "train"}
LIBRARIES = {"raypipe": "raypipe", "DALI": "nvidia.dali"}
BATCH_SIZE = 64


def pipeline(example: str, library: str, root: Path, threads: int) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        source = (EXAMPLES / f"{example}.py").read_text().replace("from raypipe", f"from {LIBRARIES[library]}")
        Path(folder, f"{library}_{example}.py").write_text(source)
        sys.path[:0] = [folder, str(EXAMPLES)]
        define = getattr(importlib.import_module(f"{library}_{example}"), DEFINITIONS[example])
        return define(str(root), batch_size=BATCH_SIZE, num_threads=threads, device_id=None)


def cpu_seconds_per_image(pipe: Any, steps: int) -> float:
    for _ in range(3):
        pipe.run()
    began = time.process_time()
    for _ in range(steps):
        pipe.run()
    return (time.process_time() - began) / (steps * BATCH_SIZE)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("example", choices=list(DEFINITIONS))
    parser.add_argument("folder", type=Path, help="the data, as the example takes it")
    parser.add_argument("--seconds", type=float, default=4)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--contender", choices=list(LIBRARIES), help="run only this one")
    parser.add_argument("--cpu-time", action="store_true", help="with --contender: CPU time, with one thread")
    options = parser.parse_args()
    if not options.contender:
        compare(options.example, list(LIBRARIES), options.rounds)
        return
    pipe = pipeline(options.example, options.contender, options.folder, 1 if options.cpu_time else CORES)
    if options.cpu_time:
        print(f"{options.contender}: {cpu_seconds_per_image(pipe, 30) * 1e6:,.0f} µs an image")
    else:
        report_rate((len(pipe.run()[0]) for _ in itertools.count()), options.seconds)


if __name__ == "__main__":
    main()
