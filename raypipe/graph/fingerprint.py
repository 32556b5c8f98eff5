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
    """Each node's digest covers its inputs', and the filters before it. Whatever changes no output is left out."""
    digests: dict[str, str] = {}
    filters: list[str] = []

    def plain(value: Any) -> Any:
        if isinstance(value, DataNode):
            return digests[value.key]
        return [plain(item) for item in value] if isinstance(value, list | tuple) else encode(value)

    for operator in graph.operators:
        identity = {name: plain(value) for name, value in operator.identity().items()}
        if isinstance(operator, SampleFilter):
            filters.append(_digest([operator.schema, identity]))
        for index, node in enumerate(operator.outputs):
            only_moves = operator.schema in ("_to_gpu", "_to_cpu")
            digests[node.key] = (
                identity["input"] if only_moves else _digest([operator.schema, identity, index, *filters])
            )
    return _digest([order.VERSION, plain(graph.outputs), *filters])


def _digest(value: Any) -> str:
    return hashlib.blake2b(json.dumps(value, sort_keys=True).encode(), digest_size=12).hexdigest()
