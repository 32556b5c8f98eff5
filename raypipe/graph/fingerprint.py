"""A short digest of everything in a graph that decides its results."""

import hashlib
import json
from typing import Any

from raypipe.graph.filters import SampleFilter
from raypipe.graph.graph import Graph
from raypipe.graph.node import DataNode
from raypipe.graph.serialization import encode
from raypipe.sampling import order


def fingerprint(graph: Graph) -> str:
    digests, filters = node_digests(graph)
    return digest([order.VERSION, [digests[node.key] for node in graph.outputs], *filters])


def node_digests(graph: Graph) -> tuple[dict[str, str], list[str]]:
    """By each node's key, and for the filters. A node's covers its inputs', and the filters before it.

    Whatever changes no output is left out.
    """
    digests: dict[str, str] = {}
    filters: list[str] = []

    def plain(value: Any) -> Any:
        if isinstance(value, DataNode):
            return digests[value.key]
        return [plain(item) for item in value] if isinstance(value, list | tuple) else encode(value)

    for operator in graph.operators:
        if operator.schema in ("_to_gpu", "_to_cpu", "cache"):  # they pass their inputs on
            passed = zip(operator.outputs, operator.edges(), strict=False)
            digests.update({output.key: digests[given.key] for output, given in passed})
            continue
        identity = {name: plain(value) for name, value in operator.identity().items()}
        if isinstance(operator, SampleFilter):
            filters.append(digest([operator.schema, identity]))
        for index, node in enumerate(operator.outputs):
            digests[node.key] = digest([operator.schema, identity, index, *filters])
    return digests, filters


def digest(value: Any) -> str:
    return hashlib.blake2b(json.dumps(value, sort_keys=True).encode(), digest_size=12).hexdigest()
