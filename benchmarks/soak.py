"""Kill actors at random for minutes, then compare the stream with an undisturbed run's, and look for leaks."""

import argparse
import itertools
import random
import statistics
import sys
import time
import zlib

import psutil
import recipes

import raypipe


def checksums(pipe):
    for epoch in pipe.iterator().epochs():
        for step in epoch:
            yield [zlib.crc32(batch.as_array()) for batch in step]


def actors() -> list[psutil.Process]:
    children = psutil.process_iter(["name", "status"])
    mine = {child.pid for child in psutil.Process().children(recursive=True)}
    return [
        one
        for one in children
        if one.pid in mine and "StageActor" in one.info["name"] and one.info["status"] != "zombie"
    ]


def footprint() -> str:
    me = psutil.Process()
    memory = me.memory_info()
    return f"{(memory.rss - memory.shared) / 1e6:.0f} MB, {me.num_threads()} threads, {me.num_fds()} descriptors"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", help="a folder of JPEGs for each class")
    parser.add_argument("--seconds", type=float, default=300)
    parser.add_argument("--pace", type=float, default=0, help="seconds that the consumer spends on each step")
    options = parser.parse_args()
    chance, pipe = random.Random(0), recipes.pipeline(raypipe, options.root, 16, False, executor="ray")
    stream = checksums(pipe)
    seen, pauses = [next(stream)], []
    began = time.monotonic()
    while time.monotonic() - began < options.seconds:
        if victims := actors():
            chance.choice(victims).kill()
        until, longest = time.monotonic() + chance.uniform(2, 8), 0.0
        while (asked := time.monotonic()) < until:
            seen.append(next(stream))
            longest = max(longest, time.monotonic() - asked)
            time.sleep(options.pace)
        pauses.append(longest)
        if len(pauses) % 15 == 5:
            print(f"after {len(pauses)} kills: {footprint()}", flush=True)
    print(f"after {len(pauses)} kills: {footprint()}")
    print(f"longest wait for a batch after a kill: median {statistics.median(pauses):.1f} s, worst {max(pauses):.1f} s")
    pipe.close()
    undisturbed = checksums(recipes.pipeline(raypipe, options.root, 16, False, executor="local"))
    is_same = seen == list(itertools.islice(undisturbed, len(seen)))
    print(f"{len(seen):,} batches, {'identical' if is_same else 'DIFFERENT'}; {len(actors())} actors left")
    sys.exit(not is_same or bool(actors()))
