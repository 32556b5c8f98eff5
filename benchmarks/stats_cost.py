"""What the statistics cost. It is less than the noise between two runs, so the counting is timed alone."""

import argparse
import time

import recipes

import raypipe
from raypipe.runtime.steps import run_step as run_operators
from raypipe.runtime.worker import Worker

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", help="a folder of JPEGs for each class")
    parser.add_argument("--batch", type=int, default=64)
    options = parser.parse_args()
    spent, run_step = [], Worker.run_step

    def timed(worker, stage, chain, envelope):
        """Everything around the operator's own work, the stall watch included."""

        def work(*arguments):
            began = time.thread_time()
            run_operators(*arguments)
            spent.append(began - time.thread_time())

        began = time.thread_time()
        seconds = run_step(worker, stage, chain, envelope, work)
        spent.append(time.thread_time() - began)
        return seconds

    Worker.run_step = timed
    pipe = recipes.pipeline(raypipe, options.root, options.batch, False)
    pipe.run()
    spent.clear()
    began, steps, counted = time.process_time(), 0, time.monotonic() + 5
    while time.monotonic() < counted:
        pipe.run()
        steps += 1
    pipe.close()
    print(f"{sum(spent) / (time.process_time() - began):.2%} of the CPU time, over {steps:,} steps")
