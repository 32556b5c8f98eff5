import json
import sys

import numpy as np
import pytest
from helpers import epoch_ids, numbers, recipe, stream_bytes

from raypipe import Pipeline, debug, fn, pipeline_def
from raypipe.errors import GraphError


def halve(value):
    return value // 2


class Scale:
    def __init__(self, factor):
        self.factor = factor

    def __call__(self, value, rng):
        return value * self.factor + rng.integers(100)

    def to_json(self):
        return {"factor": self.factor}

    @classmethod
    def from_json(cls, state):
        return cls(**state)


def calling(function):
    return pipeline_def(lambda: fn.python_function(numbers(4), function=function))(
        batch_size=4, seed=1, executor="local"
    )


def test_a_loaded_graph_gives_the_same_stream(photos, executor, tmp_path):
    original = recipe(photos, executor="local")
    original.serialize(tmp_path / "graph.json")
    loaded = Pipeline.deserialize(filename=tmp_path / "graph.json", executor=executor)
    assert loaded.iterator().state_dict() == original.iterator().state_dict()
    assert stream_bytes(loaded) == stream_bytes(original)
    assert loaded.serialize() == original.serialize()


def test_every_kind_of_node_and_value():
    @pipeline_def(batch_size=4, seed=2, executor="local", enable_conditionals=True)
    def graph():
        fn.random.uniform()  # unused, but it takes the first key
        x = fn.python_function(numbers(4), function=Scale(3))[0]
        if fn.random.coin_flip():
            x = fn.python_function(x, function=halve)
        debug.print_tensor_size_op(x, "x")
        fed = fn.external_source([np.arange(4, dtype=np.uint8)], cycle=True)
        return {"x": x, "again": x, "far": x < np.inf, "bytes": b"\xff", "fed": fed, "draw": fn.random.uniform()}

    loaded = Pipeline.deserialize(graph().serialize(), trusted_modules=[__name__], executor="local")
    assert stream_bytes([loaded.run().values()]) == stream_bytes([graph().run().values()])


def test_what_cannot_be_stored_is_named():
    with pytest.raises(GraphError, match=r"(?s)<lambda>` cannot be imported.*test_serialization.py"):
        calling(lambda x: x).serialize()
    with pytest.raises(GraphError, match="needs `to_json`"):
        calling(np.poly1d([1, 2])).serialize()


def test_only_trusted_modules_are_imported():
    text = calling(halve).serialize()
    assert epoch_ids(Pipeline.deserialize(text, trusted_modules=[__name__], executor="local")) == [[0, 0, 1, 1]]
    for path in "this:s", f"{__name__}_evil:halve", f"{__name__}:json.dumps", f"{__name__}:Pipeline":
        with pytest.raises(GraphError, match=r"trusted_modules|not defined in"):
            Pipeline.deserialize(text.replace(f"{__name__}:halve", path), trusted_modules=[__name__])
    assert "this" not in sys.modules


def test_other_text_is_refused():
    document = json.loads(calling(halve).serialize())
    for text in "", "[]", json.dumps({**document, "version": 2}), json.dumps({**document, "operators": []}):
        with pytest.raises(GraphError):
            Pipeline.deserialize(text)


VERSION_1 = """
{"format": "raypipe-graph", "version": 1, "settings": {"dict": [["batch_size", 2], ["seed", 4], ["shuffle_seed",
null], ["max_errors", 100], ["on_error", "raise"], ["gpu_fallback", false]]}, "operators": [{"operator":
"readers.dataset", "draw_index": 0, "arguments": {"device": "cpu", "name": null, "attrs": {"dict": []}, "preserve":
false, "guard": null, "random_shuffle": true, "shuffle_after_epoch": false, "shuffle_after_epoch_seed": null, "seed":
-1, "shard_id": 0, "num_shards": 1, "pad_last_batch": false, "repeat": 1, "dataset": [3, 4, 5], "num_outputs": 1,
"columns": null, "output_layouts": null}}, {"operator": "constant", "draw_index": 0, "arguments": {"device": "cpu",
"name": null, "attrs": {"dict": []}, "preserve": false, "guard": null, "value": {"array": [10], "dtype": "int32",
"shape": []}, "dtype": null, "layout": ""}}, {"operator": "_arithmetic", "draw_index": 0, "arguments": {"device":
"cpu", "name": null, "attrs": {"dict": []}, "preserve": false, "guard": null, "operands": {"tuple": [{"node": "0.0"},
{"node": "1.0"}]}, "function": "multiply"}}, {"operator": "random.coin_flip", "draw_index": 0, "arguments": {"device":
"cpu", "name": null, "attrs": {"dict": []}, "preserve": false, "guard": null, "seed": -1, "shape_like": null, "shape":
null, "dtype": null, "probability": 0.5}}, {"operator": "_arithmetic", "draw_index": 0, "arguments": {"device": "cpu",
"name": null, "attrs": {"dict": []}, "preserve": false, "guard": null, "operands": {"tuple": [{"node": "2.0"},
{"node": "3.0"}]}, "function": "add"}}], "outputs": ["4.0"], "output_names": null}
"""


def test_version_1_still_opens():
    assert epoch_ids(Pipeline.deserialize(VERSION_1, executor="local")) == [[31, 50], [40]]
