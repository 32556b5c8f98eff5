"""Samples a second through `readers.dataset` and `python_function`, beside PyTorch's DataLoader."""

import argparse
from collections.abc import Iterator

import numpy as np
from measure import compare, report_rate, start_ray
from recipes import CORES


class Rows:
    def __len__(self) -> int:
        return 10_000_000

    def __getitem__(self, index: int) -> np.ndarray:
        return np.full(64, index, np.float32)


def cheap(row: np.ndarray) -> np.ndarray:
    return row * 2


def gil_bound(row: np.ndarray) -> np.ndarray:
    return row + sum(number * number % 7 for number in range(5000))


class MappedRows(Rows):
    def __init__(self, function) -> None:
        self.function = function

    def __getitem__(self, index: int) -> np.ndarray:
        return self.function(super().__getitem__(index))


def batches(name: str, function, batch_size: int) -> Iterator[int]:
    if name.startswith("torch"):
        from torch.utils.data import DataLoader

        workers = 0 if name == "torch-no-workers" else CORES
        yield from map(len, DataLoader(MappedRows(function), batch_size, shuffle=True, num_workers=workers))
    else:
        from raypipe import fn, pipeline_def

        @pipeline_def(batch_size=batch_size, executor=name)
        def mapped():
            return fn.python_function(fn.readers.dataset(Rows(), random_shuffle=True), function=function)

        yield from (len(rows) for (rows,) in mapped())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("function", choices=["cheap", "gil_bound"])
    parser.add_argument("--batch", type=int, default=64)
    parser.add_argument("--seconds", type=float, default=3)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--contender", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not options.contender:
        compare(f"A {options.function} function", ["ray", "local", "torch", "torch-no-workers"], options.rounds)
    else:
        if options.contender == "ray":
            start_ray()
        report_rate(batches(options.contender, globals()[options.function], options.batch), options.seconds)
