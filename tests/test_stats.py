import collections
import dataclasses
import json
import os
import time

import numpy as np
import pytest
from helpers import counting, eventually, ids, numbers, stream_bytes
from ray.util.metrics import Counter

from raypipe import AttrScope, fn, pipeline_def
from raypipe.runtime.ledger import WAITING, Account, Totals
from raypipe.stats import summarise


@pipeline_def(batch_size=4, on_error="skip")
def staged():
    labels = numbers(40)
    with AttrScope(stage="model", replicas=1, owner="[b]vision"):
        return fn.python_function(labels, function=lambda x: time.sleep(0.002) or np.zeros(10 + 0 // int(x[0] - 7)))


@pytest.mark.filterwarnings("ignore::raypipe.errors.BadSampleWarning")
def test_counts_tags_and_the_timeline(executor, tmp_path):
    pipe = staged(executor=executor)
    assert "Too few" in pipe.stats().advice
    list(pipe.iterator(num_epochs=1))
    stats = pipe.stats()
    (reader,), (model,) = (stage.steps for stage in stats.stages)
    assert (reader.samples, reader.bad_samples, model.samples, model.bad_samples) == (40, 0, 40, 1)
    assert 39 * 80 <= model.bytes <= 40 * 80
    assert 0 < model.samples_per_second < 500
    assert "fn.python_function [owner='[b]vision']" in str(stats)
    assert str(stats).endswith(json.loads(json.dumps(dataclasses.asdict(stats)))["advice"])
    pipe.trace(tmp_path / "trace.json")
    spans = [event for event in json.loads((tmp_path / "trace.json").read_text())["traceEvents"] if event["ph"] == "X"]
    for name in reader.name, model.name, "waiting for a batch":
        assert sorted(span["args"]["step"] for span in spans if span["name"] == name) == list(range(10))
    assert min(span["dur"] for span in spans if span["name"] == model.name) >= 8000


def test_the_driver_sees_the_actors_of_shards_that_are_read_elsewhere(cluster):
    pipe = counting(12, 2, executor="ray")
    cluster.get([cluster.remote(stream_bytes).remote(shard) for shard in pipe.shards(2, num_epochs=1)])
    assert (pipe.stats().stages[0].steps[0].samples, pipe.stats().consumer_waiting) == (12, None)


def test_retries_are_counted(cluster):
    graph = pipeline_def(lambda: fn.python_function(numbers(400), function=lambda _: os.getpid()))
    pipe = graph(batch_size=1, num_threads=1)
    first = ids(pipe.run()[0])
    assert pipe.stats().stages[0].retries == 0
    os.kill(first[0], 9)
    while ids(pipe.run()[0]) == first:
        pass
    assert pipe.stats().stages[0].retries > 0


def test_streams_have_a_row():
    pipe = pipeline_def(lambda: fn.external_source([np.arange(2)] * 3) + 1)(batch_size=2, executor="local")
    list(pipe.iterator(num_epochs=1))
    assert pipe.stats().stages[0].name == "source"
    assert pipe.stats().stages[1].steps[-1].samples == 6


@pytest.mark.parametrize(
    ("model", "waited", "advice"),
    [
        (39, 8, "Stage 'model' is the limit, mostly in fn.python_function [owner='[b]vision']: 4 more CPU(s) would"),
        (39, 0.2, "The consumer is the limit: it waits for batches 2% of the time."),
        (5, 8, "hand-overs are the limit"),
    ],
)
def test_advice(model, waited, advice):
    (pipe := staged(executor="local")).build()
    reading, modelling = ((stage.name, stage.steps[0].chain[0].serial) for stage in pipe._stages)
    totals = [(1, {WAITING: waited}), (1, {reading: 2}), (4, {modelling: model})]
    accounts = [
        Account("", threads, 10, {place: Totals(seconds=seconds) for place, seconds in own.items()}, [])
        for threads, own in totals
    ]
    assert advice in summarise(pipe._stages, accounts).advice


def test_the_totals_reach_rays_metrics(cluster, monkeypatch):
    sent, increment = collections.Counter(), Counter.inc

    def noting(counter, value, tags):
        increment(counter, value, tags)
        sent[counter.info["name"], tags["stage"], tags["operator"]] += value

    monkeypatch.setattr(Counter, "inc", noting)
    widened = pipeline_def(lambda: fn.crop_mirror_normalize(fn.full(numbers(9), shape=[2, 2, 1])))
    list((pipe := widened(batch_size=4, executor="ray")).iterator(num_epochs=1))
    last = pipe.stats().stages[-1].name  # it runs in this process
    pipe.close()
    eventually(lambda: sent["raypipe_output_bytes", last, "fn.crop_mirror_normalize"] == 9 * 16)
    eventually(lambda: sent["raypipe_samples", last, "fn.crop_mirror_normalize"] == 9)
    assert sent["raypipe_samples", "consumer", ""] >= 9
