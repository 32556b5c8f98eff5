"""Resident memory over many epochs of the training recipe."""

import argparse

import psutil
import recipes
import soak

import raypipe

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", help="a folder of JPEGs for each class")
    parser.add_argument("--executor", default="local")
    parser.add_argument("--epochs", type=int, default=50)
    options = parser.parse_args()
    iterator = recipes.pipeline(raypipe, options.root, 64, False, executor=options.executor).iterator()
    me, peak = psutil.Process(), 0
    for epoch in range(1, options.epochs + 1):
        for _ in iterator:
            actors = soak.actors()
            memories = [process.memory_info() for process in (me, *actors)]
            peak = max(peak, sum(memory.rss - (memory.shared if actors else 0) for memory in memories))
        if epoch % 10 == 0:
            print(f"epochs {epoch - 9}-{epoch}: at most {peak / 1e6:.0f} MB")
            peak = 0
