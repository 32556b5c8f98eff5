"""Copy a worker's totals to Ray's metrics, off the data path."""

import threading
from collections import defaultdict
from collections.abc import Mapping, Sequence

import ray
from ray.util.metrics import Counter

from raypipe.plan.explain import step_names
from raypipe.plan.stages import Stage
from raypipe.runtime.ledger import Ledger, Place, Totals
from raypipe.runtime.threads import Threads
from raypipe.runtime.worker import Worker

_PERIOD_SECONDS = 2.0
_COUNTERS = {
    "samples": ("raypipe_samples", "Samples that a step has worked on."),
    "bytes": ("raypipe_output_bytes", "Bytes that a step has made."),
    "seconds": ("raypipe_seconds", "Time that a step has been busy, or that a consumer has waited."),
    "bad": ("raypipe_bad_samples", "Samples that a step gave to on_error."),
    "retries": ("raypipe_retries", "Calls that were sent through a stage again."),
}


def publish(worker: Worker, stages: Sequence[Stage]) -> None:
    """Until the worker is closed."""
    arguments = worker.ledger, worker.threads, step_names(stages)  # not the worker, which must be free to be dropped
    threading.Thread(target=_publish, args=arguments, name="raypipe-metrics", daemon=True).start()


def _publish(ledger: Ledger, threads: Threads, names: Mapping[Place, str]) -> None:
    counters = {field: Counter(name, text, ("stage", "operator")) for field, (name, text) in _COUNTERS.items()}
    sent = defaultdict[Place, Totals](Totals)
    is_over = False
    while not is_over:
        is_over = threads.wait_until_closed(_PERIOD_SECONDS)
        if not ray.is_initialized():
            return
        for place, totals in ledger.account(0, with_spans=False).totals.items():
            for field, counter in counters.items():
                if (more := getattr(totals, field) - getattr(sent[place], field)) > 0:
                    counter.inc(more, {"stage": place[0], "operator": names.get(place, "")})
            sent[place] = totals
